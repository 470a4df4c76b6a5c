"""From batches of input rows to batches of result rows, with reading and computing side by side."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

import lipjax
from lipjax.api.certificates import is_speech
from lipjax.api.jobs import Job, make_job
from lipjax.api.model import Model
from lipjax.api.sources import open_source
from lipjax.data.columns import Columns
from lipjax.data.labels import Classes, typed
from lipjax.data.rows import Labels, Rows
from lipjax.errors import LipjaxError
from lipjax.reporting.tally import UNKNOWN, Tally, reach_of
from lipjax.runtime.stages import in_background

# Class indices, which travel with a batch for the summary and are never written.
_PREDICTED, _TARGET = "\0predicted", "\0target"


def _match_labels(labels: Labels, classes: Classes, names: Mapping[Any, str]) -> tuple[np.ndarray, pa.Array]:
    """Each label's class index or UNKNOWN, and the labels in the model's spelling."""
    kind, targets, spelled = type(classes.labels[0]), [], []
    for label in labels.distinct:
        # A data set that names its numbers may have them in another order than the model.
        index = classes.index_of(names[label]) if label in names else None
        index = classes.index_of(label) if index is None else index
        targets.append(UNKNOWN if index is None else index)
        spelled.append(classes.labels[index] if index is not None else str(label) if kind is str else typed(label))
        if type(spelled[-1]) is not kind:
            raise LipjaxError(
                f"the model does not know the label {label!r:.40}, only {classes.listing()}; "
                "correct it, or leave labels out with --no-labels"
            )
    return np.array(targets, np.int16)[labels.index], pa.array(spelled, pa.array(classes.labels).type).take(
        labels.index
    )


class Pipeline:
    """One job of one model."""

    def __init__(self, model: Model, job: Job, label_names: Mapping[Any, str] | None = None) -> None:
        self._label_names = label_names or {}
        self.model, self.job, self.digest = model, job, model.digest()
        self._input = "file" if is_speech(model) else "text"

    def computed(self, rows: Rows) -> pa.Table:
        """The result's columns that are not copied from the input."""
        matched = None if rows.labels is None else _match_labels(rows.labels, self.model.class_table, self._label_names)
        columns = self.job.compute(rows.items)
        predicted = columns["prediction"].astype(np.int16)
        table = {"prediction": pa.array(self.model.classes).take(pa.array(predicted, mask=predicted < 0))}
        if matched:
            targets, spelled = matched
            table |= {
                "label": spelled,
                "correct": pa.array(predicted == targets, mask=targets == UNKNOWN),
                _TARGET: targets,
            }
        return pa.table(
            table
            | {_PREDICTED: predicted}
            | {
                name: pa.repeat(values, len(predicted)) if np.isscalar(values) else values
                for name, values in (columns | {"model": self.digest, "lipjax": lipjax.__version__}).items()
                if name != "prediction"
            }
        )

    def joined(self, rows: Rows, computed: pa.Table) -> pa.Table:
        kept = [] if rows.kept is None else rows.kept.schema.names
        names = [*kept, self._input, *computed.schema.names]
        if len(set(names)) < len(names):
            raise LipjaxError("a kept column is named twice, or like a column of the result; rename it or leave it out")
        return pa.table([*(rows.kept.columns if kept else []), rows.names, *computed.columns], names)  # type: ignore[union-attr]

    def run(
        self,
        batches: Iterable[Rows],
        compute: Callable[[Rows], Any] | None = None,
        while_waiting: Callable[[], None] = lambda: None,
    ) -> Iterator[tuple[Rows, Any]]:
        """Each batch with its whole result, or with what `compute` gives for it."""

        def results() -> Iterator[tuple[Rows, Any]]:
            for rows in in_background("read", batches):
                yield rows, compute(rows) if compute else self.joined(rows, self.computed(rows))

        return in_background("compute", results(), while_waiting)


def visible(table: pa.Table) -> pa.Table:
    return table.select([name for name in table.schema.names if name not in (_PREDICTED, _TARGET)])


def without_input(table: pa.Table) -> pa.Table:
    """Without the input and the kept columns, which may have any name."""
    return table.select(table.schema.names[table.schema.names.index("prediction") :])


def count_into(tally: Tally, table: pa.Table) -> None:
    table = without_input(table)
    has = table.schema.names
    targets = table[_TARGET].to_numpy() if _TARGET in has else None
    tally.add(table[_PREDICTED].to_numpy(), targets, **reach_of(table))
    tally.cut += int(table["cut"].to_numpy().sum()) if "cut" in has else 0
    if targets is not None and len(tally.unknown_labels) < 5 and (targets == UNKNOWN).any():
        tally.unknown_labels |= dict.fromkeys(islice(table["label"].filter(targets == UNKNOWN).unique().to_pylist(), 5))


def stream(
    model: Model,
    data: str | os.PathLike[str] | Iterable[Any],
    task: str = "certify",
    *,
    text_column: str = "text",
    label_column: str | None = "label",
    keep: Sequence[str] = (),
    **options: Any,
) -> Iterator[pa.Table]:
    """The rows of `lipjax certify`, `predict` or `attack`, as Arrow tables, in input order and in bounded memory.

    `data` is a file, a pattern, a folder of clips, a list of `Path`s, or any iterable of texts, which is read as
    it is needed. `options` are those of `certify` or `attack`.

    >>> model = lipjax.load("news")
    >>> [table["radius"].to_pylist() for table in stream(model, iter(["Oil.", ""]), max_k=2)]
    [[0, 0]]
    """
    job = make_job(model, task, **options)
    source = open_source(data, is_speech(model), Columns(text_column, label_column, keep=tuple(keep)))
    return (visible(table) for _, table in Pipeline(model, job, source.class_names).run(source.batches(job.step)))
