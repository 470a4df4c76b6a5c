import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

from lipjax.text.alphabet import Alphabet, count_characters
from tests.zoo import AWKWARD

ANY_TEXT = st.text(st.sampled_from(AWKWARD + "aAσ\ud83d\ude00") | st.characters(), max_size=8)


@pytest.mark.parametrize("drops_unknown", [False, True])
@settings(derandomize=True, database=None, deadline=None)
@given(first=ANY_TEXT, second=ANY_TEXT)
def test_tokens_are_never_further_apart_than_their_texts(drops_unknown, first, second):
    alphabet = Alphabet.from_json({"spellings": ["aA", "σΣ", "iI", " ", "\0", "😀"], "drops_unknown": drops_unknown})
    flat, offsets = alphabet.encode([first, second])
    assert Levenshtein.distance(flat[: offsets[1]].tolist(), flat[offsets[1] :].tolist()) <= Levenshtein.distance(
        list(map(ord, first)), list(map(ord, second))
    )
    assert drops_unknown or offsets.tolist() == [0, len(first), len(first) + len(second)]


def test_every_code_point_is_read_as_the_authors_read_it():
    characters = list("aki σß")
    alphabet = Alphabet.ignoring_case(characters, drops_unknown=True)
    everything = "".join(map(chr, range(sys.maxunicode + 1)))
    expected = [characters.index(c.lower()) + 1 if c.lower() in characters else alphabet.size for c in everything]
    np.testing.assert_array_equal(alphabet.tokens_of(everything), expected)


def test_unseen_code_points_share_one_token():
    alphabet = Alphabet.ignoring_case("b\0a", drops_unknown=False)
    assert alphabet.encode(["bA\0", "", "zİ😀"]).padded().tolist() == [[1, 3, 2], [0, 0, 0], [4, 4, 4]]
    assert alphabet.size == 5


def test_rare_characters_are_left_out_of_the_commonest():
    alphabet = Alphabet.of_commonest(count_characters(["aAAbbc"]), least_share=0.2)
    assert alphabet.encode(["cBa"]).flat.tolist() == [2, 1]


def test_only_the_outer_blanks_of_each_text_are_trimmed():
    alphabet, texts = Alphabet(("a",), False, blank=" "), [" a  a ", "  ", "", " ", "a", "a a  ", " a"]
    trimmed, expected = alphabet.encode(texts).trimmed(), alphabet.encode([text.strip() for text in texts])
    assert (trimmed.flat.tolist(), trimmed.offsets.tolist()) == (expected.flat.tolist(), expected.offsets.tolist())
