"""`certify` and its result."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from lipjax.api.inputs import as_texts, map_slices
from lipjax.api.model import TextModel, require_finite
from lipjax.errors import LipjaxError, require_range

MAX_K = 1000
DEFAULT_MAX_K = 8


@dataclass(frozen=True)
class Result:
    """One entry for each text, in input order."""

    method: str
    max_k: int
    prediction: np.ndarray
    """Class indices."""
    margin: np.ndarray
    """The lead over the runner-up."""
    radius: np.ndarray
    """The prediction holds for every text within this many edits."""
    margin_bound: np.ndarray
    """[texts, max_k]: the least margin within 1 to max_k edits is at least this."""
    witness: list[str | None]
    """The nearest text found that is classified otherwise."""

    def __len__(self) -> int:
        return len(self.prediction)


def lead(logits: np.ndarray) -> np.ndarray:
    runner_up, leader = np.partition(logits, -2, axis=1)[:, -2:].T
    return leader - runner_up


def proved_radius(margin_bound: np.ndarray) -> np.ndarray:
    """The number of leading bounds that are strictly positive. NaN is not."""
    return np.logical_and.accumulate(margin_bound > 0, axis=1).sum(axis=1)


def certify(model: TextModel, texts: Iterable[str], max_k: int = DEFAULT_MAX_K, method: str = "lipschitz") -> Result:
    """Prove for each text how many character edits cannot change its prediction.

    >>> import lipjax
    >>> result = certify(lipjax.load("news"), ["", "The striker scored twice as the champions won the cup final."])
    >>> (result.radius > 0).tolist()
    [False, True]
    """
    if method != "lipschitz":
        raise LipjaxError(f"unknown method {method!r}; choose lipschitz")
    require_range("max_k", max_k, 1, MAX_K)
    parts = map_slices(lambda part: model.network.batch_bounds(model.alphabet.encode(part), max_k), as_texts(texts))
    logits, bounds = (np.concatenate(column) for column in zip(*parts, strict=True))
    prediction = require_finite(logits).argmax(axis=1)
    return Result(method, max_k, prediction, lead(logits), proved_radius(bounds), bounds, [None] * len(logits))
