import subprocess
import sys

import chex
import jax
import numpy as np
import pyarrow as pa
import pytest

import lipjax
from lipjax.runtime import schedule
from tests import zoo

TINY = {
    "votes": lambda: zoo.ngram_votes(0, n_classes=6),
    "lipslev": lambda: zoo.lipslev(0, channels=20),
    "deep": lambda: zoo.lipslev(0, depth=3, channels=20),
    # Mirror-image classes: "abab" ties exactly, so the smallest wobble would change the prediction.
    "tied": lambda: zoo.from_tables([[[0.7, 0.1, 0], [0, 0.1, 0.7]]], [[0.3, 1, 0.9], [0.9, 1, 0.3]], "ab"),
}


def mixed_texts():
    rng = np.random.default_rng(0)
    lengths = [0, 1, 30, 31, 62, 64, 65, 255, 510, 511, 512, 513, 1500, *rng.integers(0, 300, 60)]
    return [zoo.random_text(rng, "abc?", n) for n in lengths] + ["ab" * n for n in (1, 16, 40, 700)]


@pytest.mark.parametrize("kind", TINY)
def test_a_result_depends_on_neither_batch_nor_order(kind):
    model, texts = TINY[kind](), mixed_texts()
    together = lipjax.certify(model, texts)
    np.testing.assert_array_equal(together.prediction, model.predict(texts))
    order = np.random.default_rng(1).integers(len(texts), size=3000)
    shuffled = lipjax.certify(model, [texts[row] for row in order])
    alone = [lipjax.certify(model, [text]) for text in texts]
    for field in ("prediction", "margin", "radius", "margin_bound"):
        np.testing.assert_array_equal(getattr(shuffled, field), getattr(together, field)[order])
        np.testing.assert_array_equal(np.concatenate([getattr(one, field) for one in alone]), getattr(together, field))


@pytest.mark.parametrize("kind", TINY)
def test_the_kernel_ignores_padding(kind):
    model = TINY[kind]()
    tokens = np.asarray(model.encode(["abcabcaab" * 5]))
    bounds = [lipjax.margin_bound(model, np.pad(tokens, ((0, 0), (0, extra))), 2) for extra in (0, 1000)]
    np.testing.assert_allclose(*bounds, rtol=1e-6)


@pytest.mark.parametrize("kind", ["votes", "lipslev", "deep"])
def test_the_accelerator_schedule_gives_the_same_results(kind, monkeypatch):
    model, texts = TINY[kind](), mixed_texts()
    expected = lipjax.certify(model, texts)
    monkeypatch.setattr(schedule, "CPU", schedule.ACCELERATOR._replace(block_values=2**19))
    result = lipjax.certify(model, texts)
    np.testing.assert_array_equal(result.radius, expected.radius)
    np.testing.assert_allclose(result.margin_bound, expected.margin_bound, atol=1e-4)


def test_a_tie_takes_the_first_class_and_claims_nothing(bundled):
    unbiased = bundled.with_bias(dict(zip(bundled.classes, -np.asarray(bundled.network.offsets()), strict=True)))
    result = lipjax.certify(unbiased, [""])
    assert (result.prediction[0], result.margin[0], result.radius[0]) == (0, 0, 0)
    tied = lipjax.certify(zoo.from_tables([[[1]]], [[-1], [2], [2]], "a"), ["a" * 500])
    assert (tied.prediction[0], tied.margin[0], tied.radius[0]) == (1, 0, 0)


def test_a_bound_of_exactly_zero_is_no_proof():
    model = zoo.wrap(zoo.ListedVotes(np.array([[32, 0]] * 5)), "abc", drops_unknown=False)
    result = lipjax.certify(model, ["ab", "abc"], max_k=1)
    assert result.margin_bound[:, 0].tolist() == [0, 1]
    assert result.radius.tolist() == [0, 1]


def test_a_million_characters_are_read_to_the_end(bundled):
    sport, money = "The striker scored in the cup final. ", "Shares fell as oil prices hit profit. "
    more = "Investors sold stocks after the retailer cut its quarterly earnings forecast, and the dollar weakened. "
    result = lipjax.certify(bundled, [sport * 100, sport * 30_000 + (money + more) * 20_000], max_k=50)
    assert [bundled.class_names[index] for index in result.prediction] == ["Sports", "Business"]
    assert result.radius[1] > 0


def test_the_bundled_models_verify_ag_news(bundled, ag_test):
    result = lipjax.certify(bundled, ag_test["text"])
    correct = result.prediction == ag_test["label"]
    targets = [88, 85, 81, 76] if bundled.provenance["options"]["arch"] == "vote" else [78, 54, 27]
    assert all((correct & (result.radius >= k)).sum() >= 10 * target for k, target in enumerate(targets))


def test_new_texts_and_batch_sizes_compile_nothing(bundled, caplog):
    rng = np.random.default_rng(0)
    lipjax.certify(bundled, ["a" * length for length in range(0, 600, 20)])
    with jax.log_compiles():
        for count in (0, 1, 7, 300):
            lipjax.certify(bundled, [zoo.random_text(rng, "abc ", n) for n in rng.integers(0, 1200, count)])
    assert not caplog.records


def test_the_model_passes_through_transformations(bundled):
    chex.clear_trace_counter()

    @jax.jit
    @chex.assert_max_traces(n=1)
    def grid(model, tokens, budgets):
        over_budgets = jax.vmap(lipjax.margin_bound, in_axes=(None, None, 0))
        return jax.vmap(over_budgets, in_axes=(None, 0, None))(model, tokens, budgets)

    for texts in (["Oil prices rise", "A late goal"], ["Troops withdraw", ""]):
        bounds = grid(bundled, bundled.encode(texts), np.arange(1, 9))
        np.testing.assert_allclose(bounds, lipjax.certify(bundled, texts).margin_bound, rtol=1e-4)


def test_any_column_of_strings_will_do(bundled):
    texts = ["Oil prices rise", "A late goal"]
    for column in (tuple(texts), iter(texts), np.array(texts), pa.array(texts), pa.chunked_array([texts])):
        np.testing.assert_array_equal(bundled.logits(column), bundled.logits(texts))
    assert lipjax.certify(bundled, []).margin_bound.shape == (0, 8)


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ("one string", {}, "must be a list"),
        (["a", None], {}, r"texts\[1\] is None"),
        ([b"a"], {}, "not a string"),
        (["a"], {"max_k": 0}, "max_k"),
        (["a"], {"max_k": 10**6}, "max_k"),
        (["a"], {"max_k": 1.5}, "max_k"),
        (["a"], {"method": "magic"}, "unknown method"),
    ],
)
def test_bad_arguments_are_named(texts, options, message):
    with pytest.raises(lipjax.LipjaxError, match=message):
        lipjax.certify(lipjax.load("news"), texts, **options)


def test_the_library_changes_no_jax_setting_and_works_with_x64():
    script = """
import jax
jax.config.update("jax_enable_x64", True)
before = dict(jax.config.values)
import lipjax
for name in ("news", "news-lipslev"):
    model, texts = lipjax.load(name), ["The striker scored in the cup final. " * 20]
    assert lipjax.certify(model, texts).radius[0] > 0 < lipjax.margin_bound(model, model.encode(texts), 1)[0]
assert all(jax.config.values[name] == value for name, value in before.items())
"""
    subprocess.run([sys.executable, "-c", script], check=True)
