"""`certify` and its methods."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lipjax.api.classifiers import Classifier, map_texts, require_model, scores_of
from lipjax.api.inputs import as_column, as_texts
from lipjax.api.model import Model, require_finite
from lipjax.api.result import Result, from_bounds, from_findings, joined, proved_radius
from lipjax.api.text_model import TextModel
from lipjax.errors import LipjaxError, require_range
from lipjax.runtime.schedule import map_in_parts
from lipjax.text.baselines.brute_force import brute_force
from lipjax.text.baselines.ibp import interval_margin
from lipjax.text.baselines.rs_del import Smoothing, smooth
from lipjax.text.edits import Finding, PlainText, search_plainly
from lipjax.text.exact.search import TextSearch

MAX_K = 1000
DEFAULT_MAX_K = 8
_MOST_WORK = 1e15


def _one_pass(model: TextModel, texts: list[str], max_k: int) -> tuple[np.ndarray, np.ndarray]:
    parts = model.map_tokens(lambda tokens: model.network.batch_bounds(tokens, max_k), texts, max_k)
    logits, bounds = (np.concatenate(column) for column in zip(*parts, strict=True))
    return require_finite(logits), bounds


def _allowances(model: TextModel, texts: list[str], max_k: int) -> np.ndarray:
    return np.concatenate(model.map_tokens(lambda tokens: model.network.local_allowance(tokens, max_k), texts, max_k))


def _standings(model: TextModel, text: str, logits: np.ndarray) -> tuple[int, np.ndarray]:
    """The predicted class, and the scores to which a search adds its windows'."""
    return int(logits.argmax()), model.network.standings(model.alphabet.encode([text]), logits[None])[0]


def _room(model: TextModel, max_k: int) -> int:
    """The blanks at either end of a text that leave room for any edits beyond it."""
    return max_k * (model.network.width - 1)


def _lipschitz(model: TextModel, texts: list[str], max_k: int) -> Iterator[Result]:
    yield from_bounds("lipschitz", *_one_pass(model, texts, max_k))


def _exact(model: TextModel, texts: list[str], max_k: int, *, work_limit: float = 1e8) -> Iterator[Result]:
    require_range("work_limit", work_limit, 0, _MOST_WORK)
    logits, bounds = _one_pass(model, texts, max_k)
    allowances = _allowances(model, texts, max_k)
    alphabet, scores = model.characters, scores_of(model)
    local = model.network.locality(alphabet.typeable)

    def decide(row: int) -> Finding:
        if (bounds[row] > 0).all():
            return Finding(bounds[row])
        start = _standings(model, texts[row], logits[row])

        def search(plain: str) -> Finding:
            return TextSearch(local, alphabet, scores, plain, *start, bounds[row], allowances[row]).run(work_limit)

        return search_plainly(search, texts[row], alphabet, _room(model, max_k))

    for part, findings in map_texts(model, decide, len(texts)):
        yield from_findings("exact", max_k, texts[part], logits[part], findings)


def _brute_force(model: TextModel, texts: list[str], max_k: int, *, work_limit: float = 1e10) -> Iterator[Result]:
    require_range("work_limit", work_limit, 0, _MOST_WORK)
    logits, alphabet = model.logits(texts), model.characters
    search = partial(brute_force, model.logits, characters=alphabet.keyboard, max_k=max_k, work_limit=work_limit)

    def decide(row: int) -> Finding:
        return search_plainly(
            partial(search, leader=int(logits[row].argmax())), texts[row], alphabet, _room(model, max_k)
        )

    # The forward passes use the threads themselves.
    for part, findings in map_in_parts(decide, len(texts), threaded=False):
        yield from_findings("brute-force", max_k, texts[part], logits[part], findings)


def _ibp(model: TextModel, texts: list[str], max_k: int) -> Iterator[Result]:
    if max_k > 1:
        raise LipjaxError("ibp proves only k = 1, because its box is built from single edits; use exact for more")
    logits, alphabet = model.logits(texts), model.characters
    local = model.network.locality(alphabet.typeable)

    def margin(row: int) -> float:
        tokens = alphabet.tokens_of(PlainText(texts[row], alphabet, _room(model, 1)).text)
        return interval_margin(local, tokens, *_standings(model, texts[row], logits[row]))

    allowances = _allowances(model, texts, 1)
    for part, margins in map_texts(model, margin, len(texts)):
        bounds = np.reshape(margins, (-1, 1)) - allowances[part]
        yield from_bounds("ibp", logits[part], np.where(np.isfinite(bounds), bounds, -np.inf))


def _rs_del(
    classifier: Classifier,
    texts: list[str],
    max_k: int,
    *,
    deletion: float | None = None,
    samples: int = Smoothing.samples,
    confidence: float = Smoothing.confidence,
    seed: int = Smoothing.seed,
    formula: str = Smoothing.formula,
) -> Iterator[Result]:
    if deletion is None:
        trained_with = classifier.provenance.get("options", {}) if isinstance(classifier, TextModel) else {}
        deletion = float(trained_with.get("deletion", Smoothing.deletion))
    smoothing, scores = Smoothing(deletion, samples, confidence, seed, formula), scores_of(classifier)
    own = scores(texts).argmax(axis=1)
    for part, rows in map_texts(classifier, lambda row: smooth(scores, texts[row], smoothing, max_k), len(texts)):
        prediction, margin = np.array([row[0] for row in rows], int), np.array([row[1] for row in rows], float)
        bounds = np.reshape([row[2] for row in rows], (-1, max_k))
        none: list[Any] = [None] * len(rows)
        yield Result(
            "rs-del", max_k, prediction, margin, bounds, proved_radius(bounds), none, none[:], confidence, own[part]
        )


class Method(NamedTuple):
    run: Callable[..., Iterator[Result]]
    default_max_k: int
    finds_witnesses: bool = False


METHODS = {
    "lipschitz": Method(_lipschitz, DEFAULT_MAX_K),
    "exact": Method(_exact, DEFAULT_MAX_K, finds_witnesses=True),
    "ibp": Method(_ibp, 1),
    "brute-force": Method(_brute_force, 1, finds_witnesses=True),
    "rs-del": Method(_rs_del, DEFAULT_MAX_K),
}


def choose_budget(method: str, max_k: int | None) -> int:
    if method not in METHODS:
        raise LipjaxError(f"unknown method {method!r}; choose one of {', '.join(METHODS)}")
    max_k = METHODS[method].default_max_k if max_k is None else max_k
    require_range("max_k", max_k, 1, MAX_K)
    return int(max_k)


def require_options(subject: str, function: Callable[..., Any], options: dict[str, Any]) -> None:
    if options and (stray := set(options) - set(inspect.getfullargspec(function).kwonlyargs)):
        raise LipjaxError(f"{subject} has no option {min(stray)}; omit it or choose another method")


def is_speech(model: object) -> bool:
    return isinstance(model, Model) and not isinstance(model, TextModel)


def certify(model: Any, inputs: Any, max_k: int | None = None, method: str | None = None, **options: Any) -> Any:
    """Prove for each text how many character edits, up to `max_k`, cannot change its prediction: a `Result`.

    For a speech model, prove for each clip that no noise up to `epsilon` can: an `AudioResult`.

    | method | default max_k | options |
    |---|---|---|
    | `lipschitz`, the one-pass bound | 8 | |
    | `exact`, a search that also finds witnesses | 8 | `work_limit` |
    | `ibp` | 1 | |
    | `brute-force` | 1 | `work_limit` |
    | `rs-del`, statistical, for any function from texts to scores | 8 | the fields of `Smoothing` |
    | `branch-and-bound` or `crown`, for speech | | `epsilon`, `domain`, `delta`, `timeout`, `find_epsilon` |

    >>> import lipjax
    >>> result = certify(lipjax.load("news"), ["", "The striker scored twice as the champions won the cup final."])
    >>> (result.radius > 0).tolist()
    [False, True]
    """
    return joined(certify_in_parts(model, inputs, max_k, method, **options))


def certify_in_parts(
    model: Any, inputs: Any, max_k: int | None = None, method: str | None = None, **options: Any
) -> Iterator[Any]:
    """The results of consecutive inputs. A slow method gives one every few seconds."""
    if is_speech(model):
        from lipjax.api.audio_certificates import AUDIO_METHODS, certify_clips

        require_options("a speech model", certify_clips, options | ({} if max_k is None else {"max_k": max_k}))
        if options.get("epsilon") is None:
            raise LipjaxError("a speech model needs epsilon, the largest noise as a share of a clip's peak")
        return certify_clips(model, inputs, method or AUDIO_METHODS[0], **options)
    method = method or "lipschitz"
    max_k, run = choose_budget(method, max_k), METHODS[method].run
    require_options(f"the method {method}", run, options)
    texts = as_column(inputs) if method == "lipschitz" else as_texts(inputs)
    return run(model if method == "rs-del" else require_model(model, method), texts, max_k, **options)
