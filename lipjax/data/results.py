"""Write result tables, batch by batch. The file appears only once it is whole."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from lipjax.data.atomic import replacing, require_distinct
from lipjax.data.tables import DELIMITED, JSON_LINES, PARQUET
from lipjax.errors import LipjaxError

# What a spreadsheet would run, and the same behind apostrophes, so that one can always be taken off again.
_FORMULA = r"^('*[\s]*[=+\-@]|'*[\t\r])"
_HARMLESS = r"^[+\-]?[0-9.]*$"


def _as_plain_text(column: Any) -> Any:
    import pyarrow.compute as pc

    if not pa.types.is_string(column.type):
        return column
    risky = pc.and_not(pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _HARMLESS))
    return pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)


class _DelimitedWriter:
    def __init__(self, file: BinaryIO, schema: pa.Schema, separator: str) -> None:
        from pyarrow import csv

        # Arrow quotes every string, which keeps the empty text apart from a null.
        self._writer = csv.CSVWriter(file, schema, write_options=csv.WriteOptions(delimiter=separator))

    def write_table(self, table: pa.Table) -> None:
        self._writer.write_table(pa.table([_as_plain_text(column) for column in table.columns], table.schema.names))

    def close(self) -> None:
        self._writer.close()


class _JsonLinesWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write_table(self, table: pa.Table) -> None:
        self._file.write("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in table.to_pylist()).encode())

    def close(self) -> None:
        self._file.flush()


def require_result_path(path: Path, *inputs: Path) -> None:
    if path.suffix.lower() not in (*PARQUET, *JSON_LINES, *DELIMITED):
        raise LipjaxError(f"{path}: unknown kind of result file; use .csv, .tsv, .jsonl or .parquet")
    require_distinct(path, *inputs)


def _open_writer(file: BinaryIO, suffix: str, schema: pa.Schema) -> Any:
    if suffix in PARQUET:
        return pq.ParquetWriter(file, schema)
    if suffix in JSON_LINES:
        return _JsonLinesWriter(file)
    return _DelimitedWriter(file, schema, "\t" if suffix == ".tsv" else ",")


@contextmanager
def writing_results(path: Path) -> Iterator[Callable[[pa.Table], None]]:
    """Yield a function that appends a table. The suffix of `path` picks the format."""
    require_result_path(path)
    with replacing(path) as file, ExitStack() as cleanup:
        writer = None

        def append(table: pa.Table) -> None:
            nonlocal writer
            if writer is None:
                writer = _open_writer(file, path.suffix.lower(), table.schema)
                cleanup.callback(writer.close)
            writer.write_table(table)

        yield append
