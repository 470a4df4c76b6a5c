"""The `lipjax` command, and how it reports a mistake."""

import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

import rich_click as click

import lipjax
from lipjax.cli import classify, demo, models, owned, verify
from lipjax.cli.terminal import note

# Threads that may still be inside a long step when the command has its answer.
_ABANDONED = ("lipjax-search", "lipjax-compiler", "lipjax-compute", "lipjax-read")
_COMMANDS = [demo.demo, models.train, models.import_weights, models.free_changes, classify.predict, classify.certify]
_COMMANDS += [classify.attack, owned.explain, owned.sway, models.export, verify.verify, classify.report]


@click.group(commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(lipjax.__version__, message="%(prog)s %(version)s")
def app() -> None:
    """Prove that a classifier's answer cannot be changed by k character edits, or by bounded noise."""


def run(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit status."""
    logger, status = logging.getLogger("lipjax"), 1
    logger.addHandler(notes := logging.StreamHandler())
    try:
        return app(list(arguments) or ["--help"], prog_name="lipjax", standalone_mode=False) or 0
    except lipjax.LipjaxError as error:
        message = f"error: {error}"
    except OSError as error:
        message = f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}"
    except click.ClickException as error:
        message, status = f"error: {error.format_message()} See --help.", 2
    except click.Abort as error:
        message, status = f"interrupted. {error.__cause__ or error.__context__ or ''}".strip(), 130
    finally:
        logger.removeHandler(notes)
    note(f"lipjax: {message}")
    return status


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
