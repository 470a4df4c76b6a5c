"""Votes of whole words, from their subword tokens. One edit removes and adds three words at most, in all."""

from collections.abc import Mapping
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Int

from lipjax.data.labels import MAX_CLASSES
from lipjax.errors import LipjaxError, require_range
from lipjax.runtime.primitives import look_up
from lipjax.runtime.schedule import map_rows
from lipjax.text.alphabet import PAD, Tokens
from lipjax.text.network import Ballot
from lipjax.text.pieces import PieceReader, plan_pieces
from lipjax.text.votes.bound import FULL_VOTE
from lipjax.text.votes.contests import Race
from lipjax.text.votes.network import PlainVotes
from lipjax.text.words import SLOTS, Words

WORDS_PER_EDIT = 3
_PIECE = 16 * SLOTS


def word_scores(table: Array, tokens: Int[Array, "*batch length"]) -> tuple[Array, Array]:
    """The sum of each word's rows, and whether it has a token at all."""
    slots = tokens.reshape(*tokens.shape[:-1], -1, SLOTS)
    is_token = (slots != PAD)[..., None]
    return jnp.where(is_token, look_up(table, slots), 0).sum(axis=-2), is_token.any(axis=-2)


class WordVotes(PlainVotes):
    """A word's vote for a class is one half plus its tokens' scores, clipped to [0, 1]."""

    reads = Words

    def __init__(self, table: np.ndarray) -> None:
        if table.dtype != np.int8 or table.ndim != 2:
            raise LipjaxError("a vote table must be an int8 matrix")
        require_range("the number of classes", table.shape[1], 2, MAX_CLASSES)
        self.table, self.contest = nnx.Variable(jnp.asarray(table, jnp.int32)), Race(table.shape[1])

    @property
    def width(self) -> int:
        return 1

    @property
    def n_classes(self) -> int:
        return self.table.shape[1]

    @property
    def per_edit(self) -> int:
        return WORDS_PER_EDIT

    def _votes(self, tokens: Int[Array, "*batch length"]) -> Int[Array, "*batch words classes"]:
        filled = jnp.pad(tokens.astype(jnp.int32), [(0, 0)] * (tokens.ndim - 1) + [(0, -tokens.shape[-1] % SLOTS)])
        scores, votes = word_scores(self.table[...], filled)
        return jnp.where(votes, jnp.clip(scores + FULL_VOTE // 2, 0, FULL_VOTE), 0)

    def tally(self, tokens: Int[Array, "*batch length"]) -> Int[Array, "*batch classes"]:
        return self._votes(tokens).sum(axis=-2)

    def ballot(self, tokens: Tokens, leader: int, rival: int) -> Ballot:
        by_word = map_rows(WordVotes._votes, self, tokens.flat.reshape(-1, SLOTS), row_values=_PIECE * self.n_classes)
        votes, head_start = self._ballot(lambda: [by_word[:, 0].astype(np.int64)], leader, rival)
        word = np.flatnonzero(votes)
        return Ballot(SLOTS * word, SLOTS * (word + 1), votes[word], head_start)

    def _whole_logits(self, tokens: Int[Array, " length"]) -> Int[Array, " classes"]:
        return self.tally(tokens) + self._head_start()

    def batch_logits(self, tokens: Tokens) -> np.ndarray:
        pieces = plan_pieces(tokens.offsets[:-1], tokens.offsets[1:], 1, _PIECE)
        rows = PieceReader(tokens, _PIECE).read(pieces, _PIECE)
        return (
            self._totals(pieces, map_rows(WordVotes.tally, self, rows, row_values=_PIECE * self.n_classes)) / FULL_VOTE
        )

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {}, {"table": np.asarray(self.table[...], np.int8)}

    @classmethod
    def from_stored(cls, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray], n_tokens: int) -> Self:
        if len(arrays["table"]) != n_tokens:
            raise LipjaxError("the tokeniser does not fit the weights")
        return cls(arrays["table"])
