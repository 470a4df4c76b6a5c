"""Count results batch by batch."""

import numpy as np

UNKNOWN = -1


class Tally:
    """Counts by budget, from k = 0 (clean) to max_k. A row whose label the model does not know is not scored."""

    def __init__(self, n_classes: int, max_k: int) -> None:
        self.rows = 0
        self.scored = np.zeros(n_classes, np.int64)
        """Rows with each label."""
        self._radii = np.zeros(max_k + 1, np.int64)
        self._correct_radii = np.zeros((n_classes, max_k + 1), np.int64)

    def add(self, prediction: np.ndarray, radius: np.ndarray | None, targets: np.ndarray | None) -> None:
        radius = np.zeros_like(prediction) if radius is None else radius
        self.rows += len(prediction)
        self._radii += np.bincount(radius, minlength=len(self._radii))
        if targets is not None:
            known = targets != UNKNOWN
            self.scored += np.bincount(targets[known], minlength=len(self.scored))
            correct = known & (prediction == targets)
            np.add.at(self._correct_radii, (targets[correct], radius[correct]), 1)

    def certified_share(self) -> np.ndarray:
        """The share of all rows with a radius of at least k, right or wrong."""
        return _at_least(self._radii) / max(self.rows, 1)

    def verified_accuracy(self) -> np.ndarray:
        """The share of scored rows that are right and have a radius of at least k."""
        return _at_least(self._correct_radii.sum(axis=0)) / max(self.scored.sum(), 1)

    def verified_accuracy_by_class(self) -> np.ndarray:
        return _at_least(self._correct_radii) / np.maximum(self.scored, 1)[:, None]


def _at_least(counts: np.ndarray) -> np.ndarray:
    return np.cumsum(counts[..., ::-1], axis=-1)[..., ::-1]
