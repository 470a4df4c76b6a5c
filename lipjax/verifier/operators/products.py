"""Products and quotients of two tensors that both depend on the input."""

import abc
from dataclasses import dataclass
from functools import reduce
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from lipjax.lipschitz import round_up, rounding_allowance
from lipjax.lipschitz.accuracy import accuracy
from lipjax.lipschitz.rounding import HIGHEST, LEAST_FACTOR
from lipjax.verifier.geometry import Shape
from lipjax.verifier.graph import Builder, Emit, Tensor, Weights
from lipjax.verifier.operators.activations import Sigmoid, Square
from lipjax.verifier.operators.curves import Power, Silu
from lipjax.verifier.operators.moves import with_rank
from lipjax.verifier.operators.planar import Planar, Plane, Range


@dataclass(frozen=True)
class Bilinear(Planar):
    """Both tensors have one rank. Its plane touches it at the middles, and is the mean of McCormick's."""

    @abc.abstractmethod
    def product(self, left: Array, right: Array) -> Array:
        """Of [*shape, rows, boxes]."""

    def apply(self, weights: Weights, *inputs: Array) -> Array:
        return self.product(*(x[..., None, :] for x in inputs))[..., 0, :]

    def _error(self, left: Range, right: Range) -> Array:
        size = self.product(left.magnitude + LEAST_FACTOR, right.magnitude + LEAST_FACTOR)
        return rounding_allowance(size, accuracy().two_runs * (self.terms(left.lower.shape[:-2]) + 4))

    def plane(self, output: Range, *inputs: Range) -> Plane:
        left, right = inputs

        def along(first: Array, second: Array) -> Any:
            return lambda a, b: self.product(a, second) + self.product(first, b)

        offset = -self.product(left.centre - left.middle, right.centre - right.middle)
        absolute = along(jnp.abs(left.middle), jnp.abs(right.middle))
        return Plane(along(left.middle, right.middle), absolute, offset, self.product(left.radius, right.radius))

    def noise(self, output: Range, *inputs: Range, n_nodes: int) -> Array:
        (left, right), size = inputs, output.lower[..., 0, 0].size
        a, b = left.deviation, right.deviation
        moved = self.product(a, right.magnitude + LEAST_FACTOR) + self.product(left.magnitude + LEAST_FACTOR, b)
        fan_out = size * self.terms(left.lower.shape[:-2]) // min(x.lower[..., 0, 0].size for x in inputs)
        lost = rounding_allowance(moved, fan_out + n_nodes + 8)
        lost += rounding_allowance(2 * self.product(a, b), self.terms(left.lower.shape[:-2]) + size + n_nodes + 8)
        return round_up(self._error(left, right) + lost, size + n_nodes)


@dataclass(frozen=True)
class Multiply(Bilinear):
    def product(self, left: Array, right: Array) -> Array:
        return left * right

    def image(self, weight: Any, *inputs: Range) -> tuple[Array, Array]:
        left, right = inputs
        corners = [a * b for a in left[:2] for b in right[:2]]
        low, high = reduce(jnp.minimum, corners), reduce(jnp.maximum, corners)
        flushed = LEAST_FACTOR * 2.0**-24 * (left.magnitude + right.magnitude)
        return low - rounding_allowance(jnp.abs(low), 2) - flushed, high + rounding_allowance(
            jnp.abs(high), 2
        ) + flushed

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        return emit("Mul", *inputs)


@dataclass(frozen=True)
class MatrixProduct(Bilinear):
    def product(self, left: Array, right: Array) -> Array:
        return jnp.einsum("...ikrb,...kjrb->...ijrb", left, right, precision=HIGHEST)

    def terms(self, first: Shape) -> int:
        return first[-1]

    def image(self, weight: Any, *inputs: Range) -> tuple[Array, Array]:
        left, right = inputs
        middle = self.product(left.middle, right.middle)
        reach = self.product(left.radius, right.magnitude) + self.product(jnp.abs(left.middle), right.radius)
        reach = round_up(reach, self.terms(left.lower.shape[:-2]) + 2) + self._error(left, right)
        return middle - reach, middle + reach

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        return emit("MatMul", *inputs)


def multiply(builder: Builder, left: Tensor, right: Tensor) -> Tensor:
    if left == right:
        return builder.add(Square(), left)
    for value, gate in ((left, right), (right, left)):
        if gate.number and builder.nodes[gate.number - 1] == (Sigmoid(), (value.number,)):
            return builder.add(Silu(), value)
    rank = max(len(left.shape), len(right.shape))
    return builder.add(Multiply(), with_rank(builder, left, rank), with_rank(builder, right, rank))


def reciprocal(builder: Builder, tensor: Tensor) -> Tensor:
    """Its error covers that of a quotient that is taken at once."""
    return builder.add(Power(-1.0), tensor)
