"""Write result tables, batch by batch. The file appears only once it is whole."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from lipjax.data.atomic import replacing, require_distinct
from lipjax.data.tables import FORMATS
from lipjax.errors import LipjaxError

DELIMITED, JSON_LINES, PARQUET = (FORMATS[name] for name in ("csv", "jsonl", "parquet"))
# What a spreadsheet would run, and the same behind apostrophes, so that one can always be taken off again.
_FORMULA = r"^('*[\s]*[=+\-@]|'*[\t\r])"
_HARMLESS = r"^[+\-]?[0-9.]*$"


def _as_plain_text(column: Any) -> Any:
    import pyarrow.compute as pc

    if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type) or pa.types.is_null(column.type):
        return column
    column = column.cast(pa.string())
    risky = pc.and_not(pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _HARMLESS))
    return pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)


class _DelimitedWriter:
    def __init__(self, file: BinaryIO, schema: pa.Schema, separator: str) -> None:
        from pyarrow import csv

        # Arrow quotes every string, which keeps the empty text apart from a null.
        plain = self._plain(schema.empty_table()).schema
        self._writer = csv.CSVWriter(file, plain, write_options=csv.WriteOptions(delimiter=separator))

    @staticmethod
    def _plain(table: pa.Table) -> pa.Table:
        names = _as_plain_text(pa.array(table.schema.names)).to_pylist()
        return pa.table([_as_plain_text(column) for column in table.columns], names)

    def write_table(self, table: pa.Table) -> None:
        self._writer.write_table(self._plain(table))

    def close(self) -> None:
        self._writer.close()


class _JsonLinesWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._encode = file, json.JSONEncoder(ensure_ascii=False, default=str).encode

    def write_table(self, table: pa.Table) -> None:
        self._file.write("".join(self._encode(row) + "\n" for row in table.to_pylist()).encode())

    def close(self) -> None:
        self._file.flush()


def require_result_path(path: Path, *inputs: Path) -> None:
    if path.suffix.lower() not in (*PARQUET, *JSON_LINES, *DELIMITED):
        raise LipjaxError(f"{path}: unknown kind of result file; use .csv, .tsv, .jsonl or .parquet")
    require_distinct(path, *inputs)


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
    require_result_path(path)
    with replacing(path, draft) as file, ExitStack() as cleanup:
        writer: Any = None
        # An empty batch may not know its columns' types, so it sets them only if no other comes.
        first: pa.Table | None = None

        def write(table: pa.Table, schema: pa.Schema) -> None:
            nonlocal writer
            if table.schema.names != schema.names:
                raise LipjaxError("only some of the input files have labels; add them, or give --no-labels")
            try:
                if writer is None:
                    writer = _open_writer(file, path.suffix.lower(), schema)
                    cleanup.callback(writer.close)
                writer.write_table(table if table.schema == schema else table.cast(schema))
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
