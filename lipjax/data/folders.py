"""Walk a folder that has one sub-folder for each class."""

import os
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from lipjax.errors import LipjaxError

WITNESS_MARK = ".lipjax-witnesses"
"""A file of this name keeps a folder of witnesses from being read as a class."""
_SPLIT_FOLDERS = {"train", "training", "test", "testing", "val", "valid", "validation", "dev"}
_PAPERWORK = ("", ".txt", ".md", ".csv", ".tsv", ".json", ".db", ".ini")


def shown(name: object) -> str:
    return os.fsencode(str(name)).decode(errors="backslashreplace")


def holds_witnesses(folder: Path) -> bool:
    """Version 0.1.0 left no mark, but its default name."""
    return (folder / WITNESS_MARK).exists() or folder.name.endswith("-witnesses")


def files_in(folder: Path) -> list[PurePosixPath]:
    """In order, at any depth, and without hidden files and witnesses."""

    def refuse(error: OSError) -> None:
        raise error

    found, visited = [], set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        real, names = Path(parent).resolve(), sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        folders[:] = [] if real in visited else [name for name in names if not holds_witnesses(Path(parent, name))]
        visited.add(real)
        inside = PurePosixPath(Path(parent).relative_to(folder).as_posix())
        found += [inside / name for name in files if not name.startswith(".")]
    return sorted(found)


def files_of_kind(
    folder: Path, suffixes: tuple[str, ...], kind: str, note: Callable[[str], None]
) -> list[PurePosixPath]:
    found = files_in(folder)
    if others := [name for name in found if name.suffix.lower() not in (*suffixes, *_PAPERWORK)]:
        note(f"{folder}: left out {len(others):,} files that are not {kind}: {', '.join(map(str, others[:5]))}")
    return [name for name in found if name.suffix.lower() in suffixes]


def require_classes(folder: Path, classes: set[str]) -> None:
    if classes and {name.lower() for name in classes} <= _SPLIT_FOLDERS:
        raise LipjaxError(
            f"{folder}: its sub-folders are splits, not classes; name one, such as {folder / max(classes)}"
        )
