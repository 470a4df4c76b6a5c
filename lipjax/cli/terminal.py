"""Print users' text as text: no markup, and no control character that a terminal would obey."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

from lipjax.reporting.marking import plain


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def note(message: str) -> None:
    print(plain(message), file=sys.stderr)


def complain(message: str) -> None:
    note(f"lipjax: error: {message}")


@contextmanager
def noting_interrupts(otherwise: str = "") -> Iterator[None]:
    """Say what an interrupted run has kept, which Typer would swallow."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        note(f"lipjax: interrupted. {str(interrupt) or otherwise}".strip())
        raise
