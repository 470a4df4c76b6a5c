"""What all models that count votes share."""

import abc
from functools import reduce
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int

from lipjax.text.alphabet import Tokens
from lipjax.text.network import Network
from lipjax.text.pieces import Pieces
from lipjax.text.votes.bound import FULL_VOTE


def taps_of(tokens: Int[Array, "length *texts"], width: int) -> list[Int[Array, "windows *texts"]]:
    """Token j of every whole window, for each j."""
    # One type on every path, or a window function's arithmetic could wrap on one of them only.
    return [tokens[tap : tap + len(tokens) - width + 1].astype(jnp.int32) for tap in range(width)]


def has_token(taps: list[Array]) -> Array:
    """0 for a window of only PAD, which casts no vote, and 1 for any other. A mask would not vectorise."""
    return jnp.minimum(reduce(jnp.maximum, taps), 1)


class Votes(Network):
    """Each voter moves a margin by at most 1, and votes are counted in integers."""

    bias_step = 1 / FULL_VOTE
    steps_per_vote: ClassVar[int] = FULL_VOTE

    @property
    @abc.abstractmethod
    def per_edit(self) -> int:
        """G, the most that one edit moves a margin."""

    def _in_votes(self, steps: Any) -> Any:
        return steps * (1 / self.steps_per_vote)  # Exact, which a quotient on an accelerator is not.

    def _head_start(self) -> Array | np.ndarray:
        if self.bias is None:
            return np.zeros(self.n_classes, np.int32)  # Spares a small batch three trips to the device.
        return jnp.rint(self.offsets() * self.steps_per_vote).astype(jnp.int32)

    def _loss(self, k: ArrayLike) -> Array:
        return jnp.asarray(k).astype(jnp.float32) * (self.per_edit * self.steps_per_vote)

    def _left_after(self, lead: Array, loss: Array) -> Array:
        """A lead less a loss, in votes. Integers below 2^24 are exact, and only larger ones pay for rounding."""
        size = jnp.abs(lead.astype(jnp.float32)) + loss
        return self._in_votes(lead.astype(jnp.float32) - loss - jnp.where(size < 2**24, 0, size * 2.0**-20))

    def _left_by_budget(self, leads: np.ndarray, max_k: int) -> np.ndarray:
        """[texts, max_k]: each text's least lead, in votes, less what 1 to max_k edits can take."""
        return leads[:, None] - self.per_edit * np.arange(1, max_k + 1)

    def _totals(self, pieces: Pieces, piece_totals: np.ndarray) -> np.ndarray:
        totals = pieces.sum_by_text(piece_totals, np.int64)
        return totals if self.bias is None else totals + np.asarray(self._head_start())

    def local_allowance(self, tokens: Tokens, max_k: int) -> np.ndarray:
        return np.zeros((len(tokens.lengths), max_k))
