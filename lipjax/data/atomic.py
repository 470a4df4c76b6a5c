"""Write a file or a folder whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from lipjax.errors import LipjaxError


def real_path(path: Path) -> Path:
    """Where a path leads, whether or not anything is there."""
    try:
        path.stat()
    except FileNotFoundError:
        pass
    except OSError as error:
        raise LipjaxError(f"{path}: cannot be written ({error.strerror}); choose another name") from error
    return path.resolve()


def require_replaceable(path: Path, is_result: Callable[[Path], bool], force: bool, *inputs: Path) -> None:
    """Only an empty file or an earlier result is replaced unasked, and an input never."""
    if not real_path(path).is_file():
        return
    if any(source.exists() and path.samefile(source) for source in (*inputs, Path("/dev/stdin"))):
        raise LipjaxError(f"{path}: is also the input, which would be lost; choose another name")
    if path.stat().st_size and not force and not is_result(path):
        raise LipjaxError(
            f"{path}: exists and is no earlier result, so it is left alone; choose another name, or give --force"
        )


def start_of(path: Path) -> str:
    """Enough of a file to tell what wrote it."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(2**16)


def _draft_of(target: Path) -> Path:
    return target.with_name(f".{target.name[:64]}.{secrets.token_hex(4)}.partial")


@contextmanager
def replacing(path: Path, draft: Path | None = None) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once the block has ended without an error."""
    if path.exists() and not path.is_file():
        raise LipjaxError(f"{path}: is not a plain file; choose another name")
    target = real_path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = draft or _draft_of(target)
    draft.unlink(missing_ok=True)
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)  # A private file stays private.
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a folder that becomes `path` once the block has ended without an error."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise LipjaxError(f"{path}: exists and is not an empty folder, so it is left alone; choose another name")
    target = real_path(path)
    draft = _draft_of(target)
    draft.mkdir(parents=True)
    try:
        yield draft
        draft.replace(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
