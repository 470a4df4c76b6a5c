"""Write result tables batch by batch, and read them back. A file appears only once it is whole."""

import base64
import csv
import filecmp
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lipjax.data.atomic import replacing, require_replaceable, start_of
from lipjax.data.columns import EVERY_COLUMN, Columns
from lipjax.data.label_sets import SEPARATOR
from lipjax.data.labels import Label
from lipjax.data.rows import Rows
from lipjax.data.sources import Tables
from lipjax.data.tables import FORMATS
from lipjax.data.texts import MAX_CHARACTERS
from lipjax.errors import LipjaxError

DELIMITED, JSON_LINES, PARQUET = (FORMATS[name] for name in ("csv", "jsonl", "parquet"))
# What a spreadsheet would run, and the same behind apostrophes, so that one can always be taken off again.
_FORMULA = r"^('*[\s]*[=+\-@]|'*[\t\r])"
_HARMLESS = r"^[+\-]?[0-9.]*$"

_KINDS = dict.fromkeys(("margin", "epsilon", "delta", "confidence", "seconds", "probability", "sway"), pa.float64())
_KINDS |= dict.fromkeys(("max_k", "radius", "witness_distance"), pa.int64()) | dict.fromkeys(
    ("correct", "advised"), pa.bool_()
)
_OWN = {*_KINDS, "input", "prediction", "label", "witness", "method", "verdict", "verifier", "domain", "model"}
_OWN |= {"own_prediction", "threat"}
_FOR_EACH_LABEL = re.compile(r"(margin|radius|witness_distance|correct|threat|probability)_(.+)", re.DOTALL)
PADDING = " and any padding"
"""Ends the `threat` of a row that no added text can change."""
INSTANCE_COLUMNS = ("network", "property", "verifier", "verdict", "seconds", "detail", "witness")


def as_table(columns: Mapping[str, Any]) -> pa.Table:
    """A single value stands for all rows. Lists get their column's type, which one of only None would not show."""

    def column(name: str, values: Any) -> Any:
        if np.isscalar(values):
            return pa.repeat(pa.scalar(values, _KINDS.get(name)), len(columns["prediction"]))
        is_untyped = isinstance(values, list) or name.startswith(("witness_distance", "threat"))
        return pa.array(values, _KINDS.get(_general(name), pa.string()), from_pandas=True) if is_untyped else values

    return pa.table({name: column(name, values) for name, values in columns.items()})


def label_lists(is_on: np.ndarray, labels: Sequence[Label]) -> pa.Array:
    """From [rows, labels] to each row's list."""
    offsets = np.append(0, np.cumsum(np.count_nonzero(is_on, axis=1))).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, pa.array(labels).take(np.nonzero(is_on)[1]))


def _joined(column: Any) -> Any:
    """Lists of labels as a cell of text has them."""
    import pyarrow.compute as pc

    return pc.binary_join(column.cast(pa.list_(pa.string())), SEPARATOR) if pa.types.is_list(column.type) else column


def _general(name: str) -> str:
    """The column whose values one label's column has."""
    return match[1] if (match := _FOR_EACH_LABEL.fullmatch(name)) else name


def own_columns(table: pa.Table) -> pa.Table:
    """Without the kept columns, which may have any name, and with the column of inputs as `input`."""
    names = table.schema.names[max(table.schema.get_field_index("prediction") - 1, 0) :]
    return pa.table([_joined(table[name]) for name in names], ["input", *names[1:]])


def _as_plain_text(column: Any) -> Any:
    import pyarrow.compute as pc

    if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type) or pa.types.is_null(column.type):
        return column
    column = column.cast(pa.string())
    risky = pc.and_not(pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _HARMLESS))
    return pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)


class _DelimitedWriter:
    def __init__(self, file: BinaryIO, schema: pa.Schema, separator: str) -> None:
        from pyarrow.csv import CSVWriter, WriteOptions

        # Arrow quotes every string, which keeps the empty text apart from a null.
        plain = self._plain(schema.empty_table()).schema
        self._writer = CSVWriter(file, plain, write_options=WriteOptions(delimiter=separator))

    @staticmethod
    def _plain(table: pa.Table) -> pa.Table:
        names = _as_plain_text(pa.array(table.schema.names)).to_pylist()
        columns = [
            _joined(table[name]) if name in ("prediction", "label") else table[name] for name in table.schema.names
        ]
        return pa.table(list(map(_as_plain_text, columns)), names)

    def write_table(self, table: pa.Table) -> None:
        self._writer.write_table(self._plain(table))

    def close(self) -> None:
        self._writer.close()


def _as_string(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def _without_nanoseconds(kind: pa.DataType) -> pa.DataType:
    """Python's own times cannot hold them, so Arrow spells them."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_nanoseconds(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.large_list(_without_nanoseconds(kind.value_type))
    return pa.string() if getattr(kind, "unit", None) == "ns" else kind


class _JsonLinesWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._encode = file, json.JSONEncoder(ensure_ascii=False, default=_as_string).encode

    def write_table(self, table: pa.Table) -> None:
        import pyarrow.compute as pc

        # JSON has no NaN.
        columns = [pc.if_else(pc.is_finite(c), c, None) if pa.types.is_floating(c.type) else c for c in table.columns]
        columns = [column.cast(_without_nanoseconds(column.type)) for column in columns]
        try:
            rows = pa.table(columns, table.schema.names).to_pylist()
        except (ValueError, OverflowError, KeyError) as error:  # Such as a date past Python's last.
            raise pa.ArrowInvalid(str(error)) from error
        self._file.write("".join(self._encode(row) + "\n" for row in rows).encode())

    def close(self) -> None:
        self._file.flush()


def _cast_exactly(table: pa.Table, schema: pa.Schema) -> pa.Table:
    cast = table.cast(schema)
    for name in schema.names:
        if table[name].null_count < len(table) and not cast[name].cast(table[name].type).equals(table[name]):
            raise pa.ArrowInvalid(f"{name} was {cast[name].type} and is now {table[name].type}")
    return cast


def _require_known_suffix(path: Path) -> None:
    if path.suffix.lower() not in (*PARQUET, *JSON_LINES, *DELIMITED):
        raise LipjaxError(f"{path}: unknown kind of result file; use .csv, .tsv, .jsonl or .parquet")


def _column_names(path: Path) -> list[str]:
    if path.suffix.lower() in PARQUET:
        return pq.read_schema(path).names
    if path.suffix.lower() in DELIMITED:
        return next(csv.reader(start_of(path).replace("\t", ",").splitlines(keepends=True)))
    with path.open("rb") as file:
        names = list(json.loads(file.readline(12 * MAX_CHARACTERS)))
        file.seek(max(path.stat().st_size - 100, 0))
        # Lines that were added to a result end otherwise than its own.
        return names if names[-1:] != ["lipjax"] or re.search(rb'"lipjax": "[^"]*"\}\s*$', file.read()) else []


def _is_result(path: Path) -> bool:
    """One to which the user has added a column is theirs."""
    try:
        names = _column_names(path)
    except (ValueError, TypeError, OSError, RecursionError, csv.Error):
        return False
    if names[-2:] != ["model", "lipjax"] or "prediction" not in names:
        return tuple(names) == INSTANCE_COLUMNS
    source, *computed = names[max(names.index("prediction") - 1, 0) : -1]
    return source in ("text", "file") and set(map(_general, computed)) <= {*_OWN, "cut", "reason", "largest_epsilon"}


def require_result_path(path: Path, force: bool, *inputs: Path, piped: Sequence[Path] = ()) -> None:
    """`piped` are copies of inputs that came through pipes."""
    _require_known_suffix(path)
    if path.is_file() and any(filecmp.cmp(path, copy, shallow=False) for copy in piped):
        inputs = (path,)
    require_replaceable(path, _is_result, force, *inputs)


def _open_writer(file: BinaryIO, suffix: str, schema: pa.Schema) -> Any:
    if suffix in PARQUET:
        # Texts hardly repeat, so a dictionary and statistics of them would only cost time.
        short = [name for name in schema.names if name not in ("text", "witness", "margin")]
        return pq.ParquetWriter(file, schema, use_dictionary=short, write_statistics=short)
    if suffix in JSON_LINES:
        return _JsonLinesWriter(file)
    return _DelimitedWriter(file, schema, "\t" if suffix == ".tsv" else ",")


@contextmanager
def writing_results(path: Path, draft: Path | None = None) -> Iterator[Callable[[pa.Table], None]]:
    """Yield a function that appends a table. The suffix of `path` picks the format."""
    _require_known_suffix(path)
    with replacing(path, draft) as file, ExitStack() as cleanup:
        writer: Any = None
        # An empty batch may not know its columns' types, so it sets them only if no other comes.
        first: pa.Table | None = None

        def write(table: pa.Table, schema: pa.Schema) -> None:
            nonlocal writer
            if differing := set(table.schema.names) ^ set(schema.names):
                name = "label" if "label" in differing else min(differing)
                raise LipjaxError(f"only a part of the input has the column {name!r}; add it, or leave it out")
            try:
                if writer is None:
                    writer = _open_writer(file, path.suffix.lower(), schema)
                    cleanup.callback(writer.close)
                writer.write_table(
                    table if table.schema == schema else _cast_exactly(table.select(schema.names), schema)
                )
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
                raise LipjaxError(
                    f"{path}: a kept column changes its type, or does not suit this format ({error})"
                ) from error

        def append(table: pa.Table) -> None:
            nonlocal first
            first = first if writer else table.schema.empty_table()
            if len(table):
                write(table, first.schema)  # type: ignore[union-attr]

        yield append
        if writer is None and first is not None:
            write(first, first.schema)


def _as_written(column: Any) -> Any:
    """The inverse of `_as_plain_text`."""
    import pyarrow.compute as pc

    rest = pc.utf8_slice_codeunits(column, 1)
    return pc.if_else(pc.and_(pc.starts_with(column, "'"), pc.match_substring_regex(rest, _FORMULA)), rest, column)


def _typed(name: str, column: Any, is_delimited: bool) -> Any:
    import pyarrow.compute as pc

    kind = _KINDS.get(_general(name), pa.string())
    if is_delimited and kind == pa.string():  # An abstention is an empty cell.
        return (
            pc.if_else(pc.equal(column, ""), None, _as_written(column)) if name == "prediction" else _as_written(column)
        )
    if is_delimited:
        column = pc.utf8_trim_whitespace(column)
        column = pc.if_else(pc.equal(column, ""), None, column)
        # A spreadsheet or pandas may have saved it again, with decimal commas or with 2.0 for 2.
        column = column if kind == pa.bool_() else pc.replace_substring(column, ",", ".").cast(pa.float64())
    return _joined(column).cast(kind)


def _as_result(rows: Rows, is_delimited: bool) -> pa.Table:
    """Kept columns come before `prediction`, and may have any name."""
    kept = {} if rows.kept is None else dict(zip(rows.kept.schema.names, rows.kept.columns, strict=True))
    named = [(x if _general(x) != x else x.strip().lower().replace(" ", "_"), column) for x, column in kept.items()]
    first = max((index for index, (name, _) in enumerate(named) if name == "prediction"), default=0)
    columns = {name: column for name, column in named[first:] if _general(name) in _OWN} | {"input": rows.items}
    return pa.table({name: _typed(name, column, is_delimited) for name, column in columns.items()})


def read_results(path: Path, encoding: str | None = None) -> Iterator[pa.Table]:
    """The batches of a result file, with the values and types that were written. `input` is the first own column."""
    first_error = None
    for name in ("text", "file", "network"):
        source = Tables([str(path)], Columns(name, None, keep=(EVERY_COLUMN,), encoding=encoding, is_result=True))
        batches = source.batches()
        try:
            first = next(batches)
        except LipjaxError as error:
            first_error = first_error or error
            continue
        for rows in chain([first], batches):
            try:
                own = _as_result(rows, source.spells_labels)
            except pa.ArrowException as error:
                raise LipjaxError(f"{path}: a column was changed after lipjax wrote it ({error})") from error
            yield own
        return
    raise LipjaxError(f"{str(first_error).partition('; name the right')[0]}; give a result file of lipjax")
