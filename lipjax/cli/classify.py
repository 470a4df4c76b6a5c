"""The commands that run a model over texts."""

from functools import partial
from typing import Annotated, Any

import typer

import lipjax
from lipjax.cli import options, summary
from lipjax.cli.request import Request
from lipjax.errors import LipjaxError

# Rows between two updates of the progress line, for the methods that take milliseconds a row.
_SEARCH_STEP = 128


def _load(name: str) -> "lipjax.TextModel":
    options.start_jax()
    return lipjax.load(name)


def _for(panel: str, text: str, default: str) -> Any:
    return typer.Option(help=text, show_default=default, rich_help_panel=panel)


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
    loaded = _load(model)
    from lipjax.api.stream import prediction_columns

    tally = request.run(loaded, partial(prediction_columns, loaded), max_k=0)
    if tally.scored:
        print(f"Accuracy on {tally.scored:,} rows: {100 * tally.verified_accuracy()[0]:.1f} %")


def certify(
    model: options.Model,
    data: options.Data = None,
    out: options.ResultFile = None,
    text: options.Texts = None,
    max_k: Annotated[
        int | None, typer.Option(help="The largest radius to prove.", show_default="8; 1 for ibp and brute-force")
    ] = None,
    method: Annotated[
        str,
        typer.Option(help="lipschitz (one pass), exact (with witnesses), ibp, brute-force or rs-del (statistical)."),
    ] = "lipschitz",
    text_column: options.TextColumn = "text",
    label_column: options.LabelColumn = None,
    no_labels: options.NoLabels = False,
    work_limit: Annotated[
        float | None, _for("Searches", "Windows to score for a text.", "1e8; brute-force 1e10")
    ] = None,
    deletion: Annotated[
        float | None, _for("rs-del", "The chance of deleting a character.", "as trained, or 0.9")
    ] = None,
    samples: Annotated[int | None, _for("rs-del", "Noisy copies of each text.", "4000")] = None,
    confidence: Annotated[float | None, _for("rs-del", "The level at which each radius holds.", "0.95")] = None,
    formula: Annotated[str | None, _for("rs-del", "cert-ed or rs-del.", "cert-ed")] = None,
    seed: Annotated[int | None, _for("rs-del", "Mixed with each text to seed its noise.", "0")] = None,
) -> None:
    """Prove for each text how many character edits cannot change its prediction."""
    request = Request(data, text, out, text_column, label_column, no_labels)
    loaded = _load(model)
    from lipjax.api.certificates import METHODS, choose_budget
    from lipjax.api.stream import result_columns

    named = {"work_limit": work_limit, "deletion": deletion, "samples": samples, "confidence": confidence}
    given = {name: value for name, value in (named | {"formula": formula, "seed": seed}).items() if value is not None}
    budget = choose_budget(method, max_k)
    tally = request.run(
        loaded,
        lambda texts: result_columns(lipjax.certify(loaded, texts, budget, method, **given)),
        budget,
        step=None if method == "lipschitz" else _SEARCH_STEP,
    )
    if data and tally.rows:
        if method == "rs-del":
            from lipjax.text.baselines.rs_del import Smoothing

            summary.show_statistical(tally, confidence or Smoothing.confidence)
        else:
            summary.show_proved(tally, method, METHODS[method].finds_witnesses)


def attack(
    model: options.Model,
    data: options.Data = None,
    out: options.ResultFile = None,
    text: options.Texts = None,
    max_k: Annotated[int, typer.Option(help="The most edits to make.")] = 2,
    positions: Annotated[int, typer.Option(help="Places at which each step tries every character.")] = 20,
    characters: Annotated[
        str | None, typer.Option(help="What the attacker may type.", show_default="the model's alphabet")
    ] = None,
    text_column: options.TextColumn = "text",
    label_column: options.LabelColumn = None,
    no_labels: options.NoLabels = False,
) -> None:
    """Look for nearby texts that are classified otherwise, with Charmer. Finding none proves nothing."""
    request = Request(data, text, out, text_column, label_column, no_labels)
    loaded = _load(model)
    from lipjax.api.stream import result_columns

    search = partial(lipjax.attack, loaded, max_k=max_k, positions=positions, characters=characters)
    search([])  # Refuse bad options before anything is read.
    tally = request.run(loaded, lambda texts: result_columns(search(texts)), max_k, _SEARCH_STEP)
    if data and tally.rows:
        summary.show_attacked(tally)
