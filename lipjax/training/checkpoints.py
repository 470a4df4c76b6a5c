"""Orbax checkpoints from which an interrupted run resumes."""

import contextlib
import hashlib
import json
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import orbax.checkpoint as ocp
from filelock import FileLock, Timeout

from lipjax.data.atomic import replacing
from lipjax.errors import LipjaxError


@contextlib.contextmanager
def only_run(folder: Path) -> Iterator[None]:
    """Keep other runs from the model whose checkpoints go to this folder."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "lock", timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise LipjaxError(
            f"{folder}: another run is training this model; wait for it, or choose another --out"
        ) from error
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            (folder / "lock").unlink()
        lock.release()
        with contextlib.suppress(OSError):  # It may hold what a stopped run needs.
            folder.rmdir()


class Checkpoints:
    """The latest state of one run. A run has its own sub-folder, so it never resumes from another's state."""

    def __init__(self, folder: Path, fingerprint: str, every_seconds: float) -> None:
        self._folder = folder.absolute() / f"run-{fingerprint}"
        self._trials = self._folder / "trials.json"
        self._every_seconds = every_seconds
        self._last_saved = time.monotonic()
        options = ocp.CheckpointManagerOptions(
            max_to_keep=1, cleanup_tmp_directories=True, enable_async_checkpointing=False
        )
        self._manager = ocp.CheckpointManager(self._folder, options=options)

    def restore(self, state: list[Any]) -> tuple[int, list[Any]]:
        """The number of finished steps and the state after them, or 0 and `state` itself."""
        step = self._manager.latest_step()
        if step is None:
            return 0, state
        try:
            return step, self._manager.restore(step, args=ocp.args.StandardRestore(state))
        except Exception as error:  # Orbax and TensorStore share no base class.
            raise self._damaged() from error

    def part(self, name: str) -> "Checkpoints":
        """Those of one step of the run, which are discarded with it."""
        return Checkpoints(self._folder / "trials", hashlib.sha256(name.encode()).hexdigest()[:16], self._every_seconds)

    def remembered(self, name: str, compute: Callable[["Checkpoints"], Any]) -> Any:
        """Figures that the run has computed before it was interrupted, or else computes now, with their own state."""
        try:
            known = json.loads(self._trials.read_bytes()) if self._trials.exists() else {}
        except ValueError as error:
            raise self._damaged() from error
        if name not in known:
            known[name] = compute(own := self.part(name))
            with replacing(self._trials) as file:
                file.write(json.dumps(known).encode())
            own.discard()
        return known[name]

    def _damaged(self) -> LipjaxError:
        return LipjaxError(f"{self._folder}: the checkpoint is damaged; delete it to start again")

    def is_due(self) -> bool:
        return time.monotonic() - self._last_saved >= self._every_seconds

    def save(self, step: int, state: list[Any]) -> None:
        self._manager.save(step, args=ocp.args.StandardSave(state))
        self._last_saved = time.monotonic()

    def discard(self) -> None:
        self._manager.close()
        shutil.rmtree(self._folder)
