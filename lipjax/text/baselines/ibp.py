"""Interval bounds (Huang et al. 2019, arXiv:1909.01492) as the LipsLev paper uses them.

The box holds the pooled features of all texts within one edit, and each logit is bounded over it on its own.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.runtime.schedule import map_rows
from lipjax.text.alphabet import PAD
from lipjax.text.local import Locality, Windows, around_edits


def _swept_range(windows: Windows, contexts: Array, typeable: range) -> tuple[Array, Array]:
    """The least and the largest sum of each feature over the new windows, whatever token an edit adds."""
    swept = windows.sweep(contexts, jnp.ones((len(contexts), windows.width), bool), typeable.stop)[:, typeable.start :]
    return swept.min(axis=1), swept.max(axis=1)


def interval_margin(local: Locality, tokens: np.ndarray, leader: int, standings: np.ndarray) -> float:
    """A lower bound on the margin within one edit, before the rounding allowance."""
    n, width, local = len(tokens), local.width, local.seen_from(leader)
    head, removed, added = np.asarray(local.windows.head, float), local.removed(tokens, features=True), local.added
    # Insertions and substitutions sweep the alphabet. Deletions need not.
    start, end = np.r_[: n + 1, :n, :n], np.r_[: n + 1, 1 : n + 1, 1 : n + 1]
    rows = around_edits(tokens, width, start, end, np.repeat([PAD, -1], [2 * n + 1, n]))
    typing, deleting = np.split(rows, [2 * n + 1])
    swept = map_rows(_swept_range, added.windows, typing, row_values=local.sweep_values, typeable=local.typeable)
    closed = added.window_scores(deleting, features=True)[:, :-1].sum(axis=1)
    least, most = (np.concatenate([part, closed]) - (removed[end + width - 1] - removed[start]) for part in swept)
    low, high = least.min(axis=0, initial=0), most.max(axis=0, initial=0)
    lower = standings + np.minimum(head * low, head * high).sum(axis=1)
    upper = standings + np.maximum(head * low, head * high).sum(axis=1)
    return lower[leader] - np.delete(upper, leader).max()
