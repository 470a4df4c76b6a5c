"""CROWN (Zhang et al. 2018, arXiv:1811.00866), with every tensor that feeds an activation bounded the same way."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from lipjax.lipschitz import rounding_allowance
from lipjax.runtime.primitives import look_up, unfused
from lipjax.runtime.schedule import current_schedule
from lipjax.verifier.bounds.backward import Backward, span_of, through_lines
from lipjax.verifier.bounds.cones import cone_of, is_box
from lipjax.verifier.bounds.intervals import Enclosure, all_finite, as_rows, enclose_input, enclose_next
from lipjax.verifier.bounds.regions import Region
from lipjax.verifier.bounds.rewriting import Larger, without_max_pools
from lipjax.verifier.graph import Affine, Graph
from lipjax.verifier.operators.activations import Activation, Span

_FEWEST_UNITS = 8
_SLOPE_STEP, _MOST_STEPPED = 0.2, 32


def activations_of(graph: Graph) -> dict[int, tuple[Activation, int]]:
    """For each activation's tensor, the operator and the tensor that it reads."""
    return {
        number: (operator, inputs[0])
        for number, (operator, inputs) in enumerate(graph.nodes, 1)
        if isinstance(operator, Activation)
    }


def has_exact_interval(graph: Graph, number: int) -> bool:
    if is_box(graph, number):
        return True
    operator, inputs = graph.nodes[number - 1]
    return isinstance(operator, Affine) and len(inputs) == 1 and is_box(graph, inputs[0])


def lowest_value(centre: Array, deviation: Array) -> Array:
    """centre + deviation, rounded down. Anything but a finite number becomes minus infinity."""
    value = centre + deviation - rounding_allowance(jnp.abs(centre) + jnp.abs(deviation), 0)
    return jnp.where(jnp.isfinite(value), value, -jnp.inf)


def _narrowed(old: Enclosure, deviations: Array) -> Enclosure:
    """`deviations` holds lower bounds on each value's deviation from the centre run, then on its negative."""
    below, above = deviations.reshape(2, *old.lower.shape)
    lower, upper = lowest_value(old.centre, below), -lowest_value(-old.centre, above)
    return old._replace(lower=jnp.maximum(old.lower, lower), upper=jnp.minimum(old.upper, upper))


def _tighten(graph: Graph, known: list[Enclosure], reader: Activation | None) -> Enclosure:
    """The last known tensor, with CROWN's bounds wherever its reader is not yet linear."""
    target, old = len(known) - 1, known[-1]
    cone = cone_of(graph, target)
    backward, n_boxes = Backward(graph, known, cone), old.lower.shape[-1]
    # A unit is a channel at all of its positions in a cone, and otherwise one neuron.
    n_units = graph.shapes[target][1] if cone else math.prod(graph.shapes[target])
    lower, upper = (side.reshape(n_units, -1, n_boxes) for side in (old.lower, old.upper))
    n_positions = lower.shape[1]
    if cone:
        widest = max(graph.shapes[number][1] * int(patch.size.prod()) for number, patch in cone.items())
    else:
        widest = max(map(math.prod, graph.shapes[: target + 1]))
    fitting = current_schedule().block_values // (widest * n_positions * n_boxes)
    step = min(n_units, max(1 << max(min(fitting, n_units // 4).bit_length() - 1, 0), _FEWEST_UNITS))
    # Each position of each box works through its own open units, so stable neurons cost nothing.
    is_open = reader.is_open(lower, upper) if reader else jnp.ones(lower.shape, bool)
    rank = jnp.where(is_open, jnp.cumsum(is_open, axis=0, dtype=jnp.int32) - 1, -1)
    first_row = step * np.arange(n_positions * n_boxes, dtype=np.int32).reshape(1, n_positions, n_boxes)

    def next_units(index: Array, found: Array) -> Array:
        """Bound the deviations, and their negatives, of the next open units."""
        slot = rank - index * step
        picked = jax.nn.one_hot(slot, step, axis=2, dtype=jnp.float32)
        bound = backward.pull(target, unfused(jnp.concatenate([picked, -picked], axis=2))).bound
        pairs = bound.reshape(n_positions, 2, step, n_boxes).transpose(0, 3, 2, 1).reshape(-1, 2)
        own = jnp.moveaxis(look_up(pairs, jnp.clip(slot, 0, step - 1) + first_row), -1, 0)
        return jnp.where(((slot >= 0) & (slot < step))[None], own, found)

    unknown = jnp.full((2, *lower.shape), -jnp.inf, jnp.float32)
    return _narrowed(old, jax.lax.fori_loop(0, (rank.max() + step) // step, next_units, unknown))


def enclose_by_crown(graph: Graph, region: Region, with_output: bool = True) -> list[Enclosure]:
    """The graph must be without max pools."""
    readers: dict[int, Activation | None] = {source: operator for operator, source in activations_of(graph).values()}
    readers |= {len(graph.nodes): None} if with_output else {}
    known = [enclose_input(graph, region)]
    for number in range(1, len(graph.shapes)):
        known.append(enclose_next(graph, known))
        if number in readers and not has_exact_interval(graph, number):
            known[-1] = _tighten(graph, known, readers[number])
    return known


def least_values(graph: Graph, known: list[Enclosure], matrix: Array, offset: Array) -> Array:
    """Bound `matrix @ outputs + offset` from below. Each box has its own [rows, outputs] and [rows], as a last axis."""
    terms = matrix * known[-1].centre.reshape(1, graph.n_outputs, -1)
    rounding = rounding_allowance(jnp.abs(terms).sum(axis=1) + jnp.abs(offset), graph.n_outputs + 2)
    deviation = Backward(graph, known).pull(len(graph.nodes), matrix.swapaxes(0, 1)[:, None]).bound[0]
    return jnp.where(all_finite(known)[None], lowest_value(terms.sum(axis=1) + offset - rounding, deviation), -jnp.inf)


def _with_stepped_slopes(graph: Graph, known: list[Enclosure]) -> Enclosure:
    """The output again, after each of its bounds has moved its slopes one step up its gradient."""
    backward, output, size = Backward(graph, known), known[-1], graph.n_outputs
    operators = {number: operator for number, (operator, _) in activations_of(graph).items()}
    spans = {n: Span(*(backward.view(n, part) for part in span_of(graph, known, n))) for n in operators}
    signs = np.hstack([np.eye(size), -np.eye(size)], dtype=np.float32)[:, None, :, None]
    seed = jnp.broadcast_to(signs, (*signs.shape[:3], output.lower.shape[-1]))

    def bound(choices: dict[int, Array]) -> Array:
        def relax(n: int, coefficients: Array) -> tuple[Array, Array]:
            return through_lines(coefficients, operators[n].lines(spans[n], choices[n]))

        return backward.pull(len(graph.nodes), seed, relax).bound

    usual = {n: jnp.repeat(operators[n].usual_choice(spans[n]), 2 * size, axis=2) for n in operators}
    gradient = jax.grad(lambda choices: bound(choices).sum())(usual)
    stepped = bound({n: jnp.clip(usual[n] + _SLOPE_STEP * jnp.sign(gradient[n]), 0, 1) for n in operators})
    return _narrowed(output, stepped)


def bounds_side_by_side(graph: Graph, lower: Array, upper: Array) -> tuple[Array, Array]:
    """`crown_bounds` for a graph without max pools, with the boxes along the last axis."""
    known = enclose_by_crown(graph, Region(lower, upper))
    # CROWN's rule for slopes was made for a ReLU. Inside a max pool it is only a guess.
    if graph.n_outputs <= _MOST_STEPPED and any(isinstance(node.operator, Larger) for node in graph.nodes):
        known[-1] = _with_stepped_slopes(graph, known)
    return as_rows(graph, known)


@jax.jit
def crown_bounds(graph: Graph, lower: ArrayLike, upper: ArrayLike) -> tuple[Array, Array]:
    """Bound a network's outputs over boxes by CROWN (Zhang et al. 2018, arXiv:1811.00866).

    Each activation is enclosed between two lines. Going back through the network then gives a linear function
    a . x + b below each output and one above it, whose extremes lie at corners of the box. All boxes share one
    compiled program.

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
        >>> low, high = crown_bounds(absolute, jnp.array([[-1.0]]), jnp.array([[2.0]]))
        >>> f"{low[0, 0]:z.2f} <= |x| <= {high[0, 0]:.2f}"
        '0.00 <= |x| <= 2.00'
    """
    rewritten = without_max_pools(graph)

    def one_box(box: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds_side_by_side(rewritten, box[0][..., None], box[1][..., None])
        return low[0], high[0]

    return jax.lax.map(one_box, tuple(jnp.moveaxis(graph.to_lanes(side), -1, 0) for side in (lower, upper)))
