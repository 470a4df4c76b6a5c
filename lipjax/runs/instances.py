"""Verify a list of instances into one result file, so that a killed run can go on."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Unpack

import pyarrow as pa

import lipjax
from lipjax.data.instances import Instance, read_instances
from lipjax.data.results import INSTANCE_COLUMNS, require_result_path, writing_results
from lipjax.data.rows import Rows, text_column
from lipjax.data.sources import stamp
from lipjax.errors import LipjaxError
from lipjax.keywords import InstanceKeywords, PathLike
from lipjax.reporting.summaries import Summary
from lipjax.runs.journal import Journal
from lipjax.runtime.progress import showing_progress
from lipjax.verifier.verification import Verification, locate, verify_instances

_SCHEMA = pa.schema([(name, pa.float64() if name == "seconds" else pa.string()) for name in INSTANCE_COLUMNS])


def _row(instance: Instance, result: Verification, verifier: str) -> pa.Table:
    outcome = result.verdict, round(result.seconds, 3), result.detail or None, result.witness_text()
    return pa.table([[cell] for cell in (*instance[:2], verifier, *outcome)], schema=_SCHEMA)


def _journalled(listing: Path, out: Path, resume: bool, options: dict[str, Any], finished: Callable[..., None]) -> None:
    instances = read_instances(listing, options.get("encoding"))
    files = [locate(listing.parent, name) for instance in instances for name in instance[:2]]
    stamps = [stamp(path) for path in (listing, *files, Path(options.get("settings") or "")) if path.is_file()]
    job = {"version of lipjax": lipjax.__version__, "input": stamps, "set of options": options | {"settings": None}}
    lines = Rows(text_column([instance.property for instance in instances]))
    with Journal(out, job).kept() as journal:
        journal.open(resume)
        for _, table in (recalled := journal.recall(lines)):
            finished(table)
        for number, outcome in enumerate(verify_instances(listing, start=len(recalled), **options), len(recalled)):
            journal.record(lines.part(number, number + 1), table := _row(*outcome, options["verifier"]))
            finished(table)
        with writing_results(out, journal.draft) as append:
            for table in journal.entries():
                append(table)


def run_instances(
    instances: PathLike,
    out: PathLike | None = None,
    resume: bool = False,
    *,
    force: bool = False,
    on_row: Callable[[dict[str, Any]], None] = lambda _: None,
    progress: bool = False,
    **options: Unpack[InstanceKeywords],
) -> Summary:
    """Verify each line of an instances.csv into one result file, and count the verdicts.

    Args:
        instances: Lines of NETWORK,PROPERTY,SECONDS.
        out: As for `run`, and so are `resume`, `force` and `progress`.
        on_row: Hears of each row of the result, as soon as it is known.
        **options: Those of `verify_instances`.

    Returns:
        A `Summary`, with `verdicts` and `solved_seconds`.

    >>> run_instances("docs/examples/instances.csv").verdicts
    Counter({'unsat': 1})
    """
    listing, summary = Path(instances), Summary(Path(out or instances).name, ())
    chosen: dict[str, Any] = {"verifier": "lipjax", **options}
    if out is not None:
        require_result_path(Path(out), force, listing)
    elif resume:
        raise LipjaxError("--resume needs --out")
    with showing_progress(None, "instances", progress) as advance:

        def finished(table: pa.Table) -> None:
            summary.add(table)
            on_row(*table.to_pylist())
            advance(1, 1)

        if out is not None:
            _journalled(listing, Path(out), resume, chosen, finished)
        for outcome in verify_instances(listing, **options) if out is None else ():
            finished(_row(*outcome, chosen["verifier"]))
    return summary
