"""`attack`: look for nearby texts that are classified otherwise."""

import math
import string
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from lipjax.data.values import as_texts
from lipjax.errors import LipjaxError, require_range
from lipjax.runtime.schedule import growing_parts
from lipjax.store.jobs import Job, require_options
from lipjax.text.alphabet import Alphabet
from lipjax.text.baselines.charmer import (
    POSITIONS,
    Scorer,
    charmer,
    charmer_steps,
    forward_scorer,
    local_scorer,
    side_by_side,
)
from lipjax.text.certificates import MAX_K
from lipjax.text.classifiers import SEARCH_STEP, Classifier, Scores, is_own, map_texts, scores_of, threat_of
from lipjax.text.edits import Finding, edit_distance, search_plainly
from lipjax.text.exact.words import TYPED_WORDS, WordSearch
from lipjax.text.hashed_words import Spelling
from lipjax.text.result import Result, from_findings
from lipjax.text.threats import UNITS

_PRINTABLE = string.ascii_letters + string.digits + string.punctuation + " "
_FIRST_ATTACKED, _MOST_WORDS_TRIED = 8, 2048
# The text itself, and for each edit a probe, a candidate and the check of a witness.
_LEAST_QUERIES_FOR_AN_EDIT = 4
Attack = Callable[[str, int], Finding]
"""From a text and its class to any witness."""


def attack_job(
    classifier: Classifier,
    max_k: int = 2,
    positions: int = POSITIONS,
    characters: str | None = None,
    queries: int | None = None,
    unit: str | None = None,
    **stray: Any,
) -> Job:
    require_options("the attack on texts", (), stray)
    require_range("max_k", max_k, 1, MAX_K)
    require_range("positions", positions, 1, 10**6)
    if queries is not None:
        require_range("queries", queries, _LEAST_QUERIES_FOR_AN_EDIT * max_k, 10**9)
    if (unit := unit or threat_of(classifier).unit) not in UNITS:
        raise LipjaxError(f"the unit must be character or word, not {unit!r}")
    if unit == "word" and characters is not None:
        raise LipjaxError("the attack on this model types whole words; omit characters")
    if is_own(classifier) and queries is None and unit == threat_of(classifier).unit:
        attacker = _of_words if unit == "word" else _of_characters
        attack = partial(attacker, classifier, scores_of(classifier), max_k, positions, characters)
        results = partial(_from_inside, classifier, attack, max_k)
    else:
        typed = _keyboard(classifier) if characters is None else characters
        results = partial(_from_outside, classifier, max_k, positions, None if unit == "word" else typed, queries)
    return Job(results, tuple(range(1, max_k + 1)), step=SEARCH_STEP)


def _reader(classifier: Any) -> Any:
    """That of a model of lipjax's, also behind a guard."""
    return getattr(getattr(classifier, "model", classifier), "alphabet", None)


def _keyboard(classifier: Any) -> str:
    return reader.keyboard if isinstance(reader := _reader(classifier), Alphabet) else _PRINTABLE


def _from_inside(model: Any, attacker: Callable[[], Attack], max_k: int, inputs: Iterable[str]) -> Iterator[Result]:
    texts, attack = as_texts(inputs), attacker()
    logits = model.logits(texts)
    for part, findings in map_texts(model, lambda row: attack(texts[row], int(logits[row].argmax())), len(texts)):
        yield from_findings("charmer", max_k, texts[part], logits[part], findings)


def _strongest(words: list[str], alone: np.ndarray, leader: int) -> list[str]:
    """Those that alone do the most for any rival."""
    leads = alone[:, leader] - np.delete(alone, leader, axis=1).max(axis=1)
    return [words[row] for row in np.argsort(leads, kind="stable")[:TYPED_WORDS]]


def _from_outside(
    classifier: Classifier, max_k: int, positions: int, typed: str | None, queries: int | None, inputs: Iterable[str]
) -> Iterator[Result]:
    """By scores alone, which are asked for many texts at once. Without `typed` characters, it edits words."""
    texts, scores, budget = as_texts(inputs), scores_of(classifier), (queries or math.inf) - 1
    if typed is None:
        found = Counter(word for text in texts for word in text.split() if word.isalpha()).most_common()
        spare = (budget + 1 - _LEAST_QUERIES_FOR_AN_EDIT * max_k) // 4 * max(len(texts), 1)
        known = dict.fromkeys([*getattr(_reader(classifier), "common", ()), *dict(found)])
        alone = scores(words := list(known)[: int(min(_MOST_WORDS_TRIED, spare))])
        budget -= math.ceil(len(words) / max(len(texts), 1))

    def search(text: str, leader: int) -> tuple[Any, Callable[[str], str]]:
        if typed is not None:
            return charmer_steps(text, leader, typed, max_k, positions, queries=budget), str
        spelling = Spelling([*text.split(), *(fresh := _strongest(words, alone, leader) if words else [])])
        steps = charmer_steps(
            spelling.coded(text.split()), leader, spelling.coded(fresh), max_k, positions, queries=budget
        )
        return steps, spelling.decoded

    def finding(text: str, witness: str | None) -> Finding:
        distance = None if typed is not None or witness is None else edit_distance(text.split(), witness.split())
        return Finding(np.full(max_k, -np.inf), witness, distance)

    for part in growing_parts(len(texts), _FIRST_ATTACKED):
        logits = scores(texts[part])
        witnesses = side_by_side(list(map(search, texts[part], logits.argmax(axis=1).tolist())), scores)
        yield from_findings("charmer", max_k, texts[part], logits, list(map(finding, texts[part], witnesses)))


def _of_words(model: Any, scores: Scores, max_k: int, positions: int, _characters: object) -> Attack:
    return partial(WordSearch(model.network, model.alphabet, scores).attack, max_k=max_k, positions=positions)


def _of_characters(model: Any, scores: Scores, max_k: int, positions: int, characters: str | None) -> Attack:
    alphabet = model.characters if isinstance(model.alphabet, Alphabet) else None
    local = model.network.locality(alphabet.typeable) if alphabet and model.network.is_local else None
    typed = characters if characters is not None else alphabet.keyboard if alphabet else _PRINTABLE
    # A flag does not read spaces, so it is probed with its rarest character.
    probe = alphabet.keyboard[-1] if alphabet and not local else " "

    def scorer(leader: int, text: str) -> Scorer:
        if local and alphabet:
            return local_scorer(local.seen_from(leader), alphabet, np.asarray(model.network.offsets()), text)
        return forward_scorer(scores, text)

    def attack(text: str, leader: int) -> Finding:
        def greedily(plain: str) -> Finding:
            witness = charmer(partial(scorer, leader), scores, plain, leader, typed, max_k, positions, probe)
            return Finding(np.full(max_k, -np.inf), witness)

        # Free changes would only use up the positions that it tries.
        return search_plainly(greedily, text, alphabet, 0) if alphabet and model.folds else greedily(text)

    return attack
