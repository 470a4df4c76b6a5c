"""Find the windows that a text repeats. Windows are compared exactly: a hash could let one edit uncover a third."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

# The windows that are sorted at a time, unless one text has more. So many stay in the cache.
_GROUP = 2**15


def window_ids(taps: Sequence[np.ndarray] | np.ndarray, bits: int = 64) -> np.ndarray:
    """A number below 2^bits for each window, equal only for equal windows. `taps[j]` holds token j of every window."""
    base = 1 + max(int(tap.max(initial=0)) for tap in taps)
    ids, count = taps[0], base

    def renumbered(ids: np.ndarray) -> tuple[np.ndarray, int]:
        distinct, ranks = np.unique(ids, return_inverse=True)
        return ranks.reshape(ids.shape).astype(np.uint64), len(distinct)

    for tap in taps[1:]:
        ids, count = renumbered(ids) if count * base > 2**64 else (ids, count)
        count *= base
        # Narrow integers are several times as fast.
        narrowest = np.min_scalar_type(count - 1)
        ids = ids.astype(narrowest)
        ids *= base
        ids += tap.astype(narrowest, copy=False)
    return renumbered(ids)[0] if count > 2**bits else ids.astype(np.uint64, copy=len(taps) == 1)


def _first_in_group(rows: np.ndarray, text_start: np.ndarray, width: int) -> np.ndarray:
    """Sorting by window and then by place puts each window right after its previous occurrence."""
    length, flat = rows.shape[1], rows.ravel()
    bits, narrowest = len(flat).bit_length(), np.min_scalar_type(len(flat))
    # Windows that straddle two rows are cheaper to number than to skip.
    padded = np.concatenate([flat, np.zeros(width - 1, flat.dtype)])
    ids = window_ids([padded[tap : tap + len(flat)] for tap in range(width)], 64 - bits)
    ids <<= np.uint64(bits)
    ids |= np.arange(len(flat), dtype=np.uint64)
    keys = ids.reshape(rows.shape)[:, : length - width + 1].flatten()
    keys.sort()
    # Equal windows have keys that differ by their distance, and other windows by more than the later one's place.
    places = keys[1:].astype(narrowest) & (2**bits - 1)
    into_text = places - np.repeat((text_start * length).astype(narrowest), length).take(places)
    is_first = np.ones(len(flat), bool)
    is_first[places.compress(np.diff(keys) <= into_text)] = False
    return is_first.reshape(rows.shape)[:, : length - width + 1]


@partial(jax.profiler.annotate_function, name="repeats")
def first_in_text(rows: np.ndarray, offsets: np.ndarray, width: int) -> np.ndarray:
    """Whether each window of each row is the first of its kind in its text. Text i starts at row `offsets[i]`."""
    is_first = np.ones((len(rows), rows.shape[1] - width + 1), bool)
    text_start = np.repeat(offsets[:-1], np.diff(offsets))
    cuts = np.unique(np.append(text_start[:: max(_GROUP // rows.shape[1], 1)], offsets[-1]))
    for start, end in pairwise(cuts.tolist()):
        is_first[start:end] = _first_in_group(rows[start:end], text_start[start:end] - start, width)
    return is_first


def first_of_kind(taps: Sequence[Int[Array, " windows"]]) -> Bool[Array, " windows"]:
    """The same for one text, inside a compiled function."""
    *ordered, places = jax.lax.sort((*taps, jnp.arange(len(taps[0]))), num_keys=len(taps) + 1)
    differs = jnp.stack([tap[1:] != tap[:-1] for tap in ordered]).any(axis=0)
    return jnp.ones(len(places), bool).at[places[1:]].set(differs)
