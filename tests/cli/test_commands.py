import csv
import json
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

import lipjax
from lipjax.cli import options
from lipjax.cli.demo import DISGUISES, SENTENCES
from lipjax.cli.main import run
from lipjax.cli.summary import mark_edits
from lipjax.data import tables
from tests import zoo


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(options, "start_jax", lambda: None)  # The cache is global; a subprocess tests it.


def write_csv(name, *rows):
    with open(name, "w", newline="", encoding="utf-8") as file:  # noqa: PTH123
        csv.writer(file).writerows(rows)


def test_train_then_predict_and_certify(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_ROWS", 50)
    texts, labels = zoo.topics(np.random.default_rng(0), 120)
    write_csv("data.csv", ("Body", "Topic"), *zip(texts, labels, strict=True))
    columns = ["--text-column", "body", "--label-column", "topic"]
    assert run(["train", "data.csv", "--out", "model", "--class-names", "B,F,T", "--epochs", "40", *columns]) == 0
    assert "validation rows" in capsys.readouterr().out
    assert run(["certify", "model", "data.csv", "--out", "out.parquet", "--max-k", "3", *columns]) == 0
    assert "verified accuracy" in capsys.readouterr().out
    assert run(["predict", "model", "data.csv", "--out", "out.jsonl", *columns]) == 0
    assert "100.0 %" in capsys.readouterr().out

    expected = lipjax.certify(lipjax.load("model"), texts, max_k=3)
    assert pq.read_table("out.parquet").to_pydict() == {
        "model": [lipjax.load("model").digest()] * 120,
        "lipjax": [lipjax.__version__] * 120,
        "correct": [True] * 120,
        "text": texts,
        "prediction": labels,
        "label": labels,
        "margin": expected.margin.tolist(),
        "method": ["lipschitz"] * 120,
        "max_k": [3] * 120,
        "radius": expected.radius.tolist(),
    }
    assert [json.loads(line)["prediction"] for line in (tmp_path / "out.jsonl").open()] == labels


def test_import_then_certify_the_counterexample(shared, tmp_path):
    source = shared / "reference/counterexample"
    files = [str(source / "weights.npz"), "--alphabet", str(source / "alphabet.json")]
    assert run(["import", *files, "--p", "2", "--out", "model"]) == 0
    assert run(["certify", "model", "--text", "ababababccc", "--out", "out.jsonl"]) == 0
    assert json.loads((tmp_path / "out.jsonl").read_text())["radius"] == 0


def test_without_labels_the_table_shows_only_the_certified_share(capsys):
    write_csv("data.csv", ["text"], [SENTENCES[1]], [""])
    assert run(["certify", "news", "data.csv"]) == 0
    shown = capsys.readouterr().out
    assert "certified share" in shown
    assert "50.0 %" in shown
    assert "accuracy" not in shown


def test_an_unknown_label_is_reported_and_not_scored(capsys):
    write_csv("data.csv", ("text", "label"), (SENTENCES[1], "sports"), (SENTENCES[1], "9"))
    assert run(["predict", "news", "data.csv", "--out", "out.parquet"]) == 0
    shown = capsys.readouterr()
    assert "clean    100.0 %" in shown.out
    assert "1 of 2 rows are not scored" in shown.err
    assert pq.read_table("out.parquet")["label"].to_pylist() == [1, 9]


def test_a_table_without_rows_gives_a_result_without_rows():
    write_csv("data.csv", ("text", "label"))
    assert run(["certify", "news", "data.csv", "--out", "out.parquet"]) == 0
    assert pq.read_table("out.parquet")["radius"].to_pylist() == []


def test_a_text_cannot_command_the_terminal(capsys):
    assert run(["certify", "news", "--text", "\x1b[2J[red]:smile:\u202e"]) == 0
    assert "\\x1b[2J[red]:smile:\\u202e" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("certify news missing.csv --out old.csv", "missing.csv: no such file"),
        ("certify news one.csv --text-column body --out old.csv", "no column is named 'body'"),
        ("certify news one.csv --label-column y --out old.csv", "no column is named 'y'"),
        ("certify news late.jsonl --out old.csv", "late.jsonl: line 3 has a null text"),
        ("certify news one.csv --out old.csv", "one.csv: line 2 has the label 'spam'"),
        ("certify news old.csv --out old.csv", "is also the input"),
        ("certify news one.csv --out old.xyz", "unknown kind of result file"),
        ("certify nothing one.csv --out old.csv", "nothing: no such model"),
        ("certify . one.csv --out old.csv", "not a model folder"),
        ("certify news --out old.csv", "either DATA or --text"),
        ("certify news one.csv --max-k 0", "must be between 1 and"),
        ("certify news one.csv --max-k x", "--max-k"),
        ("predict news one.csv", "--out"),
        ("train one.csv --out model", "one.csv: the training data has only the class 'spam'"),
        ("train two.csv --out .", "not a lipjax model"),
        ("import one.csv --alphabet one.csv --out model", "not a usable .npz"),
        ("import missing.npz --alphabet one.csv --out model", "missing.npz"),
    ],
)
def test_a_mistake_gets_one_line_and_loses_nothing(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_ROWS", 1)
    write_csv("one.csv", ("text", "label"), ("a", "spam"))
    write_csv("two.csv", ("text", "label"), ("a", "spam"), ("b", "ham"))
    write_csv("old.csv", ["text", "prediction", "model", "lipjax"], ["earlier", "", "", ""])
    (tmp_path / "late.jsonl").write_text('{"text": "a"}\n{"text": "b"}\n{"text": null}')
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert run(arguments.split()) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def command(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)


def test_help_does_not_import_jax():
    for arguments in (["--help"], ["certify", "--help"], ["train", "--help"]):
        done = command("-X", "importtime", "-m", "lipjax", *arguments)
        assert "Usage" in done.stdout
        assert not {"jax", "pyarrow"} & {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_the_demo_shows_both_models_and_fills_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    shown = command("-m", "lipjax", "demo").stdout
    assert "news-lipslev" in shown
    assert shown.count("Sci/Tech") >= 2
    assert len(set(lipjax.certify(lipjax.load("news"), DISGUISES).margin)) == 1
    assert list((tmp_path / "lipjax").iterdir())


def test_free_changes_are_listed_as_text(capsys):
    assert run(["free-changes", "news"]) == 0
    listed = dict(line.split("\t") for line in capsys.readouterr().out.splitlines())
    assert {"E", "é", "е", "ｅ"} <= set(listed["e"].split())
    assert ("U+200B" in listed["ignored"], "U+0009" in listed["space"]) == (True, True)


def test_a_witness_is_shown_with_its_edits_marked(capsys):
    assert run(["certify", "news", "--text", "Oil.", "--method", "exact"]) == 0
    shown = capsys.readouterr().out
    assert "after 1 edit. The radius is exact." in shown
    assert "{+" in shown or "[-" in shown
    assert mark_edits("abcdefg", "aXcdfg\x1b").plain == "a[-b-]{+X+}cd[-e-]fg{+\\x1b+}"


@pytest.mark.parametrize(
    ("arguments", "columns", "heading"),
    [
        ("certify --method exact --max-k 2", "radius witness witness_distance", "undecided"),
        ("certify --method brute-force", "radius witness witness_distance", "undecided"),
        ("certify --method ibp", "radius", "verified accuracy"),
        ("certify --method rs-del --confidence 0.99", "radius confidence own_prediction", "99 % confidence"),
        ("attack", "witness witness_distance", "accuracy under attack"),
    ],
)
def test_each_method_writes_its_own_columns(arguments, columns, heading, capsys):
    write_csv("data.csv", ("text", "label"), (SENTENCES[1], 1), ("Oil.", 2))
    assert run([*arguments.split(), "news", "data.csv", "--out", "out.parquet"]) == 0
    shown, table = capsys.readouterr().out, pq.read_table("out.parquet")
    assert heading in shown
    assert ("verified" in shown) == ("radius" in columns and "confidence" not in columns)
    assert table.schema.names[:-2] == [
        "text",
        "prediction",
        "label",
        "correct",
        "margin",
        "method",
        "max_k",
        *columns.split(),
    ]
    if "witness" in columns:
        assert table["witness_distance"].to_pylist() == [None, 1]


def test_an_abstention_is_null_and_the_empty_witness_is_not(tmp_path):
    zoo.from_tables([[[1]]], [[0], [1]], "a").save("model")
    common = ["certify", "model", "--text", "a", "--out"]
    assert run([*common, "smooth.jsonl", "--method", "rs-del", "--deletion", "0.5"]) == 0
    assert json.loads((tmp_path / "smooth.jsonl").read_text())["prediction"] is None
    assert run([*common, "exact.csv", "--method", "exact", "--text", "aaa", "--max-k", "1"]) == 0
    assert [",".join(line.split(",")[5:8]) for line in (tmp_path / "exact.csv").read_text().splitlines()[1:]] == [
        '0,"",1',
        "1,,",
    ]


def test_requirements_set_the_status_and_the_summary_is_json(capsys, tmp_path):
    write_csv("data.csv", ("text", "label"), *zip(SENTENCES[:4], ["World", "Sports", "Business", "World"], strict=True))
    certify = ["certify", "news", "data.csv", "--out", "out.csv", "--max-k", "2"]
    assert run([*certify, "--require", "1:75%", "--require", "2:1:sports", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["rows"], summary["method"], summary["verified_accuracy"]) == (4, "lipschitz", [0.75] * 3)
    assert [part["verified_accuracy"][2] for part in summary["by_class"]] == [0.5, 1, 1]
    (tmp_path / "out.csv").unlink()
    for unmet in ("0:0.76", "1:0.6:World", "1:0:Sci/Tech"):
        assert run([*certify, "--require", unmet]) == 3
        assert f"{unmet} is not met" in capsys.readouterr().err
    assert (tmp_path / "out.csv").exists()
    for wrong in ("3:0.5", "1:80", "1", "1.5:0.1", "1:0.5:Weather"):
        assert run([*certify, "--require", wrong]) == 1
