"""`attack`: look for nearby texts that are classified otherwise."""

import string
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from lipjax.data.values import as_texts
from lipjax.errors import require_range
from lipjax.store.jobs import Job, require_options
from lipjax.text.alphabet import Alphabet
from lipjax.text.baselines.charmer import POSITIONS, Scorer, charmer, forward_scorer, local_scorer
from lipjax.text.certificates import MAX_K
from lipjax.text.classifiers import SEARCH_STEP, Classifier, is_own, map_texts, predictor, scores_of
from lipjax.text.edits import Finding, search_plainly
from lipjax.text.result import Result, from_findings

_PRINTABLE = string.ascii_letters + string.digits + string.punctuation + " "


def attack_job(
    classifier: Classifier, max_k: int = 2, positions: int = POSITIONS, characters: str | None = None, **stray: Any
) -> Job:
    require_options("the attack on texts", (), stray)
    require_range("max_k", max_k, 1, MAX_K)
    require_range("positions", positions, 1, 10**6)
    results = partial(_charmer, classifier, max_k, positions, characters)
    return Job(results, tuple(range(1, max_k + 1)), step=SEARCH_STEP)


def _charmer(
    classifier: Classifier, max_k: int, positions: int, characters: str | None, texts: Iterable[str]
) -> Iterator[Result]:
    texts, scores = as_texts(texts), scores_of(classifier)
    alphabet: Alphabet | None
    if is_own(classifier) and isinstance(classifier.alphabet, Alphabet):
        alphabet, logits, keyboard = classifier.alphabet, classifier.logits(texts), classifier.alphabet.keyboard
        local, bias = classifier.network.locality(alphabet.typeable), np.asarray(classifier.network.offsets())

        def scorer(leader: int, text: str) -> Scorer:
            return local_scorer(local.seen_from(leader), classifier.alphabet.as_characters(), bias, text)
    else:
        alphabet, logits, keyboard = None, scores(texts), _PRINTABLE

        def scorer(leader: int, text: str) -> Scorer:
            return forward_scorer(scores, text)

    typed, predict = keyboard if characters is None else characters, predictor(scores)

    def search(row: int) -> Finding:
        leader = int(logits[row].argmax())

        def greedily(text: str) -> Finding:
            witness = charmer(partial(scorer, leader), predict, text, leader, typed, max_k, positions)
            return Finding(np.full(max_k, -np.inf), witness)

        # Free changes would only use up the positions that it tries.
        return (
            search_plainly(greedily, texts[row], alphabet, 0) if alphabet and alphabet.blank else greedily(texts[row])
        )

    for part, findings in map_texts(classifier, search, len(texts)):
        yield from_findings("charmer", max_k, texts[part], logits[part], findings)
