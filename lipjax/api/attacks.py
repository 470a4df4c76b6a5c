"""`attack`: look for nearby texts that are classified otherwise."""

import string
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from lipjax.api.certificates import MAX_K, certify_in_parts, is_speech, require_options
from lipjax.api.classifiers import Classifier, map_texts, predictor, scores_of
from lipjax.api.inputs import as_texts
from lipjax.api.result import Result, from_findings, joined
from lipjax.api.text_model import TextModel
from lipjax.errors import require_range
from lipjax.text.alphabet import Alphabet
from lipjax.text.baselines.charmer import POSITIONS, Scorer, charmer, forward_scorer, local_scorer
from lipjax.text.edits import Finding, search_plainly

_PRINTABLE = string.ascii_letters + string.digits + string.punctuation + " "


def attack(classifier: Any, inputs: Any, max_k: int | None = None, **options: Any) -> Any:
    """Run Charmer on a model, or on any function from a list of texts to scores. It proves nothing: radii are 0.

    Each step tries all `characters` at the `positions` likeliest places. They default to a model's alphabet, and
    to printable ASCII for a function or a tokeniser. A speech model gets PGD, on the clips that CROWN does not
    certify, with the options `epsilon`, `domain` and `delta`.

    >>> attack(lambda texts: [[text.count("a"), 1.5] for text in texts], ["banana"]).witness_distance
    [2]
    """
    return joined(attack_in_parts(classifier, inputs, max_k, **options))


def attack_in_parts(classifier: Any, inputs: Any, max_k: int | None = None, **options: Any) -> Iterator[Any]:
    if is_speech(classifier):
        return certify_in_parts(classifier, inputs, max_k, "crown", **options)
    require_options("the attack on texts", _charmer, options)
    return _charmer(classifier, inputs, 2 if max_k is None else max_k, **options)


def _charmer(
    classifier: Classifier,
    texts: Iterable[str],
    max_k: int,
    *,
    positions: int = POSITIONS,
    characters: str | None = None,
) -> Iterator[Result]:
    require_range("max_k", max_k, 1, MAX_K)
    require_range("positions", positions, 1, 10**6)
    texts, scores = as_texts(texts), scores_of(classifier)
    alphabet: Alphabet | None
    if isinstance(classifier, TextModel) and isinstance(classifier.alphabet, Alphabet):
        alphabet, logits, keyboard = classifier.alphabet, classifier.logits(texts), classifier.alphabet.keyboard
        local, bias = classifier.network.locality(alphabet.typeable), np.asarray(classifier.network.offsets())

        def scorer(leader: int, text: str) -> Scorer:
            return local_scorer(local.seen_from(leader), classifier.characters, bias, text)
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
