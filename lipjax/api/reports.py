"""`report`: result files as one HTML page."""

import os
from collections.abc import Iterable
from pathlib import Path

from lipjax.data.atomic import replacing, require_distinct
from lipjax.errors import LipjaxError
from lipjax.reporting.page import render
from lipjax.reporting.summaries import summarise


def report(results: str | os.PathLike[str] | Iterable[str | os.PathLike[str]], out: str | os.PathLike[str]) -> None:
    """Write a page that sets results of `certify`, `attack` and `verify --instances` side by side."""
    paths = list(map(Path, [results] if isinstance(results, str | os.PathLike) else results))
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise LipjaxError(f"{out}: the report is an HTML page; end its name in .html")
    require_distinct(Path(out), *paths)
    # A page gets passed on, so it names folders only where the files' own names do not tell them apart.
    names = [path.name for path in paths]
    if len(set(names)) < len(names):
        shared = os.path.commonpath([path.resolve().parent for path in paths])
        names = [str(path.resolve().relative_to(shared)) for path in paths]
    page = render(list(map(summarise, paths, names)))
    with replacing(Path(out)) as file:
        file.write(page.encode())
