"""Average and max pooling, and sums over whole axes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.errors import LipjaxError
from lipjax.lipschitz.accuracy import accuracy
from lipjax.runtime.primitives import pairwise_sum
from lipjax.verifier.geometry import Shape, Window
from lipjax.verifier.graph import Affine, Builder, Emit, Operator, Tensor, Weights
from lipjax.verifier.operators.activations import Sqrt, Square
from lipjax.verifier.operators.arithmetic import negated, scale
from lipjax.verifier.operators.convolution import Sliding
from lipjax.verifier.operators.moves import reshape, transposed
from lipjax.verifier.operators.reading import Call, Reader
from lipjax.verifier.operators.windows import read_window, sources, unfold


@dataclass(frozen=True)
class AveragePool(Sliding):
    """The padding counts as zeros."""

    def linear(self, weight: Any, *inputs: Array) -> Array:
        return pairwise_sum(unfold(inputs[0], self.geometry), axis=2) / self.geometry.taps

    def roundings(self, weight: Any, *magnitudes: Array) -> Any:
        return self.geometry.taps + accuracy().quotient

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        return emit("AveragePool", *inputs, count_include_pad=1, **self.geometry.onnx_attributes())


@dataclass(frozen=True)
class Taps(Sliding):
    """[N, C, ...] to [N, taps * C, ...]. A tap in the padding repeats one of its window that is not."""

    def _places(self, spatial: Shape) -> tuple[np.ndarray, bool]:
        places = sources(self.geometry, spatial)
        return np.where(places < 0, places.max(axis=0), places), bool((places < 0).any())

    def linear(self, weight: Any, *inputs: Array) -> Array:
        (values,) = inputs
        n, channels, *spatial, lanes = values.shape
        places, padded = self._places(tuple(spatial))
        columns = values.reshape(n, channels, -1, lanes)[:, :, places] if padded else unfold(values, self.geometry)
        return columns.swapaxes(1, 2).reshape(n, -1, *self.geometry.positions(tuple(spatial)), lanes)

    def fan_out(self, weight: Any, output: Shape, *inputs: Shape) -> int:
        return int(np.bincount(self._places(inputs[0][2:])[0].ravel()).max())

    def window(self, weight: Any, *inputs: Shape) -> Window | None:
        return None if self._places(inputs[0][2:])[1] else self.geometry

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        raise LipjaxError("a graph that was rewritten for bounds cannot be written; write the original")


@dataclass(frozen=True)
class MaxPool(Operator):
    geometry: Window

    def apply(self, weights: Weights, *inputs: Array) -> Array:
        taps = Taps(self.geometry).linear(None, *inputs)
        return taps.reshape(len(taps), self.geometry.taps, -1, *taps.shape[2:]).max(axis=1)

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        return emit("MaxPool", *inputs, **self.geometry.onnx_attributes())


@dataclass(frozen=True)
class SumAxes(Affine):
    """It keeps the axes, with length 1."""

    axes: Shape

    def linear(self, weight: Any, *inputs: Array) -> Array:
        return jnp.sum(inputs[0], axis=self.axes, keepdims=True)

    def roundings(self, weight: Any, *magnitudes: Array) -> Any:
        return math.prod(magnitudes[0].shape[axis] for axis in self.axes) + 1

    def fan_out(self, weight: Any, output: Shape, *inputs: Shape) -> int:
        return 1

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        return emit("ReduceSum", *inputs, np.array(self.axes, np.int64))


def _read_pool_window(call: Call) -> tuple[Window, Window]:
    """The window with the further padding that ceil_mode implies, and as declared."""
    automatic = call.unread.get("auto_pad", b"NOTSET") != b"NOTSET"
    declared = window = read_window(call, tuple(call.attribute("kernel_shape")))
    spatial = call.tensor().shape[2:]
    if call.require("ceil_mode", 0, 1):
        extra = -(np.array(spatial) + window.before + window.after - window.reach) % window.stride
        if automatic and extra.any():
            raise LipjaxError("ceil_mode with auto_pad is ambiguous; use pads")
        # A last window that would start in the padding is left out.
        last_start = np.array(spatial) + window.after + extra - window.reach
        window = window._replace(after=tuple((window.after + np.where(last_start < spatial, extra, 0)).tolist()))
    if (sources(window, spatial) < 0).all(axis=0).any():
        raise LipjaxError("one of its windows lies wholly in the padding")
    return window, declared


def _read_average_pool(call: Call) -> Tensor:
    (window, declared), spatial = _read_pool_window(call), call.tensor().shape[2:]
    with_padding = call.require("count_include_pad", 0, 1)
    if with_padding and window != declared:
        raise LipjaxError("runtimes disagree on count_include_pad where ceil_mode adds a window; use pads")
    mean = call.builder.add(AveragePool(window), call.tensor())
    counts = ((sources(window, spatial) >= 0) | bool(with_padding)).sum(axis=0).reshape(mean.shape[2:])
    return mean if (counts == window.taps).all() else scale(call.builder, mean, window.taps / counts)


def _read_max_pool(call: Call) -> Tensor:
    call.require("storage_order", 0, 1)  # It concerns only the second output, which is refused if it is used.
    return call.builder.add(MaxPool(_read_pool_window(call)[0]), call.tensor())


def _read_global(call: Call, operator: type[AveragePool] | type[MaxPool]) -> Tensor:
    spatial = call.tensor().shape[2:]
    return call.builder.add(operator(Window.plain(spatial, spatial)), call.tensor())


def mean_over(builder: Builder, tensor: Tensor, axes: Shape) -> Tensor:
    total = builder.add(SumAxes(axes), tensor)
    return scale(builder, total, np.array(math.prod(total.shape) / math.prod(tensor.shape)))


def sum_over(builder: Builder, tensor: Tensor, axes: Shape) -> Tensor:
    return builder.add(SumAxes(axes), tensor)


def largest_over(builder: Builder, tensor: Tensor, axes: Shape) -> Tensor:
    others = [axis for axis in range(len(tensor.shape)) if axis not in axes]
    count = math.prod(tensor.shape[axis] for axis in axes)
    rows = reshape(builder, transposed(builder, tensor, [*others, *axes]), (1, -1, count))
    largest = builder.add(MaxPool(Window.plain((count,))), rows)
    return reshape(builder, largest, [1 if axis in axes else length for axis, length in enumerate(tensor.shape)])


def least_over(builder: Builder, tensor: Tensor, axes: Shape) -> Tensor:
    return negated(builder, largest_over(builder, negated(builder, tensor), axes))


def _read_reduction(call: Call, tensor: Tensor, reduced: Callable[..., Tensor] = sum_over) -> Tensor:
    rank = len(tensor.shape)
    keep, skip_if_empty = call.attribute("keepdims", 1), call.attribute("noop_with_empty_axes", 0)
    axes = np.lib.array_utils.normalize_axis_tuple([int(axis) for axis in call.setting("axes", 1, [])], rank)
    if not axes and skip_if_empty:
        return tensor
    total = reduced(call.builder, tensor, axes := axes or tuple(range(rank)))
    remaining = [length for axis, length in enumerate(total.shape) if axis not in axes]
    return total if keep else reshape(call.builder, total, remaining)


def _read_length(call: Call) -> Tensor:
    if call.unread.get("noop_with_empty_axes") and not len(call.constant(1, [])):
        raise LipjaxError("runtimes disagree on what it does without axes")
    return call.builder.add(Sqrt(), _read_reduction(call, call.builder.add(Square(), call.tensor())))


READERS: dict[str, Reader] = {
    "AveragePool": _read_average_pool,
    "MaxPool": _read_max_pool,
    "GlobalAveragePool": lambda call: _read_global(call, AveragePool),
    "GlobalMaxPool": lambda call: _read_global(call, MaxPool),
    "ReduceSum": lambda call: _read_reduction(call, call.tensor()),
    "ReduceMean": lambda call: _read_reduction(call, call.tensor(), mean_over),
    "ReduceMax": lambda call: _read_reduction(call, call.tensor(), largest_over),
    "ReduceMin": lambda call: _read_reduction(call, call.tensor(), least_over),
    "ReduceL2": _read_length,
}
