"""Where a run's rows come from: tables, a folder of clips, or values in memory."""

import abc
import glob
import hashlib
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lipjax.data.clip_folders import Listing, Selection
from lipjax.data.columns import Columns
from lipjax.data.label_sets import as_targets
from lipjax.data.labels import Classes
from lipjax.data.rows import Labels, Rows, Share, matched
from lipjax.data.tables import Table
from lipjax.errors import LipjaxError

STANDARD_INPUT, TFDS_PREFIX = "-", "tfds:"
_CLIPS_IN_A_BATCH = 512


def stamp(path: Path) -> tuple[str, int, int]:
    status = path.stat()
    return path.name, status.st_size, status.st_mtime_ns


class Source(abc.ABC):
    paths: Sequence[Path] = ()
    weight: float | None = None
    """The sum of the batches' weights."""
    class_names: dict[int, str] | None = None
    left_out = 0
    """Files among a folder's classes that could not be read as rows."""
    piped: Sequence[Path] = ()
    """Copies of what came through pipes."""
    spells_labels = False
    """Whether labels come from text cells, where 7 and "7" cannot be told apart."""

    @abc.abstractmethod
    def parts(self) -> list[Callable[[], Iterable[Rows]]]:
        """Functions that each read a stretch of the input. Together they give at least one batch."""

    def identity(self) -> Any:
        """What changes when the input does."""
        return [stamp(path) for path in self.paths]

    def batches(self, step: int | None = None, share: Share = Share()) -> Iterator[Rows]:  # noqa: B008
        """A process reads only its own parts. If there are too few, each reads all and takes its own batches."""
        parts = self.parts()
        by_part = len(parts) >= share.processes
        whole = (
            stepped
            for number, read in enumerate(parts)
            if not by_part or share.has(number)
            for index, rows in enumerate(read())
            for stepped in rows._replace(place=(number, index)).in_steps(step)
        )
        yield from (rows for number, rows in enumerate(whole) if by_part or share.has(number))

    def labelled(self, classes: Classes) -> Iterator[tuple[Any, np.ndarray]]:
        """The inputs and the class indices of each batch, for a use that needs every row's label."""
        name, is_empty = self.paths[0] if len(self.paths) == 1 else "the data", True
        for rows in (rows for rows in self.batches() if len(rows.items)):
            if rows.labels is None:
                raise LipjaxError(f"{name}: has no labels; give it the training data's label column")
            known, is_empty = [], False
            for found, place in zip(matched(rows.labels, classes), rows.labels.places, strict=True):
                if strangers := [label for label, index in found if index is None]:
                    raise LipjaxError(f"{place} has the label {strangers[0]!r}, but {classes.known()}")
                known.append([index or 0 for _, index in found])
            yield rows.items, as_targets(known, classes)[rows.labels.index]
        if is_empty:
            raise LipjaxError(f"{name}: has no rows")

    def targets(self, classes: Classes) -> np.ndarray:
        return np.concatenate([targets for _, targets in self.labelled(classes)])


def expanded(name: str) -> list[Path]:
    """Not every shell expands a pattern, and a long list may not fit on a command line."""
    matches = [] if Path(name).exists() else sorted(glob.glob(name, recursive=True))  # noqa: PTH207
    return list(map(Path, matches or [name]))


class Tables(Source):
    def __init__(self, names: Sequence[str], columns: Columns) -> None:
        self.paths, self._tables = [], []
        self._piped: list[tuple[Any, str]] = []
        for name in names:
            for path in expanded(name):
                if name == STANDARD_INPUT or path.is_fifo():
                    shown = "standard input" if name == STANDARD_INPUT else name
                    self._tables.append(Table(self._spool(path), columns, shown))
                else:
                    self._tables.append(Table(path, columns))
                    self.paths += self._tables[-1].files
        self._columns = columns
        self.weight = sum(table.size for table in self._tables)
        self.left_out = sum(table.left_out for table in self._tables)
        self.spells_labels = any(table.format in ("csv", "xlsx", "folder") for table in self._tables)

    def _spool(self, pipe: Path) -> Path:
        """Readers go over the start of a file twice, which a pipe does not allow."""
        folder = tempfile.TemporaryDirectory()
        copy = Path(folder.name) / "piped"
        with copy.open("w+b") as file:
            shutil.copyfileobj(sys.stdin.buffer if str(pipe) == STANDARD_INPUT else pipe.open("rb"), file)
            file.seek(0)
            self._piped.append((folder, hashlib.file_digest(file, "sha256").hexdigest()))
        self.piped = [*self.piped, copy]
        return copy

    def parts(self) -> list[Callable[[], Iterable[Rows]]]:
        return [partial(table.batches, part) for table in self._tables for part in range(table.n_parts)]

    def identity(self) -> Any:
        return super().identity(), [digest for _, digest in self._piped], repr(self._columns)


class ClipFolder(Source):
    def __init__(self, listing: Listing, selection: Selection = Selection()) -> None:  # noqa: B008
        self.listing, self.selection, self.weight = listing, selection, len(listing.clips)
        self.left_out = listing.left_out
        self.paths = [clip.source for clip in listing.clips if isinstance(clip.source, Path)]

    def _batch(self, start: int) -> list[Rows]:
        (clips, labels, *_), part = self.listing, slice(start, start + _CLIPS_IN_A_BATCH)
        places = [str(clip.source) if isinstance(clip.source, Path) else clip.name for clip in clips[part]]
        own = Labels.of(labels[part], places) if labels else None
        return [Rows(clips[part], own, weight=len(clips[part]))]

    def parts(self) -> list[Callable[[], Iterable[Rows]]]:
        return [partial(self._batch, start) for start in range(0, max(len(self.listing.clips), 1), _CLIPS_IN_A_BATCH)]


class Batched(Source):
    """The batches that a function gives."""

    def __init__(self, read: Callable[[], Iterable[Rows]]) -> None:
        self._read = read

    def parts(self) -> list[Callable[[], Iterable[Rows]]]:
        return [self._read]
