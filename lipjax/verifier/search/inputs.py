"""Branch and bound on the inputs, for networks that have few."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.lipschitz.rounding import TINY
from lipjax.runtime.primitives import sum_rows
from lipjax.runtime.tiered import tiered
from lipjax.verifier.bounds.backward import Backward, Pulled, span_of, usual_lines
from lipjax.verifier.bounds.crown import enclose_with_forms, lowest_value
from lipjax.verifier.bounds.forward import Form
from lipjax.verifier.bounds.intervals import Enclosure, all_finite, as_range
from lipjax.verifier.bounds.regions import Region
from lipjax.verifier.bounds.signs import never_negative
from lipjax.verifier.graph import Graph
from lipjax.verifier.operators.activations import Activation, Watched
from lipjax.verifier.operators.products import Bilinear
from lipjax.verifier.properties import round_to_float32
from lipjax.verifier.search.attack import Attack
from lipjax.verifier.search.problem import NOT_FINITE, Problem

_WIDE, _LONG, _LONG_SEARCH = 2048, 48, 50_000
_MOST_MOVES, _VALUES_IN_CACHE = 2**24, 2**18


class _Boxes(NamedTuple):
    """Parts of the problem's boxes, side by side along the last axis."""

    root: np.ndarray
    """[boxes]: which of those each lies in."""
    lower: np.ndarray
    upper: np.ndarray
    """[free inputs, boxes]"""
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


def _blame(graph: Graph, known: list[Enclosure], forms: list[Form], pulled: Pulled) -> Array:
    """Share each neuron's and each product's loss among the free inputs, by how far each moves it."""
    n, n_boxes = forms[0].moves.shape[-2] - 1, known[0].lower.shape[-1]
    blame = jnp.zeros((n, graph.n_outputs, n_boxes), jnp.float32)
    for number, (operator, inputs) in enumerate(graph.nodes, 1):
        reaches = [jnp.abs(forms[x].moves[..., :-1, :]) for x in inputs] if number in pulled.coefficients else []
        if reaches and isinstance(operator, Activation) and not isinstance(operator, Watched):
            span = span_of(graph, known, number)
            lines, point = usual_lines(operator, span), operator.split_point(span.lower, span.upper) - span.centre
            gap = (lines.upper_slope - lines.lower_slope) * point + lines.upper_offset - lines.lower_offset
            shares = reaches[0] * (gap / (reaches[0].sum(axis=-2) + 1e-30))[..., None, :]
        elif reaches and isinstance(operator, Bilinear):
            left, right = (as_range(known[x]).radius for x in inputs)
            shares = operator.product(reaches[0], right) + operator.product(left, reaches[1])
        else:
            continue
        shares, weights = shares.reshape(-1, n, n_boxes), jnp.abs(pulled.coefficients[number])
        is_large = len(shares) > _WIDE
        blame += (
            jnp.einsum("nib,nob->iob", shares, weights[:, 0]) if is_large else sum_rows(shares[:, :, None] * weights)
        )
    return blame


def _goes_back(graph: Graph, n_free: int) -> bool:
    """In a wide or a long network, halving a box along every input gains more than a backward pass for each layer."""
    return max(map(math.prod, graph.shapes[1:])) <= min(16 << n_free, _WIDE) and len(graph.nodes) <= _LONG


@tiered
def _bound(graph: Graph, lower: Any, upper: Any, free: Any, strict: Any) -> _Bounded:
    n_boxes, n_outputs = lower.shape[1], graph.n_outputs
    region = Region(*(side.reshape(*graph.shapes[0], n_boxes) for side in (lower, upper)))
    goes_back = _goes_back(graph, len(free))
    known, forms = enclose_with_forms(graph, region, free, False, lambda x: goes_back and x.has_one_kink)
    seed = jnp.broadcast_to(jnp.eye(n_outputs, dtype=jnp.float32)[:, None, :, None], (n_outputs, 1, n_outputs, n_boxes))
    pulled = Backward(graph, known).pull(len(graph.nodes), seed)
    centre, usable = known[-1].centre.reshape(n_outputs, n_boxes), all_finite(known)[None]
    least, by_interval = lowest_value(centre, pulled.bound[0]), known[-1].lower.reshape(n_outputs, n_boxes)
    if strict is not None:
        by_interval = jnp.where(
            strict[:, None] & never_negative(graph, known), jnp.maximum(by_interval, TINY), by_interval
        )
    least, by_interval = (jnp.where(usable, bound, -jnp.inf) for bound in (least, by_interval))
    return _Bounded(least, by_interval, centre, pulled.on(graph, 0)[:, 0], _blame(graph, known, forms, pulled))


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
        self._problem, self._free, n_boxes = problem, problem.free_inputs(), problem.lower.shape[1]
        sizes = list(map(math.prod, problem.graph.shapes))
        rows, most = (64, 128) if _goes_back(problem.graph, len(self._free)) else (len(self._free) + 1, 1024)
        fitting = min(1 << (_VALUES_IN_CACHE // (rows * max(sizes[1:]))).bit_length(), most)
        self._batch = max(fitting, min(1 << (_MOST_MOVES // (sum(sizes) * rows)).bit_length(), 16), 2)
        # A larger batch is compiled anew, which pays only in a long search of a small network.
        self._later_batch = max(min(1 << (_VALUES_IN_CACHE // sum(sizes)).bit_length(), 1024), self._batch)
        lower, upper = (np.take_along_axis(side, self._free, 0) for side in (problem.lower, problem.upper))
        is_open = np.ones((problem.clauses.shape[1], n_boxes), bool)
        self._last = _Boxes(np.arange(n_boxes), lower, upper, np.full(n_boxes, -np.inf, np.float32), is_open)
        self._waiting = [self._last]
        self.causes: set[str] = set()
        """Why boxes that no split can help stayed undecided."""
        self.visited, self._attacks = 0, 0

    def _whole(self, boxes: _Boxes, values: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
        """From [free inputs, boxes] to [inputs, boxes]."""
        whole = (self._problem.lower if others is None else others)[:, boxes.root]
        np.put_along_axis(whole, self._free[:, boxes.root], values, 0)
        return whole

    def _corners(self, boxes: _Boxes) -> tuple[np.ndarray, np.ndarray]:
        return self._whole(boxes, boxes.lower), self._whole(boxes, boxes.upper, self._problem.upper)

    def _bounded(self, boxes: _Boxes) -> _Bounded:
        filled = boxes.take(np.arange(self._batch) % boxes.size)
        found = _bound(
            self._problem.graph, *self._corners(filled), self._free[:, filled.root], self._problem.strict_rows()
        )
        found = _Bounded(*(part[..., : boxes.size] for part in found))
        return found._replace(slope=np.take_along_axis(found.slope, self._free[:, None, boxes.root], 0))

    @property
    def is_finished(self) -> bool:
        return not self._waiting

    def is_too_coarse(self) -> bool:
        """Whether forward bounds lose the whole margin even at a point, as rounding makes them in a large network."""
        if max(map(math.prod, self._problem.graph.shapes[1:])) <= _WIDE or self._last.size > 1:
            return False
        middle = self._last.lower / 2 + self._last.upper / 2
        bounded = self._bounded(self._last._replace(lower=middle, upper=middle))
        return bool((self._problem.worst_of_clauses(np.maximum(bounded.least, bounded.by_interval)) <= 0).any())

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
        self._batch = self._later_batch if self.visited > _LONG_SEARCH else self._batch
        problem, boxes = self._problem, self._pop()
        self._last, bounded = boxes, self._bounded(boxes)
        self.visited += boxes.size
        middles = self._whole(boxes, boxes.lower / 2 + boxes.upper / 2)
        problem.try_points(middles, problem.worst_of_clauses(bounded.at_centre).min(axis=0))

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
        shrunk, slope = (
            _Boxes(boxes.root, lower, upper, bounds[clause, each], is_open),
            bounded.slope[:, constraint, each],
        )
        with np.errstate(all="ignore"):
            width, kept = boxes.upper - boxes.lower, is_open.any(axis=0)
            gain = bounded.blame[:, constraint, each] + 0.1 * np.abs(slope) * width / 2
            gain = np.nan_to_num(gain / width * (upper - lower)) + 1e-20 * (upper - lower)
        if (hopeless := kept & self._lost_in_noise(bounded, width, is_open, clause)).any():
            self.causes.add(problem.cause_of_a_gap())
            # The original network may round to the unsafe side.
            corners = self._whole(boxes, np.where(slope > 0, boxes.lower, boxes.upper))[:, hopeless]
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
        return is_linear & is_safe & (is_lost | bool(self.causes))

    def _split(self, boxes: _Boxes, gain: np.ndarray) -> None:
        """Halve each box along the input with the most `gain`, and again while the next batch has room."""
        first = True
        while boxes.size and (first or (not self._waiting and 2 * boxes.size <= self._batch)):
            middle = boxes.lower / 2 + boxes.upper / 2
            possible = (boxes.lower < middle) & (middle < boxes.upper)
            if not (splittable := possible.any(axis=0)).all():
                if not first:
                    break
                speck = boxes.take(splittable.argmin()[None])
                self.causes.add(self._problem.cause_of_a_gap() if speck.bound[0] > -np.inf else NOT_FINITE)
                self._problem.try_points(np.hstack(self._corners(speck)), np.zeros(2))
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
        attack.run(self._corners(boxes))
