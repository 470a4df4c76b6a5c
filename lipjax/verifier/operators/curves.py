"""Further functions of one value, each with the points at which a line touches it."""

import abc
import math
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.errors import LipjaxError
from lipjax.lipschitz import rounding_allowance
from lipjax.lipschitz.accuracy import accuracy
from lipjax.lipschitz.rounding import LEAST_FACTOR
from lipjax.verifier.graph import Builder, Emit, Tensor, Weights
from lipjax.verifier.operators.activations import Activation, Lines, Log, Relu, Sigmoid, Span, Sqrt, Square, Tanh, ratio
from lipjax.verifier.operators.reading import Call, Reader

# An exponential that is computed as a power of 2 loses a rounding for each unit of its argument, which is up to 88.
_THROUGH_A_POWER = 128
_CELLS, _CURVED = 16, 8.0


@dataclass(frozen=True)
class Bent(Activation):
    """Where it is convex or concave on a whole interval, its outer line is the chord and its inner one a tangent."""

    def is_concave(self, span: Span) -> Array | bool:
        return False

    def usual_touch(self, span: Span) -> Array:
        return span.lower / 2 + span.upper / 2

    def usual_choice(self, span: Span) -> Array:
        least, most = self.slopes(span.lower, span.upper)
        return jnp.clip(ratio(self.derivative(self.usual_touch(span)) - least, most - least, 0.5), 0, 1)

    def lines(self, span: Span, choice: Array) -> Lines:
        is_concave, chosen, chord = self.is_concave(span), super().lines(span, choice), self.parallel_lines(span)
        below = (jnp.where(is_concave, outer, inner) for inner, outer in zip(chosen[:2], chord[:2], strict=True))
        above = (jnp.where(is_concave, inner, outer) for inner, outer in zip(chosen[2:], chord[2:], strict=True))
        return Lines(*below, *above)


@dataclass(frozen=True)
class Leaky(Bent):
    """max(z, alpha z) for an alpha below 1. For -1 it is the absolute value."""

    alpha: float
    has_one_kink = True

    def function(self, z: Array) -> Array:
        return jnp.maximum(z, np.float32(self.alpha) * z)

    def derivative(self, z: Array) -> Array:
        return jnp.where(z > 0, 1, np.float32(self.alpha))

    def slopes(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return jnp.where(lower >= 0, self.derivative(upper), self.alpha), self.derivative(upper)

    def error(self, magnitude: Array, z: Array) -> Array:
        return (
            jnp.zeros_like(z) if self.alpha == -1 else rounding_allowance(magnitude + abs(self.alpha) * LEAST_FACTOR, 1)
        )

    def touching(self, slope: Array, span: Span) -> list[Array]:
        return [jnp.zeros_like(slope)]

    def is_open(self, lower: Array, upper: Array) -> Array:
        return Relu().is_open(lower, upper)

    def split_point(self, lower: Array, upper: Array) -> Array:
        return jnp.clip(0, lower, upper)

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        return emit("Abs", *inputs) if self.alpha == -1 else emit("LeakyRelu", *inputs, alpha=self.alpha)


@dataclass(frozen=True)
class Exp(Bent):
    is_never_negative = True

    def units_off(self) -> int:
        return _THROUGH_A_POWER + accuracy().logistic

    def function(self, z: Array) -> Array:
        return jnp.exp(z)

    def derivative(self, z: Array) -> Array:
        return jnp.exp(z)

    def touching(self, slope: Array, span: Span) -> list[Array]:
        return [jnp.log(jnp.maximum(slope, 1e-37))]

    def usual_touch(self, span: Span) -> Array:
        return jnp.minimum(super().usual_touch(span), span.lower + 1)  # Its tangent is then never negative.


@dataclass(frozen=True)
class Power(Bent):
    """An interval that reaches a pole, or below 0 for a fraction, gives NaN or infinity, and so no proof."""

    exponent: float
    has_a_domain, has_true_slopes = True, False

    def units_off(self) -> int:
        own = accuracy()
        return (
            4 + own.quotient
            if self.exponent in (-1, -0.5)
            else 2 * _THROUGH_A_POWER + own.logistic + 88 * (own.log - 8)
        )

    def error(self, magnitude: Array, z: Array) -> Array:
        return super().error(magnitude, z) + (2.0 ** (-125 * self.exponent) if 0 < self.exponent < 1 else 0)

    def _raised(self, z: Array, exponent: float) -> Array:
        return z ** (int(exponent) if exponent.is_integer() and abs(exponent) < 32 else np.float32(exponent))

    def function(self, z: Array) -> Array:
        return self._raised(z, self.exponent)

    def derivative(self, z: Array) -> Array:
        return self.exponent * self._raised(z, self.exponent - 1)

    def slopes(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        if 0 < self.exponent < 1:  # The derivative at 0 is infinite, and no line needs it.
            upper = jnp.maximum(upper, 1e-30)
            lower = jnp.maximum(lower, upper / 1024)
        return super().slopes(lower, upper)

    def touching(self, slope: Array, span: Span) -> list[Array]:
        z = self._raised(jnp.maximum(jnp.abs(slope / self.exponent), 1e-37), 1 / (self.exponent - 1))
        return [z, -z]

    def is_concave(self, span: Span) -> Array | bool:
        return 0 < self.exponent < 1 or (self.exponent % 2 == 1) & (span.lower + span.upper < 0)

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        return emit("Reciprocal", *inputs) if self.exponent == -1 else emit("Pow", *inputs, np.float32(self.exponent))


@dataclass(frozen=True)
class Softplus(Bent):
    absolute_error, argument_error, accuracy_field = 2.0**-20, 2.0**-21, "log"

    def function(self, z: Array) -> Array:
        return jnp.maximum(z, 0) + jnp.log1p(jnp.exp(-jnp.abs(z)))

    def derivative(self, z: Array) -> Array:
        return jax.nn.sigmoid(z)

    def error(self, magnitude: Array, z: Array) -> Array:
        return super().error(magnitude + 1, z)

    def touching(self, slope: Array, span: Span) -> list[Array]:
        slope = jnp.clip(slope, 1e-37, 1 - 2.0**-24)
        return [jnp.log(slope) - jnp.log1p(-slope)]


@dataclass(frozen=True)
class Elu(Activation):
    alpha: float = 1.0
    accuracy_field, has_true_slopes = "logistic", False

    def function(self, z: Array) -> Array:
        return jnp.where(z > 0, z, self.alpha * (jnp.exp(jnp.minimum(z, 0)) - 1))

    def derivative(self, z: Array) -> Array:
        return jnp.where(z > 0, 1, self.alpha * jnp.exp(jnp.minimum(z, 0)))

    def error(self, magnitude: Array, z: Array) -> Array:
        return super().error(magnitude + 2 * abs(self.alpha), z)

    def is_open(self, lower: Array, upper: Array) -> Array:
        return (lower < 0) & (upper > lower)

    def touching(self, slope: Array, span: Span) -> list[Array]:
        return [jnp.zeros_like(slope), jnp.log(jnp.maximum(slope / (self.alpha or 1), 1e-37))]

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        return emit("Elu", *inputs, alpha=self.alpha)


@dataclass(frozen=True)
class Erf(Activation):
    absolute_error, accuracy_field = 2.0**-20, "tanh"

    def function(self, z: Array) -> Array:
        return jax.lax.erf(z)

    def derivative(self, z: Array) -> Array:
        return 2 / math.sqrt(math.pi) * jnp.exp(-z * z)

    def touching(self, slope: Array, span: Span) -> list[Array]:
        z = jnp.sqrt(-jnp.log(jnp.clip(slope * (math.sqrt(math.pi) / 2), 1e-37, 1)))
        return [z, -z]


def _around(lower: Array, upper: Array, phases: list[Array | float]) -> list[Array]:
    """For each phase, its first and last place in the interval, if it has any."""
    turns = [(jnp.ceil((lower - x) / math.tau), jnp.floor((upper - x) / math.tau)) for x in phases]
    return [jnp.clip(x + math.tau * turn, lower, upper) for x, own in zip(phases, turns, strict=True) for turn in own]


@dataclass(frozen=True)
class Sin(Activation):
    absolute_error, argument_error, accuracy_field = 2.0**-20, 2.0**-20, "tanh"
    steepest_at: ClassVar[float] = 0.0

    def function(self, z: Array) -> Array:
        return jnp.sin(z)

    def derivative(self, z: Array) -> Array:
        return jnp.cos(z)

    def turning(self, lower: Array, upper: Array) -> list[Array]:
        return _around(lower, upper, [self.steepest_at + math.pi / 2, self.steepest_at - math.pi / 2])[::2]

    def slopes(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        points = [lower, upper, *_around(lower, upper, [self.steepest_at, self.steepest_at + math.pi])[::2]]
        return self._extremes(list(map(self.derivative, points)))

    def touching(self, slope: Array, span: Span) -> list[Array]:
        angle = jnp.arccos(jnp.clip(slope, -1, 1))
        return _around(span.lower, span.upper, [self.steepest_at + angle, self.steepest_at - angle])


@dataclass(frozen=True)
class Cos(Sin):
    steepest_at = -math.pi / 2

    def function(self, z: Array) -> Array:
        return jnp.cos(z)

    def derivative(self, z: Array) -> Array:
        return -jnp.sin(z)


@dataclass(frozen=True)
class Gated(Activation):
    """z times a gate from 0 to 1. No formula gives its tangents, so its lines come from a grid and its curvature."""

    argument_error, accuracy_field = 2.0**-20, "tanh"
    has_true_slopes = False
    least_at: ClassVar[float]

    @abc.abstractmethod
    def curvature(self, distance: Array) -> Array:
        """At least the second derivative's size, this far from 0 and further."""

    def derivative(self, z: Array) -> Array:
        return jax.jvp(self.function, (z,), (jnp.ones_like(z),))[1]

    def error(self, magnitude: Array, z: Array) -> Array:
        return super().error(magnitude + z, z)

    def turning(self, lower: Array, upper: Array) -> list[Array]:
        return [jnp.clip(self.least_at, lower, upper)]

    def slopes(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return self._extremes([self.derivative(jnp.clip(z, lower, upper)) for z in (-jnp.inf, -1.9, 1.9, jnp.inf)])

    def offsets(self, span: Span, slope: Array) -> tuple[Array, Array]:
        shares = np.linspace(0, 1, _CELLS + 1, dtype=np.float32).reshape(-1, *[1] * slope.ndim)
        lower, upper, centre, image, slope = (part[None] for part in jnp.broadcast_arrays(*span, slope))
        first, last = (jnp.clip(end, lower, upper) for end in (-_CURVED, _CURVED))
        before, after = ([jnp.clip(_CURVED * x, lower, upper) for x in own] for own in ((-4, -2), (2, 4)))
        z = jnp.concatenate([lower, *before, jnp.minimum(first + (last - first) * shares, last), *after, upper])
        values, width = self.function(z) - image - slope * (z - centre), z[1:] - z[:-1]
        bulge = self.curvature(jnp.abs(jnp.clip(0, z[:-1], z[1:]))) * width * width / 8
        low, high = self._extremes([values[:-1], values[1:]])
        return (low - bulge).min(axis=0), (high + bulge).max(axis=0)


@dataclass(frozen=True)
class Gelu(Gated):
    least_at = -0.7517915

    def function(self, z: Array) -> Array:
        return z * (0.5 + 0.5 * jax.lax.erf(z * math.sqrt(0.5)))

    def curvature(self, distance: Array) -> Array:
        return 0.82 * jnp.exp(-distance * distance / 4)


@dataclass(frozen=True)
class TanhGelu(Gelu):
    least_at = -0.7524614

    def function(self, z: Array) -> Array:
        near = jnp.clip(z, -20, 20)
        return z * (0.5 + 0.5 * jnp.tanh(math.sqrt(2 / math.pi) * (near + 0.044715 * near * near * near)))

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        return emit("Gelu", *inputs, approximate="tanh")


@dataclass(frozen=True)
class Silu(Gated):
    least_at = -1.2784645

    def function(self, z: Array) -> Array:
        return z * jax.nn.sigmoid(z)

    def curvature(self, distance: Array) -> Array:
        return jnp.minimum(0.51, 1.01 * (2 + distance) * jnp.exp(-distance))

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        return emit("Mul", *inputs, emit("Sigmoid", *inputs))


def power(builder: Builder, tensor: Tensor, exponent: float) -> Tensor:
    if exponent == 0 or not abs(exponent) <= 64 or 0 < abs(exponent - 1) < 0.01:
        raise LipjaxError(f"the exponent {exponent} is not supported")
    operator = {2.0: Square(), 0.5: Sqrt()}.get(exponent) or Power(float(exponent))
    return tensor if exponent == 1 else builder.add(operator, tensor)


def _read_pow(call: Call) -> Tensor:
    exponent = call.constant(1)
    if (exponent != exponent.flat[0]).any() or np.broadcast_shapes(
        exponent.shape, call.tensor().shape
    ) != call.tensor().shape:
        raise LipjaxError("all values must have one exponent")
    return power(call.builder, call.tensor(), float(exponent.flat[0]))


def _read_gelu(call: Call) -> Tensor:
    return call.builder.add(
        Gelu() if call.require("approximate", "none", "tanh") == "none" else TanhGelu(), call.tensor()
    )


def _read_swish(call: Call) -> Tensor:
    call.require("alpha", 1.0)
    return call.builder.add(Silu(), call.tensor())


def reader(operator: Activation) -> Reader:
    return lambda call: call.builder.add(operator, call.tensor())


READERS: dict[str, Reader] = {
    **{
        type(one).__name__: reader(one)
        for one in (Relu(), Sigmoid(), Tanh(), Sqrt(), Log(), Exp(), Softplus(), Erf(), Sin(), Cos())
    },
    "Reciprocal": reader(Power(-1.0)),
    "Elu": lambda call: call.builder.add(Elu(call.attribute("alpha", 1.0)), call.tensor()),
    "Gelu": _read_gelu,
    "Swish": _read_swish,
    "Pow": _read_pow,
}
