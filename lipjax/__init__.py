"""Prove that a classifier's answer cannot be changed by k character edits, or by bounded noise.

Names are imported on first use, so importing the package does not import JAX.
"""

from typing import TYPE_CHECKING

from lipjax.lazy import exporter

__version__ = "0.2.0"

if TYPE_CHECKING:
    from lipjax import lipschitz, verifier
    from lipjax.api.attacks import attack
    from lipjax.api.audio_certificates import AudioResult
    from lipjax.api.audio_model import AudioModel, import_onnx
    from lipjax.api.certificates import certify
    from lipjax.api.exports import export
    from lipjax.api.kernels import lipschitz_constant, margin_bound
    from lipjax.api.model import load
    from lipjax.api.published import import_weights, paper_radius
    from lipjax.api.reports import report
    from lipjax.api.result import Result
    from lipjax.api.streams import stream
    from lipjax.api.text_model import TextModel
    from lipjax.api.trainer import train
    from lipjax.api.verification import Verification, verify, verify_instances
    from lipjax.audio.options import AudioOptions
    from lipjax.errors import LipjaxError
    from lipjax.runtime.profiling import inspect_kernel, profile
    from lipjax.text.options import TrainOptions

_HOMES = {
    "api.attacks": ("attack",),
    "api.certificates": ("certify",),
    "api.result": ("Result",),
    "api.kernels": ("lipschitz_constant", "margin_bound"),
    "api.audio_certificates": ("AudioResult",),
    "api.audio_model": ("AudioModel", "import_onnx"),
    "api.exports": ("export",),
    "api.model": ("load",),
    "api.reports": ("report",),
    "api.streams": ("stream",),
    "api.text_model": ("TextModel",),
    "audio.options": ("AudioOptions",),
    "runtime.profiling": ("inspect_kernel", "profile"),
    "api.published": ("import_weights", "paper_radius"),
    "api.trainer": ("train",),
    "api.verification": ("Verification", "verify", "verify_instances"),
    "errors": ("LipjaxError",),
    "text.options": ("TrainOptions",),
}

__all__ = [
    "AudioModel",
    "AudioOptions",
    "AudioResult",
    "LipjaxError",
    "Result",
    "TextModel",
    "TrainOptions",
    "Verification",
    "attack",
    "certify",
    "export",
    "import_onnx",
    "import_weights",
    "inspect_kernel",
    "lipschitz",
    "lipschitz_constant",
    "load",
    "margin_bound",
    "paper_radius",
    "profile",
    "report",
    "stream",
    "train",
    "verifier",
    "verify",
    "verify_instances",
]


__getattr__ = exporter(__name__, _HOMES, packages=("lipschitz", "verifier"))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
