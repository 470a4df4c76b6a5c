"""Several processes on one result. `jax.distributed` numbers them, and files in a shared folder tell their state."""

import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax

from lipjax.errors import LipjaxError

_START_SECONDS = 300
_BEAT_SECONDS, PATIENCE_SECONDS = 2, 30


class LostProcess(OSError):
    """Another process has stopped. What is done so far can be resumed."""


def join_cluster(coordinator: str | None = None, processes: int | None = None, process_id: int | None = None) -> None:
    """Let several processes share the next `run`. Call it in each, before JAX computes anything.

    Args:
        coordinator: HOST:PORT of process 0. Without it JAX looks for a cluster, such as Slurm's.
        processes: How many there are.
        process_id: This one's number, from 0.

    Returns:
        Nothing, once all have joined.

    >>> join_cluster("node1:1234", processes=2, process_id=2)
    Traceback (most recent call last):
    lipjax.errors.LipjaxError: the process id must be from 0 to 1
    """
    if processes is not None and process_id is not None and not 0 <= process_id < processes:
        raise LipjaxError(f"the process id must be from 0 to {processes - 1}")
    by_hand: dict[str, Any] = {}
    if coordinator is not None:
        address = re.fullmatch(r"(\[.+\]|[^\s:/]+):([0-9]{1,5})", coordinator)
        if not address or not 0 < int(address[2]) < 2**16:
            raise LipjaxError(f"--coordinator {coordinator} is not HOST:PORT; write it as node1:1234 or [::1]:1234")
        if processes is None or process_id is None:
            raise LipjaxError("--coordinator needs --processes and --process-id; or give --distributed alone")
        # Detection would also hide local devices, and by default the first process listens on every interface.
        by_hand = {"cluster_detection_method": "deactivate", "coordinator_bind_address": coordinator}
    # That service takes over SIGTERM, after which a cancelled process could not tell the others.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(coordinator, processes, process_id, initialization_timeout=_START_SECONDS, **by_hand)
    except (ValueError, RuntimeError, IndexError) as error:
        on_kubernetes = "KUBERNETES_SERVICE_HOST" in os.environ and not find_spec("kubernetes")
        mend = 'run: pip install "lipjax[k8s]"' if on_kubernetes else "give --coordinator, --processes and --process-id"
        raise LipjaxError(f"no cluster was found ({error}); {mend}") from error


def meet_and_part() -> None:
    """Wait for every process, then go on alone.

    Rows need no collective, and JAX's own watch over the cluster ends a process with an abort, not a message.
    """
    jax.distributed.shutdown()


class Watch:
    """Process i keeps changing the file alive-i, and ends by writing done-i or failed-i."""

    def __init__(self, folder: Path, process: int, processes: int) -> None:
        self._folder, self._process = folder, process
        # The others watch only the first process, which passes on the loss of any.
        watched = range(1, processes) if process == 0 else [0]
        self._seen = {other: ("", time.monotonic()) for other in watched}
        self._last_check = 0.0

    @staticmethod
    def clear(folder: Path) -> None:
        for state in ("alive", "done", "failed"):
            for mark in folder.glob(f"{state}-*"):
                mark.unlink()

    def _read(self, state: str, process: int) -> str:
        with suppress(OSError):
            return (self._folder / f"{state}-{process}").read_text(errors="replace")
        return ""

    def _write(self, state: str, content: str) -> None:
        (self._folder / f"{state}-{self._process}").write_text(content, errors="replace")

    def check(self) -> None:
        now = time.monotonic()
        if now - self._last_check < 0.2:
            return
        self._last_check = now
        for other, (last_beat, since) in list(self._seen.items()):
            if cause := self._read("failed", other):
                raise LostProcess(f"process {other} stopped: {cause}")
            if self._read("done", other):
                del self._seen[other]
            elif (beat := self._read("alive", other)) and beat != last_beat:
                self._seen[other] = (beat, now)
            elif now - since > PATIENCE_SECONDS:
                raise LostProcess(f"process {other} has given no sign of life for {PATIENCE_SECONDS} seconds")

    def wait_for_the_others(self) -> None:
        while self._seen:
            time.sleep(0.05)
            self.check()

    @contextmanager
    def running(self) -> Iterator[None]:
        stopped = threading.Event()

        def beat() -> None:
            while not stopped.wait(_BEAT_SECONDS):
                with suppress(OSError):
                    self._write("alive", str(time.monotonic()))

        heart = threading.Thread(target=beat, daemon=True)
        heart.start()
        try:
            yield
        except BaseException as error:
            with suppress(OSError):
                self._write("failed", str(error) or "it was interrupted")
            raise
        finally:
            stopped.set()
            heart.join()
        self._write("done", "done")
