"""`attack`: look for nearby texts that are classified otherwise."""

import string
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from lipjax.data.values import as_texts
from lipjax.errors import LipjaxError, require_range
from lipjax.store.jobs import Job, require_options
from lipjax.text.alphabet import Alphabet
from lipjax.text.baselines.charmer import POSITIONS, Scorer, charmer, forward_scorer, local_scorer
from lipjax.text.certificates import MAX_K
from lipjax.text.classifiers import SEARCH_STEP, Classifier, Scores, is_own, map_texts, predictor, scores_of, threat_of
from lipjax.text.edits import Finding, search_plainly
from lipjax.text.exact.words import WordSearch
from lipjax.text.result import Result, from_findings

_PRINTABLE = string.ascii_letters + string.digits + string.punctuation + " "
Attack = Callable[[str, int], Finding]
"""From a text and its class to any witness."""


def attack_job(
    classifier: Classifier, max_k: int = 2, positions: int = POSITIONS, characters: str | None = None, **stray: Any
) -> Job:
    require_options("the attack on texts", (), stray)
    require_range("max_k", max_k, 1, MAX_K)
    require_range("positions", positions, 1, 10**6)
    if threat_of(classifier).unit == "word" and characters is not None:
        raise LipjaxError("the attack on this model types whole words; omit characters")
    attacker = _of_words if threat_of(classifier).unit == "word" else _of_characters

    def results(inputs: Iterable[str]) -> Iterator[Result]:
        texts, attack = (
            as_texts(inputs),
            attacker(classifier, scores := scores_of(classifier), max_k, positions, characters),
        )
        logits = classifier.logits(texts) if is_own(classifier) else scores(texts)
        for part, findings in map_texts(
            classifier, lambda row: attack(texts[row], int(logits[row].argmax())), len(texts)
        ):
            yield from_findings("charmer", max_k, texts[part], logits[part], findings)

    return Job(results, tuple(range(1, max_k + 1)), step=SEARCH_STEP)


def _of_words(model: Any, scores: Scores, max_k: int, positions: int, _characters: object) -> Attack:
    return partial(WordSearch(model.network, model.alphabet, scores).attack, max_k=max_k, positions=positions)


def _of_characters(classifier: Any, scores: Scores, max_k: int, positions: int, characters: str | None) -> Attack:
    alphabet = classifier.characters if is_own(classifier) and isinstance(classifier.alphabet, Alphabet) else None
    local = classifier.network.locality(alphabet.typeable) if alphabet and classifier.network.is_local else None
    typed = characters if characters is not None else alphabet.keyboard if alphabet else _PRINTABLE
    # A flag does not read spaces, so it is probed with its rarest character.
    probe = alphabet.keyboard[-1] if alphabet and not local else " "

    def scorer(leader: int, text: str) -> Scorer:
        if local and alphabet:
            return local_scorer(local.seen_from(leader), alphabet, np.asarray(classifier.network.offsets()), text)
        return forward_scorer(scores, text)

    def attack(text: str, leader: int) -> Finding:
        def greedily(plain: str) -> Finding:
            witness = charmer(partial(scorer, leader), predictor(scores), plain, leader, typed, max_k, positions, probe)
            return Finding(np.full(max_k, -np.inf), witness)

        # Free changes would only use up the positions that it tries.
        return search_plainly(greedily, text, alphabet, 0) if alphabet and classifier.folds else greedily(text)

    return attack
