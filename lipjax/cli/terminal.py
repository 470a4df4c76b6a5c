"""Print users' text as text: no markup, and no control character that a terminal would obey."""

import sys

from rich.console import Console

from lipjax.reporting import plain


def console() -> Console:
    return Console(markup=False, emoji=False, highlight=False)


def note(message: str) -> None:
    print(plain(message), file=sys.stderr)
