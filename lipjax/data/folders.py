"""Walk a folder that has one sub-folder for each class."""

import os
import re
from pathlib import Path, PurePosixPath

from lipjax.data.clips import AUDIO_SUFFIXES
from lipjax.errors import LipjaxError
from lipjax.notes import note

WITNESS_MARK = ".lipjax-witnesses"
"""A file of this name keeps the witnesses beside it from being read as a class."""
_WITNESS = re.compile(r".*-[0-9a-f]{8}\.wav", re.DOTALL)
_SPLIT_FOLDERS = {"train", "training", "test", "testing", "val", "valid", "validation", "dev", "eval", "holdout"}
_PAPERWORK = re.compile(r"(readme|licen[cs]e|notice)(\.\w+)?|.*\.(db|ini)", re.IGNORECASE)


def shown(name: object) -> str:
    return os.fsencode(str(name)).decode(errors="backslashreplace")


def is_witness(path: Path) -> bool:
    """Version 0.1.0 left no mark, but its default name for the folder."""
    folder = path.parent
    return bool(_WITNESS.fullmatch(path.name)) and (
        folder.name.endswith("-witnesses") or (folder / WITNESS_MARK).exists()
    )


def files_in(folder: Path) -> list[PurePosixPath]:
    """In order, at any depth, and without hidden files, paperwork and sub-folders' witnesses."""

    def refuse(error: OSError) -> None:
        raise error

    found, visited = [], set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        real, names = Path(parent).resolve(), sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        folders[:] = [] if real in visited else names
        visited.add(real)
        inside = PurePosixPath(Path(parent).relative_to(folder).as_posix())
        own = (inside / name for name in files if not name.startswith("."))
        if inside.parts:
            found += [name for name in own if not (name.suffix == ".wav" and is_witness(folder / name))]
        else:
            found += [
                name for name in own if name.suffix.lower() in AUDIO_SUFFIXES or not _PAPERWORK.fullmatch(name.name)
            ]
    return sorted(found)


def files_of_kind(
    folder: Path, suffixes: tuple[str, ...], kind: str, sidecars: tuple[str, ...] = ()
) -> tuple[list[PurePosixPath], int]:
    """The files with these suffixes, and how many others in the sub-folders might have been rows too."""
    found, known = files_in(folder), (*suffixes, *sidecars)
    if others := [name for name in found if name.suffix.lower() not in known and not _PAPERWORK.fullmatch(name.name)]:
        note(f"{folder}: left out {len(others):,} files that are not {kind}: {', '.join(map(str, others[:5]))}")
    return [name for name in found if name.suffix.lower() in suffixes], sum(len(name.parts) > 1 for name in others)


def classes_in(folder: Path, names: list[PurePosixPath]) -> set[str]:
    """The sub-folders of these files. There are none if all lie in the folder itself."""
    classes = {name.parts[0] for name in names if len(name.parts) > 1}
    if classes and (loose := [name for name in names if len(name.parts) == 1]):
        raise LipjaxError(f"{folder}: {loose[0]} lies beside the class folders; move it into one, or certify it alone")
    return classes


def require_no_splits(folder: Path, classes: set[str]) -> None:
    if classes and {name.lower() for name in classes} <= _SPLIT_FOLDERS:
        raise LipjaxError(
            f"{folder}: its sub-folders are splits, not classes; name one, such as {folder / max(classes)}"
        )
