"""Cut texts into overlapping pieces, so that a kernel sees few shapes however long a text is.

A text of n tokens, with width - 1 pads on each side, has n + width - 1 windows. Window i ends at token i. Each
window belongs to exactly one piece, and the cuts depend on the text alone, never on its batch.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lipjax.text.alphabet import Tokens, offsets_of


class Pieces(NamedTuple):
    """Where each piece lies in `Tokens.flat`. Text i has the pieces `offsets[i]:offsets[i + 1]`."""

    text: np.ndarray
    start: np.ndarray
    """Where the piece's first window starts. At the start of a text that is before its first token."""
    text_start: np.ndarray
    text_end: np.ndarray
    offsets: np.ndarray

    def sum_by_text(self, values: np.ndarray, dtype: type) -> np.ndarray:
        """Add up each text's pieces."""
        counts, sums = np.diff(self.offsets), values[self.offsets[:-1]].astype(dtype)
        # Texts with equally many pieces form one block, which is several times faster than `add.reduceat`.
        for count in np.unique(counts[counts > 1]):
            texts = np.flatnonzero(counts == count)
            sums[texts] = values[self.offsets[texts, None] + np.arange(count)].sum(axis=1, dtype=dtype)
        return sums


def count_pieces(lengths: np.ndarray, width: int, windows: int) -> np.ndarray:
    return np.maximum(-(-(lengths + width - 1) // windows), 1)


def plan_pieces(starts: np.ndarray, ends: np.ndarray, width: int, windows: int) -> Pieces:
    """Pieces of `windows` windows for the texts at `starts[i]:ends[i]`. Every text gets at least one."""
    counts = count_pieces(ends - starts, width, windows)
    offsets = offsets_of(counts)
    text = np.repeat(np.arange(len(counts)), counts)
    rank = np.arange(len(text)) - offsets[text]
    text_start = starts[text]
    return Pieces(text, text_start + rank * windows - (width - 1), text_start, ends[text], offsets)


class PieceReader:
    """Reads pieces of up to `longest` tokens, with PAD wherever they reach past their text."""

    def __init__(self, tokens: Tokens, longest: int) -> None:
        self._margin = longest
        self._stream = np.zeros(len(tokens.flat) + 2 * longest, tokens.flat.dtype)
        self._stream[longest:-longest] = tokens.flat

    def read(self, pieces: Pieces, length: int, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        start = pieces.start[chosen]
        rows = sliding_window_view(self._stream, length)[start + self._margin]
        # Row j of `before` is true on its first length - j places: copying rows beats comparing positions.
        before = sliding_window_view(np.arange(2 * length) < length, length)
        first = np.clip(pieces.text_start[chosen] - start, 0, length)
        end = np.clip(pieces.text_end[chosen] - start, 0, length)
        rows *= before[length - end] ^ before[length - first]
        return rows
