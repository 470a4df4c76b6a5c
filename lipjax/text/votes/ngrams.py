"""The default window function: a sum of 8-bit rows that the window's centred n-grams pick from a hashed table."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Int

from lipjax.errors import LipjaxError
from lipjax.runtime.primitives import look_up
from lipjax.text.votes.bound import FULL_VOTE
from lipjax.text.votes.network import WindowVotes

_GOLDEN = 0x9E3779B1
_SCORES_PER_WORD = 4


def ngram_rows(taps: Sequence[Array], n_rows: int) -> list[Array]:
    """The table row of each window's centred 2- to R-gram. Stored models depend on this very hash."""
    centre = (len(taps) - 1) // 2
    outwards = sorted(range(len(taps)), key=lambda tap: (abs(tap - centre), -tap))
    state = jnp.uint32(1)
    rows = []
    for tap in outwards:
        state = ((state ^ (state >> 15)) + taps[tap].astype(jnp.uint32)) * jnp.uint32(_GOLDEN)
        rows.append((state >> (33 - n_rows.bit_length())).astype(jnp.int32))
    return rows[1:] or rows


class NgramVotes(WindowVotes):
    """A window's vote for a class is one half plus its n-grams' scores, clipped to [0, 1]."""

    def __init__(self, table: np.ndarray, width: int) -> None:
        """`table` is int8 [rows, classes] in units of 1 / FULL_VOTE, with a power of two of rows."""
        if table.dtype != np.int8 or table.ndim != 2 or len(table) < 2 or len(table).bit_count() != 1:
            raise LipjaxError("a vote table must be an int8 matrix with a power of two of rows")
        super().__init__(width, table.shape[1])
        # Four scores in a word make a look-up one scalar load, which vectorises across texts.
        filled = np.pad(table, ((0, 0), (0, -table.shape[1] % _SCORES_PER_WORD)))
        self.words = nnx.Variable(jnp.asarray(np.ascontiguousarray(filled).view("<i4")))

    def cast(self, taps: list[Int[Array, "windows *texts"]]) -> Int[Array, "windows classes *texts"]:
        table = self.words[...]
        lanes = taps[0].shape[1:]
        to_top = jnp.array([24, 16, 8, 0], jnp.int32).reshape(1, 1, -1, *[1] * len(lanes))
        total = jnp.int32(FULL_VOTE // 2)
        for rows in ngram_rows(taps, len(table)):
            words = jnp.moveaxis(look_up(table, rows), -1, 1)
            total += (words[:, :, None] << to_top) >> 24
        return total.reshape(len(total), -1, *lanes)[:, : self.n_classes]

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        table = np.asarray(self.words[...], "<i4").view(np.int8)[:, : self.n_classes]
        return {"width": self.width}, {"table": table}

    @classmethod
    def from_stored(cls, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray], n_tokens: int) -> Self:
        return cls(arrays["table"], settings["width"])
