"""An exported text model gives lipjax's results, bit for bit."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import lipjax
from lipjax.text.exporting import files
from tests import zoo

STORED = Path(__file__).parents[1] / "stored"
ODD = ["", " ", "\0", "\ud800", "\U0010ffff", "\u200b", " \n a\r\nb ", zoo.AWKWARD, "ab" * 3000, "a" * 5000 + " b"]
MANY = "".join(map(chr, range(0x4E00, 0x8000)))


def moved(model):
    return model.with_bias({model.classes[1]: 1.5})


def with_words(model):
    return lipjax.TextModel(model.network, replace(model.alphabet, common=()), model.class_table)


MODELS = {
    "two classes": lambda: moved(zoo.folding(zoo.ngram_votes(0, n_classes=2, lean=4))),
    "duels": lambda: moved(zoo.ngram_votes(1, width=4, n_classes=4, lean=4)),
    "a race": lambda: moved(zoo.folding(zoo.ngram_votes(2, n_classes=7, spread=127, lean=0))),
    "one tap": lambda: zoo.ngram_votes(3, width=1),
    "ids past 64 bits": lambda: zoo.ngram_votes(4, width=11, characters="ab" + MANY),
    "a flag": lambda: zoo.flag(0, stretch=12, threshold=300),
    "a short flag": lambda: zoo.flag(1, stretch=3, orders=4, threshold=100),
    "a flag that is always on": lambda: zoo.flag(2, stretch=9).with_bias({1: 30}),
    "words": lambda: moved(with_words(zoo.word_pairs(0, 3, lean=10))),
    "labels": lambda: moved(
        zoo.panel(zoo.flag(0), *(zoo.ngram_votes(seed, width, "ab.", 2) for seed, width in ((0, 2), (1, 3), (2, 2))))
    ),
    "format 1": lambda: lipjax.load(STORED / "vote"),
    "labels of words": lambda: lipjax.load(STORED / "format-2/threats/word-labels"),
    "news": lambda: lipjax.load("news"),
}


def check(model, texts, path, max_k):
    session = onnxruntime.InferenceSession(lipjax.export(model, path, max_k=max_k))
    result, names = lipjax.certify(model, texts, max_k=max_k), [output.name for output in session.get_outputs()]
    found = [session.run(None, {"code_points": np.array(list(map(ord, text)), np.int32)}) for text in texts]
    assert names[:3] == ["prediction", "margin", "radius"]
    for name, column in zip(names, zip(*found, strict=True), strict=True):
        np.testing.assert_array_equal(np.array(column), getattr(result, name), name, strict=True)
    return result


@pytest.mark.parametrize("kind", MODELS)
def test_the_file_gives_the_results_of_certify(kind, tmp_path):
    rng = np.random.default_rng(0)
    texts = [zoo.random_text(rng, "aaabbbAB.c \n\u200b😀" + MANY[-2:], length // 3) for length in range(240)]
    texts += [change(text) for text in zoo.topics(rng, 3)[0] for change in zoo.DISGUISES.values()]
    result = check(MODELS[kind](), texts + ODD, tmp_path / "model.onnx", max_k=12)
    assert len(set(result.margin)) > 2
    onnx.checker.check_model(exported := onnx.load(tmp_path / "model.onnx"), full_check=True)
    assert [one.domain for one in exported.opset_import] == [""]


def test_news_is_exported_exactly(ag_test, tmp_path):
    assert check(model := lipjax.load("news"), ag_test["text"], tmp_path / "news.onnx", 8).radius.max() == 8
    about = {one.key: json.loads(one.value) for one in onnx.load(tmp_path / "news.onnx").metadata_props}
    assert (about["class_names"], about["model"]) == (model.class_names, model.digest())


@pytest.mark.parametrize("name", ["lipslev", "attention", "words"])
def test_what_cannot_be_exact_is_refused(name, tmp_path):
    with pytest.raises(lipjax.LipjaxError, match="no export would be exactly"):
        lipjax.export(lipjax.load(STORED / name), out=tmp_path / "model.onnx")


def test_a_graph_that_answers_otherwise_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "margin_of", lambda graph, logits: graph.ReduceMax(logits, keepdims=0))
    with pytest.raises(lipjax.LipjaxError, match="another margin"):
        lipjax.export(MODELS["a race"](), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_only_an_earlier_export_is_replaced_unasked(tmp_path):
    (out := tmp_path / "model.onnx").write_text("another network")
    with pytest.raises(lipjax.LipjaxError, match="left alone"):
        lipjax.export(model := MODELS["one tap"](), out)
    assert lipjax.export(model, out, force=True).read_bytes() == lipjax.export(model, out).read_bytes()
