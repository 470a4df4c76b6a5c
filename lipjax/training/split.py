"""Cut a validation split from the training data."""

import numpy as np

MOST_VALIDATION_ROWS = 2000


def split_validation(
    targets: np.ndarray, share: float, seed: int, most: int = MOST_VALIDATION_ROWS, families: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Training and validation row numbers. Each class gives the same share, and keeps at least one row.

    Rows of one family stay together, as far as those shares allow.
    """
    share = min(share, most / len(targets))
    rng = np.random.default_rng(seed)
    turn = None if families is None else rng.permutation(families.max() + 1)[families] + rng.random(len(targets))
    held_out = np.zeros(len(targets), bool)
    for target in np.unique(targets):
        rows = np.flatnonzero(targets == target)
        count = int(share * len(rows))
        chosen = rng.choice(rows, count, replace=False) if turn is None else rows[np.argsort(turn[rows])[:count]]
        held_out[chosen] = True
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)
