"""What every model has: its classes, its provenance, its folder, and what it offers to a run."""

import abc
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from flax import nnx

from lipjax.data.labels import Classes, Label
from lipjax.errors import LipjaxError
from lipjax.keywords import Data, PathLike
from lipjax.runtime.forks import first_process
from lipjax.store import folder
from lipjax.store.jobs import Job


class Model(nnx.Module):
    """The base of `TextModel` and `AudioModel`. It is a pytree, so it passes through `jit`, `vmap` and `grad`.

    Args:
        n_classes: The outputs of the network.
        classes: Their labels and names.
        provenance: Anything that JSON can hold.

    >>> import lipjax
    >>> model = lipjax.load("news")
    >>> model.class_names[model.predict(["The striker scored twice."])[0]]
    'Sports'
    """

    input_column: ClassVar[str]
    """The column of a result that stands for the input."""
    shown_rows: ClassVar[int] = 0
    """The command shows a result of up to so many rows, where it goes to no file."""

    def __init__(self, n_classes: int, classes: Classes, provenance: Mapping[str, Any] | None) -> None:
        if len(classes.labels) != n_classes:
            raise LipjaxError(f"the network has {n_classes} classes, but {len(classes.labels)} are named")
        first_process()
        self.class_table = classes
        self._provenance = json.dumps(provenance or {})

    @property
    def classes(self) -> list[Label]:
        """The label of each class index, as the training data spelled it."""
        return list(self.class_table.labels)

    @property
    def class_names(self) -> list[str]:
        """The name under which each class is shown."""
        return list(self.class_table.names)

    @property
    def provenance(self) -> dict[str, Any]:
        """How the model was made: its training options and its figures on the validation split."""
        return json.loads(self._provenance)

    @abc.abstractmethod
    def logits(self, inputs: Any, /) -> np.ndarray:
        """Scores as [inputs, classes]. This is the forward pass that certificates speak of."""

    def predict(self, inputs: Data, /) -> np.ndarray:
        """The index of each input's first largest logit. With several labels, [inputs, labels] of 1 for on, or 0."""
        logits = self.logits(inputs)
        return (logits > 0).astype(int) if self.class_table.is_multi_label else logits.argmax(axis=1)

    @abc.abstractmethod
    def job(self, task: str, **options: Any) -> Job:
        """What `certify`, `predict` or `attack` computes. Bad options are refused here, before anything is read."""

    @abc.abstractmethod
    def open(self, data: Any, options: Mapping[str, Any]) -> Any:
        """The `Source` of rows to test this model on. `options` are `DataKeywords`."""

    def files_beside(self, out: Path, task: str) -> dict[str, Any]:
        """The options that name any further files of a run into `out`."""
        return {}

    def with_bias(self, bias: Mapping[Any, float]) -> Self:
        raise LipjaxError("--bias is for the text models of lipjax")

    def free_changes(self) -> dict[str, str]:
        raise LipjaxError("only a text model has free changes")

    def explain(self, texts: Any, label: Any = None) -> Sequence[Any]:
        raise LipjaxError("only a text model of votes has spans that add up to its margin")

    def export(self, data: Data | None, out: Path, selection: Mapping[str, Any], **options: Any) -> Path:
        raise LipjaxError("another library's classifier cannot be exported exactly; export a model without an advisor")

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The architecture and its settings for JSON, and arrays."""
        raise LipjaxError("a model folder holds no code, and so no classifier of yours; save the model without it")

    @classmethod
    def from_stored(cls, stored: folder.StoredModel, classes: Classes, window_function: Any = None) -> Self:
        raise NotImplementedError

    @classmethod
    def opened(cls, stored: folder.StoredModel, window_function: Any) -> Self:
        path, description, _ = stored
        if (description.get("architecture") == "module") != (window_function is not None):
            needs = "needs its code: lipjax.load(path, window_function=...)"
            raise LipjaxError(f"{path}: this model {'takes no window_function' if window_function else needs}")
        try:
            more = description.get("multi_label", False), description.get("from_matrix", False)
            others = tuple(description.get("other_labels", ()))
            classes = Classes(tuple(description["classes"]), tuple(description["class_names"]), *more, others)
            return cls.from_stored(stored, classes, window_function)
        except (KeyError, TypeError, ValueError) as error:
            if isinstance(error, LipjaxError) and (window_function or isinstance(error.__cause__, ImportError)):
                raise LipjaxError(f"{path}: {error}") from error
            raise folder.damaged(path, error) from error

    def _described(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        description, arrays = self.to_stored()
        table = self.class_table
        more = {"multi_label": table.is_multi_label, "from_matrix": table.from_matrix, "other_labels": [*table.others]}
        description |= {name: value for name, value in more.items() if value}
        return description | {"classes": self.classes, "class_names": self.class_names}, arrays

    def digest(self) -> str:
        """A hash of everything that the model's predictions, margins and radii depend on."""
        return folder.digest_of(*self._described())

    def _require_loadable(self, stored: folder.StoredModel) -> None:
        self.from_stored(stored, self.class_table)

    def save(self, path: PathLike) -> None:
        """Write the model folder atomically. It replaces a model, and never a folder that holds none."""
        description, arrays = self._described()
        stored = folder.StoredModel(Path(path), description | {"provenance": self.provenance}, arrays)
        self._require_loadable(stored)
        folder.write(*stored)
