"""Return at a deadline even from a step that cannot be interrupted, such as a compiled program."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Outcome = TypeVar("Outcome")

# How long work may take to notice its deadline, before the caller goes on without it.
_GRACE_SECONDS = 0.5

_running: ContextVar["Deadline | None"] = ContextVar("deadline", default=None)


class Deadline:
    def __init__(self, seconds: float, counts_compiling: bool = True) -> None:
        self._end, self._counts_compiling = time.monotonic() + seconds, counts_compiling
        self._paused_at: float | None = None
        self._is_abandoned = False

    @property
    def remaining(self) -> float:
        """It is negative once the deadline has passed."""
        return self._end - (self._paused_at or time.monotonic())

    def left(self) -> float:
        """The seconds that remain. It raises TimeoutError if none do."""
        if (left := self.remaining) <= 0 or self._is_abandoned:
            raise TimeoutError
        return left

    def run(self, work: Callable[[], Outcome]) -> Outcome:
        """Run work that calls `left` between its steps, and raise TimeoutError on time even during a long one."""
        future: Future[Outcome] = Future()

        def attempt() -> None:
            _running.set(self)
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

        self.left()
        threading.Thread(target=attempt, name="lipjax-search").start()
        try:
            while not future.done() and self.remaining > -_GRACE_SECONDS:
                wait([future], self.remaining + _GRACE_SECONDS)
            return future.result(0)
        finally:
            self._is_abandoned = True  # After an interrupt too, the work stops at its next step.


def time_check() -> Callable[[], object]:
    """A function that raises TimeoutError once the deadline that runs this thread has passed."""
    deadline = _running.get()
    return deadline.left if deadline else lambda: None


def has_time_to_compile(seconds: float) -> bool:
    deadline = _running.get()
    return deadline is None or not deadline._counts_compiling or deadline.remaining > seconds


@contextmanager
def compiling() -> Iterator[None]:
    """Mark work that is done once for all inputs, which a deadline for one input does not count."""
    deadline = _running.get()
    if deadline is None or deadline._counts_compiling:
        yield
        return
    start = deadline._paused_at = time.monotonic()
    try:
        yield
    finally:
        deadline._end += time.monotonic() - start
        deadline._paused_at = None
