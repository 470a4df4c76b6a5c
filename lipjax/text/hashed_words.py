"""One token for each word, so that one edit of a text's words is at most one edit of its tokens."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from jax.profiler import annotate_function

from lipjax.data.texts import Texts
from lipjax.errors import LipjaxError
from lipjax.text.alphabet import PAD, Alphabet, Tokens
from lipjax.text.hashes import GOLDEN

WORD_BITS = 16
"""A token's low bits are a hash of the whole word, and the others one of its stem."""
SPACES = (
    " \t\n\v\f\r\x1c\x1d\x1e\x1f\x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000"
)
"""What `str.split` cuts at. If a word could hold any other blank, one edit could bring in several tokens."""
STEM, _MOST_COMMON, _LONGEST_COMMON = 5, 8192, 20
BASE, _GOLDEN = 0x2545F491, np.uint32(GOLDEN)


def _powers(base: int, count: int) -> np.ndarray:
    """Modulo 2^32, as the products of two short tables."""
    steps = ((pow(base, 1024, 2**32), count // 1024 + 1), (base, 1024))
    high, low = (np.cumprod(np.full(size, step, np.uint32), dtype=np.uint32) for step, size in steps)
    return np.outer(high, low).ravel()[:count]


@dataclass(frozen=True)
class HashedWords:
    """It stands where an alphabet does. Words that share a token are one word to the model, which no proof minds."""

    characters: Alphabet
    common: tuple[str, ...] = field(repr=False)
    """Real words, for witnesses."""
    size = 2**31

    def __post_init__(self) -> None:
        if set(self.blank) != set(SPACES) or any(word.split() != [word] for word in self.common):
            raise LipjaxError("words must end at white space, and nowhere else")

    @classmethod
    def of(cls, characters: Alphabet, sample: Iterable[str]) -> "HashedWords":
        """The model is passed on, so it keeps only plain words, and none that just one text has."""
        rows = Counter(word for text in sample for word in dict.fromkeys(text.lower().split()))
        plain = (word for word, count in rows.most_common() if count > 1 and not re.search(r"[\d!-/:-@\[-`{-~]", word))
        return cls(characters, tuple(word for word in plain if len(word) <= _LONGEST_COMMON)[:_MOST_COMMON])

    @property
    def blank(self) -> str:
        return self.characters.blank

    @partial(annotate_function, name="words")
    def encode(self, texts: Texts) -> Tokens:
        """Stored models depend on these very hashes."""
        flat, offsets = self.characters.encode(texts)
        is_cut = np.ones(len(flat) + 1, bool)
        is_cut[:-1] = flat == PAD
        follows_cut = np.roll(is_cut, 1)
        is_start = follows_cut > is_cut
        is_start[offsets] = ~is_cut[offsets]
        is_cut[offsets] = True
        starts, ends = np.flatnonzero(is_start), np.flatnonzero(is_cut > follows_cut)
        # The sum of a word's characters times the powers of the base, wherever in the batch it stands.
        sums = np.zeros(len(flat) + 1, np.uint32)
        np.cumsum(flat * _powers(BASE, len(flat)), dtype=np.uint32, out=sums[1:])
        unit = _powers(pow(BASE, -1, 2**32), len(flat))[starts] * _GOLDEN
        stem, whole = ((sums[stop] - sums[starts]) * unit for stop in (np.minimum(starts + STEM, ends), ends))
        tokens = (stem >> (WORD_BITS + 1) << WORD_BITS) | ((whole ^ (whole >> 15)) * _GOLDEN >> (32 - WORD_BITS))
        return Tokens(np.maximum(tokens, 1), np.searchsorted(starts, offsets))

    encode_for_training = encode

    def places(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        starts, ends = self.characters.places(text)
        edges = np.diff(self.characters.encode([text]).flat != PAD, prepend=False, append=False).nonzero()[0]
        return starts[edges[::2]], ends[edges[1::2] - 1]

    def as_characters(self) -> Alphabet:
        return self.characters

    def to_json(self) -> dict[str, object]:
        return self.characters.to_json() | {"common": " ".join(self.common)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "HashedWords":
        return cls(Alphabet.from_json(stored), tuple(str(stored["common"]).split()))


class Spelling:
    """Words as the characters of a string, so that what edits characters can edit words. A space stands for no word."""

    def __init__(self, words: Iterable[str]) -> None:
        distinct = dict.fromkeys(words)
        if len(distinct) > sys.maxunicode - ord("!"):
            raise LipjaxError("a text has over a million distinct words, which is past the limit; split it")
        self._codes = {word: chr(code) for code, word in enumerate(distinct, ord("!"))}
        self._words = {ord(code): f"{word} " for word, code in self._codes.items()} | {ord(" "): ""}

    def coded(self, words: Iterable[str]) -> str:
        return "".join(map(self._codes.__getitem__, words))

    def decoded(self, coded: str) -> str:
        return coded.translate(self._words)[:-1]
