"""What a summary or a report needs of a result, gathered in one pass and in bounded memory."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lipjax.data.label_sets import rates
from lipjax.data.labels import MAX_CLASSES
from lipjax.data.results import PADDING
from lipjax.errors import LipjaxError, require_range
from lipjax.reporting.confusion import Confusion
from lipjax.reporting.examples import Examples
from lipjax.reporting.tally import UNKNOWN, Tally
from lipjax.store.model import Model

_CONSTANT = ("method", "max_k", "confidence", "epsilon", "domain", "delta", "model", "lipjax", "verifier", "sway")


def _reach(table: pa.Table, suffix: str = "") -> dict[str, np.ndarray]:
    """How many budgets each row is proved for, and the first that a witness breaks. A verdict speaks of one."""
    if "verdict" not in table.schema.names:
        names = (name for name in ("radius", "witness_distance") if name + suffix in table.schema.names)
        return {name: table[name + suffix].to_numpy() for name in names}
    verdict = table["verdict"].to_numpy()
    return {"radius": 1 * (verdict == "certified"), "witness_distance": np.where(verdict == "falsified", 1, np.nan)}


class Summary:
    """The counts of one run, as `run` returns them. `report` takes it too.

    Args:
        name: What a report calls the run.
        budgets: The sizes of attack that it speaks of, without the 0 of clean inputs.
        model: The one that ran, if it is at hand.
        claim: What a result means, in a sentence.

    Attributes:
        budgets: 0, then 1 to `max_k` edits or the one epsilon. Each list in `figures` has one entry for each.
        about: The columns that are the same in every row, such as `method`.
        unit: What the edits of texts are of.
        flags: The classes or labels that some row has under any padding.
        advised: How many rows a guard's advisor was asked about.
        first_rows: As many rows of the result as `run` was asked to keep.
        remarks: How many clips were cut, and how many were not certified for each reason.
        requirements: For each gate its `rows`, the share that was `found`, and whether it is `met`.

    >>> import lipjax
    >>> summary = lipjax.run(lipjax.load("news"), ["Oil."], max_k=2)
    >>> summary.budgets, summary.about["method"]
    ([0, 1, 2], 'lipschitz')
    """

    def __init__(self, name: str, budgets: Sequence[float], model: Model | None = None, claim: str = "") -> None:
        self.name, self.budgets, self.claim = name, [0, *budgets], claim
        self.model, self.labels = model, {label: index for index, label in enumerate(model.classes if model else ())}
        self.tally, self.overruled = Tally(len(budgets), len(self.labels) or MAX_CLASSES), 0
        self.remarks, self.verdicts = Counter[str](), Counter[str]()
        self.unit = "character"
        self.flags: set[Any] = set()
        self.confusion, self.advised = Confusion(), 0
        self.switches: dict[str, tuple[Tally, Confusion]] = {}
        """For each of several labels, the rows as off and on."""
        self.about: dict[str, Any] = {}
        self.columns: list[str] = []
        self.fragile, self.mistakes = Examples(), Examples()
        self.first_rows: list[dict[str, Any]] = []
        self.requirements: list[dict[str, Any]] = []
        self.solved_seconds: list[float] = []

    @property
    def kind(self) -> str:
        kinds = {"verifier": "verify", "epsilon": "speech", "confidence": "statistical"}
        return next((kind for column, kind in kinds.items() if column in self.about), "text")

    def name_of(self, label: Any) -> str:
        """The name under which the model shows a class, if the model is at hand."""
        index = self.model.class_table.index_of(label) if self.model else None
        return self.model.class_names[index] if self.model and index is not None else str(label)

    def shares(self, tally: Tally | None = None) -> dict[str, np.ndarray]:
        """By budget, for all rows or for a part of the tally. Each method gets the names that it has earned."""
        tally, has = tally or self.tally, set(self.columns)
        broken, every = {"with a witness": tally.broken_share()}, dict[str, np.ndarray]()
        if "confidence" in has:
            scored = {"right, with this radius": tally.verified_accuracy()}
            every = {"answered, with this radius": tally.certified_share()}
        elif has & {"radius", "verdict"}:
            scored, every = (
                {"verified accuracy": tally.verified_accuracy()},
                {"certified share": tally.certified_share()},
            )
            every |= broken | {"undecided": tally.undecided_share()} if has & {"witness_distance", "verdict"} else {}
        elif "witness_distance" in has:
            scored, every = {"accuracy under attack": tally.attacked_accuracy()}, broken
        else:
            scored = {"accuracy": tally.verified_accuracy()}
        return (scored if tally.scored else {}) | every

    def of_class(self, label: Any) -> Tally:
        """The rows that have a label. If they can have several, only its own decision counts."""
        switch = self.switches.get(str(label))
        return switch[0].of_class(1) if switch else self.tally.of_class(self.labels[label])

    def by_class(self) -> dict[Any, Tally]:
        """For each label that has rows. A flag or one of several labels can be wrong without any."""
        watched = {label for label in self.labels if self.tally.scored and (label in self.flags or self.switches)}
        return {label: part for label in self.labels if (part := self.of_class(label)).rows or label in watched}

    def rates(self) -> dict[Any, dict[str, float]]:
        """Recall, precision and false positives of a flag, or of each of several labels."""
        found = {}
        for label, on in self.by_class().items():
            if whole := self.switches.get(str(label), [self.tally if label in self.flags else None])[0]:
                hits, right = (round(part.verified_accuracy()[0] * part.scored) for part in (on, whole))
                found[label] = rates(
                    hits, on.rows - hits, whole.scored - on.rows - (right - hits), whole.scored - on.rows
                )
        return found

    def figures(self) -> dict[str, Any]:
        """What the command's `--json` prints. For instances, the count of each verdict."""
        if self.kind == "verify":
            return self.about | dict(self.verdicts)

        def named(tally: Tally) -> dict[str, Any]:
            return {"_".join(re.findall(r"\w+", name)): shares.tolist() for name, shares in self.shares(tally).items()}

        counts: dict[str, Any] = {"rows": self.tally.rows, "scored": self.tally.scored}
        counts |= {"differs_from_own_prediction": self.overruled} if "own_prediction" in self.columns else {}
        counts |= {"advised": self.advised} if "advised" in self.columns else {}
        counts |= {"unit": self.unit} if "max_k" in self.about else {}
        parts, own = self.by_class().items(), self.rates()
        by_class = [{"label": label, "rows": part.rows} | named(part) | own.get(label, {}) for label, part in parts]
        lists = {
            name: rows for name, rows in (("results", self.first_rows), ("requirements", self.requirements)) if rows
        }
        return counts | self.about | named(self.tally) | {"by_class": by_class} | lists

    def _indices(self, labels: pa.ChunkedArray) -> np.ndarray:
        if self.switches:
            return np.where(labels.is_valid(), 0, UNKNOWN)
        encoded = labels.combine_chunks().dictionary_encode()
        codes = [self.labels.setdefault(label, len(self.labels)) for label in encoded.dictionary.to_pylist()]
        require_range("the number of labels", len(self.labels), 0, MAX_CLASSES)
        return np.array([*codes, UNKNOWN])[encoded.indices.fill_null(len(codes)).to_numpy()]

    def _targets(self, table: pa.Table) -> np.ndarray:
        if "correct" not in self.columns:
            return np.full(len(table), UNKNOWN)
        known = table["correct"]
        return self._indices(known if self.switches else pc.if_else(known.is_valid(), table["label"], None))

    def _count_labels(self, table: pa.Table) -> None:
        for label in (name.removeprefix("margin_") for name in self.columns if name.startswith("margin_")):
            if label not in self.switches and label not in map(str, self.labels):
                self.labels[label] = len(self.labels)
            is_on, right = table[f"margin_{label}"].to_numpy() > 0, f"correct_{label}"
            is_right = table[right].fill_null(False).to_numpy() if right in self.columns else is_on & False
            targets = np.where(right in self.columns and table[right].is_valid(), is_on == is_right, UNKNOWN)
            switch, confusion = self.switches.setdefault(label, (Tally(self.tally.n_budgets, 2), Confusion()))
            switch.add(is_on | True, is_right, targets, **(reach := _reach(table, f"_{label}")))
            confusion.add(targets, 1 * is_on, abs(table[f"margin_{label}"].to_numpy()), reach.get("radius", 0 * is_on))
            self.flags |= {one for one in self.labels if str(one) == label and f"threat_{label}" in self.columns}

    def _keep_examples(self, table: pa.Table, is_right: np.ndarray, targets: np.ndarray, called: np.ndarray) -> None:
        keys = [table[name].to_numpy() for name in ("witness_distance", "radius", "margin") if name in self.columns]
        groups = np.where(targets == UNKNOWN, called, targets)
        # A wrong prediction needs no edit to be wrong.
        self.fragile.add(table, is_right | (targets == UNKNOWN), groups, keys)
        self.mistakes.add(table, ~is_right & (targets != UNKNOWN), groups, [-keys[-1]])

    def add(self, table: pa.Table) -> None:
        """Count a batch of a result's own columns."""
        if not len(table):
            return
        self.columns = table.schema.names
        self.about = self.about or {name: table[name][0].as_py() for name in _CONSTANT if name in self.columns}
        if self.kind == "verify":
            self.verdicts.update(table["verdict"].to_pylist())
            is_solved = pc.is_in(table["verdict"], pa.array(["sat", "unsat"]))
            self.solved_seconds += table["seconds"].filter(is_solved).drop_null().to_pylist()
            return
        self._count_labels(table)
        targets, prediction = self._targets(table), table["prediction"]
        if "threat" in self.columns:
            self.unit = table["threat"][0].as_py().partition(" ")[0]
            for flag in prediction.filter(pc.ends_with(table["threat"], PADDING)).unique().to_pylist():
                self.flags.add(flag)
                self.labels.setdefault(flag, len(self.labels))
        is_right = table["correct"].fill_null(False).to_numpy() if "correct" in self.columns else targets < UNKNOWN
        self.tally.add(
            prediction.is_valid().to_numpy() | bool(self.switches), is_right, targets, **(reach := _reach(table))
        )
        called = self._indices(prediction)
        if not self.switches and "method" in self.about and self.tally.scored:
            margin = table["margin"].to_numpy() if "margin" in self.columns else 0 * called
            self.confusion.add(targets, called, margin, reach.get("radius", 0 * called))
        if "advised" in self.columns:
            self.advised += pc.sum(table["advised"], min_count=0).as_py()
        if "own_prediction" in self.columns:
            self.overruled += pc.sum(pc.not_equal(prediction, table["own_prediction"]), min_count=0).as_py()
        if "cut" in self.columns:
            self.remarks += Counter({"cut to the length that the model hears": pc.sum(table["cut"]).as_py()})
        if "reason" in self.columns:
            self.remarks.update(f"not certified: {reason}" for reason in table["reason"].drop_null().to_pylist())
        if self.kind == "text" and "method" in self.about:
            self._keep_examples(table, is_right, targets, called)


def summarise(name: str, tables: Iterable[pa.Table]) -> Summary:
    """Of the own columns of a result that was made earlier, and may have been changed since."""
    summary = None
    try:
        for table in filter(len, tables):
            if summary is None:
                first = table[:1].to_pylist()[0]
                if not {"method", "verifier"} & set(first):
                    raise LipjaxError("it is not a result of certify, attack or verify --instances")
                require_range("max_k", first.get("max_k", 1), 1, 1000)
                summary = Summary(
                    name, [first["epsilon"]] if "epsilon" in first else range(1, first.get("max_k", 1) + 1)
                )
            summary.add(table)
            if any(table[key].unique().to_pylist() != [value] for key, value in summary.about.items()):
                raise LipjaxError("it mixes the rows of several runs; give each run its own file")
    except LipjaxError as error:
        raise LipjaxError(str(error) if name in str(error) else f"{name}: {error}") from error
    except (KeyError, ValueError, TypeError) as error:
        raise LipjaxError(f"{name}: a column is missing, or was changed after lipjax wrote it ({error})") from error
    if summary is None:
        raise LipjaxError(f"{name}: has no rows")
    return summary
