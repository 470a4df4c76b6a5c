"""The `lipjax` command, and how it reports a mistake."""

import gc
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

import lipjax
from lipjax.cli import classify, demo, models
from lipjax.cli.terminal import complain
from lipjax.errors import LipjaxError

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo.demo)
app.command()(models.train)
app.command("import")(models.import_weights)
app.command()(classify.predict)
app.command()(classify.certify)
app.command()(classify.attack)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"lipjax {lipjax.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Prove that a classifier's answer cannot be changed by k character edits."""


def run(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit status."""
    try:
        return app(list(arguments) or ["--help"], prog_name="lipjax", standalone_mode=False) or 0
    except LipjaxError as error:
        complain(str(error))
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except typer.TyperException as error:
        complain(f"{error.format_message()} See --help.")
        return 2
    return 1


def main() -> None:
    # Start-up is mostly imports. Rare collections speed them up, and none is needed at exit.
    gc.set_threshold(200_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
