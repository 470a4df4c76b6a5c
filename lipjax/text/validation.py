"""What training learns from the held-out rows: its figures, and how sure the model may be."""

from typing import Any

import numpy as np

from lipjax.data.label_sets import rates
from lipjax.text.calibration import calibration
from lipjax.text.certificates import DEFAULT_MAX_K
from lipjax.text.corpus import Corpus
from lipjax.text.network import Network
from lipjax.text.result import from_bounds
from lipjax.training.session import validation_figures, verified_figures
from lipjax.training.split import MOST_VALIDATION_ROWS


def _of_filter(truth: np.ndarray, is_on: np.ndarray, radius: np.ndarray) -> dict[str, Any]:
    counts = (truth & is_on, truth & ~is_on, ~truth & is_on, ~truth)
    return verified_figures(is_on[truth], radius[truth], DEFAULT_MAX_K) | rates(*(int(rows.sum()) for rows in counts))


def calibrate(network: Network, kept: Corpus, held: Corpus) -> list[Any]:
    """Without held-out rows, some training rows say how large a usual lead is, and nothing else."""
    texts = held if len(held.targets) else kept.part(np.arange(min(len(kept.targets), MOST_VALIDATION_ROWS)))
    targets = texts.targets if texts.is_on is None else texts.is_on
    return calibration(texts.certified(network, 1)[0], texts.lengths, targets, texts.weights * (texts is held))


def validate(network: Network, texts: Corpus) -> dict[str, Any]:
    result, budgets = from_bounds("lipschitz", *texts.certified(network, DEFAULT_MAX_K)), range(1, DEFAULT_MAX_K + 1)
    if texts.is_on is None or result.label_radius is None:
        figures = validation_figures(
            "lipschitz", budgets, texts.n_classes, texts.targets, result.prediction, result.radius
        )
        for flag in network.threat.flags:
            figures["by_class"][flag] = _of_filter(texts.targets == flag, result.prediction == flag, result.radius)
    else:
        is_wrong = (result.prediction != texts.is_on).any(axis=1)
        figures = validation_figures("lipschitz", budgets, 0, np.zeros(len(result)), is_wrong, result.radius)
        figures["by_class"] = list(map(_of_filter, texts.is_on.T, result.prediction.T > 0, result.label_radius.T))
    return figures | {"unit": network.threat.unit}
