"""How the sums of a model's channels decide among its classes.

A channel's votes lie in [-1, 1], and totals are their sums. **Standings** are class scores as one class, the leader,
sees them. They are linear in the totals, and no margin of the leader is below its least lead in the standings.
Standings, logits and head starts count in halves of the totals' unit, so that integers stay integers. Arrays are
NumPy's or JAX's, and may have leading axes of texts.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from lipjax.runtime.primitives import unfused

# More classes would need more channels than one word of a table holds.
MOST_DUELLISTS = 4


@dataclass(frozen=True)
class Race:
    """Each class has a channel, and its logit is half the total."""

    n_classes: int

    @property
    def n_channels(self) -> int:
        return self.n_classes

    def slack(self, scores: Any, axis: int) -> Any:
        """Twice the shift that centres a window's scores. It changes no lead, and lets a lone class use both ends."""
        return scores.max(axis=axis, keepdims=True) + scores.min(axis=axis, keepdims=True)

    def standings(self, totals: Any, leader: Any) -> Any:
        return totals

    def hostile(self, votes: Any, leader: Any) -> Any:
        """Votes as [windows, channels, texts] with every positive lead of the leader taken out."""
        xp = votes.__array_namespace__()
        return xp.maximum(votes - votes[:, leader, None], 0)

    def logits(self, totals: Any, head_start: Any) -> Any:
        return totals + head_start

    def terms(self, totals: np.ndarray, head_start: np.ndarray, own: int) -> tuple[int, int, int]:
        """One text's logit of this class, as a channel, the sign of its total, and what is added."""
        return own, 1, head_start[own]

    def least_lead(self, logits: Any) -> Any:
        """The prediction's least lead in the standings, from the logits."""
        ordered = logits.__array_namespace__().sort(logits, axis=-1)
        return ordered[..., -1] - ordered[..., -2]


@dataclass(frozen=True)
class Duels:
    """Each pair of classes has a channel, whose total is the first one's lead. A logit is half the least lead."""

    n_classes: int

    @property
    def n_channels(self) -> int:
        return self.n_classes * (self.n_classes - 1) // 2

    @property
    def _pairs(self) -> list[tuple[int, int]]:
        return list(combinations(range(self.n_classes), 2))

    def slack(self, scores: Any, axis: int) -> Any:
        return 0

    def standings(self, totals: Any, leader: Any) -> Any:
        weights = np.zeros((self.n_classes, self.n_classes, self.n_channels), totals.dtype)
        for channel, (first, second) in enumerate(self._pairs):
            weights[first, second, channel], weights[second, first, channel] = -2, 2
        xp = totals.__array_namespace__()
        own = xp.broadcast_to(xp.asarray(weights)[leader], (*totals.shape[:-1], *weights.shape[1:]))
        return (own * totals[..., None, :]).sum(axis=-1)

    def hostile(self, votes: Any, leader: Any) -> Any:
        xp = votes.__array_namespace__()
        is_first = xp.asarray([first for first, _ in self._pairs])[None, :, None] == leader
        return xp.where(is_first, xp.minimum(votes, 0), xp.maximum(votes, 0))

    def logits(self, totals: Any, head_start: Any) -> Any:
        """`head_start` must be even."""
        leads: list[list[Any]] = [[] for _ in range(self.n_classes)]
        for channel, (first, second) in enumerate(self._pairs):
            lead = totals[..., channel] + (head_start[first] - head_start[second]) // 2
            leads[first].append(lead)
            leads[second].append(-lead)
        xp = totals.__array_namespace__()
        table = xp.stack([xp.stack(own, axis=-1) for own in leads], axis=-2)
        # An H200 gave a wrong least lead with these negations, the minima and the maximum after them in one kernel.
        return (table if xp is np else unfused(table)).min(axis=-1)

    def terms(self, totals: np.ndarray, head_start: np.ndarray, own: int) -> tuple[int, int, int]:
        """Of the class's hardest duel."""
        duels = [
            (channel, sign, sign * ((head_start[first] - head_start[second]) // 2))
            for channel, (first, second) in enumerate(self._pairs)
            if (sign := (own == first) - (own == second))
        ]
        return min(duels, key=lambda duel: duel[1] * totals[duel[0]] + duel[2])

    def least_lead(self, logits: Any) -> Any:
        return 2 * logits.max(axis=-1)


@dataclass(frozen=True)
class Switches:
    """Each label has a channel, whose total is the lead of off over on. Its logit is the lead of on."""

    n_classes: int

    @property
    def n_channels(self) -> int:
        return self.n_classes

    def slack(self, scores: Any, axis: int) -> Any:
        return 0

    def logits(self, totals: Any, head_start: Any) -> Any:
        return head_start - 2 * totals

    def least_lead(self, logits: Any) -> Any:
        """One for each label."""
        return abs(logits)


Contest = Race | Duels


def contest_of(n_classes: int) -> Contest:
    """Stored models depend on this choice."""
    return Duels(n_classes) if n_classes <= MOST_DUELLISTS else Race(n_classes)
