"""Print users' text as text: no markup, and no control character that a terminal would obey."""

import sys

from rich.console import Console

from lipjax.reporting.marking import plain


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def note(message: str) -> None:
    print(plain(message), file=sys.stderr)


def complain(message: str) -> None:
    note(f"lipjax: error: {message}")
