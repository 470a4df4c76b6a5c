"""The `report` command."""

from pathlib import Path
from typing import Annotated

import typer

import lipjax
from lipjax.cli import options
from lipjax.cli.terminal import note


def report(
    results: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Results of certify, attack or verify.")],
    out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("report.html"),
    encoding: options.Encoding = None,
    force: options.Force = False,
) -> None:
    """Set result files side by side on one self-contained page."""
    lipjax.report(results, out, encoding=encoding, force=force)
    note(f"Wrote {out}")
