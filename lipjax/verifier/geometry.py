"""The shapes of tensors, and the windows that slide over them."""

import math
from typing import NamedTuple

import numpy as np

Shape = tuple[int, ...]


class Window(NamedTuple):
    """One entry for each spatial axis. Padding may be negative."""

    kernel: Shape
    stride: Shape
    dilation: Shape
    before: Shape
    after: Shape

    @classmethod
    def plain(cls, kernel: Shape, stride: Shape | None = None, padding: Shape | None = None) -> "Window":
        ones, padding = (1,) * len(kernel), padding or (0,) * len(kernel)
        return cls(tuple(kernel), tuple(stride or ones), ones, tuple(padding), tuple(padding))

    @property
    def reach(self) -> np.ndarray:
        return (np.array(self.kernel, int) - 1) * self.dilation + 1

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def overlap(self) -> int:
        """The most windows that hold one position."""
        return int(np.prod(np.minimum(-(-self.reach // self.stride), self.kernel)))

    def positions(self, spatial: Shape) -> Shape:
        return tuple(((np.array(spatial) + self.before + self.after - self.reach) // self.stride + 1).tolist())

    def unpadded(self) -> "Window":
        return self._replace(before=(0,) * len(self.kernel), after=(0,) * len(self.kernel))

    def onnx_attributes(self) -> dict[str, list[int]]:
        attributes = {"kernel_shape": self.kernel, "strides": self.stride, "pads": self.before + self.after}
        attributes |= {"dilations": self.dilation} if max(self.dilation) > 1 else {}
        return {name: list(values) for name, values in attributes.items()}


def pointwise(shape: Shape) -> Window | None:
    return Window.plain((1,) * (len(shape) - 2)) if len(shape) > 2 else None
