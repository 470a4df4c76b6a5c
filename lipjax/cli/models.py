"""The commands that make, describe and export a model."""

from typing import Any

import rich_click as click

import lipjax
from lipjax.cli import options, summary
from lipjax.cli.options import DELTA, DOMAIN, EPSILON, MANY, Name, given, option, panel
from lipjax.cli.terminal import note


def _share_or_table(typed: str) -> float | str:
    try:
        return float(typed)
    except ValueError:
        return typed


@click.command()
@click.argument("data", nargs=-1, required=True, type=Name, help=options.DATA_HELP)
@options.model_folder
@option("--arch", str, "Texts: vote, lipslev, attention or words. Clips: spectrogram or waveform.", "the first")
@option(
    "--flag", str, "Make a filter for this class or label, which no added text can remove.", metavar="CLASS", **MANY
)
@option("--false-positives", float, "The share of other rows that a flag may be raised on.", "0.01")
@option("--unit", str, "What the radius counts edits of: character or word.", "character")
@option("--recipe", str, "certified, or paper for LipsLev as published.", "certified")
@option("--seed", int, "The same seed gives the same model.", "0")
@option("--validation", _share_or_table, "The share of rows held out, or your table.", "0.05", metavar="SHARE|TABLE")
@option("--deletion", float, "Train for rs-del: delete characters with this chance.")
@option("--tokenizer", str, "A Hugging Face tokenizer.json, for a model of words.")
@options.tables
@panel(
    "Speech",
    ("--epsilon", float, "The noise to train against.", "0.005"),
    DOMAIN,
    ("--objective", str, "crown-ibp, mtl-ibp, ibp, pgd or plain.", "crown-ibp"),
    ("--seconds", float, "Pad or cut clips to this.", "1"),
    *options.WORDS,
)
@panel(
    "Tuning (the recipe chooses what you leave out)",
    ("--train-k", float, "The edit budget that matters most."),
    ("--epochs", float, "Passes over the data."),
    ("--batch-size", int, "Texts or clips in a step."),
    ("--learning-rate", float, "The peak learning rate."),
    ("--window", int, "Characters in a vote's window or a LipsLev kernel."),
    ("--p", float, "LipsLev's norm: 1, 2 or inf."),
    ("--depth", int, "LipsLev's convolutions."),
    ("--channels", int, "The channels of LipsLev or of a speech network."),
    ("--embedding", int, "The embedding size of LipsLev or of attention."),
)
@panel("Long runs", ("--checkpoint-seconds", float, "The time between checkpoints.", "10"), options.PROFILE)
def train(data: tuple[Name, ...], profile: str | None, **chosen: Any) -> None:
    """Train a certifiable classifier. Run it again after an interruption, and it resumes."""
    options.start_jax()
    with options.profiled(profile):
        summary.show_validation(lipjax.train(data, progress=True, **given(chosen)))
    note(f"Saved the model in {chosen['out']}")


@click.command("import")
@click.argument("weights", help="A LipsLev state dict from PyTorch, as .npz.")
@option("--alphabet", str, "A JSON file that maps each character to its embedding row.", required=True)
@option("--p", float, "The norm that the weights were trained with: 1, 2 or inf.", "2")
@options.model_folder
def import_weights(out: str, **chosen: Any) -> None:
    """Turn weights from the LipsLev authors' code into a model folder."""
    options.start_jax()
    lipjax.import_weights(**given(chosen)).save(out)
    note(f"Saved the model in {out}")


@click.command()
@options.model
def free_changes(model: str) -> None:
    """List the characters that a text model reads alike. Swapping them costs no edit."""
    summary.show_free_changes(lipjax.load(model))


@click.command()
@options.model
@click.argument("clips", nargs=-1, type=Name, help="For a speech model, a folder of clips or single clips.")
@option("--out", str, "The .onnx file. For speech, a new folder for the network and the properties.", required=True)
@option("--max-k", int, "The largest radius that a text model gives.", "8")
@options.bias
@options.force
@panel("Speech", EPSILON, DOMAIN, DELTA, ("--timeout", float, "What instances.csv gives each instance.", "60"))
@options.clips
def export(model: str, clips: tuple[Name, ...], **chosen: Any) -> None:
    """Write a text model as one exact ONNX file, or a speech model and its claims as ONNX and VNN-LIB."""
    options.start_jax()
    loaded = options.open_model(model, clips, chosen := given(chosen | {"clips": clips}))
    note(f"Wrote {lipjax.export(loaded, progress=True, **chosen)}")
