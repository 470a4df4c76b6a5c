"""Count results batch by batch."""

import copy
from collections import Counter
from typing import Any

import numpy as np

UNKNOWN = -1


def reach_of(table: Any) -> dict[str, np.ndarray]:
    """What `Tally.add` takes from a table of results. For a clip, the budget 1 stands for its epsilon."""
    if "verdict" not in table.schema.names:
        return {name: table[name].to_numpy() for name in ("radius", "witness_distance") if name in table.schema.names}
    verdict = table["verdict"].to_numpy()
    return {"radius": 1 * (verdict == "certified"), "witness_distance": np.where(verdict == "falsified", 1, np.nan)}


class Tally:
    """Counts by budget, from k = 0 (clean) to max_k. A row whose label the model does not know is not scored."""

    def __init__(self, max_k: int, n_classes: int) -> None:
        self.max_k = max_k
        # By label, with the unscored rows last.
        self._rows = np.zeros(n_classes + 1, np.int64)
        # Then every answered row or the right ones, and then proved up to k or without a witness up to k.
        self._counts = np.zeros((n_classes + 1, 2, 2, max_k + 1), np.int64)
        self.cut = 0
        self.left_out = 0
        """Files that were not read, and so are no rows."""
        self.overruled = 0
        """The rows on which the smoothed classifier answers otherwise than the classifier itself."""
        self.reasons = Counter[str]()
        """Why clips are not certified."""
        self.unknown_labels: dict[object, None] = {}
        """Some of them."""

    @property
    def rows(self) -> int:
        return int(self._rows.sum())

    @property
    def scored(self) -> int:
        return int(self._rows[:UNKNOWN].sum())

    def add(
        self,
        prediction: np.ndarray,
        targets: np.ndarray | None,
        radius: np.ndarray | None = None,
        witness_distance: np.ndarray | None = None,
    ) -> None:
        """A negative prediction is an abstention, and a NaN distance means no witness."""
        groups, budgets = len(self._rows), self.max_k + 1
        group = (np.full(len(prediction), UNKNOWN) if targets is None else targets.astype(int)) % groups
        self._rows += np.bincount(group, minlength=groups)
        proved = 0 if radius is None else radius
        unbroken = self.max_k if witness_distance is None else np.fmin(witness_distance - 1, self.max_k).astype(int)
        if not all(np.all((reach >= 0) & (reach <= self.max_k)) for reach in (proved, unbroken)):
            raise ValueError("a radius or a distance is out of range")
        for which, rows in enumerate((prediction >= 0, prediction == group)):
            for kind, reach in enumerate((proved, unbroken)):
                counts = np.bincount((group * budgets + reach)[rows], minlength=groups * budgets)
                self._counts[:, which, kind] += counts.reshape(groups, budgets)

    def count_smoothed(self, table: Any) -> None:
        if "own_prediction" in table.schema.names:
            pairs = zip(table["prediction"].to_pylist(), table["own_prediction"].to_pylist(), strict=True)
            self.overruled += sum(smoothed not in (own, None, "") for smoothed, own in pairs)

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

    def figures(self) -> dict[str, Any]:
        """Verified accuracy from k = 0 on, in all and for each class, ready for JSON."""

        def of(part: Tally) -> dict[str, Any]:
            return {"rows": part.scored, "verified_accuracy": part.verified_accuracy().tolist()}

        return of(self) | {"by_class": [of(self.of_class(index)) for index in range(len(self._rows) - 1)]}
