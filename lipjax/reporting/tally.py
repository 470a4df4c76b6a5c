"""Count results batch by batch."""

import numpy as np

UNKNOWN = -1


class Tally:
    """Counts by budget, from k = 0 (clean) to max_k. A row whose label the model does not know is not scored."""

    def __init__(self, max_k: int) -> None:
        self.rows = 0
        self.scored = 0
        # Axis 0: every row, then the right ones. Axis 1: proved up to k, then without a witness up to k.
        self._counts = np.zeros((2, 2, max_k + 1), np.int64)

    def add(
        self,
        prediction: np.ndarray,
        targets: np.ndarray | None,
        radius: np.ndarray | None = None,
        witness_distance: np.ndarray | None = None,
    ) -> None:
        """A negative prediction is an abstention, and a NaN distance means no witness."""
        max_k = self._counts.shape[-1] - 1
        self.rows += len(prediction)
        self.scored += 0 if targets is None else int((targets != UNKNOWN).sum())
        proved = np.zeros_like(prediction) if radius is None else radius
        unbroken = np.full_like(prediction, max_k)
        if witness_distance is not None:
            unbroken = np.fmin(witness_distance - 1, max_k).astype(int)
        answered = prediction >= 0
        right = answered & (prediction == (UNKNOWN if targets is None else targets))
        for counts, rows in zip(self._counts, (answered, right), strict=True):
            counts += [np.bincount(reach[rows], minlength=max_k + 1) for reach in (proved, unbroken)]

    def _shares(self) -> np.ndarray:
        at_least = np.cumsum(self._counts[..., ::-1], axis=-1)[..., ::-1]
        return at_least / np.maximum([self.rows, self.scored], 1)[:, None, None]

    def certified_share(self) -> np.ndarray:
        """The share of all rows with a radius of at least k, right or wrong."""
        return self._shares()[0, 0]

    def broken_share(self) -> np.ndarray:
        """The share of all rows with a witness within k edits."""
        unbroken = self._shares()[0, 1]
        return unbroken[0] - unbroken

    def undecided_share(self) -> np.ndarray:
        proved, unbroken = self._shares()[0]
        return unbroken - proved

    def verified_accuracy(self) -> np.ndarray:
        """The share of scored rows that are right and have a radius of at least k."""
        return self._shares()[1, 0]

    def attacked_accuracy(self) -> np.ndarray:
        """The share of scored rows that are right and have no witness within k edits: an upper bound."""
        return self._shares()[1, 1]
