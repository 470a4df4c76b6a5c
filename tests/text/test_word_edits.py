"""Radii in words, against enumeration on raw strings."""

import sys
import unicodedata
from itertools import permutations

import numpy as np
import pytest

import lipjax
from lipjax import LipjaxError
from lipjax.text.hashed_words import SPACES
from tests import oracles, zoo

# What an attacker types: the model's own common words, a long one, and some of which it reads little or nothing.
WORDS = ("a", "b", "ab", "ba", "abab", "ababa", "ababab", "bbbbbbba", "a\u2800b", "?", ".")
LETTERS = "".join(map(chr, range(65, 65 + len(WORDS))))


def spelled(coded):
    return " ".join(WORDS[ord(letter) - 65] for letter in coded)


def worst_margins(model, coded, max_k):
    leader = model.predict([spelled(coded)])[0]
    balls = oracles.balls(coded, LETTERS, max_k)
    return np.array([oracles.margins(model.logits(list(map(spelled, ball))), leader).min() for ball in balls])


def test_words_end_where_python_splits_and_nowhere_else():
    assert set(SPACES) == {c for c in map(chr, range(sys.maxunicode + 1)) if c.isspace()}
    texts = ["", "a", "b\ra", " ", "ab\u200bab . a\x1cb ", ".", "ababab ababb", "a"]
    alphabet = zoo.word_pairs(0).alphabet
    each = [[token for word in text.split() for token in alphabet.encode([word]).flat] for text in texts]
    together = alphabet.encode(texts)
    assert [own.tolist() for own in np.split(together.flat, together.offsets[1:-1])] == each
    assert together.lengths.tolist() == [0, 1, 2, 0, 3, 0, 2, 1]


@pytest.mark.parametrize("n_classes", [2, 3, 5])
def test_no_word_edits_go_below_either_bound_and_both_are_reached(n_classes):
    reached, decided = {"lipschitz": 0, "exact": 0}, 0
    for seed in range(8):
        rng, model = np.random.default_rng(seed), zoo.word_pairs(seed, n_classes)
        for coded in ("", "AAAA", "ABABAB", *(zoo.random_text(rng, LETTERS, 7) for _ in range(2))):
            text, worst = spelled(coded), worst_margins(model, coded, 2)
            for method in reached:
                result = lipjax.certify(model, [text], 2, method)
                assert (result.margin_bound[0] <= worst).all()
                reached[method] += (result.margin_bound[0] == worst).any()
            if (witness := result.witness[0]) is not None:
                assert model.predict([witness])[0] != result.prediction[0]
                assert (
                    result.radius[0] < result.witness_distance[0] == oracles.levenshtein(text.split(), witness.split())
                )
                decided += result.witness_distance[0] == result.radius[0] + 1
    assert reached["exact"] > reached["lipschitz"] >= (n_classes == 2)
    assert decided >= 5


def test_a_repeated_pair_may_go_or_stay_whichever_is_worse():
    for seed in range(8):
        model, cases = (
            zoo.word_pairs(seed, lean=0),
            ["AAA", "BBB", "CCC", *(f"{c}{a}{b}{a}{b}" for a, b, c in permutations("ABCD", 3))],
        )
        result = lipjax.certify(model.with_bias({0: 1}), list(map(spelled, cases)), 1, "exact")
        assert (result.margin_bound <= [worst_margins(model.with_bias({0: 1}), coded, 1) for coded in cases]).all()


@pytest.fixture(scope="module")
def trained():
    return lipjax.train(*zoo.topics(np.random.default_rng(0), 90), unit="word", epochs=60, validation=0)


def test_a_trained_model_bears_what_it_proves_and_exact_finds_the_next_edit(trained, tmp_path):
    trained.save(tmp_path / "model")
    model, (texts, labels) = lipjax.load(tmp_path / "model"), zoo.topics(np.random.default_rng(1), 12)
    exact, attacked = lipjax.certify(model, texts, 20, "exact"), lipjax.attack(model, texts, 20)
    assert [model.classes[index] for index in exact.prediction] == labels
    assert exact.threat == attacked.threat == model.threat == lipjax.TextThreat("word")
    assert (exact.radius >= lipjax.certify(model, texts, 20).radius).all()
    assert exact.radius.min() >= 1
    assert (np.array(exact.witness_distance) == exact.radius + 1).mean() > 0.7
    assert (attacked.witness_distance > exact.radius).all()
    assert (model.predict(attacked.witness) != exact.prediction).all()
    untidy = ["\n  " + text.upper().replace(" ", " ,\t\xa0").replace("O", "О\u200b") + "!!! ---" for text in texts]
    assert np.array_equal(model.logits(untidy), model.logits(texts))
    punctuation = [c for c in map(chr, range(sys.maxunicode + 1)) if unicodedata.category(c)[0] == "P"]
    assert not model.encode(punctuation).any()
    assert np.array_equal(model(model.encode(texts)), model.logits(texts))
    assert np.array_equal(
        lipjax.margin_bound(model, model.encode(texts), 2), lipjax.certify(model, texts).margin_bound[:, 1]
    )
    assert next(lipjax.stream(model, texts))["threat"][0].as_py() == "word edits"


def test_a_model_without_common_words_finds_what_deletions_can():
    model = zoo.word_pairs(0, common=())
    model = model.with_bias({model.logits(["a b"])[0].argmin(): 1 / 32})
    assert lipjax.certify(model, ["a b"], 2, "exact").witness == lipjax.attack(model, ["a b"]).witness != [None]


def test_rs_del_deletes_whole_words():
    seen = set()

    def has_a_yes(texts):
        seen.update(word for text in texts for word in text.split(" "))
        return [[0.5, "yes" in text.split()] for text in texts]

    result = lipjax.certify(has_a_yes, ["yes  no\t" * 90, "maybe"], method="rs-del", unit="word")
    assert (seen - {"no\tyes", "no\t"}, result.threat.unit) == ({"yes", "no", "maybe", ""}, "word")
    assert (result.prediction.tolist(), result.radius.tolist()) == ([1, 0], [6, 6])


@pytest.mark.parametrize("options", [{"method": "ibp"}, {"method": "brute-force"}, {"unit": "character"}])
def test_a_method_without_a_proof_for_words_is_refused(options):
    with pytest.raises(LipjaxError, match=r"no proof for word edits|cannot count"):
        lipjax.certify(zoo.word_pairs(0), ["a"], **options)
