"""The one-pass bound. It sees only votes and the window's width, and computes in integers.

Within k edits, margin' >= margin - D_k - k R FULL_VOTE, where D_k is the most support that k runs of R windows
hold. Functions take one text; any trailing axes are further texts, which is the layout that vectorises.
"""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from lipjax.runtime.primitives import pairwise_sum

FULL_VOTE = 32


def support(votes: Int[Array, "windows classes *texts"], leader: Int[Array, " *texts"]) -> Array:
    """Each window's lead for the leader over each class, or zero where it has none."""
    is_leader = jax.lax.broadcasted_iota(leader.dtype, votes.shape[1:], 0) == leader[None]
    leader_votes = pairwise_sum(votes * is_leader[None].astype(votes.dtype), axis=1)[:, None]
    return jnp.maximum(leader_votes - votes, 0)


def removable_support(
    support: Int[Array, "windows classes *texts"], width: int, max_k: int
) -> Int[Array, "max_k classes *texts"]:
    """D_1 to D_max_k. Runs start anywhere but in the last width - 1 windows, which only complete them."""
    starts = len(support) - width + 1
    chex.assert_is_divisible(starts, width)
    runs = sum((support[tap : tap + starts] for tap in range(1, width)), support[:starts])
    none = jnp.zeros((max_k, *runs.shape[1:]), runs.dtype)

    def advance(earlier: list[Array], block: Array) -> tuple[list[Array], None]:
        # earlier[i] is the best of all runs that end before the one at block[i] starts.
        best = [earlier[-1]]
        for tap in range(width):
            one_run_fewer = jnp.concatenate([none[:1], earlier[tap][:-1]])
            best.append(jnp.maximum(best[-1], one_run_fewer + block[tap][None]))
        return best[1:], None

    blocks = runs.reshape(-1, width, *runs.shape[1:])
    return jax.lax.scan(advance, [none] * width, blocks)[0][-1]


def join_pieces(removable: np.ndarray, offsets: np.ndarray, max_k: int) -> np.ndarray:
    """Bound each text's D_1 to D_max_k, as [texts, max_k, classes], from its pieces'.

    However k runs are shared among the pieces, they gain k of the pieces' increments, so at most the k largest.
    """
    n_pieces, budgets, n_classes = removable.shape
    counts = np.diff(offsets)
    if n_pieces == len(counts) and budgets == max_k:
        return removable
    joined = removable[offsets[:-1]].astype(np.int32)[:, np.minimum(np.arange(max_k), budgets - 1)]
    several = counts > 1
    if several.any():
        gains = np.diff(removable[np.repeat(several, counts)], axis=1, prepend=0).reshape(-1, n_classes)
        sizes = counts[several] * budgets
        # One sort orders by text, then by falling gain.
        text_key = np.repeat(np.arange(len(sizes)) << 32, sizes)
        gains = text_key - np.sort(text_key - gains.T)
        rank = np.arange(max_k)
        place = (np.cumsum(sizes) - sizes)[:, None] + np.minimum(rank, sizes[:, None] - 1)
        largest = gains[:, place] * (rank < sizes[:, None])
        joined[several] = np.moveaxis(np.cumsum(largest, axis=-1), 0, -1)
    return joined
