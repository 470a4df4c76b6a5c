"""Read tables of texts, and folders of text files, batch by batch."""

import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from lipjax.data.columns import Columns, Record
from lipjax.data.delimited import first_lines, holds_table, read_delimited
from lipjax.data.parquet import parts_of, read_parquet
from lipjax.data.records import read_json_array, read_json_lines, read_lines, read_sheet
from lipjax.data.rows import Rows, check_text, text_column
from lipjax.data.text_files import decoded
from lipjax.data.text_folders import list_texts, read_texts
from lipjax.errors import LipjaxError
from lipjax.notes import note

BATCH_ROWS = 2**15
BATCH_CHARACTERS = 2**23

FORMATS = {
    "csv": (".csv", ".tsv"),
    "json": (".json",),
    "jsonl": (".jsonl", ".ndjson"),
    "parquet": (".parquet", ".pq"),
    "xlsx": (".xlsx",),
    "lines": (".txt", ""),
}


def format_by_suffix(name: str) -> str | None:
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    return next((format for format, suffixes in FORMATS.items() if suffix in suffixes), None)


def in_batches(records: Iterator[Record], columns: Columns) -> Iterator[Rows]:
    """At least one batch."""
    texts: list[str] = []
    labels: list[tuple[Any, ...]] = []
    places: list[str] = []
    kept: list[dict[str, Any]] = []
    characters = 0

    def batch() -> Rows:
        names = dict.fromkeys(chain.from_iterable(kept))
        try:
            table = pa.table({name: [cells.get(name) for cells in kept] for name in names}) if names else None
            return Rows(text_column(texts), columns.labelled(labels, places) if labels else None, table)
        except UnicodeEncodeError as error:
            raise LipjaxError("a text holds half of a surrogate pair, which no table can store") from error

    for place, text, label, cells in records:
        if len(texts) == BATCH_ROWS or characters >= BATCH_CHARACTERS:
            yield batch()
            texts, labels, places, kept, characters = [], [], [], [], 0
        texts.append(check_text(text, place))
        if label:
            labels.append(label)
            places.append(place)
        kept.append(cells)
        characters += len(text)
    yield batch()


class Table:
    """One file or folder, in parts that can be read without each other."""

    def __init__(self, path: Path, columns: Columns, name: str | None = None) -> None:
        self._path, self._columns, self._name, self._raw = path, columns, name or str(path), io.BytesIO()
        self._told = set[str]()
        self._groups: list[list[int]] = [[]]
        self.left_out = 0
        if path.is_dir():
            self._names, self.left_out = list_texts(path)
            self.files, self.size, self.format = [path / name for name in self._names], len(self._names), "folder"
            return
        with self._naming_errors():
            if not path.is_file():
                raise LipjaxError("no such file; check the path")
            if columns.format not in (None, *FORMATS):
                raise LipjaxError(f"unknown format {columns.format!r}; choose one of {', '.join(FORMATS)}")
            self.files, self.size, self.format = [path], path.stat().st_size, self._find_format()
            if self.format == "parquet":
                self._groups = parts_of(path, 8 * BATCH_ROWS)

    @property
    def n_parts(self) -> int:
        return len(self._groups)

    def _note(self, remark: str) -> None:
        if remark not in self._told and not self._columns.is_result:  # Training reads its data twice.
            self._told.add(remark)
            note(f"{self._name}: {remark}")

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except LipjaxError as error:
            raise LipjaxError(f"{self._name}: {error}") from error
        except (pa.ArrowException, OSError, EOFError, zlib.error, OverflowError, UnicodeError) as error:
            raise LipjaxError(f"{self._name}: cannot be read ({error})") from error

    @contextmanager
    def _open_text(self, newline: str | None) -> Iterator[TextIO]:
        with self._path.open("rb") as raw, decoded(raw, self._columns.encoding, newline) as file:
            self._raw = raw  # type: ignore[assignment]
            yield file

    def _find_format(self) -> str:
        named = self._columns.format or format_by_suffix(self._path.name)
        if named is None:
            raise LipjaxError(
                "unknown kind of file; use .csv, .tsv, .json, .jsonl, .parquet, .xlsx or .txt, or give --format"
            )
        if named != "json" and (self._columns.format or named != "lines"):
            return named
        # A table that is piped in, or saved as .txt, must not be taken for one text a line.
        with self._path.open("rb") as raw:
            if binary := {b"PAR1": "parquet", b"PK\3\4": "xlsx"}.get(raw.read(4)):
                return binary
        with self._open_text(None) as file:
            lines = first_lines(file)
        start = "".join(line[:1000] for line in islice(filter(str.strip, lines), 3))
        if re.match(r'\s*\{\s*"', start):
            return "jsonl"
        if named == "json" or re.match(r'\s*\[\s*(\{\s*"|"([^"\\]|\\.)*"\s*(,|\]\s*$))', start):
            return "json"
        return "csv" if holds_table(lines, self._columns) else "lines"

    def _records(self) -> Iterator[Record]:
        if self.format == "folder":
            yield from read_texts(self._path, self._names, self._columns)
        elif self.format == "xlsx":
            yield from read_sheet(self._path, self._columns, self._note)
        elif self.format == "csv":
            yield from read_delimited(lambda: self._open_text(""), self._columns, self._note)
        else:
            read = {"json": read_json_array, "jsonl": read_json_lines, "lines": read_lines}[self.format]
            with self._open_text(None if self.format == "lines" else "\n") as file:
                yield from read(file, self._columns)

    def _batches(self, part: int) -> Iterator[Rows]:
        if self.format == "parquet":
            for rows in read_parquet(self._path, self._groups[part], self._columns, BATCH_ROWS, BATCH_CHARACTERS):
                yield rows._replace(weight=rows.weight * self.size)
            return
        done = 0
        for rows in in_batches(self._records(), self._columns):
            position = self.size if self._raw.closed else self._raw.tell()
            yield rows._replace(weight=len(rows.items) if self.format == "folder" else position - done)
            done = position

    def batches(self, part: int) -> Iterator[Rows]:
        with self._naming_errors():
            for rows in self._batches(part):
                yield rows._replace(labels=rows.labels and rows.labels.within(self._name))
