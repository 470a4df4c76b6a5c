"""Train the default model: a regularised linear classifier, scaled up into its bands.

The scale is the lead, in edits, that counts as one logit. At a small scale no vote is clipped, and the model is as
accurate as a TF-IDF regression but proves little. A larger one hardens the votes, which buys radius and costs accuracy.
"""

import math
from functools import cache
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
from lipjax.text.votes.contests import Duels, contest_of
from lipjax.text.votes.soft_ngrams import SoftVotes
from lipjax.training.recipe import Recipe, warm_cosine

_DENSE_BITS, _SHORT_TEXT, _LONG_TEXT = 7, 150, 700
_MOST_VOTES_IN_STEP, _MOST_WINDOWS_IN_STEP = 2**21, 2**18
_SCORE_RATE, _BAND_RATE, _HEAD_START_RATE = 0.1, 0.05, 0.1
_BAND_PENALTY = 0.01
# Hard votes would give one class its margin by a head start, and offset that by length.
_HEAD_START_PENALTY = 0.1
_COUNTED_STEPS = 200
# A handful of texts cannot show that an n-gram is common.
_FEWEST_COUNTED = 500
# Hard votes are asked for a margin, in logits, and are forgiven more. Both grow with the scale up to a limit.
_MARGIN, _MARGIN_BY_SCALE = 1.0, 0.8
# The power q of the generalised cross-entropy (1 - p^q) / q, which lets go of texts that are far on the wrong side.
_FORGIVENESS, _FORGIVENESS_BY_SCALE = 0.5, 0.6
# Below it a very short text would start so far from its margin that it is let go.
_LEAST_TEMPERATURE = 0.4
_LARGE_CLASS = 3000


class Effort(NamedTuple):
    duration: Duration
    most_entries: int
    """Of a table. Every step updates all of them."""


FULL = Effort(Duration(batch_size=512, epochs=10, most_steps=2500), 3 * 2**22)
BRIEF = Effort(Duration(batch_size=512, epochs=3, most_steps=300, fewest_steps=120), 2**22)


class Setting(NamedTuple):
    scale: float
    penalty: float
    """The regularisation at a scale of 1. It falls as the scale grows, since clipping takes its place."""


class Objective(NamedTuple):
    usual_length: float
    score_penalties: Array
    band_penalty: float
    head_start_penalty: float

    def loss(self, model: SoftVotes, batch: Batch) -> Array:
        voting = batch.counted.T.astype(jnp.float32)[..., None]
        totals, lengths = (batch.sum_by_text(x.sum(axis=0)) for x in (voting * model(batch.pieces), voting))
        edits = model.contest.standings(totals, batch.targets) / (2 * model.width)
        # A long text gathers more noise, so it needs a larger lead to be as sure.
        temperature = jnp.maximum(jnp.sqrt(lengths / self.usual_length), _LEAST_TEMPERATURE)
        scale = model.scale[...]
        margin = jnp.minimum(_MARGIN_BY_SCALE * scale, _MARGIN) * jax.nn.one_hot(batch.targets, edits.shape[1])
        logits = (edits / scale + model.head_start[...][None] - margin) / temperature
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.targets)
        if isinstance(model.contest, Duels):
            power = jnp.minimum(_FORGIVENESS_BY_SCALE * scale, _FORGIVENESS)
            losses = -jnp.expm1(-power * losses) / power
        penalty = (self.score_penalties[:, None] * model.scores[...] ** 2).sum()
        penalty += self.band_penalty * (model.bands[...] ** 2).sum()
        return (
            (losses * batch.weights).sum() + penalty + self.head_start_penalty * (scale * model.head_start[...]).var()
        )


@jax.jit
def _count_rows(model: SoftVotes, batch: Batch) -> Array:
    rows = model.rows(batch.pieces)
    return jnp.zeros(model.scores.shape[0], jnp.int32).at[rows].add(jnp.broadcast_to(batch.counted.T, rows.shape))


def _rarities(model: SoftVotes, batches: TextBatches) -> np.ndarray:
    """Each score row's inverse frequency, from the first batches. A row in one of 50 texts has about 1."""
    counts, n_texts = np.zeros(model.scores.shape[0]), 0
    for batch in islice(batches.starting_at(0), min(math.ceil(batches.steps_per_epoch), _COUNTED_STEPS)):
        counts += np.asarray(_count_rows(model, batch))
        n_texts += int(np.count_nonzero(batch.weights))
    return (1 + np.log1p(max(n_texts, _FEWEST_COUNTED) / (counts + 1))) / 5


def _lengths(corpus: Corpus, options: TrainOptions) -> np.ndarray:
    """As training sees the texts."""
    return np.minimum(corpus.lengths * (1 - (options.deletion or 0)), LONGEST_STRETCH)


def median_length(corpus: Corpus, options: TrainOptions) -> float:
    return float(np.median(_lengths(corpus, options)))


def usual_width(corpus: Corpus, options: TrainOptions) -> int:
    """Long n-grams hardly recur under deletion or in a script such as Chinese. Long texts have votes to spare."""
    if options.deletion or corpus.bits_per_token() > _DENSE_BITS:
        return 3
    return 5 + int(np.searchsorted([_SHORT_TEXT, _LONG_TEXT], median_length(corpus, options)))


@cache
def _optimizer(speed: float, steps: int) -> optax.GradientTransformation:
    """The same object for the same run, so that trials share a compiled step."""

    def descent(rate: float) -> optax.GradientTransformation:
        return optax.rmsprop(warm_cosine(speed * rate, steps), decay=0.99, eps=1e-24, bias_correction=True)

    def within_limits(updates: optax.Updates, params: optax.Params | None) -> optax.Updates:
        return jax.tree.map(lambda step, value: jnp.clip(value + step, -0.5, 0.5) - value, updates, params)

    return optax.partition(
        {
            "scores": descent(_SCORE_RATE),
            "bands": optax.chain(descent(_BAND_RATE), optax.stateless(within_limits)),
            "head_start": descent(_HEAD_START_RATE),
        },
        lambda params: jax.tree.map_with_path(lambda path, _: path[0].key, params),
    )


class NgramTraining:
    """Recipes for one corpus, which differ only in their setting."""

    def __init__(self, corpus: Corpus, options: TrainOptions, width: int, effort: Effort) -> None:
        duration, self._entries = effort
        self._corpus, self._width, self._length = corpus, width, float(_lengths(corpus, options).mean()) + width
        windows = min(_MOST_VOTES_IN_STEP / contest_of(corpus.n_classes).n_channels, _MOST_WINDOWS_IN_STEP)
        batch_size = int(np.clip(windows / self._length, 8, duration.batch_size))
        self._batches = TextBatches(corpus, width, options, duration._replace(batch_size=batch_size), once=True)
        self._optimizer = _optimizer((options.learning_rate or _SCORE_RATE) / _SCORE_RATE, self._batches.steps)
        self._rarities = _rarities(SoftVotes(corpus, width, 1, self._entries), self._batches)

    def recipe(self, setting: Setting, shift: np.ndarray | float = 0) -> Recipe:
        """`shift` is added to the trained head starts."""
        counts = np.bincount(self._corpus.targets)
        # A small class has few rows to outweigh the penalty with, but each weighs more.
        unit = (
            min(_LARGE_CLASS / counts.min(), 1) ** 0.5 * self._length / (TUNED_LENGTH * 4 * self._width * counts.sum())
        )
        penalty = unit * setting.penalty / setting.scale
        # As in TF-IDF, common n-grams count for little.
        by_row = (penalty / self._rarities**3).astype(np.float32)
        # Where one class is the rule and the other the exception, the head start is real.
        others = _BAND_PENALTY * penalty / setting.scale**3, _HEAD_START_PENALTY * self._corpus.evenness() ** 2
        objective = Objective(self._length, jnp.asarray(by_row), *others)
        return Recipe(
            SoftVotes(self._corpus, self._width, setting.scale, self._entries),
            jax.tree_util.Partial(Objective.loss, objective),
            self._optimizer,
            self._batches,
            lambda trained: trained.classifier(shift),
        )
