"""Optimised slopes and split multipliers (alpha- and beta-CROWN: Xu et al. 2021, Wang et al. 2021).

Every value of the parameters gives a true bound, so the optimiser needs no guarantee of its own. Neurons are the
outputs of all activations, end to end. Arrays have one row of a batch in each column.
"""

import math
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.lipschitz import rounding_allowance
from lipjax.lipschitz.accuracy import accuracy
from lipjax.runtime.primitives import look_up, sum_rows
from lipjax.verifier.bounds.backward import Backward, span_of, through_lines
from lipjax.verifier.bounds.crown import activations_of, lowest_value
from lipjax.verifier.bounds.intervals import Enclosure, as_range
from lipjax.verifier.bounds.regions import Region
from lipjax.verifier.graph import Graph
from lipjax.verifier.operators.activations import Activation, Span
from lipjax.verifier.operators.planar import Range
from lipjax.verifier.operators.products import Bilinear

# A multiplier is added to a coefficient, so its steps are this share of the coefficients' size.
_MULTIPLIER_STEP = 0.3
_MOST_HALVINGS = 20


class Objectives(NamedTuple):
    """Each row bounds `weights @ outputs + sign * (the input of neuron probe)` from below, under its splits."""

    side: Any
    """[neurons, rows]: positive above the neuron's first split, negative below it, and 0 if it is not split.

    Size 1 is that whole side, and the halves of part n are parts 2n and 2n + 1.
    """
    parameter: Any
    """[neurons, rows]: a split's multiplier, from 0 up, and otherwise the choice of slope, from 0 to 1."""
    weights: Any
    """[outputs, rows]: the optimiser shifts weight among the positive ones."""
    probe: Any
    sign: Any
    """[rows], like `probe`. It is 0 where only the outputs are bounded."""

    def take(self, rows: np.ndarray) -> "Objectives":
        return Objectives(*(part.take(rows, axis=-1) for part in self))


class Refined(NamedTuple):
    bound: Any
    parameter: Any
    weights: Any
    loss: Any
    """[neurons, rows]: about how much of the bound each neuron's relaxation gives away."""
    slope: Any
    """[inputs, rows]: the coefficients on the input."""
    point: Any
    """[inputs, rows]: about where the relaxed network is least."""


def neuron_slices(graph: Graph) -> dict[int, slice]:
    """Where each activation's tensor lies among the neurons."""
    sizes = {number: math.prod(graph.shapes[number]) for number in activations_of(graph)}
    return {n: slice(end - sizes[n], end) for n, end in zip(sizes, accumulate(sizes.values()), strict=True)}


def _part(lower: Array, upper: Array, number: Array) -> tuple[Array, Array, Any]:
    """A numbered part of an interval, a little wider so that the parts cover it, and how often it was halved."""
    depth = sum((number >> (shift + 1) > 0).astype(jnp.int32) for shift in range(_MOST_HALVINGS))
    count = jnp.left_shift(1, depth)
    first, last = ((number - count + end).astype(jnp.float32) / count.astype(jnp.float32) for end in (0, 1))
    room = rounding_allowance(jnp.abs(lower) + jnp.abs(upper), accuracy().quotient)
    low, high = lower + (upper - lower) * first - room, lower + (upper - lower) * last + room
    return jnp.maximum(low, lower), jnp.minimum(high, upper), depth


class _Layer:
    """One activation under each row's splits, as [neurons, rows]."""

    def __init__(self, operator: Activation, root: Span, noise: Array, side: Array, probed: Array) -> None:
        self.operator, self._noise, self._probed = operator, noise, probed
        self._point, self._side = operator.split_point(root.lower, root.upper), jnp.sign(side).astype(jnp.float32)
        self.is_split = side != 0
        lower, upper = jnp.where(side > 0, self._point, root.lower), jnp.where(side < 0, self._point, root.upper)
        self._depth: Any = 0
        self.least_multiplier: Any = 0
        if not operator.has_one_kink:
            lower, upper, self._depth = _part(lower, upper, jnp.maximum(jnp.abs(side), 1))
            # A part that has two new ends may be pressed from either.
            self.least_multiplier = jnp.where(jnp.abs(side) > 1, -jnp.inf, 0)
        self.span = root._replace(lower=lower, upper=upper)

    def relax(self, outgoing: Array, parameter: Array) -> tuple[Array, Array]:
        span = self.span
        choice = jnp.where(self.is_split, self.operator.usual_choice(span), parameter)
        incoming, offsets = through_lines(outgoing, self.operator.lines(span, choice))
        pull, end = parameter * self._side, self._point
        if not self.operator.has_one_kink:
            end = jnp.where((parameter >= 0) == (self._side > 0), span.lower, span.upper)
        offsets -= pull * (span.centre - end)
        rounding = jax.lax.stop_gradient(jnp.abs(pull) + jnp.abs(self._probed)) * self._noise
        return incoming + (self._probed - pull), offsets - rounding

    def loss(self, outgoing: Array, parameter: Array, in_products: Array | int) -> Array:
        """The gap between the function and its line at the split point, and never 0 for a neuron that can be split."""
        span, operator = self.span, self.operator
        point = jnp.where(self.is_split, span.lower / 2 + span.upper / 2, self._point)
        choice = jnp.where(self.is_split, operator.usual_choice(span), jnp.clip(parameter, 0, 1))
        slope, offset = through_lines(outgoing, operator.lines(span, choice))
        gap = outgoing * (operator.function(point) - span.image) - slope * (point - span.centre) - offset
        tie_break = 1e-4 * jnp.abs(outgoing) * (span.upper - span.lower) + 1e-30
        can_split = operator.is_open(span.lower, span.upper)
        if operator.has_one_kink:
            return jnp.where(can_split & ~self.is_split, jnp.abs(gap) + tie_break + in_products, 0)
        # Both factors of a product have one loss, and take turns.
        loss = (jnp.abs(gap) + tie_break + in_products) * jnp.where(self.is_split, 0.98 - 0.02 * self._depth, 1)
        return jnp.where(can_split & (self._depth < _MOST_HALVINGS), loss, 0)


def _narrowed_factors(graph: Graph, known: list[Enclosure], layers: dict[int, _Layer]) -> dict[int, Range]:
    """Each neuron that is a factor of a product, under each row's splits."""
    factors = {x for operator, inputs in graph.nodes if isinstance(operator, Bilinear) for x in inputs if x in layers}
    found = {}
    for number in sorted(factors):
        root, (lower, upper, *_) = as_range(known[number]), layers[number].span
        low, high = (x.reshape(*graph.shapes[number], -1, 1) for x in layers[number].operator.image(lower, upper))
        found[number] = Range(jnp.clip(low, *root[:2]), jnp.clip(high, *root[:2]), root.centre)
    return found


def _losses_in_products(graph: Graph, factors: dict[int, Range], on_products: dict[int, Array]) -> dict[int, Array]:
    """What halving each factor's interval would gain."""
    found: dict[int, Any] = dict.fromkeys(factors, 0)
    for number, coefficients in on_products.items():
        operator, inputs = graph.nodes[number - 1]
        assert isinstance(operator, Bilinear)
        slack, pull = jax.vjp(operator.product, *(factors[x].radius for x in inputs))
        for source, part in zip(inputs, pull(jnp.abs(coefficients).reshape(slack.shape)), strict=True):
            found[source] += (part * factors[source].radius).reshape(-1, coefficients.shape[-1]) / 2
    return found


class _State(NamedTuple):
    step: Array
    best: Array
    parameters: list[Array]
    """Each layer's, then the weights."""
    adam: Any
    outgoing: list[Array]
    """The coefficients on each layer's output, on each product, and on the network's input."""
    point: Array
    """A running mean of the inputs at which the linear bounds were least."""


def refine(graph: Graph, known: list[Enclosure], rows: Objectives, steps: Any, rate: Any, goal: Any) -> Refined:
    """Improve each row's bound with Adam, for `steps` passes or until all are above `goal`. `known` is for one box."""
    import optax  # It is slow to import, and most instances are decided before they come here.

    adam = optax.scale_by_adam(b1=0.7, b2=0.95, eps=1e-20)
    slices, n_rows = neuron_slices(graph), len(rows.probe)
    layers, centres = {}, []
    for number, (operator, _) in activations_of(graph).items():
        root = Span(*(part.reshape(-1, 1) for part in span_of(graph, known, number)))
        places = np.arange(slices[number].start, slices[number].stop, dtype=np.int32)[:, None]
        probed = jnp.where(places == rows.probe[None], rows.sign[None], 0)
        side, noise = rows.side[slices[number]].astype(jnp.int32), jnp.reshape(known[number].noise, (-1, 1))  # type: ignore[arg-type]
        layers[number] = _Layer(operator, root, noise, side, probed)
        centres.append(root.centre[:, 0])
    factors = _narrowed_factors(graph, known, layers)
    backward = Backward(graph, known, narrowed=factors)
    products = [number for number, node in enumerate(graph.nodes, 1) if isinstance(node.operator, Bilinear)]
    probed_centre = rows.sign * look_up(_joined(centres, ()), rows.probe) if layers else 0 * rows.sign
    output_centre, region = known[-1].centre.reshape(-1, 1), Region(known[0].lower, known[0].upper, known[0].ball)

    def bounds(parameters: list[Array]) -> tuple[Array, tuple[Array, list[Array]]]:
        def relax(number: int, coefficients: Array) -> tuple[Array, Array]:
            incoming, offsets = layers[number].relax(coefficients[:, 0, :, 0], parameters[list(layers).index(number)])
            return incoming[:, None, :, None], offsets[:, None, :, None]

        weights = parameters[-1]
        pulled = backward.pull(len(graph.nodes), weights[:, None, :, None], relax)
        deviation, at_centre = pulled.bound[0, :, 0], weights * output_centre
        centre = at_centre.sum(axis=0) + probed_centre
        rounding = rounding_allowance(jnp.abs(at_centre).sum(axis=0) + jnp.abs(probed_centre), len(weights) + 1)
        outgoing = [pulled.on(graph, number)[:, 0, :, 0] for number in (*layers, *products, 0)]
        return (centre + deviation).sum(), (lowest_value(centre - rounding, deviation), outgoing)

    def advance(state: _State) -> _State:
        slopes, (bound, outgoing) = jax.grad(bounds, has_aux=True)(state.parameters)
        count = state.step.astype(jnp.float32) + 1
        directions, adam_state = adam.update(slopes, state.adam)
        size = rate * (1 - 0.8 * count / steps)
        moves = [size * direction for direction in directions]

        parameters = []
        for layer, old, move, coefficients in zip(layers.values(), state.parameters, moves, outgoing, strict=False):
            typical = jnp.abs(coefficients) + sum_rows(jnp.abs(coefficients))[None] / len(coefficients)
            new = jnp.where(layer.is_split, old + _MULTIPLIER_STEP * move * typical, jnp.minimum(old + move, 1))
            parameters.append(jnp.maximum(new, layer.least_multiplier))
        weights = state.parameters[-1] * jnp.exp(2 * moves[-1])
        scale = jnp.abs(weights).sum(axis=0, keepdims=True)
        parameters.append(weights / jnp.where(scale > 0, scale, 1))
        least = region.least_point(outgoing[-1].reshape(*graph.shapes[0], n_rows)).reshape(state.point.shape)
        point = state.point + 2 / (count + 1) * (least - state.point)
        return _State(state.step + 1, jnp.maximum(state.best, bound), parameters, adam_state, outgoing, point)

    parameters = [*(rows.parameter[place] for place in slices.values()), rows.weights]
    on_layers = [jnp.zeros((math.prod(graph.shapes[number]), n_rows), jnp.float32) for number in (*layers, *products)]
    on_input, unbounded = jnp.zeros((graph.n_inputs, n_rows), jnp.float32), jnp.full(n_rows, -jnp.inf, jnp.float32)
    start = _State(jnp.int32(0), unbounded, parameters, adam.init(parameters), [*on_layers, on_input], on_input)
    end = jax.lax.while_loop(lambda state: (state.step < steps) & (state.best <= goal).any(), advance, start)

    shared = _losses_in_products(graph, factors, dict(zip(products, end.outgoing[len(layers) :], strict=False)))
    each = zip(layers.items(), end.outgoing, end.parameters, strict=False)
    losses = [layer.loss(outgoing, own, shared.get(number, 0)) for (number, layer), outgoing, own in each]
    parameter, loss = (_joined(part, (n_rows,)) for part in (end.parameters[:-1], losses))
    return Refined(end.best, parameter, end.parameters[-1], loss, end.outgoing[-1], end.point)


def _joined(parts: list[Array], rest: tuple[int, ...]) -> Array:
    return jnp.concatenate(parts) if parts else jnp.zeros((0, *rest), jnp.float32)


class Neurons(NamedTuple):
    """What the search needs to know of each neuron before any split."""

    is_open: Any
    choice: Any
    """CROWN's choice of slope."""


def describe_neurons(graph: Graph, known: list[Enclosure]) -> Neurons:
    is_open, choice = [], []
    for number, (operator, _) in activations_of(graph).items():
        span = Span(*(part.ravel() for part in span_of(graph, known, number)))
        is_open.append(operator.is_open(span.lower, span.upper))
        choice.append(operator.usual_choice(span))
    return Neurons(_joined(is_open, ()).astype(bool), _joined(choice, ()))
