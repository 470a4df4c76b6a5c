"""Windows that vote once, with free white space, against enumeration on raw strings."""

from itertools import product

import jax.numpy as jnp
import numpy as np
import pytest

import lipjax
from lipjax.text import repeats
from lipjax.text.alphabet import offsets_of
from lipjax.text.baselines import charmer
from lipjax.text.votes.ngrams import NgramVotes
from tests import oracles, zoo
from tests.zoo import random_text

TYPED = "ab ?"
MODELS = {
    "two classes": lambda seed: zoo.ngram_votes(seed, 2, "ab", 2, spread=60, lean=25),
    "duels": lambda seed: zoo.ngram_votes(seed, 3, "ab", 3, spread=30, lean=20),
    "race": lambda seed: zoo.ngram_votes(seed, 3, "ab", 5, spread=20, lean=20),
    "single characters": lambda seed: zoo.ngram_votes(seed, 1, "ab", 2, spread=60, lean=5),
    "any function": lambda seed: zoo.listed_votes(seed, 2, "ab"),
}


def repetitive(rng):
    """A text of repeated stretches, in disguise."""
    parts = [random_text(rng, "aab ", size) for size in (1, 2, 2)]
    text = "".join(parts[index] for index in rng.integers(3, size=rng.integers(5)))
    return "".join(rng.choice([c, c, c.upper(), c + "\u200b", c.replace(" ", "\r\n")]) for c in text)


def worst_with_free_ends(model, text, max_k):
    """More white space at the ends than any edits can use."""
    room = " " * (max_k * model.network.width)
    plain = text.replace("\u200b", "").replace("\r\n", " ").lower()
    return oracles.worst_margins(model, room + plain + room, TYPED, max_k)


@pytest.mark.parametrize(("width", "n_tokens"), [(1, 3), (3, 2), (5, 2), (5, 60_000), (64, 2)])
def test_first_occurrences_are_those_of_a_set(width, n_tokens, monkeypatch):
    monkeypatch.setattr(repeats, "_GROUP", 300)
    rng = np.random.default_rng(width)
    counts = np.array([1, 1, 30, 2, 1, 9, 1])
    rows = rng.choice([0, n_tokens - 1], (counts.sum(), 8 + width - 1), p=[0.4 / width, 1 - 0.4 / width])
    rows[-1] = rows[-2]
    expected = []
    for own in np.split(rows, np.cumsum(counts)[:-1]):
        windows = [tuple(row[start : start + width]) for row in own for start in range(8)]
        expected += [windows.index(window) == place for place, window in enumerate(windows)]
        assert repeats.first_of_kind(list(jnp.asarray(windows).T)).tolist() == expected[-len(windows) :]
    assert repeats.first_in_text(rows.astype(np.uint16), offsets_of(counts), width).ravel().tolist() == expected
    assert 0 < np.mean(expected) < 1


def test_windows_that_differ_only_past_64_bits_are_told_apart():
    windows = np.full((6, 6), 2**16 - 1, np.uint16) - np.eye(6, dtype=np.uint16)
    assert len(set(repeats.window_ids(windows.T, bits=8).tolist())) == 6


@pytest.mark.parametrize("kind", MODELS)
def test_no_free_changes_and_edits_of_the_raw_string_go_below_the_bound(kind):
    rng = np.random.default_rng(0)
    for seed in range(4):
        model, text = zoo.folding(MODELS[kind](seed)), repetitive(rng)
        worst = oracles.worst_margins(model, f"\n {text}\u0301 \r\n", TYPED + "A\u200b\r", 2)
        assert (lipjax.certify(model, [text], 2).margin_bound[0] <= worst).all()
        assert (lipjax.margin_bound(model, np.pad(model.encode([text])[0], (0, 20))[:20], np.r_[1, 2]) <= worst).all()


@pytest.mark.parametrize("kind", MODELS)
def test_every_method_follows_enumeration_with_the_lead_on_either_side_of_it(kind):
    rng, far_out = np.random.default_rng(1), 0
    for seed in range(6):
        base, text = zoo.folding(MODELS[kind](seed)), repetitive(rng)
        leader = base.predict([text])[0]
        for worst_before, gap in product(worst_with_free_ends(base, text, 2), (0.1, -0.1)):
            model = base.with_bias({leader: gap - worst_before})
            worst, exact = worst_with_free_ends(model, text, 2), lipjax.certify(model, [text], 2, "exact")
            assert (exact.margin_bound[0] <= worst).all()
            assert exact.radius[0] == (worst > 0).sum()
            if (witness := exact.witness[0]) is not None:
                assert model.predict([witness])[0] != exact.prediction[0]
                far_out += oracles.levenshtein(text, witness) > exact.witness_distance[0]
            assert 0 in worst or exact.witness_distance[0] == (None if worst[-1] > 0 else exact.radius[0] + 1)
            assert lipjax.certify(model, [text], 1, "ibp").margin_bound[0, 0] <= worst[0]
        forced = lipjax.certify(model, [text], 2, "brute-force")
        assert (forced.radius, forced.margin_bound[0, worst > 0].tolist()) == (exact.radius, worst[worst > 0].tolist())
    assert far_out < 12


def listed(width, **leads):
    """Class 0 leads by so many 32nds on the named windows of a, b and _ for white space."""
    votes = np.zeros((*[4] * width, 2))
    for window, lead in leads.items():
        votes[tuple(map("_ab".index, window))] = max(lead, 0), max(-lead, 0)
    return zoo.folding(zoo.wrap(zoo.ListedVotes(votes), "ab", drops_unknown=False))


def test_a_repeated_window_falls_only_with_its_last_copy():
    result = lipjax.certify(listed(2, ab=32).with_bias({1: 0.5}), ["ab  ab  ab"], 4, "exact")
    assert (result.radius[0], result.witness_distance[0]) == (2, 3)


@pytest.mark.parametrize("method", ["exact", "ibp"])
def test_removing_one_copy_of_a_hostile_window_gains_the_leader_nothing(method):
    model, text = listed(3, aab=32, aba=-32, baa=32).with_bias({0: 0.5}), "aabaa  aba"
    assert oracles.worst_margins(model, text, TYPED, 1)[0] == -0.5
    assert lipjax.certify(model, [text], 1, method).margin_bound[0, 0] <= -0.5


def test_a_hostile_window_counts_once_however_often_it_is_made():
    assert lipjax.certify(listed(2, b_=-32).with_bias({0: 1.5}), ["aaaa"], 3, "exact").radius[0] == 3


def test_an_edit_may_lie_beyond_white_space_that_is_free():
    model = listed(3, _aa=16, aaa=16, aa_=16, _b_=-32, b__=-32, __b=-32).with_bias({0: 1})
    assert oracles.worst_margins(model, "aaa", TYPED, 1)[0] > 0
    for method in ("exact", "brute-force"):
        result = lipjax.certify(model, ["aaa", " aaa\n\n\n\n"], 1, method)
        assert (result.radius.tolist(), result.witness_distance) == ([0, 0], [1, 1])
        assert model.predict(result.witness).tolist() == [1, 1]
    assert lipjax.certify(model, ["aaa"], method="ibp").radius[0] == 0


def test_a_witness_keeps_the_disguise_and_adds_no_white_space_that_it_can_do_without():
    model = listed(2, _b=-32, b_=-32, ab=-16, ba=-16).with_bias({0: 0.75})
    texts = ["A\u200bA\u0301A", "\r\nAAA "]
    for result in (lipjax.certify(model, texts, 1, "exact"), lipjax.attack(model, texts)):
        oracles.check_witnesses(model, texts, result)
        assert result.witness_distance == [1, 1]


@pytest.mark.parametrize("kind", MODELS)
def test_local_scores_of_edits_equal_forward_passes(kind):
    model, rng = zoo.folding(MODELS[kind](1)), np.random.default_rng(0)
    for text in ("", *(repetitive(rng) for _ in range(6))):
        leader = model.predict([text])[0]
        local = model.network.locality(model.alphabet.typeable).seen_from(leader)
        slots, typed = (x.ravel() for x in np.meshgrid(range(2 * len(text) + 1), [-1, *map(ord, "aB ?\u200b")]))
        edits = charmer.Edits(*np.divmod(slots, 2), typed)

        def standings(texts, leader=leader):
            return model.network.standings(model.alphabet.encode(texts), np.eye(len(model.classes))[[leader]])

        scores = charmer.local_scorer(local, model.alphabet, np.zeros(len(model.classes)), text)(edits)
        if kind == "any function":
            standings = model.logits
        np.testing.assert_array_equal(scores, charmer.forward_scorer(standings, text)(edits))


@pytest.mark.parametrize("kind", MODELS)
def test_filler_of_any_length_is_the_same_filler_on_every_path(kind):
    model = zoo.folding(MODELS[kind](0))
    texts = [" " * count + "ab?ba" + "ab " * count for count in (3, 40, 1000)]
    logits, result = model.logits(texts), lipjax.certify(model, texts)
    np.testing.assert_array_equal(model(model.encode(texts)), logits)
    assert (logits == logits[0]).all()
    assert (result.margin_bound == result.margin_bound[0]).all()


def test_distinct_windows_are_counted_and_the_bound_is_reached():
    scores, bands = np.full((2, 1), 127, np.int8), np.zeros((2, 1), np.int8)
    model = zoo.folding(zoo.wrap(NgramVotes(scores, bands + 4, 3, 2), "ab", drops_unknown=False))
    assert model.logits(["a", "aaa", "a" * 99, "", " \u200b\r\n"])[:, 0].tolist() == [1.5, 2.5, 2.5, 0, 0]
    assert lipjax.certify(model, ["a"], 1).margin_bound[0, 0] == oracles.worst_margins(model, "a", TYPED, 1)[0] == 0
