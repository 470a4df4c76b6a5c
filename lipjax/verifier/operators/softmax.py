"""Softmax, and the steps in which linear bounds follow it."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.errors import LipjaxError
from lipjax.lipschitz import round_up, rounding_allowance
from lipjax.lipschitz.accuracy import accuracy
from lipjax.verifier.geometry import Shape
from lipjax.verifier.graph import Builder, Emit, Tensor, Weights
from lipjax.verifier.operators.activations import Log
from lipjax.verifier.operators.arithmetic import Sum
from lipjax.verifier.operators.curves import Exp
from lipjax.verifier.operators.moves import Reshape
from lipjax.verifier.operators.planar import Planar, Plane, Range
from lipjax.verifier.operators.pooling import SumAxes
from lipjax.verifier.operators.products import Multiply, reciprocal

_DEAD, _WIDE, _LEAST_CHANCE = 100.0, 20.0, 2.0**-60


def _units_off(count: int) -> int:
    """Of a run's probability: its subtraction, two exponentials, the sum and the quotient."""
    return count + 2 * (88 + Exp().units_off()) + accuracy().quotient


def underflow(count: int) -> float:
    """Of so many values, one that is this far below the largest may have any probability from 0 up to its own."""
    return 82 - math.log(count)


def tie() -> float:
    """Two logits that are further apart than this keep their order in a run's softmax, unless they underflow."""
    return _units_off(0) * 2.0**-22


def _log_softmax(z: Array, axis: int) -> Array:
    shifted = z - jax.lax.stop_gradient(z.max(axis=axis, keepdims=True))
    return shifted - jnp.log(jnp.exp(shifted).sum(axis=axis, keepdims=True))


@dataclass(frozen=True)
class Softmax(Planar):
    axis: int
    is_log: bool = False

    def apply(self, weights: Weights, *inputs: Array) -> Array:
        logs = _log_softmax(inputs[0], self.axis)
        return logs if self.is_log else jnp.exp(logs)

    def counts(self, z: Range) -> Array:
        """False for a logit that is always too far below another to matter."""
        return self.is_log | ~(z.upper - z.lower.max(axis=self.axis, keepdims=True) <= -_DEAD)

    def is_narrow(self, z: Range) -> Array:
        """For each row, whether planes can follow it at all."""
        return (~self.counts(z) | (z.deviation < _WIDE)).all(axis=self.axis, keepdims=True)

    def _logs(self, own: Array, others: Array, side: int) -> Array:
        """At the corner where each value is at `own` and all the others are at `others`, rounded to one side."""
        count, top = own.shape[self.axis], jax.lax.stop_gradient(others.max(axis=self.axis, keepdims=True))
        terms = jnp.exp(others - top)
        total = terms.sum(axis=self.axis, keepdims=True)
        rest = total - terms - side * rounding_allowance(total, 2 * _units_off(count))
        excess = jnp.log(jnp.maximum(rest, 1e-37)) + (top - own)
        logs = -(jnp.maximum(excess, 0) + jnp.log1p(jnp.exp(-jnp.abs(excess))))
        logs = jnp.where(rest > 0, logs, 0)
        return logs + side * rounding_allowance(jnp.abs(logs) + 2, 2 * _units_off(count) + 100 * accuracy().log)

    def image(self, weight: Any, *inputs: Range) -> tuple[Array, Array]:
        (lower, upper, _), *_ = inputs
        low, high = self._logs(lower, upper, -1), self._logs(upper, lower, 1)
        if self.is_log:
            return low, high
        return jnp.maximum(jnp.exp(low) - _LEAST_CHANCE, 0), jnp.exp(high) + _LEAST_CHANCE

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        return emit("LogSoftmax" if self.is_log else "Softmax", *inputs, axis=self.axis)


@dataclass(frozen=True)
class Centred(Planar):
    """Logits less their mean under the centre run's softmax, and less the constant that makes them its logarithms.

    A softmax is the same after any shift. After this one, the sum of the exponentials hardly moves.
    """

    softmax: Softmax

    @property
    def axis(self) -> int:
        return self.softmax.axis

    def apply(self, weights: Weights, *inputs: Array) -> Array:
        logs = _log_softmax(inputs[0], self.axis)
        return logs if self.softmax.is_log else jnp.maximum(logs, -4 * _DEAD)

    def terms(self, first: Shape) -> int:
        return 2 * _units_off(first[self.axis]) + 16 * accuracy().log

    def _parts(self, z: Range) -> tuple[Array, Array]:
        """The mean's weights, and 0 for a value that is held at its centre."""
        is_alive = self.softmax.counts(z) & self.softmax.is_narrow(z)
        return jnp.exp(_log_softmax(z.centre, self.axis)) * is_alive, is_alive.astype(jnp.float32)

    def plane(self, output: Range, *inputs: Range) -> Plane:
        (weights, is_alive), none = self._parts(inputs[0]), jnp.zeros_like(output.lower)

        def linear(moved: Array) -> Array:
            return is_alive * (moved - (weights * moved).sum(axis=self.axis, keepdims=True))

        def absolute(moved: Array) -> Array:
            return is_alive * (moved + (weights * moved).sum(axis=self.axis, keepdims=True))

        return Plane(linear, absolute, none, none)

    def _error(self, z: Range, centre: Array, roundings: int) -> Array:
        (weights, is_alive), count = self._parts(z), centre.shape[self.axis]
        moved = z.deviation + ((weights + _LEAST_CHANCE * is_alive) * z.deviation).sum(axis=self.axis, keepdims=True)
        own = rounding_allowance(moved, self.terms(centre.shape) + roundings)
        return is_alive * (own + rounding_allowance(jnp.abs(centre) + np.log(count, dtype=np.float32), 4))

    def image(self, weight: Any, *inputs: Range) -> tuple[Array, Array]:
        (z,), centre = inputs, self.apply(Weights(), inputs[0].centre)
        linear, absolute, *_ = self.plane(z, z)
        middle = centre + linear(z.middle - z.centre)  # type: ignore[misc]
        weights, _ = self._parts(z)
        reach = absolute(z.radius) - 2 * weights * z.radius + 3 * self._error(z, centre, 8)
        return jnp.minimum(middle - reach, centre), jnp.maximum(middle + reach, centre)

    def noise(self, output: Range, *inputs: Range, n_nodes: int) -> Array:
        return round_up(2 * self._error(inputs[0], output.centre, n_nodes), output.lower[..., 0, 0].size + n_nodes)

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        raise LipjaxError("a graph that was rewritten for bounds cannot be written; write the original")


@dataclass(frozen=True)
class Normalised(Planar):
    """A run's softmax, from the exact one, the centred logits and the logits. A wide row has only its interval."""

    softmax: Softmax

    def apply(self, weights: Weights, *inputs: Array) -> Array:
        return inputs[0]

    def _error(self, exact: Range) -> Array:
        units = _units_off(exact.lower.shape[self.softmax.axis])
        if self.softmax.is_log:
            return rounding_allowance(exact.magnitude, 8) + rounding_allowance(1.0, units + 16 * accuracy().log)
        return rounding_allowance(exact.magnitude, units) + _LEAST_CHANCE

    def image(self, weight: Any, *inputs: Range) -> tuple[Array, Array]:
        (exact, centred, z), error = inputs, self._error(inputs[0])
        (low, high), near, is_narrow = (
            self.softmax.image(None, z),
            self.softmax.image(None, centred),
            self.softmax.is_narrow(z),
        )
        low = jnp.where(is_narrow, jnp.maximum(jnp.maximum(low, near[0]), exact.lower - error), low)
        high = jnp.where(is_narrow, jnp.minimum(jnp.minimum(high, near[1]), exact.upper + error), high)
        return jnp.minimum(low, exact.centre), jnp.maximum(high, exact.centre)

    def plane(self, output: Range, *inputs: Range) -> Plane:
        is_narrow, wide = self.softmax.is_narrow(inputs[2]), super().plane(output)

        def linear(exact: Array, *_: Array) -> Array:
            return jnp.where(is_narrow, exact, 0)

        return Plane(linear, linear, jnp.where(is_narrow, 0, wide.offset), jnp.where(is_narrow, 0, wide.slack), reads=1)

    def noise(self, output: Range, *inputs: Range, n_nodes: int) -> Array:
        return round_up(self._error(inputs[0]), output.lower[..., 0, 0].size) + super().noise(output, n_nodes=n_nodes)

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        return inputs[0]


def in_steps(builder: Builder, softmax: Softmax, logits: Tensor) -> Tensor:
    # A copy, whose interval nothing tightens later: it says which rows are narrow.
    logits = builder.add(Reshape(logits.shape), logits)
    centred = builder.add(Centred(softmax), logits)
    powers = builder.add(Exp(), centred)
    total = builder.add(SumAxes((softmax.axis,)), powers)
    if softmax.is_log:
        exact = builder.add(Sum(subtract=True), centred, builder.add(Log(), total))
    else:
        exact = builder.add(Multiply(), powers, reciprocal(builder, total))
    return builder.add(Normalised(softmax), exact, centred, logits)
