"""What every model has: its classes, its provenance and its folder."""

import abc
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np
from flax import nnx

from lipjax.api import folder
from lipjax.audio.options import AUDIO_ARCHITECTURES
from lipjax.data.labels import Classes, Label
from lipjax.errors import LipjaxError

BUNDLED = ("news", "news-lipslev")
ClassNames = Sequence[str] | Mapping[Any, str] | None


class Model(nnx.Module):
    """A classifier. It is a pytree, so it passes through `jit`, `vmap` and `grad`."""

    def __init__(self, n_classes: int, classes: Classes, provenance: Mapping[str, Any] | None) -> None:
        if len(classes.labels) != n_classes:
            raise LipjaxError(f"the network has {n_classes} classes, but {len(classes.labels)} are named")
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
    def logits(self, inputs: Any, /) -> np.ndarray: ...

    def predict(self, inputs: Any, /) -> np.ndarray:
        """The index of each input's first largest logit."""
        return self.logits(inputs).argmax(axis=1)

    @abc.abstractmethod
    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The architecture and its settings for JSON, and arrays."""

    @classmethod
    @abc.abstractmethod
    def from_stored(
        cls, description: Mapping[str, Any], arrays: Mapping[str, np.ndarray], classes: Classes
    ) -> Self: ...

    def _described(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        description, arrays = self.to_stored()
        return description | {"classes": self.classes, "class_names": self.class_names}, arrays

    def digest(self) -> str:
        """A hash of everything that the model's answers depend on."""
        return folder.digest_of(*self._described())

    def _require_loadable(self, description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        self.from_stored(description, arrays, self.class_table)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model folder atomically. It replaces a model, and never a folder that holds none."""
        description, arrays = self._described()
        description["provenance"] = self.provenance
        self._require_loadable(description, arrays)
        folder.write(Path(path), description, arrays)


def require_finite(logits: np.ndarray) -> np.ndarray:
    if not np.isfinite(logits).all():
        raise LipjaxError("the model gives NaN or infinite scores; its weights are damaged or too large")
    return logits


def load(source: str | os.PathLike[str], window_function: Any = None) -> Any:
    """Load a model folder, or the bundled `news` or `news-lipslev` unless a model folder has that name.

    A model of your own `window_function` stores only its weights, so it needs that function again.

    >>> load("news").class_names
    ['World', 'Sports', 'Business', 'Sci/Tech']
    """
    path = Path(source)
    if source in BUNDLED and not folder.is_model(path):
        path = Path(__file__).parent / "bundled" / path
    elif not path.exists():
        raise LipjaxError(f"{path}: no such model; give a model folder, {' or '.join(BUNDLED)}")
    description, arrays = folder.read(path)
    if (description.get("architecture") == "module") != (window_function is not None):
        wanted = (
            "takes no window_function" if window_function else "needs its code: lipjax.load(path, window_function=...)"
        )
        raise LipjaxError(f"{path}: this model {wanted}")
    try:
        is_audio = description["architecture"] in AUDIO_ARCHITECTURES
        kind = resolve_name("lipjax.api.audio_model:AudioModel" if is_audio else "lipjax.api.text_model:TextModel")
        classes = Classes(tuple(description["classes"]), tuple(description["class_names"]))
        return kind.from_stored(description, arrays, classes, *filter(None, [window_function]))
    except (KeyError, TypeError, ValueError) as error:
        if isinstance(error, LipjaxError) and (window_function or isinstance(error.__cause__, ImportError)):
            raise LipjaxError(f"{path}: {error}") from error
        raise folder.damaged(path, error) from error


def with_names(labels: Sequence[Label], names: ClassNames) -> Classes:
    """Classes shown under `names`: one for each label in order, or a mapping from some labels."""
    plain = Classes(tuple(labels), tuple(map(str, labels)))
    if names is None:
        return plain
    if isinstance(names, Mapping):
        shown = list(plain.names)
        for label, name in names.items():
            if (index := plain.index_of(label)) is None:
                raise LipjaxError(f"a class name is given for {label!r}, but the labels are {plain.listing()}")
            shown[index] = name
        names = shown
    return Classes(plain.labels, tuple(names))
