"""Keep what is costly to derive: compiled programs on disk, and a model's constants in memory."""

import os
import threading
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import jax

Module = TypeVar("Module")
Derived = TypeVar("Derived")


def enable_compilation_cache() -> None:
    """Turn on JAX's persistent cache. It is a global setting, so only the command calls this."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lipjax"
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError:
            return  # A read-only home costs only compile time.
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _concrete(tree: Any) -> bool:
    return all(isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(tree))


def per_weights(derive: Callable[[Module], Derived]) -> Callable[[Module], Derived]:
    """Remember `derive(module)` for as long as the module holds the very same immutable arrays."""
    known: WeakKeyDictionary[Any, tuple[Any, list[Any], Derived]] = WeakKeyDictionary()
    lock = threading.Lock()

    @wraps(derive)
    def remembered(module: Module) -> Derived:
        leaves, structure = jax.tree.flatten(module)
        # The entry keeps the leaves alive, so their ids cannot be reused.
        key = (structure, *map(id, leaves))
        with lock:
            if module in known and known[module][0] == key:
                return known[module][2]
            value = derive(module)
            if _concrete((leaves, value)):
                known[module] = (key, leaves, value)
            return value

    return remembered
