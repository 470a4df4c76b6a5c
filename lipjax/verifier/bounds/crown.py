"""CROWN (Zhang et al. 2018, arXiv:1811.00866), with every tensor that feeds an activation bounded the same way."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from lipjax.lipschitz import rounding_allowance
from lipjax.runtime.primitives import look_up, unfused
from lipjax.runtime.schedule import current_schedule
from lipjax.verifier.bounds.backward import Backward, as_column, span_of, through_lines
from lipjax.verifier.bounds.cones import cone_of, is_box
from lipjax.verifier.bounds.forward import Form, first_form, next_form
from lipjax.verifier.bounds.intervals import Enclosure, all_finite, as_rows, enclose_input, enclose_next
from lipjax.verifier.bounds.regions import Region
from lipjax.verifier.bounds.rewriting import for_linear_bounds
from lipjax.verifier.graph import Affine, Graph
from lipjax.verifier.operators.activations import Activation, Span
from lipjax.verifier.operators.arithmetic import Larger, Scale
from lipjax.verifier.operators.moves import Masked, Reshape, Take, Transpose
from lipjax.verifier.operators.steps import Comparison, Winner

_FEWEST_UNITS, _MOST_BLOCKS, _MANY_OUTPUTS = 8, 32, 1024
_SLOPE_STEP, _MOST_STEPPED = 0.2, 32


def activations_of(graph: Graph) -> dict[int, tuple[Activation, int]]:
    """For each activation's tensor, the operator and the tensor that it reads."""
    return {
        number: (operator, inputs[0])
        for number, (operator, inputs) in enumerate(graph.nodes, 1)
        if isinstance(operator, Activation)
    }


def has_exact_interval(graph: Graph, number: int) -> bool:
    """Whether linear bounds could add nothing, once those of the tensors that feed activations are known."""
    if is_box(graph, number):
        return True
    operator, (source, *others) = graph.nodes[number - 1]
    if isinstance(operator, Activation | Comparison | Winner):
        return True
    if others or not isinstance(operator, Affine):
        return False
    is_one_by_one = isinstance(operator, Scale | Reshape | Transpose | Take | Masked)
    return is_box(graph, source) or (is_one_by_one and has_exact_interval(graph, source))


def lowest_value(centre: Array, deviation: Array) -> Array:
    """centre + deviation, rounded down. Anything but a finite number becomes minus infinity."""
    value = centre + deviation - rounding_allowance(jnp.abs(centre) + jnp.abs(deviation), 0)
    return jnp.where(jnp.isfinite(value), value, -jnp.inf)


def _narrowed(old: Enclosure, deviations: Array) -> Enclosure:
    """`deviations` holds lower bounds on each value's deviation from the centre run, then on its negative."""
    below, above = deviations.reshape(2, *old.lower.shape)
    lower, upper = lowest_value(old.centre, below), -lowest_value(-old.centre, above)
    return old._replace(lower=jnp.maximum(old.lower, lower), upper=jnp.minimum(old.upper, upper))


def _relevant(graph: Graph) -> dict[int, Array]:
    """Of a network with many outputs, the values that reach the few which its last node reads. It only saves work."""
    if not graph.nodes or math.prod(graph.shapes[graph.nodes[-1].inputs[0]]) < _MANY_OUTPUTS:
        return {}
    found = {len(graph.nodes): jnp.ones((*graph.shapes[-1], 1), jnp.float32)}
    for number, (operator, inputs) in reversed(list(enumerate(graph.nodes, 1))):
        parts = [jnp.ones((*graph.shapes[x], 1), jnp.float32) for x in inputs]
        if number in found and isinstance(operator, Affine):
            parts = jax.vjp(partial(operator.absolute, graph.weights[number - 1].weight), *parts)[1](found[number])
        elif number in found and isinstance(operator, Activation):
            parts = [found[number]]
        found |= {x: jnp.sign(part + found.get(x, 0)) for x, part in zip(inputs, parts, strict=True)}
    return found


def _bound_units(backward: Backward, target: int, is_open: Array, step: int, is_static: bool) -> Array:
    """Bounds on the deviations of the open [units, positions, boxes], and on their negatives."""
    n_units, n_positions, n_boxes = is_open.shape
    # Each position of each box works through its own open units, so stable neurons cost nothing.
    rank = jnp.where(is_open, jnp.cumsum(is_open, axis=0, dtype=jnp.int32) - 1, -1)
    first_row = step * np.arange(n_positions * n_boxes, dtype=np.int32).reshape(1, n_positions, n_boxes)

    def next_units(index: Array, found: Array) -> Array:
        slot = rank - index * step
        picked = jax.nn.one_hot(slot, step, axis=2, dtype=jnp.float32)
        bound = backward.pull(target, unfused(jnp.concatenate([picked, -picked], axis=2))).bound
        pairs = bound.reshape(n_positions, 2, step, n_boxes).transpose(0, 3, 2, 1).reshape(-1, 2)
        own = jnp.moveaxis(look_up(pairs, jnp.clip(slot, 0, step - 1) + first_row), -1, 0)
        return jnp.where(((slot >= 0) & (slot < step))[None], own, found)

    count = -(-n_units // step) if is_static else (rank.max() + step) // step
    return jax.lax.fori_loop(0, count, next_units, jnp.full((2, *is_open.shape), -jnp.inf, jnp.float32))


def _tighten(graph: Graph, known: list[Enclosure], is_wanted: Array, is_static: bool) -> Enclosure:
    """The last known tensor, with CROWN's bounds where they are wanted."""
    target, old = len(known) - 1, known[-1]
    cone, block = cone_of(graph, target), current_schedule().block_values
    backward, n_boxes = Backward(graph, known, cone), old.lower.shape[-1]
    # A unit is a channel at all of its positions in a cone, and otherwise one neuron.
    n_units = graph.shapes[target][1] if cone else math.prod(graph.shapes[target])
    is_open = is_wanted.reshape(n_units, -1, n_boxes)
    n_positions = is_open.shape[1]
    if cone:
        widest = max(graph.shapes[number][1] * int(patch.size.prod()) for number, patch in cone.items())
    else:
        widest = max(map(math.prod, graph.shapes[: target + 1]))
    fitting = block // (widest * n_positions * n_boxes)
    step = min(n_units, max(1 << max(min(fitting, n_units // 4).bit_length() - 1, 0), _FEWEST_UNITS))
    at_once = max(block // (widest * 2 * step * n_boxes), 1)
    if n_positions <= _MOST_BLOCKS * at_once or is_static:
        return _narrowed(old, _bound_units(backward.at(None), target, is_open, step, is_static))

    # Positions with as many open units go together, and those with none are never reached.
    counts = is_open.sum(axis=0).max(axis=1)
    order = jnp.argsort(-counts).astype(jnp.int32)
    chunks = jnp.pad(order, (0, -n_positions % at_once), mode="edge").reshape(-1, at_once)

    def next_positions(index: Array, found: Array) -> Array:
        positions = look_up(chunks, index[None])[0]
        own = look_up(is_open.swapaxes(0, 1), positions).swapaxes(0, 1)
        bounds = _bound_units(backward.at(positions), target, own, step, is_static)
        return jax.lax.dynamic_update_slice_in_dim(found, jnp.moveaxis(bounds, 2, 0), index * at_once, 0)

    unknown = jnp.full((chunks.size, 2, n_units, n_boxes), -jnp.inf, jnp.float32)
    found = jax.lax.fori_loop(0, ((counts > 0).sum(dtype=jnp.int32) + at_once - 1) // at_once, next_positions, unknown)
    return _narrowed(old, jnp.moveaxis(look_up(found, jnp.argsort(order).astype(jnp.int32)), 0, 2))


def enclose_with_forms(
    graph: Graph,
    region: Region,
    free: Array | None,
    with_output: bool = True,
    goes_back: Callable[[Activation], bool] = lambda _: True,
    is_static: bool = False,
) -> tuple[list[Enclosure], list[Form]]:
    """The graph must be one for linear bounds. With `free` inputs, forward bounds come first.

    `goes_back` says for which activations a backward pass is worth its cost.
    """
    readers: dict[int, Activation | None] = {}
    for operator, source in activations_of(graph).values():
        if goes_back(operator):
            readers[source] = operator if readers.get(source, operator) == operator else None
    readers |= {len(graph.nodes): None} if with_output else {}
    known, relevant = [enclose_input(graph, region)], _relevant(graph)
    forms = [] if free is None else [first_form(known[0], free)]
    for number in range(1, len(graph.shapes)):
        known.append(enclose_next(graph, known))
        if forms:
            forms.append(next_form(graph, known, forms))
        if forms and known[-1].noise is not None and not is_box(graph, number):
            # Fused from node to node, a long graph would take minutes to compile.
            known[-1], forms[-1] = unfused((_narrowed(known[-1], forms[-1].deviations()), forms[-1]))
        if number in readers and not has_exact_interval(graph, number):
            reader, (lower, upper, *_) = readers[number], known[-1]
            is_wanted = reader.is_open(lower, upper) if reader else jnp.ones(lower.shape, bool)
            known[-1] = _tighten(graph, known, is_wanted & (relevant.get(number, 1) > 0), is_static)
    return known, forms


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
    spans = {n: Span(*map(as_column, span_of(graph, known, n))) for n in operators}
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


def bounds_side_by_side(graph: Graph, lower: Array, upper: Array, is_static: bool = False) -> tuple[Array, Array]:
    """`crown_bounds` for a graph that is rewritten for them, with the boxes along the last axis."""
    known, _ = enclose_with_forms(graph, Region(lower, upper), None, is_static=is_static)
    # CROWN's rule for slopes was made for a ReLU. Inside a maximum it is only a guess.
    if graph.n_outputs <= _MOST_STEPPED and any(isinstance(node.operator, Larger) for node in graph.nodes):
        known[-1] = _with_stepped_slopes(graph, known)
    return as_rows(graph, known)


def _in_batches(graph: Graph, lower: Array, upper: Array, is_static: bool) -> tuple[Array, Array]:
    rewritten, count = for_linear_bounds(graph), lower.shape[-1]
    fitting = current_schedule().block_values // (2 * _FEWEST_UNITS * sum(map(math.prod, rewritten.shapes)))
    steps = -(-count // max(fitting, 1))
    size = -(-count // steps)

    def batches(side: Array) -> Array:
        filled = jnp.concatenate([side, side[..., : steps * size - count]], axis=-1)
        return jnp.moveaxis(filled.reshape(*graph.shapes[0], steps, size), -2, 0)

    low, high = jax.lax.map(
        lambda own: bounds_side_by_side(rewritten, own[0], own[1], is_static), (batches(lower), batches(upper))
    )
    return low.reshape(steps * size, -1)[:count], high.reshape(steps * size, -1)[:count]


# A loop over only the open neurons has no reverse derivative, so derivatives come from one over all of them.
_crown = jax.custom_jvp(partial(_in_batches, is_static=False))
_crown.defjvp(partial(jax.jvp, partial(_in_batches, is_static=True)))


@jax.jit
def crown_bounds(graph: Graph, lower: ArrayLike, upper: ArrayLike) -> tuple[Array, Array]:
    """Bound a network's outputs over boxes by CROWN (Zhang et al. 2018, arXiv:1811.00866).

    Each activation is enclosed between two lines. Going back through the network then gives a linear function
    a . x + b below each output and one above it, whose extremes lie at corners of the box. The boxes are bounded
    side by side, and the bounds have derivatives in them and in the weights.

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
    return _crown(graph, graph.to_lanes(lower), graph.to_lanes(upper))
