import numpy as np
import pytest
from scipy import stats

import lipjax
from lipjax.text.baselines import charmer, rs_del
from lipjax.text.lipslev.network import LipsLev
from tests import oracles, zoo
from tests.zoo import random_text

MODELS = {
    "votes": lambda seed: zoo.ngram_votes(seed, characters="ab", n_classes=5),
    "lipslev": lambda seed: zoo.lipslev(seed, window=3, characters="ab"),
    "deep": lambda seed: zoo.lipslev(seed, depth=2, characters="ab"),
}


def short_texts(seed):
    rng = np.random.default_rng(seed)
    return [random_text(rng, "aAbİ ", length) for length in (0, 1, 4, 9, 14)]


@pytest.mark.parametrize("kind", MODELS)
def test_brute_force_is_enumeration_and_ibp_stays_below_it(kind):
    for seed in range(6):
        model, texts = MODELS[kind](seed), short_texts(seed)
        worst = np.array([oracles.worst_margins(model, text, "ab😀", 2) for text in texts])
        result = lipjax.certify(model, texts, max_k=2, method="brute-force")
        oracles.check_witnesses(model, texts, result)
        np.testing.assert_array_equal(result.margin_bound[worst > 0], worst[worst > 0])
        np.testing.assert_array_equal(result.radius, (worst > 0).sum(axis=1))
        assert (lipjax.certify(model, texts, method="ibp").margin_bound <= worst[:, :1]).all()


@pytest.mark.parametrize("kind", MODELS)
def test_ibp_is_the_box_of_all_neighbours(kind):
    model, texts = MODELS[kind](0), short_texts(0)
    if kind == "votes":
        model.network.once = False  # Where windows vote once, the box is wider.
    result = lipjax.certify(model, texts, method="ibp")
    for text, leader, bound in zip(texts, result.prediction, result.margin_bound[:, 0], strict=True):
        near = list(oracles.neighbours(text, "ab?"))
        if kind == "votes":
            pooled, head = model.logits(near), np.eye(5)
        else:
            pooled, head = model.network.batch_pooled(model.alphabet.encode(near)), np.asarray(model.network.head[...])
        corners = np.stack([head * pooled.min(axis=0), head * pooled.max(axis=0)])
        expected = corners.min(axis=0).sum(axis=1)[leader] - np.delete(corners.max(axis=0).sum(axis=1), leader).max()
        assert bound == pytest.approx(expected, abs=1e-3)


def test_ibp_reproduces_the_authors_margins(authors_model, ag_test):
    """Their code stops at the first rival that fails, so each rival is bounded here in a model of its own."""
    network = authors_model.network
    for row, expected in {1: 0.9117, 2: -0.1846, 5: -0.8802, 6: 3.1590, 7: -0.1011, 8: -0.9759}.items():
        texts, bounds = [ag_test["text"][row]], []
        leader = authors_model.predict(texts)[0]
        for rival in np.delete(range(4), leader):
            layers = network.raw_layers()._replace(head=network.head[...][np.array([leader, rival])])
            pair = zoo.wrap(
                LipsLev(layers, network.spreads[...], 2), [s[0] for s in authors_model.alphabet.spellings], True
            )
            bounds.append(lipjax.certify(pair, texts, method="ibp").margin_bound[0, 0])
        assert next((bound for bound in bounds if bound <= 0), min(bounds)) == pytest.approx(expected, abs=1.5e-3)
        assert lipjax.certify(authors_model, texts, method="ibp").margin_bound[0, 0] == pytest.approx(
            min(bounds), abs=1e-3
        )


@pytest.mark.parametrize(
    ("classifier", "options", "message"),
    [
        (None, {"method": "ibp", "max_k": 2}, "only k = 1, because"),
        (None, {"work_limit": 5}, "no option work_limit"),
        (None, {"method": "rs-del", "deletion": 1}, "deletion must be"),
        (len, {"method": "exact"}, "needs a model"),
        (len, {"method": "rs-del"}, "scores of shape"),
        (lambda texts: np.full((len(texts), 2), np.nan), {"method": "rs-del"}, "NaN"),
    ],
)
def test_what_a_method_cannot_do_is_refused(classifier, options, message):
    with pytest.raises(lipjax.LipjaxError, match=message):
        lipjax.certify(classifier or zoo.ngram_votes(0), ["abc"], **options)


@pytest.mark.parametrize("method", ["exact", "ibp", "brute-force", "rs-del"])
def test_no_texts_give_an_empty_result(method):
    assert lipjax.certify(zoo.ngram_votes(0), [], max_k=1, method=method).margin_bound.shape == (0, 1)


@pytest.mark.parametrize("kind", MODELS)
def test_local_scores_of_edits_equal_forward_passes(kind):
    model = MODELS[kind](1).with_bias({1: 2.5})
    windows, bias = model.network.locality(model.alphabet.typeable), np.asarray(model.network.offsets())
    for text in short_texts(1):
        slots, typed = (axis.ravel() for axis in np.meshgrid(range(2 * len(text) + 1), [-1, *map(ord, "aB?")]))
        edits = charmer.Edits(*np.divmod(slots, 2), typed)
        local = charmer.local_scorer(windows, model.alphabet, bias, text)
        np.testing.assert_allclose(local(edits), charmer.forward_scorer(model.logits, text)(edits), atol=1e-5)


def test_charmer_attacks_a_function_as_it_attacks_the_model():
    model, texts = zoo.ngram_votes(1, n_classes=2, lean=0).with_bias({0: 0.5}), short_texts(0) + short_texts(1)
    direct = lipjax.attack(model, texts, max_k=3)
    oracles.check_witnesses(model, texts, direct)
    assert lipjax.attack(model.logits, texts, max_k=3, characters=model.alphabet.keyboard).witness == direct.witness
    assert sum(witness is not None for witness in direct.witness) > 5
    assert not direct.radius.any()


def has_no_bang(texts):
    """Class 1 needs an "a" and no "!". Under deletion its chance is known in closed form."""
    return [[0.5, "a" in text and "!" not in text] for text in texts]


@pytest.mark.parametrize("formula", ["cert-ed", "rs-del"])
def test_rs_del_bounds_the_true_smoothed_margin_and_nearly_reaches_it(formula):
    texts = ["a" * count for count in (10, 20, 40, 200)]
    result = lipjax.certify(has_no_bang, texts, method="rs-del", formula=formula, confidence=0.999, samples=20_000)
    assert result.confidence == 0.999
    k = np.arange(1, 9)
    for text, bound in zip(texts, result.margin_bound, strict=True):
        worst = 2 * (1 - 0.9 ** (len(text) - k)) * 0.9**k - 1  # k of the "a" become "!"
        assert (bound <= worst).all()
    assert (result.margin_bound[-1] >= 2 * 0.9**k - 1.01).all()
    assert result.radius[-1] == 6


def test_rs_del_radii_are_the_published_formulas():
    counts = np.array([3800, 120, 80])
    top = stats.binomtest(3800, 4000, alternative="greater").proportion_ci(0.95).low
    bounds = rs_del.smoothed_bounds(counts, 0, rs_del.Smoothing(0.99, formula="rs-del"), 200)
    assert (bounds[1:] > 0).sum() == np.floor(np.log(1.5 - top) / np.log(0.99))
    top, runner_up = (
        stats.binomtest(3800, 4000).proportion_ci(0.95).low,
        stats.binomtest(120, 4000).proportion_ci(0.95).high,
    )
    bounds = rs_del.smoothed_bounds(counts, 0, rs_del.Smoothing(0.99), 200)
    assert (bounds[1:] > 0).sum() == np.floor(np.log((2 + runner_up - top) / 2) / np.log(0.99))


def test_rs_del_abstains_on_a_coin_and_is_seeded_from_the_text():
    texts = ["a", "aa" * 9, "", "a!" * 3]
    first = lipjax.certify(has_no_bang, texts, method="rs-del", deletion=0.5)
    again = lipjax.certify(has_no_bang, texts[::-1], method="rs-del", deletion=0.5)
    assert (first.prediction.tolist(), first.radius[0]) == ([-1, 1, 0, 0], 0)
    np.testing.assert_array_equal(first.margin_bound, again.margin_bound[::-1])
    assert (lipjax.certify(has_no_bang, texts, method="rs-del", deletion=0.5, seed=1).margin != first.margin).any()


def test_training_under_deletion_sets_the_rate_and_helps():
    texts, labels = zoo.topics(np.random.default_rng(0), 300)
    noisy, plain = (lipjax.train(texts, labels, epochs=100, **options) for options in ({"deletion": 0.8}, {}))
    result = lipjax.certify(noisy, texts[:30], method="rs-del")
    np.testing.assert_array_equal(
        result.margin, lipjax.certify(noisy, texts[:30], method="rs-del", deletion=0.8).margin
    )
    assert result.radius.mean() > lipjax.certify(plain, texts[:30], method="rs-del", deletion=0.8).radius.mean()
