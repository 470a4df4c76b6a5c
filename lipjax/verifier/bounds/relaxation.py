"""The relaxation of one box, from the host: bound batches of rows, and tighten the neurons' own bounds."""

import copy
import math
import time
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike

from lipjax.runtime.tiered import tiered
from lipjax.verifier.bounds.crown import activations_of, enclose_with_forms, has_exact_interval
from lipjax.verifier.bounds.dual import Neurons, Objectives, Refined, describe_neurons, neuron_slices, refine
from lipjax.verifier.bounds.intervals import Enclosure, all_finite
from lipjax.verifier.bounds.regions import Ball, Region
from lipjax.verifier.bounds.rewriting import for_linear_bounds
from lipjax.verifier.graph import Graph

SLOPE_RATE = 0.4
_FEW_FREE, _MANY_NODES, _MOST_MOVES = 64, 128, 2**28
_refine = tiered(refine)
_describe = tiered(describe_neurons)


@tiered
def _enclose(graph: Graph, lower: Any, upper: Any, ball: Ball | None, free: Any) -> tuple[list[Enclosure], Any]:
    region = jax.tree.map(lambda part: part.reshape(*graph.shapes[0], 1), Region(lower, upper, ball))
    is_short = len(graph.nodes) < _MANY_NODES
    known, _ = enclose_with_forms(
        graph, region, free, goes_back=lambda x: free is None or (x.has_one_kink and is_short)
    )
    return known, all_finite(known)[0]


def has_few_free(graph: Graph, count: int) -> bool:
    """Whether forward bounds cost less than the backward ones that they spare."""
    sizes = list(map(math.prod, graph.shapes))
    return (
        (count <= _FEW_FREE or len(graph.nodes) >= _MANY_NODES)
        and count * sum(sizes) < _MOST_MOVES
        and 4 * count < max(sizes)
    )


class Relaxation:
    def __init__(
        self,
        graph: Graph,
        lower: np.ndarray,
        upper: np.ndarray,
        ball: Ball | None = None,
        free: np.ndarray | None = None,
    ) -> None:
        """The graph must be one for linear bounds. Unless `is_finite`, no bound of it means anything."""
        self.graph, free = graph, free if free is not None and not ball and has_few_free(graph, len(free)) else None
        self.known, self.is_finite = _enclose(graph, lower, upper, ball, free)
        # A neuron with one kink is split once. Any other needs room for the path to its part.
        self.side_type = np.int8 if all(x.has_one_kink for x, _ in activations_of(graph).values()) else np.int32
        self.slices = neuron_slices(graph)
        self.batch = int(np.clip(1 << (2**18 // sum(map(math.prod, graph.shapes))).bit_length(), 16, 64))

    @cached_property
    def neurons(self) -> Neurons:
        return _describe(self.graph, self.known)

    @property
    def least_outputs(self) -> np.ndarray:
        return np.ravel(self.known[-1].lower) if self.is_finite else np.full(self.graph.n_outputs, -np.inf)

    def blank_rows(self, count: int) -> Objectives:
        """Rows with CROWN's slopes, no splits and nothing to bound yet."""
        parameter = np.repeat(self.neurons.choice[:, None], count, axis=1)
        weights = np.zeros((self.graph.n_outputs, count), np.float32)
        side, probe, sign = (
            np.zeros(parameter.shape, self.side_type),
            np.zeros(count, np.int32),
            np.zeros(count, np.float32),
        )
        return Objectives(side, parameter, weights, probe, sign)

    def refine(self, rows: Objectives, steps: int, rate: float, goal: float = 0.0) -> Refined:
        """For at most `batch` rows."""
        count = len(rows.probe)
        filled = rows if count == self.batch else rows.take(np.arange(self.batch) % count)
        refined = _refine(self.graph, self.known, filled, *np.array([steps, rate, goal], np.float32))
        return Refined(*(part[..., :count] for part in refined))

    def tightened(self, importance: np.ndarray, count: int, steps: int, until: float) -> "Relaxation":
        """Optimise slopes for the bounds of the `count` most important open neurons, layer by layer.

        It is a copy, since a search that has split at the old bounds' points must keep them.
        """
        tighter = copy.copy(self)
        tighter.known = list(self.known)
        activations = activations_of(self.graph).items()
        layers = {number: source for number, (_, source) in activations if not has_exact_interval(self.graph, source)}
        worth = np.zeros(len(importance))
        for number in layers:
            worth[self.slices[number]] = np.where(tighter.neurons.is_open, importance + 1e-30, 0)[self.slices[number]]
        wanted = np.zeros(len(worth), bool)
        wanted[np.argsort(-worth)[: min(count, np.count_nonzero(worth))]] = True
        for number, source in layers.items():
            place, old = self.slices[number], tighter.known[source]
            # Row 0 holds the lower bounds and row 1 the negated upper ones.
            bounds = np.stack([np.ravel(old.lower), -np.ravel(old.upper)])
            chosen = np.flatnonzero(wanted[place])
            for part in np.split(chosen, range(self.batch // 2, len(chosen), self.batch // 2)):
                if len(part) == 0 or time.monotonic() > until:
                    break
                rows = tighter.blank_rows(2 * len(part))
                rows.probe[:], rows.sign[:] = np.tile(place.start + part, 2), np.repeat([1, -1], len(part))
                found = tighter.refine(rows, steps, SLOPE_RATE, goal=np.inf).bound
                bounds[:, part] = np.maximum(bounds[:, part], found.reshape(2, -1))
            lower, negated_upper = bounds.reshape(2, *old.lower.shape)
            tighter.known[source] = old._replace(lower=lower, upper=-negated_upper)
            vars(tighter).pop("neurons", None)  # They were described from the old bounds.
        return tighter


def optimised_crown_bounds(graph: Graph, lower: ArrayLike, upper: ArrayLike, steps: int = 20) -> tuple[Any, Any]:
    """Bound a network's outputs over boxes by alpha-CROWN (Xu et al. 2021).

    It is `crown_bounds` with the lines' slopes optimised by Adam, for each open neuron's bounds and then for each
    output's. It loops on the host and gives NumPy arrays, so unlike the other bounds it does not pass through
    `jax.jit` or have derivatives.

    Args:
        graph: The network.
        lower: The boxes' lower corners, as [boxes, ...] with `graph.n_inputs` values in a row.
        upper: Their upper corners, in the same shape.
        steps: The steps of Adam for each bound.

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
        >>> low, high = optimised_crown_bounds(absolute, np.array([[-1.0]]), np.array([[2.0]]))
        >>> f"{low[0, 0]:z.2f} <= |x| <= {high[0, 0]:.2f}"
        '0.00 <= |x| <= 2.00'
    """
    rewritten, size = for_linear_bounds(graph), graph.n_outputs
    boxes = [np.moveaxis(np.asarray(graph.to_lanes(side)), -1, 0) for side in (lower, upper)]
    # Columns hold the lower bounds, then the negated upper ones.
    bounds = np.full((len(boxes[0]), 2 * size), -np.inf, np.float32)
    for found, low, high in zip(bounds, *boxes, strict=True):
        relaxation = Relaxation(rewritten, low.ravel(), high.ravel())
        if not relaxation.is_finite:
            continue
        found[:] = np.concatenate([relaxation.least_outputs, -np.ravel(relaxation.known[-1].upper)])
        n_neurons = len(relaxation.neurons.is_open)
        relaxation = relaxation.tightened(np.ones(n_neurons), n_neurons, steps, until=math.inf)
        for columns in np.split(np.arange(2 * size), range(relaxation.batch, 2 * size, relaxation.batch)):
            rows = relaxation.blank_rows(len(columns))
            rows.weights[columns % size, np.arange(len(columns))] = np.where(columns < size, 1, -1)
            found[columns] = np.maximum(found[columns], relaxation.refine(rows, steps, SLOPE_RATE, np.inf).bound)
    return bounds[:, :size], -bounds[:, size:]
