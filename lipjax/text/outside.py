"""A classifier that is not lipjax's: a function, an estimator, a pipeline, or the name of one."""

import importlib
import sys
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from lipjax.data.labels import Classes, as_label, loosely, typed_together
from lipjax.errors import ClassifierError, LipjaxError
from lipjax.notes import note
from lipjax.store.model import Model
from lipjax.text.libraries import Adapted, hash_of, of_estimator, of_pipeline, pretrained

PREFIXES = ("hf:", "python:")


def _imported(name: str) -> Any:
    """The module is looked for in the working folder too, which a console script leaves off the path."""
    module, _, attribute = name.removeprefix("python:").partition(":")
    if not module or not attribute:
        raise LipjaxError(f"{name} is not python:MODULE:NAME; write it as python:my_filter:pipeline")
    sys.path += [] if str(Path.cwd()) in sys.path else [str(Path.cwd())]
    try:
        return reduce(getattr, attribute.split("."), importlib.import_module(module.removesuffix(".py")))
    except Exception as error:
        raise LipjaxError(f"{name}: cannot be imported ({type(error).__name__}: {error})") from error


def _named(name: str) -> Any:
    if not name.startswith(PREFIXES):
        raise LipjaxError(
            f"{name}: give a classifier as hf:NAME or python:MODULE:NAME. lipjax unpickles no file, "
            "so open a pickled one in a module of yours"
        )
    return pretrained(name.removeprefix("hf:")) if name.startswith("hf:") else _imported(name)


def _of_model(model: Any) -> Adapted:
    if model.input_column != "text":
        raise LipjaxError("a speech model gives no class for a text")
    is_calibrated = "calibration" in model.provenance and hasattr(model, "network")
    return Adapted(model.probabilities if is_calibrated else model.logits, model.class_table, model.digest)


def _adapted(classifier: Any) -> Adapted:
    if isinstance(classifier, Model):
        return _of_model(classifier)
    if any(kind.__module__.startswith("transformers.pipelines") for kind in type(classifier).__mro__):
        return of_pipeline(classifier)
    if hasattr(classifier, "fit") and hasattr(classifier, "predict"):
        return of_estimator(classifier)
    if not callable(classifier):
        kinds = "a model, a function, a scikit-learn estimator or a Hugging Face pipeline"
        raise LipjaxError(f"the classifier must be {kinds}, not a {type(classifier).__name__}")
    # A bound `predict_proba` has the classes of its estimator.
    labels: Any = getattr(owner := getattr(classifier, "__self__", classifier), "classes_", None)
    classes = _listed(labels, False) if np.ndim(labels) == 1 else None
    named = classifier if hasattr(classifier, "__qualname__") else type(classifier)
    name = f"{named.__module__}.{named.__qualname__}"
    return Adapted(classifier, classes, lambda: (name, hash_of(owner)) if hasattr(owner, "fit") else name)


def _listed(names: Sequence[Any], is_multi_label: bool) -> Classes:
    labels = typed_together([as_label(name, "a class of your classifier") for name in names])
    if len(set(labels)) < max(len(labels), 2):
        raise LipjaxError("your classifier needs two classes at least, each with a name of its own")
    return Classes(tuple(labels), tuple(map(str, labels)), is_multi_label, are_assumed=True)


class Outside:
    """Calling it gives checked [texts, classes] scores, which may be NaN. `classes` is None if nothing names them."""

    def __init__(self, source: Any, class_names: Sequence[str] | None = None) -> None:
        self._source, self._class_names = source, class_names
        self._scores, self.classes, self.fingerprint = _adapted(_named(source) if isinstance(source, str) else source)
        if isinstance(class_names, str | dict):
            raise LipjaxError("the class names of your own classifier are a list, in the order of its scores")
        if class_names is not None:
            if self.classes and len(class_names) != len(self.classes.labels):
                raise LipjaxError(f"{len(class_names)} class names were given for the classes {self.classes.listing()}")
            self.classes = _listed(class_names, bool(self.classes and self.classes.is_multi_label))
        self.n_classes = len(self.classes.labels) if self.classes else 0

    def __reduce__(self) -> Any:
        return Outside, (self._source, self._class_names)

    def _asked(self, texts: list[str]) -> Any:
        try:
            return self._scores(texts)
        except Exception as error:
            if not isinstance(self._source, str):  # A caller in Python can catch its own.
                raise
            raise ClassifierError(f"{self._source} raised {type(error).__name__}: {error!s:.300}") from error

    def __call__(self, texts: list[str]) -> np.ndarray:
        if not texts:
            return np.zeros((0, self.n_classes or 2))
        given = self._asked(list(texts))
        try:
            scores = np.asarray(given.detach().cpu().float().numpy() if hasattr(given, "detach") else given, float)
        except (TypeError, ValueError, RuntimeError) as error:
            message = f"the classifier gave {given!r:.60}, not numbers of shape (texts, classes)"
            raise ClassifierError(message) from error
        if scores.ndim != 2 or scores.shape != (len(texts), self.n_classes or max(scores.shape[1], 2)):
            wanted = f"({len(texts)}, {self.n_classes or 'classes'})"
            raise ClassifierError(f"the classifier gave scores of shape {scores.shape}, not {wanted}")
        self.n_classes = scores.shape[1]
        return np.clip(scores, -1e300, 1e300)  # A log-probability may be minus infinity.

    def columns_for(self, classes: Classes) -> list[int]:
        """The column of its scores for each of a model's classes. From here on it must give that many."""
        own, count = self.classes, len(classes.labels)
        if own is None or (
            own.is_multi_label and own.names[:2] == ("0", "1") and not self._class_names and self.n_classes == count
        ):
            self.n_classes = count
            return list(range(count))
        by_name, by_label = ([classes.index_of(one) for one in spelled] for spelled in (own.names, own.labels))
        # Its numbers count only if no name says otherwise.
        may_number = all(at is None or at == other for at, other in zip(by_name, by_label, strict=True))
        found = by_label if None in by_name and may_number else by_name
        if sorted(found, key=lambda at: -1 if at is None else at) != list(range(count)) or (
            own.is_multi_label > classes.is_multi_label
        ):
            raise LipjaxError(
                f"the advisor has the classes {', '.join(own.names[:10])}, and the model {classes.listing()}; "
                "name the advisor's in the model's terms with --class-names"
            )
        if found is by_label and not all(loosely(name).startswith("label_") for name in own.names):
            pairs = (f"{name} as {classes.names[at or 0]}" for name, at in zip(own.names[:10], found, strict=False))
            note(f"The advisor's classes are matched by their numbers: {', '.join(pairs)}")
        return np.argsort(np.array(found)).tolist()
