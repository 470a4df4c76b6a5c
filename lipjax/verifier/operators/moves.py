"""Operators that only move values, and so never round."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.errors import LipjaxError
from lipjax.verifier.gathers import spread
from lipjax.verifier.geometry import Shape, Window, pointwise
from lipjax.verifier.graph import Affine, Builder, Emit, Tensor, Weights

ZERO = -1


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
        before, after = values.shape[: self.axis], values.shape[self.axis + 1 :]
        if not len(real):
            return jnp.zeros((*before, len(places), *after), values.dtype)
        picks = spread(values.reshape(math.prod(before), values.shape[self.axis], -1), np.array, self.places)
        return picks.reshape(*before, len(places), *after)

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


@dataclass(frozen=True)
class Concat(Affine):
    axis: int

    def linear(self, weight: Any, *inputs: Array) -> Array:
        return jnp.concatenate(inputs, self.axis)

    def fan_out(self, weight: Any, output: Shape, *inputs: Shape) -> int:
        return 1

    def window(self, weight: Any, *inputs: Shape) -> Window | None:
        return pointwise(inputs[0]) if self.axis == 1 else None

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        return emit("Concat", *inputs, axis=self.axis)


@dataclass(frozen=True)
class Masked(Affine):
    """Each value stays where the weight is 1. Where that is 0, the bias takes its place. Both broadcast."""

    shape: Shape
    takes_a_bias = False

    def linear(self, weight: Any, *inputs: Array) -> Array:
        whole = jnp.broadcast_to(inputs[0], (*self.shape, inputs[0].shape[-1]))
        return whole if weight is None else weight[..., None] * whole

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        whole = emit("Expand", *inputs, np.array(self.shape, np.int64))
        kept = whole if weights.weight is None else emit("Mul", whole, weights.weight)
        return kept if weights.bias is None else emit("Add", kept, weights.bias)


def broadcast(builder: Builder, tensor: Tensor, shape: Sequence[int]) -> Tensor:
    if math.prod(shape := np.broadcast_shapes(tensor.shape, tuple(shape))) == math.prod(tensor.shape):
        return reshape(builder, tensor, shape)
    return builder.add(Masked(shape), with_rank(builder, tensor, len(shape)))


def constant(builder: Builder, value: Any, doubt: Any = None) -> Tensor:
    """As a tensor that depends on no input."""
    if isinstance(value, np.ndarray) and (lost := np.abs(value.astype(float) - value.astype(np.float32))).any():
        doubt = np.nextafter((lost + (0 if doubt is None else doubt)).astype(np.float32), np.inf)
    zero = take(builder, reshape(builder, Tensor(0, builder.shapes[0]), (-1,)), 0, [ZERO])
    zero = reshape(builder, zero, (1,) * np.ndim(value))
    return builder.add(Masked(np.shape(value)), zero, bias=value, bias_doubt=doubt)


def reshape(builder: Builder, tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """One length may be -1."""
    known = -math.prod(shape) or 1
    shape = tuple(math.prod(tensor.shape) // known if length == -1 else int(length) for length in shape)
    if shape != tensor.shape and tensor.number and isinstance((node := builder.nodes[tensor.number - 1])[0], Reshape):
        tensor = Tensor(node.inputs[0], builder.shapes[node.inputs[0]])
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


def with_rank(builder: Builder, tensor: Tensor, rank: int) -> Tensor:
    return reshape(builder, tensor, (1,) * (rank - len(tensor.shape)) + tensor.shape)


def transposed(builder: Builder, tensor: Tensor, order: Sequence[int]) -> Tensor:
    moved = [axis for axis in order if tensor.shape[axis] > 1]
    if moved == sorted(moved):
        return reshape(builder, tensor, [tensor.shape[axis] for axis in order])
    return builder.add(Transpose(tuple(order)), tensor)


def picked(builder: Builder, tensor: Tensor, places: np.ndarray) -> Tensor:
    """A tensor of the shape of `places`, which count through this one's values."""
    return reshape(builder, take(builder, reshape(builder, tensor, (-1,)), 0, places.ravel()), places.shape)


def traced_back(builder: Builder, number: int, places: np.ndarray) -> tuple[int, np.ndarray] | None:
    """Where some values of a tensor lay before the node that moved them, if it did nothing else."""
    if not number or not isinstance((node := builder.nodes[number - 1]).operator, Reshape | Transpose | Take):
        return None
    operator, shape = node.operator, builder.shapes[node.inputs[0]]
    counted = np.arange(math.prod(shape)).reshape(shape)
    if isinstance(operator, Take) and ZERO in operator.places:
        return None
    if isinstance(operator, Take):
        counted = counted.take(operator.places, operator.axis)
    return node.inputs[0], (counted.transpose(operator.order) if isinstance(operator, Transpose) else counted).ravel()[
        places
    ]
