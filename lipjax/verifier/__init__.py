"""The parts of the verifier: networks as graphs, ONNX and VNN-LIB files, and bounds over boxes.

`lipjax.verify` is the whole.
"""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
