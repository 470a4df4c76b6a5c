"""Train the n-gram table with soft votes, then round it to 8 bits."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array

from lipjax.runtime.primitives import look_up
from lipjax.text.alphabet import PAD
from lipjax.text.batches import Batch, Duration, TextBatches
from lipjax.text.corpus import Corpus
from lipjax.text.options import TrainOptions
from lipjax.text.votes.bound import FULL_VOTE
from lipjax.text.votes.ngrams import NgramVotes, ngram_rows
from lipjax.training.recipe import Recipe, warm_cosine

_WINDOW = 5
_DURATION = Duration(batch_size=256, epochs=10, most_steps=6000)
_LEARNING_RATE = 0.2
_WEIGHT_DECAY = 0.003
_TRAIN_K = 3.0
# The loss asks for three budgets at once, as multiples of train_k.
_BUDGETS = (0.0, 1.0, 8 / 3)
_TEMPERATURE = 6.0
_MOST_SCORES = 2**22


class SoftVotes(nnx.Module):
    def __init__(self, n_rows: int, n_classes: int, width: int) -> None:
        self.width = width
        self.table = nnx.Param(jnp.zeros((n_rows, n_classes), jnp.float32))

    def __call__(self, pieces: Array) -> Array:
        """The sum of each piece's votes."""
        n_windows = pieces.shape[1] - self.width + 1
        taps = [pieces[:, tap : tap + n_windows] for tap in range(self.width)]
        scores = look_up(self.table[...], jnp.stack(ngram_rows(taps, self.table.shape[0]))).sum(axis=0)
        has_text = reduce(jnp.bitwise_or, taps) != PAD
        return jnp.where(has_text[..., None], jax.nn.sigmoid(scores), 0).sum(axis=1)

    def classifier(self) -> NgramVotes:
        # Twice the sigmoid's slope: firmer votes certify more.
        table = np.clip(np.rint(np.asarray(self.table[...]) * (FULL_VOTE / 2)), -127, 127)
        return NgramVotes(table.astype(np.int8), self.width)


def vote_recipe(corpus: Corpus, options: TrainOptions) -> Recipe:
    width = options.window or _WINDOW
    batches = TextBatches(corpus, width, options, _DURATION)
    train_k = corpus.train_k(options, _TRAIN_K)
    n_rows = min(_MOST_SCORES // min(corpus.n_classes, 4), 8 * _MOST_SCORES // corpus.n_classes)
    n_rows = min(n_rows, max(8 * int(corpus.lengths.sum()), 1024))

    def loss(module: SoftVotes, batch: Batch) -> Array:
        logits = batch.sum_by_text(module(batch.pieces))
        per_edit = 2 * width * jax.nn.one_hot(batch.targets, corpus.n_classes, dtype=jnp.float32)
        terms = [batch.cross_entropy((logits - share * train_k * per_edit) / _TEMPERATURE) for share in _BUDGETS]
        return jnp.stack(terms).sum()

    rate = warm_cosine(options.learning_rate or _LEARNING_RATE, batches.steps)
    module = SoftVotes(1 << (n_rows.bit_length() - 1), corpus.n_classes, width)
    return Recipe(module, loss, optax.adamw(rate, weight_decay=_WEIGHT_DECAY), batches, SoftVotes.classifier)
