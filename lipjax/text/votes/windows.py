"""A classifier that adds up the votes of its windows, whatever function casts them."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from lipjax.data.labels import MAX_CLASSES
from lipjax.errors import require_range
from lipjax.runtime.primitives import pairwise_sum, unfused
from lipjax.runtime.schedule import map_rows
from lipjax.text.alphabet import Tokens
from lipjax.text.local import Locality
from lipjax.text.network import MAX_WIDTH, Ballot
from lipjax.text.pieces import PieceReader, Pieces, plan_pieces
from lipjax.text.repeats import first_in_text, first_of_kind
from lipjax.text.votes.bound import FULL_VOTE, join_pieces, removable_support, support
from lipjax.text.votes.contests import Race
from lipjax.text.votes.local import locality_of
from lipjax.text.votes.network import Votes, has_token, taps_of

# Windows in a piece, before rounding up to whole runs. The largest keeps a piece's sums within 16 bits.
_BUCKETS = (64, 160, 256, 320, 512)
_OWN_LEADER = -1
_SORTED_PIECE = 32


class _Cut(NamedTuple):
    """The pieces of some texts, and the same pieces of their windows' marks, which say whether they count."""

    pieces: Pieces
    tokens: PieceReader
    windows: Pieces
    counted: PieceReader


class WindowVotes(Votes):
    """The voters are the windows of characters. Each gives each class between 0 and 1 votes."""

    is_local = True
    once = True
    """Whether a repeated window votes only where it first occurs. In models of format 1 it votes each time."""

    def __init__(self, width: int, n_classes: int) -> None:
        require_range("the window", width, 1, MAX_WIDTH)
        require_range("the number of classes", n_classes, 2, MAX_CLASSES)
        self._width, self.contest = int(width), Race(n_classes)

    @property
    def width(self) -> int:
        return self._width

    @property
    def n_classes(self) -> int:
        return self.contest.n_classes

    @property
    def per_edit(self) -> int:
        return 2 * self.width

    @abc.abstractmethod
    def cast(self, taps: list[Int[Array, "windows *texts"]]) -> Int[Array, "windows classes *texts"]:
        """Integer votes from each window's tokens alone. `taps[j]` holds token j of every window."""

    def votes(self, tokens: Int[Array, "length *texts"]) -> Int[Array, "windows classes *texts"]:
        """The votes of all whole windows of `tokens`. It enforces what the bound assumes of `cast`."""
        taps = taps_of(tokens, self.width)
        ceiling = FULL_VOTE * has_token(taps)
        return jnp.minimum(jnp.maximum(self.cast(taps), 0), ceiling[:, None]).astype(jnp.int16)

    def linear_scores(self, totals: Any, leader: Any) -> Any:
        return self._in_votes(totals)

    def _all_votes(self, tokens: Array) -> Array:
        reach = self.width - 1
        padded = jnp.pad(tokens, (reach, 2 * reach + -(len(tokens) + reach) % self.width))
        votes = self.votes(padded).astype(jnp.int32)
        return votes * first_of_kind(taps_of(padded, self.width))[:, None] if self.once else votes

    def __call__(self, tokens: Int[Array, " length"]) -> Float[Array, " classes"]:
        return self._in_votes((self._all_votes(tokens).sum(axis=0) + self._head_start()).astype(jnp.float32))

    def bound(self, evidence: tuple[Any, Any], k: Any) -> Any:
        """The evidence is the totals, and the support that 1 to max_k runs of windows hold against each class."""
        (totals, removable), xp = evidence, k.__array_namespace__()
        covered = xp.minimum(k, removable.shape[-2]).astype(np.int32)
        removed = xp.where(covered[:, None] > 0, removable[..., covered - 1, :], 0)
        kept = (totals.max(axis=-1, keepdims=True) - totals)[..., None, :] - removed
        # Past max_k, each further run holds at most what the best one does.
        further = (k - covered)[:, None] * removable[..., :1, :].astype(k.dtype)
        left = self._left_after(kept, further + k[:, None] * (self.width * FULL_VOTE))
        is_leader = xp.eye(self.n_classes, dtype=bool)[totals.argmax(axis=-1)][..., None, :]
        return xp.where(is_leader, np.inf, left).min(axis=-1)

    def evidence(self, tokens: Int[Array, " length"], max_k: int) -> tuple[Array, Array]:
        votes = self._all_votes(tokens)
        totals = votes.sum(axis=0, dtype=jnp.int32) + self._head_start()
        return totals, removable_support(support(votes, jnp.argmax(totals)), self.width, max_k)

    def batch_logits(self, tokens: Tokens) -> np.ndarray:
        cut = self._cut(tokens)
        totals, _ = self._tally(cut, np.arange(len(cut.pieces.text)), _OWN_LEADER, 0)
        return self._totals(cut.pieces, totals) / FULL_VOTE

    def batch_evidence(self, tokens: Tokens, max_k: int) -> tuple[np.ndarray, Any]:
        cut = self._cut(tokens)
        pieces, budgets = cut.pieces, min(max_k, self._buckets[-1] // self.width)
        piece_totals, removable = self._tally(cut, np.arange(len(pieces.text)), _OWN_LEADER, budgets)
        totals = self._totals(pieces, piece_totals)
        leader = totals.argmax(axis=1)
        # A piece of a long text that leans to another class measured the wrong support.
        misled = np.flatnonzero(piece_totals.argmax(axis=1) != leader[pieces.text])
        _, removable[misled] = self._tally(cut, misled, leader[pieces.text[misled]], budgets)
        return totals / FULL_VOTE, (totals, join_pieces(removable, pieces.offsets, max_k))

    def ballot(self, tokens: Tokens, leader: int, rival: int) -> Ballot:
        return self._ballot_of_windows(tokens, self.once, leader, rival)

    def locality(self, typeable: range) -> Locality:
        return locality_of(self, typeable)

    @property
    def _buckets(self) -> list[int]:
        return [size + -size % self.width for size in _BUCKETS]

    def _cut(self, whole: Tokens) -> _Cut:
        # The cuts affect the bound, so white space at the ends must not move them.
        tokens, reach, longest = whole.trimmed(), self.width - 1, self._buckets[-1] + 2 * self.width
        starts, ends, reader = tokens.offsets[:-1], tokens.offsets[1:], PieceReader(tokens, longest)
        short = plan_pieces(starts, ends, self.width, _SORTED_PIECE)
        rows = reader.read(short, _SORTED_PIECE + reach)
        marks = first_in_text(rows, short.offsets, self.width) if self.once else np.ones_like(rows[:, reach:], bool)
        first = short.offsets[:-1] * _SORTED_PIECE
        return _Cut(
            plan_pieces(starts, ends, self.width, self._buckets[-1]),
            reader,
            plan_pieces(first, first + tokens.lengths + reach, 1, self._buckets[-1]),
            PieceReader(Tokens(marks.ravel(), short.offsets * _SORTED_PIECE), longest),
        )

    def _tally(
        self, cut: _Cut, chosen: np.ndarray, leader: np.ndarray | int, budgets: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Vote totals and removable support of the chosen pieces, each in the smallest bucket that fits."""
        totals = np.empty((len(chosen), self.n_classes), np.int16)
        removable = np.empty((len(chosen), budgets, self.n_classes), np.int16)
        leaders = np.broadcast_to(leader, chosen.shape).astype(np.int32)
        bucket_of = np.searchsorted(self._buckets[:-1], (cut.pieces.text_end - cut.pieces.start)[chosen])
        for bucket in np.unique(bucket_of):
            rows = np.flatnonzero(bucket_of == bucket)
            windows = self._buckets[bucket]
            totals[rows], removable[rows] = map_rows(
                _tally_pieces,
                self,
                cut.tokens.read(cut.pieces, windows + 2 * (self.width - 1), chosen[rows]),
                cut.counted.read(cut.windows, windows + self.width - 1, chosen[rows]),
                leaders[rows],
                row_values=max(windows, budgets * self.width) * self.n_classes,
                budgets=budgets,
            )
        return totals, removable


def _tally_pieces(
    network: WindowVotes, tokens: Array, counted: Array, leader: Array, budgets: int
) -> tuple[Array, Array]:
    with jax.named_scope("votes"):
        votes = unfused(network.votes(unfused(tokens.T)) * unfused(counted.T)[:, None])
        # The last width - 1 windows belong to the next piece. They are here to complete runs.
        totals = pairwise_sum(votes[: len(votes) - network.width + 1], axis=0)
    if budgets == 0:
        return totals.T, jnp.zeros((len(tokens), 0, network.n_classes), jnp.int16)
    with jax.named_scope("one_pass_bound"):
        leader = jnp.where(leader == _OWN_LEADER, jnp.argmax(totals, axis=0).astype(leader.dtype), leader)
        removable = removable_support(unfused(support(votes, unfused(leader))), network.width, budgets)
    return totals.T, jnp.moveaxis(removable, -1, 0)
