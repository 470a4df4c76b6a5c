"""Which characters a new model reads alike. The result is stored with the model, so only training needs Unicode's data.

Each character is folded on its own, and by one function. A closure of the relations would merge too much: the Greek
capital nu looks like N, and its small form like v.
"""

import string
import sys
import unicodedata
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import replace
from functools import cache
from itertools import chain, filterfalse

import numpy as np
import regex
from confusable_homoglyphs import categories, confusables

from lipjax.data.texts import Texts, end_to_end, from_code_points
from lipjax.text.alphabet import MAX_TOKENS, Alphabet, count_characters
from lipjax.text.hashed_words import SPACES, HashedWords

# A carriage return must vanish, or CRLF would be two blanks.
_BLANK = r"[\p{White_Space}\x1c-\x1f\u2800--\r]"
_ACCENT = r"[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe20-\ufe2f]"
_INVISIBLE = rf"[[\p{{Default_Ignorable_Code_Point}}\p{{Cf}}\p{{Cc}}{_ACCENT}]--{_BLANK}]"
_HAS_OTHER_FORM = r"[\p{Cased}\p{Latin}\p{NFKD_QC=N}\U0001f100-\U0001f1e5--\uac00-\ud7a3]"
_LATIN_NAME = regex.compile(r"LATIN (?:SMALL |CAPITAL )?LETTER (?:SMALL CAPITAL )?([A-Z])(?: WITH (?!SMALL).*)?$")
_NO_SCRIPT = ("COMMON", "INHERITED", "Unknown")
# Shares of the rows. Letters that imitate ASCII may be a disguise, so a script needs far more of those.
_SHARE_WITH_OWN_LETTERS, _SHARE_WITH_ANY_LETTERS = 0.01, 0.25
_SEPARATOR = r"[\p{P}\p{Z}$+<=>^`|~]"
IMITATED = dict(zip("013457@$€", "oieastase", strict=True))
"""Digits and signs, and the letters that spammers write them for."""
_SAMPLED_CHARACTERS = 2**23


@cache
def _matching(pattern: str) -> frozenset[str]:
    return frozenset(regex.findall(pattern, from_code_points(np.arange(sys.maxunicode + 1)), regex.VERSION1))


def _one_of(*forms: str) -> str:
    return next(form for form in forms if len(form) == 1)


def _small(character: str) -> str:
    return _one_of(character.casefold(), character.lower(), character)


def _compatible(character: str) -> str:
    return _one_of(unicodedata.normalize("NFKC", character), character)


def _bare(form: str) -> str:
    """The one character that is left without accents and styling, or else the form itself."""
    bare = "".join(part for part in unicodedata.normalize("NFKD", form) if unicodedata.category(part) != "Mn")
    return bare if len(bare) == 1 and not bare.isspace() else form


def _named(character: str) -> str:
    """The letter under a stroke, a hook or a frame, which only its name gives away."""
    named = _LATIN_NAME.search(unicodedata.name(character, ""))
    return named[1].lower() if named else _small(character)


def _linked(form: str) -> list[str]:
    # The package fences right-to-left characters with U+200E.
    entries = confusables.confusables_data.get(form) or confusables.confusables_data.get(f"\u200e{form}\u200e", [])
    return [entry["c"].strip("\u200e") for entry in entries]


@cache
def _look_alikes(character: str) -> list[str]:
    """Likeliest first, so a capital that looks like both I and l is an I. Unicode links them through a prototype."""
    prototype = linked[0] if len(linked := _linked(character)) == 1 else character
    alike = {other for form in (prototype, _bare(prototype)) for other in (form, *_linked(form)) if len(other) == 1}
    return sorted(alike, key=lambda other: (not other.isalpha(), other.isupper() != character.isupper(), other))


@cache
def _readings(character: str) -> tuple[str, ...]:
    """What a character may stand for, likeliest first."""
    bare = _bare(character)
    cases = [_one_of(bare.upper(), bare), _small(bare)]
    if bare.isascii():  # Both cases must agree, whichever script they imitate.
        alike = [other for shape in cases for other in _look_alikes(shape) if other.isalpha()]
    else:
        unaccented = character if bare == character else unicodedata.normalize("NFD", character)[0]
        alike = [other for shape in (unaccented, bare, *cases) for other in _look_alikes(shape)]
    return tuple(dict.fromkeys(map(_small, [character, _compatible(character), bare, *alike, _named(bare)])))


def _reading(character: str, known: Container[str]) -> str | None:
    return next((reading for reading in _readings(character) if reading in known), None)


@cache
def _script_of(character: str) -> tuple[str, bool] | None:
    """A letter's script, and whether the letter imitates nothing in ASCII."""
    script = categories.alias(character)
    if script in _NO_SCRIPT or unicodedata.category(character)[0] not in "LM":
        return None
    return script, script != "LATIN" and _reading(character, string.printable) is None


class Census:
    """The characters of some texts, and the scripts that they are written in."""

    def __init__(self) -> None:
        self.counts, self._rows = count_characters([]), 0
        self.sample: list[str] = []
        """Some of the texts, from all over the data."""
        self._with_any: Counter[str] = Counter()
        self._with_own: Counter[str] = Counter()

    def add(self, texts: Texts) -> None:
        counts = count_characters(texts)
        self.counts, self._rows = self.counts + counts, self._rows + len(texts)
        letters = {point: kind for point in np.flatnonzero(counts).tolist() if (kind := _script_of(chr(point)))}
        points, lengths = end_to_end(texts)
        starts = (np.cumsum(lengths) - lengths)[lengths > 0]
        self.sample += (
            str(texts[row])[:2000] for row in range(0, len(texts), 1 + 8 * self.counts.sum() // _SAMPLED_CHARACTERS)
        )
        self.sample = self.sample[:: 1 + sum(map(len, self.sample)) // _SAMPLED_CHARACTERS]

        def rows_with(chosen: Iterable[int]) -> int:
            is_chosen = np.zeros(len(counts), bool)
            is_chosen[list(chosen)] = True
            return int(np.logical_or.reduceat(is_chosen[points], starts).sum())

        for script in {script for script, _ in letters.values()}:
            self._with_any[script] += rows_with(point for point, kind in letters.items() if kind[0] == script)
            self._with_own[script] += rows_with(point for point, kind in letters.items() if kind == (script, True))

    def scripts(self) -> set[str]:
        """The scripts in use. Without any, look-alikes are read as Latin."""
        return {
            script
            for script, rows in self._with_any.items()
            if rows >= _SHARE_WITH_ANY_LETTERS * self._rows
            or self._with_own[script] >= _SHARE_WITH_OWN_LETTERS * self._rows
        } or {"LATIN"}


def is_separator(character: str) -> bool:
    return character in _matching(_SEPARATOR)


def _with_plain_punctuation(plain: Alphabet) -> Alphabet:
    """No punctuation is a look-alike of a letter, so that it can all be ignored."""
    spellings = (one if is_separator(one[0]) else "".join(filterfalse(is_separator, one)) for one in plain.spellings)
    return replace(plain, spellings=tuple(spellings))


def flag_alphabet(census: Census, _options: object = None) -> Alphabet:
    census.add([string.punctuation + "".join(chain(*IMITATED.items()))])
    return _with_plain_punctuation(folding_alphabet(census))


def word_alphabet(census: Census, _options: object = None) -> HashedWords:
    """Punctuation is no part of a word."""
    plain = _with_plain_punctuation(folding_alphabet(census))
    ignored = plain.blank + plain.ignored + "".join(one for one in plain.spellings if is_separator(one[0]))
    spellings = tuple(one for one in plain.spellings if not is_separator(one[0]))
    ignored = "".join(sorted({*ignored, *_matching(_SEPARATOR)} - {*SPACES, *"".join(spellings)}))
    return HashedWords.of(Alphabet(spellings, False, SPACES, ignored), census.sample)


def folding_alphabet(census: Census, _options: object = None) -> Alphabet:
    """One token for each character that the texts hold and that is no variant of another, commonest first."""
    scripts, blank, invisible = census.scripts(), _matching(_BLANK), _matching(_INVISIBLE)
    order = np.argsort(-census.counts, kind="stable")[: np.count_nonzero(census.counts)]
    seen = [
        c for c in map(chr, order.tolist()) if c not in blank and c not in invisible and not "\ud800" <= c <= "\udfff"
    ]
    native = frozenset().union(*(_matching(rf"[\p{{scx={name}}}--\p{{scx=Latin}}]") for name in scripts - {"LATIN"}))
    letters = {_small(_compatible(c)) for c in seen} & native
    own = letters | {*string.digits, *string.punctuation, *string.ascii_lowercase * ("LATIN" in scripts)}
    others: set[str] = set()

    def folded(character: str) -> str | None:
        return _reading(character, own) or _reading(character, others)

    for character in seen:
        if folded(character) is None:
            others.add(_named(_bare(character)))
    spellings = {name: name for name in list(dict.fromkeys(filter(None, map(folded, seen))))[: MAX_TOKENS - 3]}
    marks = _matching(r"\p{M}")
    confusable = {form.strip("\u200e") for form in confusables.confusables_data}
    candidates = {*seen, *marks, *_matching(_HAS_OTHER_FORM), *(form for form in confusable if len(form) == 1)}
    ignored = set(invisible)
    for character in sorted(candidates - blank - invisible - set(spellings)):
        if (name := folded(character)) in spellings:
            spellings[name] += character
        elif name is None and character in marks and character not in native:
            ignored.add(character)
    return Alphabet(tuple(spellings.values()), False, " " + "".join(sorted(blank - {" "})), "".join(sorted(ignored)))
