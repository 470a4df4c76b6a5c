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
from lipjax.data.labels import Classes, require_present, typed
from lipjax.data.rows import Labels, Rows
from lipjax.errors import LipjaxError
from lipjax.reporting.tally import UNKNOWN, Tally, reach_of
from lipjax.runtime.stages import in_background

# Class indices, which travel with a batch for the summary and are never written.
_PREDICTED, _TARGET = "\0predicted", "\0target"


def _match_labels(labels: Labels, classes: Classes, names: Mapping[Any, str]) -> tuple[np.ndarray, pa.Array]:
    """Each label's class index or UNKNOWN, and the labels in the model's spelling."""
    kind, targets, spelled = type(classes.labels[0]), [], []
    for label, place in zip(labels.distinct, labels.places, strict=True):
        # A data set that names its numbers may have them in another order than the model.
        index = classes.index_of(names[label]) if label in names else None
        index = classes.index_of(label) if index is None else index
        if index is None:
            require_present(label, place, classes.labels)
        targets.append(UNKNOWN if index is None else index)
        spelled.append(classes.labels[index] if index is not None else str(label) if kind is str else typed(label))
        if type(spelled[-1]) is not kind:
            raise LipjaxError(
                f"{place} has the label {label!r:.40}, but the model knows only {classes.listing()}; "
                "correct it, or leave labels out with --no-labels"
            )
    return np.array(targets, np.int16)[labels.index], pa.array(spelled, pa.array(classes.labels).type).take(
        labels.index
    )


class Pipeline:
    """One job of one model. With `needs_labels`, rows without them are refused."""

    def __init__(
        self, model: Model, job: Job, label_names: Mapping[Any, str] | None = None, needs_labels: bool = False
    ) -> None:
        self._label_names, self._needs_labels = label_names or {}, needs_labels
        self.model, self.job, self.digest = model, job, model.digest()
        self._input = "file" if is_speech(model) else "text"
        self.first_unknown: str | None = None
        """Where a label that the model does not know first stood."""

    def _spelled(self, indices: np.ndarray) -> pa.Array:
        return pa.array(self.model.classes).take(pa.array(indices, mask=indices < 0))

    def _table(self, columns: dict[str, Any], matched: tuple[np.ndarray, pa.Array] | None) -> pa.Table:
        predicted = columns.pop("prediction").astype(np.int16)
        table = {"prediction": self._spelled(predicted)}
        if matched:
            targets, spelled = matched
            correct = pa.array(predicted == targets, mask=targets == UNKNOWN)
            table |= {"label": spelled, "correct": correct, _TARGET: targets}
        if "own_prediction" in columns:
            columns["own_prediction"] = self._spelled(columns["own_prediction"])
        columns |= {_PREDICTED: predicted, "model": self.digest, "lipjax": lipjax.__version__}
        return pa.table(
            table | {name: pa.repeat(x, len(predicted)) if np.isscalar(x) else x for name, x in columns.items()}
        )

    def require_fit(self, rows: Rows) -> None:
        if self._needs_labels and rows.labels is None and len(rows.items):
            raise LipjaxError(
                "--require counts right answers, but the data has no labels; "
                "name their column with --label-column, or give --no-labels to count all certified rows"
            )

    def computed(self, rows: Rows, done: int = 0) -> Iterator[tuple[Rows, pa.Table]]:
        """Each part of a batch from row `done` on, with the result's columns that are not copied from the input."""
        matched = None if rows.labels is None else _match_labels(rows.labels, self.model.class_table, self._label_names)
        if matched and rows.labels and not self.first_unknown and (matched[0] == UNKNOWN).any():
            self.first_unknown = rows.labels.places[rows.labels.index[matched[0].argmin()]]
        for columns in self.job.compute(rows.items[done:]):
            start, done = done, done + len(columns["prediction"])
            yield (
                rows.part(start, done),
                self._table(columns, matched and (matched[0][start:done], matched[1][start:done])),
            )

    def joined(self, rows: Rows, computed: pa.Table) -> pa.Table:
        kept = [] if rows.kept is None else rows.kept.schema.names
        names = [*kept, self._input, *computed.schema.names]
        if len(set(names)) < len(names):
            raise LipjaxError("a kept column is named twice, or like a column of the result; rename it or leave it out")
        return pa.table([*(rows.kept.columns if kept else []), rows.names, *computed.columns], names)  # type: ignore[union-attr]

    def _whole(self, rows: Rows) -> Iterator[tuple[Rows, pa.Table]]:
        return ((part, self.joined(part, computed)) for part, computed in self.computed(rows))

    def run(
        self,
        batches: Iterable[Rows],
        compute: Callable[[Rows], Iterator[tuple[Rows, Any]]] | None = None,
        while_waiting: Callable[[], None] = lambda: None,
    ) -> Iterator[tuple[Rows, Any]]:
        """Each part of each batch with its whole result, or what `compute` gives for the batch."""

        def results() -> Iterator[tuple[Rows, Any]]:
            for rows in in_background("read", batches):
                self.require_fit(rows)
                yield from (compute or self._whole)(rows)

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
    tally.count_smoothed(table)
    tally.reasons.update(table["reason"].drop_null().to_pylist() if "reason" in has else ())
    tally.cut += int(table["cut"].to_numpy().sum()) if "cut" in has else 0
    if targets is not None and len(tally.unknown_labels) < 5 and (targets == UNKNOWN).any():
        tally.unknown_labels |= dict.fromkeys(islice(table["label"].filter(targets == UNKNOWN).unique().to_pylist(), 5))


def stream(
    model: Model,
    data: str | os.PathLike[str] | Iterable[Any],
    task: str = "certify",
    *,
    text_column: str | Sequence[str] | None = None,
    label_column: str | None = "label",
    keep: Sequence[str] = (),
    encoding: str | None = None,
    format: str | None = None,
    **options: Any,
) -> Iterator[pa.Table]:
    """The rows of `lipjax certify`, `predict` or `attack`, as Arrow tables, in input order and in bounded memory.

    `data` is a file, a pattern, a folder, a list of `Path`s, or any iterable of texts, which is read as
    it is needed. `options` are those of `certify` or `attack`.

    >>> model = lipjax.load("news")
    >>> [table["radius"].to_pylist() for table in stream(model, iter(["Oil.", ""]), max_k=2)]
    [[0, 0]]
    """
    job = make_job(model, task, **options)
    is_named, kept = label_column not in ("label", None), (keep,) if isinstance(keep, str) else tuple(keep)
    source = open_source(
        data, is_speech(model), Columns(text_column, label_column, is_named, kept, True, format, encoding)
    )
    return (visible(table) for _, table in Pipeline(model, job, source.class_names).run(source.batches(job.step)))
