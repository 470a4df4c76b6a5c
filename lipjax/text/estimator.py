"""A certified text model as a scikit-learn estimator."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np

from lipjax.data.labels import Classes, as_label
from lipjax.data.values import as_texts
from lipjax.errors import LipjaxError, import_extra
from lipjax.keywords import TextKeywords, given
from lipjax.text.model import TextModel
from lipjax.text.result import Result

if not TYPE_CHECKING:
    import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d


def _texts(inputs: Any) -> list[str]:
    """A column selector hands over a table of one column."""
    is_column = tuple(getattr(inputs, "shape", ()))[1:] == (1,)
    return as_texts(np.asarray(inputs)[:, 0] if is_column else inputs)


class TextClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier of raw texts, which can also `certify` its answers. It needs the extra `sklearn`.

    `y` is one label for each text, or for several labels a matrix of 0 and 1. Steps before it in a `Pipeline` are no
    part of a certificate, which speaks of the texts that reach it.

    Args:
        arch: As in `TrainOptions`, and so are all the others. None means the recipe's own choice.
        unit: What the radius counts edits of.
        flag: The label that no added text can remove, or with several labels the columns of those.
        false_positives: The share of the other rows that a flag may be raised on.
        train_k: The edit budget that matters most.
        window: Characters in a vote's window.
        epochs: Passes over the data.
        batch_size: Texts in a step.
        learning_rate: Its peak.
        validation: The share of the rows that is held out, on which the probabilities are calibrated.
        seed: The same seed gives the same model.

    Attributes:
        classes_: The labels, in the order of the columns of `predict_proba`.
        model_: The `TextModel`, to save, export, explain or guard.

    >>> classifier = TextClassifier(epochs=30).fit(["what a lovely morning", "it broke down again"], ["glad", "sad"])
    >>> classifier.predict(["lovely"]).tolist(), classifier.certify(["lovely"]).radius.shape
    (['glad'], (1,))
    """

    def __init__(
        self,
        *,
        arch: str | None = None,
        unit: str | None = None,
        flag: Any = None,
        false_positives: float | None = None,
        train_k: float | None = None,
        window: int | None = None,
        epochs: float | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        validation: float | None = None,
        seed: int = 0,
    ) -> None:
        self.arch, self.unit, self.flag, self.false_positives = arch, unit, flag, false_positives
        self.train_k, self.window, self.epochs, self.batch_size = train_k, window, epochs, batch_size
        self.learning_rate, self.validation, self.seed = learning_rate, validation, seed

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array, tags.classifier_tags.multi_label = True, False, True
        return tags

    def _flag_among(self, classes: np.ndarray) -> int:
        if len(classes) > 2 or self.flag not in classes.tolist():
            raise LipjaxError(
                f"flag must be one of two classes, and y has {classes.tolist()}; pass y == flag and flag=True"
            )
        return classes.tolist().index(self.flag)

    def fit(self, X: Iterable[str], y: Any, sample_weight: Iterable[float] | None = None) -> Self:
        """Train on [rows] texts and their labels."""
        from lipjax.text.trainer import train_model
        from lipjax.training.session import Session

        check_classification_targets(y)
        options = given(self.get_params())
        y = np.asarray(y.toarray() if hasattr(y, "toarray") else y)
        if y.ndim == 2 and y.shape[1] > 1:
            classes, targets = np.arange(y.shape[1]), y
        else:
            # Indices, since lipjax would take Spam and spam for one class.
            classes, targets = np.unique(column_or_1d(y, warn=True), return_inverse=True)
            options |= {} if self.flag is None else {"flag": self._flag_among(classes)}
        model = train_model(Session(sample_weight=sample_weight), _texts(X), targets, options)
        if not model.labels:
            own = Classes(tuple(as_label(label, "y") for label in classes), tuple(map(str, classes.tolist())))
            model = TextModel(model.network, model.alphabet, own, model.provenance)
        self.model_, self.classes_ = model, classes
        return self

    def _fitted(self) -> TextModel:
        check_is_fitted(self)
        return self.model_

    def predict(self, X: Iterable[str]) -> np.ndarray:
        """[rows] labels, or [rows, labels] of 0 and 1."""
        found = self._fitted().predict(_texts(X))
        return found if found.ndim > 1 else self.classes_[found]

    def predict_proba(self, X: Iterable[str]) -> np.ndarray:
        """[rows, classes] calibrated probabilities. The largest is that of the prediction."""
        return self._fitted().probabilities(_texts(X))

    def decision_function(self, X: Iterable[str]) -> np.ndarray:
        """[rows, classes] logits, or for two classes the [rows] leads of the second."""
        logits = self._fitted().logits(_texts(X))
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 and not self.model_.labels else logits

    def certify(
        self, X: Iterable[str], max_k: int | None = None, method: str | None = None, **options: Unpack[TextKeywords]
    ) -> Result:
        """As `lipjax.certify`. The result's predictions are indices into `classes_`."""
        return self._fitted().job("certify", **given({"max_k": max_k, "method": method, **options})).result(_texts(X))
