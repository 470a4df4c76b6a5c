"""Several labels for one text: their proofs, the ways to write them down, and their results."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lipjax
from lipjax import LipjaxError
from lipjax.cli import options
from lipjax.cli.main import run
from lipjax.data.labels import Classes
from lipjax.data.opening import open_texts
from lipjax.training.classes import classes_of
from tests import oracles, zoo

SETS = [["x", "y"], ["y"], [], ["z", "x"]]
TEXTS = ["abca b", "bbab", "c", "cacab"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(options, "start_jax", lambda: None)


def votes(seed, **shape):
    return zoo.folding(zoo.ngram_votes(seed, 2, "abc.", n_classes=2, spread=90, lean=30, **shape)).with_bias(
        {0: seed - 1}
    )


def mixed():
    return zoo.panel(votes(0), zoo.flag(0, "abc.", threshold=200), votes(1))


def test_no_edits_move_any_label_past_its_bound():
    model, rng = mixed(), np.random.default_rng(0)
    texts = [zoo.random_text(rng, "abc ", 9) for _ in range(6)]
    result = lipjax.certify(model, texts, max_k=2)
    assert np.array_equal(result.label_margin, model(model.encode(texts)))
    assert np.array_equal(result.margin_bound[:, 0], lipjax.margin_bound(model, model.encode(texts), 1))
    assert np.array_equal(result.radius, result.label_radius.min(axis=1))
    assert result.label_radius.any(axis=0).all()
    for row, text in enumerate(texts):
        for k, ball in enumerate(oracles.balls(text, "abc ?", 2), 1):
            worst = (model.logits(ball) * (2 * result.prediction[row] - 1)).min(axis=0)
            assert worst.min() >= result.margin_bound[row, k - 1]
            assert (worst[result.label_radius[row] >= k] > 0).all()


@pytest.mark.parametrize("unit", ["character", "word"])
def test_each_label_is_its_own_model_and_a_witness_changes_one(unit):
    members = [(votes if unit == "character" else zoo.word_pairs)(seed) for seed in range(3)]
    zoo.panel(*members).with_bias({"y": 1.5}).save("model")
    members[1], model, texts = members[1].with_bias({1: 1.5}), lipjax.load("model"), ["ab a bab ba abab", "b", ""]
    for method in ("lipschitz", "exact"):
        result, alone = (
            lipjax.certify(model, texts, 2, method),
            [lipjax.certify(one, texts, 2, method) for one in members],
        )
        assert np.array_equal(result.label_radius.T, [one.radius for one in alone])
        assert np.array_equal(result.margin_bound, np.min([one.margin_bound for one in alone], axis=0))
        assert np.array_equal(model.predict(texts).T, [one.prediction for one in alone])
    for found in (result, lipjax.attack(model, texts)):
        assert (model.predict(found.witness[1:]) != found.prediction[1:]).any(axis=1).all()
    assert len(lipjax.certify(model, [], method="exact")) == len(lipjax.certify(model, [])) == 0


def write_csv(header, rows):
    with Path("in.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *([text, *cells] for text, cells in zip(TEXTS, rows, strict=True))])
    return "in.csv"


def written(layout):
    """The file, and the options that training needs for it."""
    matrix = [[int(label in own) for label in "xyz"] for own in SETS]
    if layout == "parquet":
        pq.write_table(pa.table({"text": TEXTS, "label": SETS}), "in.parquet")
        return "in.parquet", {}
    if layout == "parquet columns":
        pq.write_table(
            pa.table({"text": TEXTS} | dict(zip("xyz", np.array(matrix, bool).T, strict=True))), "in.parquet"
        )
        return "in.parquet", {"label_column": list("xyz")}
    if layout == "jsonl":
        Path("in.jsonl").write_text(
            "\n".join(json.dumps({"text": t, "label": x}) for t, x in zip(TEXTS, SETS, strict=True))
        )
        return "in.jsonl", {}
    if layout == "columns":
        cells = [[f"{x}.0", str(bool(y)).upper(), z] for x, y, z in matrix]
        return write_csv(["Text", "X", "y ", "z"], cells), {"label_column": list("xyz")}
    spell = {"pandas": str, "numpy": lambda own: str(np.array(own)), "json": json.dumps, "joined": " | ".join}
    spell |= {
        "typed": lambda own: f"[{', '.join(own)}]",
        "scalars": lambda own: str(list(np.array(own))),
        "tuple": lambda own: str(tuple(own)),
    }
    spell = spell[layout]
    return write_csv(["text", "label"], [[spell(own)] for own in SETS]), (
        {"label_separator": "|"} if layout == "joined" else {}
    )


@pytest.mark.parametrize(
    "layout",
    [
        "parquet",
        "parquet columns",
        "jsonl",
        "columns",
        "pandas",
        "numpy",
        "json",
        "joined",
        "typed",
        "scalars",
        "tuple",
    ],
)
def test_every_layout_gives_the_same_labels(layout):
    path, reading = written(layout)
    source = open_texts(path, reading)
    classes, targets = classes_of((rows.labels for rows in source.batches()), source, None)
    assert (classes.labels, classes.is_multi_label) == (("x", "y", "z"), True)
    assert targets.tolist() == [[label in own for label in "xyz"] for own in SETS]
    (table,) = lipjax.stream(mixed(), path)
    assert list(map(set, table["label"].to_pylist())) == list(map(set, SETS))


@pytest.mark.parametrize(
    "spell", [list, np.array, lambda row: np.array(row, float), lambda row: list(np.array(row, bool))]
)
def test_a_matrix_is_read_in_the_order_of_the_classes(spell):
    path = write_csv(["text", "label"], [[str(spell([int(label in own) for label in "xyz"]))] for own in SETS])
    source = open_texts(path, {})
    assert classes_of((rows.labels for rows in source.batches()), source, None)[0].labels == (0, 1, 2)
    assert next(lipjax.stream(mixed(), path))["label"].to_pylist() == list(map(sorted, SETS))


def test_a_list_of_the_labels_0_and_1_is_no_matrix_and_a_result_reads_back():
    model = lipjax.TextModel(mixed().network, mixed().alphabet, Classes((0, 1, 2), ("a", "b", "c"), True))
    Path("in.jsonl").write_text('{"text": "a", "label": [0, 1]}\n{"text": "b", "label": []}')
    lipjax.run(model, "in.jsonl", "out.csv")
    assert next(lipjax.stream(model, "out.csv"))["label"].to_pylist() == [[0, 1], []]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_results_gates_and_the_report_count_each_label(suffix, capsys):
    (model := mixed()).save("model")
    result, truth = lipjax.certify(model, TEXTS, 2), np.array([[x in own for x in "xyz"] for own in SETS])
    arguments = [
        "certify",
        "model",
        written("jsonl")[0],
        "--out",
        f"out.{suffix}",
        "--max-k",
        "2",
        "--require",
        "1:0:Y",
    ]
    assert run(arguments) == 0
    assert "precision" in capsys.readouterr().out
    assert run([*arguments, "--json"]) == 0
    figures, is_right = json.loads(capsys.readouterr().out), result.prediction == truth
    assert figures["verified_accuracy"] == [(is_right.all(axis=1) & (result.radius >= k)).mean() for k in range(3)]
    for own, has, right, radius in zip(figures["by_class"], truth.T, is_right.T, result.label_radius.T, strict=True):
        assert own["verified_accuracy"] == [(right & (radius >= k))[has].mean() for k in range(3)]
        assert own["false_positives"] == (~right[~has]).mean()
    assert figures["requirements"][0]["found"] == figures["by_class"][1]["verified_accuracy"][1]
    for name, source in (
        ("file", f"out.{suffix}"),
        ("summary", lipjax.run(model, "in.jsonl", max_k=2)),
        ("rows", result),
    ):
        lipjax.report({"run": source}, f"{name}.html", model=model)
    assert Path("file.html").read_text() == Path("summary.html").read_text()
    assert "y, under any padding" in Path("file.html").read_text()
    assert run(["predict", "model", "--text", "abca b"]) == 0
    assert re.search(r"abca b +" + ", ".join(np.array(list("xyz"))[result.prediction[0] > 0]), capsys.readouterr().out)


def test_training_learns_each_label_and_flags_only_the_one_that_is_named():
    rng = np.random.default_rng(0)
    truth = rng.random((150, 2)) < 0.3
    texts = [f"{rng.integers(99)} then {'angry shouting ' * a}and {'happy smiling' * b}" for a, b in truth.tolist()]
    held = texts[100:], 1 * truth[100:]
    model = lipjax.train(texts[:100], 1 * truth[:100], flag=0, false_positives=0.1, epochs=40, validation=held)
    assert (model.classes, model.threat.flags) == ([0, 1], (0,))
    assert np.array_equal(model.predict(texts)[:, 1], truth[:, 1])
    assert model.predict([f"and {text} then" * 3 for text in texts])[truth[:, 0], 0].all()
    assert [one["recall"] for one in model.provenance["validation"]["by_class"]] == [1, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lipjax.train(TEXTS, SETS, arch="lipslev"), "proof for several labels"),
        (lambda: lipjax.train(TEXTS, [[1, 0, 0], [0, 0, 1]] * 2), "label 1 is on in no row"),
        (lambda: lipjax.train(TEXTS, [["x"], ["x", "y"]] * 2), "'x' is on in every training row"),
        (lambda: lipjax.train(write_csv(["text", "x", "y"], [[1, 2]] * 4), label_column=["x", "y"]), "line 2 has '2'"),
        (lambda: lipjax.certify(mixed(), TEXTS, method="rs-del"), "not for several labels"),
        (lambda: lipjax.certify(mixed(), TEXTS, method="exact"), "no proof for a flag"),
        (
            lambda: lipjax.run(mixed(), written("columns")[0], label_column=["x", "y"]),
            "no label column is given for 'z'",
        ),
        (lambda: lipjax.run(votes(0), written("jsonl")[0]), "has 2 labels, but the model gives one"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(LipjaxError, match=message):
        call()
