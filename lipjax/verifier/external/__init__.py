"""Run the user's own alpha-beta-CROWN, Marabou or NeuralSAT in a child process. Nothing here imports JAX."""

import math
import os
import tempfile
import time
from pathlib import Path

from lipjax.errors import LipjaxError
from lipjax.keywords import PathLike
from lipjax.verifier.external import abcrown, marabou, neuralsat
from lipjax.verifier.external.answers import Answer
from lipjax.verifier.external.jobs import prepare

__all__ = ["NAMES", "Answer", "require_installed", "run_external"]

NAMES = ("abcrown", "marabou", "neuralsat")
_PEERS = dict(zip(NAMES, (abcrown, marabou, neuralsat), strict=True))


def require_installed(name: str) -> None:
    """Refuse a verifier that cannot be found, and say how to point at it. Nothing is started."""
    if name not in NAMES:
        raise LipjaxError(f"there is no verifier {name!r}; choose from {', '.join(NAMES)}")
    if os.name != "posix":
        raise LipjaxError(f"{name} can be run only on Linux and macOS; on Windows, use WSL")
    _PEERS[name].locate()


def run_external(name: str, network: Path, property: Path, timeout: float, settings: PathLike | None = None) -> Answer:
    """What the verifier says within `timeout` seconds of wall time, its start-up included.

    A failure of the verifier is the verdict `error`. A missing installation or an unreadable file raises.
    """
    require_installed(name)
    if not 0 < timeout < math.inf:
        raise LipjaxError(f"the timeout must be a positive number of seconds, not {timeout}")
    deadline = time.monotonic() + timeout
    with tempfile.TemporaryDirectory(prefix="lipjax-", ignore_cleanup_errors=True) as folder:
        job = prepare(Path(folder).absolute(), network, property, deadline)
        return _PEERS[name].verify(job) if settings is None else abcrown.verify_with(job, Path(settings).absolute())
