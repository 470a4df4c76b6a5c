"""Votes within bands, on words: every distinct pair of neighbours votes, so a word edit moves a margin by 2."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.runtime.schedule import map_rows
from lipjax.text.hashed_words import WORD_BITS, HashedWords
from lipjax.text.hashes import ngram_rows
from lipjax.text.threats import TextThreat
from lipjax.text.votes.ngrams import FULL_SCORE, HALF_BAND, NgramVotes

_PAIRS_IN_A_ROW = 64


class WordPairVotes(NgramVotes):
    reads, is_local = HashedWords, False
    threat = TextThreat("word")
    most_rows = (2**20, 2**18), (2**20, 2**18)

    @staticmethod
    def score_rows(taps: list[Array], orders: object, n_rows: int) -> list[Array]:
        """Of both words, of their stems, and of the pair."""
        singles = [ngram_rows([token], n_rows)[0] for tap in taps for token in (tap, tap >> WORD_BITS)]
        return [*singles, ngram_rows(taps, n_rows)[-1]]

    @staticmethod
    def band_rows(taps: Sequence[Array], n_rows: int) -> list[Array]:
        """A pair without one word is the other, which has one band on whichever side it stands."""
        return [ngram_rows([tap], n_rows)[0] for tap in taps]

    def pairs(self, tokens: np.ndarray, leader: int) -> tuple[np.ndarray, np.ndarray]:
        """Two arrays of [tokens, classes], with the leader's lead over each class in votes.

        The first has the vote of each token with the next, and the second the least vote that it has with any word.
        """
        filled = np.pad(tokens, (0, _PAIRS_IN_A_ROW - len(tokens) % _PAIRS_IN_A_ROW + 1)).astype(np.int32)
        rows = np.lib.stride_tricks.sliding_window_view(filled, _PAIRS_IN_A_ROW + 1)[::_PAIRS_IN_A_ROW]
        parts = map_rows(_of_pairs, self, rows, row_values=_PAIRS_IN_A_ROW * max(self.contest.n_channels, 64))
        votes, centres = (part.reshape(-1, part.shape[-1])[: len(tokens)].astype(float) for part in parts)
        standings = self.linear_scores(np.eye(self.contest.n_channels), np.full(self.contest.n_channels, leader))
        signs = standings[:, leader, None] - standings
        return votes @ signs, FULL_SCORE * (centres @ signs - HALF_BAND * np.abs(signs).sum(axis=0))


def _of_pairs(network: WordPairVotes, rows: Array) -> tuple[Array, Array]:
    centres = network.bands(network.band_rows([rows.T[:-1]], network.bands.n_rows)[0])
    return jnp.moveaxis(network.votes(rows.T), -1, 0), jnp.moveaxis(centres, -1, 0)
