"""What the methods need of a classifier, be it one of lipjax's models or a caller's own."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeGuard

import numpy as np

from lipjax.data.labels import Classes
from lipjax.errors import ClassifierError
from lipjax.runtime.schedule import map_in_parts
from lipjax.store.jobs import require_finite
from lipjax.store.model import Model
from lipjax.text.alphabet import Alphabet
from lipjax.text.network import Network
from lipjax.text.outside import Outside
from lipjax.text.readers import Reader
from lipjax.text.threats import TextThreat

SEARCH_STEP = 256
"""Rows that a process takes at once, for the methods that take milliseconds a row."""


class OwnModel(Protocol):
    """What the methods need of a `TextModel`, which in turn offers them."""

    network: Network
    alphabet: Reader
    class_table: Classes

    @property
    def characters(self) -> Alphabet: ...
    @property
    def provenance(self) -> dict[str, Any]: ...
    def logits(self, texts: Any, /) -> np.ndarray: ...
    def map_tokens(self, function: Callable[[Any], Any], texts: Any, max_k: int = 1) -> list[Any]: ...


Classifier = OwnModel | Model | Outside
Scores = Callable[[list[str]], np.ndarray]


def is_own(classifier: object) -> TypeGuard[OwnModel]:
    return isinstance(getattr(classifier, "network", None), Network)


def threat_of(classifier: Classifier) -> TextThreat:
    return getattr(classifier, "threat", TextThreat())


def without_nan(scores: np.ndarray) -> np.ndarray:
    if np.isnan(scores).any():
        raise ClassifierError("the classifier gave NaN scores")
    return scores


def scores_of(classifier: Classifier) -> Scores:
    """A checked scoring function. That of one of lipjax's own models runs on the calling thread."""
    if is_own(classifier):
        return lambda texts: require_finite(classifier.network.batch_logits(classifier.alphabet.encode(texts)))
    return (lambda texts: without_nan(classifier(texts))) if isinstance(classifier, Outside) else classifier.logits


def handicapped(scores: Scores, leader: int, handicap: float) -> Scores:
    """As the most hostile advisor would leave them."""

    def lowered(texts: list[str]) -> np.ndarray:
        return (found := scores(texts)) - handicap * (np.arange(found.shape[1]) == leader)

    return lowered if handicap else scores


def map_texts(classifier: Classifier, function: Callable[[int], Any], count: int) -> Iterator[tuple[slice, list[Any]]]:
    """Call `function` for each row, and give the outcomes part by part. A caller's classifier may not suit threads."""
    return map_in_parts(function, count, threaded=is_own(classifier))
