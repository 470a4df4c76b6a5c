"""Score a few windows of a text instead of all of it. Exact search, IBP and Charmer are built on this."""

from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from lipjax.runtime.schedule import map_rows
from lipjax.text.repeats import window_ids


class Windows(Protocol):
    """A network's window function, as a pytree. A window's scores are `head @ features`."""

    @property
    def width(self) -> int: ...

    @property
    def head(self) -> Float[Array | np.ndarray, "classes features"]: ...

    def seen_from(self, leader: int) -> "Windows":
        """The windows whose scores add up to this class's standings; see `Network.standings`."""

    def hostile(self) -> "Windows":
        """These windows, less whatever they do for the leader. Only windows that vote once need it."""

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


def _window_features(windows: Windows, tokens: Array) -> Array:
    return windows.features(tokens)


def _window_scores(windows: Windows, tokens: Array) -> Array:
    return windows.scores(windows.features(tokens))


def _swept_scores(windows: Windows, contexts: Array, counted: Array, n_tokens: int) -> Array:
    return windows.scores(windows.sweep(contexts, counted, n_tokens))


class Locality(NamedTuple):
    """Host access to a window function, in float64.

    Where each distinct window votes `once`, edits that lie far apart can interact. Then `added` and `removed` err on
    the attacker's side, so that their sum over any edits still bounds the change of a margin.
    """

    windows: Windows
    limits: Limits
    typeable: range
    once: bool = False

    @property
    def width(self) -> int:
        return self.windows.width

    @property
    def n_tokens(self) -> int:
        return self.typeable.stop

    def seen_from(self, leader: int) -> "Locality":
        return self._replace(windows=self.windows.seen_from(leader))

    @property
    def sweep_values(self) -> int:
        return self.n_tokens * max(self.windows.head.shape[1], 4 * self.width)

    @property
    def added(self) -> "Locality":
        """What new windows count for: a hostile one may count, and a friendly one may be there already."""
        return self._replace(windows=self.windows.hostile(), once=False) if self.once else self

    def window_scores(self, tokens: np.ndarray, features: bool = False) -> np.ndarray:
        """[rows, windows, classes or features] for all whole windows of each row."""
        row_values = tokens.shape[1] * max(self.windows.head.shape[1], 16)
        kernel = _window_features if features else _window_scores
        return map_rows(kernel, self.windows, tokens.astype(np.int32), row_values=row_values).astype(float)

    def sweep(self, contexts: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """[rows, typeable tokens, classes]; see `Windows.sweep`."""
        rows = (contexts.astype(np.int32), counted)
        swept = map_rows(_swept_scores, self.windows, *rows, row_values=self.sweep_values, n_tokens=self.n_tokens)
        return swept[:, self.typeable.start :].astype(float)

    def _of_text(self, tokens: np.ndarray, features: bool = False) -> np.ndarray:
        """Every window of a text. Window i ends at token i."""
        width = self.width
        n_windows = len(tokens) + width - 1
        # Rows of R windows are the shape that single edits compile anyway.
        padded = np.pad(tokens, (width - 1, 2 * width))
        scores = self.window_scores(sliding_window_view(padded, 2 * width - 1)[:n_windows:width], features)
        return scores.reshape(-1, scores.shape[-1])[:n_windows]

    def _windows_of(self, tokens: np.ndarray) -> np.ndarray:
        return sliding_window_view(np.pad(tokens, (self.width - 1, self.width)), self.width)[:-1]

    def removed(self, tokens: np.ndarray, features: bool = False) -> np.ndarray:
        """Entry i is what a text's first i windows count for when edits remove them.

        A repeated window that helps the leader is lost, at most, with its first occurrence. One that does not may stay.
        """
        scores = self._of_text(tokens, features)
        if self.once:
            _, first, counts = np.unique(window_ids(self._windows_of(tokens).T), return_index=True, return_counts=True)
            credited, repeated = np.zeros_like(scores), first[counts > 1]
            credited[first] = scores[first]
            credited[repeated] -= self.added._of_text(tokens, features)[repeated]
            scores = credited
        return np.pad(np.cumsum(scores, axis=0), ((1, 0), (0, 0)))

    def after_edits(self, tokens: np.ndarray, start: np.ndarray, end: np.ndarray, new: np.ndarray) -> np.ndarray:
        """The text's exact sum of scores after each of the edits that `around_edits` takes."""
        width, old = self.width, self._of_text(tokens)
        rows, taps = around_edits(tokens, width, start, end, new), np.arange(width)[None]
        places = np.minimum(start[:, None] + taps, len(old))
        comes, goes = taps < width - (new < 0)[:, None], taps < (end - start + width - 1)[:, None]
        stays = np.ones(len(old), bool)
        if self.once:
            fresh = sliding_window_view(rows, width, axis=1).reshape(-1, width)
            both = np.concatenate([self._windows_of(tokens), fresh])
            _, first, ids = np.unique(window_ids(both.T), return_index=True, return_inverse=True)
            stays, counts = (
                first[ids[: len(old)]] == np.arange(len(old)),
                np.bincount(ids[: len(old)], None, len(first)),
            )
            going, coming = np.where(goes, ids[places], -1), ids[len(old) :].reshape(-1, width)

            def changes(own: np.ndarray) -> np.ndarray:
                """Whether a window has no occurrence but those that go, and is not an earlier one of `own`."""
                is_copy = np.tril(own[:, :, None] == own[:, None], -1).any(axis=2)
                return ((own[:, :, None] == going[:, None]).sum(axis=2) == counts[own]) & ~is_copy

            comes, goes = comes & changes(coming), goes & changes(going)
        gained = np.einsum("ew,ewc->ec", comes, self.window_scores(rows))
        return stays @ old + gained - np.einsum("ew,ewc->ec", goes, np.pad(old, ((0, 1), (0, 0)))[places])


def around_edits(tokens: np.ndarray, width: int, start: np.ndarray, end: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The 2R - 1 tokens around each edit that puts `new`, or nothing if it is negative, in place of start:end.

    Where nothing is put, the last token is spare and only the first R - 1 windows are new.
    """
    padded = sliding_window_view(np.pad(tokens.astype(np.int32), (width - 1, width)), width)
    left, right = padded[start, : width - 1], padded[end + width - 1]
    with_new = np.concatenate([new[:, None], right[:, :-1]], axis=1)
    return np.concatenate([left, np.where(new[:, None] < 0, right, with_new)], axis=1)
