"""The `verify` command."""

from collections import Counter
from typing import Any

import rich_click as click

import lipjax
from lipjax.cli import options
from lipjax.cli.options import given, option, panel
from lipjax.cli.terminal import note
from lipjax.reporting import plain


def _one(chosen: dict[str, Any]) -> None:
    chosen.pop("encoding", None)  # Only a list has one.
    result = lipjax.verify(progress=True, **chosen)
    if result.verdict == "error":
        raise lipjax.LipjaxError(result.detail)
    print(f"{result.verdict}\n" if chosen.get("out") else result.result_text(), end="")
    if result.detail:
        note(result.detail)


def _many(chosen: dict[str, Any]) -> None:
    def show(row: dict[str, Any]) -> None:
        line = f"{row['verdict']:8}{row['seconds']:7.2f} s  {row['network']}  {row['property']}  {row['detail'] or ''}"
        print(plain(line.rstrip()), flush=True)

    counts: Counter[str] = lipjax.run_instances(on_row=show, progress=True, **chosen).verdicts
    print(f"{counts.total():,} instances: " + ", ".join(f"{count:,} {name}" for name, count in counts.most_common()))
    if set(counts) == {"error"}:
        raise lipjax.LipjaxError(f"{chosen['instances']}: no instance could be run")


@click.command()
@click.argument("network", required=False, help="An ONNX file. It may be gzipped.")
@click.argument("property", required=False, help="A VNN-LIB file. It may be gzipped.")
@option("--instances", str, "A list of NETWORK,PROPERTY,SECONDS lines instead.")
@option("--out", str, "VNN-COMP's result file, or for --instances a .csv, .jsonl or .parquet table.")
@option("--timeout", float, "Seconds for an instance.", "the list's, or 60")
@option("--verifier", str, "lipjax, or your own abcrown, marabou or neuralsat.", "lipjax")
@option("--settings", str, "A YAML file of alpha-beta-CROWN's own, in place of those that lipjax gives it.")
@option("--attack/--no-attack", bool, "Look for witnesses by gradient descent too.", "on")
@option("--branch-on", str, "inputs, neurons, or auto for inputs where they are few.", "auto")
@options.force
@panel("Long runs", options.ENCODING, options.RESUME, options.PROFILE)
def verify(profile: str | None, **chosen: Any) -> None:
    """Decide a VNN-LIB property of an ONNX network: sat (with a witness), unsat, unknown or timeout."""
    chosen = given(chosen)
    files = chosen.keys() & {"network", "property", "instances"}
    if files not in ({"network", "property"}, {"instances"}):
        raise lipjax.LipjaxError("give either NET.onnx and PROPERTY.vnnlib, or --instances")
    if "network" in files and "resume" in chosen:
        raise lipjax.LipjaxError("--resume needs --instances and --out")
    options.start_jax()
    with options.profiled(profile):
        (_one if "network" in files else _many)(chosen)
