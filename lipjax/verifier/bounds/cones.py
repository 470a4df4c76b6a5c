"""The patch of each earlier tensor that one position of a convolutional tensor depends on.

Coefficients that are kept as such patches cost what the convolutions cost, not what their matrices would.
"""

import math
from typing import NamedTuple

import numpy as np

from lipjax.verifier.geometry import Shape, Window, pointwise
from lipjax.verifier.graph import Affine, Graph
from lipjax.verifier.operators.activations import Activation
from lipjax.verifier.operators.arithmetic import Scale
from lipjax.verifier.operators.moves import Reshape, Take, Transpose


class Patch(NamedTuple):
    """For the target's position p it covers `size` places from p * stride + start."""

    start: np.ndarray
    size: np.ndarray
    stride: np.ndarray

    def before(self, window: Window) -> "Patch":
        """The patch of a sliding operator's input that this patch of its output reads."""
        stride = np.array(window.stride)
        return Patch(self.start * stride - window.before, (self.size - 1) * stride + window.reach, self.stride * stride)

    def joined(self, other: "Patch") -> "Patch":
        start = np.minimum(self.start, other.start)
        return Patch(start, np.maximum(self.start + self.size, other.start + other.size) - start, self.stride)

    def as_window(self, spatial: Shape, positions: Shape) -> Window:
        after = (np.array(positions) - 1) * self.stride + self.start + self.size - spatial
        parts = (self.size, self.stride, np.ones_like(after), -self.start, after)
        return Window(*(tuple(part.tolist()) for part in parts))


def is_box(graph: Graph, number: int) -> bool:
    """Whether a tensor's values range over a box, so that nothing is lost by ending a bound there."""
    while number:
        operator, (source, *_) = graph.nodes[number - 1]
        shapes = graph.shapes[number], graph.shapes[source]
        if not (isinstance(operator, Scale | Reshape | Transpose | Take) and operator.fan_out(None, *shapes) == 1):
            return False
        number = source
    return True


def window_of(graph: Graph, number: int) -> Window | None:
    (operator, inputs), weight = graph.nodes[number - 1], graph.weights[number - 1].weight
    if isinstance(operator, Affine):
        return operator.window(weight, *(graph.shapes[source] for source in inputs))
    return pointwise(graph.shapes[number]) if isinstance(operator, Activation) else None


def cone_of(graph: Graph, target: int) -> dict[int, Patch] | None:
    """The patch of each tensor that `target` reads, or None where whole tensors serve as well."""
    shape = graph.shapes[target]
    if len(shape) < 3 or shape[0] != 1:
        return None
    ones = np.ones(len(shape) - 2, int)
    cone = {target: Patch(0 * ones, ones, ones)}
    for number in range(target, 0, -1):
        if number not in cone or is_box(graph, number):
            continue
        if (window := window_of(graph, number)) is None:
            return None
        patch = cone[number].before(window)
        for source in graph.nodes[number - 1].inputs:
            if (cone.setdefault(source, patch).stride != patch.stride).any():
                return None
            cone[source] = cone[source].joined(patch)
    in_patches = sum(graph.shapes[number][1] * patch.size.prod() for number, patch in cone.items())
    return cone if 2 * in_patches < sum(math.prod(graph.shapes[number]) for number in cone) else None
