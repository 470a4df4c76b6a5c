"""From edits of tokens back to real strings, and what a search reports."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from lipjax.text.alphabet import Alphabet


class Replacement(NamedTuple):
    """Put `tokens` in place of a text's tokens start:end."""

    start: int
    end: int
    tokens: Sequence[int]


class Finding(NamedTuple):
    """What a method learned of one text."""

    margin_bound: np.ndarray
    witness: str | None = None


def spell(text: str, alphabet: Alphabet, replacements: Iterable[Replacement]) -> str:
    """Make ordered, disjoint replacements in the raw text. Characters that the alphabet drops stay as they are."""
    places = [*np.flatnonzero(alphabet.tokens_of(text)).tolist(), len(text)]
    characters = [*text, ""]
    for start, end, tokens in reversed(list(replacements)):
        for place in places[start:end]:
            characters[place] = ""
        typed = [alphabet.keyboard[token - 1] for token in tokens]
        for place, character in zip(places[start:end], typed, strict=False):
            characters[place] = character
        characters[places[end]] = "".join(typed[end - start :]) + characters[places[end]]
    return "".join(characters)
