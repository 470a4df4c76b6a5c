"""Operators that only move values: reshaping, transposing, slicing, padding and joining."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from lipjax.errors import LipjaxError
from lipjax.verifier.geometry import Shape, Window, pointwise
from lipjax.verifier.graph import Affine, Builder, Emit, Tensor, Weights
from lipjax.verifier.onnx_models import MAX_TENSOR_SIZE
from lipjax.verifier.operators.arithmetic import add, scale
from lipjax.verifier.operators.reading import Call, Reader, Value

ZERO = -1
_FLOAT, _DOUBLE = 1, 11


@dataclass(frozen=True)
class Reshape(Affine):
    shape: Shape

    def linear(self, weight: Any, *inputs: Array) -> Array:
        return inputs[0].reshape(*self.shape, inputs[0].shape[-1])

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        # Other verifiers run a whole batch through the first axis.
        shape = (-1, *self.shape[1:]) if self.shape[:1] == (1,) else self.shape
        return emit("Reshape", *inputs, np.array(shape, np.int64))


@dataclass(frozen=True)
class Transpose(Affine):
    order: Shape

    def linear(self, weight: Any, *inputs: Array) -> Array:
        return inputs[0].transpose(*self.order, len(self.order))

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        return emit("Transpose", *inputs, perm=list(self.order))


@dataclass(frozen=True)
class Take(Affine):
    """Picks places along one axis. ZERO stands for a zero."""

    axis: int
    places: Shape
    rank: int

    def linear(self, weight: Any, *inputs: Array) -> Array:
        (values,), places = inputs, np.array(self.places)
        real = np.flatnonzero(places != ZERO)
        if len(real) and (np.diff(real) == 1).all() and (np.diff(places[real]) == 1).all():
            part = jax.lax.slice_in_dim(values, places[real[0]], places[real[-1]] + 1, axis=self.axis)
            ends = (int(real[0]), len(places) - 1 - int(real[-1]))
            return jnp.pad(part, [ends if axis == self.axis else (0, 0) for axis in range(values.ndim)])
        outside = np.where(places == ZERO, values.shape[self.axis], places)
        return jnp.take(values, outside, axis=self.axis, mode="fill", fill_value=0)

    def fan_out(self, weight: Any, output: Shape, *inputs: Shape) -> int:
        return int(np.bincount(np.array(self.places) + 1)[1:].max(initial=1))

    def window(self, weight: Any, *inputs: Shape) -> Window | None:
        return pointwise(inputs[0]) if self.axis == 1 else None

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        picked = emit("Gather", *inputs, np.maximum(np.array(self.places, np.int64), 0), axis=self.axis)
        if ZERO not in self.places:
            return picked
        mask = np.float32(np.array(self.places) != ZERO)
        return emit("Mul", picked, mask.reshape(-1, *[1] * (self.rank - self.axis - 1)))


def reshape(builder: Builder, tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """One length may be -1."""
    known = -math.prod(shape) or 1
    shape = tuple(math.prod(tensor.shape) // known if length == -1 else int(length) for length in shape)
    return tensor if shape == tensor.shape else builder.add(Reshape(shape), tensor)


def swap_last_axes(builder: Builder, tensor: Tensor) -> Tensor:
    rank = len(tensor.shape)
    return builder.add(Transpose((*range(rank - 2), rank - 1, rank - 2)), tensor)


def take(builder: Builder, tensor: Tensor, axis: int, places: Any) -> Tensor:
    places = tuple(np.asarray(places).tolist())
    if places == tuple(range(tensor.shape[axis])):
        return tensor
    if not places:
        raise LipjaxError("its output is empty")
    return builder.add(Take(axis, places, len(tensor.shape)), tensor)


def _axis(call: Call, axis: Any) -> int:
    return normalize_axis_index(int(axis), len(call.tensor().shape))


def _read_reshape(call: Call) -> Tensor:
    tensor, literal_zero = call.tensor(), call.attribute("allowzero", 0)
    shape = [tensor.shape[i] if n == 0 and not literal_zero else int(n) for i, n in enumerate(call.setting("shape", 1))]
    return reshape(call.builder, tensor, shape)


def _read_flatten(call: Call) -> Tensor:
    return reshape(call.builder, call.tensor(), (math.prod(call.tensor().shape[: call.attribute("axis", 1)]), -1))


def squeezed(call: Call, shape: Shape) -> Shape:
    axes = call.setting("axes", 1, None)
    if axes is not None and len(axes) == 0:
        raise LipjaxError("an empty list of axes is ambiguous")
    return np.broadcast_to(0, shape).squeeze(None if axes is None else tuple(axes)).shape


def unsqueezed(call: Call, shape: Shape) -> Shape:
    return np.expand_dims(np.broadcast_to(0, shape), tuple(np.ravel(call.setting("axes", 1)).tolist())).shape


def _read_transpose(call: Call) -> Tensor:
    order = call.attribute("perm", range(len(call.tensor().shape))[::-1])
    return call.builder.add(Transpose(tuple(_axis(call, axis) for axis in order)), call.tensor())


def slice_places(call: Call, shape: Shape) -> Iterator[tuple[int, range]]:
    """Each axis that a Slice node cuts, with the places that it keeps."""
    starts, ends = call.setting("starts", 1), call.setting("ends", 2)
    axes, steps = call.setting("axes", 3, range(len(starts))), call.constant(4, [1] * len(starts))
    for start, end, axis, step in zip(starts, ends, normalize_axis_tuple(list(axes), len(shape)), steps, strict=True):
        if step < 0 and end in (2**31 - 1, 2**63 - 1):
            raise LipjaxError("runtimes disagree on a backward slice that ends at the largest integer")
        # ONNX clamps a start before the first element, where Python gives an empty backward slice.
        yield axis, range(shape[axis])[max(int(start), -shape[axis]) : int(end) : int(step)]


def _read_slice(call: Call) -> Tensor:
    return reduce(lambda x, cut: take(call.builder, x, *cut), slice_places(call, call.tensor().shape), call.tensor())


def _read_gather(call: Call) -> Tensor:
    tensor, places, axis = call.tensor(), call.constant(1), _axis(call, call.attribute("axis", 0))
    picked = take(call.builder, tensor, axis, np.arange(tensor.shape[axis])[places.ravel()])
    return reshape(call.builder, picked, tensor.shape[:axis] + places.shape + tensor.shape[axis + 1 :])


def _read_split(call: Call) -> list[Tensor]:
    tensor, axis = call.tensor(), _axis(call, call.attribute("axis", 0))
    size, count = tensor.shape[axis], call.attribute("num_outputs", call.n_outputs)
    edges = np.minimum(np.cumsum([0, *call.setting("split", 1, [-(-size // count)] * count)]), size)
    return [take(call.builder, tensor, axis, range(start, end)) for start, end in pairwise(edges)]


def _read_pad(call: Call) -> Tensor:
    tensor, mode = call.tensor(), call.require("mode", "constant", "reflect", "edge", "wrap")
    pads, value = np.reshape(call.setting("pads", 1), (2, -1)), np.asarray(call.setting("value", 2, 0), float)
    if np.abs(pads).max() > MAX_TENSOR_SIZE or (mode != "constant" and pads.min() < 0):
        raise LipjaxError("its pads are too large, or negative in a mode that copies values")
    filled = np.zeros([1] * len(tensor.shape), bool)
    for axis, (before, after) in zip(call.constant(3, range(len(tensor.shape))), pads.T, strict=True):
        if mode in ("reflect", "wrap") and max(before, after) > tensor.shape[axis] - (mode == "reflect"):
            raise LipjaxError(f"runtimes disagree on mode={mode!r} with pads longer than the axis")
        places = np.pad(np.arange(tensor.shape[axis]) + 1, (max(before, 0), max(after, 0)), mode) - 1
        places = places[max(-before, 0) : len(places) - max(-after, 0)]
        tensor = take(call.builder, tensor, _axis(call, axis), places)
        filled = filled | np.moveaxis(np.reshape(places == ZERO, [-1] + [1] * (filled.ndim - 1)), 0, axis)
    return scale(call.builder, tensor, np.ones(()), filled * value.item()) if value.any() and filled.any() else tensor


def _read_concat(call: Call) -> Value:
    parts = [part for part in call.inputs if part is not None]
    axis = normalize_axis_index(call.attribute("axis"), len(parts[0].shape))
    total, start = sum(part.shape[axis] for part in parts), 0
    spread: list[Value] = []
    for part in parts:
        ends = (start, total - start - part.shape[axis])
        if isinstance(part, Tensor):
            places = np.pad(np.arange(part.shape[axis]), ends, constant_values=ZERO)
            spread.append(take(call.builder, part, axis, places))
        else:
            spread.append(np.pad(part, [ends if index == axis else (0, 0) for index in range(part.ndim)]))
        start += part.shape[axis]
    return reduce(lambda a, b: add(call.builder, a, b), sorted(spread, key=lambda x: not isinstance(x, Tensor)))


def _read_expand(call: Call) -> Tensor:
    shape = np.broadcast_shapes(call.tensor().shape, tuple(call.constant(1)))
    return scale(call.builder, call.tensor(), np.broadcast_to(1.0, shape))


def _read_dropout(call: Call) -> Tensor:
    for name in ("ratio", "seed"):  # They act only in training.
        call.attribute(name, None)
    call.require("is_test", 1)
    if call.constant(2, False):
        raise LipjaxError("training_mode is not supported")
    return call.tensor()


def _read_cast(call: Call) -> Tensor:
    call.require("to", _FLOAT, _DOUBLE)
    call.attribute("saturate", None)  # It concerns only 8-bit floats.
    return scale(call.builder, call.tensor(), np.ones(()))  # A cast may round, as this node is allowed to.


def _read_shape(call: Call) -> np.ndarray:
    return np.array(call.tensor().shape[call.attribute("start", 0) : call.attribute("end", None)], np.int64)


READERS: dict[str, Reader] = {
    "Identity": lambda call: call.tensor(),
    "Dropout": _read_dropout,
    "Cast": _read_cast,
    "Shape": _read_shape,
    "Reshape": _read_reshape,
    "Flatten": _read_flatten,
    "Squeeze": lambda call: reshape(call.builder, call.tensor(), squeezed(call, call.tensor().shape)),
    "Unsqueeze": lambda call: reshape(call.builder, call.tensor(), unsqueezed(call, call.tensor().shape)),
    "Transpose": _read_transpose,
    "Slice": _read_slice,
    "Gather": _read_gather,
    "Split": _read_split,
    "Pad": _read_pad,
    "Concat": _read_concat,
    "Expand": _read_expand,
}
