"""Set a batch's predictions against its labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from lipjax.data.label_sets import as_targets
from lipjax.data.labels import Classes, Label, require_present, typed
from lipjax.data.results import label_lists
from lipjax.data.rows import Labels, matched
from lipjax.errors import LipjaxError
from lipjax.notes import note


class Scoring:
    """`names` are those that the data gives its numbered classes, which it may have in another order than the model."""

    def __init__(self, classes: Classes, names: Mapping[Any, str]) -> None:
        self._classes, self._names, self._has_named_unknown = classes, names, False

    def spelled(self, prediction: np.ndarray) -> pa.Array:
        if self._classes.is_multi_label:
            return label_lists(prediction, self._classes.labels)
        return pa.array(self._classes.labels).take(pa.array(prediction, mask=prediction < 0))

    def _unknown(self, label: Label, place: str) -> Label:
        """As the model's kind of label."""
        require_present(label, place, self._classes.labels)
        kind = type(self._classes.labels[0])
        if type(spelled := str(label) if kind is str else typed(label)) is not kind:
            raise LipjaxError(
                f"{place} has the label {label!r:.40}, but {self._classes.known()}; "
                "correct it, or leave labels out with --no-labels"
            )
        return spelled

    def columns(self, labels: Labels, prediction: np.ndarray) -> dict[str, pa.Array]:
        """`label` in the model's spelling, and `correct`, which is null where the model does not know a label."""
        classes, found, spelled, unknown = self._classes, [], [], dict[Label, str]()
        names = {label: name for label, name in self._names.items() if classes.index_in_data(name) is not None}
        named = labels._replace(distinct=[names.get(cell, cell) for cell in labels.distinct])
        for pairs, place in zip(matched(named, classes), labels.places, strict=True):
            found.append([at for _, at in pairs])
            spelled.append([self._unknown(label, place) if at is None else classes.labels[at] for label, at in pairs])
            unknown |= {label: place for label, at in pairs if at is None and label not in unknown}
        if unknown and not self._has_named_unknown:
            self._has_named_unknown, some = True, ", ".join(f"{label!r:.40}" for label in list(unknown)[:5])
            note(f"The model does not know the labels {some}. The first is in {next(iter(unknown.values()))}")
        is_unknown = np.array([None in indices for indices in found], bool)[labels.index]
        is_right = prediction == as_targets([[at or 0 for at in own] for own in found], classes)[labels.index]
        lists = pa.array(spelled, pa.list_(pa.array(classes.labels).type))
        if not classes.is_multi_label:
            return {"label": lists.flatten().take(labels.index), "correct": pa.array(is_right, mask=is_unknown)}
        rights = {"correct": is_right.all(axis=1)} | {
            f"correct_{x}": is_right[:, at] for at, x in enumerate(classes.labels)
        }
        return {"label": lists.take(labels.index)} | {name: pa.array(x, mask=is_unknown) for name, x in rights.items()}
