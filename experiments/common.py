"""Reading data, timing and printing, for every experiment."""

import platform
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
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
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def print_machine() -> None:
    print(f"{platform.machine()}, {jax.devices()[0].device_kind}, JAX {jax.__version__}\n")


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    return np.format_float_positional(value, precision=3, fractional=False, trim="-")
