"""List the clips of a folder with one sub-folder a class, or of an unpacked Speech Commands archive."""

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from lipjax.data.clips import AUDIO_SUFFIXES, Clip, describe
from lipjax.data.folders import classes_in, files_in, files_of_kind, require_no_splits, shown
from lipjax.data.labels import typed_together
from lipjax.errors import LipjaxError

SPLITS = ("train", "validation", "test")
_LISTS = {"validation": "validation_list.txt", "test": "testing_list.txt"}
_SIDECARS = (".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".parquet", ".lab", ".textgrid")
_NOISE = "_background_noise_"
_SPOKEN = re.compile(r"(.+)_nohash_[0-9]+")


@dataclass(frozen=True)
class Selection:
    split: str = "all"
    words: tuple[str, ...] = ()
    """The sub-folders to keep. None are left out if it is empty."""
    unknown: bool = False
    """Whether other words become `unknown`, and the background noise `silence`."""

    def __post_init__(self) -> None:
        if self.split not in (*SPLITS, "all"):
            raise LipjaxError(f"the split must be train, validation, test or all, not {self.split!r}")
        if self.unknown and not self.words:
            raise LipjaxError("name the words to keep, so that the others can become unknown")


class Listing(NamedTuple):
    clips: list[Clip]
    labels: list[Any] | None
    splits: list[str] | None
    """Each clip's split, in a Speech Commands archive."""
    left_out: int = 0
    """Files in the class folders that are of another kind."""


def is_audio(path: Path) -> bool:
    """A folder is, unless it holds text files and no clip."""
    suffixes = {name.suffix.lower() for name in (files_in(path) if path.is_dir() else [path])}
    return not suffixes.isdisjoint(AUDIO_SUFFIXES) or (path.is_dir() and ".txt" not in suffixes)


def has_split_lists(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _LISTS.values())


def is_archive(folder: Path, needs_lists: bool) -> bool:
    """Whether a folder has the archive's split lists or, if they are not needed, its layout and its file names."""
    return has_split_lists(folder) or (not needs_lists and any(folder.glob("*/*_nohash_*")))


def _by_share(share: float) -> str:
    return "validation" if share < 0.1 else "test" if share < 0.2 else "train"


def _splitter(folder: Path, names: Sequence[PurePosixPath]) -> Callable[[PurePosixPath], str] | None:
    if has_split_lists(folder):
        # Without suffixes, so that the lists still fit an archive that was converted to FLAC.
        listed = {
            line.strip().replace("\\", "/").rpartition(".")[0]: split
            for split, file in _LISTS.items()
            if (folder / file).is_file()
            for line in (folder / file).read_text("utf-8-sig", "replace").splitlines()
        }
        return lambda name: listed.get(str(name.with_suffix("")), "train")
    if not all(_SPOKEN.fullmatch(name.stem) for name in names):
        return None

    def by_speaker(name: PurePosixPath) -> str:
        """The archive's own rule."""
        digest = hashlib.sha1(os.fsencode(name.stem.rpartition("_nohash_")[0])).hexdigest()
        return _by_share(int(digest, 16) % 2**27 / (2**27 - 1))

    return by_speaker


def list_clips(folder: Path, selection: Selection) -> Listing:
    """In the order of their paths. A single file is a listing of one clip."""
    if folder.is_file():
        return Listing([Clip(folder, shown(folder))], None, None)
    if not folder.is_dir():
        raise LipjaxError(f"{folder}: no such folder; check the path")
    everything, left_out = files_of_kind(folder, AUDIO_SUFFIXES, "WAV, FLAC, Ogg, MP3 or AIFF", _SIDECARS)
    names = [name for name in everything if name.parts[0] != _NOISE]
    if not names:
        raise LipjaxError(f"{folder}: holds no WAV, FLAC or Ogg file")
    classes = classes_in(folder, names)
    require_no_splits(folder, set() if selection.words else classes)
    if missing := set(selection.words) - classes:
        raise LipjaxError(f"{folder}: has no clips in a sub-folder {min(missing)!r}")
    splitter = _splitter(folder, names)
    if selection.split != "all" and not splitter:
        raise LipjaxError(f"{folder}: has no splits, since it is not a Speech Commands archive")

    rows = []
    for name in names:
        is_kept = not selection.words or name.parts[0] in selection.words
        if is_kept or selection.unknown:
            label = shown(name.parts[0]) if is_kept else "unknown"
            rows.append((Clip(folder / name, shown(name)), label, splitter(name) if splitter else "all"))
    for name in everything if selection.unknown else []:
        seconds = int(describe(folder / name)[1]) if name.parts[0] == _NOISE else 0
        for second in range(seconds):
            clip = Clip(folder / name, f"{shown(name)}#t={second},{second + 1}", second=second)
            rows.append((clip, "silence", _by_share(second / seconds)))
    rows = [row for row in rows if selection.split in ("all", row[2])]
    if not rows:
        raise LipjaxError(f"{folder}: has no clips in its {selection.split} split; choose the split all")
    clips, labels, splits = map(list, zip(*rows, strict=True))
    return Listing(clips, typed_together(labels) if classes else None, splits if splitter else None, left_out)
