"""Read CSV and TSV. The header is found by the text column's name, so no row is ever guessed at."""

import csv
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import chain, islice
from typing import Any, TextIO

from lipjax.data.columns import Columns, Record, same_name
from lipjax.errors import LipjaxError

_SEPARATORS = ",;\t|"
MOST_TITLE_LINES = 30
# Decoded text never holds a lone surrogate, so with this separator a line is one cell.
_NO_SEPARATOR = "\udfff"


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _find_header(lines: list[str], columns: Columns) -> tuple[int, str]:
    """The header's line index and its separator."""
    for index, line in enumerate(lines):
        for separator in (_NO_SEPARATOR, *_SEPARATORS):
            header = _cells(line, separator)
            if not any(same_name(name, columns.text) for name in header):
                continue
            above = (sum(map(bool, _cells(title, separator))) for title in lines[:index])
            if 1 < len(header) <= max(above, default=0) and not columns.locate(header).label:
                raise LipjaxError(f"line {index + 1} looks like the header, but rows lie above it; remove them")
            return index, separator
    first = next((line for line in lines if line.strip()), None)
    if first is None:
        raise LipjaxError(f"the file is empty; it needs a header with the column {columns.text!r}")
    columns.locate(_cells(first, max(_SEPARATORS, key=first.count)))
    raise AssertionError("locate refuses a header without the text column")


def is_header(line: str, columns: Columns) -> bool:
    """Whether a line names the text column among others."""
    rows = (_cells(line[:10_000], separator) for separator in _SEPARATORS)
    return any(len(cells) > 1 and any(same_name(name, columns.text) for name in cells) for cells in rows)


def _find_first_row(lines: list[str]) -> tuple[int, str]:
    """In a file without a header, the first row and the one separator that cuts the first rows alike."""
    first = next((index for index, line in enumerate(lines) if line.strip()), None)
    if first is None:
        raise LipjaxError("the file is empty")
    fitting = []
    for separator in _SEPARATORS:
        rows = [cells for cells in csv.reader(lines, delimiter=separator) if cells]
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
    csv.field_size_limit(2**27)
    with open_text() as file:
        start = list(islice(file, MOST_TITLE_LINES + 1))
    skipped, separator = _find_header(start, columns) if columns.has_header else _find_first_row(start)
    if any(line.strip(_SEPARATORS + " \r\n") for line in start[:skipped]):
        note(f"the header is line {skipped + 1}; what lies above it is taken for a title")
    # Only a header that has a space after its separator shows that such spaces are layout.
    names = next(csv.reader([start[skipped]], delimiter=separator), [])
    is_spaced = columns.has_header and len(names) > 1 and all(name.startswith(" ") for name in names[1:] if name)
    dialect: dict[str, Any] = {"delimiter": separator, "strict": True, "skipinitialspace": is_spaced}
    if separator == "\t":
        # Spreadsheets quote TSV cells. Most other programs leave quotation marks as part of the text.
        with open_text() as file:
            if not _parses(islice(file, skipped, None), dialect):
                dialect["quoting"] = csv.QUOTE_NONE
    with open_text() as file:
        yield from grid_records(_lines(csv.reader(islice(file, skipped, None), **dialect), skipped), columns)


def _lines(reader: Any, skipped: int) -> Iterator[tuple[str, list[str]]]:
    line = skipped + 1
    try:
        for cells in reader:
            yield f"line {line}", cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise LipjaxError(f'line {line} has broken quoting ({error}); write a quote inside quotes as ""') from error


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
