"""Return at a deadline even from a step that cannot be interrupted, such as a compiled program."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Outcome = TypeVar("Outcome")

# How long work may take to notice its deadline, before the caller goes on without it.
_GRACE_SECONDS = 0.5


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def left(self) -> float:
        """The seconds that remain. It raises TimeoutError if none do."""
        if (left := self._end - time.monotonic()) <= 0:
            raise TimeoutError
        return left

    def run(self, work: Callable[[], Outcome]) -> Outcome:
        """Run work that calls `left` between its steps, and raise TimeoutError on time even during a long one."""
        future: Future[Outcome] = Future()

        def attempt() -> None:
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=attempt, name="lipjax-search").start()
        try:
            return future.result(self._end - time.monotonic() + _GRACE_SECONDS)
        finally:
            self._end = 0  # After an interrupt too, the work stops at its next step.
