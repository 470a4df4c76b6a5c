"""Other libraries' classifiers: how they are opened, matched, attacked and audited."""

import json

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import lipjax
from lipjax.data.labels import with_names
from tests import oracles, zoo

TEXTS, LABELS = zoo.topics(np.random.default_rng(0), 30)
SHORT = ["apple", "a saw", "owl owl", "plum and owl"]


def fitted(classifier, labels=LABELS):
    return make_pipeline(TfidfVectorizer(), classifier).fit(TEXTS, labels)


def named(*labels, names=None):
    return lipjax.TextModel(
        (model := zoo.ngram_votes(0, n_classes=len(labels))).network, model.alphabet, with_names(labels, names)
    )


@pytest.mark.parametrize(
    "estimator",
    [
        fitted(LogisticRegression()),
        fitted(LinearSVC()),
        fitted(LinearSVC(), np.array(LABELS) == "fruit"),
        fitted(MultinomialNB()),
        fitted(FixedThresholdClassifier(LogisticRegression(), threshold=0.25), np.array(LABELS) == "fruit"),
    ],
)
def test_an_estimator_is_attacked_on_what_it_predicts(estimator):
    result = lipjax.attack(estimator, SHORT, queries=200)
    assert estimator.classes_[result.prediction].tolist() == estimator.predict(SHORT).tolist()
    assert any(result.witness)
    for text, witness in zip(SHORT, result.witness, strict=True):
        assert witness is None or estimator.predict([witness]) != estimator.predict([text])
    assert len(lipjax.certify(estimator, SHORT, method="rs-del", samples=40)) == 4


def test_an_estimator_of_several_labels_is_attacked_and_advises_label_by_label():
    is_on = 1 * (np.array(LABELS)[:, None] == np.array(["fruit", "tools"]))
    estimator = fitted(OneVsRestClassifier(LogisticRegression(C=99)), is_on)
    np.testing.assert_array_equal(lipjax.attack(estimator, SHORT, queries=50).prediction, estimator.predict(SHORT))
    model = zoo.panel(zoo.ngram_votes(0, n_classes=2), zoo.ngram_votes(1, n_classes=2))
    np.testing.assert_array_equal(lipjax.guard(model, estimator, 999).predict(SHORT), estimator.predict(SHORT))


@pytest.mark.parametrize("spelled", [("tools", "birds", "fruit"), ("Fruit", "TOOLS", "birds")])
def test_an_advisors_classes_are_matched_by_name(spelled):
    estimator = fitted(LogisticRegression(C=99))
    for model in (named(*spelled), named(0, 1, 2, names=spelled)):
        for advisor in (estimator, estimator.predict_proba, lipjax.wrap(estimator)):
            found = lipjax.guard(model, advisor, 999).predict(TEXTS)
            assert [spelled[index].lower() for index in found] == LABELS


def test_classes_that_do_not_match_are_refused_until_they_are_named():
    model, estimator = named("x", "y", "z"), fitted(LogisticRegression(C=99))
    with pytest.raises(lipjax.LipjaxError, match=r"birds, fruit, tools.*--class-names"):
        lipjax.guard(model, estimator)
    assert lipjax.guard(model, estimator, 999, class_names=["z", "x", "y"]).predict(TEXTS[:3]).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("classifier", "message"),
    [
        (LogisticRegression(), "fitted"),
        (LogisticRegression().fit([[0], [1]], [0, 1]), "vectoriser"),
        ("model.pkl", "unpickles no file"),
        ("python:json", "python:MODULE:NAME"),
        ("python:json:nothing", "cannot be imported"),
        (3, "not a int"),
    ],
)
def test_what_is_no_classifier_of_texts_is_refused(classifier, message):
    with pytest.raises(lipjax.LipjaxError, match=message):
        lipjax.wrap(classifier)


@pytest.mark.parametrize("unit", ["character", "word"])
@pytest.mark.parametrize("queries", [8, 9, 30, 300])
def test_an_attack_keeps_to_its_budget_and_asks_for_many_texts_at_once(unit, queries):
    calls, texts = [], [*TEXTS, "", " ", "x"]

    def never_fooled(own):
        calls.append(len(own))
        return [[1 + len(text) % 7, 0] for text in own]

    assert not any(lipjax.attack(never_fooled, texts, queries=queries, unit=unit).witness)
    assert queries * len(texts) / 3 < sum(calls) <= queries * len(texts)
    assert len(calls) < len(texts) / 2


def test_a_word_attack_brings_in_the_words_that_count():
    estimator = fitted(LogisticRegression())
    result = lipjax.attack(estimator, SHORT + TEXTS, unit="word", max_k=3)
    assert all(result.witness[:4])
    for text, witness, distance in zip(SHORT, result.witness, result.witness_distance, strict=False):
        assert oracles.levenshtein(text.split(), witness.split()) == distance


def test_an_audit_proves_no_more_than_it_measures():
    estimator, model = fitted(LogisticRegression(C=99)), lipjax.load("tests/stored/format-2/vote")
    others = {"votes": model, "words": lipjax.load("tests/stored/format-2/threats/word-pairs")}
    rows = lipjax.audit(estimator, TEXTS[:9], LABELS[:9], beside=others, queries=20).to_pylist()
    assert all(row["proved"] is None or row["proved"] <= row["accuracy"] for row in rows)
    whole = {(row["classifier"], row["change"]): (row["accuracy"], row["proved"]) for row in rows if not row["label"]}
    assert whole["audited", "as written"] == (1, None)
    assert whole["audited", "Cyrillic look-alikes"][0] < 0.9
    assert whole["votes", "Cyrillic look-alikes"] == whole["votes", "as written"] == (1, 1)
    assert whole["votes", "spaces between letters"][1] == 0
    assert whole["votes", "1 word edit"][1] is None is whole["words", "1 character edit"][1]
    assert whole["votes", "2 character edits"][1] == (lipjax.certify(model, TEXTS[:9]).radius >= 2).mean()


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    """A tiny transformer with random weights."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted({word for text in TEXTS for word in text.split()})]
    sizes = {"dim": 16, "hidden_dim": 16, "n_layers": 1, "n_heads": 2, "max_position_embeddings": 16}
    config = transformers.DistilBertConfig(
        vocab_size=len(words), id2label=dict(enumerate(["TOOLS", "FRUIT", "BIRDS"])), initializer_range=1.0, **sizes
    )
    folder = tmp_path_factory.mktemp("pretrained")
    transformers.DistilBertForSequenceClassification(config).save_pretrained(folder)
    transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(folder)
    return folder


def test_a_pipeline_gives_its_own_answers_under_their_names(pretrained):
    from transformers import pipeline

    own, texts = pipeline("text-classification", str(pretrained)), [*SHORT, *TEXTS, "", "owl " * 99]
    expected = [one["label"] for one in own(texts, truncation=True, max_length=16)]
    assert len(set(expected)) > 1
    for classifier in (own, f"hf:{pretrained}"):
        model = lipjax.wrap(classifier)
        assert [model.class_names[index] for index in model.predict(texts)] == expected
    guarded = lipjax.guard(named("birds", "fruit", "tools"), own, 999)
    assert [guarded.classes[index].upper() for index in guarded.predict(SHORT)] == expected[:4]


def test_neither_a_pickle_nor_a_models_own_code_is_run(pretrained, tmp_path):
    import torch

    config, trap = json.loads((pretrained / "config.json").read_text()), tmp_path / "ran"
    (tmp_path / "config.json").write_text(json.dumps(config))
    torch.save({}, tmp_path / "pytorch_model.bin")
    with pytest.raises(lipjax.LipjaxError, match="cannot be opened from safetensors"):
        lipjax.wrap(f"hf:{tmp_path}")
    own_code = {"AutoConfig": "own.Config", "AutoModelForSequenceClassification": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_type": "own", "auto_map": own_code}))
    (tmp_path / "own.py").write_text(f"open({str(trap)!r}, 'w')")
    with pytest.raises(lipjax.LipjaxError, match="without its own code"):
        lipjax.wrap(f"hf:{tmp_path}")
    assert not trap.exists()
