"""Train the default model: a regularised linear classifier, scaled up into its bands.

The scale is the lead, in edits, that counts as one logit. At a small scale no vote is clipped, and the model is as
accurate as a TF-IDF regression but proves little. A larger one hardens the votes, which buys radius and costs accuracy.
"""

import math
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from lipjax.text.batches import LONGEST_STRETCH, Duration, TextBatch, TextBatches
from lipjax.text.corpus import TUNED_LENGTH, Corpus
from lipjax.text.options import TrainOptions
from lipjax.text.votes.contests import Duels, contest_of
from lipjax.text.votes.soft_ngrams import MOST_ENTRIES, SoftPairs, SoftTables
from lipjax.training.recipe import Recipe, warm_cosine

# The window. A script with more bits than this in a character, such as Chinese, gets a short one. Others get one more
# character from each of these median lengths on.
_DENSE_BITS, _SHORT_TEXT, _LONG_TEXT = 7, 150, 700
# What a word counts as, in characters, wherever a setting depends on the length of the texts.
_WORD_LENGTH = 6

# A step. Its batch shrinks until it has no more windows than this, and no more windows times channels.
_MOST_WINDOWS_IN_STEP, _MOST_VOTES_IN_STEP = 2**18, 2**21
# The peak learning rates of the three kinds of parameter.
_SCORE_RATE, _BAND_RATE, _HEAD_START_RATE = 0.1, 0.05, 0.1
# That of the scores of words. The other two keep their ratios to it.
_WORD_RATE = 0.06

# The loss. The target must win by a margin, in logits, which grows with the scale by a slope up to a most.
_MARGIN = {"character": (0.8, 1.0), "word": (2.0, 2.0)}
# It is the generalised cross-entropy (1 - p^q) / q, which lets go of texts that are far on the wrong side. Its power q
# grows in the same way.
_FORGIVENESS = {"character": (0.6, 0.5), "word": (0.6, 0.35)}
# Logits are divided by the root of a text's length over the usual one, but by no less than this. Otherwise a very short
# text would start so far from its margin that it is let go.
_LEAST_TEMPERATURE = 0.4

# The penalties. That on the squares of the bands' centres is this share of that on the scores.
_BAND_PENALTY = 0.01
# That on the variance of the head starts. Hard votes would give one class its margin by one, and offset that by length.
_HEAD_START_PENALTY = 0.1
# Where the smallest class has more rows than this, the penalty falls with the root of their number.
_LARGE_CLASS = 3000
# A score's penalty depends on how common its n-gram is, which is counted in this many batches.
_COUNTED_STEPS = 200
# Fewer texts than this are counted as if they were so many, since a handful cannot show that an n-gram is common.
_FEWEST_COUNTED = 500
# An n-gram's rarity is 1 + log(texts / occurrences) over this, which gives about 1 to one in 50 texts.
_USUAL_RARITY = 5


class Effort(NamedTuple):
    duration: Duration
    most_entries: int
    """Of a table. Every step updates all of them."""


FULL = Effort(Duration(batch_size=512, epochs=10, most_steps=2500), MOST_ENTRIES)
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

    def loss(self, model: SoftTables, batch: TextBatch) -> Array:
        voting = batch.counted.T.astype(jnp.float32)[..., None]
        totals, lengths = (batch.sum_by_text(x.sum(axis=0)) for x in (voting * model.votes(batch.pieces), voting))
        edits = model.contest.standings(totals, batch.targets) / (2 * model.width)
        # A long text gathers more noise, so it needs a larger lead to be as sure.
        temperature = jnp.maximum(jnp.sqrt(lengths / self.usual_length), _LEAST_TEMPERATURE)
        scale, unit = model.scale[...], model.family.threat.unit
        margin, power = (jnp.minimum(slope * scale, most) for slope, most in (_MARGIN[unit], _FORGIVENESS[unit]))
        margin = margin * jax.nn.one_hot(batch.targets, edits.shape[1])
        logits = (edits / scale + model.head_start[...][None] - margin) / temperature
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.targets)
        if isinstance(model.contest, Duels):
            losses = -jnp.expm1(-power * losses) / power
        penalty = (self.score_penalties[:, None] * model.scores[...] ** 2).sum()
        penalty += self.band_penalty * (model.bands[...] ** 2).sum()
        return (
            (losses * batch.weights).sum() + penalty + self.head_start_penalty * (scale * model.head_start[...]).var()
        )


@jax.jit
def _count_rows(model: SoftTables, batch: TextBatch) -> Array:
    rows = model.rows(batch.pieces)
    return jnp.zeros(model.scores.shape[0], jnp.int32).at[rows].add(jnp.broadcast_to(batch.counted.T, rows.shape))


def _rarities(model: SoftTables, batches: TextBatches) -> np.ndarray:
    """Each score row's inverse frequency, from the first batches."""
    counts, n_texts = np.zeros(model.scores.shape[0]), 0
    for batch in islice(batches.starting_at(0), min(math.ceil(batches.steps_per_epoch), _COUNTED_STEPS)):
        counts += np.asarray(_count_rows(model, batch))
        n_texts += int(np.count_nonzero(batch.weights))
    return (1 + np.log1p(max(n_texts, _FEWEST_COUNTED) / (counts + 1))) / _USUAL_RARITY


def _lengths(corpus: Corpus, options: TrainOptions) -> np.ndarray:
    """As training sees the texts."""
    return np.minimum(corpus.lengths * (1 - (options.deletion or 0)), LONGEST_STRETCH)


def median_length(corpus: Corpus, options: TrainOptions) -> float:
    """In characters."""
    return float(np.median(_lengths(corpus, options))) * (_WORD_LENGTH if options.unit == "word" else 1)


def usual_width(corpus: Corpus, options: TrainOptions) -> int:
    """Long n-grams hardly recur under deletion or in a script such as Chinese. Long texts have votes to spare."""
    if options.unit == "word":
        return 2
    if options.deletion or corpus.bits_per_token() > _DENSE_BITS:
        return 3
    return 5 + int(np.searchsorted([_SHORT_TEXT, _LONG_TEXT], median_length(corpus, options)))


@optax.stateless
def _band_limits(updates: Any, params: Any) -> optax.Updates:
    def limited(path: Any, step: Array, value: Array) -> Array:
        return jnp.clip(value + step, -0.5, 0.5) - value if path[0].key == "bands" else step

    return jax.tree.map_with_path(limited, updates, params)


@cache
def _optimizer(speed: float, steps: int) -> optax.GradientTransformation:
    """The same object for the same run, so that trials share a compiled step."""

    def descent(rate: float) -> optax.GradientTransformation:
        return optax.rmsprop(warm_cosine(speed * rate, steps), decay=0.99, eps=1e-24, bias_correction=True)

    rates = {"scores": _SCORE_RATE, "bands": _BAND_RATE, "head_start": _HEAD_START_RATE}
    descents = {name: descent(rate) for name, rate in rates.items()}
    return optax.chain(
        optax.partition(descents, partial(jax.tree.map_with_path, lambda at, _: at[0].key)), _band_limits
    )


class NgramTraining:
    """Recipes for one corpus, which differ only in their setting."""

    def __init__(self, corpus: Corpus, options: TrainOptions, width: int, effort: Effort) -> None:
        duration, entries = effort
        sizes = int(corpus.lengths.sum()), corpus.n_classes, width
        self._tables = partial(
            SoftPairs if options.unit == "word" else SoftTables, *sizes, most_entries=entries // corpus.n_labels
        )
        self._corpus, self._width, self._length = corpus, width, float(_lengths(corpus, options).mean()) + width
        windows = min(_MOST_VOTES_IN_STEP / contest_of(corpus.n_classes).n_channels, _MOST_WINDOWS_IN_STEP)
        batch_size = int(np.clip(windows / self._length, 8, duration.batch_size))
        self._batches = TextBatches(corpus, width, options, duration._replace(batch_size=batch_size), once=True)
        rate = options.learning_rate or (_WORD_RATE if options.unit == "word" else _SCORE_RATE)
        self._optimizer = _optimizer(rate / _SCORE_RATE, self._batches.steps)
        self._rarities = _rarities(self._tables(1), self._batches)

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
            self._tables(setting.scale),
            jax.tree_util.Partial(Objective.loss, objective),
            self._optimizer,
            self._batches,
            lambda trained: trained.classifier(shift),
            _band_limits,
        )
