"""The worst combination of clusters that lie far enough apart, by dynamic programming over position and budget."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from lipjax.text.exact.clusters import Replacement, Resolved


class Combinations:
    def __init__(
        self, clusters: Sequence[Resolved], length: int, width: int, n_rivals: int, spend: Callable[[float], None]
    ) -> None:
        self._spend = spend
        self._clusters, self._width = clusters, width
        # _least[k][p + R - 1] is the least effect of at most k edits in clusters that end at p or before.
        self._least = [np.zeros((length + width, n_rivals))]

    def _totals(self, part: Resolved, budget: int) -> np.ndarray:
        """Each cluster's effect, plus the worst that the remaining budget does R - 1 tokens or more before it."""
        return part.effect + self._least[budget - part.cost][part.start]

    def least_effect(self, budget: int) -> np.ndarray:
        while len(self._least) <= budget:
            self._spend(8 * len(self._least[0]) + sum(len(part.start) for part in self._clusters))
            k, least = len(self._least), self._least[-1].copy()
            for part in self._clusters:
                if part.cost <= k:
                    np.minimum.at(least, part.end(self._width) + self._width - 1, self._totals(part, k))
            self._least.append(np.minimum.accumulate(least, axis=0))
        return self._least[budget][-1]

    def worst_edits(self, budget: int, rival: int) -> list[Replacement]:
        """The edits behind `least_effect(budget)[rival]`, in order."""
        self.least_effect(budget)
        edits: list[Replacement] = []
        place = len(self._least[0]) - 1
        while (value := self._least[budget][place, rival]) < 0:
            for part in self._clusters:
                if part.cost > budget:
                    continue
                fits = part.end(self._width) + self._width - 1 <= place
                matches = np.flatnonzero(fits & (self._totals(part, budget)[:, rival] == value))
                if len(matches):
                    edits.insert(0, part.replacement(int(matches[0]), rival, self._width))
                    budget, place = budget - part.cost, int(part.start[matches[0]])
                    break
            else:
                budget -= 1
        return edits

    def texts_reaching(
        self, text: str, spelled: Callable[[np.ndarray], str], budget: int, rival: int, limit: float
    ) -> Iterator[str]:
        """`text`, which has a character for each token, after each combination whose effect is at most `limit`."""
        self.least_effect(budget)
        sizes = [len(part.start) for part in self._clusters]
        part_of, index_of = np.repeat(np.arange(len(sizes)), sizes), np.r_[0:0, *map(np.arange, sizes)]
        ends = np.r_[0:0, *(part.end(self._width) + self._width - 1 for part in self._clusters)]

        @cache
        def ranked(budget: int) -> tuple[np.ndarray, np.ndarray]:
            """The clusters by the least effect of any combination that ends with them, and those effects."""
            none = np.full(max(sizes, default=0), np.inf)
            own = (
                self._totals(p, budget)[:, rival] if p.cost <= budget else none[: len(p.start)] for p in self._clusters
            )
            totals = np.r_[0:0, *own]
            return (order := np.argsort(totals, kind="stable")), totals[order]

        @cache
        def edit(cluster: int) -> tuple[int, int, str, int, float]:
            part, index = self._clusters[part_of[cluster]], index_of[cluster]
            start, end, tokens = part.replacement(index, rival, self._width)
            return start, end, spelled(tokens), part.cost, float(part.effect[index, rival])

        def edited(place: int, tail: str, budget: int, limit: float) -> Iterator[str]:
            """Edits from right to left. `tail` is what has become of the text from `place` on."""
            order, totals = ranked(budget)
            reaching = order[: np.searchsorted(totals, limit, "right")]
            self._spend(len(reaching) / 8)
            for cluster in reaching[ends[reaching] <= place].tolist():
                start, end, typed, cost, effect = edit(cluster)
                rest = typed + text[end:place] + tail
                if effect <= limit:
                    yield text[:start] + rest
                if cost < budget:
                    yield from edited(start, rest, budget - cost, limit - effect)

        yield from [text] * bool(limit >= 0)
        yield from edited(len(text) + self._width, "", budget, limit)
