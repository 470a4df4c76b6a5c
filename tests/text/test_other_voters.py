"""Attention, users' own modules, tokenisers and a moved threshold, against enumeration on raw strings."""

import json
from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import lipjax
from lipjax.cli import options
from lipjax.cli.main import run
from lipjax.data.labels import with_names
from lipjax.text.votes.attention import AttentionVotes
from lipjax.text.votes.modules import ModuleVotes
from lipjax.text.votes.words import WordVotes
from lipjax.text.words import Words
from tests import oracles, zoo
from tests.text.test_soundness import slack
from tests.zoo import AWKWARD, Convolution, random_text

TEXTS, LABELS = zoo.topics(np.random.default_rng(0), 90)


class Unruly(Convolution):
    """Its scores are huge, nearly tied, or NaN."""

    def __call__(self, tokens):
        scores = super().__call__(tokens)
        return jnp.where(tokens[0] == 2, jnp.nan, 3e5 * scores.sum() + scores * (1 + 1e4 * tokens[1]))


def attention(seed):
    network, rng = AttentionVotes.sized(64, 4, 3, 3, seed), np.random.default_rng(seed)
    network.function.table.set_value(jnp.float32(rng.normal(0.1, 0.2, (64, 4))))
    return zoo.wrap(network, "aσ ", drops_unknown=False)


def word_model(seed, tokeniser):
    words, rng = Words(json.dumps(tokeniser)), np.random.default_rng(seed)
    table = np.outer(rng.choice([-100, 100, 100], words.size), [1, -1]).astype(np.int8)
    return lipjax.TextModel(WordVotes(table), words, with_names(range(2), None))


@pytest.mark.parametrize("kind", ["attention", "unruly"])
def test_float_window_functions_within_two_edits_and_in_any_place(kind):
    rng = np.random.default_rng(0)
    for seed in range(3):
        model = attention(seed) if kind == "attention" else zoo.wrap(ModuleVotes(Unruly, 5, 3, 3, seed), "aσ ", False)
        slack(model, random_text(rng, "aΣ İ", 2 + 2 * seed), "aΣ \0", max_k=2)
        slack(model, random_text(rng, AWKWARD + "aaa", 14), AWKWARD + "a", max_k=1)
    texts = [random_text(rng, "aσ ", 6) for _ in range(4)]
    np.testing.assert_array_equal(model(model.encode(texts)), model.logits(texts))
    exact = lipjax.certify(model, texts, 1, "exact")
    assert (exact.radius == [oracles.worst_margins(model, text, "aσ ?", 1)[0] > 0 for text in texts]).all()
    # Where every window votes, equal windows in any bucket, place and program make logits exactly linear.
    model.network.once = False
    logits = model.logits(["aσ aa" * count for count in (1, 2, 40, 150)])
    np.testing.assert_array_equal(logits[2:], logits[0] + np.outer([39, 149], logits[1] - logits[0]))


@pytest.mark.parametrize("kind", zoo.TOKENISERS)
def test_words_within_three_edits(kind):
    rng, gaps = np.random.default_rng(0), []
    for seed in range(12):
        model = word_model(seed, zoo.TOKENISERS[kind])
        gaps.append(slack(model, random_text(rng, "ab ", 5), "ab ", 3 if seed < 3 else 1)[0])
        slack(model, random_text(rng, AWKWARD + "ab", 5), AWKWARD + "ab\t\ud800", 1)
    assert min(gaps) <= 1


def test_splitting_a_word_costs_the_whole_bound():
    model = word_model(0, zoo.TOKENISERS["bpe"])
    is_long = np.arange(model.alphabet.size) == model.encode(["ab"])[0, 0]
    model.network = WordVotes(np.outer(np.where(is_long, 100, -100), [1, -1]).astype(np.int8))
    assert slack(model, "ab " * 7, "ab ", 2).tolist() == [0, 0]


def test_one_edit_can_change_every_token_of_unrestricted_bpe():
    letters = "abcdefgh"
    merges = [[a, b] for a, b in zip(letters, letters[1:], strict=False)]  # noqa: RUF007
    vocabulary = {token: index for index, token in enumerate([*letters, *map("".join, merges)])}
    words = Words(json.dumps(zoo.tokeniser({"type": "BPE", "vocab": vocabulary, "merges": merges})))
    whole, shorter = words.encode([letters, letters[1:]]).padded()
    assert whole.all()
    assert not set(whole) & set(shorter)


def test_a_random_or_broken_tokeniser_is_refused():
    dropping = zoo.TOKENISERS["bpe"] | {"model": zoo.TOKENISERS["bpe"]["model"] | {"dropout": 0.1}}
    for definition, message in ((json.dumps(dropping), "dropout"), ("[1]", "not a tokenizer.json")):
        with pytest.raises(lipjax.LipjaxError, match=message):
            Words(definition)
    for method in ("exact", "ibp", "brute-force"):
        with pytest.raises(lipjax.LipjaxError, match="reads characters"):
            lipjax.certify(word_model(0, zoo.TOKENISERS["bpe"]), ["a"], method=method)


def test_a_users_module_is_stored_as_weights_alone(tmp_path):
    model = lipjax.train(
        TEXTS, LABELS, window_function=Convolution, epochs=60, learning_rate=0.02, out=tmp_path / "own"
    )
    assert (lipjax.certify(model, TEXTS).radius > 0).mean() > 0.8
    np.testing.assert_array_equal(lipjax.load(tmp_path / "own", Convolution).logits(TEXTS), model.logits(TEXTS))
    for code, message in ((None, "needs its code"), (lambda **_: nnx.Linear(5, 3, rngs=nnx.Rngs(0)), "do not fit")):
        with pytest.raises(lipjax.LipjaxError, match=message):
            lipjax.load(tmp_path / "own", code)
    for code, message in (
        (lambda rngs, **_: nnx.Dropout(0.1, rngs=rngs), "deterministic"),
        (lambda rngs, **_: nnx.Linear(5, 2, rngs=rngs), "3 scores"),
    ):
        with pytest.raises(lipjax.LipjaxError, match=message):
            lipjax.train(TEXTS, LABELS, window_function=code)


class Drawing(Convolution):
    def __call__(self, tokens):
        return super().__call__(tokens) + np.random.default_rng().normal(size=3)


class Unsaved(Convolution):
    def __init__(self, rngs, **sizes):
        super().__init__(**sizes, rngs=rngs)
        self.fixed = rngs.normal((3,))


@pytest.mark.parametrize(("code", "message"), [(Drawing, "deterministic"), (Unsaved, "every array")])
def test_a_module_that_could_answer_in_two_ways_is_refused(code, message):
    with pytest.raises(lipjax.LipjaxError, match=message):
        ModuleVotes(code, 5, 3, 2)


def test_attention_and_words_learn_and_are_attacked(tmp_path):
    (tmp_path / "tokenizer.json").write_text(json.dumps(zoo.TOPIC_TOKENISER))
    for how in ({"arch": "attention"}, {"tokenizer": tmp_path / "tokenizer.json"}):
        model = lipjax.train(TEXTS, LABELS, epochs=60, **how)
        result = lipjax.certify(model, TEXTS)
        assert (np.array(model.classes)[result.prediction] == LABELS).all()
        assert (result.radius > 0).mean() > 0.9
    broken = lipjax.attack(model, ["saw"], max_k=3)
    assert broken.witness[0] is not None
    oracles.check_witnesses(model, ["saw"], broken)


@pytest.mark.parametrize("make", [partial(zoo.ngram_votes, n_classes=5), zoo.lipslev, zoo.hostile_votes])
def test_a_bias_moves_the_decision_and_its_certificates(make):
    rng, plain = np.random.default_rng(0), make(1)
    for amount in (-3.25, 0.5, 40):
        model, text = plain.with_bias({1: amount}), random_text(rng, "ab", 7)
        np.testing.assert_allclose(
            model.logits([text]) - plain.logits([text]), amount * np.eye(len(model.classes))[[1]], atol=1e-4
        )
        slack(model, text, "abc?", 2)
        worst = oracles.worst_margins(model, text, "abc?", 2)
        assert lipjax.certify(model, [text], 2, "exact").radius[0] == (worst > 0).sum()
        assert lipjax.certify(model, [text], 1, "ibp").margin_bound[0, 0] <= worst[0]


def test_a_bias_is_given_by_name_and_is_saved(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(options, "start_jax", lambda: None)
    assert run(["certify", "news", "--text", "Oil prices rose.", "--bias", "sports=100", "--json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)["results"]
    lipjax.load("news").with_bias({1: 100}).save(tmp_path / "moved")
    assert (row["prediction"], row["radius"], row["model"]) == (1, 8, lipjax.load(tmp_path / "moved").digest())
    assert row["model"] != lipjax.load("news").digest()
    for wrong in ("sports", "weather=1", "sports=1e9"):
        assert run(["predict", "news", "--text", "a", "--bias", wrong]) == 1
