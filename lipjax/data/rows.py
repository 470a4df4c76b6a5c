"""A batch of input rows."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lipjax.data.label_sets import Cell, labels_in
from lipjax.data.labels import Classes, Label
from lipjax.data.texts import MAX_CHARACTERS, sizes, utf8_bytes
from lipjax.errors import LipjaxError


class Labels(NamedTuple):
    """Row i has the label `distinct[index[i]]`."""

    distinct: list[Cell]
    index: np.ndarray  # type: ignore[assignment]
    places: list[str]
    """Where each distinct label first stands."""
    declared: tuple[Label, ...] = ()
    """The labels that have a column of their own."""

    @classmethod
    def of(cls, labels: Sequence[Cell], places: Sequence[str] = (), declared: tuple[Label, ...] = ()) -> "Labels":
        codes = {label: code for code, label in enumerate(dict.fromkeys(labels))}
        index = np.fromiter(map(codes.__getitem__, labels), np.int32, len(labels))
        first = np.unique(index, return_index=True)[1]
        return cls(list(codes), index, [places[row] if places else f"labels[{row}]" for row in first], declared)

    def within(self, name: str) -> "Labels":
        return self._replace(places=[f"{name}: {place}" for place in self.places])


def matched(labels: Labels, classes: Classes) -> list[list[tuple[Label, int | None]]]:
    """For each distinct cell, its labels and their class indices. None stands for one that is not known."""
    if labels.declared and (missing := set(range(len(classes.labels))) - set(map(classes.index_of, labels.declared))):
        raise LipjaxError(f"no label column is given for {classes.labels[min(missing)]!r}; name one for each label")
    sets = [labels_in(cell, classes) for cell in labels.distinct]
    for own, place in zip(sets, labels.places, strict=True):
        if len(own) != 1 and not classes.is_multi_label:
            raise LipjaxError(
                f"{place} has {len(own)} labels, but the model gives one; correct it, or give --no-labels"
            )
    return [[(label, classes.index_in_data(label)) for label in own] for own in sets]


class Rows(NamedTuple):
    items: Any
    """An Arrow column of texts, or a list of clips."""
    labels: Labels | None = None
    kept: pa.Table | None = None
    """Columns that pass through to the result."""
    place: tuple[int, ...] = ()
    """Batches sort by it into input order. It depends on the input alone."""
    weight: float = 0
    """How much of the input this is, for a progress bar."""

    def part(self, start: int, end: int) -> "Rows":
        items, kept = self.items[start:end], None if self.kept is None else self.kept[start:end]
        labels = self.labels and self.labels._replace(index=self.labels.index[start:end])
        return Rows(
            items, labels, kept, (*self.place, start), self.weight * max(len(items), 1) / max(len(self.items), 1)
        )

    def in_steps(self, step: int | None) -> Iterator["Rows"]:
        """Smaller batches, so that several processes can share a slow method's."""
        count = max(len(self.items), 1)
        return (self.part(start, start + (step or count)) for start in range(0, count, step or count))

    @property
    def names(self) -> pa.Array:
        """What stands for each input in a result."""
        return self.items if isinstance(self.items, pa.Array) else text_column([clip.name for clip in self.items])

    def checksum(self) -> int:
        names, labels = self.names, self.labels or Labels.of([])
        checksum = zlib.crc32(repr(labels.distinct).encode())
        for part in (sizes(names), utf8_bytes(names), labels.index):
            checksum = zlib.crc32(part.data, checksum)
        return checksum


def check_text(text: object, place: str) -> str:
    if text is None:
        raise LipjaxError(f"{place} has a null text; remove the row or make it the empty text")
    if not isinstance(text, str):
        raise LipjaxError(f"{place} has {text!r:.40} for its text, which must be a string")
    if len(text) > MAX_CHARACTERS:
        raise LipjaxError(f"{place} has a text past the limit of {MAX_CHARACTERS:,} characters; split it")
    return text


def text_column(texts: Iterable[str]) -> pa.Array:
    return pa.array(texts, pa.large_string())


class Share(NamedTuple):
    """The part of the input that one of several processes takes."""

    process: int = 0
    processes: int = 1

    def has(self, number: int) -> bool:
        return number % self.processes == self.process
