"""From logits to probabilities, by a temperature that is fitted on held-out rows. It changes no prediction."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lipjax.text.alphabet import Tokens

# How far the fit may stray, as standard deviations: the logarithm of the common temperature, that of one class from it,
# and the power of the length. So a handful of rows, all of them right, do not make every answer certain.
_SPREADS = 1.0, 0.5, 0.3
# The usual lead counts as so many logits, until the rows say otherwise.
_USUAL_LOGITS = 2.0


def log_softmax(scores: np.ndarray) -> np.ndarray:
    shifted = scores - scores.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def lengths_of(tokens: Tokens) -> np.ndarray:
    """What no free change moves."""
    return tokens.trimmed().lengths


def decisions(logits: np.ndarray, is_multi_label: bool) -> Sequence[np.ndarray]:
    """[texts, classes] logits for each decision that a model makes."""
    return [np.stack([0 * own, own], axis=1) for own in logits.T] if is_multi_label else [logits]


class Temperature(NamedTuple):
    """Of one decision. It depends on the predicted class, and on the length, since a long text gathers noise."""

    log_by_class: list[float]
    power: float

    def log_probabilities(self, logits: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        logs = np.take(self.log_by_class, logits.argmax(axis=1)) + self.power * np.log1p(lengths)
        return log_softmax(logits * np.exp(-logs)[:, None])

    @classmethod
    def fitted(cls, logits: np.ndarray, lengths: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> "Temperature":
        from scipy.optimize import minimize

        (n_rows, n_classes), leaders = logits.shape, logits.argmax(axis=1)
        usual = np.log(max(np.diff(np.sort(logits)[:, -2:]).mean(), 1e-6) / _USUAL_LOGITS)
        sizes = np.log1p(lengths) - (middle := np.log1p(lengths).mean())
        precision = np.repeat(_SPREADS, [1, n_classes, 1]) ** -2.0

        def unpacked(fit: np.ndarray) -> "Temperature":
            return cls((usual + fit[0] + fit[1:-1] - fit[-1] * middle).tolist(), float(fit[-1]))

        def loss(fit: np.ndarray) -> tuple[float, np.ndarray]:
            logs = unpacked(fit).log_probabilities(logits, lengths)
            own = logs[np.arange(n_rows), targets]
            slopes = weights * (own - (np.exp(logs) * logs).sum(axis=1))
            by_fit = np.r_[slopes.sum(), np.bincount(leaders, slopes, n_classes), slopes @ sizes]
            return precision @ fit**2 / 2 - weights @ own, precision * fit + by_fit

        return unpacked(minimize(loss, 0 * precision, jac=True, bounds=[(-8, 8)] * (n_classes + 1) + [(-1, 1)]).x)


def calibration(logits: np.ndarray, lengths: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> list[Any]:
    """For a model's provenance. With several labels `targets` is [texts, labels]."""
    parts = zip(decisions(logits, targets.ndim > 1), targets.reshape(len(logits), -1).T.astype(int), strict=True)
    return [Temperature.fitted(own, lengths, truth, weights)._asdict() for own, truth in parts]


def probabilities(stored: Sequence[Any], logits: np.ndarray, lengths: np.ndarray, is_multi_label: bool) -> np.ndarray:
    parts = zip(stored, decisions(logits, is_multi_label), strict=True)
    found = [np.exp(Temperature(**own).log_probabilities(scores, lengths)) for own, scores in parts]
    return np.stack([own[:, 1] for own in found], axis=1) if is_multi_label else found[0]
