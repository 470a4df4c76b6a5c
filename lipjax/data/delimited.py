"""Read CSV and TSV, and tell them from plain lines of text."""

import csv
import heapq
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import chain, dropwhile, islice
from typing import Any, TextIO

from lipjax.data.columns import Columns, Record
from lipjax.data.headers import (
    MOST_TITLE_LINES,
    find_header,
    is_number,
    is_spaced,
    names_label,
    refuse_without_header,
    width,
)
from lipjax.errors import LipjaxError

_SEPARATORS = ",;\t|"
# Decoded text never holds a lone surrogate, so with this separator a line is one cell.
_NO_SEPARATOR = "\udfff"
_MOST_JOINS_SHOWN = 3


def first_lines(file: TextIO) -> list[str]:
    """Enough for the longest title, the header and a row."""
    return list(islice(file, MOST_TITLE_LINES + 2))


def _rows(lines: list[str], separator: str) -> tuple[list[int], list[list[str]]]:
    """The index of each row's first line, and its cells. A space after a separator stays, as a sign of prose."""
    csv.field_size_limit(2**27)
    reader, starts, rows = csv.reader(lines, delimiter=separator), [0], []
    for cells in reader:
        rows.append([re.sub(r'^( +)"(.*)"$', r"\1\2", cell) for cell in cells])
        starts.append(reader.line_num)
    return starts[:-1], rows


def _header(lines: list[str], columns: Columns) -> tuple[int, str, list[str]] | None:
    """The header's line index, its separator and its cells."""
    found = []
    for separator in (_NO_SEPARATOR, *_SEPARATORS):
        starts, rows = _rows(lines, separator)
        if (index := find_header(rows, columns)) is not None:
            found.append((starts[index], separator, rows[index]))
    return min(found, key=lambda header: header[0], default=None)


def _find_header(lines: list[str], columns: Columns) -> tuple[int, str]:
    if not (header := _header(lines, columns)):
        starts, rows = _rows(lines, max(_SEPARATORS, key=lambda one: sum(one in line for line in lines)))
        refuse_without_header([(f"line {start + 1}", row) for start, row in zip(starts, rows, strict=True)], columns)
    return header[:2]


def _has_label_at_an_end(rows: list[list[str]]) -> bool:
    """Whether every row starts or ends with a short cell, and those repeat as labels do or are numbers."""
    for cells in ([row[end].strip() for row in rows] for end in (0, -1)):
        are_short = all(len(cell.split()) == 1 and len(cell) < 24 and cell[-1].isalnum() for cell in cells)
        if are_short and (len(set(cells)) <= 0.7 * len(cells) or all(map(is_number, cells))):
            return True
    return False


def _is_grid(lines: list[str], separator: str) -> bool:
    """Whether the lines after any title are rows of cells, and no sentences with commas."""
    unsplit = [re.sub(r"(?<=\d),(?=\d{3}\b)", "", line).lstrip("\t") for line in lines if line.strip()]
    rows = _rows(unsplit, separator)[1]
    table = list(dropwhile(lambda row: len(row) < 2, rows))
    split = [row for row in table if len(row) > 1]
    if len(split) < max(0.8 * len(table), 2) or (separator != "\t" and len(table) < len(rows) / 3):
        return False
    n_alike = Counter(map(len, split)).most_common(1)[0][1]
    is_even, has_names = n_alike >= 0.9 * len(table), all(len(cell.split()) == 1 for cell in table[0])
    if separator == "\t" or (has_names and (is_even or not is_spaced(table[0]))):
        return True
    has_words_last = len(table) > 2 and all(re.fullmatch(r"\s*[\w-]+\s*", row[-1]) for row in split[1:])
    has_short_column = any(all(len(cell.split()) < 4 for cell in column) for column in zip(*split, strict=False))
    is_packed = has_short_column and not any(map(is_spaced, split))
    return _has_label_at_an_end(split[1:]) or (is_even and (has_words_last or is_packed))


def holds_table(lines: list[str], columns: Columns) -> bool:
    """Whether a file without a telling suffix is a table, and not one text a line. An unclear one is refused."""
    if columns.text or not columns.has_header:
        return True
    if header := _header(lines, columns):
        index, _, names = header
        are_plain_names = len(names) > 1 and not is_spaced(names) and all(len(name.split()) < 3 for name in names)
        if are_plain_names or names_label(names, columns):
            return True
        raise LipjaxError(f"line {index + 1} may be a header or a text; give --format csv or --format lines")
    filled = [line for line in lines if line.strip()]
    is_aligned = bool(filled) and {"text", "label"} <= set(re.split(r"\s\s+", filled[0].strip().casefold()))
    if is_aligned or sum(bool(re.match(r'__label__|\s*\{\s*"', line)) for line in filled) > len(filled) / 2:
        raise LipjaxError("looks like records in a form that is not read; save it as CSV, or give --format lines")
    if any(_is_grid(lines, separator) for separator in _SEPARATORS):
        try:
            _find_header(lines, columns)
        except LipjaxError as error:
            raise LipjaxError(f"looks like a table, but {error}. For one text a line, give --format lines") from error
    return False


def _find_first_row(lines: list[str]) -> tuple[int, str]:
    """In a file without a header, the first row and the one separator that cuts the first rows alike."""
    first = next((index for index, line in enumerate(lines) if line.strip()), None)
    if first is None:
        raise LipjaxError("is empty")
    fitting = []
    for separator in _SEPARATORS:
        rows = [cells for cells in _rows(lines, separator)[1] if width(cells)]
        # The last row may be cut off in the middle of a quoted text.
        counts = {len(cells) for cells in (rows[:-1] if len(lines) > MOST_TITLE_LINES and rows[1:] else rows)}
        fitting += [separator] if len(counts) == 1 and min(counts) > 1 else []
    if len(fitting) > 1 and "\t" not in fitting:
        raise LipjaxError(f"both {fitting[0]!r} and {fitting[1]!r} could be the separator; add a header")
    return first, "\t" if "\t" in fitting else fitting[0] if fitting else _NO_SEPARATOR


def _parses(lines: Iterator[str], dialect: dict[str, Any]) -> bool:
    """Whether a TSV file can be read with quoting."""
    reader, line = csv.reader(lines, **dialect), 0
    try:
        for cells in reader:
            if reader.line_num > line + 1 and len(cells) > 1:
                tabs = {part.count("\t") for part in "\t".join(cells).splitlines()}
                if tabs == {len(cells) - 1}:
                    raise LipjaxError("a quotation mark may or may not join several rows; save it as CSV or JSON Lines")
            line = reader.line_num
    except csv.Error:
        return False
    return True


def read_delimited(
    open_text: Callable[[], AbstractContextManager[TextIO]], columns: Columns, note: Callable[[str], None]
) -> Iterator[Record]:
    with open_text() as file:
        start = first_lines(file)
    skipped, separator = _find_header(start, columns) if columns.has_header else _find_first_row(start)
    if any(line.strip(_SEPARATORS + " \r\n") for line in start[:skipped]):
        note(f"the header is line {skipped + 1}; what lies above it is taken for a title")
    # Only a header that has a space after its separator shows that such spaces are layout.
    names = next(csv.reader([start[skipped]], delimiter=separator), [])
    has_layout = columns.has_header and is_spaced(names)
    dialect: dict[str, Any] = {"delimiter": separator, "strict": True, "skipinitialspace": has_layout}
    if separator == "\t":
        # Spreadsheets quote TSV cells. Most other programs leave quotation marks as part of the text.
        with open_text() as file:
            if not _parses(islice(file, skipped, None), dialect):
                dialect["quoting"] = csv.QUOTE_NONE
    with open_text() as file:
        yield from grid_records(_lines(csv.reader(islice(file, skipped, None), **dialect), skipped, note), columns)


def _lines(reader: Any, skipped: int, note: Callable[[str], None]) -> Iterator[tuple[str, list[str]]]:
    """A stray quotation mark joins lines as legally as a meant one does, so the user is told of the likeliest."""
    line, n_joins, separator = skipped + 1, 0, reader.dialect.delimiter
    joins: list[tuple[bool, int, int]] = []
    try:
        for cells in reader:
            yield f"line {line}", cells
            if (last := skipped + reader.line_num) > line:
                parts = separator.join(cells).splitlines()
                are_like_rows = all(part.count(separator) >= len(cells) - 1 for part in parts if part)
                n_joins, joins = (
                    n_joins + 1,
                    heapq.nsmallest(_MOST_JOINS_SHOWN, [*joins, (not are_like_rows, line, last)]),
                )
            line = last + 1
    except csv.Error as error:
        raise LipjaxError(f'line {line} has broken quoting; write a quote inside quotes as ""') from error
    if joins:
        spans = ", ".join(f"{first} to {last}" for _, first, last in joins)
        more = f", and those of {n_joins - len(joins):,} more rows" * (n_joins > len(joins))
        note(f"quotation marks join the lines {spans}{more}; each span is read as one row")


def grid_records(rows: Iterator[tuple[str, list[str]]], columns: Columns) -> Iterator[Record]:
    """The records of rows of cells, each with its place, from the header on."""
    first = next(rows)
    header = first[1] if columns.has_header else columns.numbered(len(first[1]))
    located = columns.locate(header)
    n_named = max(index for index, name in enumerate(header) if name.strip()) + 1
    for place, cells in rows if columns.has_header else chain([first], rows):
        if not cells or (len(header) > 1 and not "".join(cells).strip()):
            continue
        if len(cells) < n_named or any(cell.strip() for cell in cells[len(header) :]):
            raise LipjaxError(
                f"{place} has {len(cells)} cells, but the header has {len(header)}; "
                "put quotes around a text that holds the separator or a line break"
            )
        if len(header) > 1 and cells == header and columns.has_header:
            raise LipjaxError(f"{place} repeats the header; remove it")
        for index in located.label:
            cells[index] = cells[index].strip()
        yield located.record(place, cells)
