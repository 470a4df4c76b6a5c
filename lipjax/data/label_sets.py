"""The several labels of one row: a list, a cell with separators, or a column of 0 and 1 for each."""

import re
from collections.abc import Sequence
from itertools import chain, compress
from typing import Any

import numpy as np

from lipjax.data.labels import Classes, Label, as_label, loosely
from lipjax.errors import LipjaxError

Cell = Label | tuple[Label, ...]
"""A row's one label, or all of its labels."""
SEPARATOR = "|"
"""Between the labels in a cell of a CSV result."""

_ITEM = r"""(?:np\.\w+\()?('[^']*'|"[^"]*"|-?\d+(?:\.\d*)?|np\.(?:True|False)_|True|False|true|false)\)?"""
_ITEMS = rf"(?:{_ITEM}(?:\s*,\s*|\s+|(?=.\s*$)))*"
# As pandas, NumPy and JSON spell a list in a cell of text, or as a person does, with commas and no quotation marks.
_SPELLED_LIST = re.compile(rf"\s*(?:\[\s*{_ITEMS}\]|\((?=\)|.*,){_ITEMS}\)|\{{{_ITEMS}\}})\s*")
_TYPED_LIST = re.compile(r"\s*\[([^][]*,[^][]*)\]\s*")
_TRUTHS = {"1": True, "yes": True, "0": False, "no": False}


def _item(spelling: str) -> object:
    if spelling[0] in "'\"":
        return spelling[1:-1]
    if "e" in spelling:  # True or False, as any of them spells it.
        return int("rue" in spelling)
    return float(spelling) if "." in spelling else int(spelling)


def split(cell: str, separator: str) -> list[str]:
    return [part.strip() for part in cell.split(separator) if part.strip()]


def as_cell(value: Any, where: str, separator: str | None = None, may_be_empty: bool = False) -> Cell:
    if isinstance(value, str) and _SPELLED_LIST.fullmatch(value):
        value = list(map(_item, re.findall(_ITEM, value)))
    elif isinstance(value, str) and (listed := _TYPED_LIST.fullmatch(value)):
        value = split(listed[1], ",")
    elif isinstance(value, str) and (separator or (may_be_empty and not value.strip())):
        value = split(unwrapped(value), separator or SEPARATOR)
    if isinstance(value, list | tuple | set | frozenset) or np.ndim(value):
        return tuple(as_label(label, where) for label in value)
    if separator:  # An empty cell may have become a null on its way.
        return () if value is None or value != value else (as_label(value, where),)
    return as_label(value, where)


def unwrapped(cell: str) -> str:
    return cell[1:-1] if re.fullmatch(r"\[[^][]+\]", cell) else cell


def from_indicators(cells: Sequence[object], names: Sequence[Label], where: str) -> Cell:
    """The names of the columns that hold 1."""
    truths = [_TRUTHS.get(loosely(str(cell))) for cell in cells]
    if None in truths:
        name, cell = names[truths.index(None)], cells[truths.index(None)]
        raise LipjaxError(f"{where} has {cell!r:.40} in the label column {name!r}, which takes only 0 and 1")
    return tuple(name for name, is_on in zip(names, truths, strict=True) if is_on)


def as_set(cell: Cell, is_multi_label: bool = False) -> tuple[Label, ...]:
    """Beside lists, `[joy]` is one too."""
    return cell if isinstance(cell, tuple) else (unwrapped(cell) if is_multi_label and isinstance(cell, str) else cell,)


def matrix_width(sets: Sequence[tuple[Label, ...]]) -> int:
    """Their length if they can be the rows of a matrix of 0 and 1, and otherwise 0."""
    widths = {len(labels) if set(labels) <= {0, 1} else 0 for labels in sets}
    return width if len(widths) == 1 and (width := widths.pop()) > 1 else 0


def as_targets(indices: Sequence[Sequence[int]], classes: Classes) -> np.ndarray:
    """From each cell's class indices to its one index, or with several labels to [cells, labels] of truths."""
    if not classes.is_multi_label:
        return np.array([index for (index,) in indices], int)
    targets = np.zeros((len(indices), len(classes.labels)), bool)
    for row, own in zip(targets, indices, strict=True):
        row[list(own)] = True
    return targets


def labels_in(cell: Cell, classes: Classes) -> tuple[Label, ...]:
    """A row of a matrix is in the order of the classes. Labels may also be joined as a result joins them."""
    labels = as_set(cell, classes.is_multi_label and (isinstance(cell, tuple) or classes.index_of(cell) is None))
    if not classes.is_multi_label:
        return labels
    may_be_list = len(set(labels)) == len(labels) and set(classes.labels) == {0, 1} and not classes.from_matrix
    if matrix_width([labels]) == len(classes.labels) and not may_be_list:
        return tuple(compress(classes.labels, labels))
    known = ([x] if isinstance(x, int) or classes.index_of(x) is not None else split(x, SEPARATOR) for x in labels)
    return tuple(chain.from_iterable(known))


def rates(hits: int, misses: int, false_alarms: int, harmless: int) -> dict[str, float]:
    """Of one flag or label. `harmless` are all the rows without it."""
    shares = {"recall": (hits, hits + misses), "precision": (hits, hits + false_alarms)}
    return {
        name: part / max(whole, 1)
        for name, (part, whole) in (shares | {"false_positives": (false_alarms, harmless)}).items()
    }
