"""Decide claims about clips: cheap bounds on whole batches, then the attack, then branch and bound for the rest."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.audio.claims import Claims
from lipjax.audio.network import AudioNetwork
from lipjax.audio.options import MAX_EPSILON
from lipjax.runtime.deadline import Deadline
from lipjax.runtime.schedule import current_schedule, map_threads
from lipjax.runtime.tiered import tiered
from lipjax.verifier.bounds.crown import least_values
from lipjax.verifier.bounds.intervals import enclose
from lipjax.verifier.bounds.regions import Region
from lipjax.verifier.bounds.relaxation import Relaxation
from lipjax.verifier.bounds.rewriting import without_max_pools
from lipjax.verifier.graph import Graph
from lipjax.verifier.operators.dense import followed_by
from lipjax.verifier.search.attack import descend
from lipjax.verifier.search.problem import Problem, Violated
from lipjax.verifier.search.solve import prove

_ATTACK_STEPS = 60
# Each round aims at the claim's n-th weakest row, and may or may not put noise on the padding.
_ATTACK_ROUNDS = ((0, False), (1, False), (0, True), (2, True), (1, True))
_LEAST_EPSILON, _HALVINGS = 1e-5, 10
_NO_PROOF = object()


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Domain:
    name: str


@tiered
def _cheap_bounds(
    network: AudioNetwork, domain: _Domain, clips: Any, radii: Any, matrix: Any, offset: Any
) -> tuple[Array, Region]:
    """Intervals for the hidden layers, and one backward pass."""
    body, region = without_max_pools(network.body), network.region(clips, radii, domain.name)
    return least_values(body, enclose(body, region), matrix, offset), region


@jax.jit  # One call runs longer without compiling than compiling takes.
def _descend(
    network: AudioNetwork, domain: _Domain, start: Any, lower: Any, upper: Any, row: Any, offset: Any
) -> tuple[Array, Array]:
    def value(points: Array) -> Array:
        on_waveform = domain.name == "waveform"
        logits = network.graph.run(network.normalised(points, axis=0)) if on_waveform else network.body.run(points)
        return (row * logits).sum(axis=0) + offset

    return descend(value, start, lower, upper, _ATTACK_STEPS, jnp.all)


class Decision:
    """What is known of each claim so far."""

    def __init__(self, claims: Claims) -> None:
        self._claims, self._domain, count = claims, _Domain(claims.domain), len(claims.logits)
        self._body = jax.device_get(without_max_pools(claims.network.body))
        widest = max(map(math.prod, claims.network.graph.shapes))
        self._lanes = int(np.clip(1 << (current_schedule().block_values // widest).bit_length(), 1, 256))
        self._regions: dict[int, Region] = {}
        self.least = np.full((count, len(claims.offset(0)) if count else 1), -np.inf)
        """A lower bound on each row of each claim."""
        self.certified = np.zeros(count, bool)
        self.witnesses: list[np.ndarray | None] = [None] * count

    @property
    def _open(self) -> np.ndarray:
        return np.flatnonzero(~self.certified & np.array([witness is None for witness in self.witnesses], bool))

    def _in_lanes(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Batches of one size. The last repeats its rows."""
        return (np.resize(rows[start : start + self._lanes], self._lanes) for start in range(0, len(rows), self._lanes))

    def _constrained(self, row: int) -> Graph:
        return followed_by(self._body, self._claims.matrix(row), self._claims.offset(row))

    def bound(self) -> "Decision":
        claims = self._claims

        def cheaply(rows: np.ndarray) -> None:
            conditions = (np.stack(list(map(part, rows)), axis=-1) for part in (claims.matrix, claims.offset))
            centres = claims.centres if claims.domain == "features" else claims.normalised
            boxes = centres[rows].T, claims.normalised_radii[rows]
            least, regions = _cheap_bounds(claims.network, self._domain, *boxes, *conditions)
            self.least[rows] = least.T
            for lane in np.flatnonzero(~(least > 0).all(axis=0)):
                self._regions[rows[lane]] = jax.tree.map(lambda part, lane=lane: part[..., [lane]], regions)

        def by_crown(row: int) -> None:
            lower, upper, ball = self._regions[row]
            relaxation = Relaxation(self._constrained(row), np.ravel(lower), np.ravel(upper), ball)
            self.least[row] = np.fmax(self.least[row], relaxation.least_outputs)

        with jax.profiler.TraceAnnotation("bounds"):
            map_threads(cheaply, list(self._in_lanes(self._open)))
            map_threads(by_crown, list(self._regions))
        self.certified[:] = (self.least > 0).all(axis=1)
        return self

    def _try(self, rows: np.ndarray, points: np.ndarray) -> None:
        points = np.clip(points, *self._claims.inner_box(rows))
        broken = self._claims.broken_by(rows, points)
        for row, point in zip(rows[broken], points[broken], strict=True):
            self.witnesses[row] = point

    def _attack(self, rows: np.ndarray, rank: int, with_padding: bool) -> None:
        claims = self._claims
        lower, upper = claims.inner_box(rows)
        if claims.domain == "waveform" and not with_padding:
            is_own = np.arange(lower.shape[1])[None] < claims.heard.length[rows, None]
            lower, upper = lower * is_own, upper * is_own
        aims = list(zip(rows, self._weakest(rows)[:, rank], strict=True))
        weights = np.stack([claims.matrix(row)[aim] for row, aim in aims], axis=-1)
        offsets = np.array([claims.offset(row)[aim] for row, aim in aims])
        # Every clip starts from the same draw, so that its place in the batch does not matter.
        start = lower + (upper - lower) * np.random.default_rng(rank).random(lower.shape[1], np.float32)
        found = _descend(claims.network, self._domain, start.T, lower.T, upper.T, weights, offsets)
        points, values = map(np.asarray, found)
        self._try(rows[values <= 0], points.T[values <= 0])

    def _weakest(self, rows: np.ndarray) -> np.ndarray:
        """Each claim's rows, from the one whose bound loses the most for its value in the clip itself."""
        claims = self._claims
        own = np.array([claims.matrix(row) @ claims.logits[row] + claims.offset(row) for row in rows])
        return np.argsort(own / (own - np.maximum(self.least[rows], -1e30) + 1e-30), axis=1)

    def attack(self, rounds: Sequence[tuple[int, bool]] = _ATTACK_ROUNDS) -> "Decision":
        with jax.profiler.TraceAnnotation("attack"):
            for rank, with_padding in rounds:
                rows = self._open[(~(self.least[self._open] > 0)).sum(axis=1) > rank]
                map_threads(partial(self._attack, rank=rank, with_padding=with_padding), list(self._in_lanes(rows)))
        return self

    def _search(self, row: int, seconds: float) -> None:
        claims, region = self._claims, self._regions[row]
        is_relaxed = claims.domain == "waveform" and claims.network.normalises

        def confirm(point: np.ndarray) -> object:
            if region.ball is None:
                peak = np.abs(claims.centres[row]).max() if is_relaxed else 1
                self._try(np.array([row]), peak * point[None])
            # A point of a region that holds more than the true box is no witness, but it rules out a proof.
            hopeless = is_relaxed and region.nearly_holds(point)
            return _NO_PROOF if hopeless or self.witnesses[row] is not None else None

        clauses = np.eye(self.least.shape[1], dtype=bool)[:, ~(self.least[row] > 0)]
        box = np.ravel(region.lower), np.ravel(region.upper)
        problem = Problem(self._constrained(row), *box, clauses, confirm, Deadline(seconds), region.ball)
        try:
            self.certified[row] = prove([problem], with_attack=region.ball is None, branch_on="neurons")
        except (Violated, TimeoutError):
            return

    def search(self, seconds: float) -> "Decision":
        with jax.profiler.TraceAnnotation("branch and bound"):
            map_threads(lambda row: self._search(row, seconds), self._open.tolist())
        return self


def largest_epsilon(claims: Claims) -> np.ndarray:
    """The largest epsilon at which the bounds alone prove each claim, to about 1 %, or 0."""
    low, high = (np.full(len(claims.logits), end) for end in (_LEAST_EPSILON, MAX_EPSILON))
    best = np.zeros(len(low))
    for _ in range(_HALVINGS):
        middle = np.sqrt(low * high)
        proved = Decision(dataclasses.replace(claims, epsilon=middle)).bound().certified
        low, high, best = np.where(proved, middle, low), np.where(proved, high, middle), np.where(proved, middle, best)
    return best
