"""The commands that make a model folder."""

from pathlib import Path
from typing import Annotated

import typer

import lipjax
from lipjax.cli import options, summary
from lipjax.cli.terminal import note
from lipjax.errors import LipjaxError


def _tuning(text: str) -> typer.models.OptionInfo:
    return typer.Option(help=text, rich_help_panel="Tuning (the recipe chooses what you leave out)")


def train(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A .csv, .tsv, .jsonl or .parquet table with labels.")],
    out: options.ModelFolder,
    arch: Annotated[str, typer.Option(help="vote or lipslev.")] = "vote",
    recipe: Annotated[str, typer.Option(help="certified, or paper for LipsLev as published.")] = "certified",
    seed: Annotated[int, typer.Option(help="The same seed gives the same model.")] = 0,
    text_column: options.TextColumn = "text",
    label_column: Annotated[str, typer.Option(help="The column of labels.")] = "label",
    class_names: options.ClassNames = None,
    validation: Annotated[float, typer.Option(help="The share of rows held out, up to 2,000 rows.")] = 0.05,
    checkpoint_seconds: Annotated[float, typer.Option(help="The time between checkpoints.")] = 20,
    deletion: Annotated[
        float | None, typer.Option(help="Train for rs-del: delete characters with this chance.")
    ] = None,
    train_k: Annotated[float | None, _tuning("The edit budget that matters most.")] = None,
    epochs: Annotated[float | None, _tuning("Passes over the data.")] = None,
    batch_size: Annotated[int | None, _tuning("Texts in a step.")] = None,
    learning_rate: Annotated[float | None, _tuning("The peak learning rate.")] = None,
    window: Annotated[int | None, _tuning("Characters in a vote's window or a LipsLev kernel.")] = None,
    p: Annotated[float | None, _tuning("LipsLev's norm: 1, 2 or inf.")] = None,
    depth: Annotated[int | None, _tuning("LipsLev's convolutions.")] = None,
    channels: Annotated[int | None, _tuning("LipsLev's channels.")] = None,
    embedding: Annotated[int | None, _tuning("LipsLev's embedding size.")] = None,
) -> None:
    """Train a certifiable classifier. Run it again after an interruption, and it resumes."""
    from lipjax.data.columns import Columns
    from lipjax.data.labels import distinct
    from lipjax.data.tables import read_labelled

    texts, labels = read_labelled(data, Columns(text_column, label_column, label_required=True), note)
    try:
        distinct(labels or [])
    except LipjaxError as error:
        raise LipjaxError(f"{data}: {error}") from error
    options.start_jax()
    model = lipjax.train(
        texts,
        labels or [],
        class_names=options.parse_class_names(class_names),
        out=out,
        checkpoint_seconds=checkpoint_seconds,
        progress=True,
        arch=arch,
        recipe=recipe,
        seed=seed,
        validation=validation,
        deletion=deletion,
        train_k=train_k,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        window=window,
        p=p,
        depth=depth,
        channels=channels,
        embedding=embedding,
    )
    if held_out := model.provenance.get("validation"):
        title = f"{held_out['rows']:,} validation rows"
        summary.show_by_budget(title, {"verified accuracy": held_out["verified_accuracy"]})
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
