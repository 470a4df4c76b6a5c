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

from lipjax.lipschitz import rounding_allowance
from lipjax.lipschitz.accuracy import accuracy
from lipjax.verifier.graph import Emit, Operator, Weights

_CLEAR = 2.0**-8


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


def ratio(top: Array, bottom: Array, otherwise: Array | float) -> Array:
    usable = bottom > 1e-30
    return jnp.where(usable, top / jnp.where(usable, bottom, 1), otherwise)


@dataclass(frozen=True)
class Activation(Operator):
    """Any slope gives true lines, because their offsets are the extremes of f(z) - slope * z."""

    absolute_error: ClassVar[float] = 0.0
    """What runtimes may add to the relative error of `error`."""
    argument_error: ClassVar[float] = 0.0
    """What they may add for each unit of the input's size."""
    is_never_negative: ClassVar[bool] = False
    has_a_domain: ClassVar[bool] = False
    """Whether some inputs give no proof, so that the ends of an interval matter beyond their rounding."""
    has_true_slopes: ClassVar[bool] = True
    """Whether `slopes` bounds its derivative."""
    has_one_kink: ClassVar[bool] = False
    """Whether one split makes it linear."""
    accuracy_field: ClassVar[str | None] = None
    """The field of `Accuracy` that holds the backend's worst error in the function, if that can pass 4 units."""

    @abc.abstractmethod
    def function(self, z: Array) -> Array: ...

    @abc.abstractmethod
    def derivative(self, z: Array) -> Array: ...

    def touching(self, slope: Array, span: Span) -> list[Array]:
        """Every z at which the derivative is `slope`, and any other points."""
        return []

    def turning(self, lower: Array, upper: Array) -> list[Array]:
        """The points of the interval, besides its ends, at which the function may be least or largest."""
        return [jnp.clip(0, lower, upper)]

    def apply(self, weights: Weights, *inputs: Array) -> Array:
        return self.function(inputs[0])

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        return emit(type(self).__name__, *inputs)

    def units_off(self) -> int:
        return getattr(accuracy(), self.accuracy_field) if self.accuracy_field else 4

    def error(self, magnitude: Array, z: Array) -> Array:
        """How far a float32 implementation may be from a true value of this magnitude, on an input of size z."""
        error = rounding_allowance(magnitude, self.units_off()) + self.absolute_error
        return error + self.argument_error * z if self.argument_error else error

    @staticmethod
    def _extremes(values: list[Array]) -> tuple[Array, Array]:
        return reduce(jnp.minimum, values), reduce(jnp.maximum, values)

    def image(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Bounds on what any implementation returns on the interval."""
        low, high = self._extremes([self.function(z) for z in (lower, upper, *self.turning(lower, upper))])
        size = jnp.maximum(jnp.abs(lower), jnp.abs(upper))
        low, high = low - 2 * self.error(jnp.abs(low), size), high + 2 * self.error(jnp.abs(high), size)
        return jnp.maximum(low, 0) if self.is_never_negative else low, high

    def slopes(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """The least and largest slope that its lines take."""
        return self._extremes([self.derivative(z) for z in (lower, upper, jnp.clip(0, lower, upper))])

    def is_open(self, lower: Array, upper: Array) -> Array:
        """Where the two lines differ, so that tighter bounds or a split can help."""
        return upper > lower

    def split_point(self, lower: Array, upper: Array) -> Array:
        return jnp.where((4 * lower < -upper) & (4 * upper > -lower), 0, (lower + upper) / 2)

    def chord(self, span: Span) -> Array:
        least, most = self.slopes(span.lower, span.upper)
        rise = self.function(span.upper) - self.function(span.lower)
        return jnp.clip(ratio(rise, span.upper - span.lower, least), least, most)

    def usual_choice(self, span: Span) -> Array:
        """The choice that makes both lines parallel to the chord."""
        least, most = self.slopes(span.lower, span.upper)
        return jnp.clip(ratio(self.chord(span) - least, most - least, 0.5), 0, 1)

    def offsets(self, span: Span, slope: Array) -> tuple[Array, Array]:
        touching = [jnp.clip(z, span.lower, span.upper) for z in self.touching(jax.lax.stop_gradient(slope), span)]
        points = [span.lower, span.upper, *touching]
        return self._extremes([self.function(z) - span.image - slope * (z - span.centre) for z in points])

    def parallel_lines(self, span: Span, slope: Array | None = None) -> Lines:
        slope = self.chord(span) if slope is None else slope
        low, high = self.offsets(span, slope)
        return Lines(slope, low, slope, high)

    def lines(self, span: Span, choice: Array) -> Lines:
        """`choice` goes from 0 to 1 over the useful slopes."""
        least, most = self.slopes(span.lower, span.upper)
        return self.parallel_lines(span, least + choice * (most - least))


@dataclass(frozen=True)
class Watched(Activation):
    """It changes nothing, and is there so that linear bounds tighten a tensor and the search can split it."""

    for_its_sign: bool = False
    """Whether bounds matter only until they settle that."""

    def function(self, z: Array) -> Array:
        return z

    def derivative(self, z: Array) -> Array:
        return jnp.ones_like(z)

    def error(self, magnitude: Array, z: Array) -> Array:
        return jnp.zeros_like(magnitude)

    def image(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return lower, upper

    def is_open(self, lower: Array, upper: Array) -> Array:
        return ~((lower > _CLEAR) | (upper < -_CLEAR)) if self.for_its_sign else upper > lower

    def split_point(self, lower: Array, upper: Array) -> Array:
        return lower / 2 + upper / 2

    def chord(self, span: Span) -> Array:
        return jnp.ones_like(span.lower)

    def offsets(self, span: Span, slope: Array) -> tuple[Array, Array]:
        return jnp.zeros_like(slope), jnp.zeros_like(slope)

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        return inputs[0]


@dataclass(frozen=True)
class Relu(Activation):
    has_one_kink = True

    def function(self, z: Array) -> Array:
        return jnp.maximum(z, 0)

    def derivative(self, z: Array) -> Array:
        return (z > 0).astype(z.dtype)

    def touching(self, slope: Array, span: Span) -> list[Array]:
        return [jnp.zeros_like(slope)]

    def error(self, magnitude: Array, z: Array) -> Array:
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
        chord = jnp.where(is_open, ratio(upper, upper - lower, 0.5), fixed)
        above = jnp.maximum(*(self.function(z) - image - chord * (z - centre) for z in (lower, upper)))
        slope = jnp.where(is_open, choice, fixed)
        return Lines(slope, slope * centre - image, chord, above)


@dataclass(frozen=True)
class Limit(Activation):
    """max(z, at) for side 1, and min(z, at) for side -1."""

    at: float
    side: int
    has_one_kink = True

    def function(self, z: Array) -> Array:
        return (jnp.maximum if self.side > 0 else jnp.minimum)(z, self.at)

    def derivative(self, z: Array) -> Array:
        return (self.side * z > self.side * self.at).astype(z.dtype)

    def touching(self, slope: Array, span: Span) -> list[Array]:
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

    def touching(self, slope: Array, span: Span) -> list[Array]:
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

    def touching(self, slope: Array, span: Span) -> list[Array]:
        z = 2 * _tanh_touching(4 * slope)
        return [z, -z]


@dataclass(frozen=True)
class Square(Activation):
    is_never_negative = True

    def function(self, z: Array) -> Array:
        return z * z

    def derivative(self, z: Array) -> Array:
        return 2 * z

    def touching(self, slope: Array, span: Span) -> list[Array]:
        return [slope / 2]

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        return emit("Mul", *inputs, *inputs)


@dataclass(frozen=True)
class Sqrt(Activation):
    """An interval that reaches below 0 gives NaN, and so no proof."""

    absolute_error = 2.0**-62  # The root of an input that is flushed to zero.
    is_never_negative = has_a_domain = True
    has_true_slopes = False

    def function(self, z: Array) -> Array:
        return jnp.sqrt(z)

    def derivative(self, z: Array) -> Array:
        return 0.5 / jnp.sqrt(z)

    def touching(self, slope: Array, span: Span) -> list[Array]:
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
    has_a_domain = True

    def function(self, z: Array) -> Array:
        return jnp.log(z)

    def derivative(self, z: Array) -> Array:
        return 1 / z

    def touching(self, slope: Array, span: Span) -> list[Array]:
        return [1 / slope]
