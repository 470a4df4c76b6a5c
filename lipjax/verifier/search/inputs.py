"""Branch and bound on the inputs, for networks that have few."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.runtime.primitives import sum_rows
from lipjax.runtime.tiered import tiered
from lipjax.verifier.bounds.backward import Backward, span_of
from lipjax.verifier.bounds.crown import enclose_by_crown, lowest_value
from lipjax.verifier.bounds.intervals import Enclosure, all_finite
from lipjax.verifier.bounds.regions import Region
from lipjax.verifier.graph import Affine, Graph
from lipjax.verifier.operators.activations import Activation, Span
from lipjax.verifier.properties import round_to_float32
from lipjax.verifier.search.attack import Attack
from lipjax.verifier.search.problem import Problem


class _Boxes(NamedTuple):
    """Parts of the problem's box, side by side along the last axis."""

    lower: np.ndarray
    upper: np.ndarray
    """[inputs, boxes]"""
    bound: np.ndarray
    """[boxes]: the bound of the open clause that was furthest from refuted in the box's parent."""
    is_open: np.ndarray
    """[clauses, boxes]: the clauses that are not yet refuted."""

    @property
    def size(self) -> int:
        return len(self.bound)

    def take(self, chosen: np.ndarray | slice) -> "_Boxes":
        return _Boxes(*(field[..., chosen] for field in self))


def _joined(parts: list[_Boxes]) -> _Boxes:
    return _Boxes(*(np.concatenate(fields, axis=-1) for fields in zip(*parts, strict=True)))


class _Bounded(NamedTuple):
    """Each constraint is at least `least` + sum_i |slope_i| * (distance of input i from the corner that is worst)."""

    least: Any
    """[constraints, boxes]"""
    by_interval: Any
    at_centre: Any
    slope: Any
    """[inputs, constraints, boxes]"""
    blame: Any
    """[inputs, constraints, boxes]: how much of the relaxations' loss each input's width causes."""


def _blame(graph: Graph, known: list[Enclosure], coefficients: dict[int, Array]) -> Array:
    """Share each neuron's loss among the inputs, by how far each moves the neuron."""
    n, n_boxes = graph.n_inputs, known[0].lower.shape[-1]
    moves = [jnp.eye(n, dtype=jnp.float32)[:, :, None] * known[0].deviation.reshape(n, 1, n_boxes)]
    blame = jnp.zeros((n, graph.n_outputs, n_boxes), jnp.float32)
    for number, ((operator, inputs), weights) in enumerate(zip(graph.nodes, graph.weights, strict=True), 1):
        if isinstance(operator, Affine):
            moved = operator.linear(weights.weight, *(moves[i].reshape(*graph.shapes[i], -1) for i in inputs))
            moves.append(moved.reshape(-1, n, n_boxes))
        elif isinstance(operator, Activation):
            span = Span(*(part.reshape(-1, 1, n_boxes) for part in span_of(graph, known, number)))
            lines = operator.lines(span, operator.usual_choice(span))
            point = operator.split_point(span.lower, span.upper) - span.centre
            gap = (lines.upper_slope - lines.lower_slope) * point + lines.upper_offset - lines.lower_offset
            reach = jnp.abs(moves[inputs[0]])
            shares = reach * gap / (reach.sum(axis=1, keepdims=True) + 1e-30)
            blame += sum_rows(shares[:, :, None] * jnp.abs(coefficients[number]))
            moves.append(moves[inputs[0]] * lines.upper_slope)
    return blame


@tiered
def _bound(graph: Graph, lower: Any, upper: Any) -> _Bounded:
    n_boxes, n_outputs = lower.shape[1], graph.n_outputs
    lower, upper = (side.reshape(*graph.shapes[0], n_boxes) for side in (lower, upper))
    known = enclose_by_crown(graph, Region(lower, upper), with_output=False)
    seed = jnp.broadcast_to(jnp.eye(n_outputs, dtype=jnp.float32)[:, None, :, None], (n_outputs, 1, n_outputs, n_boxes))
    pulled = Backward(graph, known).pull(len(graph.nodes), seed)
    centre, usable = known[-1].centre.reshape(n_outputs, n_boxes), all_finite(known)[None]
    least, by_interval = lowest_value(centre, pulled.bound[0]), known[-1].lower.reshape(n_outputs, n_boxes)
    least, by_interval = (jnp.where(usable, bound, -jnp.inf) for bound in (least, by_interval))
    return _Bounded(least, by_interval, centre, pulled.coefficients[0][:, 0], _blame(graph, known, pulled.coefficients))


def _unsafe_parts(bounded: _Bounded, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each constraint, a box outside which it is positive, as [inputs, constraints, boxes]."""
    slope = bounded.slope.astype(float)
    with np.errstate(all="ignore"):
        room = np.nan_to_num(-bounded.least.astype(float) / np.abs(slope), nan=np.inf, posinf=np.inf) * (1 + 1e-9)
    low, high = lower.astype(float)[:, None], upper.astype(float)[:, None]
    inner_low, inner_high = np.nextafter(high - room, -np.inf), np.nextafter(low + room, np.inf)
    return np.where(slope < 0, np.maximum(low, inner_low), low), np.where(slope > 0, np.minimum(high, inner_high), high)


class InputSearch:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        widest = max(map(math.prod, problem.graph.shapes))
        self._batch = int(np.clip(1 << (2**12 // widest).bit_length(), 8, 128))
        lower, upper = (side.astype(np.float32)[:, None] for side in (problem.lower, problem.upper))
        self._last = _Boxes(lower, upper, np.full(1, -np.inf, np.float32), np.ones((problem.clauses.shape[1], 1), bool))
        self._waiting = [self._last]
        self.is_stuck = False
        """Whether a box that no split can help stayed undecided."""
        self.visited, self._attacks = 0, 0

    @property
    def is_finished(self) -> bool:
        return not self._waiting

    def _pop(self) -> _Boxes:
        parts = [self._waiting.pop()]
        while self._waiting and sum(part.size for part in parts) < self._batch:
            parts.append(self._waiting.pop())
        boxes = _joined(parts)
        # The least bound goes first, since a witness is likeliest there.
        order = np.argsort(boxes.bound, kind="stable")
        if boxes.size > self._batch:
            self._waiting.append(boxes.take(order[self._batch :]))
        return boxes.take(order[: self._batch])

    def step(self) -> None:
        """Bound a batch of boxes, shrink each to the part that may still be unsafe, and split that."""
        problem, boxes = self._problem, self._pop()
        filled = boxes.take(np.arange(self._batch) % boxes.size)
        bounded = _Bounded(*(part[..., : boxes.size] for part in _bound(problem.graph, filled.lower, filled.upper)))
        self._last = boxes
        self.visited += boxes.size
        problem.try_points(boxes.lower / 2 + boxes.upper / 2, problem.worst_of_clauses(bounded.at_centre).min(axis=0))

        least = np.maximum(bounded.least, bounded.by_interval)
        low_parts, high_parts = _unsafe_parts(bounded, boxes.lower, boxes.upper)
        lows = np.stack([low_parts[:, members].max(axis=1) for members in problem.clauses.T], axis=1)
        highs = np.stack([high_parts[:, members].min(axis=1) for members in problem.clauses.T], axis=1)
        bounds = problem.worst_of_clauses(least)
        is_open = boxes.is_open & ~(bounds > 0) & ~(lows > highs).any(axis=0)
        lower = round_to_float32(lows.min(axis=1, where=is_open, initial=np.inf), -1)
        upper = round_to_float32(highs.max(axis=1, where=is_open, initial=-np.inf), 1)

        # Split for the constraint that is closest to refuting the clause that is furthest from it.
        clause, each = np.where(is_open, np.maximum(bounds, -1e30), np.inf).argmin(axis=0), np.arange(boxes.size)
        constraint = np.where(problem.clauses[:, clause], np.maximum(least, -1e30), -np.inf).argmax(axis=0)
        shrunk, slope = _Boxes(lower, upper, bounds[clause, each], is_open), bounded.slope[:, constraint, each]
        with np.errstate(all="ignore"):
            width, kept = boxes.upper - boxes.lower, is_open.any(axis=0)
            gain = bounded.blame[:, constraint, each] + 0.1 * np.abs(slope) * width / 2
            gain = np.nan_to_num(gain / width * (upper - lower)) + 1e-20 * (upper - lower)
        if (hopeless := kept & self._lost_in_noise(bounded, width, is_open, clause)).any():
            self.is_stuck = True
            # The original network may round to the unsafe side.
            corners = np.where(slope > 0, boxes.lower, boxes.upper)[:, hopeless]
            problem.try_points(corners[:, np.argsort(shrunk.bound[hopeless])], np.zeros(hopeless.sum()))
        self._split(shrunk.take(kept & ~hopeless), gain[:, kept & ~hopeless])

    def _lost_in_noise(self, bounded: _Bounded, width: np.ndarray, is_open: np.ndarray, clause: np.ndarray) -> Any:
        """The boxes on which the network is linear, and safe in our run by far less than other runs may differ."""
        worst_of_clauses, each = self._problem.worst_of_clauses, np.arange(len(clause))
        with np.errstate(all="ignore"):
            swing = (np.abs(bounded.slope) * width[:, None]).sum(axis=0) / 2
            noise = bounded.at_centre - swing - np.maximum(bounded.least, bounded.by_interval)
            is_linear = ((bounded.blame.sum(axis=0) <= 1e-3 * noise) & np.isfinite(noise)).all(axis=0)
            is_safe = (worst_of_clauses(bounded.at_centre - swing) > 1e-6).all(axis=0, where=is_open)
            is_lost = worst_of_clauses(bounded.at_centre + swing - noise / 2)[clause, each] < 0
        return is_linear & is_safe & (is_lost | self.is_stuck)

    def _split(self, boxes: _Boxes, gain: np.ndarray) -> None:
        """Halve each box along the input with the most `gain`, and again while the next batch has room."""
        first = True
        while boxes.size and (first or (not self._waiting and 2 * boxes.size <= self._batch)):
            middle = boxes.lower / 2 + boxes.upper / 2
            possible = (boxes.lower < middle) & (middle < boxes.upper)
            if not (splittable := possible.any(axis=0)).all():
                if not first:
                    break
                self.is_stuck, speck = True, splittable.argmin()
                self._problem.try_points(np.stack([boxes.lower[:, speck], boxes.upper[:, speck]], axis=1), np.zeros(2))
                boxes = boxes.take(splittable)
                gain, middle, possible = (x[:, splittable] for x in (gain, middle, possible))
            is_cut = np.arange(len(gain))[:, None] == np.where(possible, gain, -1).argmax(axis=0)
            below = boxes._replace(upper=np.where(is_cut, middle, boxes.upper))
            above = boxes._replace(lower=np.where(is_cut, middle, boxes.lower))
            boxes, gain, first = _joined([below, above]), np.tile(np.where(is_cut, gain / 2, gain), 2), False
        if boxes.size:
            self._waiting.append(boxes)

    def guide(self, attack: Attack) -> None:
        """Attack the boxes that have resisted so far, and in turn the whole box, in case the search is astray."""
        self._attacks += 1
        if self._attacks % 2 == 0:
            attack.run()
            return
        newest, oldest = self._last.take(np.s_[::2]), [part.take(np.s_[:4]) for part in self._waiting[:16]]
        boxes = _joined([newest, *oldest])
        attack.run((boxes.lower, boxes.upper))
