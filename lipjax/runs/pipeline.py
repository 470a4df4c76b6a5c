"""From batches of input rows to batches of result rows, with reading and computing side by side."""

from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

import lipjax
from lipjax.data.opening import take_data_keywords
from lipjax.data.results import as_table
from lipjax.data.rows import Rows, Share
from lipjax.errors import LipjaxError
from lipjax.runs.scoring import Scoring
from lipjax.runtime.stages import in_background
from lipjax.store.model import Model


class Pipeline:
    """One job of one model on one source. With `needs_labels`, rows without them are refused."""

    def __init__(self, model: Model, data: Any, task: str, options: dict[str, Any], needs_labels: bool = False) -> None:
        if not isinstance(model, Model):
            raise LipjaxError(f"this needs a model, not a {type(model).__name__}; give your own classifier to wrap")
        if task not in ("predict", "certify", "attack"):
            raise LipjaxError(f"the task must be certify, predict or attack, not {task!r}")
        self.settings, reading = options | {"task": task}, take_data_keywords(options)
        self.job = model.job(task, **options)
        self.model, self.digest, self.source = model, model.digest(), model.open(data, reading)
        self._needs_labels, self._scoring = needs_labels, Scoring(model.class_table, self.source.class_names or {})

    def _table(self, rows: Rows, columns: dict[str, Any]) -> pa.Table:
        scored = self._scoring.columns(rows.labels, columns["prediction"]) if rows.labels else {}
        first = {"prediction": None} | {name: scored.pop(name) for name in ("label", "correct") if name in scored}
        spelled = {x: self._scoring.spelled(columns[x]) for x in ("prediction", "own_prediction") if x in columns}
        return as_table(first | columns | spelled | scored | {"model": self.digest, "lipjax": lipjax.__version__})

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
