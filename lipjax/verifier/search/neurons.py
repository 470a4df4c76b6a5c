"""Branch and bound on neurons, for networks with many inputs."""

import heapq
import time
from itertools import count, product
from typing import NamedTuple

import numpy as np

from lipjax.verifier.bounds.dual import Refined
from lipjax.verifier.bounds.relaxation import Relaxation
from lipjax.verifier.search.attack import Attack
from lipjax.verifier.search.leaves import refute_leaf
from lipjax.verifier.search.problem import Problem

_ROOT_STEPS, _ROOT_RATE = 20, 0.3
_STEPS, _RATE = 8, 0.1
_MOST_SPLITS_AT_ONCE = 3
_QUEUE_BYTES = 2**29
_SOLVER_AFTER, _SOLVER_SHARE = 200, 0.03


class _Domain(NamedTuple):
    """One clause on a part of the box. Its arrays cover only the neurons that are open at the root."""

    priority: float
    serial: int
    clause: int
    side: np.ndarray
    parameter: np.ndarray
    weights: np.ndarray


class NeuronSearch:
    def __init__(self, problem: Problem, relaxation: Relaxation, clauses: np.ndarray) -> None:
        self._problem, self._relaxation, self._serials = problem, relaxation, count()
        self._open = np.flatnonzero(relaxation.neurons.is_open)
        self._waiting: list[_Domain] = []
        self._points: np.ndarray | None = None
        self.importance = np.zeros(len(relaxation.neurons.is_open))
        """How much each neuron's relaxation has cost."""
        self._stuck: set[int] = set()
        self.visited = 0
        self.root_gaps = np.zeros(problem.clauses.shape[1])
        """How far each clause's bound was from a proof before any split."""
        self._start, self._solver_seconds = time.monotonic(), 0.0
        least = relaxation.least_outputs
        for clause in clauses:
            members = problem.clauses[:, clause]
            weights = members * (0.05 + (least == least[members].max()))
            unsplit = np.zeros(len(self._open), relaxation.side_type)
            self._push(-np.inf, clause, unsplit, relaxation.neurons.choice[self._open], weights / weights.sum())

    @property
    def is_finished(self) -> bool:
        return not self._waiting

    @property
    def causes(self) -> set[str]:
        """Why domains that cannot be split stayed undecided."""
        return {self._problem.cause_of_a_gap()} if self._stuck else set()

    @property
    def open_clauses(self) -> np.ndarray:
        return np.array(sorted(self._stuck | {domain.clause for domain in self._waiting}), int)

    def _push(self, bound: float, clause: int, side: np.ndarray, parameter: np.ndarray, weights: np.ndarray) -> None:
        serial = next(self._serials)
        # The least bound goes first, since a witness is likeliest there. A full queue goes depth first instead.
        is_full = len(self._waiting) * (side.nbytes + parameter.nbytes + 500) > _QUEUE_BYTES
        priority, serial = (-np.inf, -serial) if is_full else (bound, serial)
        heapq.heappush(self._waiting, _Domain(priority, serial, int(clause), side, parameter, weights))

    def step(self) -> None:
        relaxation = self._relaxation
        domains = [heapq.heappop(self._waiting) for _ in range(min(relaxation.batch, len(self._waiting)))]
        rows = relaxation.blank_rows(len(domains))
        rows.side[self._open] = np.array([domain.side for domain in domains]).T
        rows.parameter[self._open] = np.array([domain.parameter for domain in domains]).T
        rows.weights[:] = np.array([domain.weights for domain in domains]).T
        is_root = not domains[0].side.any()
        refined = relaxation.refine(rows, *((_ROOT_STEPS, _ROOT_RATE) if is_root else (_STEPS, _RATE)))
        self.visited += len(domains)
        for domain, bound in zip(domains, refined.bound, strict=True):
            if not domain.side.any():
                self.root_gaps[domain.clause] = max(-bound, 0)
        undecided = np.flatnonzero(~(refined.bound > 0))
        if len(undecided) == 0:
            return
        points = refined.point[:, np.resize(undecided[np.argsort(refined.bound[undecided])], relaxation.batch)]
        self._points = np.clip(np.nan_to_num(points), self._problem.lower, self._problem.upper)
        self._problem.try_points(self._points)
        room = (relaxation.batch - len(self._waiting)) // len(undecided)
        depth = int(np.clip(max(room, 1).bit_length() - 1, 1, _MOST_SPLITS_AT_ONCE))
        losses = np.nan_to_num(refined.loss[self._open][:, undecided].T, nan=1e-30)
        self.importance[self._open] += losses.sum(axis=0)
        # One line of domains goes depth first, where the splits pin down a witness that the attack may miss.
        diver = min(undecided, key=lambda row: (domains[row].priority > -np.inf, refined.bound[row]))
        for row, loss in zip(undecided.tolist(), losses, strict=True):
            if row == diver and self._solver_is_due() and self._solve(domains[row]):
                continue
            self._branch(domains[row], refined, row, loss, depth, -np.inf if row == diver else refined.bound[row])

    def _solver_is_due(self) -> bool:
        return self.visited > _SOLVER_AFTER and self._solver_seconds < _SOLVER_SHARE * (time.monotonic() - self._start)

    def _solve(self, domain: _Domain) -> bool:
        start, side = time.monotonic(), np.zeros(len(self.importance), domain.side.dtype)
        side[self._open] = domain.side
        refuted = refute_leaf(self._problem, self._relaxation, side, self._problem.clauses[:, domain.clause])
        self._solver_seconds += time.monotonic() - start
        return refuted

    def _branch(self, domain: _Domain, refined: Refined, row: int, loss: np.ndarray, depth: int, bound: float) -> None:
        chosen = np.argsort(-loss)[:depth] if depth > 1 or len(loss) == 0 else np.array([loss.argmax()])
        chosen = chosen[loss[chosen] > 0]
        if len(chosen) == 0:
            if not self._solve(domain):
                self._stuck.add(domain.clause)
            return
        inherited, weights = refined.parameter[self._open, row], refined.weights[:, row].copy()
        inherited[chosen[domain.side[chosen] == 0]] = 0
        halves = [(2 * x, 2 * x + np.sign(x)) if x else (1, -1) for x in domain.side[chosen].tolist()]
        for sides in product(*halves):
            side = domain.side.copy()
            side[chosen] = sides
            self._push(float(bound), domain.clause, side, inherited, weights)

    def guide(self, attack: Attack) -> None:
        """Attack from where the relaxation is least."""
        attack.give_up(np.setdiff1d(np.arange(self._problem.clauses.shape[1]), self.open_clauses))
        attack.run(starts=self._points)
