"""The several labels of one row: a list, a cell with separators, or a column of 0 and 1 for each."""

import re
from collections.abc import Sequence

import numpy as np

from lipjax.data.labels import Classes, Label, as_label, typed
from lipjax.errors import LipjaxError

Cell = Label | tuple[Label, ...]
"""A row's one label, or all of its labels."""
SEPARATOR = "|"
"""Between the labels in a cell of a CSV result."""

_ITEM = r"""'[^']*'|"[^"]*"|-?\d+"""
# As pandas, NumPy and JSON spell a list in a cell of text.
_SPELLED_LIST = re.compile(rf"\s*\[\s*((?:(?:{_ITEM})(?:\s*,\s*|\s+|(?=\])))*)\]\s*")
_TRUTHS = dict.fromkeys(("1", "true", "yes"), True) | dict.fromkeys(("0", "false", "no"), False)


def as_cell(value: object, where: str, separator: str | None = None) -> Cell:
    if isinstance(value, str) and (spelled := _SPELLED_LIST.fullmatch(value)):
        value = [item[1:-1] if item[0] in "'\"" else int(item) for item in re.findall(_ITEM, spelled[1])]
    elif separator and (value is None or isinstance(value, str) or value != value):
        value = [part.strip() for part in (value if isinstance(value, str) else "").split(separator) if part.strip()]
    if isinstance(value, list | tuple | set | frozenset) or np.ndim(value):  # type: ignore[arg-type]
        return tuple(as_label(label, where) for label in value)  # type: ignore[attr-defined]
    return (as_label(value, where),) if separator else as_label(value, where)


def from_indicators(cells: Sequence[object], names: Sequence[Label], where: str) -> Cell:
    """The names of the columns that hold 1."""
    spellings = (str(typed(str(cell).strip().replace(",", "."))).lower() for cell in cells)
    truths = list(map(_TRUTHS.get, spellings))
    if None in truths:
        name, cell = names[truths.index(None)], cells[truths.index(None)]
        raise LipjaxError(f"{where} has {cell!r:.40} in the label column {name!r}, which takes only 0 and 1")
    return tuple(name for name, is_on in zip(names, truths, strict=True) if is_on)


def as_set(cell: Cell) -> tuple[Label, ...]:
    return cell if isinstance(cell, tuple) else (cell,)


def indicator_width(cells: Sequence[Cell]) -> int:
    """The length of these cells if they are rows of a matrix of 0 and 1, and not lists of the labels 0 and 1."""
    widths = {len(as_set(cell)) if set(as_set(cell)) <= {0, 1} else 0 for cell in cells}
    return width if len(widths) == 1 and (width := widths.pop()) > 1 else 0


def as_targets(indices: Sequence[Sequence[int]], classes: Classes) -> np.ndarray:
    """From each cell's class indices to its one index, or with several labels to [cells, labels] of truths."""
    if not classes.is_multi_label:
        return np.array([index for (index,) in indices], int)
    targets = np.zeros((len(indices), len(classes.labels)), bool)
    for row, own in zip(targets, indices, strict=True):
        row[list(own)] = True
    return targets


def indices_of(cell: Cell, place: str, classes: Classes) -> list[int | None]:
    """None stands for a label that is not known."""
    if len(as_set(cell)) != 1 and not classes.is_multi_label:
        raise LipjaxError(
            f"{place} has {len(as_set(cell))} labels, but the model gives one; correct it, or give --no-labels"
        )
    return list(map(classes.index_of, as_set(cell)))


def rates(hits: int, misses: int, false_alarms: int, harmless: int) -> dict[str, float]:
    """Of one flag or label. `harmless` are all the rows without it."""
    shares = {"recall": (hits, hits + misses), "precision": (hits, hits + false_alarms)}
    return {
        name: part / max(whole, 1)
        for name, (part, whole) in (shares | {"false_positives": (false_alarms, harmless)}).items()
    }
