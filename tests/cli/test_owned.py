"""The commands on a user's own classifiers."""

import csv
import json
import sys
from pathlib import Path

import onnxruntime
import pytest

from lipjax.cli import options
from lipjax.cli.main import run

MODULE = """
import os

def bangs(texts):
    return [[0.5, text.count("!")] for text in texts]

def sports(texts):
    if os.path.exists("down") and "99" in texts:
        raise ConnectionError("no \\x1b[2J route")
    return [[0, 1, 0, 0]] * len(texts)
"""


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(options, "start_jax", lambda: None)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("own_filter.py").write_text(MODULE)
    Path("sms.csv").write_text("text,label\nwin!!,spam\nhello,ham\nhi there,ham\n")
    Path("news.csv").write_text("text,label\n" + "".join(f"{row},Sports\n" for row in range(100)))


def test_a_function_is_attacked_under_the_names_that_it_is_given(capsys):
    assert run(["attack", "python:own_filter:bangs", "sms.csv"]) == 1
    assert "--class-names" in capsys.readouterr().err
    line = ["attack", "python:own_filter:bangs", "sms.csv", "--class-names", "ham,spam", "--json"]
    assert run([*line, "--out", "attack.csv"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy_under_attack"] == pytest.approx([1, 1 / 3, 0])
    assert run([*line[:-1], "--audit", "--queries", "20"]) == 0
    assert {"Cyrillic", "word", "spam,"} <= set(capsys.readouterr().out.split())


def test_a_failing_advisor_stops_a_run_that_then_goes_on(capsys):
    line = ["certify", "news", "news.csv", "--advisor", "python:own_filter:sports", "--sway", "9", "--out", "out.csv"]
    Path("down").touch()
    assert run(line) == 1
    assert capsys.readouterr().err.endswith(
        "ConnectionError: no \\x1b[2J route. Finished rows are kept; run again with --resume\n"
    )
    Path("down").unlink()
    assert run([*line, "--resume", "--require", "0:1"]) == 0
    assert "asked about 100 rows" in capsys.readouterr().out
    with Path("out.csv").open() as file:
        assert {(row["advised"], row["sway"], row["radius"]) for row in csv.DictReader(file)} == {("true", "9", "0")}
    assert run([*line, "--json"]) == run(["report", "out.csv"]) == 0
    assert "asked about 100.0 %" in Path("report.html").read_text()


def test_the_sways_are_drawn(capsys):
    assert run(["sway", "news", "news.csv", "--advisor", "python:own_filter:sports", "--json"]) == 0
    first, *_, last = json.loads(capsys.readouterr().out)
    assert first["advised"] == 0
    assert first["clean"] < last["clean"]
    assert "<svg" in Path("sway.html").read_text()


def test_explain_shows_a_text_as_text(capsys):
    assert run(["explain", "news", "--text", "[red]striker\x1b[2J scored"]) == 0
    assert "[red]striker\\x1b[2J scored" in capsys.readouterr().out
    assert run(["explain", "news", "--text", "the striker", "--bias", "Sports=2", "--json"]) == 0
    why = json.loads(capsys.readouterr().out)
    assert why["head_start"] + sum(votes for *_, votes in why["spans"]) == why["margin"]


def test_export_writes_one_file_with_the_bias():
    assert run(["export", "news", "--out", "news.onnx", "--bias", "Sports=99", "--max-k", "3"]) == 0
    prediction, _, radius = onnxruntime.InferenceSession("news.onnx").run(None, {"code_points": [ord("a")]})
    assert (prediction, radius) == (1, 3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict model.joblib --text a", "unpickles no file"),
        ("certify python:own_filter:bangs --text a", "--advisor"),
        ("certify news --text a --sway 2", "--advisor"),
        ("certify news --text a --advisor python:own_filter:bangs", "shape (1, 2), not (1, 4)"),
        ("attack news sms.csv --audit --out a.csv", "omit --out"),
        ("attack news --text a --queries 3", "queries must be"),
        ("export news --out news.txt", ".onnx"),
        ("export news sms.csv --out news.onnx", "omit the data"),
        ("export news --out news.onnx --epsilon 1", "no option epsilon"),
    ],
)
def test_a_mistake_gets_one_line(line, message, capsys):
    assert run(line.split()) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error
