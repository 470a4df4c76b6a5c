"""Count results batch by batch."""

import copy

import numpy as np

UNKNOWN = -1


class Tally:
    """Counts by budget, from the clean inputs at 0 on. A row whose label the model does not know is not scored."""

    def __init__(self, n_budgets: int, n_classes: int) -> None:
        self.n_budgets = n_budgets
        # By label, with the unscored rows last.
        self._rows = np.zeros(n_classes + 1, np.int64)
        # Then every answered row or the right ones, and then proved up to k or without a witness up to k.
        self._counts = np.zeros((n_classes + 1, 2, 2, n_budgets + 1), np.int64)

    @property
    def rows(self) -> int:
        return int(self._rows.sum())

    @property
    def scored(self) -> int:
        return int(self._rows[:UNKNOWN].sum())

    def add(
        self,
        is_answered: np.ndarray,
        is_right: np.ndarray,
        targets: np.ndarray,
        radius: np.ndarray | None = None,
        witness_distance: np.ndarray | None = None,
    ) -> None:
        """Radii and distances count budgets, and a NaN distance means no witness."""
        groups, budgets = len(self._rows), self.n_budgets + 1
        group = targets % groups
        self._rows += np.bincount(group, minlength=groups)
        proved = 0 if radius is None else radius
        unbroken = (
            self.n_budgets if witness_distance is None else np.fmin(witness_distance - 1, self.n_budgets).astype(int)
        )
        if not all(np.all((reach >= 0) & (reach <= self.n_budgets)) for reach in (proved, unbroken)):
            raise ValueError("a radius or a distance is out of range")
        for which, rows in enumerate((is_answered, is_right)):
            for kind, reach in enumerate((proved, unbroken)):
                counts = np.bincount((group * budgets + reach)[rows], minlength=groups * budgets)
                self._counts[:, which, kind] += counts.reshape(groups, budgets)

    def of_class(self, index: int) -> "Tally":
        """The rows with one label."""
        part = copy.copy(self)
        part._rows, part._counts = np.array([self._rows[index], 0]), self._counts[[index]]
        return part

    def _shares(self) -> np.ndarray:
        at_least = np.cumsum(self._counts.sum(axis=0)[..., ::-1], axis=-1)[..., ::-1]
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
