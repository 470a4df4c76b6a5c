"""The `lipjax` command, and how it reports a mistake."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

import typer

import lipjax
from lipjax.cli import classify, demo, export, models, report, verify
from lipjax.cli.terminal import complain
from lipjax.errors import LipjaxError

# Threads that may still be inside a long step when the command has its answer.
_ABANDONED = ("lipjax-search", "lipjax-compiler", "lipjax-compute", "lipjax-read")

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo.demo)
app.command()(models.train)
app.command("import")(models.import_weights)
app.command()(models.free_changes)
app.command()(classify.predict)
app.command()(classify.certify)
app.command()(classify.attack)
app.command()(export.export)
app.command()(verify.verify)
app.command()(report.report)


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
    """Prove that a classifier's answer cannot be changed by k character edits, or by bounded noise."""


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
    # Start-up is mostly imports, which rare collections speed up.
    gc.set_threshold(200_000)
    # Unwinding removes half-written files and stops any other verifier that is running.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = run(sys.argv[1:])
    with suppress(BrokenPipeError):
        sys.stdout.flush()
    if any(thread.name.startswith(_ABANDONED) for thread in threading.enumerate()):
        os._exit(status)  # Every result is written, and nothing waits for that step or that program.
    gc.freeze()
    sys.exit(status)
