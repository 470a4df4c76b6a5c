"""Exact search against plain enumeration of raw strings."""

import numpy as np
import pytest

import lipjax
from lipjax.text.exact import clusters
from lipjax.text.exact.search import TextSearch
from lipjax.text.exact.shapes import count_shapes, shapes_of
from tests import oracles, zoo
from tests.zoo import random_text


def leaning_lipslev(seed, window, depth):
    """Class 0 gains a little from every window, so that radii of 0 to 3 all occur on short texts."""
    rng = np.random.default_rng(seed)
    tables = rng.normal(size=(window, 2, 4))
    tables[..., 0] = 1
    head = rng.normal(size=(3, 4))
    head[:, 0] = [0.5 + seed % 4, 0, 0]
    kernels = rng.normal(size=(depth - 1, window, 4, 4)) / 2
    kernels[..., 0, :] = 0
    kernels[..., 0] = [1, 0, 0, 0]
    return zoo.from_tables(tables, head, "ab", kernels)


MODELS = {
    **{
        f"votes-{w}": lambda seed, w=w: zoo.ngram_votes(seed, w, "ab", 2 + 3 * (w % 2), lean=8 + 8 * (seed % 3))
        for w in (1, 2, 3, 4)
    },
    "listed": lambda seed: zoo.listed_votes(seed, 2, "ab"),
    **{
        f"lipslev-{w}x{d}": lambda seed, w=w, d=d: leaning_lipslev(seed, w, d)
        for w, d in ((1, 1), (3, 1), (4, 1), (2, 2))
    },
    "hostile": lambda seed: zoo.hostile_votes(seed, width=3, n_classes=3),
}


@pytest.mark.parametrize("kind", MODELS)
def test_exact_equals_enumeration_up_to_three_edits(kind):
    rng, radii = np.random.default_rng(0), set()
    for seed in range(12):
        model = MODELS[kind](seed)
        texts = [random_text(rng, "aAbbİ", length) for length in (seed % 4, 7, 11)]
        result = lipjax.certify(model, texts, max_k=3, method="exact")
        oracles.check_witnesses(model, texts, result)
        assert (lipjax.certify(model, texts, max_k=3).margin_bound <= result.margin_bound).all()
        for row, text in enumerate(texts):
            worst = oracles.worst_margins(model, text, "ab😀", 3)
            assert (result.margin_bound[row] <= worst).all()
            assert result.radius[row] == (worst > 0).sum(), (seed, text, worst)
            if result.radius[row] < 3 and worst[result.radius[row]] < 0:
                assert result.witness_distance[row] == result.radius[row] + 1
        radii.update(result.radius.tolist())
    assert len(radii) >= 3


@pytest.mark.parametrize("kind", MODELS)
def test_the_least_margin_itself_is_found(kind, monkeypatch):
    """With the lead moved to just above or below the worst drop, only a search that misses nothing is right."""
    monkeypatch.setattr(clusters, "_VALUES_AT_ONCE", 2**9)  # Several parts and chunks even here.
    rng = np.random.default_rng(1)
    for seed in range(5):
        model, text = MODELS[kind](seed), random_text(rng, "ab", 3 + 2 * seed)
        logits, local = model.logits([text])[0], model.network.locality(model.alphabet.typeable)
        leader = logits.argmax()
        for k, worst in enumerate(oracles.worst_margins(model, text, "ab?", 3), 1):
            for gap in (0.01, -0.01):
                bias = np.eye(len(logits))[leader] * (gap - worst)
                if (logits + bias).argmax() != leader:
                    continue

                def moved(texts, model=model, bias=bias):
                    return model.logits(texts) + bias

                search = TextSearch(
                    local, model.alphabet, moved, text, leader, logits + bias, np.full(k, -1e3), np.full(k, 1e-4)
                )
                bound, witness, _ = search.run(1e9)
                assert (bound[-1] > 0, witness is None) == (gap > 0, gap > 0), (seed, k, gap)


def test_a_witness_may_need_two_adjacent_edits_that_are_harmless_alone():
    votes = np.zeros((4, 4, 4, 2))
    votes[1, 1, 1, 0] = 1
    votes[1, 2, 3, 1] = 32  # "ab" and then a character that is in no alphabet
    model = zoo.wrap(zoo.ListedVotes(votes), "ab", drops_unknown=False)
    result = lipjax.certify(model, ["a" * 20], method="exact")
    assert (result.radius[0], result.witness_distance[0]) == (1, 2)
    assert "ab§" in result.witness[0]


def test_the_empty_text_can_be_a_witness_and_a_tie_is_unproved():
    flips = lipjax.certify(zoo.from_tables([[[1]]], [[0], [1]], "a"), ["aa"], method="exact")
    assert (flips.radius[0], flips.witness[0], flips.witness_distance[0]) == (1, "", 2)
    holds = lipjax.certify(zoo.from_tables([[[1]]], [[1], [0]], "a"), ["aa"], method="exact", max_k=3)
    assert (holds.radius[0], holds.witness[0]) == (1, None)


def test_a_margin_within_the_allowance_is_unproved():
    model = zoo.from_tables([[[1, 0], [0, 1]]], [[1, 0], [0, 2 - 2e-6]], "ab")
    assert 0 < oracles.worst_margins(model, "aaa", "ab", 1)[0] < 1e-5
    result = lipjax.certify(model, ["aaa"], method="exact", max_k=1)
    assert (result.radius[0], result.witness[0]) == (0, None)


@pytest.mark.parametrize("kind", ["votes-3", "lipslev-3x1"])
def test_the_work_limit_leaves_a_gap_and_never_a_guess(kind):
    model, rng = MODELS[kind](1), np.random.default_rng(0)
    texts = [random_text(rng, "ab", length) for length in range(10, 30)]
    full = lipjax.certify(model, texts, max_k=3, method="exact")
    proved = []
    for limit in (0, 1e3, 1e4, 1e5):
        result = lipjax.certify(model, texts, max_k=3, method="exact", work_limit=limit)
        oracles.check_witnesses(model, texts, result)
        assert (result.radius <= full.radius).all()
        proved.append(result.radius.sum())
    assert lipjax.certify(model, texts, max_k=3).radius.sum() == proved[0] < full.radius.sum()


@pytest.mark.parametrize("width", [2, 3, 5])
def test_shapes_are_counted_without_listing_them(width):
    assert [count_shapes(cost, width) for cost in (1, 2, 3)] == [
        len(shapes_of(cost, width).source) for cost in (1, 2, 3)
    ]


def test_the_authors_model_agrees_row_by_row(authors_model, authors_expected, ag_test):
    result = lipjax.certify(authors_model, ag_test["text"], max_k=1, method="exact")
    np.testing.assert_array_equal(result.radius, authors_expected["worst_margin_k1"] > 0)
    assert (result.margin_bound[:, 0] <= authors_expected["worst_margin_k1"]).all()
    assert [witness is None for witness in result.witness] == (result.radius == 1).tolist()
    assert ((result.prediction == ag_test["label"]) & (result.radius == 1)).sum() == 619


def test_real_rows_are_decided_and_the_methods_are_ordered(bundled, ag_test):
    texts = ag_test["text"][:60]
    exact = lipjax.certify(bundled, texts, max_k=2, method="exact")
    assert [witness is None for witness in exact.witness] == (exact.radius == 2).tolist()
    assert (lipjax.certify(bundled, texts, max_k=2).radius <= exact.radius).all()
    assert (lipjax.certify(bundled, texts, method="ibp").radius <= exact.radius).all()
    attacked = lipjax.attack(bundled, texts)
    oracles.check_witnesses(bundled, texts, attacked)
    assert all(
        radius < (distance or 9) for radius, distance in zip(exact.radius, attacked.witness_distance, strict=True)
    )
