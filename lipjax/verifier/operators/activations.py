"""Element-wise functions, and the lines that enclose them on an interval.

Lines relate deviations from a reference point: f(z) - f(c) lies between slope * (z - c) + offset for the two.
"""

import abc
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.errors import LipjaxError
from lipjax.lipschitz import rounding_allowance
from lipjax.lipschitz.accuracy import accuracy
from lipjax.verifier.graph import Emit, Operator, Tensor, Weights
from lipjax.verifier.operators.reading import Call, Reader


class Span(NamedTuple):
    """An interval of inputs, and the reference input and output."""

    lower: Array
    upper: Array
    centre: Array
    image: Array


class Lines(NamedTuple):
    lower_slope: Array
    lower_offset: Array
    upper_slope: Array
    upper_offset: Array


def _ratio(top: Array, bottom: Array, otherwise: Array | float) -> Array:
    usable = bottom > 1e-30
    return jnp.where(usable, top / jnp.where(usable, bottom, 1), otherwise)


@dataclass(frozen=True)
class Activation(Operator):
    """Any slope gives true lines, because their offsets are the extremes of f(z) - slope * z."""

    absolute_error: ClassVar[float] = 0.0
    """What runtimes may add to the relative error of `error`."""
    is_never_negative: ClassVar[bool] = False
    accuracy_field: ClassVar[str | None] = None
    """The field of `Accuracy` that holds the backend's worst error in the function, if that can pass 4 units."""

    @abc.abstractmethod
    def function(self, z: Array) -> Array: ...

    @abc.abstractmethod
    def derivative(self, z: Array) -> Array: ...

    @abc.abstractmethod
    def touching(self, slope: Array) -> list[Array]:
        """Every z at which the derivative is `slope`, and any other points."""

    def apply(self, weights: Weights, *inputs: Array) -> Array:
        return self.function(inputs[0])

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        return emit(type(self).__name__, *inputs)

    def error(self, magnitude: Array) -> Array:
        """How far a float32 implementation may be from a true value of this magnitude."""
        units_off = getattr(accuracy(), self.accuracy_field) if self.accuracy_field else 4
        return rounding_allowance(magnitude, units_off) + self.absolute_error

    @staticmethod
    def _extremes(values: list[Array]) -> tuple[Array, Array]:
        return reduce(jnp.minimum, values), reduce(jnp.maximum, values)

    def image(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Bounds on what any implementation returns on the interval."""
        low, high = self._extremes([self.function(z) for z in (lower, upper, jnp.clip(0, lower, upper))])
        low, high = low - 2 * self.error(jnp.abs(low)), high + 2 * self.error(jnp.abs(high))
        return jnp.maximum(low, 0) if self.is_never_negative else low, high

    def slopes(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """The least and largest derivative. Each function here has them at the ends or at 0."""
        return self._extremes([self.derivative(z) for z in (lower, upper, jnp.clip(0, lower, upper))])

    def is_open(self, lower: Array, upper: Array) -> Array:
        """Where the two lines differ, so that tighter bounds or a split can help."""
        return upper > lower

    def split_point(self, lower: Array, upper: Array) -> Array:
        return jnp.where((4 * lower < -upper) & (4 * upper > -lower), 0, (lower + upper) / 2)

    def usual_choice(self, span: Span) -> Array:
        """The choice that makes both lines parallel to the chord."""
        least, most = self.slopes(span.lower, span.upper)
        chord = _ratio(self.function(span.upper) - self.function(span.lower), span.upper - span.lower, least)
        return jnp.clip(_ratio(chord - least, most - least, 0.5), 0, 1)

    def lines(self, span: Span, choice: Array) -> Lines:
        """`choice` goes from 0 to 1 over the useful slopes."""
        least, most = self.slopes(span.lower, span.upper)
        slope = least + choice * (most - least)
        touching = [jnp.clip(z, span.lower, span.upper) for z in self.touching(jax.lax.stop_gradient(slope))]
        points = [span.lower, span.upper, *touching]
        low, high = self._extremes([self.function(z) - span.image - slope * (z - span.centre) for z in points])
        return Lines(slope, low, slope, high)


@dataclass(frozen=True)
class Relu(Activation):
    def function(self, z: Array) -> Array:
        return jnp.maximum(z, 0)

    def derivative(self, z: Array) -> Array:
        return (z > 0).astype(z.dtype)

    def touching(self, slope: Array) -> list[Array]:
        return [jnp.zeros_like(slope)]

    def error(self, magnitude: Array) -> Array:
        return jnp.zeros_like(magnitude)

    def image(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return self.function(lower), self.function(upper)

    def is_open(self, lower: Array, upper: Array) -> Array:
        return ~((lower >= 0) | (upper <= 0))

    def split_point(self, lower: Array, upper: Array) -> Array:
        return jnp.zeros_like(lower)

    def usual_choice(self, span: Span) -> Array:
        """CROWN's: the lower line that leaves the smaller area."""
        return (span.upper > -span.lower).astype(jnp.float32)

    def lines(self, span: Span, choice: Array) -> Lines:
        lower, upper, centre, image = span
        is_open, fixed = self.is_open(lower, upper), self.derivative(upper)
        chord = jnp.where(is_open, _ratio(upper, upper - lower, 0.5), fixed)
        above = jnp.maximum(*(self.function(z) - image - chord * (z - centre) for z in (lower, upper)))
        slope = jnp.where(is_open, choice, fixed)
        return Lines(slope, slope * centre - image, chord, above)


@dataclass(frozen=True)
class Limit(Activation):
    """max(z, at) for side 1, and min(z, at) for side -1."""

    at: float
    side: int

    def function(self, z: Array) -> Array:
        return (jnp.maximum if self.side > 0 else jnp.minimum)(z, self.at)

    def derivative(self, z: Array) -> Array:
        return (self.side * z > self.side * self.at).astype(z.dtype)

    def touching(self, slope: Array) -> list[Array]:
        return [jnp.full_like(slope, self.at)]

    def is_open(self, lower: Array, upper: Array) -> Array:
        return ~((lower > self.at) | (upper < self.at))

    def split_point(self, lower: Array, upper: Array) -> Array:
        return jnp.clip(self.at, lower, upper)

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        return emit("Max" if self.side > 0 else "Min", *inputs, np.float32(self.at))


def _tanh_touching(slope: Array) -> Array:
    """The z >= 0 with 1 - tanh(z)^2 = slope, in a form that stays accurate for a tiny slope."""
    slope = jnp.clip(slope, 1e-37, 1)
    return jnp.log1p(jnp.sqrt(1 - slope)) - jnp.log(slope) / 2


@dataclass(frozen=True)
class Tanh(Activation):
    absolute_error = 2.0**-20
    accuracy_field = "tanh"

    def function(self, z: Array) -> Array:
        return jnp.tanh(z)

    def derivative(self, z: Array) -> Array:
        return 4 * Sigmoid().derivative(2 * z)

    def touching(self, slope: Array) -> list[Array]:
        z = _tanh_touching(slope)
        return [z, -z]


@dataclass(frozen=True)
class Sigmoid(Activation):
    absolute_error = 2.0**-20
    accuracy_field = "logistic"

    def function(self, z: Array) -> Array:
        return jax.nn.sigmoid(z)

    def derivative(self, z: Array) -> Array:
        small = jnp.exp(-jnp.abs(z))
        return small / (1 + small) ** 2

    def touching(self, slope: Array) -> list[Array]:
        z = 2 * _tanh_touching(4 * slope)
        return [z, -z]


@dataclass(frozen=True)
class Square(Activation):
    is_never_negative = True

    def function(self, z: Array) -> Array:
        return z * z

    def derivative(self, z: Array) -> Array:
        return 2 * z

    def touching(self, slope: Array) -> list[Array]:
        return [slope / 2]

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        return emit("Mul", *inputs, *inputs)


@dataclass(frozen=True)
class Sqrt(Activation):
    """An interval that reaches below 0 gives NaN, and so no proof."""

    absolute_error = 2.0**-62  # The root of an input that is flushed to zero.
    is_never_negative = True

    def function(self, z: Array) -> Array:
        return jnp.sqrt(z)

    def derivative(self, z: Array) -> Array:
        return 0.5 / jnp.sqrt(z)

    def touching(self, slope: Array) -> list[Array]:
        return [0.25 / (slope * slope)]

    def slopes(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        # The derivative at 0 is infinite, and no line needs it.
        upper = jnp.maximum(upper, 1e-30)
        return self.derivative(upper), self.derivative(jnp.maximum(lower, upper / 1024))


@dataclass(frozen=True)
class Log(Activation):
    """An interval that reaches 0 gives NaN or infinity, and so no proof."""

    absolute_error = 2.0**-20
    accuracy_field = "log"

    def function(self, z: Array) -> Array:
        return jnp.log(z)

    def derivative(self, z: Array) -> Array:
        return 1 / z

    def touching(self, slope: Array) -> list[Array]:
        return [1 / slope]


def _read_pow(call: Call) -> Tensor:
    exponent = call.constant(1)
    operator = {2.0: Square(), 0.5: Sqrt()}.get(float(exponent.flat[0]))
    if operator is None or exponent.size > 1 or exponent.ndim > len(call.tensor().shape):
        raise LipjaxError("only the exponents 2 and 0.5 are supported")
    return call.builder.add(operator, call.tensor())


def _reader(operator: Activation) -> Reader:
    return lambda call: call.builder.add(operator, call.tensor())


READERS: dict[str, Reader] = {
    **{type(operator).__name__: _reader(operator) for operator in (Relu(), Sigmoid(), Tanh(), Sqrt(), Log())},
    "Pow": _read_pow,
}
