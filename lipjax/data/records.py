"""Read the files that hold one record on each line or in each row of a sheet."""

import io
import json
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any, TextIO

from lipjax.data.columns import Columns, Record
from lipjax.data.delimited import grid_records
from lipjax.data.headers import MOST_TITLE_LINES, find_header, is_named, refuse_without_header
from lipjax.errors import LipjaxError, import_extra

MAX_SHEET_BYTES = 2**30
MAX_JSON_CHARACTERS = 2**28


def read_lines(file: TextIO, columns: Columns) -> Iterator[Record]:
    located = columns.locate(columns.numbered(1))
    texts = enumerate((line.removesuffix("\n") for line in file), 1)
    return (located.record(f"line {number}", [text]) for number, text in texts if text.strip())


def _json_records(objects: Iterable[tuple[str, Any]], columns: Columns) -> Iterator[Record]:
    n_labels = None
    for place, fields in objects:
        try:
            if not isinstance(fields, dict):
                raise LipjaxError('not an object such as {"text": "..."}')
            record = columns.locate(list(fields)).record(place, list(fields.values()))
            if isinstance(record.text, str) and not record.text.isascii():
                record.text.encode()
        except UnicodeEncodeError as error:
            raise LipjaxError(f"{place} holds half of a surrogate pair, which no file can store") from error
        except LipjaxError as error:
            raise LipjaxError(f"{place}: {error}") from error
        n_labels = len(record.label) if n_labels is None else n_labels
        if len(record.label) != n_labels:
            raise LipjaxError(f"{place}: only some rows have a label; give all of them one, or none")
        yield record


def _parsed(content: str, place: str, mend: str) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise LipjaxError(f"{place} is not JSON ({error}); {mend}") from error


def read_json_lines(file: TextIO, columns: Columns) -> Iterator[Record]:
    lines = ((f"line {number}", line) for number, line in enumerate(file, 1) if line.strip())
    mend = "write one whole object on each line, or one array of objects in a .json file"
    return _json_records(((place, _parsed(line, place, mend)) for place, line in lines), columns)


def read_json_array(file: TextIO, columns: Columns) -> Iterator[Record]:
    """Of objects, or of plain texts."""
    content = file.read(MAX_JSON_CHARACTERS + 1).removeprefix("\ufeff")
    if len(content) > MAX_JSON_CHARACTERS:
        raise LipjaxError(f"is past the limit of {MAX_JSON_CHARACTERS:,} characters for .json; save it as JSON Lines")
    items = _parsed(content, "it", "write one array of objects")
    del content
    if not isinstance(items, list):
        raise LipjaxError('is not an array; write it as [{"text": "..."}, ...]')
    objects = ({"text": item} if isinstance(item, str) else item for item in items)
    return _json_records(((f"item {number}", item) for number, item in enumerate(objects, 1)), columns)


def _as_typed(cell: Any, source: Any) -> str:
    """What a sheet shows for a cell of text, a truth value or a plain whole number. Others get a lone surrogate."""
    from openpyxl.utils.escape import unescape

    if cell.value is None and source.data_type == "f" and cell.data_type != "str":
        return f"\udfff{source.value}"  # A formula that no program has worked out.
    if cell.value is None or (isinstance(cell.value, str) and cell.data_type != "e"):
        return unescape(cell.value or "")
    if isinstance(cell.value, bool):
        return str(cell.value).upper()
    is_plain = type(cell.value) in (int, float) and cell.number_format in ("General", "0", "@")
    return str(int(cell.value)) if is_plain and cell.value == int(cell.value) else f"\udfff{cell.value}"


def _sheet_rows(sheet: Any, formulas: Any) -> Iterator[tuple[str, list[str]]]:
    for view in (sheet, formulas):
        view.reset_dimensions()  # Some programs state a wrong size, which would hide rows.
    width = 0
    for number, views in enumerate(zip(sheet.iter_rows(), formulas.iter_rows(), strict=True), 1):
        cells = list(map(_as_typed, *views))
        width = max(width, len(cells) * any(cells))
        yield f"row {number}", cells + [""] * (width - len(cells)) if any(cells) else []


def _table_of(books: list[Any], columns: Columns, note: Callable[[str], None]) -> Iterator[tuple[str, list[str]]]:
    """The rows, from the header on, of the one sheet that has the text column."""
    found, starts = {}, {}
    for sheet, formulas in zip(*(book.worksheets for book in books), strict=True):
        rows = dropwhile(lambda row: not row[1], _sheet_rows(sheet, formulas))
        if start := list(islice(rows, MOST_TITLE_LINES + 2)):
            shown = starts[sheet.title] = [(at, [cell.removeprefix("\udfff") for cell in cells]) for at, cells in start]
            if (index := find_header([cells for _, cells in shown], columns) if columns.has_header else 0) is not None:
                found[sheet.title] = (index, chain(start[index:], rows))
    if len(found) > 1:
        raise LipjaxError(f"the sheets {' and '.join(map(repr, found))} each hold a table; save one of them alone")
    if not found:
        refuse_without_header(max(starts.values(), key=len, default=[]), columns)
    title, (skipped, table) = found.popitem()
    own = starts.pop(title)
    if starts:
        larger = [name for name, start in starts.items() if len(start) >= len(own)]
        if larger and not is_named(own[skipped][1], columns):  # It may be a legend of the real table's columns.
            raise LipjaxError(
                f"only the sheet {title!r} says 'text', but {larger[0]!r} may be the table; give --text-column"
            )
        note(f"only the sheet {title!r} is read, and not {' or '.join(map(repr, starts))}")
    if skipped:
        note("what lies above the header is taken for a title")
    return table


def read_sheet(path: Path, columns: Columns, note: Callable[[str], None]) -> Iterator[Record]:
    openpyxl = import_extra("openpyxl", "xlsx")
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MAX_SHEET_BYTES:
                raise LipjaxError(f"unpacks past the limit of {MAX_SHEET_BYTES >> 20:,} MiB; save it as CSV")
            content = path.read_bytes()
            books = [openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=x) for x in (True, False)]
            for record in grid_records(_table_of(books, columns, note), columns):
                record = record._replace(label=tuple(cell.replace("\udfff#", "#") for cell in record.label))
                if "\udfff" in record.text + "".join(record.label):
                    raise LipjaxError(f"{record.place} has a number, a date or a formula for text; format it as text")
                yield record._replace(
                    kept={
                        name.removeprefix("\udfff"): cell.removeprefix("\udfff") for name, cell in record.kept.items()
                    }
                )
    except LipjaxError:
        raise
    except Exception as error:  # A damaged workbook fails in zipfile, the XML parser or openpyxl.
        raise LipjaxError(f"cannot be read as a workbook ({error!r:.100})") from error
