"""Train the votes of words and of modules while they are soft, against several budgets at once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array

from lipjax.text.batches import Duration, TextBatch, TextBatches
from lipjax.text.corpus import Corpus
from lipjax.text.hashes import table_rows
from lipjax.text.options import TrainOptions
from lipjax.text.votes.attention import AttentionVotes
from lipjax.text.votes.bound import FULL_VOTE
from lipjax.text.votes.modules import ModuleVotes, shares
from lipjax.text.votes.network import taps_of
from lipjax.text.votes.words import WORDS_PER_EDIT, WordVotes, word_scores
from lipjax.text.words import SLOTS, Words
from lipjax.training.recipe import Recipe, warm_cosine

_WINDOW = 5
_TABLE_DURATION = Duration(batch_size=256, epochs=5, most_steps=6000)
_MODULE_DURATION = Duration(batch_size=128, epochs=2, most_steps=2000)
_TABLE_RATE, _MODULE_RATE = 0.2, 0.005
_WEIGHT_DECAY, _PENALTY = 0.003, 0.05
_FEW_CLASSES, _SMALL_CLASS = 4, 2000
_TRAIN_K = 1.5
# The loss asks for three budgets at once, as multiples of train_k.
_BUDGETS = (0.0, 1.0, 8 / 3)
# In edits.
_TEMPERATURE = 0.6
_ATTENTION_SIZE, _ATTENTION_ROWS = 8, 2**18

Summed = Callable[[Any, TextBatch], Array]
"""From a module and a batch to the sum of each piece's soft votes."""


class WordTable(nnx.Module):
    def __init__(self, n_rows: int, n_classes: int) -> None:
        self.scores = nnx.Param(jnp.zeros((n_rows, n_classes), jnp.float32))

    def rounded(self) -> np.ndarray:
        # Twice the sigmoid's slope: firmer votes certify more.
        return np.clip(np.rint(np.asarray(self.scores[...]) * (FULL_VOTE / 2)), -127, 127).astype(np.int8)


def _by_words(table: WordTable, batch: TextBatch) -> Array:
    scores, votes = word_scores(table.scores[...], batch.pieces)
    return jnp.where(votes, jax.nn.sigmoid(scores), 0).sum(axis=1)


def _by_module(network: ModuleVotes, batch: TextBatch) -> Array:
    taps = taps_of(batch.pieces.T, network.width)
    soft = shares(network.function, jnp.stack(taps, axis=-1).reshape(-1, network.width))
    return jnp.where(batch.counted.T[..., None], soft.reshape(*taps[0].shape, -1), 0).sum(axis=0)


def _loss(module: Any, batch: TextBatch, summed: Summed, unit: float, train_k: float) -> Array:
    leads = batch.sum_by_text(summed(module, batch)) / unit
    is_target = jax.nn.one_hot(batch.targets, leads.shape[1], dtype=jnp.float32)
    terms = [batch.cross_entropy((leads - share * train_k * is_target) / _TEMPERATURE) for share in _BUDGETS]
    return jnp.stack(terms).sum()


def _objective(corpus: Corpus, options: TrainOptions, summed: Summed, per_edit: int) -> Callable[..., Array]:
    """Among many classes a few words decide, so leads are small and the loss must ask for less."""
    scale = min(_FEW_CLASSES / corpus.n_classes, 1)
    train_k = corpus.train_k(options, _TRAIN_K * scale)
    return partial(_loss, summed=summed, unit=per_edit * scale, train_k=train_k / scale)


def _table_optimizer(corpus: Corpus, options: TrainOptions, steps: int) -> optax.GradientTransformation:
    """The penalty keeps a small class from being learned by heart, which would give its new texts to the others."""
    counts = np.bincount(corpus.targets)
    penalty = _PENALTY * min(counts.max() / counts.min(), 10) / counts.sum()
    rate = options.learning_rate or _TABLE_RATE * max(min(_FEW_CLASSES / corpus.n_classes, 1), 0.25)
    adam = optax.adamw(warm_cosine(rate, steps), weight_decay=_WEIGHT_DECAY)
    return optax.chain(optax.add_decayed_weights(penalty), adam) if counts.min() < _SMALL_CLASS else adam


def words_alphabet(_census: object, options: TrainOptions) -> Words:
    return Words.read(options.tokenizer or "")


def words_recipe(corpus: Corpus, options: TrainOptions, *_: object) -> Recipe:
    batches = TextBatches(corpus, 1, options, _TABLE_DURATION, whole=SLOTS)
    loss = _objective(corpus, options, _by_words, WORDS_PER_EDIT)
    table = WordTable(corpus.n_tokens, corpus.n_classes)
    return Recipe(
        table, loss, _table_optimizer(corpus, options, batches.steps), batches, lambda done: WordVotes(done.rounded())
    )


def module_recipe(corpus: Corpus, options: TrainOptions, *_: object) -> Recipe:
    sizes = (corpus.n_classes, options.window or _WINDOW, options.seed)
    if options.window_function:
        network = ModuleVotes(options.window_function, corpus.n_tokens, *sizes)
    else:
        n_rows = table_rows(int(corpus.lengths.sum()), _ATTENTION_ROWS)
        network = AttentionVotes.sized(n_rows, options.embedding or _ATTENTION_SIZE, *sizes)
    batches = TextBatches(corpus, network.width, options, _MODULE_DURATION, once=True)
    loss = _objective(corpus, options, _by_module, network.per_edit)
    optimizer = optax.adam(warm_cosine(options.learning_rate or _MODULE_RATE, batches.steps))
    return Recipe(network, loss, optimizer, batches, lambda done: done)
