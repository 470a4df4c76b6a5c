"""From code points to tokens. Each maps to at most one token, so one edit of a text is at most one of its tokens."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from jax.profiler import annotate_function

from lipjax.data.texts import Texts, code_points, end_to_end, from_code_points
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
        if not len(positions):
            return self
        return Tokens(np.delete(self.flat, positions), self.offsets - np.searchsorted(positions, self.offsets))

    def trimmed(self) -> "Tokens":
        """The texts without the PAD that white space has put at their ends."""
        blanks = np.flatnonzero(self.flat == PAD)
        run = np.cumsum(np.diff(blanks, prepend=-1) > 1)
        is_outer = np.isin(blanks, self.offsets) | np.isin(blanks + 1, self.offsets)
        return self.without(blanks[np.isin(run, run[is_outer])])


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
    """A closed alphabet. It is stored with the model, so a new version of Unicode changes no result.

    `spellings[t - 1]` holds the code points of token t. Any code point that is listed nowhere becomes one last,
    shared token, or is dropped.
    """

    spellings: tuple[str, ...] = field(repr=False)
    drops_unknown: bool
    blank: str = ""
    """White space that is read as PAD, so that any amount of it at either end changes nothing."""
    ignored: str = field(default="", repr=False)
    """Characters that are dropped."""

    def __post_init__(self) -> None:
        if len(set(self._listed)) != len(self._listed) or not all(self.spellings):
            raise LipjaxError("each token of an alphabet needs characters of its own")
        if self.size > MAX_TOKENS or len(self._listed) > 2 * MAX_TOKENS:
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
    def of_commonest(cls, counts: np.ndarray, least_share: float) -> "Alphabet":
        """The lower-cased characters that were counted, commonest first. Those under `least_share` are dropped."""
        counts = counts.copy()
        counts[_SURROGATES] = 0
        for upper, lower in _lower_case().items():
            counts[ord(lower)] += counts[ord(upper)]
            counts[ord(upper)] = 0
        kept = np.flatnonzero(counts > least_share * counts.sum())
        kept = kept[np.argsort(-counts[kept], kind="stable")][: MAX_TOKENS - 2]
        return cls.ignoring_case([chr(point) for point in kept], drops_unknown=True)

    @cached_property
    def _listed(self) -> str:
        return "".join(self.spellings) + self.blank + self.ignored

    @property
    def size(self) -> int:
        """The number of tokens, PAD included. It also stands for a character that is dropped."""
        return len(self.spellings) + (1 if self.drops_unknown else 2)

    @property
    def typeable(self) -> range:
        """The tokens that an edit can put into a text."""
        return range(PAD if self.blank else PAD + 1, self.size)

    @cached_property
    def keyboard(self) -> str:
        """One character for each typeable token. Whatever else an attacker types acts like one of them or none."""
        known = set(self._listed)
        strangers = (c for c in map(chr, range(ord("§"), sys.maxunicode)) if c not in known and c.isprintable())
        named = self.blank[:1] + "".join(spelling[0] for spelling in self.spellings)
        return named + ("" if self.drops_unknown else next(strangers))

    def variants(self) -> dict[str, str]:
        groups = {group[0]: group[1:] for group in (self.blank, *self.spellings) if len(group) > 1}
        return ({"": self.ignored} if self.ignored else {}) | groups

    @cached_property
    def lookup(self) -> np.ndarray:
        """The token of each code point. The last entry stands for all higher ones."""
        points, groups = code_points(self._listed), (*self.spellings, self.blank, self.ignored)
        unknown = self.size if self.drops_unknown else self.size - 1
        lookup = np.full(int(points.max(initial=0)) + 2, unknown, np.min_scalar_type(self.size))
        lookup[points] = np.repeat([*range(1, len(self.spellings) + 1), PAD, self.size], list(map(len, groups)))
        return lookup

    def tokens_of(self, text: str) -> np.ndarray:
        """One entry for each code point, with `size` for a dropped one."""
        return self.look_up(code_points(text))

    def look_up(self, points: np.ndarray) -> np.ndarray:
        return self.lookup.take(points, mode="clip")

    def spelled(self, tokens: np.ndarray) -> str:
        """The plainest text that has these tokens."""
        return from_code_points(code_points(self.keyboard)[tokens.astype(int) - self.typeable.start])

    @partial(annotate_function, name="tokenise")
    def encode(self, texts: Texts) -> Tokens:
        points, lengths = end_to_end(texts)
        tokens = Tokens(self.look_up(points), offsets_of(lengths))
        return tokens.without(np.flatnonzero(tokens.flat == self.size))

    def encode_for_training(self, texts: Texts) -> Tokens:
        return self.encode(texts).trimmed()

    def places(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        """Where in the text each of its tokens starts and ends."""
        starts = np.flatnonzero(self.tokens_of(text) != self.size)
        return starts, starts + 1

    def as_characters(self) -> "Alphabet":
        return self

    def to_json(self) -> dict[str, object]:
        folds = {"blank": self.blank, "ignored": self.ignored} if self.blank or self.ignored else {}
        return {"spellings": list(self.spellings), "drops_unknown": self.drops_unknown} | folds

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Alphabet":
        spellings, drops_unknown = stored["spellings"], stored["drops_unknown"]
        if not isinstance(spellings, list) or not isinstance(drops_unknown, bool):
            raise LipjaxError("the alphabet is malformed")
        return cls(tuple(spellings), drops_unknown, stored.get("blank", ""), stored.get("ignored", ""))
