"""Find the clusters of one text whose effect on a margin can reach a threshold, by branch and bound.

Arrays with a last axis of rivals leave the leader out. Where windows vote once, an effect is the lower bound that
`Locality` describes.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lipjax.text.exact.shapes import UNKNOWN, Shapes, count_shapes, row_length, shapes_of
from lipjax.text.local import Locality

_VALUES_AT_ONCE = 2**19
_FIRST_SWEEPS = 64
_LARGEST_CLUSTER = 64
# What one round of array operations costs, in windows.
_STEP_WORK = 256
# What keeping one choice of tokens costs. It also limits their memory.
_LEAF_WORK = 100


class OutOfWork(Exception):
    """The search would pass its work limit."""


class Replacement(NamedTuple):
    """Put `tokens` in place of a text's tokens start:end."""

    start: int
    end: int
    tokens: np.ndarray


class Resolved(NamedTuple):
    """Clusters of one cost, each with its worst effect against each rival and the row of tokens that has it."""

    cost: int
    start: np.ndarray
    shape: np.ndarray
    effect: np.ndarray
    """[clusters, rivals], infinite where it is above the threshold."""
    rows: np.ndarray
    """[clusters, rivals, row]"""

    def end(self, width: int) -> np.ndarray:
        return self.start + shapes_of(self.cost, width).span[self.shape]

    def replacement(self, index: int, rival: int, width: int) -> Replacement:
        shapes, shape, start = shapes_of(self.cost, width), self.shape[index], int(self.start[index])
        tokens = self.rows[index, rival, width - 1 : shapes.n_windows[shape]]
        return Replacement(start, start + int(shapes.span[shape]), tokens)


class _Nodes(NamedTuple):
    """Clusters with some characters chosen. The others are UNKNOWN in `rows`."""

    cluster: np.ndarray
    rows: np.ndarray
    n_windows: np.ndarray
    old: np.ndarray
    """The margins of the windows that the cluster removes."""

    def take(self, chosen: np.ndarray) -> "_Nodes":
        return _Nodes(*(part[chosen] for part in self))


class ClusterSearch:
    def __init__(self, local: Locality, tokens: np.ndarray, leader: int, work_limit: float) -> None:
        self._local, self._tokens, self._leader = local.added, tokens.astype(np.int32), leader
        self._rivals = np.delete(np.arange(len(local.limits.per_edit)), leader)
        self.per_edit = local.limits.per_edit[leader, self._rivals]
        self._per_unknown = local.limits.per_unknown[leader, self._rivals]
        self._work_left = work_limit
        self.spend(len(tokens))
        self._running = self._margins(local.removed(tokens))
        self._single_floors: np.ndarray | None = None
        self._keeps_every = False
        self.least_pruned = np.full(len(self._rivals), np.inf)
        """The least effect that the last `resolve` left above its threshold."""

    def _margins(self, scores: np.ndarray) -> np.ndarray:
        margins = scores[..., self._leader, None] - scores[..., self._rivals]
        if not np.isfinite(margins).all():
            raise OutOfWork  # No comparison with NaN may prune a cluster.
        return margins

    def spend(self, windows: float) -> None:
        windows = (windows + _STEP_WORK) * max(len(self._rivals) / 8, 1)
        if windows > self._work_left:
            raise OutOfWork
        self._work_left -= windows

    def resolve_singles(self) -> Resolved:
        """Every single edit, exactly. It also lets `resolve` skip clusters that start or end harmlessly."""
        singles = list(self.resolve(1, np.full(len(self._rivals), np.inf)))
        start, shape, effect, rows = (np.concatenate(parts) for parts in zip(*(s[1:] for s in singles), strict=True))
        self._single_floors = np.full((len(self._tokens) + 1, 3, len(self._rivals)), np.inf)
        self._single_floors[start, shape] = effect
        return Resolved(1, start, shape, effect, rows)

    def resolve(self, cost: int, threshold: np.ndarray, every: bool = False) -> Iterator[Resolved]:
        """Yield, part by part, the clusters of this cost whose effect is at most `threshold` for some rival.

        Each has its worst tokens, or with `every` is listed once for each choice of tokens that reaches the threshold.
        """
        self._keeps_every = every
        width, n_starts = self._local.width, len(self._tokens) + 1
        self.least_pruned = np.full(len(self._rivals), np.inf)
        if cost > _LARGEST_CLUSTER:
            raise OutOfWork
        n_shapes, length = count_shapes(cost, width), row_length(cost, width)
        if n_shapes * max(n_starts, 100) * length > self._work_left:
            raise OutOfWork
        shapes = shapes_of(cost, width)
        # Each part samples the whole text, so the first ones show whether the rest is affordable.
        n_parts = -(-n_starts * n_shapes * length * len(self._rivals) // (4 * _VALUES_AT_ONCE))
        n_parts += next(extra for extra in range(n_shapes + 1) if np.gcd(n_parts + extra, n_shapes) == 1)
        work_before = self._work_left
        for part in range(n_parts):
            if part >= 2 and (work_before - self._work_left) * n_parts / part > 2 * work_before:
                raise OutOfWork
            start, shape = np.divmod(np.arange(part, n_starts * n_shapes, n_parts), n_shapes)
            self.spend(len(start))
            fits = start + shapes.span[shape] < n_starts
            yield from self._resolve_part(cost, shapes, start[fits], shape[fits], threshold)

    def _suspects(self, floors: np.ndarray, threshold: np.ndarray) -> np.ndarray:
        """Where a floor reaches the threshold against some rival."""
        below = floors <= threshold
        flat = np.where(below, np.inf, floors).reshape(-1, floors.shape[-1])
        self.least_pruned = np.minimum(self.least_pruned, [column.min(initial=np.inf) for column in flat.T])
        return np.logical_or.reduce(np.moveaxis(below, -1, 0).copy())

    def _resolve_part(
        self, cost: int, shapes: Shapes, start: np.ndarray, shape: np.ndarray, threshold: np.ndarray
    ) -> Iterator[Resolved]:
        if cost > 1 and self._single_floors is not None:
            offset, kind = np.moveaxis(shapes.ends[shape], -1, 0)
            either_end = self._single_floors[start[:, None] + offset, kind]
            kept = self._suspects(
                np.maximum(either_end[:, 0], either_end[:, 1]) - (cost - 1) * self.per_edit, threshold
            )
            start, shape = start[kept], shape[kept]
        reach = self._local.width - 1
        source = shapes.source[shape]
        rows = np.where(source == UNKNOWN, UNKNOWN, np.pad(self._tokens, (reach, reach + 1))[start[:, None] + source])
        old = self._running[start + shapes.span[shape] + reach] - self._running[start]
        nodes = _Nodes(np.arange(len(start)), rows, shapes.n_windows[shape], old)
        for leaves, effect in self._descend(nodes, threshold):
            reaching = np.where(effect <= threshold, effect, np.inf)
            if self._keeps_every:
                self.spend(_LEAF_WORK * len(effect))
                each = np.broadcast_to(leaves.rows[:, None], (*effect.shape, rows.shape[1]))
                yield Resolved(cost, start[leaves.cluster], shape[leaves.cluster], reaching, each)
            else:
                yield self._worst_of(cost, start, shape, leaves, reaching)

    def _worst_of(
        self, cost: int, start: np.ndarray, shape: np.ndarray, leaves: _Nodes, effect: np.ndarray
    ) -> Resolved:
        """Keep one leaf for each cluster and rival."""
        clusters, counts = np.unique(leaves.cluster, return_counts=True)
        first = np.cumsum(counts) - counts
        best = np.stack([np.lexsort((column, leaves.cluster))[first] for column in effect.T], axis=1)
        return Resolved(cost, start[clusters], shape[clusters], np.take_along_axis(effect, best, 0), leaves.rows[best])

    def _descend(self, nodes: _Nodes, threshold: np.ndarray) -> Iterator[tuple[_Nodes, np.ndarray]]:
        """Yield the fully chosen clusters that reach the threshold, likeliest first, with their effects."""
        width, blind = self._local.width, self._local.limits.blind_window
        unknown = nodes.rows == UNKNOWN
        is_new = np.arange(nodes.rows.shape[1] - width + 1) < nodes.n_windows[:, None]
        self.spend(is_new.size)
        margins = self._margins(self._local.window_scores(np.maximum(nodes.rows, 0)))
        seen = np.pad(np.cumsum(unknown, axis=1, dtype=np.int8), ((0, 0), (1, 0)))
        n_unknown, in_window = seen[:, -1], seen[:, width:] - seen[:, :-width]
        if blind is not None:
            margins[in_window > 0] = blind
        floors = (is_new[:, None].astype(float) @ margins)[:, 0] - nodes.old - n_unknown[:, None] * self._per_unknown

        suspect = self._suspects(floors, threshold)
        if (done := suspect & (n_unknown == 0)).any():
            yield nodes.take(done), floors[done]
        open_ = np.flatnonzero(suspect & (n_unknown > 0))
        if np.isfinite(threshold).all():
            open_ = open_[np.argsort((floors[open_] - threshold).min(axis=1), kind="stable")]
        for chosen in self._growing_chunks(open_, eager=bool(np.isfinite(threshold).all())):
            centre = unknown[chosen].argmax(axis=1)
            windows = (chosen[:, None], centre[:, None] + np.arange(1 - width, 1))
            counted = np.ones((len(chosen), width), bool) if blind is None else in_window[windows] == 1
            rest = floors[chosen] - (counted[:, None].astype(float) @ margins[windows])[:, 0] + self._per_unknown
            contexts = sliding_window_view(nodes.rows, 2 * width - 1, axis=1)[chosen, centre - width + 1]
            self.spend(counted.size * self._local.n_tokens)
            swept = self._margins(self._local.sweep(np.maximum(contexts, 0), counted))
            yield from self._branch(
                nodes.take(chosen), centre, rest[:, None] + swept, n_unknown[chosen] == 1, threshold
            )

    def _growing_chunks(self, items: np.ndarray, eager: bool) -> Iterator[np.ndarray]:
        """A small first chunk lets the caller stop early at a witness."""
        most = max(_VALUES_AT_ONCE // (self._local.n_tokens * len(self._rivals)), 1)
        start, size = 0, min(_FIRST_SWEEPS, most) if eager else most
        while start < len(items):
            yield items[start : start + size]
            start, size = start + size, most

    def _branch(
        self, nodes: _Nodes, centre: np.ndarray, floors: np.ndarray, is_last: np.ndarray, threshold: np.ndarray
    ) -> Iterator[tuple[_Nodes, np.ndarray]]:
        """Go on from the floors of each node's children, as [nodes, typeable tokens, rivals]."""

        def children(parent: np.ndarray, choice: np.ndarray) -> _Nodes:
            made = nodes.take(parent)
            made.rows[np.arange(len(parent)), centre[parent]] = choice + self._local.typeable.start
            return made

        # With nothing left unknown the floors are exact, and only the worst token for each rival matters.
        is_worst = np.zeros(floors.shape[:2], bool)
        is_worst[np.flatnonzero(is_last)[:, None], floors[is_last].argmin(axis=1)] = True
        is_worst[is_last] |= self._keeps_every
        parent, choice = np.nonzero(is_worst)
        effect = floors[parent, choice]
        if (reached := self._suspects(effect, threshold)).any():
            yield children(parent[reached], choice[reached]), effect[reached]

        inner = np.flatnonzero(~is_last)
        parent, choice = np.nonzero(self._suspects(floors[inner], threshold))
        step = max(_VALUES_AT_ONCE // (nodes.rows.shape[1] * floors.shape[2]), 1)
        for first in range(0, len(parent), step):
            part = slice(first, first + step)
            yield from self._descend(children(inner[parent[part]], choice[part]), threshold)
