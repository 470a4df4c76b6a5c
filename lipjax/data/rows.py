"""A batch of input rows."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lipjax.data.labels import Label
from lipjax.data.texts import sizes, utf8_bytes


class Labels(NamedTuple):
    """Row i has the label `distinct[index[i]]`."""

    distinct: list[Label]
    index: np.ndarray  # type: ignore[assignment]

    @classmethod
    def of(cls, labels: Sequence[Label]) -> "Labels":
        places = {label: place for place, label in enumerate(dict.fromkeys(labels))}
        return cls(list(places), np.fromiter(map(places.__getitem__, labels), np.int32, len(labels)))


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

    def in_steps(self, step: int | None) -> Iterator["Rows"]:
        """Smaller batches, so that a slow method reports and saves its progress."""
        count = max(len(self.items), 1)
        step = step or count
        for start in range(0, count, step):
            part = slice(start, start + step)
            labels = self.labels and self.labels._replace(index=self.labels.index[part])
            weight = self.weight * (min(start + step, count) - start) / count
            yield Rows(
                self.items[part], labels, None if self.kept is None else self.kept[part], (*self.place, start), weight
            )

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


def text_column(texts: Iterable[str]) -> pa.Array:
    return pa.array(texts, pa.large_string())


class Share(NamedTuple):
    """The part of the input that one of several processes takes."""

    process: int = 0
    processes: int = 1

    def has(self, number: int) -> bool:
        return number % self.processes == self.process
