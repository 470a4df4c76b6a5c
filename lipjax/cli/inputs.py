"""The model and the data that a command's arguments name."""

import re
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

import lipjax
from lipjax.cli import options
from lipjax.cli.terminal import note
from lipjax.data.columns import Columns
from lipjax.errors import LipjaxError

if TYPE_CHECKING:
    from lipjax.data.clip_folders import Selection
    from lipjax.data.sources import Source

Arguments = dict[str, Any]
# Clips that are this much longer than a network's input are likelier to be at another rate than to need cutting.
_MOST_CUT = 1.25


def _selection(arguments: Arguments, model: Any) -> "Selection":
    """A model is not tested on the part of an archive that it was trained on, unless the user asks for that."""
    from lipjax.data.clip_folders import Selection, is_archive

    words = tuple(word.strip() for word in (arguments.get("words") or "").split(",") if word.strip())
    unknown, split = bool(arguments.get("unknown")), arguments.get("split")
    trained_on = model.provenance.get("archive") if model else None
    folder = Path(arguments["data"][0])
    if model and is_archive(folder, needs_lists=trained_on is None):
        if split is None:
            note(f"{folder}: is a Speech Commands archive, so its test split is read; --split all reads every clip")
        split = split or "test"
        if trained_on and not words:
            words, unknown = tuple(trained_on["words"]), trained_on["unknown"]
    return Selection(split or "all", words, unknown)


def open_data(arguments: Arguments, is_speech: bool, model: Any = None, split: str = "train") -> "Source":
    """Without a model the data is for training, and a data set gives `split` unless it names another."""
    from lipjax.api.sources import open_named

    label = arguments.get("label_column")
    columns = Columns(
        arguments.get("text_column"),
        None if arguments.get("no_labels") else label or "label",
        label_required=label is not None,
        keep=tuple(arguments.get("keep") or ()),
        has_header=not arguments.get("no_header"),
        format=arguments.get("format"),
        encoding=arguments.get("encoding"),
    )
    return open_named(
        arguments["data"], is_speech, columns, _selection(arguments, model), note, "test" if model else split
    )


def _own_network(arguments: Arguments) -> "lipjax.AudioModel":
    from lipjax.data.clips import describe

    rate, names = arguments["sample_rate"], options.parse_class_names(arguments["class_names"])
    if rate is not None:
        return lipjax.import_onnx(arguments["model"], rate, arguments["normalise"], names)
    paths = open_data(arguments | {"split": "all"}, is_speech=True).paths if arguments["data"] else []
    clips = list(map(describe, paths))
    if len({rate for rate, _ in clips}) != 1:
        raise LipjaxError("give the network's rate with --sample-rate, since the clips do not have just one")
    rate, seconds = clips[0][0], median(seconds for _, seconds in clips)
    model = lipjax.import_onnx(arguments["model"], rate, arguments["normalise"], names)
    if seconds * rate > _MOST_CUT * model.length:
        raise LipjaxError(
            f"at the clips' {rate:,} Hz the network hears only {model.length / rate:.2g} s of their {seconds:.2g} s; "
            "give its rate with --sample-rate"
        )
    note(f"{arguments['model']}: is taken to hear {rate:,} Hz, as the clips have; --sample-rate gives another rate")
    return model


def with_bias(model: Any, settings: list[str] | None) -> Any:
    for setting in settings or []:
        label, _, amount = setting.rpartition("=")
        if not isinstance(model, lipjax.TextModel):
            raise LipjaxError("--bias is for text models")
        if not label or not re.fullmatch(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*", amount):
            raise LipjaxError(f"--bias {setting} is not CLASS=X; write it as spam=-2.5")
        model = model.with_bias({label: float(amount)})
    return model


def open_model(arguments: Arguments) -> Any:
    if arguments["model"].lower().endswith((".onnx", ".onnx.gz")) and not Path(arguments["model"]).is_dir():
        return _own_network(arguments)
    if options.given(arguments, "sample_rate", "class_names") or not arguments["normalise"]:
        raise LipjaxError("--sample-rate, --no-normalise and --class-names are for an .onnx file; a folder has its own")
    return lipjax.load(arguments["model"])
