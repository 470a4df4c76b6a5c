"""The worst combination of clusters that lie far enough apart, by dynamic programming over position and budget."""

from collections.abc import Callable, Sequence

import numpy as np

from lipjax.text.edits import Replacement
from lipjax.text.exact.clusters import Resolved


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
                    edits[:0] = part.replacements(int(matches[0]), rival, self._width)
                    budget, place = budget - part.cost, int(part.start[matches[0]])
                    break
            else:
                budget -= 1
        return edits
