"""Decide one text, budget by budget, until a witness or the work limit ends the search."""

from collections.abc import Callable
from contextlib import suppress
from itertools import islice

import numpy as np

from lipjax.text.alphabet import Alphabet
from lipjax.text.baselines.charmer import NOTHING, POSITIONS, Scorer, charmer, local_scorer
from lipjax.text.edits import Finding, edit_distance
from lipjax.text.exact.clusters import ClusterSearch, OutOfWork, Resolved
from lipjax.text.exact.combine import Combinations
from lipjax.text.local import Locality

# Enumeration tries the texts whose margin may be this small, and so proves it of all the others.
_PROVED_BY_ENUMERATION = 1 / 64
_FIRST_TRIED, _CHARACTERS_AT_ONCE = 64, 2**20
# What spelling a text costs, in windows.
_TEXT_WORK = 100


class TextSearch:
    """`text` has one character for each token. `one_pass` holds the cheap margin bounds, and `allowance` the rounding,
    for 1 to max_k edits."""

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
        self._tokens = alphabet.tokens_of(text)
        self._leader, self._standings = leader, standings
        self._lead = standings[leader] - np.delete(standings, leader)
        self._bound = one_pass.copy()
        self._allowance = np.concatenate([[0], allowance])
        # _floor[k] bounds each rival's margin within k edits, before the allowance. Further clusters add their effects.
        self._floor = np.vstack([self._lead, np.repeat(one_pass[:, None], len(self._lead), axis=1)])
        self._witness: str | None = None
        self._horizon = len(one_pass)
        """The largest budget that is still worth searching."""
        self._misled = False
        """Whether edits that should have won did not, because windows repeat or duels go in a circle."""

    def run(self, work_limit: float) -> Finding:
        if all(np.isfinite(x).all() for x in (self._allowance, self._floor, *self._local.limits[:2])):
            with suppress(OutOfWork):
                self._search(ClusterSearch(self._local, self._tokens, self._leader, work_limit))
        # What holds within more edits holds within fewer.
        return Finding(np.maximum.accumulate(self._bound[::-1])[::-1], self._witness)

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
        if self._misled and self._horizon > 1:
            self._attack(clusters)
        for budget in range(2, self._horizon + 1):
            if budget <= self._horizon and self._bound[budget - 1] <= 0:  # A witness lowers the horizon.
                self._decide(clusters, budget, [singles])

    def _attack(self, clusters: ClusterSearch) -> None:
        """One edit at a time, each scored on the text as it then is."""
        width, keyboard = self._local.width, self._alphabet.keyboard
        no_edit = np.array([[0], [0], [NOTHING]])
        bias = self._standings - self._local.after_edits(self._tokens, *no_edit)[0]

        def scorer(text: str) -> Scorer:
            clusters.spend((4 * len(text) + POSITIONS * len(keyboard)) * width)
            return local_scorer(self._local, self._alphabet, bias, text)

        witness = charmer(scorer, self._logits, self._text, self._leader, keyboard, self._horizon)
        if witness is not None:
            self._found(witness)

    def _predict(self, text: str) -> int:
        return int(self._logits([text])[0].argmax())

    def _found(self, witness: str) -> None:
        self._witness, self._horizon = witness, edit_distance(self._text, witness) - 1

    def _decide(self, clusters: ClusterSearch, budget: int, known: list[Resolved]) -> None:
        """Prove the budget or find a witness, unless the least margin is a tie or within the allowance."""
        found = list(known)
        unreached = np.full(len(self._lead), np.inf)
        self._misled = False
        for cost in self._costs(budget)[len(known) :]:
            others = self._floor[budget - cost]
            for part in clusters.resolve(cost, self._allowance[budget] - others):
                found.append(part)
                if self._confirm(self._combine(clusters, [*known, part]), budget):
                    return
            unreached = np.minimum(unreached, others + clusters.least_pruned)
        combined = self._combine(clusters, found)
        self._raise_floor(budget, np.minimum(unreached, self._lead + combined.least_effect(budget)), clusters)
        if not self._confirm(combined, budget) and self._misled and self._bound[budget - 1] <= 0:
            self._enumerate(clusters, budget)

    def _costs(self, budget: int) -> range:
        """At a width of 1 even adjacent edits share no window, so there are no larger clusters."""
        return range(1, (budget if self._local.width > 1 else 1) + 1)

    def _enumerate(self, clusters: ClusterSearch, budget: int) -> None:
        """Put every text that sums of effects cannot clear through the ordinary forward pass."""
        least = _PROVED_BY_ENUMERATION
        limits = self._allowance[budget] + least - self._floor[budget::-1]
        listed = [part for cost in self._costs(budget) for part in clusters.resolve(cost, limits[cost], every=True)]
        combined = self._combine(clusters, listed)
        for rival in np.argsort(self._lead + combined.least_effect(budget), kind="stable").tolist():
            texts = combined.texts_reaching(self._text, self._alphabet.spelled, budget, rival, limits[budget, rival])
            size = _FIRST_TRIED
            while chunk := list(islice(texts, min(size, _CHARACTERS_AT_ONCE // (len(self._text) + _TEXT_WORK) + 1))):
                clusters.spend(len(chunk) * (len(self._text) + _TEXT_WORK))
                logits, size = self._logits(chunk), 4 * size
                if (changed := logits.argmax(axis=1) != self._leader).any():
                    self._found(chunk[changed.argmax()])
                    return
                least = min(least, (logits[:, self._leader] - np.delete(logits, self._leader, 1).max(axis=1)).min())
        self._bound[budget - 1] = max(self._bound[budget - 1], least)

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
            candidate = self._text
            for start, end, tokens in reversed(combined.worst_edits(budget, int(rival))):
                candidate = candidate[:start] + self._alphabet.spelled(tokens) + candidate[end:]
            if self._predict(candidate) != self._leader:
                self._found(candidate)
                return True
            self._misled |= bool(margins[rival] <= -self._allowance[budget])
        return False
