"""Find a program and run it until a deadline, leaving no process behind."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lipjax.errors import LipjaxError

_TAIL_BYTES = 2**16
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception)\b")


class Ending(NamedTuple):
    timed_out: bool
    status: int  # Negative for a death by signal.
    cause: str  # One line on how it ended, for when that was a failure.


def find_program(name: str) -> str | None:
    """An absolute path, since the child starts elsewhere. Links stay: a virtual environment's Python is one."""
    found = shutil.which(os.path.expanduser(name))  # noqa: PTH111 (Path would turn ./name into a search of PATH)
    return str(Path(found).absolute()) if found else None


def find_script(title: str, variable: str, script: str) -> tuple[str, str]:
    """The interpreter and the main script of a verifier that is written in Python."""
    folder = os.environ.get(variable)
    if not folder or not (path := Path(folder).expanduser().absolute() / script).is_file():
        problem = f"is not in {folder!r}" if folder else "was not found"
        raise LipjaxError(
            f"{title} {problem}; set {variable} to the folder that holds its {script}, "
            f"and {variable}_PYTHON to the Python that has its dependencies"
        )
    wanted = os.environ.get(f"{variable}_PYTHON") or sys.executable
    if not (python := find_program(wanted)):
        raise LipjaxError(f"{wanted!r} is no program; set {variable}_PYTHON to the Python that runs {title}")
    return python, str(path)


def _last_lines(path: Path) -> list[str]:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        lines = file.read().decode(errors="replace").splitlines()
    return [line.strip() for line in lines if line.strip()]


def _cause(status: int, output: Path, errors: Path) -> str:
    if status < 0:
        how = f"died by signal {-status} ({signal.strsignal(-status)})"
    else:
        how = f"exited with status {status}" if status else "exited without a result"
    lines = _last_lines(errors) or _last_lines(output)
    # Advice and warnings often follow the exception that ended a Python program.
    lines = [line for line in lines if _EXCEPTION.match(line)] or lines
    return f"{how}: {''.join(filter(str.isprintable, lines[-1]))[:300]}" if lines else how


def run_child(command: list[str], output: Path, deadline: float) -> Ending:
    """Run in the folder of `output`, which takes the standard output. `deadline` is on the monotonic clock."""
    folder, errors = output.parent, output.with_suffix(".errors")
    # Files, not pipes: a pipe fills up, and stays open for as long as any grandchild lives.
    with output.open("wb") as stdout, errors.open("wb") as stderr:
        try:
            child = subprocess.Popen(
                command,
                cwd=folder,
                env={**os.environ, "TMPDIR": str(folder)},  # A killed program does not clean up after itself.
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        except OSError as error:
            return Ending(False, 127, f"could not be started: {error}")
        try:
            status = child.wait(max(0.0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            return Ending(True, -signal.SIGKILL, "")
        finally:
            # Also after a normal exit, which workers can outlive. macOS denies a signal to a group of zombies.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
    return Ending(False, status, _cause(status, output, errors))
