"""Which table rows a window reads. Stored models depend on these very hashes."""

from collections.abc import Sequence
from itertools import accumulate

import jax.numpy as jnp
from jaxtyping import Array

GOLDEN = 0x9E3779B1


def _mixed(state: Array, token: Array | int) -> Array:
    return ((state ^ (state >> 15)) + jnp.asarray(token, jnp.uint32)) * jnp.uint32(GOLDEN)


def _row(state: Array, n_rows: int) -> Array:
    return (state >> (33 - n_rows.bit_length())).astype(jnp.int32)


def outwards(width: int) -> list[int]:
    """A window's taps, from its centre."""
    return sorted(range(width), key=lambda tap: (abs(tap - (width - 1) // 2), -tap))


def gap_sides(width: int) -> list[int]:
    """Whether each tap is before, at or after the centre."""
    return [0] * (centre := (width - 1) // 2) + [1] + [2] * (width - 1 - centre)


def ngram_rows(taps: Sequence[Array], n_rows: int) -> list[Array]:
    """The row of each window's centred 1- to R-gram, from the shortest."""
    states = accumulate((taps[tap] for tap in outwards(len(taps))), _mixed, initial=jnp.uint32(1))
    return [_row(state, n_rows) for state in states][1:]


def gap_rows(taps: Sequence[Array], n_rows: int) -> list[Array]:
    """The row of each window without tap j, for every j.

    It depends only on the tokens that are left, in order, and on whether j is before, at or after the centre. So a
    window shares a row with the one that it was before an edit, also where the edit has shifted its tokens.
    """
    width, zero = len(taps), jnp.zeros(taps[0].shape, jnp.uint32)

    def term(tap: int, place: int) -> Array:
        return taps[tap].astype(jnp.uint32) * jnp.uint32(pow(GOLDEN, place + 1, 2**32))

    before = accumulate((term(tap, tap) for tap in range(width - 1)), initial=zero)
    after = list(accumulate((term(tap, tap - 1) for tap in range(width - 1, 0, -1)), initial=zero))
    sides = gap_sides(width)
    return [
        _row(_mixed(left + right, side), n_rows) for left, right, side in zip(before, after[::-1], sides, strict=True)
    ]


def table_rows(n_characters: int, most: int) -> int:
    """A power of two, and no more than texts of so many characters can fill."""
    return 1 << (min(most, max(2 * n_characters, 1024)).bit_length() - 1)
