"""What all models that count votes share."""

import abc
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from lipjax.runtime.primitives import unfused
from lipjax.runtime.schedule import map_rows
from lipjax.text.alphabet import Tokens
from lipjax.text.network import Ballot, Network
from lipjax.text.pieces import PieceReader, Pieces, plan_pieces
from lipjax.text.repeats import first_in_text
from lipjax.text.votes.bound import FULL_VOTE

_PIECE, _VOTES_AT_ONCE = 64, 2**22


def taps_of(tokens: Int[Array, "length *texts"], width: int) -> list[Int[Array, "windows *texts"]]:
    """Token j of every whole window, for each j."""
    # One type on every path, or a window function's arithmetic could wrap on one of them only.
    return [tokens[tap : tap + len(tokens) - width + 1].astype(jnp.int32) for tap in range(width)]


def has_token(taps: list[Array]) -> Array:
    """0 for a window of only PAD, which casts no vote, and 1 for any other. A mask would not vectorise."""
    return jnp.minimum(reduce(jnp.maximum, taps), 1)


def _by_window(network: Any, rows: Int[Array, "pieces length"]) -> Int[Array, "pieces windows channels"]:
    return jnp.moveaxis(network.votes(unfused(rows.T)), -1, 0)


class Votes(Network):
    """Each voter moves a margin by at most 1, and votes are counted in integers."""

    bias_step = 1 / FULL_VOTE
    steps_per_vote: ClassVar[int] = FULL_VOTE
    contest: Any

    @property
    @abc.abstractmethod
    def per_edit(self) -> float:
        """G, the most that one edit moves a margin."""

    def _in_votes(self, steps: Any) -> Any:
        return steps * (1 / self.steps_per_vote)  # Exact, which a quotient on an accelerator is not.

    def _head_start(self) -> Array | np.ndarray:
        if self.bias is None:
            return np.zeros(self.n_classes, np.int32)  # Spares a small batch three trips to the device.
        return jnp.rint(self.offsets() * self.steps_per_vote).astype(jnp.int32)

    def edit_constants(self, tokens: Array | None) -> Array:
        return self.per_edit * (1 - jnp.eye(self.n_classes, dtype=jnp.float32))

    def _left_after(self, lead: Any, loss: Any) -> Any:
        """A lead less a loss, from steps to votes. Only integers too large for the loss's floats pay for rounding."""
        xp, lead = loss.__array_namespace__(), lead.astype(loss.dtype)
        size = abs(lead) + loss
        return self._in_votes(lead - loss - xp.where(size < 2 / np.finfo(loss.dtype).eps, 0, size * 2.0**-20))

    def _ballot(self, chunks: Callable[[], Iterable[np.ndarray]], leader: int, rival: int) -> tuple[np.ndarray, float]:
        """From consecutive [voters, channels] to each voter's share of the margin, and the head start's."""
        totals, head_start = sum(votes.sum(axis=0) for votes in chunks()), np.asarray(self._head_start(), np.int64)
        (won, up, ahead), (lost, down, behind) = (self.contest.terms(totals, head_start, x) for x in (leader, rival))
        shares = np.concatenate([up * votes[:, won] - down * votes[:, lost] for votes in chunks()])
        return self._in_votes(shares), float(self._in_votes(ahead - behind))

    def _ballot_of_windows(self, tokens: Tokens, once: bool, leader: int, rival: int) -> Ballot:
        """For a network with `votes`."""
        pieces, length = (
            plan_pieces(tokens.offsets[:-1], tokens.offsets[1:], self.width, _PIECE),
            _PIECE + self.width - 1,
        )
        rows = PieceReader(tokens, length).read(pieces, length)
        counted = first_in_text(rows, pieces.offsets, self.width) if once else np.ones((len(rows), _PIECE), bool)
        step = max(_VOTES_AT_ONCE // (row_values := _PIECE * max(self.contest.n_channels, 64)), 1)

        def chunks() -> Iterator[np.ndarray]:
            for part in (slice(start, start + step) for start in range(0, len(rows), step)):
                votes = map_rows(_by_window, self, rows[part], row_values=row_values) * counted[part, :, None]
                yield votes.reshape(-1, votes.shape[-1]).astype(np.int64)

        votes, head_start = self._ballot(chunks, leader, rival)
        end = np.flatnonzero(votes) + 1
        return Ballot(end - self.width, end, votes[end - 1], head_start)

    def _totals(self, pieces: Pieces, piece_totals: np.ndarray) -> np.ndarray:
        totals = pieces.sum_by_text(piece_totals, np.int64)
        return totals if self.bias is None else totals + np.asarray(self._head_start())


class PlainVotes(Votes):
    """Votes whose bound needs only the logits: k edits lower the least lead by k G at most."""

    @abc.abstractmethod
    def _whole_logits(self, tokens: Int[Array, " length"]) -> Int[Array, " classes"]:
        """In steps."""

    def __call__(self, tokens: Int[Array, " length"]) -> Float[Array, " classes"]:
        return self._in_votes(self._whole_logits(tokens).astype(jnp.float32))

    def evidence(self, tokens: Int[Array, " length"], max_k: int) -> Int[Array, ""]:
        return self.contest.least_lead(self._whole_logits(tokens))

    def batch_evidence(self, tokens: Tokens, max_k: int) -> tuple[np.ndarray, np.ndarray]:
        logits = self.batch_logits(tokens)
        return logits, self.contest.least_lead(logits) * self.steps_per_vote

    def bound(self, evidence: Any, k: Any) -> Any:
        return self._left_after(evidence[..., None], k * (self.per_edit * self.steps_per_vote))
