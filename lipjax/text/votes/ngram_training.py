"""Train the default model: a regularised linear classifier, scaled up into its bands as far as its accuracy allows.

The scale is the lead, in edits, that counts as one logit. At a small scale no vote is clipped, and the model is as
accurate as a TF-IDF regression but proves little. A larger one hardens the votes, which buys radius and costs accuracy.
"""

import math
from itertools import islice
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from lipjax.text.batches import LONGEST_STRETCH, Batch, Duration, TextBatches
from lipjax.text.corpus import TUNED_LENGTH, Corpus
from lipjax.text.options import TrainOptions
from lipjax.text.votes.contests import Duels
from lipjax.text.votes.network import has_token, taps_of
from lipjax.text.votes.soft_ngrams import SoftVotes
from lipjax.training.recipe import Recipe, warm_cosine

_DENSE_BITS, _LONG_TEXT = 7, 700
_DURATION = Duration(batch_size=512, epochs=8, most_steps=2500)
_MOST_VOTES_IN_STEP = 2**21
_SCORE_RATE, _BAND_RATE, _SCALE_RATE = 0.1, 0.03, 0.05
_PENALTY = 1.2
_COUNTED_STEPS = 200
_TRAIN_K, _SHORT_TEXT = 3.0, 60
_FIRST_SCALE, _LEAST_SCALE = 0.5, 0.1
# The loss that is given up for e times the radius, shared among the classes.
_PRICE, _LEAST_PRICE = 0.5, 0.04
# The power q of the generalised cross-entropy (1 - p^q) / q, which lets go of texts that are far on the wrong side.
_FORGIVENESS = 0.7
_HANDICAP, _LARGE_CLASS = 0.6, 3000


class Objective(NamedTuple):
    usual_length: float
    handicaps: np.ndarray
    penalties: np.ndarray
    price: float

    def loss(self, model: SoftVotes, batch: Batch) -> Array:
        voting = has_token(taps_of(batch.pieces.T, model.width)).astype(jnp.float32)[..., None]
        totals, lengths = (batch.sum_by_text(x.sum(axis=0)) for x in (voting * model(batch.pieces), voting))
        edits = model.contest.standings(totals, batch.targets) / (2 * model.width)
        # A long text gathers more noise, so it needs a larger lead to be as sure.
        temperature = jnp.exp(model.log_scale[...]) * jnp.sqrt(jnp.maximum(lengths, 1) / self.usual_length)
        logits = edits / temperature + self.handicaps[None]
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.targets)
        if isinstance(model.contest, Duels):
            losses = -jnp.expm1(-_FORGIVENESS * losses) / _FORGIVENESS
        penalty = (self.penalties[:, None] * model.scores[...] ** 2).sum()
        return (losses * batch.weights).sum() + penalty - self.price * model.log_scale[...]


@jax.jit
def _count_rows(model: SoftVotes, pieces: Array) -> Array:
    rows, voting = model.rows(pieces), has_token(taps_of(pieces.T, model.width))
    return jnp.zeros(model.scores.shape[0], jnp.int32).at[rows].add(jnp.broadcast_to(voting, rows.shape))


def _rarities(model: SoftVotes, batches: TextBatches) -> np.ndarray:
    """Each score row's inverse frequency, from the first batches. A row in one of 50 texts has about 1."""
    counts, n_texts = np.zeros(model.scores.shape[0]), 0
    for batch in islice(batches.starting_at(0), min(math.ceil(batches.steps_per_epoch), _COUNTED_STEPS)):
        counts += np.asarray(_count_rows(model, batch.pieces))
        n_texts += int(np.count_nonzero(batch.weights))
    return (1 + np.log1p(n_texts / (counts + 1))) / 5


def _usual_width(corpus: Corpus, options: TrainOptions, length: float) -> int:
    """Long n-grams hardly recur under deletion or in a script such as Chinese. Long texts have votes to spare."""
    if options.deletion or corpus.bits_per_token() > _DENSE_BITS:
        return 3
    return 6 if length > _LONG_TEXT else 5


def _scale_for(train_k: float) -> float:
    return 0.3 + 0.65 * train_k


def _descent(rate: float, steps: int, least: float = -math.inf, most: float = math.inf) -> optax.GradientTransformation:
    """RMSProp that keeps its parameters within limits."""

    def clipped(updates: optax.Updates, params: optax.Params | None) -> optax.Updates:
        return jax.tree.map(lambda step, value: jnp.clip(value + step, least, most) - value, updates, params)

    rmsprop = optax.rmsprop(warm_cosine(rate, steps), decay=0.99, eps=1e-24, bias_correction=True)
    return optax.chain(rmsprop, optax.stateless(clipped))


def _scale_limits(options: TrainOptions, length: float) -> tuple[float, float]:
    """A budget that was asked for fixes the scale. Otherwise the texts' length caps it."""
    if options.train_k is not None or options.deletion:
        budget = options.train_k or 0
        # One or two edits are best withstood by votes nearly as hard as for three.
        return (_scale_for(max(budget, math.sqrt(_TRAIN_K * budget))),) * 2
    return _LEAST_SCALE, _scale_for(_TRAIN_K * min(length / _SHORT_TEXT, max(length / TUNED_LENGTH, 1)))


def _objective(corpus: Corpus, length: float, model: SoftVotes, batches: TextBatches) -> Objective:
    counts = np.bincount(corpus.targets, minlength=corpus.n_classes)
    penalty = (
        _PENALTY * min(_LARGE_CLASS / counts.min(), 1) ** 0.5 * length / (TUNED_LENGTH * 4 * model.width * counts.sum())
    )
    return Objective(
        length,
        # A small class is learned by heart, which would give its new texts to the others, so it must win by more.
        handicaps=_HANDICAP * np.log(counts / (counts + _LARGE_CLASS), dtype=np.float32),
        # As in TF-IDF, common n-grams count for little.
        penalties=(penalty / _rarities(model, batches) ** 3).astype(np.float32),
        # In a short text a clipped keyword has few other words to outvote, so hardening costs less.
        price=max(_PRICE / corpus.n_classes, _LEAST_PRICE * min(max(TUNED_LENGTH / length, 1), 4)),
    )


def ngram_recipe(corpus: Corpus, options: TrainOptions) -> Recipe:
    length = float(np.minimum(corpus.lengths * (1 - (options.deletion or 0)), LONGEST_STRETCH).mean())
    width = options.window or _usual_width(corpus, options, length)
    length += width
    least, most = _scale_limits(options, length)
    model = SoftVotes(corpus, width, float(np.clip(_FIRST_SCALE, least, most)))
    batch_size = int(np.clip(_MOST_VOTES_IN_STEP / (length * model.contest.n_channels), 8, _DURATION.batch_size))
    batches = TextBatches(corpus, width, options, _DURATION._replace(batch_size=batch_size))
    speed = (options.learning_rate or _SCORE_RATE) / _SCORE_RATE
    optimizer = optax.partition(
        {
            "scores": _descent(speed * _SCORE_RATE, batches.steps),
            "bands": _descent(speed * _BAND_RATE, batches.steps, -0.5, 0.5),
            "log_scale": _descent(_SCALE_RATE, batches.steps, math.log(least), math.log(most)),
        },
        lambda params: jax.tree.map_with_path(lambda path, _: path[0].key, params),
    )
    return Recipe(model, _objective(corpus, length, model, batches).loss, optimizer, batches, SoftVotes.classifier)
