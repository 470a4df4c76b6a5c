"""Compile a function only once running it without compilation has cost about as much.

XLA takes seconds to compile a bound that then runs in milliseconds, and most properties need only a few calls.
"""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, wraps
from typing import Any

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from lipjax.runtime.deadline import compiling, has_time_to_compile
from lipjax.runtime.interpreter import Program
from lipjax.runtime.schedule import CPU

# In units of the time that tracing took. Compiling takes about ten, which only a spare core can hide.
_HAS_SPARE_CORE = CPU.threads > 1
PATIENCE = 1.5 if _HAS_SPARE_CORE else 8
# Twice what XLA takes to compile one. Without a spare core the caller waits, and needs as long again to gain from it.
_SECONDS_FOR_A_STEP = 0.007
_MOST_SHAPES = 16
_compiler = ThreadPoolExecutor(1, thread_name_prefix="lipjax-compiler")


class _Specialised:
    """A function at one signature."""

    def __init__(self, jitted: Any, arguments: tuple[Any, ...]) -> None:
        start = time.perf_counter()
        self._traced = jitted.trace(*arguments)
        self._program, self._structure = Program(self._traced.jaxpr), jax.tree.structure(self._traced.out_info)
        self._patience = PATIENCE * (time.perf_counter() - start)
        self._last_used, self._price = start, _SECONDS_FOR_A_STEP * len(self._program)
        self._compiled: Future[Any] | None = None

    def _compile(self) -> Any:
        # The caller may have moved on while another program was being compiled.
        return self._traced.lower().compile() if time.perf_counter() - self._last_used < 1 else None

    def __call__(self, arguments: tuple[Any, ...], leaves: list[np.ndarray]) -> Any:
        self._last_used = start = time.perf_counter()
        if (compiled := self._compiled) and (compiled.done() or not _HAS_SPARE_CORE):
            with compiling():
                program = compiled.result()
            if program:
                return jax.tree.map(np.asarray, program(*arguments))
            self._compiled = None
        if self._compiled is None and self._patience <= 0 and (_HAS_SPARE_CORE or has_time_to_compile(self._price)):
            self._compiled = _compiler.submit(self._compile)
        with np.errstate(all="ignore"):
            outputs = self._program(*leaves)
        self._last_used = time.perf_counter()
        self._patience -= self._last_used - start
        return jax.tree.unflatten(self._structure, outputs)


class _SharedLimit:
    """The limit is the whole process's, so the first user sets it and the last one lifts it."""

    def __init__(self) -> None:
        self._lock, self._users, self._limit = threading.Lock(), 0, ExitStack()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.close()


single_threaded_products = _SharedLimit().held
"""Wrap work that interprets on several threads or beside the compiler, where BLAS's own threads would only spin."""


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def tiered(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `jax.jit` for a function of pytrees of arrays, but for the host: it returns NumPy arrays."""
    jitted = jax.jit(function)
    known: OrderedDict[Any, _Specialised] = OrderedDict()
    lock = threading.Lock()

    @wraps(function)
    def call(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        leaves = [np.asarray(leaf, jax.dtypes.canonicalize_dtype(np.asarray(leaf).dtype)) for leaf in leaves]
        arguments = jax.tree.unflatten(structure, leaves)
        signature = (structure, *((leaf.shape, leaf.dtype) for leaf in leaves))
        with compiling(), lock:
            specialised = known[signature] = known.get(signature) or _Specialised(jitted, arguments)
            known.move_to_end(signature)
            if len(known) > _MOST_SHAPES:
                known.popitem(last=False)
        return specialised(arguments, leaves)

    return call
