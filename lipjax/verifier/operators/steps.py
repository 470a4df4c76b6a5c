"""What jumps: signs, rounding, comparisons and the place of a maximum. Whole numbers and truths are held as floats."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from onnx import TensorProto

from lipjax.errors import LipjaxError
from lipjax.lipschitz.rounding import TINY
from lipjax.verifier.graph import Emit, Weights
from lipjax.verifier.operators.activations import Activation, Span
from lipjax.verifier.operators.planar import Planar, Range

LARGEST_WHOLE = 2**24
_LEAST_NORMAL_BITS = 2**23
# Each way to round, with the least and the most that it adds.
_WAYS = {
    "Floor": (jnp.floor, -1, 0),
    "Ceil": (jnp.ceil, 0, 1),
    "Round": (jnp.rint, -0.5, 0.5),
    "Trunc": (jnp.trunc, -1, 1),
}


def past_subnormals(lower: Array, upper: Array) -> tuple[Array, Array]:
    """An interval that holds this one whether or not its ends are flushed to zero."""

    def outwards(end: Array, side: int) -> Array:
        bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(end), jnp.int32)
        is_subnormal = ((bits & (2**31 - 1)) > 0) & ((bits & (2**31 - 1)) < _LEAST_NORMAL_BITS)
        return jnp.where(is_subnormal, jnp.where((bits < 0) == (side < 0), side * TINY, 0), end)

    return outwards(lower, -1), outwards(upper, 1)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_a_slope(operator: "Stairs", z: Array) -> Array:
    return operator.stepped(z)


@_with_a_slope.defjvp
def _slope(operator: "Stairs", primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return operator.stepped(primals[0]), operator.derivative(primals[0]) * tangents[0]


@dataclass(frozen=True)
class Stairs(Activation):
    """Its `derivative` is that of a smooth function nearby, so that an attack or training has one to follow."""

    way: str
    limits: tuple[float, float] = (-np.inf, np.inf)
    """Those of a type of whole numbers. Runs disagree beyond them, so there is no proof there."""
    has_true_slopes = False

    def stepped(self, z: Array) -> Array:
        return _WAYS[self.way][0](z)

    def function(self, z: Array) -> Array:
        return _with_a_slope(self, z)

    def derivative(self, z: Array) -> Array:
        return jnp.ones_like(z)

    def error(self, magnitude: Array, z: Array) -> Array:
        return jnp.zeros_like(magnitude)

    def image(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        low, high = map(self.function, past_subnormals(lower, upper))
        return jnp.where(low < self.limits[0], -jnp.inf, low), jnp.where(high > self.limits[1], jnp.inf, high)

    def is_open(self, lower: Array, upper: Array) -> Array:
        return ~jnp.equal(*self.image(lower, upper))

    def slopes(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return jnp.zeros_like(lower), self.is_open(lower, upper).astype(jnp.float32)

    def chord(self, span: Span) -> Array:
        low, high = self.image(span.lower, span.upper)
        return jnp.where(high - low > 1, self.slopes(span.lower, span.upper)[1], 0)

    def offsets(self, span: Span, slope: Array) -> tuple[Array, Array]:
        ends = zip(self.image(span.lower, span.upper), _WAYS.get(self.way, (None, 0, 0))[1:], strict=True)
        low, high = (
            (1 - slope) * (end - span.image) + slope * (added - (span.image - span.centre)) for end, added in ends
        )
        return low, high

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        if self.way == "Trunc":
            return emit("Mul", emit("Sign", *inputs), emit("Floor", emit("Abs", *inputs)))
        return emit(self.way, *inputs)


@dataclass(frozen=True)
class Sign(Stairs):
    way: str = "Sign"

    def stepped(self, z: Array) -> Array:
        return jnp.sign(z)

    def derivative(self, z: Array) -> Array:
        usual = jnp.abs(z).mean(axis=tuple(range(z.ndim - 1)), keepdims=True) / 2 + 1e-20
        return 1 / (usual + z * z / usual)

    def slopes(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return jnp.zeros_like(lower), jnp.zeros_like(lower)


@dataclass(frozen=True)
class Comparison(Planar):
    """1 where the first is `Equal` to the second, `Less` or `LessOrEqual`, and otherwise 0. They have one rank."""

    relation: str

    def apply(self, weights: Weights, *inputs: Array) -> Array:
        holds = {"Equal": jnp.equal, "Less": jnp.less, "LessOrEqual": jnp.less_equal}[self.relation]
        return holds(*inputs).astype(jnp.float32)

    def image(self, weight: Any, *inputs: Range) -> tuple[Array, Array]:
        (a_low, a_high), (b_low, b_high) = (past_subnormals(x.lower, x.upper) for x in inputs)
        if self.relation != "Equal":
            return self.apply(Weights(), a_high, b_low), self.apply(Weights(), a_low, b_high)
        must, may = (a_high <= b_low) & (b_high <= a_low), (a_low <= b_high) & (b_low <= a_high)
        return must.astype(jnp.float32), may.astype(jnp.float32)

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        return emit("Cast", emit(self.relation, *inputs), to=TensorProto.FLOAT)


@dataclass(frozen=True)
class Winner(Planar):
    """The first place of the largest of `count` values, from the leads of all pairs i < j along one axis."""

    axis: int
    count: int
    tie: float
    """A run may take either of two values that are this close."""

    def _least_leads(self, leads: Array, negated: Array) -> Array:
        """Of each place over all others, along the first axis."""
        first, second = np.triu_indices(self.count, 1)
        places = [
            np.r_[np.flatnonzero(first == own), len(first) + np.flatnonzero(second == own)] for own in range(self.count)
        ]
        both = jnp.moveaxis(jnp.concatenate([leads, -negated], axis=self.axis), self.axis, 0)
        return both[np.array(places)].min(axis=1)

    def _ends(self, may_win: Array) -> tuple[Array, Array]:
        places = np.arange(self.count, dtype=np.float32).reshape(-1, *[1] * (may_win.ndim - 1))
        first, last = jnp.where(may_win, places, self.count - 1).min(axis=0), jnp.where(may_win, places, 0).max(axis=0)
        return jnp.expand_dims(first, self.axis), jnp.expand_dims(last, self.axis)

    def apply(self, weights: Weights, *inputs: Array) -> Array:
        return self._ends(self._least_leads(inputs[0], inputs[0]) >= 0)[0]

    def image(self, weight: Any, *inputs: Range) -> tuple[Array, Array]:
        return self._ends(self._least_leads(inputs[0].upper, inputs[0].lower) >= -self.tie)

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        raise LipjaxError("a graph that was read from an ArgMax cannot be written; use the original file")
