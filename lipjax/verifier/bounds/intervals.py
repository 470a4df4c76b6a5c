"""Interval bounds, and the rounding noise that every other bound charges."""

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import product, starmap
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from lipjax.lipschitz import round_up, rounding_allowance
from lipjax.lipschitz.accuracy import accuracy
from lipjax.lipschitz.rounding import LEAST_FACTOR, TINY
from lipjax.verifier.bounds.regions import Ball, Region, ball_reach
from lipjax.verifier.geometry import Shape
from lipjax.verifier.graph import Affine, Graph, Operator, Weights
from lipjax.verifier.operators.activations import Activation
from lipjax.verifier.operators.arithmetic import Larger, Scale, Sum
from lipjax.verifier.operators.convolution import Conv
from lipjax.verifier.operators.dense import Dense
from lipjax.verifier.operators.planar import Planar, Range

_MANY_LANES = 16
_NEGLIGIBLE = 2.0**-72


class Enclosure(NamedTuple):
    """What is known of one tensor, as [*shape, boxes]."""

    lower: Array
    upper: Array
    centre: Array
    """Its value in one run, at the middle of the box. Linear bounds relate deviations from it."""
    noise: Array | None = None
    """What a linear bound pays for each unit of coefficient on this tensor. For the input, the box's radius."""
    ball: Ball | None = None
    """For an input whose frames have budgets. Its `noise` is then only the ball's slack."""

    @property
    def magnitude(self) -> Array:
        return Range(*self[:3]).magnitude

    @property
    def deviation(self) -> Array:
        return Range(*self[:3]).deviation


def as_range(enclosure: Enclosure) -> Range:
    return Range(*(part[..., None, :] for part in (enclosure.lower, enclosure.upper, enclosure.centre)))


def as_source(lower: Array, upper: Array, centre: Array, n_nodes: int) -> Enclosure:
    """A tensor of which only its box is used."""
    deviation = Enclosure(lower, upper, centre).deviation
    return Enclosure(lower, upper, centre, round_up(deviation, math.prod(lower.shape[:-1]) // 2 + n_nodes))


def _side_by_side(function: Callable[..., Array], *columns: list[Array]) -> list[Array]:
    """Apply a function of several tensors to several sets of them in one call, unless each fills the vectors."""
    if columns[0][0].shape[-1] >= _MANY_LANES:
        return [function(*tensors) for tensors in columns]
    stacked = [jnp.concatenate(versions, axis=-1) for versions in zip(*columns, strict=True)]
    return jnp.split(function(*stacked), len(columns), axis=-1)


@partial(jax.jit, static_argnums=(0, 3, 4))
def _affine(operator: Affine, weights: Weights, inputs: list[Enclosure], shape: Shape, n_nodes: int) -> Enclosure:
    weight, bias = weights.weight, 0.0 if weights.bias is None else weights.bias[..., None]
    magnitudes = [x.magnitude for x in inputs]
    roundings = operator.roundings(weight, *magnitudes)
    # Pulling coefficients back through the operator, and adding them to other nodes', rounds too.
    fan_out = operator.fan_out(weight, shape, *(x.lower.shape[:-1] for x in inputs))
    if isinstance(roundings, int) and roundings == 0 and weights.bias_doubt is None:
        same = _monotone(operator, weights, *inputs)
        return same if fan_out == 1 else same._replace(noise=rounding_allowance(same.deviation, fan_out + n_nodes))

    middles = [x.lower / 2 + x.upper / 2 for x in inputs]
    radii = [jnp.maximum(x.upper - middle, middle - x.lower) for x, middle in zip(inputs, middles, strict=True)]
    middle, centre = _side_by_side(lambda *x: operator.apply(weights, *x), middles, [x.centre for x in inputs])
    radius, deviation = _side_by_side(lambda *x: operator.absolute(weight, *x), radii, [x.deviation for x in inputs])
    floored = None if weight is None else jnp.abs(weight) + LEAST_FACTOR
    size = operator.magnitude(floored, *(magnitude + LEAST_FACTOR for magnitude in magnitudes))
    # It covers this run and the one that is bounded.
    size, count = size + jnp.abs(bias), accuracy().two_runs * (roundings + 4) - 4
    error = rounding_allowance(size, count)
    if type(operator) in (Dense, Conv):
        # No partial sum passes the larger of the positive terms' sum and the negative ones'.
        largest_sum = (size + jnp.abs(middle) + round_up(radius, roundings)) / 2 + 2 * error
        error = jnp.minimum(error, rounding_allowance(largest_sum, count) + rounding_allowance(size, 2))
    if weights.weight_doubt is not None:
        moved = operator.absolute(weights.weight_doubt + LEAST_FACTOR, *(x + LEAST_FACTOR for x in magnitudes))
        error += round_up(moved, 2 * roundings)
    if weights.bias_doubt is not None:
        error += round_up(weights.bias_doubt[..., None], roundings)
    error = jax.lax.stop_gradient(error)
    below = above = radius
    if (ball := inputs[0].ball) and isinstance(operator, Conv) and operator.groups == shape[0] == 1:
        middle, (below, above) = centre, ball_reach(operator, weight, ball)
    lower, upper = middle - (round_up(below, roundings) + error), middle + (round_up(above, roundings) + error)
    noise = round_up(error + rounding_allowance(deviation, fan_out + n_nodes), math.prod(shape) + n_nodes)
    return Enclosure(lower, upper, centre, noise)


@partial(jax.jit, static_argnums=(0, 2))
def _activation(operator: Activation, before: Enclosure, n_nodes: int) -> Enclosure:
    after = Enclosure(*operator.image(before.lower, before.upper), operator.function(before.centre))
    steepest = jnp.maximum(1, jnp.maximum(*map(jnp.abs, operator.slopes(before.lower, before.upper))))
    reach = after.deviation + steepest * before.deviation
    # Only an open neuron has an offset, which then passes through a sum over the whole tensor.
    is_open = operator.is_open(before.lower, before.upper)
    roundings = jnp.where(is_open, math.prod(reach.shape[:-1]) // 2, 0) + n_nodes + 8
    return after._replace(
        noise=3 * operator.error(after.magnitude, before.magnitude) + rounding_allowance(reach, roundings)
    )


@partial(jax.jit, static_argnums=(0, 2))
def _planar(operator: Planar, inputs: list[Enclosure], n_nodes: int) -> Enclosure:
    ranges, centre = list(map(as_range, inputs)), operator.apply(Weights(), *(x.centre for x in inputs))
    output = Range(*operator.image(None, *ranges), centre[..., None, :])
    noise = operator.noise(output, *ranges, n_nodes=n_nodes)
    return Enclosure(output.lower[..., 0, :], output.upper[..., 0, :], centre, noise[..., 0, :])


def _monotone(operator: Operator, weights: Weights, *inputs: Enclosure) -> Enclosure:
    lower, upper, centre = (operator.apply(weights, *parts) for parts in zip(*(x[:3] for x in inputs), strict=True))
    return Enclosure(lower, upper, centre)


def enclose_input(graph: Graph, region: Region) -> Enclosure:
    if region.ball is None:
        return as_source(region.lower, region.upper, region.centre, len(graph.nodes))
    (centre, slack, up, down, swing), roundings = region.ball, graph.n_inputs + len(graph.nodes) + 32
    # A sum along the swing may cancel, so its error is paid for in the slack.
    slack, up, down = (round_up(part, roundings) for part in (slack + rounding_allowance(swing, roundings), up, down))
    return Enclosure(region.lower, region.upper, centre, slack, Ball(centre, slack, up, down, swing))


def enclose_next(graph: Graph, known: list[Enclosure]) -> Enclosure:
    """The enclosure of the first tensor that is not yet known."""
    number, n_nodes = len(known), len(graph.nodes)
    (operator, sources), weights = graph.nodes[number - 1], graph.weights[number - 1]
    inputs = [known[source] for source in sources]
    if isinstance(operator, Activation):
        return _activation(operator, inputs[0], n_nodes)
    if isinstance(operator, Planar):
        return _planar(operator, inputs, n_nodes)
    if not isinstance(operator, Affine):
        return _monotone(operator, weights, inputs[0])
    enclosure = _affine(operator, weights, inputs, graph.shapes[number], n_nodes)
    if isinstance(operator, Larger):
        lower, upper = (jnp.maximum(inputs[0][side], inputs[1][side]) for side in (0, 1))  # type: ignore[arg-type]
        return enclosure._replace(lower=lower, upper=upper, centre=jnp.clip(enclosure.centre, lower, upper))
    if enclosure.noise is not None and _reaches_a_domain(graph, number):
        return enclosure._replace(
            lower=jnp.maximum(enclosure.lower, _least(operator, weights, inputs, enclosure.lower.shape))
        )
    return enclosure


def _reaches_a_domain(graph: Graph, number: int) -> bool:
    """Whether a tensor reaches a root, a logarithm or a quotient through no dense layer after it but one."""
    reached = {number: 0}
    for later, (operator, inputs) in enumerate(graph.nodes[number:], number + 1):
        if steps := [reached[x] for x in inputs if x in reached]:
            if isinstance(operator, Activation) and operator.has_a_domain:
                return True
            reached[later] = min(steps) + isinstance(operator, Dense | Conv)
            if reached[later] > 1:
                del reached[later]
    return False


@partial(jax.jit, static_argnums=(0, 3))
def _least(operator: Affine, weights: Weights, inputs: list[Enclosure], shape: Shape) -> Array:
    """A lower bound that does not pay for the rounding of the interval's far end."""
    floor = jnp.broadcast_to(_floor(operator, weights, inputs), shape)
    if type(operator) not in (Scale, Sum) or weights.weight_doubt is not None or weights.bias_doubt is not None:
        return floor
    weight, bias = weights.weight, 0.0 if weights.bias is None else weights.bias[..., None]
    floored, count = None if weight is None else jnp.abs(weight) + LEAST_FACTOR, 2 * operator.roundings(weight) + 8

    def at(*ends: Array) -> Array:
        size = operator.absolute(floored, *(jnp.abs(end) + LEAST_FACTOR for end in ends)) + jnp.abs(bias)
        return operator.apply(weights, *ends) - rounding_allowance(size, count)

    return jnp.maximum(floor, reduce(jnp.minimum, starmap(at, product(*((x.lower, x.upper) for x in inputs)))))


def _is_not_negative(values: ArrayLike) -> Array:
    """By its bits, since a comparison may take a negative subnormal number for zero."""
    bits = jax.lax.bitcast_convert_type(values, jnp.int32)
    return (bits >= 0) | (bits == -(2**31))


def _floor(operator: Affine, weights: Weights, inputs: list[Enclosure]) -> Array:
    """A sum of non-negative terms stays above its bias however it is rounded, which a logarithm needs to know."""
    weight = jnp.ones((), jnp.float32) if weights.weight is None else weights.weight
    weight_doubt, bias_doubt = (0 if doubt is None else doubt for doubt in weights[2:])
    positive = jnp.all(_is_not_negative(weight) & (weight >= weight_doubt))
    positive &= not (isinstance(operator, Sum) and operator.subtract)
    # A factor that was flushed or rounded to zero may have been negative.
    flushed = 2 * TINY * jnp.abs(weight).sum()
    for x in inputs:
        positive &= jnp.all(_is_not_negative(x.lower).reshape(-1, x.lower.shape[-1]), axis=0)
        flushed += 2 * TINY * x.magnitude.reshape(-1, x.lower.shape[-1]).sum(axis=0)
    bias = jnp.zeros(1, jnp.float32) if weights.bias is None else (weights.bias - bias_doubt)[..., None]
    positive, flushed = (jax.lax.broadcast_to_rank(part, bias.ndim) for part in (positive, flushed))
    floor = jnp.maximum(bias * (1 - 2.0**-20) - flushed, jnp.where(flushed < _NEGLIGIBLE, 0, -jnp.inf))
    return jnp.where(positive & (bias >= 0), floor, -jnp.inf)


def enclose(graph: Graph, region: Region) -> list[Enclosure]:
    known = [enclose_input(graph, region)]
    while len(known) < len(graph.shapes):
        known.append(enclose_next(graph, known))
    return known


def as_rows(graph: Graph, known: list[Enclosure], *bounds: Array) -> tuple[Array, Array]:
    """The output's bounds, or others. Where any tensor may be NaN or infinite they are infinite, and prove nothing."""
    lower, upper = (bound.reshape(graph.n_outputs, -1).T for bound in bounds or (known[-1].lower, known[-1].upper))
    usable = all_finite(known)[:, None]
    return jnp.where(usable, lower, -jnp.inf), jnp.where(usable, upper, jnp.inf)


def all_finite(known: list[Enclosure]) -> Array:
    """For each box. A ReLU or a slice could otherwise hide an overflow that spoils a real run."""
    widths = [(x.upper - x.lower).reshape(-1, x.lower.shape[-1]) for x in known]
    return jnp.isfinite(jnp.concatenate(widths)).all(axis=0)


@jax.jit
def interval_bounds(graph: Graph, lower: ArrayLike, upper: ArrayLike) -> tuple[Array, Array]:
    """Bound a network's outputs over boxes by interval bound propagation.

    A linear layer maps the interval m +- r to (W m + b) +- |W| r, and an activation maps it to its image. It is the
    cheapest of the bounds, and has a gradient in the weights, for training.

    Args:
        graph: The network.
        lower: The boxes' lower corners, as [boxes, ...] with `graph.n_inputs` values in a row.
        upper: Their upper corners, in the same shape.

    Returns:
        Lower and upper bounds on the outputs, each as [boxes, outputs]. They hold in exact arithmetic and for any
        float32 run, and are infinite for a box in which a tensor may be NaN or overflow.

    Examples:
        >>> from lipjax.verifier import Builder
        >>> from lipjax.verifier.operators.activations import Relu
        >>> from lipjax.verifier.operators.dense import Dense
        >>> builder = Builder((1, 1))
        >>> both_signs = builder.add(Dense(), builder.last, weight=[[1.0], [-1.0]])
        >>> absolute = builder.finish(builder.add(Dense(), builder.add(Relu(), both_signs), weight=[[1.0, 1.0]]))
        >>> low, high = interval_bounds(absolute, jnp.array([[-1.0]]), jnp.array([[2.0]]))
        >>> f"{low[0, 0]:z.2f} <= |x| <= {high[0, 0]:.2f}"
        '0.00 <= |x| <= 3.00'
    """
    return as_rows(graph, enclose(graph, Region(graph.to_lanes(lower), graph.to_lanes(upper))))
