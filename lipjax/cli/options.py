"""Arguments that several commands share."""

import csv
from pathlib import Path
from typing import Annotated

import typer

from lipjax.errors import LipjaxError

Model = Annotated[str, typer.Argument(metavar="MODEL", help="A model folder, or the bundled news or news-lipslev.")]
Data = Annotated[Path | None, typer.Argument(metavar="[DATA]", help="A .csv, .tsv, .jsonl or .parquet table.")]
Texts = Annotated[list[str] | None, typer.Option("--text", help="A text in place of DATA. Repeat it for more.")]
ResultFile = Annotated[Path | None, typer.Option("--out", help="The result file: .csv, .tsv, .jsonl or .parquet.")]
ModelFolder = Annotated[Path, typer.Option("--out", help="The model folder to write.")]
TextColumn = Annotated[str, typer.Option(help="The column of texts.")]
LabelColumn = Annotated[str | None, typer.Option(help="The column of labels.", show_default="label, if there is one")]
NoLabels = Annotated[bool, typer.Option("--no-labels", help="Ignore the table's labels.")]
ClassNames = Annotated[
    str | None,
    typer.Option(
        help="Names to show, in the order of the sorted labels (World,Sports) or by label (0=World,1=Sports)."
    ),
]


def parse_class_names(option: str | None) -> list[str] | dict[str, str] | None:
    if option is None:
        return None
    try:
        names = [name.strip() for name in next(csv.reader([option], skipinitialspace=True))]
    except csv.Error as error:
        raise LipjaxError("--class-names must be one line of names with commas between them") from error
    if all("=" in name for name in names):
        return {label.strip(): shown.strip() for label, _, shown in (name.partition("=") for name in names)}
    return names


def start_jax() -> None:
    from lipjax.runtime.caches import enable_compilation_cache

    enable_compilation_cache()
