"""Arguments that several commands share."""

import csv
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

import lipjax
from lipjax.errors import LipjaxError


def in_panel(panel: str, text: str, *names: str, default: str | bool = True, **more: Any) -> Any:
    return typer.Option(*names, help=text, show_default=default, rich_help_panel=panel, **more)


Model = Annotated[
    str,
    typer.Argument(
        metavar="MODEL", help="A model folder, the bundled news or news-lipslev, or a speech model as .onnx."
    ),
]
DATA_HELP = "Tables (.csv, .tsv, .json(l), .parquet, .xlsx, .txt), - for standard input, a folder, or tfds:NAME."
Data = Annotated[list[str] | None, typer.Argument(metavar="[DATA]...", help=DATA_HELP)]
Texts = Annotated[list[str] | None, typer.Option("--text", help="A text in place of DATA. Repeat it for more.")]
ResultFile = Annotated[Path | None, typer.Option("--out", help="The result file: .csv, .tsv, .jsonl or .parquet.")]
ModelFolder = Annotated[Path, typer.Option("--out", help="The model folder to write.")]
ClassNames = Annotated[
    str | None,
    typer.Option(
        help="Names to show, in the order of the sorted labels (World,Sports) or by label (0=World,1=Sports)."
    ),
]

TextColumn = Annotated[
    list[str] | None, in_panel("Tables", "The column of texts. Repeat it to join several.", default="text")
]
Encoding = Annotated[str | None, in_panel("Tables", "Such as cp1252 or utf-16.", default="utf-8", metavar="NAME")]
Force = Annotated[bool, typer.Option("--force", help="Let --out replace a file that is no earlier result.")]
LabelColumn = Annotated[str | None, in_panel("Tables", "The column of labels.", default="label, if there is one")]
NoLabels = Annotated[bool, in_panel("Tables", "Ignore the labels.", "--no-labels")]
NoHeader = Annotated[bool, in_panel("Tables", "The columns have no names. Call them 1, 2 and so on.", "--no-header")]
Format = Annotated[str | None, in_panel("Tables", "csv, json, jsonl, parquet, xlsx or lines.", default="by the suffix")]
Keep = Annotated[
    list[str] | None, in_panel("Tables", "A column, such as an id, to copy to the result, or * for all. Repeatable.")
]

Bias = Annotated[
    list[str] | None,
    typer.Option(metavar="CLASS=X", help="Add X to a class's lead, in units of the margin. Repeatable."),
]

Epsilon = Annotated[float | None, in_panel("Speech", "The largest noise, as a share of the file's peak.")]
Domain = Annotated[str | None, in_panel("Speech", "Put the box on the waveform or the features.", default="waveform")]
Delta = Annotated[float | None, in_panel("Speech", "Claim that no output moves by more, not that the class stays.")]
Timeout = Annotated[float | None, in_panel("Speech", "Seconds for all the work on a clip.", default="20")]
Words = Annotated[str | None, in_panel("Speech", "Keep only these sub-folders, as in yes,no.")]
Unknown = Annotated[bool, in_panel("Speech", "Call other words unknown, and background noise silence.", "--unknown")]
Split = Annotated[str | None, in_panel("Speech", "Of Speech Commands: train, validation, test or all.", default="test")]
SampleRate = Annotated[int | None, in_panel("Your own ONNX model", "Its sample rate.", default="the clips' own")]
Normalise = Annotated[bool, in_panel("Your own ONNX model", "Divide each clip by its peak first.")]
OnnxClasses = Annotated[str | None, in_panel("Your own ONNX model", "The name of each output, as in yes,no.")]

Resume = Annotated[bool, in_panel("Long runs", "Go on with a run that was stopped.", "--resume")]
Profile = Annotated[Path | None, in_panel("Long runs", "Write a trace for XProf or Perfetto here.", metavar="DIR")]
Distributed = Annotated[bool, in_panel("Long runs", "Share the work in a cluster that JAX detects.", "--distributed")]
Coordinator = Annotated[str | None, in_panel("Long runs", "HOST:PORT of process 0, where none is detected.")]
Processes = Annotated[int | None, in_panel("Long runs", "How many processes share the work.", min=1)]
ProcessId = Annotated[int | None, in_panel("Long runs", "This one's number, from 0.")]
Json = Annotated[bool, in_panel("Scripts", "Print the summary as JSON.", "--json")]
Require = Annotated[
    list[str] | None,
    in_panel("Scripts", "Fail unless this share is verified at K. Repeatable.", metavar="K:SHARE[:CLASS]"),
]


def given(arguments: dict[str, Any], *names: str) -> dict[str, Any]:
    """Those of the named options that the user gave."""
    return {name: arguments[name] for name in names if arguments.get(name) is not None and arguments[name] is not False}


def profiled(folder: str | Path | None) -> AbstractContextManager[Callable[[], None]]:
    return lipjax.profile(folder) if folder else nullcontext(lambda: None)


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
