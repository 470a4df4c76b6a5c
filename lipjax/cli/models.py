"""The commands that make and describe a model folder."""

from pathlib import Path
from typing import Annotated, Any

import typer

import lipjax
from lipjax.cli import options, summary
from lipjax.cli.inputs import open_data
from lipjax.cli.terminal import note, noting_interrupts
from lipjax.training.options import CHECKPOINT_SECONDS


def _tuning(text: str) -> Any:
    return options.in_panel("Tuning (the recipe chooses what you leave out)", text)


_DATA_ARGUMENTS = {"data", "text_column", "label_column", "no_header", "format", "encoding", "words", "unknown"}
_RUN_ARGUMENTS = {"out", "class_names", "checkpoint_seconds", "profile"}


def train(
    data: Annotated[list[str], typer.Argument(metavar="DATA...", help=options.DATA_HELP)],
    out: options.ModelFolder,
    arch: Annotated[
        str | None,
        typer.Option(
            help="Texts: vote, lipslev, attention or words. Clips: spectrogram or waveform.",
            show_default="vote, or spectrogram",
        ),
    ] = None,
    recipe: Annotated[
        str | None, typer.Option(help="certified, or paper for LipsLev as published.", show_default="certified")
    ] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same model.")] = 0,
    class_names: options.ClassNames = None,
    validation: Annotated[
        str, typer.Option(metavar="SHARE|TABLE", help="The share of rows held out, up to 2,000, or your own table.")
    ] = "0.05",
    checkpoint_seconds: Annotated[float, typer.Option(help="The time between checkpoints.")] = CHECKPOINT_SECONDS,
    deletion: Annotated[
        float | None, typer.Option(help="Train for rs-del: delete characters with this chance.")
    ] = None,
    tokenizer: Annotated[Path | None, typer.Option(help="A Hugging Face tokenizer.json, for a model of words.")] = None,
    text_column: options.TextColumn = None,
    label_column: Annotated[str, options.in_panel("Tables", "The column of labels.")] = "label",
    no_header: options.NoHeader = False,
    format: options.Format = None,
    encoding: options.Encoding = None,
    epsilon: Annotated[float | None, options.in_panel("Speech", "The noise to train against.", default="0.005")] = None,
    domain: options.Domain = None,
    objective: Annotated[
        str | None, options.in_panel("Speech", "crown-ibp, mtl-ibp, ibp, pgd or plain.", default="crown-ibp")
    ] = None,
    seconds: Annotated[float | None, options.in_panel("Speech", "Pad or cut clips to this.", default="1")] = None,
    words: options.Words = None,
    unknown: options.Unknown = False,
    train_k: Annotated[float | None, _tuning("The edit budget that matters most.")] = None,
    epochs: Annotated[float | None, _tuning("Passes over the data.")] = None,
    batch_size: Annotated[int | None, _tuning("Texts or clips in a step.")] = None,
    learning_rate: Annotated[float | None, _tuning("The peak learning rate.")] = None,
    window: Annotated[int | None, _tuning("Characters in a vote's window or a LipsLev kernel.")] = None,
    p: Annotated[float | None, _tuning("LipsLev's norm: 1, 2 or inf.")] = None,
    depth: Annotated[int | None, _tuning("LipsLev's convolutions.")] = None,
    channels: Annotated[int | None, _tuning("The channels of LipsLev or of a speech network.")] = None,
    embedding: Annotated[int | None, _tuning("The embedding size of LipsLev or of attention.")] = None,
    profile: options.Profile = None,
) -> None:
    """Train a certifiable classifier. Run it again after an interruption, and it resumes."""
    arguments = dict(locals())
    chosen = options.given(arguments, *sorted(set(arguments) - _DATA_ARGUMENTS - _RUN_ARGUMENTS))
    from lipjax.api.sources import names_speech

    source = open_data(arguments, is_speech=names_speech(data[0]))
    try:
        chosen["validation"], own = float(validation), None
    except ValueError:
        own = open_data(arguments | {"data": [chosen.pop("validation")]}, names_speech(validation), split="validation")
    options.start_jax()
    from lipjax.api.trainer import Run

    with options.profiled(profile), noting_interrupts("The same command goes on from the last checkpoint"):
        model = Run(options.parse_class_names(class_names), out, checkpoint_seconds, progress=True).train(
            source, chosen, own
        )
    summary.show_validation(model)
    if cut := model.provenance.get("cut"):
        note(f"{cut:,} clips were cut to {model.length / model.sample_rate:g} s; --seconds sets the length")
    note(f"Saved the model in {out}")


def import_weights(
    weights: Annotated[Path, typer.Argument(metavar="WEIGHTS.npz", help="A LipsLev state dict from PyTorch.")],
    alphabet: Annotated[Path, typer.Option(help="A JSON file that maps each character to its embedding row.")],
    out: options.ModelFolder,
    p: Annotated[float, typer.Option(help="The norm that the weights were trained with: 1, 2 or inf.")] = 2,
    class_names: options.ClassNames = None,
) -> None:
    """Turn weights from the LipsLev authors' code into a model folder."""
    options.start_jax()
    lipjax.import_weights(weights, alphabet, p, options.parse_class_names(class_names)).save(out)
    note(f"Saved the model in {out}")


def free_changes(model: options.Model) -> None:
    """List the characters that a text model reads alike. Swapping them costs no edit."""
    loaded = lipjax.load(model)
    if not isinstance(loaded, lipjax.TextModel):
        raise lipjax.LipjaxError(f"{model}: is a speech model, and only text has free changes")
    summary.show_free_changes(loaded)
