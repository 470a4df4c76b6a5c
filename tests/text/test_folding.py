"""What a new model reads alike, and what a script keeps."""

import string
import sys
import unicodedata
from functools import cache

import numpy as np
import pytest
import regex
from rapidfuzz.distance import Levenshtein

from lipjax.text.alphabet import PAD
from lipjax.text.folding import Census, folding_alphabet
from tests.zoo import DISGUISES, random_text

ENGLISH = ("The quick brown fox jumps over the lazy dog, 0123456789 times!", string.punctuation)
EVERYTHING = [chr(point) for point in range(sys.maxunicode + 1)]


@cache
def alphabet_of(*texts):
    census = Census()
    census.add(list(texts))
    return folding_alphabet(census)


def read(alphabet, text):
    return alphabet.encode([text]).trimmed().flat.tolist()


@pytest.mark.parametrize("disguise", DISGUISES)
def test_a_disguise_is_read_as_the_plain_text(disguise):
    alphabet, text = alphabet_of(*ENGLISH), ENGLISH[0] + " " + ENGLISH[0].upper()
    assert DISGUISES[disguise](text) != text
    assert read(alphabet, DISGUISES[disguise](text)) == read(alphabet, text)


def test_printable_ascii_is_merged_only_by_case():
    printable = string.ascii_lowercase + string.digits + string.punctuation
    assert len(set(read(alphabet_of(*ENGLISH), printable))) == len(printable)


def test_every_form_of_an_ascii_character_is_read_as_it():
    alphabet, checked = alphabet_of(*ENGLISH), 0
    tokens = alphabet.tokens_of("".join(EVERYTHING))
    for character in filter(unicodedata.decomposition, EVERYTHING):
        bare = regex.sub(r"\p{Mn}", "", unicodedata.normalize("NFKD", character))
        if len(bare) == 1 and "!" <= bare <= "~":
            assert tokens[ord(character)] == tokens[ord(bare)], character
            checked += 1
    assert checked > 1400


def test_every_format_character_is_ignored_and_all_other_white_space_is_the_pad():
    alphabet = alphabet_of(*ENGLISH)
    assert not len(alphabet.encode(["".join(c for c in EVERYTHING if unicodedata.category(c) == "Cf")]).flat)
    assert set(alphabet.tokens_of("".join(c for c in EVERYTHING if c.isspace() and c != "\r")).tolist()) == {PAD}


def test_a_letter_that_looks_different_in_each_case_merges_no_others():
    alphabet = alphabet_of(*ENGLISH)
    assert read(alphabet, "Νν") == read(alphabet, "nv") != read(alphabet, "nn")


@pytest.mark.parametrize(
    ("texts", "first", "second"),
    [
        (("दिन में काम", "दान की बात"), "दिन", "दान"),
        (("कुल फूल", "कल फल"), "कुल", "कल"),
        (("ไม่ดี", "ไม้ดู"), "ไม่", "ไม้"),
        (("мой дом", "мои дамы"), "мой", "мои"),
        (("это кот, a cat", "это кит"), "с", "о"),
        (("это сор, a cop", "это кит"), "сор", "cop"),
        (("かきく", "がぎぐ"), "か", "が"),
        (("한국어", "항구"), "한", "항"),
    ],
)
def test_a_script_in_use_keeps_its_letters_and_signs(texts, first, second):
    alphabet = alphabet_of(*texts)
    assert read(alphabet, first) != read(alphabet, second)
    assert read(alphabet, f" {first.upper()}\u200b\r\n") == read(alphabet, first)


def test_a_few_disguised_training_rows_do_not_make_a_script():
    alphabet = alphabet_of(*ENGLISH * 10, DISGUISES["look-alikes"](ENGLISH[0]))
    assert read(alphabet, "сор") == read(alphabet, "cop")


def test_latin_look_alikes_of_a_cyrillic_text_are_free():
    alphabet = alphabet_of("съешь же ещё этих мягких французских булок, да выпей чаю")
    assert read(alphabet, "COP cop") == read(alphabet, "сор сор")


def test_one_edit_of_any_text_is_at_most_one_of_its_tokens():
    rng, alphabet = np.random.default_rng(0), alphabet_of(*ENGLISH, "दिन ﬁß")
    for _ in range(300):
        first, second = (random_text(rng, "aÁe\u0301\u200b\r\n ﬁßİ𝐚िद\ud800😀", 5) for _ in range(2))
        tokens = (alphabet.encode([text]).flat.tolist() for text in (first, second))
        assert Levenshtein.distance(*tokens) <= Levenshtein.distance(list(map(ord, first)), list(map(ord, second)))
