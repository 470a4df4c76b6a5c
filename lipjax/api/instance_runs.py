"""Verify a list of instances into one result file, so that a killed run can go on."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

import lipjax
from lipjax.api.verification import Verification, locate, verify_instances
from lipjax.data.instances import Instance, read_instances
from lipjax.data.journal import Journal
from lipjax.data.results import INSTANCE_COLUMNS, require_result_path, writing_results
from lipjax.data.rows import Rows, text_column
from lipjax.data.sources import stamp

_SCHEMA = pa.schema([(name, pa.float64() if name == "seconds" else pa.string()) for name in INSTANCE_COLUMNS])


def _row(instance: Instance, result: Verification, verifier: str) -> pa.Table:
    cells = (
        *instance[:2],
        verifier,
        result.verdict,
        round(result.seconds, 3),
        result.detail or None,
        result.witness_text(),
    )
    return pa.table([[cell] for cell in cells], schema=_SCHEMA)


def run_instances(
    listing: Path, out: Path | None, force: bool, resume: bool, show: Callable[[Any], None], options: dict[str, Any]
) -> None:
    """`options` are those of `verify_instances`, and `show` hears of each row."""
    if out is None:
        for outcome in verify_instances(listing, **options):
            show(*_row(*outcome, options["verifier"]).to_pylist())
        return
    require_result_path(out, force, listing)
    instances = read_instances(listing, options["encoding"])
    files = [locate(listing.parent, name) for instance in instances for name in instance[:2]]
    stamps = [stamp(path) for path in (listing, *files) if path.is_file()]
    job = {"version of lipjax": lipjax.__version__, "input": stamps, "set of options": options}
    lines = Rows(text_column([instance.property for instance in instances]))
    with Journal(out, job).kept() as journal:
        journal.open(resume)
        recalled = journal.recall(lines)
        for _, table in recalled:
            show(*table.to_pylist())
        for number, outcome in enumerate(verify_instances(listing, start=len(recalled), **options), len(recalled)):
            journal.record(lines.part(number, number + 1), table := _row(*outcome, options["verifier"]))
            show(*table.to_pylist())
        with writing_results(out, journal.draft) as append:
            for table in journal.entries():
                append(table)
