"""Run a kernel over any number of rows at one compiled shape."""

import os
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

ROWS = "rows"
PART_SECONDS = 2.0

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class Schedule(NamedTuple):
    block_values: int
    """The working values of the rows that a kernel handles at once."""
    blocks_per_call: int
    slice_characters: int
    """The characters that one host thread takes at a time."""
    threads: int
    profiled_rows: int
    """How many rows a trace can hold. On a CPU it records every operation of every loop."""


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


# A CPU wants blocks that stay in cache, an accelerator one large block.
CPU = Schedule(block_values=2**17, blocks_per_call=32, slice_characters=2**20, threads=_cores(), profiled_rows=2**13)
ACCELERATOR = Schedule(
    block_values=2**26, blocks_per_call=1, slice_characters=2**24, threads=min(_cores(), 4), profiled_rows=2**20
)


def current_schedule() -> Schedule:
    """The one place where the backend matters."""
    return CPU if jax.default_backend() == "cpu" else ACCELERATOR


@cache
def local_mesh() -> Mesh:
    """This process's devices along the one axis ROWS."""
    return Mesh(np.array(jax.local_devices()), (ROWS,))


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


@partial(jax.jit, static_argnums=(0, 1, 2))
def _run_on_devices(kernel: Callable[..., Any], options: Any, block: int, shared: Any, rows: Any, n_blocks: Any) -> Any:
    """Each device runs the one-device program on its own rows, so results do not depend on how many there are."""
    run, mesh = partial(_run_blocks, kernel, options, block), local_mesh()
    if mesh.size == 1:
        return run(shared, rows, n_blocks)
    leaves, structure = jax.tree.flatten(shared)

    # Arrays of size 0 crash the partitioner of JAX 0.11, so they are made again inside.
    def on_device(present: list[Any], rows: Any, n_blocks: Any) -> Any:
        whole = [
            np.zeros(old.shape, old.dtype) if new is None else new for old, new in zip(leaves, present, strict=True)
        ]
        return run(jax.tree.unflatten(structure, whole), rows, n_blocks)

    sharded = jax.shard_map(on_device, mesh=mesh, in_specs=(P(), P(ROWS), P()), out_specs=P(ROWS), check_vma=False)
    return sharded([leaf if leaf.size else None for leaf in leaves], rows, n_blocks)


_compiling = threading.Lock()
_compiled: set[Hashable] = set()


def _dealt(rows: np.ndarray, n_devices: int, each: int, capacity: int) -> np.ndarray:
    """`each` rows for each device in turn, filled up with zeros to its capacity."""
    if len(rows) == n_devices * capacity:
        return rows
    filled = np.zeros((n_devices, capacity, *rows.shape[1:]), rows.dtype)
    for device, own in enumerate(filled):
        part = rows[device * each : (device + 1) * each]
        own[: len(part)] = part
    return filled.reshape(-1, *rows.shape[1:])


def _gathered(values: Any, n_devices: int, each: int, count: int) -> np.ndarray:
    by_device = np.asarray(values).reshape(n_devices, len(values) // n_devices, *values.shape[1:])
    return by_device[:, :each].reshape(n_devices * each, *values.shape[1:])[:count]


@partial(jax.profiler.annotate_function, name="kernel")
def map_rows(kernel: Callable[..., Any], shared: Any, *rows: np.ndarray, row_values: int, **options: Hashable) -> Any:
    """Return `kernel(shared, *rows, **options)` as NumPy arrays, computed block by block on all devices.

    The kernel treats rows independently and accepts rows of zeros. `row_values` is about how many values one
    row keeps live. Every row runs at the same shape, so float results do not depend on its neighbours.
    """
    schedule = current_schedule()
    block = 1 << max((schedule.block_values // row_values).bit_length() - 1, 0)
    capacity = block * schedule.blocks_per_call
    total, n_devices = len(rows[0]), local_mesh().size
    static = (kernel, tuple(options.items()), block)
    signature = (*static, *(x.shape[1:] for x in rows))
    parts = []
    for start in range(0, max(total, 1), n_devices * capacity):
        count = min(n_devices * capacity, total - start)
        n_blocks = -(-count // (n_devices * block))
        chunk = [_dealt(x[start : start + count], n_devices, n_blocks * block, capacity) for x in rows]
        # Threads that meet a new shape together would each compile it.
        with nullcontext() if signature in _compiled else _compiling:
            outputs = _run_on_devices(*static, shared, chunk, n_blocks)
            _compiled.add(signature)
        parts.append(jax.tree.map(partial(_gathered, n_devices=n_devices, each=n_blocks * block, count=count), outputs))
    return jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="lipjax")


def map_threads(function: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
    """Map in order on the schedule's threads, so that host work overlaps with kernels. Do not nest it."""
    if len(items) < 2:
        return [function(item) for item in items]
    return list(_pool(current_schedule().threads).map(function, items))


def growing_parts(count: int, first: int) -> Iterator[slice]:
    """Consecutive slices, and at least one, for work of unknown speed. They grow while the caller is quick."""
    end, size = 0, first
    while True:
        since = time.monotonic()
        yield slice(end, end := min(end + size, count))
        if end == count:
            return
        size *= 4 if time.monotonic() - since < PART_SECONDS / 4 else 1


def map_in_parts(
    function: Callable[[int], Outcome], count: int, threaded: bool
) -> Iterator[tuple[slice, list[Outcome]]]:
    """Call a slow function for each row, and hand over the finished rows in order every few seconds, at least once."""
    if threaded and count > 1:
        futures, start = [_pool(current_schedule().threads).submit(function, row) for row in range(count)], 0
        try:
            while start < count:
                wait(futures[start:], PART_SECONDS)
                end = next((row for row in range(start + 1, count) if not futures[row].done()), count)
                yield slice(start, end), [future.result() for future in futures[start:end]]
                start = end
        finally:
            for future in futures:
                future.cancel()
        return
    outcomes, since = [], time.monotonic()
    for row in range(count):
        outcomes.append(function(row))
        if time.monotonic() - since > PART_SECONDS and row + 1 < count:
            yield slice(row + 1 - len(outcomes), row + 1), outcomes
            outcomes, since = [], time.monotonic()
    yield slice(count - len(outcomes), count), outcomes
