"""The few rows of each class that a report quotes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

_MOST_IN_A_CLASS, _MOST_IN_ALL = 12, 240


class Examples:
    """For each group of rows, those that come first by some keys."""

    def __init__(self) -> None:
        self._kept: dict[int, list[tuple[tuple[float, ...], dict[str, Any]]]] = {}

    def add(self, table: pa.Table, is_wanted: np.ndarray, groups: np.ndarray, keys: Sequence[np.ndarray]) -> None:
        rows, present = np.flatnonzero(is_wanted), np.unique(groups[is_wanted]).tolist()
        most = min(max(_MOST_IN_ALL // max(len({*self._kept, *present}), 1), 1), _MOST_IN_A_CLASS)
        keys = [np.nan_to_num(np.asarray(key, float), nan=np.inf) for key in keys]
        for group in present:
            own, kept = rows[groups[rows] == group], self._kept.setdefault(group, [])
            if len(own) > most:  # Spares sorting them all.
                own = own[keys[0][own] <= np.partition(keys[0][own], most)[most]]
            own = own[np.lexsort([key[own] for key in reversed(keys)])[:most]]
            kept += zip(zip(*(key[own] for key in keys), strict=True), table.take(own).to_pylist(), strict=True)
            kept[:] = sorted(kept, key=lambda one: one[0])[:most]

    def by_group(self) -> list[list[dict[str, Any]]]:
        """The group whose first row comes first leads."""
        return [[row for _, row in kept] for kept in sorted(self._kept.values(), key=lambda kept: kept[0][0])]
