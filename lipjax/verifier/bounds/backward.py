"""The backward pass of CROWN: bound linear functions of a tensor by pulling their coefficients to the input.

Coefficients are [neurons, positions, rows, boxes]. Without a cone there is one position, and the neurons are a whole
tensor's. With one, they are a patch's, for each position of the target.
"""

import copy
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.runtime.primitives import look_up, sum_rows
from lipjax.verifier.bounds.cones import Patch, is_box, window_of
from lipjax.verifier.bounds.intervals import Enclosure, as_range, as_source
from lipjax.verifier.bounds.regions import Ball, ball_loss
from lipjax.verifier.geometry import Shape
from lipjax.verifier.graph import Affine, Graph
from lipjax.verifier.operators.activations import Activation, Lines, Span
from lipjax.verifier.operators.planar import Planar, Plane, Range
from lipjax.verifier.operators.products import Bilinear
from lipjax.verifier.operators.windows import sources, unfold

# Charging this much noise even for a zero pays for coefficients that underflow.
_LEAST_COEFFICIENT = 2.0**-72

Relax = Callable[[int, Array], tuple[Array, Array]]
"""From an activation's tensor number and coefficients, the coefficients on its input and each neuron's offset."""


class Pulled(NamedTuple):
    bound: Array
    """[positions, rows, boxes]: a lower bound on the function's deviation from its value in the centre run."""
    coefficients: dict[int, Array]
    """On each tensor that the pass went through."""

    def on(self, graph: Graph, number: int) -> Array:
        """Without a cone. They are 0 behind an operator of which only the interval is used."""
        return self.coefficients.get(
            number, jnp.zeros((math.prod(graph.shapes[number]), *self.bound.shape), jnp.float32)
        )


def as_column(values: Array) -> Array:
    """A tensor's [*shape, boxes] in the layout of its coefficients, without a cone."""
    return values.reshape(-1, 1, 1, values.shape[-1])


def span_of(graph: Graph, known: list[Enclosure], number: int) -> Span:
    before = known[graph.nodes[number - 1].inputs[0]]
    return Span(before.lower, before.upper, before.centre, known[number].centre)


@partial(jax.jit, static_argnums=0)
def usual_lines(operator: Activation, span: Span) -> Lines:
    return operator.lines(span, operator.usual_choice(span))


@jax.jit
def through_lines(coefficients: Array, lines: Lines) -> tuple[Array, Array]:
    """A positive coefficient takes the lower line and a negative one the upper."""
    positive, negative = jnp.maximum(coefficients, 0), jnp.minimum(coefficients, 0)
    return (
        positive * lines.lower_slope + negative * lines.upper_slope,
        positive * lines.lower_offset + negative * lines.upper_offset,
    )


# These two are jitted so that the passes for all layers share their traces.
@partial(jax.jit, static_argnums=(0, 1))
def _transposed(operator: Affine, shapes: tuple[Shape, ...], weight: Any, coefficients: Array) -> list[Array]:
    lanes = coefficients.shape[1:]
    blanks = [jnp.zeros((*shape, math.prod(lanes)), jnp.float32) for shape in shapes]
    output, transpose = jax.vjp(partial(operator.linear, weight), *blanks)
    return [pulled.reshape(-1, *lanes) for pulled in transpose(coefficients.reshape(output.shape))]


@jax.jit
def _charge(coefficients: Array, noise: Array) -> Array:
    return (jnp.abs(coefficients) + _LEAST_COEFFICIENT) * -noise


def plane_of(graph: Graph, known: list[Enclosure], number: int, narrowed: Mapping[int, Range] | None = None) -> Plane:
    """`narrowed` has the ranges of some tensors under each row's splits."""
    operator, inputs = graph.nodes[number - 1]
    assert isinstance(operator, Planar)
    own = narrowed if narrowed and isinstance(operator, Bilinear) else {}
    return operator.plane(as_range(known[number]), *(own.get(x) or as_range(known[x]) for x in inputs))


class Backward:
    def __init__(
        self,
        graph: Graph,
        known: list[Enclosure],
        cone: Mapping[int, Patch] | None = None,
        narrowed: Mapping[int, Range] | None = None,
    ) -> None:
        """Everything that does not depend on the rows is prepared here, outside any loop over them.

        With a cone, go on with `at`.
        """
        self._graph, self._cone = graph, cone
        self._noise: dict[int, Array] = {}
        self._lines: dict[int, Lines] = {}
        self._balls: dict[int, Ball] = {}
        self._planes: dict[int, Plane] = {}
        self._inside: dict[int, Array] = {}
        for number in cone or range(len(known)):
            enclosure = known[number]
            if enclosure.ball:
                self._balls[number] = enclosure.ball
            elif self._ends_at(number):
                enclosure = as_source(enclosure.lower, enclosure.upper, enclosure.centre, len(graph.nodes))
            elif isinstance(operator := graph.nodes[number - 1].operator, Activation):
                self._lines[number] = usual_lines(operator, span_of(graph, known, number))
            elif isinstance(operator, Planar):
                self._planes[number] = plane_of(graph, known, number, narrowed)
            if enclosure.noise is not None:
                self._noise[number] = enclosure.noise
        if not cone:
            self._lay_out(lambda _, values: as_column(values))

    def _ends_at(self, number: int) -> bool:
        return is_box(self._graph, number) if self._cone else number == 0

    def _lay_out(self, view: Callable[[int, Array], Array]) -> None:
        self._noise, self._lines, self._balls = (
            {number: jax.tree.map(partial(view, number), parts) for number, parts in own.items()}
            for own in (self._noise, self._lines, self._balls)
        )

    def at(self, positions: Array | None) -> "Backward":
        """For some flat positions of a cone's target, or for all."""
        if not (cone := self._cone):
            return self
        shapes, places = self._graph.shapes, dict[int, Any]()
        windows = {n: patch.as_window(shapes[n][2:], shapes[max(cone)][2:]) for n, patch in cone.items()}
        own = copy.copy(self)
        own._inside = {}
        for number, window in windows.items():
            every = sources(window, shapes[number][2:])
            places[number] = every if positions is None else look_up(jnp.asarray(every.T, jnp.int32), positions).T
            if (every < 0).any():
                own._inside[number] = (places[number] >= 0).astype(np.float32)

        def view(number: int, values: Array) -> Array:
            count, n_boxes = places[number].shape[1], values.shape[-1]
            if positions is None:
                return unfold(values, windows[number]).reshape(-1, count, 1, n_boxes)
            by_place = values.reshape(shapes[number][1], -1, n_boxes).swapaxes(0, 1)
            patches = jnp.moveaxis(look_up(by_place, jnp.maximum(places[number], 0)), 2, 0)
            return (patches * (places[number] >= 0)[None, ..., None]).reshape(-1, count, 1, n_boxes)

        own._lay_out(view)
        return own

    def _shape(self, number: int, patch: Patch | None = None) -> Shape:
        shape = self._graph.shapes[number]
        return (*shape[:2], *(patch or self._cone[number]).size.tolist()) if self._cone else shape

    def _pull_linear(self, number: int, operator: Affine, coefficients: Array, patch: Patch | None) -> list[Array]:
        graph, lanes = self._graph, coefficients.shape[1:]
        if self._cone:
            if number in self._inside:  # The padding is a constant, not an output of this operator.
                by_place = coefficients.reshape(graph.shapes[number][1], -1, *lanes)
                coefficients = by_place * self._inside[number][None, ..., None, None]
            operator = operator.unpadded()
        shapes = tuple(self._shape(n, patch) for n in graph.nodes[number - 1].inputs)
        return _transposed(operator, shapes, graph.weights[number - 1].weight, coefficients.reshape(-1, *lanes))

    def _pull_plane(self, number: int, coefficients: Array) -> tuple[list[Array], Array]:
        (linear, _, offset, slack, reads), shapes, lanes = (
            self._planes[number],
            self._graph.shapes,
            coefficients.shape[1:],
        )
        own = coefficients.reshape(*shapes[number], *lanes[1:])
        terms = (own * offset - jnp.abs(own) * slack).reshape(coefficients.shape)
        if linear is None:
            return [], terms
        blanks = [
            jnp.zeros((*shapes[x], *lanes[1:]), jnp.float32) for x in self._graph.nodes[number - 1].inputs[:reads]
        ]
        return [part.reshape(-1, *lanes) for part in jax.vjp(linear, *blanks)[1](own)], terms

    def _widened(self, number: int, coefficients: Array, patch: Patch | None) -> Array:
        """From one reader's patch of a tensor to the patch that serves all of its readers."""
        if not self._cone or patch is None or (patch.size == self._cone[number].size).all():
            return coefficients
        before = patch.start - self._cone[number].start
        ends = zip(before, self._cone[number].size - patch.size - before, strict=True)
        lanes, padding = coefficients.shape[1:], [(0, 0), *ends, *[(0, 0)] * 3]
        return jnp.pad(coefficients.reshape(-1, *patch.size, *lanes), padding).reshape(-1, *lanes)

    def pull(self, target: int, seed: Array, relax: Relax | None = None) -> Pulled:
        """`seed` holds the coefficients on `target`. Activations take CROWN's lines unless `relax` is given."""
        found, bound = {target: seed}, jnp.zeros(seed.shape[1:], jnp.float32)
        for number in range(target, -1, -1):
            if number not in found:
                continue
            coefficients, terms = found[number], None
            if self._ends_at(number):
                bound += sum_rows(_charge(coefficients, self._noise[number]))
                if number in self._balls:
                    bound -= ball_loss(coefficients, self._balls[number], n_frames=self._shape(number)[-1])
                continue
            operator, inputs = self._graph.nodes[number - 1]
            window = window_of(self._graph, number) if self._cone else None
            patch = self._cone[number].before(window) if self._cone and window else None
            if number in self._noise:
                terms = jax.lax.stop_gradient(_charge(coefficients, self._noise[number]))
            if isinstance(operator, Affine):
                pulled = self._pull_linear(number, operator, coefficients, patch)
            elif isinstance(operator, Planar):
                pulled, offsets = self._pull_plane(number, coefficients)
                terms = offsets if terms is None else terms + offsets
            else:
                incoming, offsets = (
                    relax(number, coefficients) if relax else through_lines(coefficients, self._lines[number])
                )
                pulled, terms = [incoming], offsets if terms is None else terms + offsets
            if terms is not None:
                bound += sum_rows(terms)
            for source, part in zip(inputs, pulled, strict=False):
                part = self._widened(source, part, patch)
                found[source] = found[source] + part if source in found else part
        return Pulled(bound, found)
