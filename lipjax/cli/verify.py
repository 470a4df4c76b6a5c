"""The `verify` command."""

from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

import lipjax
from lipjax.cli import options
from lipjax.cli.terminal import note
from lipjax.data.atomic import replacing, require_distinct
from lipjax.errors import LipjaxError
from lipjax.reporting.marking import plain


def _one(network: Path, unsafe: Path, out: Path | None, timeout: float | None, choices: dict[str, Any]) -> None:
    if out:
        require_distinct(out, network, unsafe)
    with replacing(out) if out else nullcontext() as file:
        result = lipjax.verify(network, unsafe, *([] if timeout is None else [timeout]), **choices)
        if result.verdict == "error":
            raise LipjaxError(result.detail)
        if file:
            file.write(result.result_text().encode())
    print(f"{result.verdict}\n" if out else result.result_text(), end="")
    if result.detail:
        note(result.detail)


def _many(listing: Path, out: Path | None, timeout: float | None, choices: dict[str, Any]) -> None:
    import pyarrow as pa

    from lipjax.data.results import require_result_path, writing_results

    if out:
        require_result_path(out, listing)
    names = ("network", "property", "verifier", "verdict", "seconds", "detail", "witness")
    schema = pa.schema([(name, pa.float64() if name == "seconds" else pa.string()) for name in names])
    outcomes, counts = lipjax.verify_instances(listing, timeout, **choices), Counter[str]()
    with writing_results(out) if out else nullcontext(lambda _: None) as append:
        for (network, unsafe, _), result in outcomes:
            row = (
                network,
                unsafe,
                choices["verifier"],
                result.verdict,
                round(result.seconds, 3),
                result.detail or None,
            )
            append(pa.table([[cell] for cell in (*row, result.witness_text())], schema=schema))
            counts[result.verdict] += 1
            print(
                plain(f"{result.verdict:8}{result.seconds:7.2f} s  {network}  {unsafe}  {result.detail}".rstrip()),
                flush=True,
            )
    print(
        f"{counts.total():,} instances: " + ", ".join(f"{count:,} {verdict}" for verdict, count in counts.most_common())
    )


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
    profile: options.Profile = None,
) -> None:
    """Decide a VNN-LIB property of an ONNX network: sat (with a witness), unsat, unknown or timeout."""
    choices = {"verifier": verifier, "attack": attack, "branch_on": branch_on}
    if (network, unsafe, instances).count(None) != (2 if instances else 1):
        raise LipjaxError("give either NET.onnx and PROPERTY.vnnlib, or --instances")
    options.start_jax()
    with options.profiled(profile):
        if instances:
            _many(instances, out, timeout, choices)
        elif network and unsafe:
            _one(network, unsafe, out, timeout, choices)
