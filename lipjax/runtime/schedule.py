"""Run a kernel over any number of rows at one compiled shape."""

import os
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class Schedule(NamedTuple):
    block_values: int
    """The working values of the rows that a kernel handles at once."""
    blocks_per_call: int
    slice_characters: int
    """The characters that one host thread takes at a time."""
    threads: int


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


# A CPU wants blocks that stay in cache, an accelerator one large block.
CPU = Schedule(block_values=2**17, blocks_per_call=32, slice_characters=2**20, threads=_cores())
ACCELERATOR = Schedule(block_values=2**26, blocks_per_call=1, slice_characters=2**24, threads=min(_cores(), 4))


def current_schedule() -> Schedule:
    """The one place where the backend matters."""
    return CPU if jax.default_backend() == "cpu" else ACCELERATOR


@partial(jax.jit, static_argnums=(0, 1, 2))
def _run_blocks(
    kernel: Callable[..., Any],
    options: tuple[tuple[str, Hashable], ...],
    block: int,
    shared: Any,
    rows: Sequence[jax.Array],
    n_blocks: int,
) -> Any:
    capacity = len(rows[0])
    if capacity == block:
        return kernel(shared, *rows, **dict(options))

    @jax.jit
    def run(start: jax.Array) -> Any:
        return kernel(shared, *(jax.lax.dynamic_slice_in_dim(x, start, block) for x in rows), **dict(options))

    def step(index: jax.Array, outputs: Any) -> Any:
        start = index * block
        return jax.tree.map(
            lambda whole, part: jax.lax.dynamic_update_slice_in_dim(whole, part, start, 0),
            outputs,
            run(start),
        )

    shapes = jax.eval_shape(run, n_blocks)
    blank = jax.tree.map(lambda part: jnp.zeros((capacity, *part.shape[1:]), part.dtype), shapes)
    # The trip count is data, so a call with few rows costs little and compiles nothing new.
    return jax.lax.fori_loop(0, n_blocks, step, blank)


_compiling = threading.Lock()
_compiled: set[Hashable] = set()


def _filled(rows: np.ndarray, capacity: int) -> np.ndarray:
    if len(rows) == capacity:
        return rows
    filled = np.zeros((capacity, *rows.shape[1:]), rows.dtype)
    filled[: len(rows)] = rows
    return filled


def map_rows(kernel: Callable[..., Any], shared: Any, *rows: np.ndarray, row_values: int, **options: Hashable) -> Any:
    """Return `kernel(shared, *rows, **options)` as NumPy arrays, computed block by block.

    The kernel treats rows independently and accepts rows of zeros. `row_values` is about how many values one
    row keeps live. Every row runs at the same shape, so float results do not depend on its neighbours.
    """
    schedule = current_schedule()
    block = 1 << max((schedule.block_values // row_values).bit_length() - 1, 0)
    capacity = block * schedule.blocks_per_call
    total = len(rows[0])
    static = (kernel, tuple(options.items()), block)
    signature = (*static, *(x.shape[1:] for x in rows))
    parts = []
    for start in range(0, max(total, 1), capacity):
        count = min(capacity, total - start)
        chunk = [_filled(x[start : start + count], capacity) for x in rows]
        # Threads that meet a new shape together would each compile it.
        with nullcontext() if signature in _compiled else _compiling:
            outputs = _run_blocks(*static, shared, chunk, -(-count // block))
            _compiled.add(signature)
        parts.append(jax.tree.map(lambda x, count=count: np.asarray(x)[:count], outputs))
    return jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="lipjax")


def map_threads(function: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
    """Map in order on the schedule's threads, so that host work overlaps with kernels. Do not nest it."""
    if len(items) < 2:
        return [function(item) for item in items]
    return list(_pool(current_schedule().threads).map(function, items))
