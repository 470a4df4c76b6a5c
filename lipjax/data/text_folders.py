"""Read a folder with one text in each .txt file, and one sub-folder for each class."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from lipjax.data.columns import Columns, Record
from lipjax.data.folders import classes_in, files_of_kind, require_no_splits, shown
from lipjax.data.text_files import decoded
from lipjax.data.texts import MAX_CHARACTERS
from lipjax.errors import LipjaxError


def list_texts(folder: Path) -> tuple[list[PurePosixPath], int]:
    """The files, and how many others were left out."""
    names, left_out = files_of_kind(folder, (".txt",), ".txt")
    if not names:
        raise LipjaxError(f"{folder}: is a folder without .txt files; for its tables, give a pattern such as *.csv")
    require_no_splits(folder, classes_in(folder, names))
    return names, left_out


def _text_of(path: Path, encoding: str | None) -> str:
    """Without the line break that ends the file."""
    lines, length = [], 0
    with path.open("rb") as raw, decoded(raw, encoding, newline="") as file:
        while length <= MAX_CHARACTERS + 2 and (line := next(file, None)) is not None:
            lines.append(line)
            length += len(line)
    return "".join(lines).removesuffix("\n").removesuffix("\r")


def read_texts(folder: Path, names: list[PurePosixPath], columns: Columns) -> Iterator[Record]:
    """The columns are `file`, which is always kept, `text`, and `label` if there are sub-folders."""
    located = columns.locate(["file", "text", "label"][: 2 + (len(names[0].parts) > 1)])
    for name in names:
        try:
            cells = [shown(name), _text_of(folder / name, columns.encoding), shown(name.parts[0])]
        except LipjaxError as error:
            raise LipjaxError(f"{shown(name)}: {error}") from error
        record = located.record(cells[0], cells)
        yield record._replace(kept=record.kept or {"file": cells[0]})
