"""From batches of input rows to batches of result rows, with reading and computing side by side."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

import lipjax
from lipjax.data.labels import Classes, require_present, typed
from lipjax.data.opening import take_data_keywords
from lipjax.data.results import as_table
from lipjax.data.rows import Labels, Rows, Share
from lipjax.errors import LipjaxError
from lipjax.notes import note
from lipjax.reporting.tally import UNKNOWN
from lipjax.runtime.stages import in_background
from lipjax.store.model import Model


def _match_labels(labels: Labels, classes: Classes, names: Mapping[Any, str]) -> tuple[np.ndarray, pa.Array]:
    """Each distinct label's class index or UNKNOWN, and its spelling in the model."""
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
    return np.array(targets, np.int16), pa.array(spelled, pa.array(classes.labels).type)


class Pipeline:
    """One job of one model on one source. With `needs_labels`, rows without them are refused."""

    def __init__(self, model: Model, data: Any, task: str, options: dict[str, Any], needs_labels: bool = False) -> None:
        if not isinstance(model, Model):
            raise LipjaxError(f"this needs a model, not a {type(model).__name__}; give a function to attack or certify")
        if task not in ("predict", "certify", "attack"):
            raise LipjaxError(f"the task must be certify, predict or attack, not {task!r}")
        self.settings, reading = options | {"task": task}, take_data_keywords(options)
        self.job = model.job(task, **options)
        self.model, self.digest, self.source = model, model.digest(), model.open(data, reading)
        self._needs_labels, self._has_named_unknown = needs_labels, False

    def _table(self, rows: Rows, columns: dict[str, Any]) -> pa.Table:
        table, predicted = {}, columns["prediction"]
        for name in (name for name in columns if name.endswith("prediction")):
            columns[name] = pa.array(self.model.classes).take(pa.array(columns[name], mask=columns[name] < 0))
        if rows.labels:
            targets, spelled = _match_labels(rows.labels, self.model.class_table, self.source.class_names or {})
            if (targets == UNKNOWN).any() and not self._has_named_unknown:
                self._has_named_unknown, first = True, int(targets.argmin())
                some = ", ".join(map(repr, spelled.filter(targets == UNKNOWN)[:5].to_pylist()))
                note(f"The model does not know the labels {some}. The first is in {rows.labels.places[first]}")
            targets = targets[rows.labels.index]
            correct = pa.array(predicted == targets, mask=targets == UNKNOWN)
            table = {"prediction": None, "label": spelled.take(rows.labels.index), "correct": correct}
        return as_table(table | columns | {"model": self.digest, "lipjax": lipjax.__version__})

    def computed(self, rows: Rows, done: int = 0) -> Iterator[tuple[Rows, pa.Table]]:
        """Each part of a batch from row `done` on, with the result's columns that are not copied from the input."""
        if self._needs_labels and rows.labels is None and len(rows.items):
            raise LipjaxError(
                "--require counts right answers, but the data has no labels; "
                "name their column with --label-column, or give --no-labels to count all certified rows"
            )
        for columns in self.job.columns(rows.items[done:]):
            part = rows.part(done, done := done + len(columns["prediction"]))
            yield part, self._table(part, columns)

    def joined(self, rows: Rows, computed: pa.Table) -> pa.Table:
        kept = pa.table({}) if rows.kept is None else rows.kept
        names = [*kept.schema.names, self.model.input_column, *computed.schema.names]
        if len(set(names)) < len(names):
            raise LipjaxError("a kept column is named twice, or like a column of the result; rename it or leave it out")
        return pa.table([*kept.columns, rows.names, *computed.columns], names)

    def _whole(self, rows: Rows) -> Iterator[tuple[Rows, pa.Table]]:
        return ((part, self.joined(part, computed)) for part, computed in self.computed(rows))

    def parts(
        self,
        compute: Callable[[Rows], Iterator[tuple[Rows, Any]]] | None = None,
        share: Share = Share(),  # noqa: B008
        while_waiting: Callable[[], None] = lambda: None,
    ) -> Iterator[tuple[Rows, Any]]:
        """Each part of each batch with its whole result, or what `compute` gives for the batch."""

        def results() -> Iterator[tuple[Rows, Any]]:
            for rows in in_background("read", self.source.batches(self.job.step, share)):
                yield from (compute or self._whole)(rows)

        return in_background("compute", results(), while_waiting)
