"""Any classifier: one of lipjax's models, or a caller's function from a list of texts to scores."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeGuard

import numpy as np

from lipjax.data.labels import Classes
from lipjax.errors import LipjaxError
from lipjax.keywords import ScoreFunction
from lipjax.runtime.schedule import map_in_parts
from lipjax.store.jobs import require_finite
from lipjax.store.model import Model
from lipjax.text.alphabet import Alphabet
from lipjax.text.network import Network
from lipjax.text.readers import Reader
from lipjax.text.threats import TextThreat

SEARCH_STEP = 256
"""Rows that a process takes at once, for the methods that take milliseconds a row."""


class OwnModel(Protocol):
    """What the methods need of a `TextModel`, which in turn offers them."""

    network: Network
    alphabet: Reader
    characters: Alphabet
    class_table: Classes
    provenance: dict[str, Any]
    logits: Callable[[Any], np.ndarray]
    map_tokens: Callable[..., list[Any]]


Classifier = OwnModel | ScoreFunction
Scores = Callable[[list[str]], np.ndarray]


def is_own(classifier: object) -> TypeGuard[OwnModel]:
    return isinstance(classifier, Model)


def threat_of(classifier: Classifier) -> TextThreat:
    return classifier.network.threat if is_own(classifier) else TextThreat()


def scores_of(classifier: Classifier) -> Scores:
    """A checked scoring function that runs on the calling thread."""
    if is_own(classifier):
        return lambda texts: require_finite(classifier.network.batch_logits(classifier.alphabet.encode(texts)))
    if not callable(classifier):
        raise LipjaxError(f"the classifier must be a model or a function, not a {type(classifier).__name__}")

    n_classes = None

    def checked(texts: list[str]) -> np.ndarray:
        nonlocal n_classes
        if not texts:
            return np.zeros((0, n_classes or 2))
        given = classifier(texts)
        try:
            scores = np.asarray(given, float)
        except (TypeError, ValueError, RuntimeError) as error:
            raise LipjaxError(f"the classifier gave {given!r:.60}, not numbers of shape (texts, classes)") from error
        if scores.ndim != 2 or scores.shape != (len(texts), n_classes or max(scores.shape[1], 2)):
            wanted = f"({len(texts)}, {n_classes or 'classes'})"
            raise LipjaxError(f"the classifier gave scores of shape {scores.shape}, not {wanted}")
        n_classes = scores.shape[1]
        if np.isnan(scores).any():
            raise LipjaxError("the classifier gave NaN scores")
        return np.clip(scores, -1e300, 1e300)  # A log-probability may be minus infinity.

    return checked


def predictor(scores: Scores) -> Callable[[str], int]:
    return lambda text: int(scores([text])[0].argmax())


def map_texts(classifier: Classifier, function: Callable[[int], Any], count: int) -> Iterator[tuple[slice, list[Any]]]:
    """Call `function` for each row, and give the outcomes part by part. A caller's classifier may not suit threads."""
    return map_in_parts(function, count, threaded=is_own(classifier))
