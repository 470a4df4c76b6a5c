"""Traces of whole runs, and what XLA makes of one kernel."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax

from lipjax.errors import LipjaxError


@contextmanager
def profile(folder: str | os.PathLike[str]) -> Iterator[Callable[[], None]]:
    """Write a trace of the block for XProf and for Perfetto, with lipjax's stages by name.

    Args:
        folder: Where the trace goes.

    Returns:
        A context manager. It yields a function that ends the trace early.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with profile(folder):
    ...         _ = jax.numpy.ones(3).sum()
    ...     any(Path(folder).rglob("*.xplane.pb"))
    True
    """
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise LipjaxError(
            f"{folder}: cannot be a folder for the trace ({error.strerror}); choose another name"
        ) from error
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # Every Python call would bury the stages, and slow them.
    with ExitStack() as tracing:
        tracing.enter_context(jax.profiler.trace(folder, create_perfetto_trace=True, profiler_options=options))
        yield tracing.close


class KernelReport(NamedTuple):
    hlo: str
    """After optimisation, for the backend at hand."""
    compile_seconds: float
    """Tracing included. It is short where JAX has the program already."""
    flops: float
    bytes_accessed: float
    """Both are XLA's estimates, which count a loop's body once."""
    memory_bytes: int
    """Arguments, outputs and temporaries."""


def inspect_kernel(function: Callable[..., Any], *arguments: Any) -> KernelReport:
    """Compile any pure function of pytrees, without running it.

    Args:
        function: Such as `margin_bound`, or a model.
        *arguments: What to compile it for.

    Returns:
        Its `hlo`, `compile_seconds`, `flops`, `bytes_accessed` and `memory_bytes`.

    >>> import lipjax
    >>> model = lipjax.load("news-lipslev")
    >>> report = inspect_kernel(lipjax.margin_bound, model, model.encode(["Oil prices rose."]), 1)
    >>> report.flops > 0 and report.hlo.startswith("HloModule")
    True
    """
    start = time.perf_counter()
    compiled = jax.jit(function).lower(*arguments).compile()
    seconds = time.perf_counter() - start
    cost: Any = compiled.cost_analysis() or {}
    memory: Any = compiled.memory_analysis()
    sizes = (getattr(memory, f"{part}_size_in_bytes", 0) for part in ("argument", "output", "temp"))
    return KernelReport(
        compiled.as_text() or "", seconds, cost.get("flops", 0), cost.get("bytes accessed", 0), sum(sizes)
    )
