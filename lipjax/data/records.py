"""Read the files that hold one record on each line or in each row of a sheet."""

import io
import json
import warnings
import zipfile
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from lipjax.data.columns import Columns, Record, same_name
from lipjax.data.delimited import MOST_TITLE_LINES, grid_records
from lipjax.errors import LipjaxError, import_extra

MAX_SHEET_BYTES = 2**30


def read_lines(file: TextIO, columns: Columns) -> Iterator[Record]:
    located = columns.locate([columns.text])
    texts = enumerate((line.removesuffix("\n") for line in file), 1)
    return (located.record(f"line {number}", [text]) for number, text in texts if text.strip())


def read_json_lines(file: TextIO, columns: Columns) -> Iterator[Record]:
    n_labels = None
    for number, line in enumerate(file, 1):
        if not line.strip():
            continue
        place = f"line {number}"
        try:
            fields = json.loads(line)
            if not isinstance(fields, dict):
                raise LipjaxError('not an object; write one such as {"text": "..."} on each line')
            record = columns.locate(list(fields)).record(place, list(fields.values()))
            if "\\u" in line:
                json.dumps(record, ensure_ascii=False).encode()
        except (json.JSONDecodeError, RecursionError) as error:
            raise LipjaxError(f"{place} is not JSON; write one whole object on each line") from error
        except UnicodeEncodeError as error:
            raise LipjaxError(f"{place} holds half of a surrogate pair, which no file can store") from error
        except ValueError as error:
            raise LipjaxError(f"{place}: {error}") from error
        n_labels = len(record.label) if n_labels is None else n_labels
        if len(record.label) != n_labels:
            raise LipjaxError(f"{place}: only some rows have a label; give all of them one, or none")
        yield record


def _as_typed(cell: Any, source: Any) -> str:
    """What a sheet shows for a cell that holds text or a plain whole number. Other cells get a lone surrogate."""
    from openpyxl.utils.escape import unescape

    if cell.value is None and source.data_type == "f" and cell.data_type != "str":
        return f"\udfff{source.value}"  # A formula that no program has worked out.
    if cell.value is None or (isinstance(cell.value, str) and cell.data_type != "e"):
        return unescape(cell.value or "")
    is_plain = type(cell.value) in (int, float) and cell.number_format in ("General", "0", "@")
    return str(int(cell.value)) if is_plain and cell.value == int(cell.value) else f"\udfff{cell.value}"


def _sheet_rows(sheet: Any, formulas: Any) -> Iterator[tuple[str, list[str]]]:
    for view in (sheet, formulas):
        view.reset_dimensions()  # Some programs state a wrong size, which would hide rows.
    width = 0
    for number, views in enumerate(zip(sheet.iter_rows(), formulas.iter_rows(), strict=True), 1):
        cells = list(map(_as_typed, *views))
        if any(cells):
            width = max(width, len(cells))
            yield f"row {number}", cells + [""] * (width - len(cells))


def _table_of(books: list[Any], columns: Columns, note: Callable[[str], None]) -> Iterator[tuple[str, list[str]]]:
    """The rows, from the header on, of the one sheet that has the text column."""
    found = {}
    first_row: list[str] = []
    for sheet, formulas in zip(*(book.worksheets for book in books), strict=True):
        rows = _sheet_rows(sheet, formulas)
        start = list(islice(rows, MOST_TITLE_LINES + 1))
        first_row = first_row or (start[0][1] if start else [])
        for index, (_, cells) in enumerate(start):
            if not columns.has_header or any(same_name(name, columns.text) for name in cells):
                found[sheet.title] = (index, chain(start[index:], rows))
                break
    if len(found) > 1:
        raise LipjaxError(f"the sheets {' and '.join(map(repr, found))} each hold a table; save one of them alone")
    if not found:
        columns.locate(first_row)
    skipped, table = found.popitem()[1]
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
