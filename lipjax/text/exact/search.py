"""Decide one text, budget by budget, until a witness or the work limit ends the search."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from lipjax.text.alphabet import Alphabet
from lipjax.text.baselines.brute_force import brute_force
from lipjax.text.edits import Finding, spell
from lipjax.text.exact.clusters import ClusterSearch, OutOfWork, Resolved
from lipjax.text.exact.combine import Combinations
from lipjax.text.local import Locality


class TextSearch:
    """`one_pass` holds the cheap margin bounds, and `allowance` the rounding, for 1 to max_k edits."""

    def __init__(
        self,
        local: Locality,
        alphabet: Alphabet,
        logits: Callable[[list[str]], np.ndarray],
        text: str,
        leader: int,
        standings: np.ndarray,
        one_pass: np.ndarray,
        allowance: np.ndarray,
    ) -> None:
        self._local, self._alphabet, self._logits, self._text = local.seen_from(leader), alphabet, logits, text
        self._tokens = alphabet.encode([text]).flat
        self._leader = leader
        self._lead = standings[leader] - np.delete(standings, leader)
        self._bound = one_pass.copy()
        self._allowance = np.concatenate([[0], allowance])
        # _floor[k] bounds each rival's margin within k edits, before the allowance.
        self._floor = np.vstack([self._lead, np.repeat(one_pass[:, None], len(self._lead), axis=1)])
        self._witness: str | None = None
        self._horizon = len(one_pass)
        """The largest budget that is still worth searching."""
        self._circled = False
        """Whether the leader was still predicted where its standings had it behind, as in a circle of duels."""

    def run(self, work_limit: float) -> Finding:
        if all(np.isfinite(x).all() for x in (self._allowance, self._floor, *self._local.limits[:2])):
            with suppress(OutOfWork):
                self._search(ClusterSearch(self._local, self._tokens, self._leader, work_limit))
        if self._circled and (self._bound[: self._horizon] <= 0).any():
            self._enumerate(work_limit)
        # What holds within more edits holds within fewer.
        return Finding(np.maximum.accumulate(self._bound[::-1])[::-1], self._witness)

    def _enumerate(self, work_limit: float) -> None:
        """Sums over windows cannot decide a circle, but forward passes can."""
        keyboard = self._alphabet.keyboard
        bound, witness = brute_force(self._logits, self._text, self._leader, keyboard, self._horizon, work_limit)
        self._bound[: len(bound)] = np.maximum(self._bound[: len(bound)], bound)
        self._witness = self._witness if witness is None else witness

    def _search(self, clusters: ClusterSearch) -> None:
        if self._bound[0] <= 0:
            self._decide(clusters, 1, [])
        if self._horizon < 2:
            return
        singles = clusters.resolve_singles()
        apart = self._combine(clusters, [singles])
        self._raise_floor(1, self._lead + apart.least_effect(1), clusters)
        # Edits that lie far apart give a witness cheaply, and with it a limit on the search.
        for budget in range(2, self._horizon + 1):
            if self._confirm(apart, budget):
                break
            if self._local.width == 1:  # Even adjacent edits share no window, so there are no larger clusters.
                self._raise_floor(budget, self._lead + apart.least_effect(budget), clusters)
        budget = 2
        while budget <= self._horizon and self._local.width > 1:
            if self._bound[budget - 1] <= 0:
                self._decide(clusters, budget, [singles])
            budget += 1

    def _decide(self, clusters: ClusterSearch, budget: int, known: list[Resolved]) -> None:
        """Prove the budget or find a witness, unless the least margin is a tie or within the allowance."""
        found = list(known)
        unreached = np.full(len(self._lead), np.inf)
        for cost in range(len(known) + 1, budget + 1):
            others = self._floor[budget - cost]
            for part in clusters.resolve(cost, self._allowance[budget] - others):
                found.append(part)
                if self._confirm(self._combine(clusters, [*known, part]), budget):
                    return
            unreached = np.minimum(unreached, others + clusters.least_pruned)
        combined = self._combine(clusters, found)
        self._raise_floor(budget, np.minimum(unreached, self._lead + combined.least_effect(budget)), clusters)
        self._confirm(combined, budget)

    def _combine(self, clusters: ClusterSearch, parts: list[Resolved]) -> Combinations:
        return Combinations(parts, len(self._tokens), self._local.width, len(self._lead), clusters.spend)

    def _raise_floor(self, budget: int, floor: np.ndarray, clusters: ClusterSearch) -> None:
        further = floor - np.arange(len(self._floor) - budget)[:, None] * clusters.per_edit
        self._floor[budget:] = np.maximum(self._floor[budget:], further)
        proved = further.min(axis=1) - self._allowance[budget:]
        self._bound[budget - 1 :] = np.maximum(self._bound[budget - 1 :], proved)

    def _confirm(self, combined: Combinations, budget: int) -> bool:
        """Try the worst edits against each rival that they might let win, with the ordinary forward pass."""
        margins = self._lead + combined.least_effect(budget)
        for rival in np.argsort(margins, kind="stable"):
            if margins[rival] > self._allowance[budget]:
                break
            candidate = spell(self._text, self._alphabet, combined.worst_edits(budget, int(rival)))
            if self._logits([candidate])[0].argmax() != self._leader:
                self._witness, self._horizon = candidate, budget - 1
                return True
            self._circled |= bool(margins[rival] < -self._allowance[budget])
        return False
