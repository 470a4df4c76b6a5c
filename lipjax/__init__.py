"""Prove that a classifier's answer cannot be changed by k character edits.

Names are imported on first use, so importing the package does not import JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from lipjax import lipschitz
    from lipjax.api.attacks import attack
    from lipjax.api.certificates import certify
    from lipjax.api.kernels import lipschitz_constant, margin_bound
    from lipjax.api.model import TextModel, load
    from lipjax.api.published import import_weights, paper_radius
    from lipjax.api.result import Result
    from lipjax.api.trainer import train
    from lipjax.errors import LipjaxError
    from lipjax.text.options import TrainOptions

_HOMES = {
    "api.attacks": ("attack",),
    "api.certificates": ("certify",),
    "api.result": ("Result",),
    "api.kernels": ("lipschitz_constant", "margin_bound"),
    "api.model": ("TextModel", "load"),
    "api.published": ("import_weights", "paper_radius"),
    "api.trainer": ("train",),
    "errors": ("LipjaxError",),
    "text.options": ("TrainOptions",),
}

__all__ = [
    "LipjaxError",
    "Result",
    "TextModel",
    "TrainOptions",
    "attack",
    "certify",
    "import_weights",
    "lipschitz",
    "lipschitz_constant",
    "load",
    "margin_bound",
    "paper_radius",
    "train",
]


def __getattr__(name: str) -> Any:
    if name == "lipschitz":
        return import_module("lipjax.lipschitz")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"lipjax.{home}"), name)
    raise AttributeError(f"module 'lipjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
