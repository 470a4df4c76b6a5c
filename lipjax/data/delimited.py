"""Read CSV and TSV. The header is found by the text column's name, so no row is ever guessed at."""

import csv
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, TextIO

from lipjax.data.columns import Columns, same_name
from lipjax.errors import LipjaxError

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 30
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
            if 1 < len(header) <= max(above, default=0) and len(columns.locate(header)) < 2:
                raise LipjaxError(f"line {index + 1} looks like the header, but rows lie above it; remove them")
            return index, separator
    first = next((line for line in lines if line.strip()), None)
    if first is None:
        raise LipjaxError(f"the file is empty; it needs a header with the column {columns.text!r}")
    columns.locate(_cells(first, max(_SEPARATORS, key=first.count)))
    raise AssertionError("locate refuses a header without the text column")


def _parses(lines: Iterator[str], dialect: dict[str, Any]) -> bool:
    try:
        deque(csv.reader(lines, **dialect), maxlen=0)
    except csv.Error:
        return False
    return True


def read_delimited(
    open_text: Callable[[], TextIO], columns: Columns, note: Callable[[str], None]
) -> Iterator[tuple[str, list[Any]]]:
    """Yield each row's place in the file with its text and, if the table has labels, its label."""
    csv.field_size_limit(2**31 - 1)
    with open_text() as file:
        start = list(islice(file, _MOST_TITLE_LINES + 1))
    skipped, separator = _find_header(start, columns)
    if any(line.strip(_SEPARATORS + " \r\n") for line in start[:skipped]):
        note(f"the header is line {skipped + 1}; what lies above it is taken for a title")
    # Only a header that has a space after its separator shows that such spaces are layout.
    dialect = {"delimiter": separator, "strict": True, "skipinitialspace": f"{separator} " in start[skipped]}
    if separator == "\t":
        # Spreadsheets quote TSV cells. Most other programs leave quotation marks as part of the text.
        with open_text() as file:
            if not _parses(islice(file, skipped, None), dialect):
                dialect["quoting"] = csv.QUOTE_NONE
    with open_text() as file:
        yield from _rows(csv.reader(islice(file, skipped, None), **dialect), skipped, columns)  # type: ignore[arg-type]


def _rows(reader: Any, skipped: int, columns: Columns) -> Iterator[tuple[str, list[Any]]]:
    line = skipped + 1
    try:
        header = next(reader)
        text, *label = columns.locate(header)
        n_named = max(index for index, name in enumerate(header) if name.strip()) + 1
        line = skipped + reader.line_num + 1
        for cells in reader:
            place, line = f"line {line}", skipped + reader.line_num + 1
            if not cells or (len(header) > 1 and not "".join(cells).strip()):
                continue
            if len(cells) < n_named or any(cell.strip() for cell in cells[len(header) :]):
                raise LipjaxError(
                    f"{place} has {len(cells)} cells, but the header has {len(header)}; "
                    "put quotes around a text that holds the separator or a line break"
                )
            if len(header) > 1 and cells == header:
                raise LipjaxError(f"{place} repeats the header; remove it")
            yield place, [cells[text], *(cells[index].strip() for index in label)]
    except csv.Error as error:
        raise LipjaxError(f'line {line} has broken quoting ({error}); write a quote inside quotes as ""') from error
