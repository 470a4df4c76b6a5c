"""What a report needs of a result file, gathered in one pass and in bounded memory."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lipjax.data.results import read_results
from lipjax.errors import LipjaxError, require_range
from lipjax.reporting.tally import UNKNOWN, Tally, reach_of

_MOST_FRAGILE = 12
_MOST_CLASSES = 1000
_CONSTANT = ("method", "max_k", "epsilon", "domain", "delta", "confidence", "model", "verifier")


@dataclass
class Summary:
    name: str
    about: dict[str, Any]
    """The columns that are the same in every row."""
    columns: list[str]
    tally: Tally
    labels: dict[str, int] = field(default_factory=dict)
    fragile: list[dict[str, Any]] = field(default_factory=list)
    verdicts: Counter[str] = field(default_factory=Counter)
    solved_seconds: list[float] = field(default_factory=list)

    @property
    def kind(self) -> str:
        if "verifier" in self.about:
            return "verify"
        return "speech" if "epsilon" in self.about else "statistical" if "confidence" in self.about else "text"

    def proved(self, tally: Tally | None = None) -> np.ndarray | None:
        """By budget: verified accuracy, or without labels the certified share."""
        tally = tally or self.tally
        if self.about.get("method") == "charmer":
            return None
        return tally.verified_accuracy() if tally.scored else tally.certified_share()

    def unbroken(self, tally: Tally | None = None) -> np.ndarray | None:
        """The same for the rows without a witness, which bounds it from above."""
        tally = tally or self.tally
        if "witness_distance" not in self.columns and self.kind != "speech":
            return None
        return tally.attacked_accuracy() if tally.scored else 1 - tally.broken_share()

    def _targets(self, table: pa.Table) -> np.ndarray:
        if "correct" not in self.columns:
            return np.full(len(table), UNKNOWN)
        encoded = pc.if_else(table["correct"].is_valid(), table["label"], None).combine_chunks().dictionary_encode()
        codes = [self.labels.setdefault(label, len(self.labels)) for label in encoded.dictionary.to_pylist()]
        require_range("the number of labels", len(self.labels), 0, _MOST_CLASSES)
        return np.array([*codes, UNKNOWN])[encoded.indices.fill_null(len(codes)).to_numpy()]

    def add(self, table: pa.Table) -> None:
        if any(table[name].unique().to_pylist() != [value] for name, value in self.about.items()):
            raise LipjaxError("it mixes the rows of several runs; give each run its own file")
        if self.kind == "verify":
            self.verdicts.update(table["verdict"].to_pylist())
            is_solved = pc.is_in(table["verdict"], pa.array(["sat", "unsat"]))
            self.solved_seconds += table["seconds"].filter(is_solved).drop_null().to_pylist()
            return
        targets = self._targets(table)
        is_right = table["correct"].fill_null(False).to_numpy() if "correct" in self.columns else targets < UNKNOWN
        is_answered = pc.not_equal(table["prediction"], "").fill_null(False).to_numpy()
        self.tally.add(
            np.where(is_answered, np.where(is_right, targets, _MOST_CLASSES + 1), -1), targets, **reach_of(table)
        )
        self.tally.count_smoothed(table)
        if self.kind == "text":
            # A wrong prediction needs no edit to be wrong.
            candidates = table.filter(is_right | (targets == UNKNOWN))
            keys = [name for name in ("witness_distance", "radius", "margin") if name in self.columns]
            rows = self.fragile + candidates.sort_by([(name, "ascending") for name in keys])[:_MOST_FRAGILE].to_pylist()
            rows.sort(key=lambda row: [np.inf if row[name] is None else row[name] for name in keys])
            self.fragile = rows[:_MOST_FRAGILE]


def summarise(path: Path, name: str, encoding: str | None = None) -> Summary:
    summary = None
    for table in filter(len, read_results(path, encoding)):
        try:
            if summary is None:
                about = {key: table[key][0].as_py() for key in _CONSTANT if key in table.schema.names}
                if not {"method", "verifier"} & set(about):
                    raise LipjaxError("it is not a result of certify, attack or verify --instances")
                require_range("max_k", max_k := about.get("max_k", 1), 1, 1000)
                summary = Summary(name, about, table.schema.names, Tally(max_k, _MOST_CLASSES))
            summary.add(table)
        except LipjaxError as error:
            raise LipjaxError(f"{path}: {error}") from error
        except (KeyError, ValueError, TypeError) as error:
            raise LipjaxError(f"{path}: a column is missing, or was changed after lipjax wrote it ({error})") from error
    if summary is None:
        raise LipjaxError(f"{path}: has no rows")
    return summary
