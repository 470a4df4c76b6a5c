"""`report`: result files as one HTML page."""

import os
from collections.abc import Iterable
from pathlib import Path

from lipjax.data.atomic import replacing, require_replaceable, start_of
from lipjax.errors import LipjaxError
from lipjax.reporting.page import render
from lipjax.reporting.summaries import summarise


def report(
    results: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    force: bool = False,
) -> None:
    """Write a page that sets result files of `certify`, `attack` and `verify --instances` side by side.

    It replaces an earlier report, and another file only with `force`.
    """
    named = list(results) if isinstance(results, Iterable) and not isinstance(results, str) else [results]
    if not named or not all(isinstance(name, str | os.PathLike) for name in named):
        raise LipjaxError("a report needs the paths of result files; write them with the command's --out")
    paths = list(map(Path, named))
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise LipjaxError(f"{out}: the report is an HTML page; end its name in .html")
    require_replaceable(Path(out), lambda path: "<title>lipjax report</title>" in start_of(path), force, *paths)
    # A page gets passed on, so it names folders only where the files' own names do not tell them apart.
    names = [path.name for path in paths]
    if len(set(names)) < len(names):
        shared = os.path.commonpath([path.resolve().parent for path in paths])
        names = [str(path.resolve().relative_to(shared)) for path in paths]
    page = render([summarise(path, name, encoding) for path, name in zip(paths, names, strict=True)])
    with replacing(Path(out)) as file:
        file.write(page.encode())
