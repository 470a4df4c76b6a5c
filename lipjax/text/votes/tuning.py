"""Choose the default model's regularisation and hardness by brief trials on held-out rows."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from lipjax.text.corpus import Corpus
from lipjax.text.options import TrainOptions
from lipjax.text.votes.contests import contest_of
from lipjax.text.votes.ngram_training import BRIEF, FULL, NgramTraining, Setting, median_length, usual_width
from lipjax.text.votes.ngrams import NgramVotes
from lipjax.training.recipe import Recipe, Trials
from lipjax.training.split import split_validation

# The usual scale is 1 for texts of this median length, and grows with this power of the length.
_LENGTH_AT_SCALE_1, _SCALE_GROWTH, _SHORTEST = 136, 0.94, 60
_SCALE_WITHOUT_EDITS, _SCALE_PER_EDIT = 0.3, 0.58
# Trials halve and double the usual scale. The votes so many steps from it are the measure of what hardening costs.
_SOFT, _HARDEST, _LEAST_SCALE = -2, 3, 0.1
_PENALTY_OF_TWO_CLASSES, _PENALTY_STEP, _PENALTY_STEPS = 12.0, 4.0, range(-2, 4)
_HELD_SHARE, _FEWEST_HELD, _MOST_HELD = 0.2, 20, 8000
# Windows times channels in one pass of a trial.
_MOST_VOTES = 2**25
# Verified accuracy is averaged over the budgets up to one edit in so many characters, within these limits.
_LENGTH_PER_EDIT, _BUDGETS = 27, (8, 64)
# Up to the usual scale, a point of verified accuracy may raise the loss by so many percent over the soft votes'.
_WORTH_OF_PROOF = 1.3
# Harder votes are tried only while the loss has risen by less than this share, and their proofs are worth less.
_NEXT_TO_NOTHING, _WORTH_OF_MORE = 0.03, 0.3
# Losses below this hardly differ in what they cost.
_NEGLIGIBLE_LOSS = 0.03
# The usual size, in logits, of a class's shift.
_USUAL_SHIFT = 0.5
# The accuracy that shifts must gain to be kept.
_LEAST_GAIN = 0.01


class Trial(NamedTuple):
    """Every class weighs the same, before any weights of the user's."""

    log_loss: float
    verified: float
    shift: list[float]
    """What held-out rows ask to be added to each class's head start, in edits."""


def _calibrated(logits: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """The cross-entropy at the best temperature and shifts, and those shifts. A class without rows takes no part."""
    present, index, counts = np.unique(targets, return_inverse=True, return_counts=True)
    spread = max(float(logits.std()), 1e-6)
    scores, is_target = logits[:, present] / spread, index[:, None] == np.arange(len(present))
    prior = 1 / (2 * _USUAL_SHIFT**2 * len(present) * counts)

    def loss(fit: np.ndarray) -> tuple[float, np.ndarray]:
        logs = special.log_softmax(fit[0] * scores + fit[1:], axis=1)
        errors = weights[:, None] * (np.exp(logs) - is_target)
        slopes = np.r_[(errors * scores).sum(), errors.sum(axis=0) + 2 * prior * fit[1:]]
        return prior @ fit[1:] ** 2 - weights @ logs[is_target], slopes

    limits = [(0.1, 20), *[(None, None)] * len(present)]
    best = optimize.minimize(loss, np.r_[1, 0 * prior], jac=True, bounds=limits)
    shift = np.zeros(logits.shape[1])
    shift[present] = best.x[1:] * spread / best.x[0]
    return float(best.fun), shift


def _judged(network: NgramVotes, held: Corpus, budgets: int) -> Trial:
    counts = np.bincount(held.targets)
    weights = 1 / (counts[held.targets] * np.count_nonzero(counts))
    weights *= held.weights / np.average(held.weights, weights=weights)
    plain = held.certified(network, 1)[0]
    loss, shift = _calibrated(plain, held.targets, weights)
    logits, bounds = held.certified(network.with_bias(shift), budgets)
    was_right, is_right = (scores.argmax(axis=1) == held.targets for scores in (plain, logits))
    shift *= weights @ is_right - weights @ was_right >= _LEAST_GAIN
    verified = weights @ (is_right * (bounds > 0).mean(axis=1))
    return Trial(math.log(loss + _NEGLIGIBLE_LOSS), float(verified), (shift / network.width).tolist())


def _hardness(outcome: Callable[[int], Trial], worth: float, lowest: float) -> float:
    """How many steps above the usual scale the votes can be hardened, and no fewer than `lowest`."""

    def cost(step: int) -> float:
        return outcome(step).log_loss - outcome(_SOFT).log_loss

    def surplus(step: int) -> float:
        return worth * outcome(step).verified - cost(step)

    step = 0
    while surplus(step) < 0:
        step -= 1
    # In a long text where one word decides, even these votes are too hard.
    while lowest + 1 <= step <= _SOFT and cost(step - 1) < cost(step):
        step -= 1
    if step < _SOFT:
        return step
    if step < 0:
        return step + surplus(step) / (surplus(step) - surplus(step + 1))
    while step < _HARDEST and cost(step) <= _NEXT_TO_NOTHING:
        verified = outcome(step + 1).verified
        if verified <= outcome(step).verified or cost(step + 1) > _WORTH_OF_MORE * verified:
            break
        step += 1
    return step


def _least(loss: Callable[[int], float], steps: range) -> float:
    """From step 0 to the nearest minimum, which a parabola places between the steps."""
    step = 0
    for direction in (1, -1):
        while step + direction in steps and loss(step + direction) < loss(step):
            step += direction
    if step - 1 not in steps or step + 1 not in steps:
        return step
    below, above = loss(step - 1) - loss(step), loss(step + 1) - loss(step)
    return step + (below - above) / (2 * (below + above) or 1)


def _split(corpus: Corpus, options: TrainOptions, own: Corpus | None) -> tuple[Corpus, Corpus]:
    """The rows that trials train on, and those that judge them."""
    if own is None:
        kept, held = split_validation(corpus.targets, _HELD_SHARE, options.seed, _MOST_HELD, corpus.families)
        corpus, own = corpus.part(kept), corpus.part(held)
    votes = int(corpus.lengths.sum()) * contest_of(corpus.n_classes).n_channels
    return corpus.sample(_MOST_VOTES / max(votes, 1), options.seed), own.sample(
        _MOST_HELD / max(len(own.targets), 1), 0
    )


def _first_scale(options: TrainOptions, length: float) -> float:
    """A `train_k` of 1 or more never asks for less than the usual."""
    usual = (max(length, _SHORTEST) / _LENGTH_AT_SCALE_1) ** _SCALE_GROWTH
    if options.train_k is None and not options.deletion:
        return usual
    budget = options.train_k or 0
    return max(_SCALE_WITHOUT_EDITS + _SCALE_PER_EDIT * budget, usual * min(budget, 1))


def tuned_recipe(corpus: Corpus, options: TrainOptions, validation: Corpus | None, trials: Trials) -> Recipe:
    width, length = options.window or usual_width(corpus, options), median_length(corpus, options)
    usual = Setting(_first_scale(options, length), _PENALTY_OF_TWO_CLASSES / (corpus.n_classes - 1) ** 1.5)
    final, (kept, held) = NgramTraining(corpus, options, width, FULL), _split(corpus, options, validation)
    # Held-out rows are whole, so they say nothing of a model for texts under deletion.
    if len(held.targets) < _FEWEST_HELD or len(set(held.targets.tolist())) < 2 or options.deletion:
        return final.recipe(usual)
    epochs = options.epochs and min(options.epochs, BRIEF.duration.epochs)
    brief = NgramTraining(kept, replace(options, epochs=epochs), width, BRIEF)
    judge = partial(_judged, held=held, budgets=int(np.clip(length / _LENGTH_PER_EDIT, *_BUDGETS)))

    def moved(harder: float, stricter: float) -> Setting:
        return Setting(usual.scale * 2**harder, usual.penalty * _PENALTY_STEP**stricter)

    @cache
    def outcome(harder: int, stricter: int) -> Trial:
        setting = moved(harder, stricter)
        title = f"Trying hardness {setting.scale:.3g}, regularisation {setting.penalty:.3g}"
        return Trial(*trials(title, brief.recipe(setting), judge))

    # Uneven classes make a filter, which lives on its surest answers. Hardening blunts those first.
    worth = _WORTH_OF_PROOF * math.sqrt(corpus.evenness())
    lowest = math.log2(_LEAST_SCALE / usual.scale)
    harder = _hardness(lambda step: outcome(step, 0), worth, lowest) if options.train_k is None else 0
    tried = math.floor(harder)
    # Clipping regularises hard votes, so the penalty matters only for soft ones.
    stricter = _least(lambda step: outcome(tried, step).log_loss, _PENALTY_STEPS) if harder < 0 else 0
    shift = np.array(outcome(tried, round(stricter)).shift) * 2 ** (harder - tried)
    return final.recipe(moved(harder, stricter), shift)
