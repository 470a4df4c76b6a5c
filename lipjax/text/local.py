"""Score a few windows of a text instead of all of it. Exact search, IBP and Charmer are built on this."""

from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from lipjax.runtime.schedule import map_rows


class Windows(Protocol):
    """A network's window function, as a pytree. A window's scores are `head @ features`."""

    @property
    def width(self) -> int: ...

    @property
    def head(self) -> Float[Array | np.ndarray, "classes features"]: ...

    def seen_from(self, leader: int) -> "Windows":
        """The windows whose scores add up to this class's standings; see `Network.standings`."""

    def features(self, tokens: Int[Array, "rows length"]) -> Float[Array, "rows windows features"]: ...

    def sweep(
        self, contexts: Int[Array, "rows context"], counted: Bool[Array, "rows width"], n_tokens: int
    ) -> Float[Array, "rows tokens features"]:
        """For each token in place of the PAD at the centre of 2R - 1, the sum over the counted windows."""

    def scores(self, features: Float[Array, "*batch features"]) -> Float[Array, "*batch classes"]: ...


class Limits(NamedTuple):
    """What holds for any text, by leader and rival."""

    per_edit: np.ndarray
    """G, the most that an edit lowers the margin."""
    per_unknown: np.ndarray
    """The most that the margin falls when a PAD inside a text becomes any token."""
    blind_window: float | None
    """If set, a window with an unknown token is not looked at, and its margin counts as this."""


def _window_scores(windows: Windows, tokens: Array) -> Array:
    return windows.scores(windows.features(tokens))


def _swept_scores(windows: Windows, contexts: Array, counted: Array, n_tokens: int) -> Array:
    return windows.scores(windows.sweep(contexts, counted, n_tokens))


class Locality(NamedTuple):
    """Host access to a window function, in float64."""

    windows: Windows
    limits: Limits
    n_tokens: int

    @property
    def width(self) -> int:
        return self.windows.width

    def seen_from(self, leader: int) -> "Locality":
        return self._replace(windows=self.windows.seen_from(leader))

    @property
    def sweep_values(self) -> int:
        return self.n_tokens * max(self.windows.head.shape[1], 4 * self.width)

    def window_scores(self, tokens: np.ndarray) -> np.ndarray:
        """[rows, windows, classes] for all whole windows of each row."""
        row_values = tokens.shape[1] * max(self.windows.head.shape[1], 16)
        return map_rows(_window_scores, self.windows, tokens.astype(np.int32), row_values=row_values).astype(float)

    def sweep(self, contexts: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """[rows, tokens, classes]; see `Windows.sweep`."""
        rows = (contexts.astype(np.int32), counted)
        swept = map_rows(_swept_scores, self.windows, *rows, row_values=self.sweep_values, n_tokens=self.n_tokens)
        return swept.astype(float)

    def running_scores(self, tokens: np.ndarray) -> np.ndarray:
        """Entry i is the sum of a text's first i windows. Window i ends at token i."""
        width = self.width
        n_windows = len(tokens) + width - 1
        # Rows of R windows are the shape that single edits compile anyway.
        padded = np.pad(tokens, (width - 1, 2 * width))
        scores = self.window_scores(sliding_window_view(padded, 2 * width - 1)[:n_windows:width])
        return np.pad(np.cumsum(scores.reshape(-1, scores.shape[-1])[:n_windows], axis=0), ((1, 0), (0, 0)))


def around_edits(tokens: np.ndarray, width: int, start: np.ndarray, end: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The 2R - 1 tokens around each edit that puts `new`, or nothing if it is negative, in place of start:end.

    Where nothing is put, the last token is spare and only the first R - 1 windows are new.
    """
    padded = sliding_window_view(np.pad(tokens.astype(np.int32), (width - 1, width)), width)
    left, right = padded[start, : width - 1], padded[end + width - 1]
    with_new = np.concatenate([new[:, None], right[:, :-1]], axis=1)
    return np.concatenate([left, np.where(new[:, None] < 0, right, with_new)], axis=1)
