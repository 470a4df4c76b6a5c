"""`wrap`: a caller's own classifier as a model."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from lipjax.data.labels import OFF_AND_ON
from lipjax.data.texts import Texts
from lipjax.data.values import as_texts
from lipjax.runtime.schedule import growing_parts
from lipjax.store.folder import digest_of
from lipjax.text.classifiers import without_nan
from lipjax.text.jobs import Reading
from lipjax.text.libraries import numbered
from lipjax.text.outside import Outside

FIRST_ASKED = 64
"""The texts in the first call of a classifier that may be slow."""


def chances(scores: np.ndarray, is_multi_label: bool) -> np.ndarray:
    """A row of probabilities stays as it is, and any other is taken for logits."""
    is_within = ((scores >= 0) & (scores <= 1)).all(axis=1, keepdims=True)
    if is_multi_label:
        return np.where(is_within, scores, np.exp(-np.logaddexp(0, -scores)))
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    is_within &= abs(scores.sum(axis=1, keepdims=True) - 1) < 0.01
    return np.where(is_within, scores, powers / powers.sum(axis=1, keepdims=True))


class WrappedModel(Reading):
    """It can predict, be attacked and be smoothed. It has no proof and cannot be saved."""

    def __init__(self, outside: Outside) -> None:
        classes = outside.classes or numbered(outside(["a text"]).shape[1])
        super().__init__(len(classes.labels), classes, None)
        self.outside = outside

    def logits(self, texts: Iterable[str]) -> np.ndarray:
        scores = without_nan(self.outside(as_texts(texts)))
        return 2 * chances(scores, is_multi_label=True) - 1 if self.labels else scores

    def _of_label(self, index: int) -> "WrappedModel":
        return WrappedModel(Outside(lambda texts: self.logits(texts)[:, [index]] * [[0, 1]], OFF_AND_ON.names))

    def _predictions(self, texts: Texts) -> Iterator[dict[str, Any]]:
        return (self._decided(self.logits(texts[part])) for part in growing_parts(len(texts), FIRST_ASKED))

    def digest(self) -> str:
        return digest_of({"classifier": self.outside.fingerprint(), "classes": self.classes}, {})


def wrap(classifier: Any, class_names: Sequence[str] | None = None) -> WrappedModel:
    """Make your own classifier a model, which `run` and `stream` take. No file is unpickled.

    Args:
        classifier: A function from a list of texts to [texts, classes] scores, a fitted scikit-learn estimator or a
            Hugging Face pipeline. Or the name of one: `hf:NAME`, on a hub or in a folder, or `python:MODULE:NAME`.
        class_names: The label of each score, as the data spells it, if the classifier has other names or none.

    Returns:
        A model that can predict, be attacked, and be smoothed by `rs-del`.

    >>> model = wrap(lambda texts: [[0.5, text.count("!")] for text in texts], ["ham", "spam"])
    >>> model.classes[model.predict(["Win now!"])[0]]
    'spam'
    """
    return WrappedModel(Outside(classifier, class_names))
