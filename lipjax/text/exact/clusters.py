"""Find the clusters of one text whose effect on a margin can reach a threshold, by branch and bound.

Arrays with a last axis of rivals leave the leader out. Where windows vote once, an effect is the lower bound that
`Locality` describes.

The search is a tree. A node is a cluster with some of its new tokens still unknown, and its children choose the first
of those. A node's floor bounds the effect of every leaf below it, and for a leaf it is the effect itself.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lipjax.text.alphabet import PAD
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


class _Scored(NamedTuple):
    floors: np.ndarray
    """[nodes, rivals]"""
    n_unknown: np.ndarray
    """[nodes]"""
    margins: np.ndarray
    """[nodes, windows, rivals]: what each window counts for in the floor."""
    unknown_in_window: np.ndarray
    """[nodes, windows]: how many of its tokens are unknown."""


def _sum_where(counted: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """From [nodes, windows] and [nodes, windows, rivals] to [nodes, rivals]."""
    return (counted[:, None].astype(float) @ margins)[:, 0]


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
        """Yield the leaves below these nodes that reach the threshold, likeliest first, with their effects."""
        scored = self._score(nodes)
        is_suspect, is_leaf = self._suspects(scored.floors, threshold), scored.n_unknown == 0
        if (reached := is_suspect & is_leaf).any():
            yield nodes.take(reached), scored.floors[reached]
        parents, seeks_witness = np.flatnonzero(is_suspect & ~is_leaf), bool(np.isfinite(threshold).all())
        if seeks_witness:
            parents = parents[np.argsort((scored.floors[parents] - threshold).min(axis=1), kind="stable")]
        for chunk in self._growing_chunks(parents, eager=seeks_witness):
            yield from self._branch(nodes.take(chunk), _Scored(*(part[chunk] for part in scored)), threshold)

    def _score(self, nodes: _Nodes) -> _Scored:
        """A floor is the new windows' margins, less the old ones', less the most that the unknown tokens can do."""
        width, blind_margin = self._local.width, self._local.limits.blind_window
        is_new = np.arange(nodes.rows.shape[1] - width + 1) < nodes.n_windows[:, None]
        self.spend(is_new.size)
        margins = self._margins(self._local.window_scores(np.maximum(nodes.rows, PAD)))
        unknown_before = np.pad(np.cumsum(nodes.rows == UNKNOWN, axis=1, dtype=np.int8), ((0, 0), (1, 0)))
        n_unknown, unknown_in_window = unknown_before[:, -1], unknown_before[:, width:] - unknown_before[:, :-width]
        if blind_margin is not None:
            margins[unknown_in_window > 0] = blind_margin
        floors = _sum_where(is_new, margins) - nodes.old - n_unknown[:, None] * self._per_unknown
        return _Scored(floors, n_unknown, margins, unknown_in_window)

    def _children_floors(self, nodes: _Nodes, scored: _Scored, place: np.ndarray) -> np.ndarray:
        """[nodes, typeable tokens, rivals]: each node's floor with each token at its unknown `place`."""
        width, each = self._local.width, np.arange(len(place))
        covering = (each[:, None], place[:, None] + np.arange(1 - width, 1))
        # Only the windows that cover the place change, and a blind one only if it has no other unknown token.
        changes = (scored.unknown_in_window[covering] == 1) | (self._local.limits.blind_window is None)
        unchanged = scored.floors - _sum_where(changes, scored.margins[covering]) + self._per_unknown
        contexts = sliding_window_view(nodes.rows, 2 * width - 1, axis=1)[each, place - width + 1]
        self.spend(changes.size * self._local.n_tokens)
        return unchanged[:, None] + self._margins(self._local.sweep(np.maximum(contexts, PAD), changes))

    def _growing_chunks(self, items: np.ndarray, eager: bool) -> Iterator[np.ndarray]:
        """A small first chunk lets the caller stop early at a witness."""
        most = max(_VALUES_AT_ONCE // (self._local.n_tokens * len(self._rivals)), 1)
        start, size = 0, min(_FIRST_SWEEPS, most) if eager else most
        while start < len(items):
            yield items[start : start + size]
            start, size = start + size, most

    def _branch(self, nodes: _Nodes, scored: _Scored, threshold: np.ndarray) -> Iterator[tuple[_Nodes, np.ndarray]]:
        """Try every token at each node's first unknown place. Yield as `_descend` does."""
        place = (nodes.rows == UNKNOWN).argmax(axis=1)
        floors, has_leaves = self._children_floors(nodes, scored, place), scored.n_unknown == 1

        def children(parent: np.ndarray, token: np.ndarray) -> _Nodes:
            made = nodes.take(parent)
            made.rows[np.arange(len(parent)), place[parent]] = token + self._local.typeable.start
            return made

        # Of one parent's leaves only the worst for each rival matters, unless all are asked for.
        is_wanted = np.zeros(floors.shape[:2], bool)
        is_wanted[np.flatnonzero(has_leaves)[:, None], floors[has_leaves].argmin(axis=1)] = True
        is_wanted[has_leaves] |= self._keeps_every
        parent, token = np.nonzero(is_wanted)
        effect = floors[parent, token]
        if (reached := self._suspects(effect, threshold)).any():
            yield children(parent[reached], token[reached]), effect[reached]

        # The other children still have unknown tokens. The suspects go on, as many at once as memory allows.
        deeper = np.flatnonzero(~has_leaves)
        among_deeper, token = np.nonzero(self._suspects(floors[deeper], threshold))
        step = max(_VALUES_AT_ONCE // (nodes.rows.shape[1] * floors.shape[2]), 1)
        for first in range(0, len(token), step):
            part = slice(first, first + step)
            yield from self._descend(children(deeper[among_deeper[part]], token[part]), threshold)
