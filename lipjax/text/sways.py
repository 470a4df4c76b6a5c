"""`sway_curve`: what each sway gains in accuracy and costs in proofs."""

from collections.abc import Iterable, Sequence
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from lipjax.errors import LipjaxError, require_range
from lipjax.keywords import Data, DataKeywords, given
from lipjax.runtime.progress import showing_progress
from lipjax.runtime.schedule import growing_parts
from lipjax.text.guarded import GuardedModel
from lipjax.text.result import decided
from lipjax.text.wrapped import FIRST_ASKED

SWAYS = (0, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 1, 1.5, 2, 3)


def sway_curve(
    guarded: GuardedModel,
    data: Data,
    labels: Iterable[Any] | None = None,
    *,
    sways: Sequence[float] = SWAYS,
    max_k: int = 2,
    method: str = "lipschitz",
    progress: bool = False,
    **reading: Unpack[DataKeywords],
) -> pa.Table:
    """Clean and verified accuracy of a guard at each sway. The advisor sees each row once at most.

    Args:
        guarded: From `guard`. Its own sway does not count.
        data: Labelled rows, given as for `train`, that neither the model nor the advisor was trained on.
        labels: [rows], unless the data has them.
        sways: Those to try.
        max_k: The most edits to give a column for.
        method: As for `certify`.
        progress: Whether to show it on standard error.
        **reading: The keywords of `run` that describe the data.

    Returns:
        A table that `report` draws. For each `sway` it has the share of rows that are `advised`, and the accuracy that
        is `clean` and `verified_1` to `verified_{max_k}`.

    >>> import lipjax
    >>> guarded = lipjax.guard(lipjax.load("news"), lambda texts: [[0, 1, 0, 0]] * len(texts))
    >>> sway_curve(guarded, ["Oil."], ["Sports"], sways=[0, 3])["clean"].to_pylist()
    [0.0, 1.0]
    """
    if not isinstance(guarded, GuardedModel):
        raise LipjaxError("this needs a model with an advisor, from lipjax.guard")
    require_range("the number of sways", len(sways), 1, 1000)
    if method == "rs-del":
        raise LipjaxError("the curve counts proofs, and rs-del gives none; choose another method")
    guards, n_rows = [guarded.with_sway(sway) for sway in sorted(sways)], 0
    jobs = [one.muted().job("certify", max_k=max_k, method=method) for one in guards]
    counts = np.zeros((len(guards), max_k + 2))
    with showing_progress(None, shown=progress) as advance:
        for batch, truths in guarded.open(data, given(reading), labels).labelled(guarded.class_table):
            for part in growing_parts(len(batch), FIRST_ASKED):
                votes = guarded.model.logits(batch[part])
                opinions = guarded.opinions(batch[part], guards[-1].close_calls(votes))
                for own, one, job in zip(counts, guards, jobs, strict=True):
                    prediction = decided(one.swayed(votes, opinions), bool(one.labels))["prediction"]
                    is_right = (prediction == truths[part]).reshape(len(votes), -1).all(axis=1)
                    own[0] += one.close_calls(votes).any(axis=1).sum()
                    own[1:] += (job.result(batch[part]).radius[is_right, None] >= np.arange(max_k + 1)).sum(axis=0)
                n_rows += len(votes)
                advance(len(votes), 0)
    names = ["advised", "clean", *(f"verified_{k}" for k in range(1, max_k + 1))]
    return pa.table({"sway": [one.sway for one in guards]} | dict(zip(names, counts.T / n_rows, strict=True)))
