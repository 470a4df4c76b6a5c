"""Train a flag: a regression without negative weights, whose stretch and threshold come from held-out rows."""

import math
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array
from scipy.stats import binom

from lipjax.errors import LipjaxError
from lipjax.runtime.primitives import look_up
from lipjax.text.alphabet import PAD, Tokens, offsets_of
from lipjax.text.corpus import Corpus
from lipjax.text.folding import IMITATED, is_separator
from lipjax.text.hashes import table_rows
from lipjax.text.options import TrainOptions
from lipjax.text.votes.flags import LARGEST_VOTE, FlagVotes, as_read, ngram_rows_ending_at
from lipjax.training.recipe import Recipe, Trials, warm_cosine

_LONGEST_NGRAM, _MOST_ROWS = 5, 2**18
# A step. One row in four is flagged, and half of the others are several harmless texts in a row.
_BATCH_SIZE, _FLAGGED_SHARE, _JOINED_SHARE = 128, 0.25, 0.5
_FEWEST_STEPS, _MOST_STEPS, _EPOCHS, _RATE = 300, 1500, 3, 0.02
# The penalty on the squares of the votes, and that on a harmless stretch's score however far it is from the threshold.
# The second keeps harmless texts from adding up to a flag when they are joined.
_PENALTY, _QUIET = 30.0, 0.2
# Training sees a random part of a text that is longer than the second of these.
_ROW_LENGTHS = (32, 512)
# The threshold is learned in units of this many logits, so that it keeps up with the sum of many votes.
_THRESHOLD_UNIT, _FIRST_THRESHOLD = 10.0, 0.4
# Stretches that are tried: for one word, for a phrase, and this share of a flagged text's length, up to a limit.
_WORD, _PHRASE, _SHARE_OF_TEXT, _LONGEST = 10, 32, 0.7, 128
# Folds are judged until they hold so many false positives. One fold with the fewest sets the threshold by itself.
_FOLDS, _ENOUGH_FALSE_POSITIVES, _FEWEST_FALSE_POSITIVES = 5, 100, 30
# The chance that the true rate of false positives is above the one asked for.
_RISK = 0.1
# Trials compare the mean of recall and of verified recall at 1 and 2 edits, with these weights.
_WORTH = (0.9, 0.05, 0.05)
# What reading digits and signs as letters may cost in that.
_CHEAP = 0.005


class FlagSetting(NamedTuple):
    stretch: int
    reads_imitations: bool = False

    @property
    def limits(self) -> np.ndarray:
        """The largest vote of each length of n-gram, in logits. In one word, single letters and pairs say nothing."""
        return np.array((0, 0, 2, 2, 2) if self.stretch <= _PHRASE else (0.4, 0.16, 0.09, 0.04, 0.02), np.float32)


class FlagBatch(NamedTuple):
    rows: Any
    """[lengths, texts, places]: the table rows of the n-grams, and 0 for a repeated one."""
    is_flagged: Any


class FlagBatches:
    def __init__(self, corpus: Corpus, options: TrainOptions, flag: int, reads_as: np.ndarray, length: int) -> None:
        self._corpus, self._seed, self.reads_as, self._length = corpus, options.seed, reads_as, length
        self._size, self.n_rows = options.batch_size or _BATCH_SIZE, table_rows(int(corpus.lengths.sum()), _MOST_ROWS)
        self._shares = [
            np.cumsum(corpus.weights * side, dtype=float) for side in (corpus.targets == [[1 - flag], [flag]])
        ]
        steps = math.ceil((options.epochs or _EPOCHS) * len(corpus.targets) / self._size)
        self.steps = steps if options.epochs else min(max(steps, _FEWEST_STEPS), _MOST_STEPS)

    def starting_at(self, step: int) -> Iterator[FlagBatch]:
        return map(self._batch, range(step, self.steps))

    def _batch(self, step: int) -> FlagBatch:
        rng, corpus, length = np.random.default_rng([self._seed, step]), self._corpus, self._length
        is_flagged = rng.random(self._size) < _FLAGGED_SHARE
        joined = min(math.ceil(length / max(corpus.lengths[:1000].mean(), 1)) + 1, 8)
        counts = np.where(~is_flagged & (rng.random(self._size) < _JOINED_SHARE), joined, 1)
        drawn = rng.random(counts.sum())
        harmless, flagged = (np.searchsorted(shares, drawn * shares[-1], "right") for shares in self._shares)
        texts = np.where(np.repeat(is_flagged, counts), flagged, harmless)
        taken = np.minimum(corpus.lengths[texts], length * 3 // 2)
        tokens = corpus.file.read(corpus.starts[texts] + rng.integers(corpus.lengths[texts] - taken + 1), taken)
        tokens = as_read(Tokens(tokens.flat, tokens.offsets[offsets_of(counts)]), self.reads_as)
        places = np.where(
            np.arange(length) < tokens.lengths[:, None], tokens.offsets[:-1, None] + np.arange(length), -1
        )
        rows = np.stack(
            [np.append(x, np.uint32(0))[places] for x in ngram_rows_ending_at(tokens, _LONGEST_NGRAM, self.n_rows)]
        )
        keys = np.sort(rows << 10 | np.arange(length, dtype=np.uint32))
        *lanes, later = np.nonzero((keys[..., 1:] >> 10 == keys[..., :-1] >> 10) & (keys[..., 1:] >= 1024))
        rows[*lanes, keys[*lanes, later + 1] & 1023] = 0
        return FlagBatch(rows.astype(np.int32), is_flagged)


class SoftFlag(nnx.Module):
    def __init__(self, n_rows: int, limits: np.ndarray) -> None:
        self.shares = nnx.Param(jnp.zeros((_LONGEST_NGRAM, n_rows), jnp.float32))
        """Of each length's limit."""
        self.threshold = nnx.Param(jnp.float32(_FIRST_THRESHOLD))
        self.limits = nnx.Variable(jnp.asarray(limits))

    def classifier(self, reads_as: np.ndarray, stretch: int, flag: int) -> FlagVotes:
        limits = np.asarray(self.limits[...])
        steps = LARGEST_VOTE / limits.max()
        tables = np.rint(np.asarray(self.shares[...]) * limits[:, None] * steps).astype(np.uint8)
        threshold = max(round(float(self.threshold[...]) * _THRESHOLD_UNIT * steps), 0)
        return FlagVotes(tables * (np.arange(tables.shape[1]) > 0), reads_as, stretch, threshold, flag)


def _loss(stretch: Array, penalties: Array, flag: SoftFlag, batch: FlagBatch) -> Array:
    table = flag.shares[...] * flag.limits[...][:, None]
    votes = jnp.where(batch.rows > 0, jax.vmap(look_up)(table, batch.rows), 0).sum(axis=0)
    places = jnp.arange(votes.shape[1])
    is_inside = (places[:, None] >= places[None]) & (places[:, None] < places[None] + stretch)
    logits = (votes @ is_inside.astype(jnp.float32)).max(axis=1) - _THRESHOLD_UNIT * flag.threshold[...]
    losses = optax.sigmoid_binary_cross_entropy(logits, batch.is_flagged.astype(jnp.float32))
    losses += _QUIET * jnp.where(batch.is_flagged, 0, votes.mean(axis=1) * stretch)
    return losses.mean() + (penalties * table**2).sum()


@optax.stateless
def _within_limits(updates: Any, params: Any) -> optax.Updates:
    def limited(step: Array, value: Array) -> Array:
        return jnp.clip(value + step, 0, 1) - value if step.ndim else step

    return jax.tree.map(limited, updates, params)


@cache
def _optimizer(rate: float, steps: int) -> optax.GradientTransformation:
    """The same object for the same run, so that trials share a compiled step."""
    descent = optax.rmsprop(warm_cosine(rate, steps), decay=0.99, eps=1e-24, bias_correction=True)
    return optax.chain(descent, _within_limits)


def _reading(corpus: Corpus, reads_imitations: bool) -> np.ndarray:
    """Separators and unknown characters are not read."""
    alphabet = corpus.alphabet.as_characters()
    names = [spelling[0] for spelling in alphabet.spellings]
    reads_as = np.array([PAD, *(PAD if is_separator(name) else t for t, name in enumerate(names, 1)), PAD], np.uint16)
    for sign, letter in IMITATED.items() if reads_imitations else ():
        if {sign, letter} <= set(names):
            reads_as[names.index(sign) + 1] = names.index(letter) + 1
    return reads_as


def _threshold(harmless: np.ndarray, rate: float) -> float:
    """The least lead that so few of these pass that their true share is very likely within the rate."""
    return float(np.sort(harmless)[::-1][max(int(binom.ppf(_RISK, len(harmless), rate)) - 1, 0)])


def _judged(network: FlagVotes, held: Corpus) -> list[list[float]]:
    """Each row's lead for the flag, and what is left of it after 1 and after 2 edits, whatever the threshold."""
    (flag,) = network.threat.flags
    lifted = network.with_bias(np.eye(2)[flag] * (lift := math.ceil(network.threshold / LARGEST_VOTE) + 1))
    logits, bounds = held.certified(lifted, 2)
    return (np.c_[logits[:, flag] - logits[:, 1 - flag], bounds] - lift).tolist()


def _with_threshold(network: FlagVotes, lead: float) -> FlagVotes:
    settings, arrays = network.to_stored()
    threshold = max(network.threshold + math.ceil(lead * (LARGEST_VOTE + 1)), 0)
    return FlagVotes.from_stored(settings | {"threshold": threshold}, arrays, len(arrays["reads_as"]))


def _folds(corpus: Corpus, flag: int, rate: float, seed: int) -> list[tuple[Corpus, Corpus]]:
    """Each class is dealt evenly, and rows of one family stay together as far as that allows."""
    turns = np.random.default_rng(seed).permutation(len(corpus.targets))
    turns = turns if corpus.families is None else turns[corpus.families % len(turns)]
    fold = np.zeros(len(turns), int)
    for rows in map(np.flatnonzero, corpus.targets == [[0], [1]]):
        fold[rows[np.argsort(turns[rows], kind="stable")]] = np.arange(len(rows)) * _FOLDS // len(rows)
    count = min(math.ceil(_FOLDS * _ENOUGH_FALSE_POSITIVES / (rate * (corpus.targets != flag).sum())), _FOLDS)
    return [
        (corpus.part(np.flatnonzero(fold != one)), corpus.part(np.flatnonzero(fold == one))) for one in range(count)
    ]


def _without_judges(corpus: Corpus, fold: Corpus, flag: int, rate: float) -> tuple[Corpus, Corpus | None]:
    """Where a fold's harmless rows are enough to set the rate, the final model is kept from them."""
    judges = fold.part(np.flatnonzero(fold.targets != flag))
    if len(judges.targets) * rate < _FEWEST_FALSE_POSITIVES:
        return corpus, None
    return corpus.part(np.flatnonzero(~np.isin(corpus.starts, judges.starts) | (corpus.targets == flag))), judges


def flag_recipe(corpus: Corpus, options: TrainOptions, validation: Corpus | None, trials: Trials) -> Recipe:
    """`options.flag` is the index of the flagged class."""
    flag, rate = int(options.flags[0]), options.false_positives or 0.01
    harmless, flagged = np.bincount((validation or corpus).targets == flag, minlength=2)
    if harmless < (needed := math.ceil(1 / rate)) or flagged < 2:
        raise LipjaxError(
            f"setting {100 * rate:g} % false positives takes {needed:,} rows without the flag and 2 with it, but the "
            f"{'validation' if validation else 'training'} rows have {harmless:,} and {flagged:,}; add rows"
            + ", or raise --false-positives"
            * bool(flagged > 1)
        )
    lengths = corpus.lengths[corpus.targets == flag] * 0.8  # Without separators.
    length = int(np.clip(np.quantile(lengths, 0.95), *_ROW_LENGTHS))
    splits = [(corpus, validation)] if validation else _folds(corpus, flag, rate, options.seed)
    is_flagged = np.concatenate([held.targets == flag for _, held in splits])

    def recipe(rows: Corpus, setting: FlagSetting) -> Recipe:
        batches = FlagBatches(rows, options, flag, _reading(corpus, setting.reads_imitations), length)
        seen = np.concatenate([batch.rows for batch in islice(batches.starting_at(0), 20)], axis=1)
        counts = np.stack([np.bincount(own.ravel(), minlength=batches.n_rows) for own in seen])
        # As in TF-IDF, common n-grams count for little.
        rarities = (1 + np.log1p(seen.shape[1] / (counts + 0.1))) / 5
        penalties = jnp.asarray(_PENALTY / len(rows.targets) / rarities**3, jnp.float32)
        return Recipe(
            SoftFlag(batches.n_rows, setting.limits),
            jax.tree_util.Partial(_loss, jnp.int32(setting.stretch), penalties),
            _optimizer(options.learning_rate or _RATE, batches.steps),
            batches,
            lambda trained: trained.classifier(batches.reads_as, setting.stretch, flag),
            _within_limits,
        )

    @cache
    def leads(setting: FlagSetting) -> np.ndarray:
        title = f"Trying stretch {setting.stretch}" + ", digits as letters" * setting.reads_imitations
        return np.concatenate(
            [
                trials(f"{title} ({number} of {len(splits)})", recipe(kept, setting), partial(_judged, held=held))
                for number, (kept, held) in enumerate(splits, 1)
            ]
        )

    def worth(setting: FlagSetting) -> float:
        """Around the rate too, since few rows decide the threshold at any one."""
        found = leads(setting)
        thresholds = np.quantile(found[~is_flagged, 0], 1 - np.minimum(rate * np.geomspace(0.5, 2, 9), 1))
        return float((found[is_flagged, :, None] > thresholds).mean(axis=(0, 2)) @ _WORTH)

    whole = int(np.clip(_SHARE_OF_TEXT * np.median(lengths), _PHRASE + 12, _LONGEST))
    best = max(map(FlagSetting, (whole, _PHRASE, _WORD)), key=worth)
    best = other if worth(other := best._replace(reads_imitations=True)) >= worth(best) - _CHEAP else best
    kept, judges = (corpus, validation) if validation else _without_judges(corpus, splits[0][1], flag, rate)
    final, of_folds = recipe(kept, best), _threshold(leads(best)[~is_flagged, 0], rate)

    def finish(trained: SoftFlag) -> FlagVotes:
        network, rows = final.finish(trained), judges or corpus
        own = _threshold(np.array(_judged(network, rows))[rows.targets != flag, 0], rate)
        # The rows that it was trained on flatter it, so they can only raise what the folds have found.
        return _with_threshold(network, own if judges else max(own, of_folds))

    return final._replace(finish=finish)
