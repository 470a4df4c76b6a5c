"""What an architecture hands to the training loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import optax
from jaxtyping import Array

from lipjax.text.alphabet import Tokens
from lipjax.text.batches import Batch, TextBatches
from lipjax.text.network import Network
from lipjax.text.options import TrainOptions

# The median length of the news texts on which the default budgets were chosen.
_TUNED_LENGTH = 235


class Corpus(NamedTuple):
    tokens: Tokens
    targets: np.ndarray
    n_tokens: int
    n_classes: int

    def train_k(self, options: TrainOptions, usual: float) -> float:
        """Short texts cannot withstand as many edits, so their budget shrinks. Smoothing needs none."""
        if options.train_k is not None:
            return options.train_k
        return 0.0 if options.deletion else usual * min(float(np.median(self.tokens.lengths)) / _TUNED_LENGTH, 1.0)


class Recipe(NamedTuple):
    module: Any
    loss: Callable[[Any, Batch], Array]
    optimizer: optax.GradientTransformation
    batches: TextBatches
    finish: Callable[[Any], Network]
    """Turns the trained module into the classifier."""


def warm_cosine(peak: float, steps: int) -> optax.Schedule:
    warm_up = steps // 20
    return optax.warmup_cosine_decay_schedule(peak / 100, peak, warm_up, max(steps, warm_up + 1))
