"""What every method returns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from lipjax.text.edits import Finding, edit_distance


@dataclass(frozen=True)
class Result:
    """One entry for each text, in input order."""

    method: str
    max_k: int
    prediction: np.ndarray
    """Class indices, and -1 where `rs-del` abstains."""
    margin: np.ndarray
    """The lead over the runner-up."""
    margin_bound: np.ndarray
    """[texts, max_k]: the least margin within 1 to max_k edits is at least this."""
    radius: np.ndarray
    """The prediction holds for every text within this many edits."""
    witness: list[str | None]
    """The nearest text found that is classified otherwise."""
    witness_distance: list[int | None]
    """Its edits. Free changes do not count."""
    confidence: float | None = None
    """The level at which each radius holds, or None for proofs."""
    own_prediction: np.ndarray | None = None
    """For `rs-del`, the class that the classifier gives the text itself, without noise."""

    def __len__(self) -> int:
        return len(self.prediction)


def joined(parts: Iterable[Any]) -> Any:
    """One result from those of consecutive inputs."""
    first, *rest = parts
    if not rest:
        return first
    columns = {name: [value, *(vars(part)[name] for part in rest)] for name, value in vars(first).items()}
    arrays = {name: np.concatenate(values) for name, values in columns.items() if isinstance(values[0], np.ndarray)}
    lists = {name: list(chain(*values)) for name, values in columns.items() if isinstance(values[0], list)}
    return replace(first, **arrays, **lists)


def lead(logits: np.ndarray) -> np.ndarray:
    runner_up, leader = np.partition(logits, -2, axis=1)[:, -2:].T
    return leader - runner_up


def proved_radius(margin_bound: np.ndarray) -> np.ndarray:
    """The number of leading bounds that are strictly positive. NaN is not."""
    return np.logical_and.accumulate(margin_bound > 0, axis=1).sum(axis=1)


def from_bounds(method: str, logits: np.ndarray, bounds: np.ndarray) -> Result:
    count, max_k = bounds.shape
    prediction, radius = logits.argmax(axis=1), proved_radius(bounds)
    return Result(method, max_k, prediction, lead(logits), bounds, radius, [None] * count, [None] * count)


def from_findings(method: str, max_k: int, texts: list[str], logits: np.ndarray, findings: Sequence[Finding]) -> Result:
    result = from_bounds(method, logits, np.reshape([finding.margin_bound for finding in findings], (-1, max_k)))
    for row, (text, (_, witness, distance)) in enumerate(zip(texts, findings, strict=True)):
        if witness is not None:
            result.witness[row] = witness
            result.witness_distance[row] = edit_distance(text, witness) if distance is None else distance
    return result
