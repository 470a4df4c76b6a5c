"""Class labels, which are strings or integers, and how differently saved files spell them."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import cached_property

import numpy as np

from lipjax.errors import LipjaxError
from lipjax.keywords import ClassNames

Label = int | str
MAX_CLASSES, MAX_LABELS = 1000, 200

_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0+)?")
_NUMBER = re.compile(r"[+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)(e[+-][0-9]{1,2})?")
_GAPS = {"na", "n/a", "n.a.", "nan", "nat", "null", "none", "nil", "missing", "?", "-", "--", "."}
_MACHINE_GAP = re.compile(r"#n/a|#(value|ref|div/0|num|null)!|#name\?|<na>|\\n")


def as_label(value: object, where: str) -> Label:
    """Accept also the whole floats in which pandas and spreadsheets keep integers."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if (isinstance(value, int) and abs(value) < 2**63) or (isinstance(value, str) and value.strip()):
        return value
    if value is None or isinstance(value, str) or value != value:
        raise LipjaxError(f"{where} has no label; fill it in or remove the row")
    raise LipjaxError(f"{where} has the label {value!r:.40}; labels must be strings or integers")


def typed(label: Label) -> Label:
    """The integer that a text cell spells, or else the label itself. `007` is no integer's spelling."""
    match = _WHOLE_NUMBER.fullmatch(label) if isinstance(label, str) else None
    return int(match[1]) if match else label


def typed_together(labels: Sequence[Label]) -> list[Label]:
    """Integers if every label spells one, as the cells of a text file or the names of folders may."""
    numbers = {label: typed(label) for label in set(labels)}
    all_whole = all(isinstance(number, int) for number in numbers.values())
    return [numbers[label] for label in labels] if all_whole else list(labels)


def distinct(labels: Sequence[Label]) -> list[Label]:
    """The classes of a training set, in order."""
    found = set(labels)
    if len({isinstance(label, str) for label in found}) > 1:
        raise LipjaxError("the labels mix strings and integers; use one kind")
    if len(found) < 2:
        seen = f"only the class {found.pop()!r}" if found else "no rows"
        raise LipjaxError(f"the training data has {seen}; a classifier needs at least two classes")
    return sorted(found)


def loosely(label: Label) -> str:
    """What all spellings of one label have in common."""
    plain = unicodedata.normalize("NFC", str(label).strip().casefold())
    if _NUMBER.fullmatch(number := re.sub(r",(?=0$)", ".", plain)):
        return f"{Decimal(number).normalize(Context(prec=999)) or Decimal(0):f}"
    return {"false": "0", "true": "1"}.get(plain, plain)


def require_present(label: Label, place: str, others: Iterable[Label]) -> None:
    """Among words `NA` or `none` can be a class. Among numbers it is how programs write a gap."""
    is_gap = bool(_MACHINE_GAP.fullmatch(loosely(label)))
    if loosely(label) in _GAPS:
        numbers = [key for key in map(loosely, others) if key not in _GAPS]
        is_gap = bool(numbers) and all(re.fullmatch(r"-?[0-9.]+", key) for key in numbers)
    if is_gap:
        raise LipjaxError(
            f"{place} has the label {label!r}, which means that it is missing; fill it in or remove the row"
        )


def merged(labels: Sequence[Label], counts: Sequence[int], are_cells: bool) -> list[Label]:
    """Each label in the commonest spelling of its class. `are_cells` says that 7 and "7" could not be told apart."""
    commonest: dict[str, Label] = {}
    for _, label in sorted(zip(counts, labels, strict=True), key=lambda pair: -pair[0]):
        commonest.setdefault(loosely(label), label.strip() if isinstance(label, str) else label)
    spelled = [commonest[loosely(label)] for label in labels]
    if len(kinds := set(map(type, spelled))) > 1 and all(_WHOLE_NUMBER.fullmatch(key) for key in commonest):
        return [int(loosely(label)) for label in labels]
    return typed_together(spelled) if are_cells and kinds == {str} else spelled


@dataclass(frozen=True)
class Classes:
    labels: tuple[Label, ...]
    names: tuple[str, ...]
    """What the terminal shows. Result files keep the labels."""
    is_multi_label: bool = False
    """Whether a row can have any number of them."""
    from_matrix: bool = False
    """Whether the training data gave each row's as 0 or 1 for every label."""
    others: tuple[Label, ...] = ()
    """Further labels and names that stand for the first class in data, and nowhere else."""
    are_assumed: bool = False
    """Whether they are those of a classifier of the user's, who can rename them."""

    def __post_init__(self) -> None:
        if len(distinct([as_label(label, "a class") for label in self.labels])) != len(self.labels):
            raise LipjaxError(f"two classes have the same label: {self.listing()}")
        if len(self.names) != len(self.labels):
            raise LipjaxError(f"{len(self.names)} class names were given for the classes {self.listing()}")
        if len({name for name in self.names if isinstance(name, str) and name}) != len(self.names):
            raise LipjaxError("each class needs a name of its own")

    @cached_property
    def _spellings(self) -> tuple[dict[str, int], dict[str, int | None]]:
        exact = {str(label): index for index, label in enumerate(self.labels)}
        loose: dict[str, int | None] = {}
        for spellings in (self.names, self.labels):  # Labels win over names.
            level: dict[str, int | None] = {}
            for index, spelling in enumerate(map(loosely, spellings)):
                level[spelling] = None if spelling in level else index
            loose |= level
        return exact, loose

    def index_of(self, label: Label) -> int | None:
        """The class that a label or a display name stands for. Letter case counts only to tell classes apart."""
        exact, loose = self._spellings
        return exact.get(str(label), loose.get(loosely(label)))

    def index_in_data(self, label: Label) -> int | None:
        index = self.index_of(label)
        return 0 if index is None and loosely(label) in map(loosely, self.others) else index

    def against_the_rest(self, index: int) -> "Classes":
        """Two classes, of which this one is the second."""
        rest = [one for spellings in (self.labels, self.names) for at, one in enumerate(spellings) if at != index]
        label, name = self.labels[index], self.names[index]
        return Classes((f"not {label}", str(label)), (f"not {name}", name), others=tuple(dict.fromkeys(rest)))

    def known(self) -> str:
        """For the message about a label that is none of them."""
        mend = " (--class-names names the classes of your own classifier)" * self.are_assumed
        return f"the model knows only {self.listing()}{mend}"

    def listing(self) -> str:
        return ", ".join(map(repr, self.labels[:10])) + (", ..." if len(self.labels) > 10 else "")


OFF_AND_ON = Classes(("off", "on"), ("off", "on"))
"""Those of one of several labels."""


def with_names(labels: Sequence[Label], names: ClassNames) -> Classes:
    """Classes shown under `names`: one for each label in order, or a mapping from some labels."""
    plain = Classes(tuple(labels), tuple(map(str, labels)))
    if not isinstance(names, Mapping):
        return plain if names is None else Classes(plain.labels, tuple(names))
    shown = list(plain.names)
    for label, name in names.items():
        if (index := plain.index_of(label)) is None:
            raise LipjaxError(f"a class name is given for {label!r}, but the labels are {plain.listing()}")
        shown[index] = name
    return Classes(plain.labels, tuple(shown))
