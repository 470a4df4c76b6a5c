"""Arguments that several commands share. Each has the name of the keyword that it is passed on as."""

import csv
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import reduce
from pathlib import Path
from typing import Any

import rich_click as click

import lipjax


class Name(str):
    """A path, a pattern or a data set as it was typed, which the API must not take for a text."""

    def __fspath__(self) -> str:
        return str(self)


def option(name: str, kind: Any, text: str, default: str | None = None, **more: Any) -> Any:
    """An option that is not given is None, so that the API's own default applies. `default` only describes that."""
    typed = {"is_flag": True, "default": None} if kind is bool else {"type": kind}
    return click.option(name, help=text, show_default=default, **typed, **more)


def together(*decorators: Any) -> Callable[[Any], Any]:
    return lambda command: reduce(lambda inner, decorator: decorator(inner), reversed(decorators), command)


def panel(title: str, *specs: tuple[Any, ...]) -> Callable[[Any], Any]:
    """Options under one heading. Each has the arguments of `option`, with a dictionary of any more at its end."""
    parts = [(spec[:-1], spec[-1]) if isinstance(spec[-1], dict) else (spec, {}) for spec in specs]
    return together(*(option(*spec, panel=title, **more) for spec, more in parts))


def given(options: dict[str, Any]) -> dict[str, Any]:
    """What the user gave, as the API takes it."""
    chosen = {name: value for name, value in options.items() if value not in (None, (), [])}
    chosen |= {"label_column": None} if chosen.pop("no_labels", False) else {}
    return chosen | ({"header": False} if chosen.pop("no_header", False) else {})


def names(listing: str, keeps_empty: bool = False) -> list[str]:
    try:
        listed = map(str.strip, next(csv.reader([listing], skipinitialspace=True)))
    except csv.Error as error:
        raise ValueError("it must be one line of names with commas between them") from error
    return [name for name in listed if name or keeps_empty]


def class_names(listing: str) -> list[str] | dict[str, str]:
    listed = names(listing, keeps_empty=True)
    if all("=" in name for name in listed):
        return {label.strip(): shown.strip() for label, _, shown in (name.partition("=") for name in listed)}
    return listed


DATA_HELP = "Tables (.csv, .tsv, .json(l), .parquet, .xlsx, .txt), - for standard input, a folder, or tfds:NAME."
MANY: dict[str, Any] = {"multiple": True}
_PICKLES = (".pkl", ".pickle", ".joblib")
model = click.argument(
    "model", help="A model folder, the bundled news or news-lipslev, hf:NAME, python:MODULE:NAME, or speech as .onnx."
)
bias = option("--bias", str, "Add X to a class's lead, in units of the margin.", metavar="CLASS=X", **MANY)
ADVISOR_HELP = "What decides the close calls: hf:NAME, python:MODULE:NAME or a model folder."
advisor = panel(
    "Guard", ("--advisor", str, ADVISOR_HELP), ("--sway", float, "The most that it moves a lead, in edits.", "1")
)
CLASS_NAMES = ("--class-names", class_names, "The name of each output of your own classifier, as in yes,no.")
model_folder = together(
    option("--out", str, "The model folder to write.", required=True),
    option(
        "--class-names", class_names, "Names to show, in the order of the sorted labels (a,b) or by label (0=a,1=b)."
    ),
)
force = option("--force", bool, "Let --out replace a file that is no earlier result.")
ENCODING = ("--encoding", str, "Such as cp1252 or utf-16.", "utf-8")
tables = panel(
    "Tables",
    ("--text-column", str, "The column of texts. Repeat it to join several.", "text", MANY),
    ("--label-column", str, "The column of labels. Repeat it for several of 0 and 1.", "label", MANY),
    ("--label-separator", str, "What stands between several labels in one cell."),
    ("--no-header", bool, "The columns have no names. Call them 1, 2 and so on."),
    ("--format", str, "csv, json, jsonl, parquet, xlsx or lines.", "by the suffix"),
    ENCODING,
)
EPSILON = ("--epsilon", float, "The largest noise, as a share of the file's peak.")
DOMAIN = ("--domain", str, "Put the box on the waveform or the features.", "waveform")
DELTA = ("--delta", float, "Claim that no output moves by more, not that the class stays.")
WORDS = (
    ("--words", names, "Keep only these sub-folders, as in yes,no."),
    ("--unknown", bool, "Call other words unknown, and background noise silence."),
)
clips = together(
    panel("Speech", *WORDS, ("--split", str, "Of Speech Commands: train, validation, test or all.", "test")),
    panel(
        "Your own classifier",
        ("--sample-rate", int, "The sample rate of an ONNX model.", "the clips' own"),
        ("--normalise/--no-normalise", bool, "Divide each clip by its peak first.", "on"),
        CLASS_NAMES,
    ),
)
RESUME = ("--resume", bool, "Go on with a run that was stopped.")
PROFILE = ("--profile", str, "Write a trace for XProf or Perfetto to this folder.")


def start_jax() -> None:
    lipjax.enable_compilation_cache()


def profiled(folder: str | None) -> AbstractContextManager[Any]:
    return lipjax.profile(folder) if folder else nullcontext()


def _bias(setting: str) -> dict[str, float]:
    label, _, amount = setting.rpartition("=")
    if not label or not re.fullmatch(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*", amount):
        raise lipjax.LipjaxError(f"--bias {setting} is not CLASS=X; write it as spam=-2.5")
    return {label: float(amount)}


def texts(typed: tuple[str, ...]) -> Any:
    import pyarrow as pa

    try:
        return pa.array(typed)
    except UnicodeError as error:
        raise lipjax.LipjaxError("--text is not valid UTF-8; check the terminal's encoding") from error


def _is_outside(name: str) -> bool:
    """A pickle counts, so that it is refused with the reason."""
    return (name.startswith(("hf:", "python:")) or name.lower().endswith(_PICKLES)) and not Path(name).is_dir()


def open_model(name: str, data: Any, options: dict[str, Any]) -> "lipjax.Model":
    """It takes the options of a user's own classifier, of a bias and of a guard out of `options`."""
    own = {key: options.pop(key) for key in ("sample_rate", "normalise", "class_names") if key in options}
    if name.lower().endswith((".onnx", ".onnx.gz")) and not Path(name).is_dir():
        opened: Any = lipjax.import_onnx(name, clips=data, **own)
    elif own.keys() - {"normalise", *["class_names"] * (_is_outside(name) or "advisor" in options)} or not own.get(
        "normalise", True
    ):
        raise lipjax.LipjaxError(
            "--sample-rate and --no-normalise are for an .onnx file only, and --class-names for your own classifier"
        )
    else:
        opened = lipjax.wrap(name, own.get("class_names")) if _is_outside(name) else lipjax.load(name)
    for setting in options.pop("bias", ()):
        opened = opened.with_bias(_bias(setting))
    if "advisor" not in options:
        if "sway" in options:
            raise lipjax.LipjaxError("--sway is that of an advisor; name one with --advisor")
        return opened
    helper = options.pop("advisor")
    helper = lipjax.load(helper) if Path(helper, "model.json").is_file() or helper == "news" else helper
    return lipjax.guard(opened, helper, options.pop("sway", 1.0), class_names=own.get("class_names"))
