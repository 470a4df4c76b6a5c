"""The commands that run a model over texts or clips."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from lipjax.cli import options, summary
from lipjax.cli.options import given, in_panel
from lipjax.cli.request import run_request
from lipjax.cli.requirements import UNMET, Requirement
from lipjax.cli.terminal import note
from lipjax.errors import LipjaxError


def _shared(
    model: options.Model,
    data: options.Data = None,
    out: options.ResultFile = None,
    text: options.Texts = None,
    bias: options.Bias = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    no_labels: options.NoLabels = False,
    no_header: options.NoHeader = False,
    format: options.Format = None,
    encoding: options.Encoding = None,
    force: options.Force = False,
    keep: options.Keep = None,
    words: options.Words = None,
    unknown: options.Unknown = False,
    split: options.Split = None,
    sample_rate: options.SampleRate = None,
    normalise: options.Normalise = True,
    class_names: options.OnnxClasses = None,
    resume: options.Resume = False,
    profile: options.Profile = None,
    distributed: options.Distributed = False,
    coordinator: options.Coordinator = None,
    processes: options.Processes = None,
    process_id: options.ProcessId = None,
    json: options.Json = False,
) -> None:
    """The arguments of all three commands."""


def _with_shared_arguments(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the shared arguments in place of a command's `**shared`."""
    *own, _ = inspect.signature(command).parameters.values()
    shared = list(inspect.signature(_shared).parameters.values())
    command.__signature__ = inspect.Signature([*shared[:4], *own, *shared[4:]])  # type: ignore[attr-defined]
    command.__annotations__ |= _shared.__annotations__
    return command


@_with_shared_arguments
def predict(**shared: Any) -> None:
    """Classify texts or clips."""
    from lipjax.data.clips import AUDIO_SUFFIXES

    are_clips = all(name.lower().endswith(AUDIO_SUFFIXES) for name in shared["data"] or [])
    if not (shared["out"] or shared["json"] or are_clips):
        raise LipjaxError("name a file for the predictions with --out")
    if outcome := run_request(shared, "predict", {}):
        summary.show_outcome(outcome, shared["json"])


@_with_shared_arguments
def certify(
    max_k: Annotated[
        int | None, typer.Option(help="The largest radius to prove.", show_default="8; 1 for ibp and brute-force")
    ] = None,
    method: Annotated[
        str | None,
        typer.Option(
            help="Texts: lipschitz (one pass), exact (with witnesses), ibp, brute-force or rs-del (statistical). "
            "Clips: branch-and-bound, or crown for no search.",
            show_default="lipschitz, or branch-and-bound",
        ),
    ] = None,
    epsilon: options.Epsilon = None,
    domain: options.Domain = None,
    delta: options.Delta = None,
    timeout: options.Timeout = None,
    find_epsilon: Annotated[
        bool, in_panel("Speech", "Also find each clip's largest certified epsilon.", "--find-epsilon")
    ] = False,
    work_limit: Annotated[
        float | None, in_panel("Searches", "Windows to score for a text.", default="1e8; brute-force 1e10")
    ] = None,
    deletion: Annotated[
        float | None, in_panel("rs-del", "The chance of deleting a character.", default="as trained, or 0.9")
    ] = None,
    samples: Annotated[int | None, in_panel("rs-del", "Noisy copies of each text.", default="4000")] = None,
    confidence: Annotated[
        float | None, in_panel("rs-del", "The level at which a radius holds.", default="0.95")
    ] = None,
    formula: Annotated[str | None, in_panel("rs-del", "cert-ed or rs-del.", default="cert-ed")] = None,
    seed: Annotated[int | None, in_panel("rs-del", "Mixed with each text to seed its noise.", default="0")] = None,
    require: options.Require = None,
    **shared: Any,
) -> None:
    """Prove how many character edits cannot change a text's prediction, or that noise cannot change a clip's."""
    own = dict(locals())
    chosen = given(own, *sorted(set(own) - {"require", "shared"}))
    requirements = [Requirement.parse(typed) for typed in require or []]
    if requirements and method == "rs-del":
        raise LipjaxError("--require counts proofs, and rs-del gives none; choose another method")

    def check(model: Any, budget: int) -> None:
        for requirement in requirements:
            requirement.require_fit(model, budget, epsilon)

    has_labels = not shared["no_labels"]
    if outcome := run_request(shared, "certify", chosen, check, needs_labels=has_labels and bool(requirements)):
        judged = [requirement.judge(outcome.model, outcome.tally, epsilon, has_labels) for requirement in requirements]
        summary.show_outcome(outcome, shared["json"], judged)
        unmet = [one for one in judged if not one["met"]]
        for one in unmet:
            found = f"{100 * one['found']:.4g} % of {one['rows']:,} rows" if one["rows"] else "no row has that label"
            note(f"lipjax: --require {one['require']} is not met: {found}")
        if unmet:
            raise typer.Exit(UNMET)


@_with_shared_arguments
def attack(
    max_k: Annotated[int | None, typer.Option(help="The most edits to make.", show_default="2")] = None,
    positions: Annotated[
        int | None, typer.Option(help="Places at which each step tries every character.", show_default="20")
    ] = None,
    characters: Annotated[
        str | None, typer.Option(help="What the attacker may type.", show_default="the model's alphabet")
    ] = None,
    epsilon: options.Epsilon = None,
    delta: options.Delta = None,
    timeout: options.Timeout = None,
    witnesses: Annotated[
        Path | None, in_panel("Speech", "The folder for the witnesses' WAV files.", default="OUT-witnesses")
    ] = None,
    **shared: Any,
) -> None:
    """Look for nearby inputs that are classified otherwise, with Charmer or PGD. Finding none proves nothing."""
    chosen = given(locals(), "max_k", "positions", "characters", "epsilon", "delta", "timeout", "witnesses")
    if outcome := run_request(shared, "attack", chosen):
        summary.show_outcome(outcome, shared["json"])
