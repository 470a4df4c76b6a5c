"""A text model as a function of Arrow batches, which data engines send to their workers."""

import hashlib
import pickle
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import pyarrow as pa

from lipjax.data.columns import Columns
from lipjax.data.opening import labels_for, take_data_keywords
from lipjax.data.rows import Rows, text_column
from lipjax.data.values import as_column
from lipjax.errors import LipjaxError, import_extra
from lipjax.keywords import PathLike, Task, given
from lipjax.runs.pipeline import Pipeline
from lipjax.runtime.forks import in_new_process, is_forked
from lipjax.store import folder
from lipjax.store.model import Model
from lipjax.text.model import TextModel

_MOST_KEPT = 4
# An engine unpickles the function for every task, so what is costly to open is kept by the process.
_pipelines: dict[tuple[str, str], Pipeline] = {}


def _fields(schema: Any) -> pa.Schema:
    if type(schema).__name__ == "StructType":
        return import_extra("pyspark.sql.pandas.types", "spark").to_arrow_schema(schema)
    if isinstance(schema, str) or (isinstance(schema, list | tuple) and any(isinstance(x, str) for x in schema)):
        raise LipjaxError('keep needs the types too, as in {"id": "int64"} or frame.select("id").schema')
    return pa.schema(schema or {})


class BatchCertifier:
    """A picklable function from Arrow batches to the rows of `lipjax certify`, for `mapInArrow` and `datasets.map`.

    It carries the model with it, and each worker process opens that once. It takes an iterator of batches, one batch
    or table, or a mapping of columns, and gives the same kind.

    Args:
        model: A text model, or its folder or bundled name.
        task: `certify`, `predict` or `attack`.
        keep: The columns to pass on, with their types: a schema of Arrow or Spark, or a mapping from names to types.
        **options: Those of `certify` or `attack`; `text_column`, which is `text` by default; and a `label_column`, with
            which the rows also have `label` and `correct`.

    >>> certifier = BatchCertifier("news", max_k=2, keep={"id": "int64"})
    >>> rows = certifier(pa.table({"id": [7], "text": ["Oil."]}))
    >>> rows.schema == certifier.schema, rows["id"].to_pylist(), rows["radius"].to_pylist()
    (True, [7], [0])
    """

    def __init__(self, model: Model | PathLike, task: Task = "certify", keep: Any = None, **options: Any) -> None:
        if isinstance(model, Model) and model.input_column != "text":
            raise LipjaxError("a batch holds texts, and this is a speech model")
        # A folder is read without JAX, so that workers which an engine forks can start their own.
        opened = model if isinstance(model, Model) else folder.read(model)
        try:
            self._packed = pickle.dumps(opened)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise LipjaxError(
                f"the model cannot be pickled ({error}); name its advisor as python:MODULE:NAME"
            ) from error
        self._task, self._kept, self._digest = task, _fields(keep), hashlib.sha256(self._packed).hexdigest()
        self._options = given(options)
        self._reading = take_data_keywords(self._options)
        if stray := self._reading.keys() - {"text_column", "label_column", "label_separator"}:
            raise LipjaxError(f"the engine reads the data, so there is no option {min(stray)}; omit it")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "schema"}

    @property
    def _pipeline(self) -> Pipeline:
        if (key := (self._digest, repr((self._task, self._options)))) not in _pipelines:
            opened = pickle.loads(self._packed)
            if not isinstance(opened, Model) and "alphabet" not in opened.description:
                raise LipjaxError("a batch holds texts, and this is a speech model")
            for old in list(_pipelines)[: 1 - _MOST_KEPT]:
                del _pipelines[old]
            model = opened if isinstance(opened, Model) else TextModel.opened(opened, None)
            _pipelines[key] = Pipeline(model, [], self._task, dict(self._options))
        return _pipelines[key]

    def _results(self, texts: Any, labels: Any) -> pa.Table:
        if is_forked():
            return in_new_process(self._results, texts, labels)
        pipeline, texts = self._pipeline, as_column(texts)
        separator = self._reading.get("label_separator") or pipeline.model.provenance.get("label_separator")
        known = None if labels is None else labels_for(texts, labels, "texts", Columns(separator=separator))
        rows = Rows(text_column(texts) if isinstance(texts, list) else texts, known)
        return pa.concat_tables(pipeline.joined(*part) for part in pipeline.computed(rows))

    @cached_property
    def schema(self) -> pa.Schema:
        """Of the batches that it gives."""
        own = self._results([], [] if self._reading.get("label_column") else None).schema
        if repeated := set(own.names) & set(self._kept.names):
            raise LipjaxError(
                f"the result has a column {min(repeated)!r} of its own; rename the kept one or leave it out"
            )
        return pa.schema([*self._kept, *own.set(0, pa.field("text", pa.string()))])

    @property
    def spark_schema(self) -> Any:
        """The same as a `StructType`."""
        return import_extra("pyspark.sql.pandas.types", "spark").from_arrow_schema(self.schema)

    def _of_columns(self, batch: Any, names: Iterable[str]) -> pa.Table:
        texts, labels = self._reading.get("text_column", "text"), self._reading.get("label_column")
        if missing := [name for name in (texts, labels, *self._kept.names) if name and name not in list(names)]:
            raise LipjaxError(f"the batch has no column {missing[0]!r}, only {', '.join(names)}; name the right one")
        own = self._results(batch[texts], batch[labels] if labels else None)
        return pa.table([*(batch[name] for name in self._kept.names), *own.columns], self.schema.names).cast(
            self.schema
        )

    def __call__(self, batches: Any) -> Any:
        if isinstance(batches, pa.Table):
            return self._of_columns(batches, batches.schema.names)
        if isinstance(batches, pa.RecordBatch):
            whole = self._of_columns(batches, batches.schema.names)
            return pa.record_batch([column.combine_chunks() for column in whole.columns], self.schema)
        if not isinstance(batches, Mapping):
            return map(self, batches)
        if isinstance(batches.get(self._reading.get("text_column", "text")), str):  # One row, from an unbatched map.
            return self._of_columns({name: [batches[name]] for name in batches}, list(batches)).to_pylist()[0]
        return self._of_columns(batches, list(batches)).to_pydict()
