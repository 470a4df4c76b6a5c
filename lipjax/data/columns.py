"""Which columns of a table hold the texts and the labels, and how its file is laid out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lipjax.data.label_sets import Cell, as_cell, from_indicators
from lipjax.data.rows import Labels
from lipjax.errors import LipjaxError

EVERY_COLUMN = "*"


def same_name(header: str, wanted: str) -> bool:
    return header.strip().casefold() == wanted.strip().casefold()


def _find(header: Sequence[str], wanted: str, option: str, required: bool) -> int | None:
    found = [index for index, name in enumerate(header) if name == wanted]
    found = found or [index for index, name in enumerate(header) if same_name(name, wanted)]
    if len(found) > 1:
        raise LipjaxError(f"{len(found)} columns are named {wanted!r}; rename all but one")
    if not found and required:
        listing = ", ".join(f"{name!r:.30}" for name in header[:12]) or "none"
        raise LipjaxError(f"no column is named {wanted!r} (found {listing}); name the right one with {option}")
    return found[0] if found else None


class Record(NamedTuple):
    """One row of a file that is read row by row."""

    place: str
    text: Any
    label: tuple[Any, ...]
    """Empty if the table has no labels."""
    kept: dict[str, Any]


def joined_text(cells: Sequence[Any]) -> Any:
    """The text of several columns, with a space between those that hold any. What is no string is passed on."""
    present = [cell for cell in cells if cell is not None]
    if others := [cell for cell in present if not isinstance(cell, str)]:
        return others[0]
    return " ".join(filter(None, present)) if present else None


class Located(NamedTuple):
    texts: tuple[int, ...]
    label: tuple[int, ...]
    kept: dict[str, int]

    def record(self, place: str, cells: Sequence[Any]) -> Record:
        kept = {name: cells[index] for name, index in self.kept.items()}
        text = joined_text([cells[index] for index in self.texts]) if self.texts[1:] else cells[self.texts[0]]
        return Record(place, text, tuple(cells[index] for index in self.label), kept)


@dataclass(frozen=True)
class Columns:
    text: str | Sequence[str] | None = None
    """The column that the user has named, or several that are joined."""
    label: str | tuple[str, ...] | None = "label"
    """None ignores any labels. Several columns each hold 0 or 1."""
    label_required: bool = False
    keep: tuple[str, ...] = ()
    has_header: bool = True
    """Without one, the columns are named 1, 2, 3 and so on."""
    format: str | None = None
    """It overrides the file's suffix."""
    encoding: str | None = None
    separator: str | None = None
    """Between the labels in one cell."""
    indicators: tuple[str, ...] = ()
    """Label columns to read if the table has them all, and no other. They also say that a row may have no label."""
    is_result: bool = False
    """Whether lipjax wrote it, so that nothing in its layout calls for a note."""

    @property
    def texts(self) -> tuple[str, ...]:
        return (str(self.text),) if isinstance(self.text, str | int) else tuple(self.text or ["text"])

    @property
    def labels(self) -> tuple[str, ...]:
        return self.label if isinstance(self.label, tuple) else () if self.label is None else (self.label,)

    def labelled(self, rows: Sequence[tuple[Any, ...]], places: Sequence[str]) -> Labels:
        """From each row's cells in the label columns."""
        names = () if not rows or len(rows[0]) == 1 else self.labels if self.labels[1:] else self.indicators
        cells, known = [], dict[Any, Cell]()
        for row, place in zip(rows, places, strict=True):
            if (key := row if type(row[0]) in (str, int) and not names else repr(row)) not in known:
                ways = self.separator, bool(self.indicators)
                known[key] = from_indicators(row, names, place) if names else as_cell(row[0], place, *ways)
            cells.append(known[key])
        return Labels.of(cells, places, names)

    def locate(self, header: Sequence[str]) -> Located:
        no_header = ", or give its number and --no-header" if self.has_header else ", by its number"
        texts = tuple(_find(header, name, f"--text-column{no_header}", required=True) or 0 for name in self.texts)
        label = [_find(header, name, "--label-column", self.label_required) for name in self.labels]
        label = [_find(header, name, "", required=False) for name in self.indicators] if None in label else label
        labels = () if None in label else tuple(index or 0 for index in label)
        if both := set(labels) & set(texts):
            raise LipjaxError(f"the column {header[min(both)]!r} cannot be both the text and the label")
        others = [name for index, name in enumerate(header) if index not in (*texts, *labels) and name.strip()]
        wanted = others if EVERY_COLUMN in self.keep else self.keep
        kept = {name: _find(header, name, "--keep", required=True) or 0 for name in wanted}
        return Located(texts, labels, kept)

    def numbered(self, count: int) -> list[str]:
        """The header of a table that has none. A single column is the text."""
        return ["text"] if count == 1 and self.texts != ("1",) else [str(number + 1) for number in range(count)]
