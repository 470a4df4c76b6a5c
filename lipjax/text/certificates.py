"""The methods of `certify` for texts."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lipjax.data.values import as_column, as_texts
from lipjax.errors import LipjaxError, require_range
from lipjax.runtime.schedule import map_in_parts
from lipjax.store.jobs import Job, predicted, require_finite, require_options
from lipjax.store.model import Model
from lipjax.text.baselines.brute_force import brute_force
from lipjax.text.baselines.ibp import interval_margin
from lipjax.text.baselines.rs_del import Smoothing, smooth
from lipjax.text.classifiers import (
    SEARCH_STEP,
    Classifier,
    OwnModel,
    handicapped,
    is_own,
    map_texts,
    scores_of,
    threat_of,
)
from lipjax.text.edits import Finding, PlainText, search_plainly
from lipjax.text.exact.search import TextSearch
from lipjax.text.exact.words import WordSearch
from lipjax.text.hashed_words import Spelling
from lipjax.text.result import Result, from_bounds, from_findings, proved_radius
from lipjax.text.threats import UNITS

MAX_K = 1000
DEFAULT_MAX_K = 8
_MOST_WORK = 1e15


def _one_pass(model: OwnModel, texts: list[str], max_k: int) -> tuple[np.ndarray, np.ndarray]:
    parts = model.map_tokens(lambda tokens: model.network.batch_bounds(tokens, max_k), texts, max_k)
    logits, bounds = (np.concatenate(column) for column in zip(*parts, strict=True))
    return require_finite(logits), bounds


def _allowances(model: OwnModel, texts: list[str], max_k: int) -> np.ndarray:
    return np.concatenate(model.map_tokens(lambda tokens: model.network.local_allowance(tokens, max_k), texts, max_k))


def _standings(model: OwnModel, text: str, logits: np.ndarray) -> tuple[int, np.ndarray]:
    """The predicted class, and the scores to which a search adds its windows'."""
    return int(logits.argmax()), model.network.standings(model.alphabet.encode([text]), logits[None])[0]


def _room(model: OwnModel, max_k: int) -> int:
    """The blanks at either end of a text that leave room for any edits beyond it."""
    return max_k * (model.network.width - 1)


def _lipschitz(model: OwnModel, texts: list[str], max_k: int, handicap: Any) -> Iterator[Result]:
    logits, bounds = _one_pass(model, texts, max_k)
    bounds -= handicap
    yield from_bounds("lipschitz", logits, bounds)


def _is_open(logits: np.ndarray, bounds: np.ndarray, handicap: float) -> np.ndarray:
    """The rows of which a search could prove more."""
    return ~(bounds > 0).all(axis=1) & ((predicted(logits)["margin"] > handicap) | (handicap == 0))


def _exact(
    model: OwnModel, texts: list[str], max_k: int, handicap: float, *, work_limit: float = 1e8
) -> Iterator[Result]:
    logits, bounds = _one_pass(model, texts, max_k)
    is_open = _is_open(logits, bounds := bounds - handicap, handicap)
    allowances = _allowances(model, texts, max_k)
    alphabet, scores = model.characters, scores_of(model)
    local = model.network.locality(alphabet.typeable)

    def decide(row: int) -> Finding:
        if not is_open[row]:
            return Finding(bounds[row])
        leader, standings = _standings(model, texts[row], logits[row])
        start = leader, standings - handicap * (np.arange(len(standings)) == leader), bounds[row], allowances[row]

        def search(plain: str) -> Finding:
            return TextSearch(local, alphabet, handicapped(scores, leader, handicap), plain, *start).run(work_limit)

        return search_plainly(search, texts[row], alphabet, _room(model, max_k))

    for part, findings in map_texts(model, decide, len(texts)):
        yield from_findings("exact", max_k, texts[part], logits[part], findings)


def _exact_words(
    model: OwnModel, texts: list[str], max_k: int, handicap: float, *, work_limit: float = 1e8
) -> Iterator[Result]:
    logits, bounds = _one_pass(model, texts, max_k)
    is_open = _is_open(logits, bounds := bounds - handicap, handicap)
    search = WordSearch(model.network, model.alphabet, scores_of(model), handicap).decide

    def decide(row: int) -> Finding:
        return search(texts[row], logits[row], bounds[row], work_limit) if is_open[row] else Finding(bounds[row])

    for part, findings in map_texts(model, decide, len(texts)):
        yield from_findings("exact", max_k, texts[part], logits[part], findings)


def _brute_force(
    model: OwnModel, texts: list[str], max_k: int, handicap: float, *, work_limit: float = 1e10
) -> Iterator[Result]:
    logits, alphabet = model.logits(texts), model.characters
    search = partial(brute_force, model.logits, characters=alphabet.keyboard, max_k=max_k, work_limit=work_limit)

    def decide(row: int) -> Finding:
        own = partial(search, leader=int(logits[row].argmax()))
        found = search_plainly(own, texts[row], alphabet, _room(model, max_k))
        return found._replace(margin_bound=found.margin_bound - handicap)

    # The forward passes use the threads themselves.
    for part, findings in map_in_parts(decide, len(texts), threaded=False):
        yield from_findings("brute-force", max_k, texts[part], logits[part], findings)


def _ibp(model: OwnModel, texts: list[str], max_k: int, handicap: float) -> Iterator[Result]:
    if max_k > 1:
        raise LipjaxError("ibp proves only k = 1, because its box is built from single edits; use exact for more")
    logits, alphabet = model.logits(texts), model.characters
    local = model.network.locality(alphabet.typeable)

    def margin(row: int) -> float:
        tokens = alphabet.tokens_of(PlainText(texts[row], alphabet, _room(model, 1)).text)
        return interval_margin(local, tokens, *_standings(model, texts[row], logits[row]))

    allowances = _allowances(model, texts, 1)
    for part, margins in map_texts(model, margin, len(texts)):
        bounds = np.reshape(margins, (-1, 1)) - allowances[part] - handicap
        yield from_bounds("ibp", logits[part], np.where(np.isfinite(bounds), bounds, -np.inf))


def _rs_del(
    classifier: Classifier, texts: list[str], max_k: int, _handicap: float, *, smoothing: Smoothing, unit: str
) -> Iterator[Result]:
    scores, confidence = scores_of(classifier), smoothing.confidence
    own = scores(texts).argmax(axis=1)

    def smoothed(row: int) -> tuple[int, float, np.ndarray]:
        if unit == "character":
            return smooth(scores, texts[row], smoothing, max_k)
        spelling = Spelling(words := texts[row].split())
        return smooth(
            lambda coded: scores(list(map(spelling.decoded, coded))),
            spelling.coded(words),
            smoothing,
            max_k,
            texts[row],
        )

    for part, rows in map_texts(classifier, smoothed, len(texts)):
        prediction, margin = np.array([row[0] for row in rows], int), np.array([row[1] for row in rows], float)
        bounds = np.reshape([row[2] for row in rows], (-1, max_k))
        none: list[Any] = [None] * len(rows)
        yield Result(
            "rs-del", max_k, prediction, margin, bounds, proved_radius(bounds), none, none[:], confidence, own[part]
        )


class Method(NamedTuple):
    run: Callable[..., Iterator[Result]]
    default_max_k: int
    options: Collection[str] = ()


METHODS = {
    "lipschitz": Method(_lipschitz, DEFAULT_MAX_K),
    "exact": Method(_exact, DEFAULT_MAX_K, ["work_limit"]),
    "ibp": Method(_ibp, 1),
    "brute-force": Method(_brute_force, 1, ["work_limit"]),
    "rs-del": Method(_rs_del, DEFAULT_MAX_K, Smoothing.__dataclass_fields__),
}
WORD_METHODS = {
    "lipschitz": METHODS["lipschitz"],
    "exact": METHODS["exact"]._replace(run=_exact_words),
    "rs-del": METHODS["rs-del"],
}


def certify_job(model: Classifier, chosen: Mapping[str, Any], handicap: Any = 0.0) -> Job:
    """The bounds are of the margin less the `handicap`, which is what a guard's advisor can take from it."""
    options = dict(chosen)
    method, max_k = options.pop("method", "lipschitz"), options.pop("max_k", None)
    if method not in METHODS:
        raise LipjaxError(f"unknown method {method!r}; choose one of {', '.join(METHODS)}")
    threat = threat_of(model)
    if threat.unit == "word" and method not in WORD_METHODS:
        raise LipjaxError(f"{method} has no proof for word edits; choose one of {', '.join(WORD_METHODS)}")
    if threat.flags and method in ("exact", "ibp"):
        raise LipjaxError(f"{method} has no proof for a flag; choose lipschitz or brute-force")
    if method == "rs-del" and isinstance(model, Model) and model.class_table.is_multi_label:
        raise LipjaxError("rs-del holds for one decision, not for several labels; choose another method")
    if (unit := options.pop("unit", threat.unit)) not in (UNITS if method == "rs-del" else [threat.unit]):
        raise LipjaxError(f"{method} cannot count edits of the unit {unit!r}; train the model with that --unit")
    run, default_max_k, known = (WORD_METHODS if threat.unit == "word" else METHODS)[method]
    require_range("max_k", budget := default_max_k if max_k is None else max_k, 1, MAX_K)
    require_options(f"the method {method}", known, options)
    require_range("work_limit", options.get("work_limit", 0), 0, _MOST_WORK)
    if method == "rs-del":
        trained_with = model.provenance.get("options", {}) if isinstance(model, Model) else {}
        smoothing = Smoothing(
            options.pop("deletion", float(trained_with.get("deletion", Smoothing.deletion))), **options
        )
        options, level = {"smoothing": smoothing, "unit": unit}, f"{100 * smoothing.confidence:.10g} % confidence"
        claim = f"These are not proofs: each radius is of the smoothed classifier and holds with {level}."
    elif is_own(model):
        claim = threat.claim(model.class_table.names, bool(model.alphabet.blank))
    else:
        raise LipjaxError(f"{method} needs a model from lipjax.load or lipjax.train; yours can be its --advisor")
    checked, step = (as_column, None) if method == "lipschitz" else (as_texts, SEARCH_STEP)
    budgets = tuple(range(1, budget + 1))
    return Job(lambda texts: run(model, checked(texts), len(budgets), handicap, **options), budgets, claim, step)
