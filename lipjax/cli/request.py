"""Pass the data that a command was given through a job."""

import filecmp
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from lipjax.cli import options, summary
from lipjax.cli.inputs import Arguments, open_data, open_model, with_bias
from lipjax.cli.progress import showing_progress
from lipjax.cli.terminal import note, noting_interrupts
from lipjax.errors import LipjaxError

if TYPE_CHECKING:
    from lipjax.reporting.tally import Tally


class Outcome(NamedTuple):
    model: Any
    tally: "Tally"
    about: dict[str, Any]
    """The columns that are the same in every row, such as the method."""


_CONSTANT_COLUMNS = ("method", "max_k", "confidence", "epsilon", "domain", "delta", "model", "lipjax")


def _require_usable(arguments: Arguments, is_shared: bool) -> None:
    from lipjax.data.results import require_result_path

    texts, out = arguments["text"], arguments["out"]
    if bool(arguments["data"]) == bool(texts):
        raise LipjaxError("give either DATA or --text")
    if any(0xD800 <= ord(character) < 0xE000 for text in texts or [] for character in text):
        raise LipjaxError("--text is not valid UTF-8; check the terminal's encoding")
    if (is_shared or arguments["resume"]) and not (out and arguments["data"]):
        raise LipjaxError("--resume and several processes need DATA and --out")
    if out:
        require_result_path(Path(out), force=True)
    if texts and (stray := options.given(arguments, "text_column", "label_column", "keep")):
        raise LipjaxError(f"--text has no columns, so --{min(stray).replace('_', '-')} matches nothing")


def _remark_on(tally: "Tally", model: Any, out: Path | None, first_unknown: str | None) -> None:
    if tally.unknown_labels:
        note(
            f"{tally.rows - tally.scored:,} of {tally.rows:,} rows are not scored, because the model does not know "
            f"their labels: {', '.join(f'{label!r:.40}' for label in list(tally.unknown_labels)[:5])}"
            + (f". The first is at {first_unknown}" if first_unknown else "")
        )
    for reason, count in tally.reasons.most_common():
        note(f"Not certified, {count:,} of {tally.rows:,}: {reason}")
    if tally.cut:
        note(f"{tally.cut:,} clips are cut to the {model.length / model.sample_rate:g} s that the model hears")
    if out:
        note(f"Wrote {tally.rows:,} rows to {out}")


def run_request(
    arguments: Arguments,
    task: str,
    chosen: dict[str, Any],
    check: Callable[[Any, int], None] = lambda *_: None,
    needs_labels: bool = False,
) -> Outcome | None:
    """Write or show the results, and count them. `check` sees the model and the budget before any row is read.

    Of several processes, only the first has an outcome.
    """
    cluster = options.given(arguments, "coordinator", "processes", "process_id")
    _require_usable(arguments, bool(cluster) or arguments["distributed"])
    options.start_jax()
    if cluster or arguments["distributed"]:
        from lipjax.runtime.cluster import join_cluster

        join_cluster(**cluster)
    from lipjax.api.certificates import is_speech
    from lipjax.api.jobs import make_job
    from lipjax.api.runs import run_job, this_share
    from lipjax.api.streams import Pipeline, visible, without_input
    from lipjax.data.results import require_result_path
    from lipjax.data.rows import Rows, text_column
    from lipjax.data.sources import Batched
    from lipjax.runtime.schedule import current_schedule

    model, out, texts = (
        with_bias(open_model(arguments), arguments["bias"]),
        arguments["out"] and Path(arguments["out"]),
        arguments["text"],
    )
    if is_speech(model) and texts:
        raise LipjaxError("this is a speech model; give it a clip or a folder of clips in place of --text")
    if is_speech(model) and task == "attack" and out:
        chosen = {"witnesses": out.with_name(f"{out.stem}-witnesses")} | chosen
    job = make_job(model, task, **chosen)
    check(model, job.max_k)
    rows_to_trace = current_schedule().profiled_rows
    if arguments["profile"]:  # Several batches must fit in the trace, or it would not show the stages overlap.
        job = job._replace(step=job.step or rows_to_trace // 4)
    source = Batched(lambda: [Rows(text_column(texts))]) if texts else open_data(arguments, is_speech(model), model)
    if out:
        require_result_path(out, arguments["force"], *source.paths)
        if out.is_file() and any(filecmp.cmp(out, copy, shallow=False) for copy in source.piped):
            raise LipjaxError(f"{out}: is also the input, which would be lost; choose another name")
    pipeline = Pipeline(model, job, source.class_names, needs_labels)
    about: dict[str, Any] = {}
    shown: list[dict[str, Any]] = []
    # A few rows that go to no file are shown instead.
    is_shown = texts or (is_speech(model) and not out and (source.weight or 0) <= summary.MOST_CLIPS_SHOWN)
    total = source.weight and source.weight / this_share().processes
    with options.profiled(arguments["profile"]) as end_trace, showing_progress(total) as advance:

        def report(rows: Rows, table: Any) -> None:
            nonlocal rows_to_trace
            if (rows_to_trace := rows_to_trace - len(table)) < 0:
                end_trace()
            advance(len(table), rows.weight)
            if len(table) and not about:
                own = without_input(table).schema.names
                about.update({name: table[name][0].as_py() for name in _CONSTANT_COLUMNS if name in own})
            shown.extend(visible(table).to_pylist() if is_shown else [])

        with noting_interrupts():
            tally = run_job(pipeline, source, out, arguments["resume"], report)
    if tally is None:
        return None
    tally.left_out = source.left_out
    if shown and not arguments["json"]:
        summary.show_rows(shown, model)
    _remark_on(tally, model, out, pipeline.first_unknown)
    return Outcome(model, tally, about | ({"results": shown} if shown else {}))
