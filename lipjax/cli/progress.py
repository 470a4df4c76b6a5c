"""How far a run is: a bar in a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.progress import BarColumn, Progress, TextColumn

from lipjax.cli.terminal import console, note

_LOG_SECONDS = 15


@contextmanager
def showing_progress(total: float | None) -> Iterator[Callable[[int, float], None]]:
    """Yield a function that takes a batch's rows and its part of the total."""
    stderr, start = console(stderr=True), time.monotonic()
    rows, done, logged = 0, 0.0, start
    columns = (BarColumn(), TextColumn("{task.description}"))
    with Progress(
        *columns, console=stderr, transient=True, disable=not stderr.is_terminal, redirect_stdout=False
    ) as bar:
        task = bar.add_task("starting", total=total)

        def advance(n_rows: int, weight: float) -> None:
            nonlocal rows, done, logged
            rows, done, now = rows + n_rows, done + weight, time.monotonic()
            line = f"{rows:,} rows, {rows / (now - start):,.0f} a second"
            if total and done:
                line += f", {timedelta(seconds=round((now - start) * max(total / done - 1, 0)))} left"
            bar.update(task, completed=done, description=line)
            if not stderr.is_terminal and now - logged > _LOG_SECONDS:
                note(line)
                logged = now

        yield advance
