"""The default model's bands and duels, against plain enumeration and a plain forward pass."""

from itertools import combinations, product

import jax.numpy as jnp
import numpy as np
import pytest

import lipjax
from lipjax.text.hashes import gap_rows, ngram_rows
from lipjax.text.votes.contests import contest_of
from lipjax.text.votes.ngrams import NgramVotes
from lipjax.text.votes.packed import PackedTable
from tests import oracles, zoo
from tests.text.test_soundness import slack
from tests.zoo import random_text


def rows_of(hashes, window, n_rows):
    return [int(row) for row in hashes(list(jnp.asarray(window, jnp.int32)), n_rows)]


def windows_of(model, text):
    width = model.network.width
    tokens = np.pad(model.alphabet.encode([text]).flat.astype(np.int32), width - 1)
    return list(np.lib.stride_tricks.sliding_window_view(tokens, width).T)


def plain_logits(model, text):
    (settings, arrays), taps = model.network.to_stored(), windows_of(model, text)
    taps = list(np.unique(taps, axis=1)) if settings.get("once") else taps
    scored = [arrays["lowered"][tap] for tap in taps] if "lowered" in arrays else taps
    scores, bands = arrays["scores"] / 64, arrays["bands"] / 8
    summed = scores[np.array(ngram_rows(scored, len(scores)))[np.array(settings.get("orders", [3, 4, 5])) - 1]].sum(0)
    if len(model.classes) > 4:
        summed -= np.floor(32 * (summed.max(axis=1) + summed.min(axis=1)))[:, None] / 64
    strength = np.clip(summed, -1, 1)
    centres = bands[np.array(gap_rows(taps, len(bands)))]
    totals = (np.abs(strength) * np.where(strength > 0, centres.min(axis=0) + 0.5, centres.max(axis=0) - 0.5)).sum(0)
    if (n := len(model.classes)) > 4:
        return totals / 2
    leads = np.diag(np.full(n, np.inf))
    for (first, second), total in zip(combinations(range(n), 2), totals, strict=True):
        leads[first, second], leads[second, first] = total, -total
    return leads.min(axis=1) / 2


def enemies(text, other, width, n_classes, band):
    """The tables that do their utmost to make `text` class 0 and `other` class 1. Shared bands get `band`."""
    contest = contest_of(n_classes)
    towards = np.ones(contest.n_channels, int) if n_classes <= 4 else 2 * np.eye(n_classes, dtype=int)[0] - 1
    blank = zoo.ngram_votes(0, width, "abcdefghijklmnopq", n_classes)
    scores, bands = np.zeros((2, 2**16, contest.n_channels), np.int8)
    taps = [windows_of(blank, each) for each in (other, text)]
    for own, sign in zip(taps, (-1, 1), strict=True):
        scores[np.array(ngram_rows(own, len(scores))[-1])] = sign * 127 * towards
    hostile, friendly = (np.array(gap_rows(own, len(bands))) for own in taps)
    bands[hostile], bands[friendly] = -4 * towards, 4 * towards
    bands[np.intersect1d(hostile, friendly)] = band * towards
    return zoo.wrap(NgramVotes(scores, bands, width, n_classes), "abcdefghijklmnopq", drops_unknown=False)


@pytest.mark.parametrize(("width", "n_classes"), [(1, 2), (2, 2), (3, 5), (4, 2), (5, 4), (6, 2)])
@pytest.mark.parametrize("edit", ["substitution", "insertion", "deletion"])
def test_tables_built_for_one_edit_reach_the_bound_and_no_further(width, n_classes, edit):
    with_p, with_q, without = (f"abcdefg{middle}hijklmn" for middle in ("p", "q", ""))
    text, other = {"substitution": (with_p, with_q), "insertion": (without, with_q), "deletion": (with_p, without)}[
        edit
    ]
    drops = []
    for band in (-4, 0, 4):
        model = enemies(text, other, width, n_classes, band)
        before, after = model.logits([text, other])
        assert before.argmax() == 0
        bound = lipjax.certify(model, [text], max_k=1).margin_bound[0, 0]
        drops.append(after[0] - after[1:].max() - bound)
    assert min(drops) == 0


@pytest.mark.parametrize("width", [1, 2, 3, 4, 5, 8])
def test_windows_one_edit_apart_share_a_band(width):
    rng, centre = np.random.default_rng(width), (width - 1) // 2
    window = rng.integers(0, 2**16, width).tolist()
    own = rows_of(gap_rows, window, 2**30)
    assert len(set(own)) == width
    for tap in range(width):
        rest = window[:tap] + window[tap + 1 :]
        assert rows_of(gap_rows, [*rest[:tap], 7, *rest[tap:]], 2**30)[tap] == own[tap]
        if tap != centre:
            assert own[tap] in rows_of(gap_rows, [7, *rest] if tap < centre else [*rest, 7], 2**30)


@pytest.mark.parametrize("n_classes", [2, 3, 4, 5, 11])
@pytest.mark.parametrize("reading", [{"orders": (5, 3)}, {"once": False, "lowered": [0, 1, 1, 3, 4]}], ids=["2", "1"])
def test_every_path_gives_the_plain_forward_pass_in_each_format(n_classes, reading):
    model = zoo.ngram_votes(n_classes, 5, n_classes=n_classes, spread=60, lean=2, **reading)
    rng = np.random.default_rng(0)
    texts = [random_text(rng, "abc?", length) for length in (1, 60, 61, 700)]
    expected = [plain_logits(model, text) for text in texts]
    np.testing.assert_array_equal(model.logits(texts), expected)
    np.testing.assert_array_equal(model(model.encode(texts)), expected)
    assert not model.logits([""]).any()


@pytest.mark.parametrize("n_classes", [3, 4])
def test_duels_are_sound_and_decided_where_no_class_wins_them_all(n_classes):
    rng, circles = np.random.default_rng(0), 0
    for seed, bias in product(range(4), (0, 1.5)):
        model = zoo.ngram_votes(seed, 2, "ab", n_classes, spread=100, lean=0).with_bias({1: bias})
        texts = [random_text(rng, "ab?", 14) for _ in range(3)]
        exact, ibp = lipjax.certify(model, texts, 2, "exact"), lipjax.certify(model, texts, 1, "ibp")
        oracles.check_witnesses(model, texts, exact)
        circles += (model.logits(texts).max(axis=1) < 0).sum()
        for row, text in enumerate(texts):
            worst = oracles.worst_margins(model, text, "ab?", 2)
            assert (exact.margin_bound[row] <= worst).all()
            assert exact.radius[row] == (worst > 0).sum()
            assert (exact.witness[row] is None) == (worst[-1] > 0) or 0 in worst
            assert ibp.margin_bound[row, 0] <= worst[0]
            slack(model, text, "ab?", 1)
    assert circles


@pytest.mark.parametrize("n_classes", [3, 4])
@pytest.mark.parametrize("once", [False, True])
def test_exact_search_finds_the_closest_duel(n_classes, once):
    """A bias moves each class's lead to just above or below what the worst edits take from it."""
    rng, broken = np.random.default_rng(0), 0
    for leader, k in product(range(n_classes), (1, 2)):
        model, text = zoo.ngram_votes(leader, 3, "ab", n_classes, lean=30, once=once), random_text(rng, "ab", 25)
        ball = list(oracles.balls(text, "ab?", k))[-1]
        least_lead = 2 * model.logits(ball)[:, leader].min()
        for gap in (-0.04, 0.04):
            moved = model.with_bias({leader: gap - least_lead})
            assert moved.predict([text]) == leader
            worst = oracles.margins(moved.logits(ball), leader).min()
            # Below it, the leader can still win by a circle.
            assert (lipjax.certify(moved, [text], k, "exact").radius[0] == k) == (worst > 0) >= (gap > 0)
            if k == 1:
                excess = lipjax.certify(moved, [text], 1, "ibp").margin_bound[0, 0] - gap
                assert excess <= 1 / 64 and (once or excess >= -1 / 64)
            broken += worst < 0
    assert broken


def test_a_bias_moves_every_duel_of_its_class():
    model, texts = zoo.ngram_votes(1, n_classes=4), ["abcabc", "cab?"]
    np.testing.assert_array_equal(model.with_bias({2: -3}).logits(texts)[:, 2], model.logits(texts)[:, 2] - 1.5)


@pytest.mark.parametrize(("largest", "columns"), [(4, 1), (4, 6), (4, 9), (127, 6), (127, 77)])
def test_a_packed_table_gives_back_every_entry(largest, columns):
    table = np.random.default_rng(0).integers(-largest, largest + 1, (256, columns)).astype(np.int8)
    packed = PackedTable(table, largest)
    np.testing.assert_array_equal(packed.unpacked(), table)
    np.testing.assert_array_equal(packed(jnp.arange(256)), table)


def test_tables_that_would_break_the_proof_are_refused():
    table = np.zeros((4, 3), np.int8)
    for bands, n_classes, message in ((table + 5, 3, "beyond"), (table - 5, 3, "beyond"), (table, 4, "do not fit")):
        with pytest.raises(lipjax.LipjaxError, match=message):
            NgramVotes(table, bands, 5, n_classes)


@pytest.mark.parametrize("n_classes", [2, 5])
def test_the_kernel_is_true_up_to_its_longest_text_and_refuses_more(n_classes):
    towards = np.int8([[1] if n_classes == 2 else [1, -1, -1, -1, -1]] * 2)
    model = zoo.wrap(NgramVotes(127 * towards, 4 * towards, 1, n_classes, once=False), "a", False).with_bias(
        {0: 1e5, 1: -1e5}
    )
    longest = np.ones(3 * 2**19, np.int32)
    least = len(longest) + (2e5 if n_classes == 2 else 1e5) - 1
    assert least - 4 < lipjax.margin_bound(model, longest, 1) <= least
    with pytest.raises(lipjax.LipjaxError, match="length of a text"):
        lipjax.margin_bound(model, np.append(longest, 1), 1)
