"""Keep what is costly to derive: compiled programs on disk, and a model's constants in memory."""

import glob
import os
import re
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import jax

Module = TypeVar("Module")
Derived = TypeVar("Derived")

MAX_CACHE_BYTES = 2**29
_DAMAGED = r"Error reading persistent compilation cache entry for '(.+?)'"


def _trim(folder: Path) -> None:
    """Drop the entries that were used longest ago. JAX's own limit stops all writing once a kill has torn an entry."""
    entries = [(entry.stat(), entry.path) for entry in os.scandir(folder) if entry.name.endswith("-cache")]
    room = MAX_CACHE_BYTES
    for status, path in sorted(entries, key=lambda entry: -max(entry[0].st_atime, entry[0].st_mtime)):
        if (room := room - status.st_size) < 0:
            Path(path).unlink(missing_ok=True)


def _heal(folder: Path) -> None:
    """JAX only warns of an entry that it cannot read, and never replaces it. It compiles again once we return."""
    show = warnings.showwarning

    def delete_or_show(message: Warning | str, *more: Any, **named: Any) -> None:
        if not (damaged := re.match(_DAMAGED, str(message))):
            show(message, *more, **named)
            return
        with suppress(OSError):
            for entry in folder.glob(f"{glob.escape(damaged[1])}-*-cache"):
                entry.unlink(missing_ok=True)

    warnings.filterwarnings("always", _DAMAGED)
    warnings.showwarning = delete_or_show


def enable_compilation_cache() -> None:
    """Turn on JAX's persistent cache. It is a global setting, so only the command calls this unasked.

    Programs go to `lipjax` under `$XDG_CACHE_HOME` or `~/.cache`, or to `$JAX_COMPILATION_CACHE_DIR`.

    Returns:
        Nothing.

    >>> import subprocess, sys
    >>> subprocess.run([sys.executable, "-c", "import lipjax; lipjax.enable_compilation_cache()"]).returncode
    0
    """
    own = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lipjax"
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        try:
            own.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError:
            return  # A read-only home costs only compile time.
        with suppress(OSError):  # Another process may be trimming too.
            _trim(own)
        jax.config.update("jax_compilation_cache_dir", str(own))
    _heal(Path(os.environ.get("JAX_COMPILATION_CACHE_DIR", own)))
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
