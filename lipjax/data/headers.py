"""The one rule that finds a table's header among its first rows, in any format."""

import re
from collections.abc import Sequence
from typing import NoReturn

from lipjax.data.columns import Columns, same_name
from lipjax.errors import LipjaxError

MOST_TITLE_LINES = 30
Cells = Sequence[str]


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[+-]?\d+(\.\d+)?", cell.strip()))


def is_spaced(row: Cells) -> bool:
    """Whether a space follows each separator, as it follows each comma of a sentence."""
    return len(row) > 1 and all(cell.startswith(" ") for cell in row[1:] if cell) and any(row[1:])


def width(row: Cells) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _names(row: Cells, wanted: Sequence[str]) -> bool:
    return all(any(same_name(cell, name) for cell in row) for name in wanted)


def names_label(row: Cells, columns: Columns) -> bool:
    """A cell of data may happen to say `text`, but not beside one that says `label`."""
    return _names(row, columns.labels or ["label"]) or len(columns.texts) > 1


def is_named(row: Cells, columns: Columns) -> bool:
    """Whether more than the default name of the text column says that a row is the header."""
    return bool(columns.text) or names_label(row, columns)


def _words_below(rows: Sequence[Cells], index: int, columns: Columns) -> list[list[str]]:
    """Those of each cell under the name of the text column."""
    column = next(place for place, cell in enumerate(rows[index]) if same_name(cell, columns.texts[0]))
    return [words for row in rows[index + 1 :] if column < len(row) and (words := row[column].split())]


def _reads_like_data(rows: Sequence[Cells], index: int, columns: Columns) -> bool:
    """As a sentence with commas does, or a row in which `text` is one of a column's few short values."""
    row, below = rows[index], _words_below(rows, index, columns)
    most_words = max(len(cell.split()) for cell in row)
    if is_spaced(row) and most_words > 2:
        return True
    if width(row) == 1 or any(len(words) > 1 for words in below):
        return False
    pairs = [pair for other in rows[index + 1 :] for pair in zip(row, other, strict=False)]
    is_like_others = any(all(map(is_number, pair)) or all(len(cell.split()) > 1 for cell in pair) for pair in pairs)
    return is_like_others or _names([words[0] for words in below], columns.texts) or (most_words > 2 and not below)


def _is_under_a_title(rows: Sequence[Cells], index: int, columns: Columns) -> bool:
    """Whether the rows above this one cannot be a header and rows of the same table."""
    header, is_set_apart = rows[index], not width(rows[index - 1])
    above = [1 if is_spaced(row) and not is_spaced(header) else width(row) for row in rows[:index] if width(row)]
    if names_label(header, columns):
        return above.count(width(header)) <= 2 * is_set_apart
    if width(header) == 1:
        return is_set_apart and len(above) == 1 and any(map(width, rows[index + 1 : index + 2]))
    below = _words_below(rows, index, columns)
    has_evidence = any(len(words) > 1 for words in below) or (
        not is_spaced(header) and (is_set_apart or max(above) == 1)
    )
    return bool(below) and max(above) < width(header) and has_evidence


def find_header(rows: Sequence[Cells], columns: Columns) -> int | None:
    """The first row that names the text column, if it is no row of data and only a title lies above it."""
    index = next((index for index, row in enumerate(rows) if _names(row, columns.texts)), None)
    if index is None or (not is_named(rows[index], columns) and _reads_like_data(rows, index, columns)):
        return None
    return index if not any(map(width, rows[:index])) or _is_under_a_title(rows, index, columns) else None


def refuse_without_header(rows: Sequence[tuple[str, Cells]], columns: Columns) -> NoReturn:
    """Say why `find_header` finds none in these rows, each of which has its place."""
    filled = [(place, row) for place, row in rows if width(row)]
    if not filled:
        raise LipjaxError(f"is empty; it needs a header with the column {columns.texts[0]!r}")
    place, row = next(((place, row) for place, row in filled if _names(row, columns.texts)), (None, []))
    if place == filled[0][0]:
        raise LipjaxError(
            f"{place} reads like a row of data; if it is the header give --text-column, and otherwise --no-header"
        )
    if place and names_label(row, columns):
        raise LipjaxError(f"{place} looks like the header, but rows lie above it; remove them")
    try:
        # A title is no use as a list of the columns.
        listed = [row for _, row in filled if not _names(row, columns.texts)]
        columns.locate(next((row for row in listed if width(row) > 1 and not is_spaced(row)), listed[0]))
    except LipjaxError as error:
        hint = f"; if {place} is the header, remove what lies above it" if place else ""
        raise LipjaxError(f"{error}{hint}") from error
    raise AssertionError("the first row does not name the text column")
