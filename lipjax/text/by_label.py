"""Run a method that knows one decision on a model of several labels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from lipjax.data.values import as_texts
from lipjax.store.jobs import Job
from lipjax.text.result import Result, from_bounds

_TEXTS_AT_ONCE = 32


def _joined(results: Sequence[Result]) -> Result:
    """A row's witness is the nearest that changes any label."""
    logits = np.stack([result.margin * (2 * result.prediction - 1) for result in results], axis=1)
    joined = from_bounds(results[0].method, logits, np.stack([result.margin_bound for result in results], axis=1))
    distances = np.array([result.witness_distance for result in results], float).T
    nearest = [results[label] for label in np.nan_to_num(distances, nan=np.inf).argmin(axis=1)]
    witnesses = [result.witness[row] for row, result in enumerate(nearest)]
    own = [result.witness_distance[row] for row, result in enumerate(nearest)]
    if (sway := results[0].sway) is not None:
        joined = replace(joined, sway=sway, advised=np.array([result.advised for result in results]).T)
    return replace(joined, witness=witnesses, witness_distance=own, label_witness_distance=distances)


def label_by_label(jobs: Sequence[Job]) -> Callable[[Sequence[str]], Iterator[Result]]:
    def results(inputs: Sequence[str]) -> Iterator[Result]:
        texts = as_texts(inputs)
        for start in range(0, max(len(texts), 1), _TEXTS_AT_ONCE):
            yield _joined([job.result(texts[start : start + _TEXTS_AT_ONCE]) for job in jobs])

    return results
