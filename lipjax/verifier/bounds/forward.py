"""Linear bounds that are carried forwards. Where few inputs are free, one pass bounds every tensor."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from lipjax.lipschitz import round_up, rounding_allowance
from lipjax.verifier.bounds.backward import span_of
from lipjax.verifier.bounds.intervals import Enclosure, as_range
from lipjax.verifier.graph import Affine, Graph
from lipjax.verifier.operators.activations import Activation
from lipjax.verifier.operators.planar import Planar


class Form(NamedTuple):
    """A tensor's deviation is `moves` times (t, 1), to within `error`. Here t has the free inputs, from -1 to 1."""

    moves: Array
    """[*shape, free + 1, boxes]"""
    error: Array
    size: Array
    """[*shape, boxes]: at least the sum of the moves' absolute values."""

    @classmethod
    def of(cls, moves: Array, error: Array) -> "Form":
        return cls(moves, error, round_up(jnp.abs(moves).sum(axis=-2), moves.shape[-2]))

    def deviations(self) -> Array:
        """Lower bounds on the deviation, and on its negative."""
        shift = self.moves[..., -1, :]
        reach = round_up(self.size + self.error, 4) - jnp.abs(shift)
        return jnp.stack([shift - reach, -shift - reach])


def first_form(source: Enclosure, free: Array) -> Form:
    """`free` is [free, boxes] distinct flat places. The other inputs only add to the error."""
    assert source.noise is not None
    places = jnp.arange(source.noise[..., 0].size, dtype=jnp.int32).reshape(*source.noise.shape[:-1], 1, 1)
    is_own = places == jax.lax.broadcast_to_rank(jnp.pad(free, ((0, 1), (0, 0)), constant_values=-1), places.ndim)
    return Form.of(is_own * source.noise[..., None, :], jnp.where(is_own.any(axis=-2), 0, source.noise))


def _shifted(moves: Array, shift: Array) -> Array:
    is_last = jnp.arange(moves.shape[-2], dtype=jnp.int32)[:, None] == moves.shape[-2] - 1
    return moves + jax.lax.broadcast_to_rank(is_last, moves.ndim) * shift[..., None, :]


def _error(absolute: Callable[..., Array], inputs: list[Form], roundings: Array | int, added: Array | float) -> Array:
    count = roundings + inputs[0].moves.shape[-2]
    return round_up(absolute(*(x.error + rounding_allowance(x.size, count) for x in inputs)) + added, count)


def next_form(graph: Graph, known: list[Enclosure], forms: list[Form]) -> Form:
    """Of the last known tensor."""
    number = len(forms)
    (operator, sources), weight, own = graph.nodes[number - 1], graph.weights[number - 1].weight, known[number]
    inputs, noise, lanes = (
        [forms[x] for x in sources],
        0.0 if own.noise is None else own.noise,
        forms[0].moves.shape[-2:],
    )
    if isinstance(operator, Affine):
        flat = operator.linear(weight, *(x.moves.reshape(*x.size.shape[:-1], -1) for x in inputs))
        moves, roundings = (
            flat.reshape(*graph.shapes[number], *lanes),
            operator.roundings(weight, *(x.size for x in inputs)),
        )
        if isinstance(roundings, int) and roundings == 0:
            error, size = (operator.absolute(weight, *parts) for parts in zip(*(x[1:] for x in inputs), strict=True))
            return Form(moves, error if own.noise is None else round_up(error + noise, 0), size)
        return Form.of(moves, _error(lambda *x: operator.absolute(weight, *x), inputs, roundings, noise))
    if isinstance(operator, Activation):
        slope, low, _, high = operator.parallel_lines(span_of(graph, known, number))
        added = (high - low) / 2 + noise + rounding_allowance(jnp.abs(low) + jnp.abs(high), 0)
        moves = _shifted(slope[..., None, :] * inputs[0].moves, low / 2 + high / 2)
        return Form.of(moves, _error(lambda x: jnp.abs(slope) * x, inputs, 2, added))
    assert isinstance(operator, Planar)
    linear, absolute, offset, slack, _ = operator.plane(as_range(own), *(as_range(known[x]) for x in sources))
    added = (slack + rounding_allowance(jnp.abs(offset), 0))[..., 0, :] + noise
    if linear is None:
        return Form.of(
            _shifted(jnp.zeros((*graph.shapes[number], *lanes), jnp.float32), offset[..., 0, :]), round_up(added, 0)
        )
    moves, terms = (
        _shifted(linear(*(x.moves for x in inputs)), offset[..., 0, :]),
        operator.terms(graph.shapes[sources[0]]),
    )
    return Form.of(
        moves, _error(lambda *x: absolute(*(e[..., None, :] for e in x))[..., 0, :], inputs, terms + 4, added)
    )
