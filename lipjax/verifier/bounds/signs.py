"""Signs, which rounding cannot change. They decide a strict comparison that the network can meet with equality."""

import jax.numpy as jnp
from jaxtyping import Array

from lipjax.verifier.bounds.intervals import Enclosure, all_finite
from lipjax.verifier.graph import Affine, Graph
from lipjax.verifier.operators.arithmetic import Larger
from lipjax.verifier.operators.steps import past_subnormals


def _signs(values: Array) -> Array:
    low, high = past_subnormals(values, values)
    return jnp.sign(low + high)


def never_negative(graph: Graph, known: list[Enclosure]) -> Array:
    """[outputs, boxes]. A sum is never negative if none of its terms is, in any order and at any precision."""
    ends = [past_subnormals(x.lower, x.upper) for x in known]
    may = [(1.0 * (low < 0), 1.0 * (high > 0)) for low, high in ends]
    for number, ((operator, inputs), weights) in enumerate(zip(graph.nodes, graph.weights, strict=True), 1):
        if isinstance(operator, Affine) and not isinstance(operator, Larger) and all(x is None for x in weights[2:]):
            signs = None if weights.weight is None else _signs(weights.weight)
            terms = operator.magnitude(signs, *(may[x][0] + may[x][1] for x in inputs))
            excess = operator.linear(signs, *(may[x][1] - may[x][0] for x in inputs))
            bias = 0 if weights.bias is None else _signs(weights.bias)[..., None]
            is_possible = ((terms != excess) | (bias < 0), (terms != -excess) | (bias > 0))
            may[number] = (may[number][0] * is_possible[0], may[number][1] * is_possible[1])
    return (may[-1][0].reshape(graph.n_outputs, -1) == 0) & all_finite(known)[None]
