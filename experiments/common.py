"""Reading data, timing and printing, for every experiment."""

import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from statistics import median
from typing import Any

import jax
import numpy as np
import pyarrow.parquet as pq


def read_texts(path: Path, rows: int | None = None) -> tuple[list[str], np.ndarray]:
    table = pq.read_table(path)[:rows]
    return table["text"].to_pylist(), table["label"].to_numpy()


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    value = call()
    return time.perf_counter() - start, value


def side_by_side(calls: Mapping[str, Callable[[], Any]], repeats: int) -> dict[str, float]:
    """Median warm seconds. The calls take turns, so that a busy moment hits them all."""
    rounds = [{name: timed(call)[0] for name, call in calls.items()} for _ in range(repeats + 1)]
    return {name: median(times[name] for times in rounds[1:]) for name in calls}


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def print_machine() -> None:
    print(f"{platform.machine()}, {jax.devices()[0].device_kind}, JAX {jax.__version__}\n")


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    return np.format_float_positional(value, precision=3, fractional=False, trim="-")


def run_command(
    *arguments: object, cache: str, prefix: Sequence[str] = (), **environment: str
) -> tuple[float, float, str]:
    """The seconds, the peak memory in GB and the output of a `lipjax` command. Linux only."""
    line = [*prefix, sys.executable, "-m", "lipjax", *map(str, arguments)]
    variables, start = os.environ | {"XDG_CACHE_HOME": cache} | environment, time.perf_counter()
    with tempfile.TemporaryFile("w+") as complaints:
        with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=complaints, text=True, env=variables) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            complaints.seek(0)
            raise RuntimeError(complaints.read())
    return time.perf_counter() - start, usage.ru_maxrss / 2**20, output
