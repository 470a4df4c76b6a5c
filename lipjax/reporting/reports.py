"""`report`: results as one HTML page."""

import os
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from lipjax.data.atomic import replacing, require_replaceable, start_of
from lipjax.data.results import as_table, label_lists, own_columns, read_results
from lipjax.errors import LipjaxError
from lipjax.keywords import PathLike
from lipjax.reporting.page import render
from lipjax.reporting.summaries import Summary, summarise
from lipjax.store.model import Model


def _named(results: Any) -> Mapping[str, Any]:
    if isinstance(results, Mapping):
        return {str(name): result for name, result in results.items()}
    if isinstance(results, Iterator) and (first := next(results, None)) is not None:
        results = [chain([first], results)] if isinstance(first, pa.Table) else [first, *results]
    listed = list(results) if isinstance(results, list | tuple | set | Iterator) else [results]
    paths = {index: Path(one).resolve() for index, one in enumerate(listed) if isinstance(one, str | os.PathLike)}
    # A page gets passed on, so it names folders only where the files' own names do not tell them apart.
    names = {index: path.name for index, path in paths.items()}
    if len(set(names.values())) < len(names):
        shared = os.path.commonpath([path.parent for path in paths.values()])
        names = {index: str(path.relative_to(shared)) for index, path in paths.items()}
    return {names.get(index, f"result {index + 1}"): result for index, result in enumerate(listed)}


def _summary(name: str, result: Any, encoding: str | None) -> Summary:
    if isinstance(result, Summary) and result.about.keys() & {"method", "verifier"}:
        (renamed := copy(result)).name = name
        return renamed
    if isinstance(result, str | os.PathLike):
        return summarise(name, read_results(Path(result), encoding))
    if callable(
        getattr(result, "columns", None)
    ):  # It does not hold its inputs, so a witness cannot be set against one.
        columns = {name: values for name, values in result.columns().items() if name != "witness"}
        labels, chosen = getattr(result, "labels", ()), result.prediction
        columns["prediction"] = label_lists(chosen, labels) if labels else pa.array(chosen, mask=chosen < 0)
        inputs = {"text": [f"row {row}" for row in range(len(result))]}
        return summarise(name, [own_columns(as_table(inputs | columns))])
    if not isinstance(result, pa.Table | Iterator | list):
        raise LipjaxError(f"{name}: is not a result of certify, attack, run or stream, or the path of one")
    return summarise(name, map(own_columns, [result] if isinstance(result, pa.Table) else result))


def _is_curve(result: Any) -> bool:
    return isinstance(result, pa.Table) and {"sway", "advised", "clean"} <= set(result.schema.names)


def _give_models(runs: list[Summary], models: Sequence[Model]) -> None:
    unnamed = models[0].digest() if len(models) == 1 else None  # What `certify` returns does not name its model.
    for model in models:
        if not (own := [run for run in runs if run.about.get("model", unnamed) == model.digest()]):
            raise LipjaxError(f"no result was made by the model {model.digest()}; give the same bias and advisor too")
        for run in own:
            run.model = model


def report(
    results: Any,
    out: PathLike,
    *,
    model: Model | Sequence[Model] = (),
    texts: bool = True,
    encoding: str | None = None,
    force: bool = False,
) -> None:
    """Write one HTML page that sets results side by side. It needs no other file, and quotes the most fragile texts.

    Args:
        results: One result, a list of them, or a mapping from the names to show. Each is a result file of `certify`,
            `attack` or `verify --instances`, a `Summary` from `run`, the tables of `stream`, or what `certify` or
            `attack` returns. Those last two hold no labels, so the page gives their certified share. A table of
            `sway_curve` is drawn too.
        out: The page, which ends in .html.
        model: The one that made a result, or several. The page then names its classes and marks the words that voted.
            A `Summary` knows its own.
        texts: False leaves out every text and witness.
        encoding: Of the result files, if they were saved again in another than UTF-8.
        force: Replace `out` even if it is no earlier report.

    Returns:
        Nothing.

    >>> import lipjax, tempfile
    >>> result = lipjax.certify(lipjax.load("news"), ["Oil prices rose."])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     report({"news": result}, f"{folder}/report.html")
    ...     "most fragile texts of news" in Path(folder, "report.html").read_text()
    True
    """
    if not (named := _named(results)):
        raise LipjaxError("a report needs at least one result")
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise LipjaxError(f"{out}: the report is an HTML page; end its name in .html")
    paths = [Path(result) for result in named.values() if isinstance(result, str | os.PathLike)]
    require_replaceable(Path(out), lambda path: "<title>lipjax report</title>" in start_of(path), force, *paths)
    runs = [_summary(name, result, encoding) for name, result in named.items() if not _is_curve(result)]
    _give_models(runs, [model] if isinstance(model, Model) else model or ())
    page = render(runs, {name: result for name, result in named.items() if _is_curve(result)}, texts)
    with replacing(Path(out)) as file:
        file.write(page.encode())
