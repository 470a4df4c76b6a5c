"""Marabou's executable, as maraboupy installs it or as built from source."""

import os
import re

from lipjax.errors import LipjaxError
from lipjax.verifier.external.answers import Answer, failure, read_answer
from lipjax.verifier.external.jobs import ExternalJob
from lipjax.verifier.external.process import find_program, run_child

TITLE = "Marabou"
_INPUT = re.compile(r"^\s*x(\d+) = (\S+)", re.MULTILINE)


def locate() -> str:
    wanted = os.environ.get("LIPJAX_MARABOU") or "Marabou"
    if not (program := find_program(wanted)):
        raise LipjaxError(
            f"Marabou was not found as {wanted!r}; run `pip install maraboupy`, or set LIPJAX_MARABOU to its executable"
        )
    return program


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def verify(job: ExternalJob) -> Answer:
    if any(window.operator == "Conv" and len(window.kernel) != 2 for window in job.windows):
        return failure(TITLE, "was not run: it can give a wrong unsat on Conv1d, so every convolution must be 2-D")
    summary, output = job.folder / "summary.txt", job.folder / "output.log"
    command = [locate(), str(job.network), str(job.property), "--timeout", str(job.seconds_left())]
    command += ["--verbosity", "0", "--summary-file", str(summary)]
    # The others use every core unasked. Its other parallel mode, --poi, dies by signal on a sat instance.
    if (cores := _cores()) > 1:
        command += ["--snc", "--num-workers", str(cores)]
    return read_answer(TITLE, run_child(command, output, job.deadline), summary, output, _INPUT)
