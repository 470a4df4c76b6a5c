"""The parts of the verifier: networks as graphs, ONNX and VNN-LIB files, and bounds over boxes.

`lipjax.verify` is the whole.
"""

from typing import TYPE_CHECKING

from lipjax.lazy import exporter

if TYPE_CHECKING:
    from lipjax.verifier.bounds.crown import crown_bounds
    from lipjax.verifier.bounds.intervals import interval_bounds
    from lipjax.verifier.bounds.lipschitz import lipschitz_bounds
    from lipjax.verifier.bounds.relaxation import optimised_crown_bounds
    from lipjax.verifier.graph import Builder, Graph
    from lipjax.verifier.onnx_files import read_onnx, to_onnx
    from lipjax.verifier.operators.dense import followed_by
    from lipjax.verifier.vnnlib import read_vnnlib

__all__ = [
    "Builder",
    "Graph",
    "crown_bounds",
    "followed_by",
    "interval_bounds",
    "lipschitz_bounds",
    "optimised_crown_bounds",
    "read_onnx",
    "read_vnnlib",
    "to_onnx",
]

__getattr__ = exporter(
    __name__,
    {
        "bounds.crown": ("crown_bounds",),
        "bounds.intervals": ("interval_bounds",),
        "bounds.lipschitz": ("lipschitz_bounds",),
        "bounds.relaxation": ("optimised_crown_bounds",),
        "graph": ("Builder", "Graph"),
        "onnx_files": ("read_onnx", "to_onnx"),
        "operators.dense": ("followed_by",),
        "vnnlib": ("read_vnnlib",),
    },
)
