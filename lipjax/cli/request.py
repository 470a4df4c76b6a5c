"""Pass the texts that a command was given through a job."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

import lipjax
from lipjax.cli import summary
from lipjax.cli.terminal import console, note
from lipjax.data.columns import Columns
from lipjax.errors import LipjaxError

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

    def run(self, model: "lipjax.TextModel", job: "Job", max_k: int, step: int | None = None) -> "Tally":
        """Pass every row through the job, write or show the results, and count them."""
        from lipjax.api.stream import in_steps, run_batches
        from lipjax.data.results import writing_results
        from lipjax.data.tables import Rows, read_batches
        from lipjax.reporting.tally import Tally

        label = None if self.no_labels else self.label_column or "label"
        columns = Columns(self.text_column, label, label_required=self.label_column is not None)
        batches = read_batches(self.data, columns, note) if self.data else [Rows(self.texts or [], None)]
        tally = Tally(max_k)
        unknown: dict[object, None] = {}
        stderr = console(stderr=True)
        parts = (SpinnerColumn(), TextColumn("{task.completed:,} rows"), TimeElapsedColumn())
        bar = Progress(*parts, console=stderr, transient=True, disable=not (self.data and stderr.is_terminal))
        with writing_results(self.out) if self.out else nullcontext(lambda _: None) as append, bar:
            task = bar.add_task("", total=None)
            for batch in run_batches(job, model.class_table, in_steps(batches, step) if step else batches):
                append(batch.table)
                batch.count_into(tally)
                unknown |= dict.fromkeys(batch.unknown_labels[:5])
                bar.update(task, completed=tally.rows)
                if self.texts:
                    summary.show_texts(batch.table.to_pylist(), model)
        if unknown:
            note(
                f"{tally.rows - tally.scored:,} of {tally.rows:,} rows are not scored, because the model does "
                f"not know their labels: {', '.join(f'{label!r:.40}' for label in list(unknown)[:5])}"
            )
        if self.out:
            note(f"Wrote {tally.rows:,} rows to {self.out}")
        return tally
