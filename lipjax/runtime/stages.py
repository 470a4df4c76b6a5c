"""Let the stages of a stream overlap, each on its own thread."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from jax.profiler import TraceAnnotation

Item = TypeVar("Item")

_WAIT_SECONDS = 0.2


def in_background(name: str, items: Iterable[Item], while_waiting: Callable[[], None] = lambda: None) -> Iterator[Item]:
    """The same items, of which one is made ahead. `name` labels the work in a profile."""
    ready: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue(1)
    abandoned = threading.Event()

    def offer(item: Any, error: BaseException | None) -> None:
        while not abandoned.is_set():
            with suppress(queue.Full):
                return ready.put((item, error), timeout=_WAIT_SECONDS)
        return None

    def produce() -> None:
        source = iter(items)
        try:
            while not abandoned.is_set():
                with TraceAnnotation(name):
                    item = next(source)
                offer(item, None)
        except BaseException as error:
            offer(None, error)
        finally:
            getattr(source, "close", lambda: None)()

    thread = threading.Thread(target=produce, name=f"lipjax-{name}", daemon=True)
    thread.start()
    try:
        while True:
            while_waiting()
            try:
                item, error = ready.get(timeout=_WAIT_SECONDS)
            except queue.Empty:
                continue
            if isinstance(error, StopIteration):
                return thread.join()
            if error:
                raise error
            yield item
    finally:
        abandoned.set()
