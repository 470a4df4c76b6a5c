"""How far a run is: a bar in a terminal, and a line now and then in a log."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

_LOG_SECONDS = 10


@contextmanager
def showing_progress(
    total: float | None, unit: str = "rows", shown: bool = True
) -> Iterator[Callable[[int, float], None]]:
    """Yield a function that takes a batch's rows and its part of the total."""
    if not shown:
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    stderr, start, ended = Console(stderr=True), time.monotonic(), threading.Event()
    rows, done = 0, 0.0

    def line() -> str:
        seconds = time.monotonic() - start + 1e-3
        if not rows:
            return f"working for {seconds:.0f} s"
        left = f", {timedelta(seconds=round(seconds * max(total / done - 1, 0)))} left" if total and done else ""
        return f"{rows:,} {unit}, {rows / seconds:,.{0 if rows > 10 * seconds else 2}f} a second{left}"

    def log() -> None:
        while not stderr.is_terminal and not ended.wait(_LOG_SECONDS):
            print(line(), file=sys.stderr)

    columns = (BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}"))
    with Progress(
        *columns, console=stderr, transient=True, disable=not stderr.is_terminal, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task("starting", total=total)

        def advance(n_rows: int, weight: float) -> None:
            nonlocal rows, done
            rows, done = rows + n_rows, done + weight
            bar.update(task, completed=done, description=line())

        threading.Thread(target=log, daemon=True).start()
        try:
            yield advance
        finally:
            ended.set()
