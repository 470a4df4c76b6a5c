"""Any classifier: one of lipjax's models, or a caller's function from a list of texts to scores."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lipjax.api.model import require_finite
from lipjax.api.text_model import TextModel
from lipjax.errors import LipjaxError
from lipjax.runtime.schedule import map_threads

Classifier = TextModel | Callable[[list[str]], Any]
Scores = Callable[[list[str]], np.ndarray]


def require_model(model: object, method: str) -> TextModel:
    if not isinstance(model, TextModel):
        raise LipjaxError(f"{method} needs a model from lipjax.load or lipjax.train, not a {type(model).__name__}")
    return model


def scores_of(classifier: Classifier) -> Scores:
    """A checked scoring function that runs on the calling thread."""
    if isinstance(classifier, TextModel):
        return lambda texts: require_finite(classifier.network.batch_logits(classifier.alphabet.encode(texts)))
    if not callable(classifier):
        raise LipjaxError(f"the classifier must be a model or a function, not a {type(classifier).__name__}")

    def checked(texts: list[str]) -> np.ndarray:
        if not texts:
            return np.zeros((0, 2))
        scores = np.asarray(classifier(texts), float)
        if scores.ndim != 2 or len(scores) != len(texts) or scores.shape[1] < 2:
            raise LipjaxError(f"the classifier gave scores of shape {scores.shape}, not ({len(texts)}, classes)")
        if np.isnan(scores).any():
            raise LipjaxError("the classifier gave NaN scores")
        return np.clip(scores, -1e300, 1e300)  # A log-probability may be minus infinity.

    return checked


def predictor(scores: Scores) -> Callable[[str], int]:
    return lambda text: int(scores([text])[0].argmax())


def map_texts(classifier: Classifier, function: Callable[[int], Any], count: int) -> list[Any]:
    """Call `function` for each row. A caller's classifier need not be safe for threads."""
    return (
        map_threads(function, range(count)) if isinstance(classifier, TextModel) else list(map(function, range(count)))
    )
