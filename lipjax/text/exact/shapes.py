"""The shapes of clusters. A cluster is a set of edits with fewer than R - 1 untouched tokens between neighbours.

No window touches two clusters, so their effects add up exactly.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np


class Block(NamedTuple):
    """Adjacent edits: `removed` tokens from `offset` on give way to `added` unknown ones."""

    offset: int
    removed: int
    added: int


# The shapes of one edit, in the order in which `shapes_of(1, ...)` lists them.
SINGLES = ((0, 1), (1, 0), (1, 1))
UNKNOWN = -1


class Shapes(NamedTuple):
    """All clusters of one cost. Each row describes the cluster with R - 1 untouched tokens on both sides."""

    source: np.ndarray
    """For each token of the row, its place among the old row's tokens, or UNKNOWN."""
    span: np.ndarray
    """Old tokens that the cluster covers."""
    n_windows: np.ndarray
    """New windows. Tokens after them only fill the row."""
    ends: np.ndarray
    """[shapes, 2, 2]: the offset and the index in SINGLES of the first edit and of the last."""


def _block_sizes(cost: int) -> list[tuple[int, int]]:
    return [(removed, added) for removed in range(cost + 1) for added in range(cost + 1) if max(removed, added) == cost]


@cache
def count_shapes(cost: int, width: int) -> int:
    return sum(
        len(_block_sizes(first)) * (1 if first == cost else max(width - 2, 0) * count_shapes(cost - first, width))
        for first in range(1, cost + 1)
    )


def _clusters(cost: int, width: int, offset: int) -> Iterator[tuple[Block, ...]]:
    for first in range(1, cost + 1):
        for removed, added in _block_sizes(first):
            block = Block(offset, removed, added)
            if first == cost:
                yield (block,)
                continue
            for gap in range(1, width - 1):
                yield from ((block, *rest) for rest in _clusters(cost - first, width, offset + removed + gap))


def _single(block: Block, last: bool) -> tuple[int, int]:
    """One edit after which the rest of the block costs one less."""
    offset = block.offset + (max(block.removed - 1, 0) if last else 0)
    return offset, SINGLES.index((min(block.removed, 1), min(block.added, 1)))


def row_length(cost: int, width: int) -> int:
    return cost + (cost - 1) * max(width - 2, 0) + 2 * (width - 1)


@cache
def shapes_of(cost: int, width: int) -> Shapes:
    clusters = list(_clusters(cost, width, 0))
    reach = width - 1
    source = np.zeros((len(clusters), row_length(cost, width)), np.int32)
    spans, n_windows = [], []
    for row, blocks in zip(source, clusters, strict=True):
        span = blocks[-1].offset + blocks[-1].removed
        places = list(range(span + 2 * reach))
        for offset, removed, added in reversed(blocks):
            places[reach + offset : reach + offset + removed] = [UNKNOWN] * added
        row[: len(places)] = places
        spans.append(span)
        n_windows.append(len(places) - reach)
    ends = [(_single(blocks[0], last=False), _single(blocks[-1], last=True)) for blocks in clusters]
    return Shapes(source, np.array(spans, int), np.array(n_windows, int), np.array(ends, int))
