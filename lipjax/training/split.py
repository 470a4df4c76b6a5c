"""Cut a validation split from the training data."""

import numpy as np

MOST_VALIDATION_ROWS = 2000


def split_validation(targets: np.ndarray, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Training and validation row numbers. Each class gives the same share, and keeps at least one row."""
    share = min(share, MOST_VALIDATION_ROWS / len(targets))
    rng = np.random.default_rng(seed)
    held_out = np.zeros(len(targets), bool)
    for target in np.unique(targets):
        rows = np.flatnonzero(targets == target)
        held_out[rng.choice(rows, int(share * len(rows)), replace=False)] = True
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)
