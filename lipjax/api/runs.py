"""Run a job over a source into one result file, in one process or in several, so that a killed run can go on."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import jax
import pyarrow as pa

import lipjax
from lipjax.api.streams import Pipeline, count_into, visible
from lipjax.data.journal import CannotResume, Journal
from lipjax.data.results import require_result_path, writing_results
from lipjax.data.rows import Rows, Share
from lipjax.data.sources import Source
from lipjax.errors import LipjaxError
from lipjax.reporting.tally import Tally
from lipjax.runtime.cluster import Watch, meet_and_part

Report = Callable[[Rows, pa.Table], None]
"""Hears of each batch that this process has finished."""


def _is_bad_input(error: BaseException) -> bool:
    """A file that the system failed to read may be sound, and readable the next time."""
    cause: BaseException | None = error
    while cause and not getattr(cause, "errno", None):
        cause = cause.__cause__
    return isinstance(error, LipjaxError) and cause is None


@contextmanager
def _journal(pipeline: Pipeline, source: Source, out: Path, resume: bool, share: Share) -> Iterator[Journal]:
    job = {
        "version of lipjax": lipjax.__version__,
        "model": pipeline.digest,
        "input": hashlib.sha256(ascii(source.identity()).encode()).hexdigest(),
        "set of options": (pipeline.job.settings, pipeline.job.step),
        "choice between one process and several": share.processes > 1,
    }
    journal, is_owner, discard = Journal(out, job), share.process == 0, False
    try:
        try:
            if is_owner:
                journal.open(resume)
                Watch.clear(journal.folder)
        finally:
            if share.processes > 1:
                meet_and_part()
        journal.require_same_job()
        yield journal
        discard = True
    except CannotResume:
        raise
    except BaseException as error:
        # Bad input has to change, after which nothing could be resumed. Other processes still read their marks.
        discard = share.processes == 1 and (_is_bad_input(error) or journal.is_empty)
        if isinstance(error, OSError):
            mend = "" if discard else ". Finished rows are kept; run again with --resume"
            raise OSError(f"{out} is not written: {error.strerror or error}{mend}") from error
        raise
    finally:
        if is_owner:
            journal.close(discard)


def _journalled(
    pipeline: Pipeline, source: Source, journal: Journal, share: Share, report: Report, watch: Callable[[], None]
) -> Iterator[pa.Table]:
    """This process's results. Alone it saves only what it computed, since the rest is in the input."""

    def compute(rows: Rows) -> tuple[pa.Table, pa.Table | None, int]:
        checksum = rows.checksum()
        known = journal.recall(rows, checksum)
        if known is not None:
            return known if share.processes > 1 else pipeline.joined(rows, known), None, checksum
        computed = pipeline.computed(rows)
        whole = pipeline.joined(rows, computed)
        return whole, whole if share.processes > 1 else computed, checksum

    for rows, (whole, unsaved, checksum) in pipeline.run(source.batches(pipeline.job.step, share), compute, watch):
        if unsaved is not None:
            with jax.profiler.TraceAnnotation("journal"):
                journal.record(rows, checksum, unsaved)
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
    require_result_path(out, *source.paths)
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
