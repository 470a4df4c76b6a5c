"""Decide claims about clips: cheap bounds on whole batches, then the attack, then branch and bound for the rest."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Array

from lipjax.audio.attack import find_witnesses
from lipjax.audio.claims import Claims
from lipjax.audio.network import DROWNING_NOISE, AudioNetwork, Noise
from lipjax.audio.options import MAX_EPSILON
from lipjax.runtime.deadline import Deadline
from lipjax.runtime.schedule import current_schedule, map_threads
from lipjax.runtime.tiered import tiered
from lipjax.verifier.bounds.crown import least_values
from lipjax.verifier.bounds.intervals import enclose
from lipjax.verifier.bounds.regions import Region
from lipjax.verifier.bounds.relaxation import Relaxation
from lipjax.verifier.bounds.rewriting import for_linear_bounds
from lipjax.verifier.graph import Graph
from lipjax.verifier.operators.dense import followed_by
from lipjax.verifier.search.problem import Problem, Violated
from lipjax.verifier.search.solve import prove

Outcome = TypeVar("Outcome")

# Each round aims at the claim's n-th weakest row, and may or may not put noise on the padding.
_ATTACK_ROUNDS = ((0, False), (1, False), (0, True), (2, True), (1, True))
_LEAST_EPSILON, _HALVINGS = 1e-5, 10
# Of a clip's time, so that a network that is too large for CROWN is still attacked.
_CROWN_SHARE = 0.5
_NO_PROOF = object()


@jax.tree_util.register_static
@dataclass(frozen=True)
class _BoxDomain:
    name: str


@tiered
def _cheap_bounds(
    network: AudioNetwork, domain: _BoxDomain, clips: Any, noise: Noise, matrix: Any, offset: Any
) -> tuple[Array, Region]:
    """Intervals for the hidden layers, and one backward pass."""
    body, region = for_linear_bounds(network.body), network.region(clips, noise, domain.name)
    return least_values(body, enclose(body, region), matrix, offset), region


class Clock:
    """The seconds that each clip has left. Clips that share a step share its time."""

    def __init__(self, count: int, seconds: float) -> None:
        self._left = np.full(count, float(seconds))
        self.ran_out = np.zeros(count, bool)
        """Whether a step on the clip was cut short."""

    def run(self, rows: Any, work: Callable[[Deadline], Outcome], share: float = 1) -> Outcome | None:
        """None if the work takes more than this share of what the clips have left."""
        rows = np.unique(rows)
        seconds = share * self._left[rows].clip(0).sum()
        deadline = Deadline(seconds, counts_compiling=False)
        try:
            return deadline.run(partial(work, deadline))
        except TimeoutError:
            self.ran_out[rows] = True
            return None
        finally:
            self._left[rows] -= (seconds - deadline.remaining) / len(rows)


class Decision:
    """What is known of each claim so far."""

    def __init__(self, claims: Claims, clock: Clock) -> None:
        self._claims, self._clock, count = claims, clock, len(claims.logits)
        self._body = jax.device_get(for_linear_bounds(claims.network.body))
        widest = max(map(math.prod, claims.network.graph.shapes))
        self._lanes = int(np.clip(1 << (current_schedule().block_values // widest).bit_length(), 1, 256))
        self._regions: dict[int, Region] = {}
        """Of the claims that the cheap bounds leave open."""
        self.least = np.full((count, len(claims.offset(0)) if count else 1), -np.inf)
        """A lower bound on each row of each claim."""
        self.certified = np.zeros(count, bool)
        self.witnesses: list[np.ndarray | None] = [None] * count

    @property
    def _open(self) -> np.ndarray:
        """A box of one point is left alone, since a proof for it would say nothing."""
        unbroken = np.array([witness is None for witness in self.witnesses], bool)
        return np.flatnonzero(~self.certified & unbroken & (self._claims.radii > 0))

    def _in_lanes(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Batches of one size. The last repeats its rows."""
        return (np.resize(rows[start : start + self._lanes], self._lanes) for start in range(0, len(rows), self._lanes))

    def _constrained(self, row: int) -> Graph:
        return followed_by(self._body, self._claims.matrix(row), self._claims.offset(row))

    def _bound_cheaply(self, rows: np.ndarray) -> None:
        claims = self._claims
        conditions = [np.stack(list(map(part, rows)), axis=-1) for part in (claims.matrix, claims.offset)]
        boxes = _BoxDomain(claims.domain), claims.centres[rows].T, Noise(*(part[rows] for part in claims.noise))
        if found := self._clock.run(rows, lambda _: _cheap_bounds(claims.network, *boxes, *conditions)):
            least, regions = found
            self.least[rows] = least.T
            for lane in np.flatnonzero(~(least > 0).all(axis=0)):
                self._regions[rows[lane]] = jax.tree.map(lambda part, lane=lane: part[..., [lane]], regions)

    def _bound_by_crown(self, row: int) -> None:
        lower, upper, ball = self._regions[row]
        if self._clock.ran_out[row] or not np.isfinite(upper - lower).all():
            return
        arguments = self._constrained(row), np.ravel(lower), np.ravel(upper), ball
        if relaxation := self._clock.run(row, lambda _: Relaxation(*arguments), _CROWN_SHARE):
            self.least[row] = np.fmax(self.least[row], relaxation.least_outputs)

    def bound(self) -> "Decision":
        with jax.profiler.TraceAnnotation("bounds"):
            map_threads(self._bound_cheaply, list(self._in_lanes(self._open)))
            map_threads(self._bound_by_crown, list(self._regions))
        self.certified[:] = (self.least > 0).all(axis=1)
        return self

    def _attack(self, rows: np.ndarray, rank: int, with_padding: bool) -> None:
        arguments = self._claims, rows.tolist(), self._weakest(rows)[:, rank].tolist(), rank, with_padding
        for row, witness in (self._clock.run(rows, lambda _: find_witnesses(*arguments)) or {}).items():
            self.witnesses[row] = witness

    def _weakest(self, rows: np.ndarray) -> np.ndarray:
        """Each claim's rows, from the one whose bound loses the most for its value in the clip itself."""
        claims = self._claims
        own = np.array([claims.matrix(row) @ claims.logits[row] + claims.offset(row) for row in rows])
        return np.argsort(own / (own - np.maximum(self.least[rows], -1e30) + 1e-30), axis=1)

    def attack(self, rounds: Sequence[tuple[int, bool]] = _ATTACK_ROUNDS) -> "Decision":
        rates = self._claims.heard.rate
        with jax.profiler.TraceAnnotation("attack"):
            for rank, with_padding in rounds:
                rows = self._open[(~(self.least[self._open] > 0)).sum(axis=1) > rank]
                batches = [part for rate in np.unique(rates) for part in self._in_lanes(rows[rates[rows] == rate])]
                map_threads(partial(self._attack, rank=rank, with_padding=with_padding), batches)
        return self

    def attack_every_row(self) -> "Decision":
        return self.attack([(rank, True) for rank in range(self.least.shape[1])])

    def _search(self, row: int, deadline: Deadline) -> Any:
        """Whether the claim is proved, or else a witness or _NO_PROOF."""
        claims, region = self._claims, self._regions[row]
        on_waveform = claims.domain == "waveform"
        is_resampled = on_waveform and claims.heard.rate[row] != claims.network.rate
        is_normalised = on_waveform and claims.network.normalises

        def confirm(point: np.ndarray) -> object:
            if region.ball is None and not is_resampled:
                peak = np.abs(claims.heard.samples[row]).max() if is_normalised else 1
                if (witness := claims.witness_near(row, peak * point)) is not None:
                    return witness
            # A point of a region that holds more than the true box is no witness, but it rules out a proof.
            return _NO_PROOF if (is_resampled or is_normalised) and region.nearly_holds(point) else None

        clauses = np.eye(self.least.shape[1], dtype=bool)[:, ~(self.least[row] > 0)]
        box = np.reshape(region.lower, (-1, 1)), np.reshape(region.upper, (-1, 1))
        problem = Problem(self._constrained(row), *box, clauses, confirm, deadline, region.ball)
        try:
            return not prove([problem], with_attack=region.ball is None, branch_on="neurons")
        except Violated as violated:
            return violated.witness

    def search(self, row: int) -> None:
        # The search begins with CROWN, so it is no use where that was too slow.
        if (
            self.certified[row]
            or self.witnesses[row] is not None
            or row not in self._regions
            or self._clock.ran_out[row]
        ):
            return
        with jax.profiler.TraceAnnotation("branch and bound"):
            outcome = self._clock.run(row, partial(self._search, row))
        self.certified[row] = outcome is True
        self.witnesses[row] = outcome if isinstance(outcome, np.ndarray) else None

    def verdict(self, row: int) -> str:
        return "falsified" if self.witnesses[row] is not None else "certified" if self.certified[row] else "unknown"

    def reason(self, row: int) -> str | None:
        """Why a claim is not certified, where a witness does not say it all."""
        claims = self._claims
        if not claims.radii[row]:
            return f"the box has radius 0, since {'the clip is silent' if claims.epsilon[row] else 'epsilon is 0'}"
        if claims.domain == "waveform" and claims.network.normalises and claims.noise.radius[row] >= DROWNING_NOISE:
            return "the noise drowns what the model hears, as when channels cancel or the peak is not heard"
        if self.verdict(row) != "unknown":
            return None
        loose = "the bounds are too loose, and " * (row in self._regions)
        return "the time ran out" if self._clock.ran_out[row] else f"{loose}no witness was found"


def largest_epsilon(claims: Claims, clock: Clock) -> np.ndarray:
    """The largest epsilon at which the bounds alone prove each claim, to about 1 %, or 0."""
    low, high = (np.full(len(claims.logits), end) for end in (_LEAST_EPSILON, MAX_EPSILON))
    best = np.zeros(len(low))
    for _ in range(_HALVINGS):
        middle = np.sqrt(low * high)
        proved = Decision(dataclasses.replace(claims, epsilon=middle), clock).bound().certified
        low, high, best = np.where(proved, middle, low), np.where(proved, high, middle), np.where(proved, middle, best)
    return best
