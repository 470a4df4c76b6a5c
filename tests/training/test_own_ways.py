"""Sample weights, a user's optimiser, and a user's own loop."""

import json

import jax
import numpy as np
import optax
import pytest
from flax import nnx

import lipjax
from lipjax import LipjaxError
from lipjax.text.votes.attention import AttentionVotes
from tests import zoo

# One text has both labels, so only the weights can decide it.
TEXTS = ["a lovely morning", "it broke down again", "quite the surprise", "quite the surprise"] * 4
LABELS = ["glad", "sad", "glad", "sad"] * 4
BRIEF = {"epochs": 40, "validation": 0}


@pytest.mark.parametrize("arch", ["vote", "lipslev"])
def test_weights_decide_between_rows_that_disagree(arch):
    for weights, expected in (([1, 1, 9, 1], "glad"), ([1, 1, 1, 9], "sad")):
        model = lipjax.train(TEXTS, LABELS, arch=arch, sample_weight=weights * 4, **BRIEF)
        assert model.classes[model.predict(TEXTS[2:3])[0]] == expected


def test_weights_decide_for_clips_too():
    hum = np.sin(np.arange(800.0))
    how = {"arch": "waveform", "objective": "plain", "seconds": 0.1, "channels": 4, "epochs": 400, "validation": 0}
    models = [lipjax.train([hum, hum], [0, 1], sample_weight=weights, **how) for weights in ([9, 1], [1, 9])]
    assert [model.predict([hum])[0] for model in models] == [0, 1]


def test_only_ratios_matter_and_a_row_of_weight_zero_is_not_there():
    plain = lipjax.train(TEXTS, LABELS, **BRIEF)
    weighted = lipjax.train(TEXTS * 2, LABELS + LABELS[::-1], sample_weight=[4] * 16 + [0] * 16, **BRIEF)
    assert np.array_equal(weighted.logits(TEXTS), plain.logits(TEXTS))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": [1] * 15}, "each of the 16 rows"),
        ({"sample_weight": [1, -1] * 8}, "from 0 up"),
        ({"sample_weight": [1, np.nan] * 8}, "finite"),
        ({"sample_weight": ["1"] * 16}, "number"),
        ({"sample_weight": [1, 0] * 8}, "class 'sad' has the weight 0"),
        ({"optimizer": optax.adam}, "must be an Optax optimiser"),
        ({"optimizer": optax.adam(0.1), "learning_rate": 0.1}, "either"),
    ],
)
def test_unusable_weights_and_optimisers_are_named(options, message):
    with pytest.raises(LipjaxError, match=message):
        lipjax.train(TEXTS, LABELS, **options)


def test_the_optimiser_is_the_users_and_cannot_break_the_bands(tmp_path):
    still = lipjax.train(TEXTS, LABELS, optimizer=optax.set_to_zero(), **BRIEF)
    assert not still.logits(TEXTS).any()
    lipjax.train(TEXTS, LABELS, optimizer=optax.adam(5.0), out=tmp_path / "model", **BRIEF)
    wild = lipjax.load(tmp_path / "model")
    assert wild.predict(TEXTS[:2]).tolist() == [0, 1]
    assert wild.provenance["options"]["optimizer"] == "own"
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_another_optimiser_does_not_resume_from_the_checkpoint(tmp_path, monkeypatch):
    how = {"out": tmp_path / "model", "checkpoint_seconds": 0, **BRIEF}
    with monkeypatch.context() as patched:
        patched.setattr(lipjax.TextModel, "save", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            lipjax.train(TEXTS, LABELS, optimizer=optax.sgd(1.0), **how)
    assert not lipjax.train(TEXTS, LABELS, optimizer=optax.sgd(0.0), **how).logits(TEXTS).any()


@pytest.mark.parametrize("n_classes", [2, 3, 5])
def test_a_loop_of_ones_own_reaches_the_radius_that_its_loss_asks_for(n_classes):
    words = ["red apples and pears", "blue whales at sea", "green hills of home", "grey stone walls", "pink sunny sky"]
    texts, targets = words[:n_classes], np.arange(n_classes)
    soft = lipjax.SoftVotes(texts, range(n_classes))
    tokens, optimizer = soft.encode(texts), nnx.Optimizer(soft, optax.adam(0.2), wrt=nnx.Param)

    @nnx.jit
    def step(soft, optimizer):
        optimizer.update(soft, nnx.grad(lambda votes: lipjax.certified_loss(votes, tokens, targets, 2).mean())(soft))

    for _ in range(60):
        step(soft, optimizer)
    model = soft.harden()
    result = lipjax.certify(model, texts)
    assert result.prediction.tolist() == soft(tokens).argmax(axis=1).tolist() == targets.tolist()
    assert (result.radius >= 2).all()
    in_edits = result.margin_bound[:, 0] / model.network.per_edit + 1
    assert np.allclose(soft(tokens).max(axis=1), in_edits, rtol=0.25)


def test_rounded_votes_say_why_they_have_no_gradient():
    model = zoo.wrap(AttentionVotes.sized(16, 2, n_classes=2, width=2), "ab", drops_unknown=False)
    with pytest.raises(LipjaxError, match="rounded to integers"):
        jax.grad(lipjax.margin_bound)(model, model.encode(["ab"])[0], 1)


def test_a_bias_drops_the_figures_of_the_decision_before_it(tmp_path):
    assert "validation" in lipjax.load("news").provenance
    lipjax.load("news").with_bias({"Sports": 1}).save(tmp_path)
    assert "validation" not in json.loads((tmp_path / "model.json").read_text())["provenance"]
