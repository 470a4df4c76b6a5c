"""From batches of input rows to batches of result rows."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lipjax.api.certificates import METHODS
from lipjax.api.model import TextModel
from lipjax.api.result import Result, lead
from lipjax.data.labels import Classes, Label, typed
from lipjax.data.tables import Rows
from lipjax.errors import LipjaxError
from lipjax.reporting.tally import UNKNOWN, Tally
from lipjax.text.baselines.rs_del import ABSTAIN

Job = Callable[[list[str]], dict[str, Any]]
"""Computes result columns for texts. Its `prediction` holds class indices."""


class ResultBatch(NamedTuple):
    table: pa.Table
    prediction: np.ndarray
    """Class indices."""
    targets: np.ndarray | None
    """Each label's class index, or UNKNOWN."""
    unknown_labels: list[Label]

    def count_into(self, tally: Tally) -> None:
        present = [name for name in ("radius", "witness_distance") if name in self.table.schema.names]
        tally.add(self.prediction, self.targets, **{name: self.table[name].to_numpy() for name in present})


def prediction_columns(model: TextModel, texts: list[str]) -> dict[str, Any]:
    logits = model.logits(texts)
    return {"prediction": logits.argmax(axis=1), "margin": lead(logits)}


def result_columns(result: Result) -> dict[str, Any]:
    """The columns that the result's method fills."""
    method = METHODS.get(result.method)
    columns = {
        "prediction": result.prediction,
        "margin": result.margin,
        "method": pa.repeat(result.method, len(result)),
        "max_k": np.full(len(result), result.max_k),
    }
    if method:  # An attack proves no radius.
        columns["radius"] = result.radius
    if not method or method.finds_witnesses:
        columns["witness"] = pa.array(result.witness, pa.string())
        columns["witness_distance"] = pa.array(result.witness_distance, pa.int64())
    if result.confidence is not None:
        columns["confidence"] = np.full(len(result), result.confidence)
    return columns


def _match_labels(labels: list[Label], classes: Classes) -> tuple[np.ndarray, list[Label], list[Label]]:
    """Class indices, the labels in the model's spelling, and the distinct labels that it does not know."""
    kind = type(classes.labels[0])
    index_of, spelled, unknown = {}, {}, []
    for label in dict.fromkeys(labels):
        index = classes.index_of(label)
        index_of[label] = UNKNOWN if index is None else index
        spelled[label] = classes.labels[index] if index is not None else str(label) if kind is str else typed(label)
        if index is None:
            unknown.append(label)
        if type(spelled[label]) is not kind:
            raise LipjaxError(
                f"the model does not know the label {label!r:.40}, only {classes.listing()}; "
                "correct it, or leave labels out with --no-labels"
            )
    targets = np.fromiter(map(index_of.__getitem__, labels), np.int64, len(labels))
    return targets, list(map(spelled.__getitem__, labels)), unknown


def run_batches(job: Job, classes: Classes, batches: Iterable[Rows]) -> Iterator[ResultBatch]:
    """One result row for each input row, in order."""
    class_labels = pa.array(classes.labels)
    for texts, labels in batches:
        targets, spelled, unknown = (None, None, []) if labels is None else _match_labels(labels, classes)
        columns = job(texts)
        prediction = class_labels.take(pa.array(columns["prediction"], mask=columns["prediction"] == ABSTAIN))
        table = {"text": pa.array(texts, pa.string()), "prediction": prediction}
        if spelled is not None:
            table["label"] = pa.array(spelled, class_labels.type)
        table |= {name: values for name, values in columns.items() if name not in table}
        yield ResultBatch(pa.table(table), columns["prediction"], targets, unknown)


def in_steps(batches: Iterable[Rows], rows: int) -> Iterator[Rows]:
    """Smaller batches, so that a slow method reports its progress."""
    for texts, labels in batches:
        for start in range(0, max(len(texts), 1), rows):
            yield Rows(texts[start : start + rows], None if labels is None else labels[start : start + rows])
