"""Run a job over a source into one result file, in one process or in several, so that a killed run can go on."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import jax
import pyarrow as pa

import lipjax
from lipjax.api.streams import Pipeline, count_into, visible
from lipjax.data.journal import Journal
from lipjax.data.results import writing_results
from lipjax.data.rows import Rows, Share
from lipjax.data.sources import Source
from lipjax.reporting.tally import Tally
from lipjax.runtime.cluster import Watch, meet_and_part

Report = Callable[[Rows, pa.Table], None]
"""Hears of each batch that this process has finished."""


@contextmanager
def _journal(pipeline: Pipeline, source: Source, out: Path, resume: bool, share: Share) -> Iterator[Journal]:
    job = {
        "version of lipjax": lipjax.__version__,
        "model": pipeline.digest,
        "input": hashlib.sha256(ascii(source.identity()).encode()).hexdigest(),
        "set of options": (pipeline.job.settings, pipeline.job.step),
        "choice between one process and several": share.processes > 1,
    }
    with Journal(out, job).kept(is_owner=share.process == 0, is_shared=share.processes > 1) as journal:
        try:
            if share.process == 0:
                journal.open(resume)
                Watch.clear(journal.folder)
        finally:
            if share.processes > 1:
                meet_and_part()
        journal.require_same_job()
        yield journal


def _journalled(
    pipeline: Pipeline, source: Source, journal: Journal, share: Share, report: Report, watch: Callable[[], None]
) -> Iterator[pa.Table]:
    """This process's results. Alone it saves only what it computed, since the rest is in the input."""

    def compute(rows: Rows) -> Iterator[tuple[Rows, tuple[pa.Table, pa.Table | None]]]:
        recalled = journal.recall(rows)
        for part, known in recalled:
            yield part, (known if share.processes > 1 else pipeline.joined(part, known), None)
        done = sum(len(known) for _, known in recalled)
        for part, computed in () if recalled and done == len(rows.items) else pipeline.computed(rows, done):
            whole = pipeline.joined(part, computed)
            yield part, (whole, whole if share.processes > 1 else computed)

    for rows, (whole, unsaved) in pipeline.run(source.batches(pipeline.job.step, share), compute, watch):
        if unsaved is not None:
            with jax.profiler.TraceAnnotation("journal"):
                journal.record(rows, unsaved)
        report(rows, whole)
        yield whole


def this_share() -> Share:
    return Share(jax.process_index(), jax.process_count())


def run_job(pipeline: Pipeline, source: Source, out: Path | None, resume: bool, report: Report) -> Tally | None:
    """The counts of all rows, or None in any process but the first."""
    share = this_share()
    tally = Tally(pipeline.job.max_k, len(pipeline.model.classes))
    if out is None:
        for rows, table in pipeline.run(source.batches(pipeline.job.step)):
            count_into(tally, table)
            report(rows, table)
        return tally
    with _journal(pipeline, source, out, resume, share) as journal:
        watch = Watch(journal.folder, *share)
        with watch.running() if share.processes > 1 else nullcontext():
            tables = _journalled(pipeline, source, journal, share, report, watch.check)
            if share.processes > 1:
                for _ in tables:
                    pass
                if share.process > 0:
                    return None
                watch.wait_for_the_others()
                tables = journal.entries()
        with writing_results(out, journal.draft) as append:
            for table in tables:
                with jax.profiler.TraceAnnotation("write"):
                    append(visible(table))
                    count_into(tally, table)
    return tally
