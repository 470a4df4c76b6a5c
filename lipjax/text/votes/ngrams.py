"""The default model: votes from hashed n-grams, held within bands so that one edit moves a margin by R at most.

Every gap, a window without one of its tokens, has a band of width 1 that holds 0. A window's vote lies in the bands of
all its R gaps, whatever the tables hold. Windows one edit apart share a gap, so their votes differ by 1 at most.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Int

from lipjax.data.labels import MAX_CLASSES
from lipjax.errors import LipjaxError, require_range
from lipjax.runtime.primitives import look_up, pairwise_sum, unfused
from lipjax.runtime.schedule import map_rows
from lipjax.text.alphabet import Tokens
from lipjax.text.hashes import gap_rows, ngram_rows
from lipjax.text.local import Locality
from lipjax.text.network import MAX_WIDTH, Ballot
from lipjax.text.pieces import PieceReader, plan_pieces
from lipjax.text.repeats import first_in_text, first_of_kind
from lipjax.text.votes.contests import Switches, contest_of
from lipjax.text.votes.local import locality_of
from lipjax.text.votes.network import PlainVotes, has_token, taps_of
from lipjax.text.votes.packed import PackedTable

FULL_SCORE, HALF_BAND, LARGEST_SCORE = 64, 4, 127
_PIECE = 64
# Keeps a kernel's totals, and their differences, within 32 bits.
_LONGEST_IN_KERNEL = 3 * 2**19


class NgramVotes(PlainVotes):
    """A vote is the sum of the n-grams' scores, clipped to [-1, 1], times how far the bands reach on that side."""

    # A channel counts in steps of 1 / 512, and a logit in halves of those.
    steps_per_vote = 2 * FULL_SCORE * 2 * HALF_BAND
    is_local = True
    most_rows = (2**21, 2**22), (2**19, 2**21)
    """Of the tables of scores and of bands that training makes, for one channel and for several."""
    band_rows = staticmethod(gap_rows)

    @staticmethod
    def score_rows(taps: list[Array], orders: Sequence[int], n_rows: int) -> list[Array]:
        """The rows of each window's centred n-grams of these lengths."""
        rows = ngram_rows(taps, n_rows)
        return [rows[order - 1] for order in orders]

    def __init__(
        self,
        scores: np.ndarray,
        bands: np.ndarray,
        width: int,
        n_classes: int,
        once: bool = True,
        orders: Sequence[int] = (),
        lowered: np.ndarray | None = None,
        contest: Callable[[int], Any] = contest_of,
    ) -> None:
        """Tables are [rows, channels]: `scores` in units of 1 / 64, and the bands' centres in units of 1 / 8.

        `orders` are the lengths of the n-grams, by default the three longest. In models of format 1 a window votes each
        time it occurs, not `once`, and scores read token t as `lowered[t]`.
        """
        require_range("the window", width, 1, MAX_WIDTH)
        require_range("the number of classes", n_classes, 2, MAX_CLASSES)
        self._width, self.contest, self.once = int(width), contest(int(n_classes)), bool(once)
        self._orders = tuple(orders)
        require_range("the number of n-grams", len(orders), 0, width)
        for order in orders:
            require_range("the length of an n-gram", order, 1, width)
        self.scores, self.bands = PackedTable(scores, LARGEST_SCORE), PackedTable(bands, HALF_BAND)
        self.lowered = None if lowered is None else nnx.Variable(jnp.asarray(lowered, jnp.int32))
        if not self.scores.n_columns == self.bands.n_columns == self.contest.n_channels:
            raise LipjaxError("the vote tables do not fit the number of classes")

    @property
    def width(self) -> int:
        return self._width

    @property
    def n_classes(self) -> int:
        return self.contest.n_classes

    @property
    def per_edit(self) -> int:
        return self.width

    @property
    def orders(self) -> Sequence[int]:
        return self._orders or range(1, self.width + 1)[-3:]

    @property
    def layout(self) -> tuple[Any, ...]:
        """Networks with the same one read the same rows."""
        return self.width, self._orders, self.once, self.scores.n_rows, self.bands.n_rows

    @classmethod
    def side_by_side(cls, members: Sequence[Any]) -> Self:
        """One network with a label for each of these, which have two classes and one layout."""
        scores, bands = (np.hstack([getattr(one, name).unpacked() for one in members]) for name in ("scores", "bands"))
        width, orders, once, *_ = members[0].layout
        joined = cls(scores, bands, width, len(members), once, orders, contest=Switches)
        joined.bias = nnx.Variable(jnp.concatenate([jnp.diff(one.offsets()) for one in members]))
        return joined

    def votes(
        self, tokens: Int[Array, "length *texts"], counted: Array | int = 1
    ) -> Int[Array, "windows channels *texts"]:
        """The votes of all whole windows of `tokens`, and 0 where `counted` is."""
        taps = taps_of(tokens, self.width)
        scored = taps if self.lowered is None else taps_of(unfused(look_up(self.lowered[...], tokens)), self.width)
        score = reduce(jnp.add, map(self.scores, self.score_rows(scored, self.orders, self.scores.n_rows)))
        score -= self.contest.slack(score, axis=1) >> 1
        centres = [self.bands(rows) for rows in self.band_rows(taps, self.bands.n_rows)]
        reach = HALF_BAND + jnp.where(score > 0, reduce(jnp.minimum, centres), -reduce(jnp.maximum, centres))
        full = unfused(FULL_SCORE * has_token(taps) * counted)[:, None]
        return jnp.clip(score, -full, full) * reach

    def tally(self, tokens: Int[Array, "texts length"], counted: Array | None = None) -> Int[Array, "texts channels"]:
        with jax.named_scope("votes"):
            votes = self.votes(unfused(tokens.T), 1 if counted is None else counted.T)
            return pairwise_sum(unfused(votes), axis=0).T

    def linear_scores(self, totals: Any, leader: Any) -> Any:
        return self._in_votes(self.contest.standings(totals, leader))

    def _whole_logits(self, tokens: Array) -> Array:
        require_range("the length of a text in a kernel", len(tokens), 0, _LONGEST_IN_KERNEL)
        padded = jnp.pad(tokens, (self.width - 1, self.width))
        totals = self.votes(padded, first_of_kind(taps_of(padded, self.width)) if self.once else 1).sum(axis=0)
        return unfused(self.contest.logits(unfused(totals), self._head_start()))

    def _batch_totals(self, tokens: Tokens) -> np.ndarray:
        pieces = plan_pieces(tokens.offsets[:-1], tokens.offsets[1:], self.width, _PIECE)
        length = _PIECE + self.width - 1
        rows = PieceReader(tokens, length).read(pieces, length)
        counted = [first_in_text(rows, pieces.offsets, self.width)] if self.once else []
        totals = map_rows(NgramVotes.tally, self, rows, *counted, row_values=_PIECE * max(self.contest.n_channels, 8))
        return pieces.sum_by_text(totals, np.int64)

    def batch_logits(self, tokens: Tokens) -> np.ndarray:
        head_start = np.asarray(self._head_start())
        return self._in_votes(self.contest.logits(self._batch_totals(tokens), head_start))

    def standings(self, tokens: Tokens, logits: np.ndarray) -> np.ndarray:
        return self.linear_scores(self._batch_totals(tokens), logits.argmax(axis=1)) + np.asarray(self.offsets())

    def ballot(self, tokens: Tokens, leader: int, rival: int) -> Ballot:
        return self._ballot_of_windows(tokens, self.once, leader, rival)

    def locality(self, typeable: range) -> Locality:
        return locality_of(self, typeable)

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {"scores": self.scores.unpacked(), "bands": self.bands.unpacked()}
        arrays |= {} if self.lowered is None else {"lowered": np.asarray(self.lowered[...])}
        stated = {name: value for name, value in {"once": self.once, "orders": list(self._orders)}.items() if value}
        return {"width": self.width, "classes": self.n_classes} | stated, arrays

    @classmethod
    def from_stored(cls, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray], n_tokens: int) -> Self:
        if "lowered" in arrays and arrays["lowered"].shape != (n_tokens,):
            raise LipjaxError("the alphabet does not fit the weights")
        shape = settings["width"], settings["classes"], settings.get("once", False), settings.get("orders", ())
        return cls(arrays["scores"], arrays["bands"], *shape, arrays.get("lowered"))
