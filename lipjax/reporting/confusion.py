"""Which classes are taken for which, and how surely."""

from collections import Counter

import numpy as np

_STEPS_IN_AN_OCTAVE, _LEAST_MARGIN = 16, 2.0**-20


def _counted(*columns: np.ndarray) -> dict[tuple[int, ...], int]:
    shape = [int(column.max(initial=0)) + 1 for column in columns]
    keys, counts = np.unique(np.ravel_multi_index(columns, shape), return_counts=True)
    return dict(zip(map(tuple, np.transpose(np.unravel_index(keys, shape)).tolist()), counts.tolist(), strict=True))


class Confusion:
    """Counts of the scored rows that have an answer, by class index."""

    def __init__(self) -> None:
        # By label, prediction and radius; and by prediction, whether that is right, and the size of the margin.
        self._by_radius, self._by_margin = Counter[tuple[int, ...]](), Counter[tuple[int, ...]]()

    def add(self, label: np.ndarray, prediction: np.ndarray, margin: np.ndarray, radius: np.ndarray) -> None:
        size = _STEPS_IN_AN_OCTAVE * np.log2(np.clip(np.nan_to_num(margin) / _LEAST_MARGIN, 1, 2.0**60))
        rows = (label >= 0) & (prediction >= 0)
        label, prediction, size, radius = (x[rows].astype(int) for x in (label, prediction, size, radius))
        self._by_radius.update(_counted(label, prediction, radius))
        self._by_margin.update(_counted(prediction, 1 * (label == prediction), size))

    def pairs(self) -> Counter[tuple[int, int]]:
        """By label and prediction."""
        found = Counter[tuple[int, int]]()
        for (label, prediction, _), count in self._by_radius.items():
            found[label, prediction] += count
        return found

    def curve(self, index: int, is_binary: bool) -> tuple[np.ndarray, np.ndarray]:
        """A class's recall and precision as its threshold falls. With more classes, it stops at the prediction."""
        by_lead = Counter[tuple[int, bool]]()
        for (prediction, is_right, size), count in self._by_margin.items():
            if prediction == index or is_binary:
                by_lead[size + 1 if prediction == index else -size, bool(is_right) == (prediction == index)] += count
        leads = sorted({lead for lead, _ in by_lead}, reverse=True)
        hits, false = (np.cumsum([by_lead[lead, is_hit] for lead in leads]) for is_hit in (True, False))
        rows = sum(count for (label, _), count in self.pairs().items() if label == index)
        return hits / max(rows, 1), hits / np.maximum(hits + false, 1)

    def proved_curve(self, index: int, max_k: int) -> tuple[np.ndarray, np.ndarray]:
        """The least recall and precision that 0 to max_k edits of every text can leave, while any recall is proved."""
        label, prediction, radius = np.reshape(list(self._by_radius), (-1, 3)).T
        counts, is_proved = np.array(list(self._by_radius.values())), radius >= np.arange(max_k + 1)[:, None]
        hits = (is_proved & (label == index) & (prediction == index)) @ counts
        false = (~(is_proved & (prediction != index)) & (label != index)) @ counts
        return hits[hits > 0] / counts[label == index].sum(), (hits / np.maximum(hits + false, 1))[hits > 0]
