"""Interval bounds (Huang et al. 2019, arXiv:1909.01492) as the LipsLev paper uses them.

The box holds the pooled features of all texts within one edit, and each logit is bounded over it on its own.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.runtime.primitives import pairwise_sum
from lipjax.runtime.schedule import map_rows
from lipjax.text.alphabet import PAD
from lipjax.text.local import Locality, Windows, around_edits


def _feature_changes(
    windows: Windows, old: Array, new: Array, removes: Array, adds: Array, n_tokens: int
) -> tuple[Array, Array]:
    """The least and the largest change of each pooled feature under each edit, whatever token it adds."""
    every = jnp.ones((len(old), windows.width), bool)

    def pooled(tokens: Array, has_centre: Array) -> Array:
        counted = every.at[:, -1].set(has_centre)
        return pairwise_sum(jnp.where(counted[..., None], windows.features(tokens), 0), axis=1)

    before = pooled(old, removes)
    after = windows.sweep(new, every, n_tokens)[:, 1:] if n_tokens else pooled(new, adds)[:, None]
    return after.min(axis=1) - before, after.max(axis=1) - before


def interval_margin(local: Locality, tokens: np.ndarray, leader: int, standings: np.ndarray) -> float:
    """A lower bound on the margin within one edit, before the rounding allowance."""
    n, width, local = len(tokens), local.width, local.seen_from(leader)
    head = np.asarray(local.windows.head, float)
    low, high = np.zeros((2, head.shape[1]))
    # Insertions and substitutions sweep the alphabet. Deletions need not.
    sweeping = (np.r_[: n + 1, :n], np.r_[np.zeros(n + 1, int), np.ones(n, int)], PAD, local.n_tokens)
    for start, removes, token, n_tokens in (sweeping, (np.arange(n), np.ones(n, int), -1, 0)):
        kept = np.where(removes, np.append(tokens.astype(int), PAD)[start], -1)
        old = around_edits(tokens, width, start, start + removes, kept)
        new = around_edits(tokens, width, start, start + removes, np.full(len(start), token))
        rows = (old, new, removes > 0, np.full(len(start), token == PAD))
        least, most = map_rows(_feature_changes, local.windows, *rows, row_values=local.sweep_values, n_tokens=n_tokens)
        low, high = np.minimum(low, least.min(axis=0, initial=0)), np.maximum(high, most.max(axis=0, initial=0))
    lower = standings + np.minimum(head * low, head * high).sum(axis=1)
    upper = standings + np.maximum(head * low, head * high).sum(axis=1)
    return lower[leader] - np.delete(upper, leader).max()
