"""No advisor breaks a guard's certificate, and it is asked only where it can matter."""

import pickle

import numpy as np
import pyarrow.parquet as pq
import pytest

import lipjax
from lipjax.text.guarded import GuardedModel
from tests import oracles, zoo

MODELS = {
    "two classes": lambda seed: zoo.ngram_votes(seed, 2, "ab", n_classes=2, lean=40),
    "duels": lambda seed: zoo.ngram_votes(seed, 2, "ab", n_classes=3, lean=40),
    "a race": lambda seed: zoo.ngram_votes(seed, 2, "ab", n_classes=5, lean=60),
    "any votes": lambda seed: zoo.listed_votes(seed, 2, "ab", n_classes=3, spread=4, lean=30),
    "a flag": lambda seed: zoo.flag(seed, stretch=8, orders=2, threshold=300),
    "words": lambda seed: zoo.word_pairs(seed, 3),
    "labels": lambda seed: zoo.panel(*(zoo.ngram_votes(seed + x, 2, "ab", n_classes=2, lean=40) for x in (0, 1))),
}
WORDS = ["a", "b", "ab", "ba", "abab", "bb", "aab"]


class Hostile:
    """It stands with the votes on the original, and on any other text with their strongest rival."""

    def __init__(self, model, original):
        self.model, self.original, self.answer = model, original, model.predict([original])[0]

    def __call__(self, texts):
        is_original = np.array([text == self.original for text in texts])[:, None]
        if self.model.labels:
            return 1.0 * (is_original == self.answer[None])
        one_hot = np.eye(len(self.model.classes))
        rival = (self.model.logits(texts) - 1e9 * one_hot[self.answer][None]).argmax(axis=1)
        return np.where(is_original, one_hot[self.answer][None], one_hot[rival])


def balls(model, text, max_k):
    if model.threat.unit == "character":
        return oracles.balls(text, "ab?", max_k)
    coded = "".join(str(WORDS.index(word)) for word in text.split())
    return ([" ".join(WORDS[int(x)] for x in one) for one in ball] for ball in oracles.balls(coded, "0123456", max_k))


def broken_and_proved(kind, method, seeds=range(4)):
    broken = proved = 0
    for seed in seeds:
        model, rng = MODELS[kind](seed), np.random.default_rng(seed)
        for sway in (0.1, 0.3, 0.5, 1):
            text = " ".join(rng.choice(WORDS, 7)) if kind == "words" else zoo.random_text(rng, "aab?b", 9)
            guarded = lipjax.guard(model, Hostile(model, text), sway)
            result = lipjax.certify(guarded, [text], max_k=1 if method == "ibp" else 2, method=method)
            np.testing.assert_array_equal(result.prediction, guarded.predict([text]))
            if result.witness[0] is not None:
                assert (guarded.predict(result.witness) != result.prediction).any()
            for bound, ball in zip(result.margin_bound[0], balls(model, text, result.max_k), strict=True):
                logits, answer = guarded.logits(ball), result.prediction[0]
                least = (logits * (2 * answer[None] - 1) if model.labels else oracles.margins(logits, answer)).min()
                broken, proved = broken + (least < bound), proved + (bound > 0)
    return broken, proved


@pytest.mark.parametrize(
    ("kind", "method"),
    [(kind, "lipschitz") for kind in MODELS]
    + [(kind, "exact") for kind in MODELS if kind != "a flag"]
    + [("duels", "brute-force"), ("a flag", "brute-force"), ("duels", "ibp")],
)
def test_a_hostile_advisor_breaks_no_certificate(kind, method):
    broken, proved = broken_and_proved(kind, method)
    assert broken == 0
    assert proved


@pytest.mark.parametrize("method", ["lipschitz", "exact", "brute-force"])
def test_an_advisor_that_reached_further_than_is_paid_for_would_break_some(method, monkeypatch):
    swayed = GuardedModel.swayed
    monkeypatch.setattr(GuardedModel, "swayed", lambda self, *given: swayed(self.with_sway(2 * self.sway), *given))
    close_calls = GuardedModel.close_calls
    monkeypatch.setattr(GuardedModel, "close_calls", lambda self, votes: close_calls(self.with_sway(99), votes))
    assert broken_and_proved("two classes", method)[0]


def test_only_a_clear_flag_holds_under_padding():
    model, rng = MODELS["a flag"](0), np.random.default_rng(0)
    texts = [zoo.random_text(rng, "ab", length) for length in range(12)]
    guarded = lipjax.guard(model, lambda own: [[text not in texts, text in texts] for text in own], 0.25)
    rows = next(lipjax.stream(guarded, texts)).to_pydict()
    holds = np.char.endswith(rows["threat"], "padding")
    assert (np.array(rows["prediction"]) == 1)[~holds].any()
    assert holds.any()
    assert not (holds & rows["advised"]).any()
    assert guarded.predict([f"{a}{text}{b}" for text in np.array(texts)[holds] for a in WORDS for b in WORDS]).all()


def test_the_advisor_sees_only_the_close_calls_and_exactly_as_they_came():
    model, seen = lipjax.load("news"), []
    texts = ["The striker scored twice as the champions won the cup final.", " ОIL?\u200b", "", "Shares in the team"]

    def advisor(own):
        seen.extend(own)
        return [[0, 0, 0, 1]] * len(own)

    own, result = lipjax.certify(model, texts), lipjax.certify(lipjax.guard(model, advisor, 2), texts)
    assert seen == [text for text, margin in zip(texts, own.margin, strict=True) if margin <= 12] != texts
    np.testing.assert_array_equal(result.radius, np.maximum(own.radius - 2, 0))
    assert lipjax.certify(lipjax.guard(model, advisor, 0), texts).radius.tolist() == own.radius.tolist()
    assert len(seen) == result.advised.sum()


@pytest.mark.parametrize(
    ("scores", "gained"),
    [
        ([np.nan, 0, 0, 1], [0, 0, 0, 0]),
        ([0, 0.25, 0, 0.75], [0, 0.25, 0, 0.75]),
        ([-np.inf, np.inf, 3, -1e308], [0, 1, 0, 0]),
        ([7, 7, -700, -700], [0.5, 0.5, 0, 0]),
    ],
)
def test_scores_are_probabilities_or_logits_and_nan_has_no_say(scores, gained):
    model = lipjax.load("news")
    guarded = lipjax.guard(model, lambda texts: [scores] * len(texts))
    assert ((guarded.logits([""]) - model.logits([""]))[0] / 6).tolist() == gained


class Flaky:
    def __init__(self):
        self.seen, self.fails_after = 0, 100

    def __call__(self, texts):
        if self.seen + len(texts) > self.fails_after:
            raise RuntimeError("the service is down")
        self.seen += len(texts)
        return [[0, 0, 1, 0]] * len(texts)


@pytest.mark.parametrize("task", ["certify", "predict"])
def test_a_run_whose_advisor_fails_can_be_resumed(task, tmp_path):
    guarded, texts = lipjax.guard(lipjax.load("news"), advisor := Flaky(), 9), [str(row) for row in range(200)]
    with pytest.raises(RuntimeError):
        lipjax.run(guarded, texts, tmp_path / "out.parquet", task)
    assert advisor.seen
    advisor.fails_after = 200
    summary = lipjax.run(guarded, texts, tmp_path / "out.parquet", task, resume=True)
    assert advisor.seen == summary.advised == 200
    assert pq.read_table(tmp_path / "out.parquet")["prediction"].to_pylist() == [2] * 200


@pytest.mark.parametrize("kind", ["duels", "labels"])
def test_the_curve_has_the_figures_of_each_guard(kind):
    model, rng = MODELS[kind](0), np.random.default_rng(0)
    texts, seen = [zoo.random_text(rng, "ab?", length % 12) for length in range(40)], []

    def advisor(own):
        seen.extend(own)
        return np.eye(len(model.classes))[[len(text) % 2 for text in own]]

    labels = [["x"], ["x", "y"]] * 20 if model.labels else [0, 1] * 20
    curve = lipjax.sway_curve(lipjax.guard(model, advisor), texts, labels, sways=[2, 0, 0.5]).to_pylist()
    assert len(seen) == curve[-1]["advised"] * 40
    for row in curve:
        result = lipjax.certify(lipjax.guard(model, advisor, row["sway"]), texts)
        is_right = (
            (result.prediction == [[1, 0], [1, 1]] * 20).all(axis=1) if model.labels else result.prediction == labels
        )
        assert [row["clean"], row["verified_1"]] == [is_right.mean(), (is_right & (result.radius > 0)).mean()]


def test_an_attack_on_a_guard_gives_witnesses_of_the_whole():
    model, texts = MODELS["two classes"](0), ["abab", "aabba", "bb"]
    guarded = lipjax.guard(model, lambda own: [["?" not in text, "?" in text] for text in own], 5)
    result = lipjax.attack(guarded, texts, characters="?")
    assert (result.witness_distance, result.advised.all()) == ([1, 1, 1], True)
    oracles.check_witnesses(guarded, texts, result)


def test_a_guard_can_be_pickled_and_neither_saved_nor_exported(tmp_path):
    guarded = lipjax.guard(lipjax.load("news"), Flaky())
    assert pickle.loads(pickle.dumps(guarded)).digest() == guarded.digest() != guarded.with_sway(2).digest()
    with pytest.raises(lipjax.LipjaxError, match="holds no code"):
        guarded.save(tmp_path / "model")
    with pytest.raises(lipjax.LipjaxError, match="without an advisor"):
        lipjax.export(guarded, tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("name", "sway", "message"), [("news-lipslev", 1, "of votes"), ("news", -1, "sway"), ("news", np.nan, "sway")]
)
def test_what_has_no_proof_is_refused(name, sway, message):
    with pytest.raises(lipjax.LipjaxError, match=message):
        lipjax.guard(lipjax.load(name), len, sway)
