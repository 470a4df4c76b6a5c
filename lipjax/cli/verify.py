"""The `verify` command."""

import re
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

import lipjax
from lipjax.cli import options
from lipjax.cli.progress import showing_progress
from lipjax.cli.terminal import note, noting_interrupts
from lipjax.data.atomic import replacing, require_replaceable, start_of
from lipjax.errors import LipjaxError
from lipjax.reporting.marking import plain


def _is_verdict(path: Path) -> bool:
    return bool(re.fullmatch(r"(unsat|unknown|timeout)\s*|sat\s+\(\(X_0 .*", start_of(path), re.DOTALL))


def _one(network: Path, unsafe: Path, out: Path | None, force: bool, choices: dict[str, Any]) -> None:
    if out:
        require_replaceable(out, _is_verdict, force, network, unsafe)
    with replacing(out) if out else nullcontext() as file, showing_progress(None):
        result = lipjax.verify(network, unsafe, **choices)
        if result.verdict == "error":
            raise LipjaxError(result.detail)
        if file:
            file.write(result.result_text().encode())
    print(f"{result.verdict}\n" if out else result.result_text(), end="")
    if result.detail:
        note(result.detail)


def _many(listing: Path, out: Path | None, force: bool, resume: bool, choices: dict[str, Any]) -> None:
    from lipjax.api.instance_runs import run_instances

    counts = Counter[str]()
    with showing_progress(None, "instances") as advance, noting_interrupts():

        def show(row: dict[str, Any]) -> None:
            counts[row["verdict"]] += 1
            line = (
                f"{row['verdict']:8}{row['seconds']:7.2f} s  {row['network']}  {row['property']}  {row['detail'] or ''}"
            )
            print(plain(line.rstrip()), flush=True)
            advance(1, 1)

        run_instances(listing, out, force, resume, show, choices)
    verdicts = ", ".join(f"{count:,} {verdict}" for verdict, count in counts.most_common())
    print(f"{counts.total():,} instances: {verdicts}")
    if set(counts) == {"error"}:
        raise LipjaxError(f"{listing}: no instance could be run")


def verify(
    network: Annotated[Path | None, typer.Argument(metavar="[NET.onnx]", help="It may be gzipped.")] = None,
    unsafe: Annotated[Path | None, typer.Argument(metavar="[PROPERTY.vnnlib]", help="It may be gzipped.")] = None,
    instances: Annotated[Path | None, typer.Option(help="A list of NETWORK,PROPERTY,SECONDS lines instead.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="VNN-COMP's result file, or for --instances a .csv, .jsonl or .parquet table.")
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(help="Seconds for an instance.", show_default="the list's, or 60")
    ] = None,
    verifier: Annotated[str, typer.Option(help="lipjax, or your own abcrown, marabou or neuralsat.")] = "lipjax",
    attack: Annotated[bool, typer.Option(help="Look for witnesses by gradient descent too.")] = True,
    branch_on: Annotated[str, typer.Option(help="inputs, neurons, or auto for inputs where they are few.")] = "auto",
    encoding: options.Encoding = None,
    force: options.Force = False,
    resume: options.Resume = False,
    profile: options.Profile = None,
) -> None:
    """Decide a VNN-LIB property of an ONNX network: sat (with a witness), unsat, unknown or timeout."""
    choices: dict[str, Any] = {"verifier": verifier, "attack": attack, "branch_on": branch_on} | (
        {} if timeout is None else {"timeout": timeout}
    )
    if resume and not (instances and out):
        raise LipjaxError("--resume needs --instances and --out")
    if (network, unsafe, instances).count(None) != (2 if instances else 1):
        raise LipjaxError("give either NET.onnx and PROPERTY.vnnlib, or --instances")
    options.start_jax()
    with options.profiled(profile):
        if instances:
            _many(instances, out, force, resume, choices | {"encoding": encoding})
        elif network and unsafe:
            _one(network, unsafe, out, force, choices)
