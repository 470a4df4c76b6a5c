"""Read tables of texts, batch by batch."""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lipjax.data.columns import Columns, Record
from lipjax.data.delimited import MOST_TITLE_LINES, is_header, read_delimited
from lipjax.data.labels import Label, as_label
from lipjax.data.records import read_json_lines, read_lines, read_sheet
from lipjax.data.rows import Labels, Rows, text_column
from lipjax.data.texts import MAX_CHARACTERS
from lipjax.errors import LipjaxError

BATCH_ROWS = 2**15
BATCH_CHARACTERS = 2**23

FORMATS = {
    "csv": (".csv", ".tsv"),
    "jsonl": (".jsonl", ".ndjson"),
    "parquet": (".parquet", ".pq"),
    "xlsx": (".xlsx",),
    "lines": (".txt", ""),
}
Note = Callable[[str], None]


class _Lines(io.TextIOWrapper):
    """A line that no text within the limit could fill is refused before it fills the memory."""

    def __next__(self) -> str:  # type: ignore[override]
        line = self.readline(6 * MAX_CHARACTERS)
        if len(line) >= 6 * MAX_CHARACTERS:
            raise LipjaxError(f"a line is far past the limit of {MAX_CHARACTERS:,} characters for a text; split it")
        if not line:
            raise StopIteration
        return line


def _check_text(text: object, place: str) -> str:
    if text is None:
        raise LipjaxError(f"{place} has a null text; remove the row or make it the empty text")
    if not isinstance(text, str):
        raise LipjaxError(f"{place} has {text!r:.40} for its text, which must be a string")
    if len(text) > MAX_CHARACTERS:
        raise LipjaxError(f"{place} has a text past the limit of {MAX_CHARACTERS:,} characters; split it")
    return text


def in_batches(records: Iterator[Record]) -> Iterator[Rows]:
    """At least one batch."""
    texts: list[str] = []
    labels: list[Label] = []
    kept: list[dict[str, Any]] = []
    characters = 0

    def batch() -> Rows:
        names = dict.fromkeys(chain.from_iterable(kept))
        table = pa.table({name: [cells.get(name) for cells in kept] for name in names}) if names else None
        try:
            return Rows(text_column(texts), Labels.of(labels) if labels else None, table)
        except UnicodeEncodeError as error:
            raise LipjaxError("a text holds half of a surrogate pair, which no table can store") from error

    for place, text, label, cells in records:
        if len(texts) == BATCH_ROWS or characters >= BATCH_CHARACTERS:
            yield batch()
            texts, labels, kept, characters = [], [], [], 0
        texts.append(_check_text(text, place))
        labels.extend(as_label(value, place) for value in label)
        kept.append(cells)
        characters += len(text)
    yield batch()


def _arrow_texts(column: pa.Array, first: int) -> pa.Array:
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    if column.type not in (pa.string(), pa.large_string(), pa.string_view()) or column.null_count:
        for row, text in enumerate(column, first):
            _check_text(text.as_py(), f"row {row}")
    column = column.cast(pa.large_string())
    column.validate(full=True)
    return column


def _arrow_labels(column: pa.Array, first: int) -> Labels:
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    if column.null_count or pa.types.is_nested(column.type):
        return Labels.of([as_label(label, f"row {row}") for row, label in enumerate(column.to_pylist(), first)])
    encoded = column.dictionary_encode()
    index = encoded.indices.to_numpy()
    rows = first + np.searchsorted(np.maximum.accumulate(index), np.arange(len(encoded.dictionary)))
    return Labels(
        [as_label(label, f"row {row}") for label, row in zip(encoded.dictionary.to_pylist(), rows, strict=True)], index
    )


class Table:
    """One file, in parts that can be read without each other. `note` hears of anything that was passed over."""

    def __init__(self, path: Path, columns: Columns, note: Note, name: str | None = None) -> None:
        self._path, self._columns, self._name, self._raw = path, columns, name or str(path), io.BytesIO()
        self._note = lambda remark: note(f"{self._name}: {remark}")
        self._groups: list[list[int]] = [[]]
        with self._naming_errors():
            if not path.is_file():
                raise LipjaxError("is a folder, not a table" if path.is_dir() else "no such file; check the path")
            self.size, self.format = path.stat().st_size, columns.format or self._find_format()
            if self.format not in FORMATS:
                raise LipjaxError(f"unknown format {self.format!r}; choose one of {', '.join(FORMATS)}")
            if self.format == "parquet":
                self._group_rows(pq.read_metadata(path))

    @property
    def n_parts(self) -> int:
        return len(self._groups)

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except LipjaxError as error:
            raise LipjaxError(f"{self._name}: {error}") from error
        except UnicodeDecodeError as error:
            raise LipjaxError(f"{self._name}: is not UTF-8 text; save it again as UTF-8") from error
        except (pa.ArrowException, OSError, EOFError, zlib.error, OverflowError) as error:
            raise LipjaxError(f"{self._name}: cannot be read ({error})") from error

    @contextmanager
    def _open_text(self, newline: str | None) -> Iterator[TextIO]:
        with self._path.open("rb") as raw:
            self._raw = raw  # type: ignore[assignment]
            stream: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            yield _Lines(stream, encoding="utf-8-sig", newline=newline)

    def _find_format(self) -> str:
        suffix = Path(self._path.name.lower().removesuffix(".gz")).suffix
        by_suffix = next((name for name, suffixes in FORMATS.items() if suffix in suffixes), None)
        if by_suffix is None:
            raise LipjaxError("unknown kind of file; use .csv, .tsv, .jsonl, .parquet, .xlsx or .txt, or give --format")
        if by_suffix != "lines":
            return by_suffix
        if not self._columns.has_header:
            return "csv"
        # A table that is piped in, or saved as .txt, must not be taken for one text a line.
        with self._open_text(None) as file:
            start = [line for line in (file.readline(2**20) for _ in range(MOST_TITLE_LINES + 1)) if line.strip()]
        if start and re.match(r'\s*\{\s*"', start[0]):
            return "jsonl"
        return "csv" if any(is_header(line, self._columns) for line in start[:1]) else "lines"

    def _group_rows(self, metadata: Any) -> None:
        """Join small row groups, so that batches are full."""
        rows = 0
        for group in range(metadata.num_row_groups):
            if rows >= 8 * BATCH_ROWS:
                self._groups.append([])
                rows = 0
            self._groups[-1].append(group)
            rows += metadata.row_group(group).num_rows

    def _parquet_batches(self, groups: list[int]) -> Iterator[Rows]:
        with pq.ParquetFile(self._path, buffer_size=2**20, pre_buffer=False) as file:
            header, metadata = file.schema_arrow.names, file.metadata
            text, label, kept = self._columns.locate(header)
            names = list(dict.fromkeys(header[index] for index in (text, *label, *kept.values())))
            first = 1 + sum(metadata.row_group(group).num_rows for group in range(min(groups, default=0)))
            parts = [metadata.row_group(group) for group in groups]
            widest = max((part.total_byte_size / max(part.num_rows, 1) for part in parts), default=1)
            size = int(np.clip(BATCH_CHARACTERS / (widest + 1), 1, BATCH_ROWS))
            batches = file.iter_batches(size, groups, names, use_threads=False)
            for batch in batches if metadata.num_rows else [pa.RecordBatch.from_pylist([], file.schema_arrow)]:
                labels = _arrow_labels(batch[header[label[0]]], first) if label else None
                table = pa.table({name: batch[header[index]] for name, index in kept.items()}) if kept else None
                weight = self.size * len(batch) / max(metadata.num_rows, 1)
                yield Rows(_arrow_texts(batch[header[text]], first), labels, table, weight=weight)
                first += len(batch)

    def _records(self) -> Iterator[Record]:
        if self.format == "xlsx":
            yield from read_sheet(self._path, self._columns, self._note)
        elif self.format == "csv":
            yield from read_delimited(lambda: self._open_text(""), self._columns, self._note)
        else:
            with self._open_text("\n" if self.format == "jsonl" else None) as file:
                yield from (read_json_lines if self.format == "jsonl" else read_lines)(file, self._columns)

    def batches(self, part: int) -> Iterator[Rows]:
        with self._naming_errors():
            if self.format == "parquet":
                yield from self._parquet_batches(self._groups[part])
                return
            done = 0
            for rows in in_batches(self._records()):
                position = self.size if self._raw.closed else self._raw.tell()
                yield rows._replace(weight=position - done)
                done = position
