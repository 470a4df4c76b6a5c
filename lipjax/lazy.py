"""Export names without importing their modules until they are used."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any


def exporter(package: str, homes: Mapping[str, Sequence[str]], packages: Sequence[str] = ()) -> Callable[[str], Any]:
    """A module's `__getattr__`. `homes` lists the names of each submodule, and `packages` are exported whole."""

    def find(name: str) -> Any:
        if name in packages:
            return import_module(f"{package}.{name}")
        for home, names in homes.items():
            if name in names:
                return getattr(import_module(f"{package}.{home}"), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
