"""Prove that a classifier's answer cannot be changed by k character edits, or by bounded noise.

The names in `__init__.pyi` are imported on first use, so importing the package does not import JAX.
"""

from lazy_loader import attach_stub

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
# It needs an extra, which `import *` and tools that list the package must not.
__all__ = [name for name in __all__ if name != "TextClassifier"]
