"""Run a job over a source into one result file, in one process or in several, so that a killed run can go on."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import jax
import pyarrow as pa

import lipjax
from lipjax.data.results import writing_results
from lipjax.data.rows import Rows, Share
from lipjax.runs.cluster import Watch, meet_and_part
from lipjax.runs.journal import Journal
from lipjax.runs.pipeline import Pipeline

Finished = Callable[[Rows], None]
"""Hears of each batch that this process has finished."""


@contextmanager
def _journal(pipeline: Pipeline, out: Path, resume: bool, share: Share) -> Iterator[Journal]:
    job = {
        "version of lipjax": lipjax.__version__,
        "model": pipeline.digest,
        "input": hashlib.sha256(ascii(pipeline.source.identity()).encode()).hexdigest(),
        "set of options": ({name: str(value) for name, value in pipeline.settings.items()}, pipeline.job.step),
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
    pipeline: Pipeline, journal: Journal, share: Share, finished: Finished, watch: Callable[[], None]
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

    for rows, (whole, unsaved) in pipeline.parts(compute, share, watch):
        if unsaved is not None:
            with jax.profiler.TraceAnnotation("journal"):
                journal.record(rows, unsaved)
        finished(rows)
        yield whole


def write_results(pipeline: Pipeline, out: Path, resume: bool, finished: Finished, count: Callable[..., None]) -> None:
    """In the first process, `count` hears of every table."""
    share = Share(jax.process_index(), jax.process_count())
    with _journal(pipeline, out, resume, share) as journal:
        watch = Watch(journal.folder, *share)
        with watch.running() if share.processes > 1 else nullcontext():
            tables = _journalled(pipeline, journal, share, finished, watch.check)
            if share.processes > 1:
                for _ in tables:
                    pass
                if share.process > 0:
                    return
                watch.wait_for_the_others()
                tables = journal.entries()
        with writing_results(out, journal.draft) as append:
            for table in tables:
                with jax.profiler.TraceAnnotation("write"):
                    append(table)
                    count(table)
