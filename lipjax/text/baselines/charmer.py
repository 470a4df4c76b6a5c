"""The Charmer attack (Abad Rocamora et al., ICML 2024): a greedy search, one edit at a time."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from lipjax.data.texts import code_points
from lipjax.text.alphabet import Alphabet
from lipjax.text.local import Locality

NOTHING = -1
POSITIONS = 20
_CHARACTERS_AT_ONCE = 2**22


class Edits(NamedTuple):
    """Each edit puts the code point `typed`, or NOTHING, in place of `removes` characters, 0 or 1, at `place`."""

    place: np.ndarray
    removes: np.ndarray
    typed: np.ndarray

    def apply(self, text: str, index: int) -> str:
        place, removes, typed = (int(part[index]) for part in self)
        return text[:place] + ("" if typed == NOTHING else chr(typed)) + text[place + removes :]


Scorer = Callable[[Edits], np.ndarray]
"""The scores of one text after each edit, as [edits, classes]."""


def forward_scorer(scores: Callable[[list[str]], np.ndarray], text: str) -> Scorer:
    """For any classifier: one forward pass for each edit."""

    def score(edits: Edits) -> np.ndarray:
        count, step = len(edits.place), _CHARACTERS_AT_ONCE // (len(text) + 32) + 1
        chunks = (range(first, min(first + step, count)) for first in range(0, count, step))
        return np.concatenate([scores(list(map(partial(edits.apply, text), chunk))) for chunk in chunks])

    return score


def local_scorer(local: Locality, alphabet: Alphabet, bias: np.ndarray, text: str) -> Scorer:
    """For a sum over windows: only the windows that an edit touches."""
    raw = np.append(alphabet.tokens_of(text), alphabet.size)
    is_kept = raw != alphabet.size
    tokens, position = raw[is_kept], np.cumsum(is_kept) - is_kept

    def score(edits: Edits) -> np.ndarray:
        start = position[edits.place]
        token = alphabet.look_up(np.maximum(edits.typed, 0)).astype(int)
        new = np.where((edits.typed != NOTHING) & (token != alphabet.size), token, NOTHING)
        return local.after_edits(tokens, start, start + edits.removes * is_kept[edits.place], new) + bias[None]

    return score


def _margins(scores: np.ndarray, leader: int) -> np.ndarray:
    return scores[:, leader] - np.delete(scores, leader, axis=1).max(axis=1)


def charmer(
    scorer_for: Callable[[str], Scorer],
    predict: Callable[[str], int],
    text: str,
    leader: int,
    characters: str,
    max_k: int,
    n_positions: int = POSITIONS,
    probe_with: str = " ",
) -> str | None:
    """A text within max_k edits that `predict` classifies otherwise, if the search finds one."""
    choices = np.append(code_points(characters).astype(int), NOTHING)
    for _ in range(max_k):
        score = scorer_for(text)
        # Even slots are gaps and odd ones characters. Probe each with a space, or delete the space that is there.
        place, removes = np.divmod(np.arange(2 * len(text) + 1), 2)
        probe = np.full(len(place), ord(probe_with))
        probe[1::2][code_points(text) == ord(probe_with)] = NOTHING
        slots = np.argsort(_margins(score(Edits(place, removes, probe)), leader), kind="stable")[:n_positions]

        edits = Edits(*np.divmod(np.repeat(slots, len(choices)), 2), np.tile(choices, len(slots)))
        scores = score(edits)
        margins = _margins(scores, leader)
        # Among equal margins, a tie that changes the prediction comes first.
        worst = int(np.lexsort((scores.argmax(axis=1) == leader, margins))[0])
        text = edits.apply(text, worst)
        if margins[worst] <= 0 and predict(text) != leader:
            return text
    return None
