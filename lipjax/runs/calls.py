"""`run` and `stream`: what the commands `predict`, `certify` and `attack` do."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Unpack

import jax
import pyarrow as pa

from lipjax.data.results import own_columns, require_result_path
from lipjax.data.rows import Rows
from lipjax.errors import LipjaxError
from lipjax.keywords import Data, PathLike, RunKeywords, Task, given
from lipjax.reporting.summaries import Summary
from lipjax.runs.pipeline import Pipeline
from lipjax.runs.requirements import Requirement
from lipjax.runs.result_files import write_results
from lipjax.runtime import profiling
from lipjax.runtime.progress import showing_progress
from lipjax.runtime.schedule import current_schedule
from lipjax.store.model import Model


def run(
    model: Model,
    data: Data,
    out: PathLike | None = None,
    task: Task = "certify",
    resume: bool = False,
    *,
    force: bool = False,
    require: Sequence[str] = (),
    first_rows: int = 0,
    progress: bool = False,
    profile: PathLike | None = None,
    **options: Unpack[RunKeywords],
) -> Summary | None:
    """Pass data of any size through a model into a result file, and count the results.

    After `join_cluster`, every process makes the same call and they share the work.

    Args:
        model: From `load`, `train`, `guard` or `wrap`.
        data: A table, a pattern, a folder or `tfds:NAME`; a list of `Path`s; or any iterable of texts or clips.
        out: A .csv, .tsv, .jsonl or .parquet file, which appears once it is whole. None only counts.
        task: `certify`, `predict` or `attack`.
        resume: Go on from the rows that a stopped run has kept beside `out`.
        force: Replace `out` even if it is no earlier result.
        require: Gates such as "2:80%" or "1:0.9:spam", which `Summary.requirements` judges.
        first_rows: How many rows of the result to keep in `Summary.first_rows`.
        progress: Whether to show it on standard error.
        profile: A folder for a trace of the first rows.
        text_column: The column of texts, or several to join. `label_column` is that of labels, or None for none.
        label_separator: What stands between several labels in one cell. Several label columns each hold 0 or 1.
        keep: Columns to copy to the result, or "*" for all.
        header: False if the columns have no names. They are then called "1", "2" and so on.
        format: In place of the suffix: csv, json, jsonl, parquet, xlsx or lines. `encoding` is UTF-8 by default.
        words: The sub-folders of clips to keep. With `unknown`, the others become one class.
        split: Of a Speech Commands archive: train, validation, test, which is the default, or all.
        witnesses: The folder for the WAV files of an attack on speech. By default it lies beside `out`.
        **options: Those of `certify` or `attack`.

    Returns:
        The `Summary` of all rows, or None in any process but the first.

    >>> import lipjax
    >>> summary = run(lipjax.load("news"), ["The striker scored twice to win the cup final.", "Oil."], max_k=1)
    >>> summary.figures()["certified_share"]
    [1.0, 0.5]
    """
    path = None if out is None else Path(out)
    requirements = [Requirement.parse(one) for one in ([require] if isinstance(require, str) else require or ())]
    if path is None and (resume or jax.process_count() > 1):
        raise LipjaxError("--resume and several processes need --out")
    if jax.process_count() > 1 and not jax.distributed.is_initialized():
        raise LipjaxError("several processes can share only one run; start them again for the next")
    has_labels, chosen = options.get("label_column", "label") is not None, given(options)
    if path:
        require_result_path(path, force=True)
        chosen = model.files_beside(path, task) | chosen
    pipeline = Pipeline(model, data, task, chosen, needs_labels=has_labels and bool(requirements))
    job, source, rows_to_trace = pipeline.job, pipeline.source, current_schedule().profiled_rows
    if requirements and (task != "certify" or chosen.get("method") == "rs-del"):
        raise LipjaxError("--require counts proofs, and this method gives none; choose another")
    for requirement in requirements:
        requirement.require_fit(model.class_table, job.budgets)
    if profile:  # Several batches must fit in the trace, or it would not show the stages overlap.
        pipeline.job = job._replace(step=job.step or rows_to_trace // 4)
    summary = Summary(path.name if path else task, job.budgets, model, job.claim)

    def count(table: pa.Table) -> None:
        summary.add(own_columns(table))
        summary.first_rows += table[: first_rows - len(summary.first_rows)].to_pylist()

    with (
        profiling.profile(profile) if profile else nullcontext(lambda: None) as end_trace,
        showing_progress(source.weight and source.weight / jax.process_count(), shown=progress) as advance,
    ):

        def finished(rows: Rows) -> None:
            nonlocal rows_to_trace
            if (rows_to_trace := rows_to_trace - len(rows.items)) < 0:
                end_trace()
            advance(len(rows.items), rows.weight)

        if path:
            require_result_path(path, force, *source.paths, piped=source.piped)
            write_results(pipeline, path, resume, finished, count)
        for rows, table in () if path else pipeline.parts():
            finished(rows)
            count(table)
    summary.requirements = [one.judge(summary, model.class_table, has_labels, source.left_out) for one in requirements]
    return None if jax.process_index() else summary


def stream(model: Model, data: Data, task: Task = "certify", **options: Unpack[RunKeywords]) -> Iterator[pa.Table]:
    """The rows that `run` writes, as Arrow tables, in input order and in bounded memory.

    Args:
        model: From `load` or `train`.
        data: As for `run`. An iterable is read as it is needed, and an archive is read whole unless `split` is given.
        task: `certify`, `predict` or `attack`.
        **options: As for `run`.

    Returns:
        An iterator of tables, each with one row for each input of a batch.

    >>> import lipjax
    >>> [table["radius"].to_pylist() for table in stream(lipjax.load("news"), iter(["Oil.", ""]), max_k=2)]
    [[0, 0]]
    """
    chosen = {"split": "all", "words": ()} | given(options)
    if chosen.get("label_column") == "label":  # The default, which a table need not have.
        del chosen["label_column"]
    return (table for _, table in Pipeline(model, data, task, chosen).parts())
