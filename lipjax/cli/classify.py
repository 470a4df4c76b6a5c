"""The commands that run a model over texts."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

import lipjax
from lipjax.cli import options, summary
from lipjax.cli.terminal import console, note
from lipjax.data.columns import Columns
from lipjax.errors import LipjaxError, require_range

if TYPE_CHECKING:
    from lipjax.api.stream import Job
    from lipjax.reporting.tally import Tally


@dataclass(frozen=True)
class Request:
    """Where the texts come from, and where their results go."""

    data: Path | None
    texts: list[str] | None
    out: Path | None
    text_column: str = "text"
    label_column: str | None = None
    no_labels: bool = False

    def __post_init__(self) -> None:
        from lipjax.data.results import require_result_path

        if (self.data is None) == (not self.texts):
            raise LipjaxError("give either a DATA file or --text")
        if any(0xD800 <= ord(character) < 0xE000 for text in self.texts or [] for character in text):
            raise LipjaxError("--text is not valid UTF-8; check the terminal's encoding")
        if self.out:
            require_result_path(self.out, *filter(None, [self.data]))

    def run(self, model: "lipjax.TextModel", job: "Job", max_k: int) -> "Tally":
        """Pass every row through the job, write or show the results, and count them."""
        from lipjax.api.stream import run_batches
        from lipjax.data.results import writing_results
        from lipjax.data.tables import Rows, read_batches
        from lipjax.reporting.tally import Tally

        label = None if self.no_labels else self.label_column or "label"
        columns = Columns(self.text_column, label, label_required=self.label_column is not None)
        batches = read_batches(self.data, columns, note) if self.data else [Rows(self.texts or [], None)]
        tally = Tally(len(model.classes), max_k)
        unknown: dict[object, None] = {}
        stderr = console(stderr=True)
        parts = (SpinnerColumn(), TextColumn("{task.completed:,} rows"), TimeElapsedColumn())
        bar = Progress(*parts, console=stderr, transient=True, disable=not (self.data and stderr.is_terminal))
        with writing_results(self.out) if self.out else nullcontext(lambda _: None) as append, bar:
            task = bar.add_task("", total=None)
            for batch in run_batches(job, model.class_table, batches):
                append(batch.table)
                tally.add(batch.columns["prediction"], batch.columns.get("radius"), batch.targets)
                unknown |= dict.fromkeys(batch.unknown_labels[:5])
                bar.update(task, completed=tally.rows)
                if self.texts:
                    summary.show_texts(self.texts, batch.columns, model.class_names)
        if unknown:
            note(
                f"{tally.rows - tally.scored.sum():,} of {tally.rows:,} rows are not scored, because the model does "
                f"not know their labels: {', '.join(f'{label!r:.40}' for label in list(unknown)[:5])}"
            )
        if self.out:
            note(f"Wrote {tally.rows:,} rows to {self.out}")
        return tally


def load_model(name: str) -> "lipjax.TextModel":
    options.start_jax()
    return lipjax.load(name)


def predict(
    model: options.Model,
    data: options.Data = None,
    out: options.ResultFile = None,
    text: options.Texts = None,
    text_column: options.TextColumn = "text",
    label_column: options.LabelColumn = None,
    no_labels: options.NoLabels = False,
) -> None:
    """Classify texts."""
    request = Request(data, text, out, text_column, label_column, no_labels)
    if data and not out:
        raise LipjaxError("name a file for the predictions with --out")
    loaded = load_model(model)
    from lipjax.api.stream import prediction_columns

    tally = request.run(loaded, partial(prediction_columns, loaded), max_k=0)
    if tally.scored.any():
        print(f"Accuracy on {tally.scored.sum():,} rows: {100 * tally.verified_accuracy()[0]:.1f} %")


def certify(
    model: options.Model,
    data: options.Data = None,
    out: options.ResultFile = None,
    text: options.Texts = None,
    max_k: Annotated[int, typer.Option(help="The largest radius to prove.")] = 8,
    method: Annotated[str, typer.Option(help="lipschitz, the one-pass bound.")] = "lipschitz",
    text_column: options.TextColumn = "text",
    label_column: options.LabelColumn = None,
    no_labels: options.NoLabels = False,
) -> None:
    """Prove for each text how many character edits cannot change its prediction."""
    request = Request(data, text, out, text_column, label_column, no_labels)
    loaded = load_model(model)
    from lipjax.api.certificates import MAX_K
    from lipjax.api.stream import result_columns

    require_range("--max-k", max_k, 1, MAX_K)
    tally = request.run(loaded, lambda texts: result_columns(lipjax.certify(loaded, texts, max_k, method)), max_k)
    if data and tally.rows:
        summary.show_certified(f"{tally.rows:,} rows, method {method}", tally)
