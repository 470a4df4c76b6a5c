"""No text within k edits of the raw string has a margin below `margin_bound`."""

import numpy as np
import pytest

import lipjax
from lipjax.text.lipslev import constants
from tests import oracles, zoo
from tests.zoo import AWKWARD, NORMS, random_text


def slack(model, text, characters, max_k):
    """How far the true worst margins lie above the bounds. The batch call and the kernel must both be below."""
    worst = oracles.worst_margins(model, text, characters, max_k)
    bound = lipjax.certify(model, [text], max_k=max_k).margin_bound[0]
    assert (bound <= worst).all(), (text, bound, worst)
    tokens = np.pad(model.encode([text])[0], (0, 32))[:32]
    kernel = np.asarray(lipjax.margin_bound(model, tokens, np.arange(1, max_k + 1)))
    assert (kernel <= worst).all(), (text, kernel, worst)
    np.testing.assert_allclose(kernel, bound, rtol=1e-4, atol=1e-4)
    return worst - bound


@pytest.mark.parametrize("p", NORMS)
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_lipslev_within_three_edits(p, depth):
    rng = np.random.default_rng(depth)
    for seed in range(6):
        model = zoo.lipslev(seed, p, depth, characters="aσ ", signs=seed % 2)
        slack(model, random_text(rng, "aΣ İ", seed), "aΣ \0", max_k=3)
        slack(model, random_text(rng, AWKWARD + "aaa", 14), AWKWARD + "a", max_k=1)


@pytest.mark.parametrize("make", [zoo.ngram_votes, zoo.listed_votes])
@pytest.mark.parametrize("width", [1, 2, 3, 5])
def test_votes_within_three_edits(width, make):
    rng = np.random.default_rng(width)
    for seed in range(6):
        model = make(seed, width, "aσ ", spread=(12, 100)[seed % 2])
        slack(model, random_text(rng, "aΣ İ", seed), "aΣ \0", max_k=3)
        slack(model, random_text(rng, AWKWARD + "aaa", 14), AWKWARD + "a", max_k=1)


@pytest.mark.parametrize("width", [1, 2, 3])
def test_the_vote_bound_is_reached_by_hostile_votes(width):
    rng = np.random.default_rng(width)
    gaps = [slack(zoo.hostile_votes(seed, width), random_text(rng, "ab", 7), "ab?", 3) for seed in range(25)]
    # At a width of 1 there is only one hostile window, and it votes once.
    assert (np.min(gaps, axis=0)[: min(width, 2)] == 0).all()


@pytest.mark.parametrize(("window", "depth"), [(1, 1), (2, 1), (3, 1), (2, 2)])
def test_the_lipslev_constant_is_reached_by_sign_patterns(window, depth):
    rng = np.random.default_rng(window)
    reached = 0
    for _ in range(120):
        kernels = rng.choice([0, 1, 1, -1], (depth - 1, window, 1, 1))
        model = zoo.from_tables(rng.choice([-1, 0, 1], (window, 3, 1)), [[1], [-1]], "abc", kernels)
        text = random_text(rng, "abc"[: rng.integers(1, 4)], 9)
        reached += slack(model, text, "abc", 1)[0] < 0.01 and lipjax.lipschitz_constant(model)[0, 1] > 1
    assert reached


def test_the_shift_of_a_deletion_is_paid_for():
    # Every second window of "abab..." fires, and a deletion breaks those that straddle it.
    model = zoo.from_tables([[[1], [-1]], [[-1], [1]]] * 4, [[1], [0]], "ab")
    text = "ab" * 10
    drop = model.logits([text])[0, 0] - oracles.worst_margins(model, text, "ab", 1)[0]
    assert drop > 16  # What a substitution can cost: 2 at each of 8 taps.
    slack(model, text, "ab", 1)


def test_the_sentence_constant_is_smaller_and_holds_for_later_edits():
    # "c" is worth most and "b" least, so the costliest swap needs a "c" in the text.
    model = zoo.from_tables([[[1, 0], [0, 1], [9, 0]]], [[1, 0], [0, 1]], "abc")
    local = lipjax.lipschitz_constant(model, model.encode(["aaaaaaa"]))[0, 0, 1]
    assert local < lipjax.lipschitz_constant(model)[0, 1]
    slack(model, "aaaaaaa", "abc", 3)


def test_boxed_constants_hold_for_large_alphabets(monkeypatch):
    monkeypatch.setattr(constants, "_MOST_VALUES", 0)
    rng = np.random.default_rng(0)
    for seed in range(8):
        # A shape of its own, so that no program compiled without the box is reused.
        model = zoo.lipslev(seed, 2, depth=1 + seed % 2, characters="abcde", channels=2, signs=seed > 3)
        slack(model, random_text(rng, "abcde", 5), "abcde", 2)


@pytest.mark.parametrize("depth", [1, 2])
def test_rounding_is_paid_for_where_it_is_all_that_is_left(depth):
    # Both classes score about a million and differ by 1e-7 of that, so the computed margin is mostly noise.
    rng = np.random.default_rng(0)
    for _ in range(10):
        head = 1 + rng.random(8)
        model = zoo.from_tables(
            1000 + rng.random((1, 2, 8)), [head * (1 + 1e-7), head], "ab", rng.random((depth - 1, 1, 8, 8))
        )
        text = random_text(rng, "ab", 100)
        bound = lipjax.certify(model, [text], max_k=1).margin_bound[0]
        assert bound <= oracles.worst_margins(model, text, "ab", 1)


def test_rounding_inside_a_deep_layer_is_paid_for():
    # The second layer subtracts two huge, nearly equal channels, so it passes on little but rounding error.
    rng = np.random.default_rng(0)
    for _ in range(10):
        rows = np.repeat(1e6 + rng.random((1, 2, 1)) * 1e5, 2, axis=2)
        kernel = [[[[0.7 * (1 + 3e-7), 0], [-0.7, 0]]]]
        model = zoo.from_tables(rows, [[1, 0], [0, 0]], "ab", kernel)
        layers, stated = model.network.layers(), model.network.constants().window_error[0]
        exact = np.asarray(layers.tables, float)[0, 1:] @ np.asarray(layers.kernels, float)[0, 0, :, 0]
        error = abs(model.logits(["a", "b"])[:, 0] - exact).max()
        assert error <= stated < 2


@pytest.mark.parametrize("seed", range(3))
def test_votes_on_a_text_of_several_pieces(seed):
    # The second half leans to another class, so its pieces must be measured again for the text's leader.
    model = zoo.hostile_votes(seed, width=3, n_classes=3)
    rng = np.random.default_rng(seed)
    text = random_text(rng, "ab", 1020 + seed) + "?" * (300 + 600 * seed)
    result = lipjax.certify(model, [text], max_k=200)
    assert result.margin_bound[0, 0] <= oracles.worst_margins(model, text, "ab?", 1)[0]
    whole = np.asarray(lipjax.margin_bound(model, model.encode([text])[0], np.arange(1, 201), max_k=200))
    assert (result.margin_bound[0] <= whole).all()
    np.testing.assert_array_equal(result.margin_bound[0, :8], whole[:8])


def test_the_best_run_may_straddle_two_pieces():
    model = zoo.wrap(zoo.ListedVotes(np.zeros((3, 3, 3, 2))), "a", drops_unknown=False)
    model.network.listed[...] = model.network.listed[...].at[..., 0].set(32 * (np.indices((3, 3, 3)) == 1).any(axis=0))
    texts = ["?" * place + "a" + "?" * 30 for place in range(505, 520)]
    # The three windows around "a" are all the support, and one edit removes them.
    np.testing.assert_array_equal(lipjax.certify(model, texts, max_k=1).margin_bound, -3)


def test_the_kernel_stays_true_past_its_static_budget():
    model = zoo.listed_votes(0, lean=30)
    text = random_text(np.random.default_rng(0), "abc", 60)
    budgets = np.arange(1, 21)
    loose = lipjax.margin_bound(model, model.encode([text])[0], budgets, max_k=2)
    assert (loose <= lipjax.certify(model, [text], max_k=20).margin_bound[0]).all()


def test_a_window_function_sees_one_integer_type_on_every_path():
    class Differences(zoo.ListedVotes):
        def cast(self, taps):
            return super().cast(taps) * (taps[1] - taps[0] >= 0)[:, None]

    model = zoo.wrap(Differences(np.random.default_rng(0).integers(0, 33, (4, 4, 2))), "ab", drops_unknown=False)
    np.testing.assert_array_equal(model(model.encode(["abba?a"])), model.logits(["abba?a"]))


@pytest.mark.parametrize("k", [np.uint32(2**31), np.int64(2**32), np.nan, np.inf, -1])
def test_a_budget_out_of_range_proves_nothing(k, bundled):
    assert lipjax.margin_bound(bundled, bundled.encode(["A late goal won the cup final."])[0], k) == -np.inf


def test_a_margin_that_overflows_proves_nothing():
    assert lipjax.certify(zoo.from_tables([[[1]]], [[5e37], [-5e37]], "a"), ["aaaa"]).radius[0] == 0
