"""Bounds from the product of the layers' Euclidean Lipschitz constants."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from lipjax.lipschitz import operator_norm_bound, round_up, vector_norm_bound
from lipjax.lipschitz.accuracy import accuracy
from lipjax.verifier.bounds.crown import lowest_value
from lipjax.verifier.bounds.intervals import Enclosure, as_rows, enclose
from lipjax.verifier.bounds.regions import Region
from lipjax.verifier.graph import Affine, Graph
from lipjax.verifier.operators.activations import Activation
from lipjax.verifier.operators.convolution import Conv
from lipjax.verifier.operators.dense import Dense
from lipjax.verifier.operators.pooling import MaxPool


def _length(values: Array) -> Array:
    return vector_norm_bound(values.reshape(-1, values.shape[-1]).T, 2)


def _gains(graph: Graph, number: int, operator: Affine) -> list[Array]:
    """A bound on the operator's 2-norm in each input."""
    weight, inputs = graph.weights[number - 1].weight, graph.nodes[number - 1].inputs
    if isinstance(operator, Dense):
        return [operator_norm_bound(weight, 2)]
    ones = [jnp.ones((*graph.shapes[source], 1), jnp.float32) for source in inputs]
    row_sums, transpose = jax.vjp(lambda *x: operator.absolute(weight, *x), *ones)
    fan_out = operator.fan_out(weight, *(graph.shapes[n] for n in (number, *inputs)))
    roundings = jnp.max(operator.roundings(weight, *ones)) + fan_out
    # Schur's test. For a convolution, a position also lies in only so many windows.
    gains = [jnp.sqrt(row_sums.max()) * jnp.sqrt(sums.max()) for sums in transpose(jnp.ones_like(row_sums))]
    if isinstance(operator, Conv):
        by_window = operator_norm_bound(weight.reshape(len(weight), -1), 2) * math.sqrt(operator.geometry.overlap)
        gains = [jnp.minimum(gains[0], by_window)]
    return [round_up(gain, roundings + 12) for gain in gains]


def _next_radius(graph: Graph, known: list[Enclosure], radii: list[Array]) -> Array:
    """How far, in the 2-norm, the next tensor can be from its value in the centre run."""
    number = len(radii)
    operator, inputs = graph.nodes[number - 1]
    if isinstance(operator, Affine):
        moved = sum(gain * radii[source] for gain, source in zip(_gains(graph, number, operator), inputs, strict=True))
    elif isinstance(operator, MaxPool):
        moved = math.sqrt(operator.geometry.overlap) * radii[inputs[0]]
    elif not (isinstance(operator, Activation) and operator.has_true_slopes):
        return round_up(_length(known[number].deviation), 1)
    else:
        lower, upper = known[inputs[0]].lower, known[inputs[0]].upper
        slopes = operator.slopes(lower, upper)
        moved = jnp.abs(jnp.stack(slopes)).reshape(-1, lower.shape[-1]).max(axis=0) * radii[inputs[0]]
    noise = known[number].noise
    # A derivative is a quotient of exponentials at worst.
    roundings = 160 + accuracy().quotient + 3 * accuracy().logistic
    return round_up(moved + (0 if noise is None else _length(noise)), roundings)


@jax.jit
def lipschitz_bounds(graph: Graph, lower: ArrayLike, upper: ArrayLike) -> tuple[Array, Array]:
    """Bound a network's outputs over boxes by its Lipschitz constant.

        |f(x) - f(c)| <= L ||upper - lower||_2 / 2

    Here c is the box's centre. L is the product of the layers' constants in the 2-norm, summed where paths join.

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
        >>> low, high = lipschitz_bounds(absolute, jnp.array([[-1.0]]), jnp.array([[2.0]]))
        >>> f"{low[0, 0]:z.2f} <= |x| <= {high[0, 0]:.2f}"
        '-2.50 <= |x| <= 3.50'
    """
    known = enclose(graph, Region(graph.to_lanes(lower), graph.to_lanes(upper)))
    radii = [_length(known[0].deviation)]
    while len(radii) < len(known):
        radii.append(_next_radius(graph, known, radii))
    output = known[-1]
    reach = jnp.broadcast_to(radii[-1], output.centre.shape)
    if graph.nodes and isinstance(graph.nodes[-1].operator, Dense) and output.noise is not None:
        # An output moves only by its own row of the last matrix.
        rows = vector_norm_bound(graph.weights[-1].weight, 2)[:, None] * radii[graph.nodes[-1].inputs[0]][None]
        reach = round_up(jnp.broadcast_to(rows, reach.shape) + output.noise, 2)
    return as_rows(graph, known, lowest_value(output.centre, -reach), -lowest_value(-output.centre, -reach))
