"""From code points to tokens. Each maps to at most one token, so one edit of a text is at most one of its tokens."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
from jax.profiler import annotate_function

from lipjax.data.texts import Texts, code_points, end_to_end
from lipjax.errors import LipjaxError

PAD = 0
MAX_TOKENS = 2**16
_CODE_POINTS = sys.maxunicode + 1
_SURROGATES = slice(0xD800, 0xE000)


class Tokens(NamedTuple):
    """The tokens of many texts, end to end. Text i is `flat[offsets[i]:offsets[i + 1]]`."""

    flat: np.ndarray
    offsets: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def padded(self) -> np.ndarray:
        """One row for each text, filled up with PAD on the right."""
        lengths = self.lengths
        rows = np.zeros((len(lengths), lengths.max(initial=1)), np.int32)
        rows[np.arange(rows.shape[1]) < lengths[:, None]] = self.flat
        return rows

    def without(self, positions: np.ndarray) -> "Tokens":
        """The texts after deleting the sorted `positions` of `flat`."""
        return Tokens(np.delete(self.flat, positions), self.offsets - np.searchsorted(positions, self.offsets))


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def count_characters(texts: Texts) -> np.ndarray:
    """How often each code point occurs."""
    parts = (end_to_end(texts[start : start + 2**14])[0] for start in range(0, len(texts), 2**14))
    return sum((np.bincount(part, minlength=_CODE_POINTS) for part in parts), np.zeros(_CODE_POINTS, np.int64))


@cache
def _lower_case() -> dict[str, str]:
    """Each code point whose lower case is one other code point. `İ`, which becomes two, is not among them."""
    pairs = ((upper, upper.lower()) for upper in map(chr, range(sys.maxunicode + 1)))
    return {upper: lower for upper, lower in pairs if lower != upper and len(lower) == 1}


@dataclass(frozen=True)
class Alphabet:
    """A closed alphabet.

    `spellings[t - 1]` holds the code points of token t. They are stored with the model, so a new version of
    Unicode changes no result. Every other code point becomes one last, shared token, or is dropped.
    """

    spellings: tuple[str, ...]
    drops_unknown: bool

    def __post_init__(self) -> None:
        known = "".join(self.spellings)
        if len(set(known)) != len(known) or not all(self.spellings):
            raise LipjaxError("each token of an alphabet needs characters of its own")
        if self.size > MAX_TOKENS or len(known) > 2 * MAX_TOKENS:
            raise LipjaxError(f"an alphabet can have at most {MAX_TOKENS:,} tokens")

    @classmethod
    def ignoring_case(cls, characters: Sequence[str], drops_unknown: bool) -> "Alphabet":
        """The alphabet in which token t is `characters[t - 1]` and all that lowers to it and is not listed."""
        spellings = {character: character for character in characters}
        for upper, lower in _lower_case().items():
            if lower in spellings and upper not in spellings:
                spellings[lower] += upper
        return cls(tuple(spellings.values()), drops_unknown)

    @classmethod
    def from_counts(
        cls, counts: np.ndarray, drops_unknown: bool, least_share: float = 0.0, keeps_case: bool = False
    ) -> "Alphabet":
        """The lower-cased characters that were counted, commonest first, without those rarer than `least_share`.

        With `keeps_case`, the capitals that were counted have tokens of their own too.
        """
        counts = counts.copy()
        counts[_SURROGATES] = 0
        for upper, lower in _lower_case().items():
            counts[ord(lower)] += counts[ord(upper)]
            counts[ord(upper)] *= keeps_case
        kept = np.flatnonzero(counts > least_share * counts.sum())
        kept = kept[np.argsort(-counts[kept], kind="stable")][: MAX_TOKENS - 2]
        return cls.ignoring_case([chr(point) for point in kept], drops_unknown)

    @property
    def size(self) -> int:
        """The number of tokens, PAD included."""
        return len(self.spellings) + (1 if self.drops_unknown else 2)

    @cached_property
    def keyboard(self) -> str:
        """One character for each token from 1 on. Whatever else an attacker types acts like one of them or none."""
        known = set("".join(self.spellings))
        strangers = (c for c in map(chr, range(ord("§"), sys.maxunicode)) if c not in known and c.isprintable())
        return "".join(spelling[0] for spelling in self.spellings) + ("" if self.drops_unknown else next(strangers))

    @cached_property
    def _lookup(self) -> np.ndarray:
        """The token of each code point. The last entry stands for all higher ones."""
        points = code_points("".join(self.spellings))
        lookup = np.full(int(points.max(initial=0)) + 2, PAD if self.drops_unknown else self.size - 1, np.uint16)
        lookup[points] = np.repeat(np.arange(len(self.spellings)) + 1, [len(s) for s in self.spellings])
        return lookup

    def lowered(self) -> np.ndarray:
        """For each token, the token of its lower case."""
        known = self.tokens_of("".join(_lower_case().get(spelling[0], spelling[0]) for spelling in self.spellings))
        return np.r_[PAD, known, len(known) + 1 : self.size].astype(np.int32)

    def tokens_of(self, text: str) -> np.ndarray:
        """One entry for each code point, with PAD for a dropped one."""
        return self.look_up(code_points(text))

    def look_up(self, points: np.ndarray) -> np.ndarray:
        return self._lookup.take(points, mode="clip")

    @partial(annotate_function, name="tokenise")
    def encode(self, texts: Texts) -> Tokens:
        points, lengths = end_to_end(texts)
        tokens = Tokens(self.look_up(points), offsets_of(lengths))
        return tokens.without(np.flatnonzero(tokens.flat == PAD)) if self.drops_unknown else tokens

    def to_json(self) -> dict[str, object]:
        return {"spellings": list(self.spellings), "drops_unknown": self.drops_unknown}

    @classmethod
    def from_json(cls, stored: Mapping[str, list[str] | bool]) -> "Alphabet":
        spellings, drops_unknown = stored["spellings"], stored["drops_unknown"]
        if not isinstance(spellings, list) or not isinstance(drops_unknown, bool):
            raise LipjaxError("the alphabet is malformed")
        return cls(tuple(spellings), drops_unknown)
