"""The default model: votes from hashed n-grams, held within bands so that one edit moves a margin by R at most.

Every gap, a window without one of its tokens, has a band of width 1 that holds 0. A window's vote lies in the bands of
all its R gaps, whatever the tables hold. Windows one edit apart share a gap, so their votes differ by 1 at most.
"""

from collections.abc import Mapping
from functools import reduce
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Int

from lipjax.errors import LipjaxError, require_range
from lipjax.runtime.primitives import look_up, pairwise_sum, stored
from lipjax.runtime.schedule import map_rows
from lipjax.text.alphabet import Tokens
from lipjax.text.local import Locality
from lipjax.text.network import MAX_CLASSES, MAX_WIDTH
from lipjax.text.pieces import PieceReader, plan_pieces
from lipjax.text.votes.contests import contest_of
from lipjax.text.votes.hashes import gap_rows, ngram_rows
from lipjax.text.votes.local import locality_of
from lipjax.text.votes.network import Votes, has_token, taps_of
from lipjax.text.votes.packed import PackedTable

_ORDERS = 3
FULL_SCORE, HALF_BAND, LARGEST_SCORE = 64, 4, 127
_PIECE = 64
# Keeps a kernel's totals, and their differences, within 32 bits.
_LONGEST_IN_KERNEL = 3 * 2**19


def score_rows(tokens: Int[Array, "length *texts"], lowered: Array, width: int, n_rows: int) -> list[Array]:
    """The rows of each window's longest centred n-grams, in lower case."""
    return ngram_rows(taps_of(stored(look_up(lowered, tokens)), width), n_rows)[-_ORDERS:]


class NgramVotes(Votes):
    """A vote is the sum of the n-grams' scores, clipped to [-1, 1], times how far the bands reach on that side."""

    # A channel counts in steps of 1 / 512, and a logit in halves of those.
    steps_per_vote = 2 * FULL_SCORE * 2 * HALF_BAND

    def __init__(self, scores: np.ndarray, bands: np.ndarray, lowered: np.ndarray, width: int, n_classes: int) -> None:
        """Tables are [rows, channels]: `scores` in units of 1 / 64, and the bands' centres in units of 1 / 8.

        Scores read token t as `lowered[t]`, so that they ignore letter case. Bands do not, as fewer windows then
        share one.
        """
        require_range("the window", width, 1, MAX_WIDTH)
        require_range("the number of classes", n_classes, 2, MAX_CLASSES)
        self._width, self.contest = int(width), contest_of(int(n_classes))
        self.scores, self.bands = PackedTable(scores, LARGEST_SCORE), PackedTable(bands, HALF_BAND)
        self.lowered = nnx.Variable(jnp.asarray(lowered, jnp.int32))
        if not self.scores.n_columns == self.bands.n_columns == self.contest.n_channels:
            raise LipjaxError("the vote tables do not fit the number of classes")

    @property
    def width(self) -> int:
        return self._width

    @property
    def n_classes(self) -> int:
        return self.contest.n_classes

    @property
    def n_channels(self) -> int:
        return self.contest.n_channels

    @property
    def per_edit(self) -> int:
        return self.width

    def votes(self, tokens: Int[Array, "length *texts"]) -> Int[Array, "windows channels *texts"]:
        """The votes of all whole windows of `tokens`."""
        taps = taps_of(tokens, self.width)
        score = reduce(jnp.add, map(self.scores, score_rows(tokens, self.lowered[...], self.width, self.scores.n_rows)))
        score -= self.contest.slack(score, axis=1) >> 1
        centres = [self.bands(rows) for rows in gap_rows(taps, self.bands.n_rows)]
        reach = HALF_BAND + jnp.where(score > 0, reduce(jnp.minimum, centres), -reduce(jnp.maximum, centres))
        full = stored(FULL_SCORE * has_token(taps))[:, None]
        return jnp.clip(score, -full, full) * reach

    def tally(self, tokens: Int[Array, "texts length"]) -> Int[Array, "texts channels"]:
        with jax.named_scope("votes"):
            return pairwise_sum(stored(self.votes(stored(tokens.T))), axis=0).T

    def linear_scores(self, totals: Any, leader: Any) -> Any:
        return self.contest.standings(totals, leader) / self.steps_per_vote

    def _whole_logits(self, tokens: Array) -> Array:
        require_range("the length of a text in a kernel", len(tokens), 0, _LONGEST_IN_KERNEL)
        totals = self.votes(jnp.pad(tokens, (self.width - 1, self.width))).sum(axis=0)
        return self.contest.logits(totals, self._head_start())

    def __call__(self, tokens: Int[Array, " length"]) -> Float[Array, " classes"]:
        return self._whole_logits(tokens).astype(jnp.float32) / self.steps_per_vote

    def margin_bound(self, tokens: Int[Array, " length"], k: ArrayLike, max_k: int) -> Float[Array, ""]:
        return self._left_after(self.contest.least_lead(self._whole_logits(tokens)), self._loss(k))

    def _batch_totals(self, tokens: Tokens) -> np.ndarray:
        pieces = plan_pieces(tokens.offsets[:-1], tokens.offsets[1:], self.width, _PIECE)
        length = _PIECE + self.width - 1
        rows = PieceReader(tokens, length).read(pieces, length)
        totals = map_rows(NgramVotes.tally, self, rows, row_values=_PIECE * max(self.n_channels, 16))
        return pieces.sum_by_text(totals, np.int64)

    def batch_logits(self, tokens: Tokens) -> np.ndarray:
        head_start = np.asarray(self._head_start())
        return self.contest.logits(self._batch_totals(tokens), head_start) / self.steps_per_vote

    def batch_bounds(self, tokens: Tokens, max_k: int) -> tuple[np.ndarray, np.ndarray]:
        logits = self.batch_logits(tokens)
        return logits, self._left_by_budget(self.contest.least_lead(logits), max_k)

    def standings(self, tokens: Tokens, logits: np.ndarray) -> np.ndarray:
        return self.linear_scores(self._batch_totals(tokens), logits.argmax(axis=1)) + np.asarray(self.offsets())

    def locality(self, n_tokens: int) -> Locality:
        return locality_of(self, n_tokens)

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {
            "scores": self.scores.unpacked(),
            "bands": self.bands.unpacked(),
            "lowered": np.asarray(self.lowered[...]),
        }
        return {"width": self.width, "classes": self.n_classes}, arrays

    @classmethod
    def from_stored(cls, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray], n_tokens: int) -> Self:
        if arrays["lowered"].shape != (n_tokens,):
            raise LipjaxError("the alphabet does not fit the weights")
        return cls(arrays["scores"], arrays["bands"], arrays["lowered"], settings["width"], settings["classes"])
