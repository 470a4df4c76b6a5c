"""`run` and `report` from Python give what the command does."""

import json
import re
from pathlib import Path

import pytest

import lipjax
from lipjax.cli import options
from lipjax.cli.demo import SENTENCES
from lipjax.cli.main import run as command
from lipjax.data import tables
from lipjax.runs.pipeline import Pipeline

NEWS = lipjax.load("news")


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(options, "start_jax", lambda: None)
    rows = [json.dumps({"id": n, "text": f"{text} {n}", "label": n % 4}) for n, text in enumerate(SENTENCES[:4] * 5)]
    Path("in.jsonl").write_text("\n".join(rows))


@pytest.mark.parametrize("task", ["certify", "predict"])
def test_run_writes_the_file_and_the_figures_of_the_command(task, capsys):
    assert command([task, "news", "in.jsonl", "--out", "a.csv", "--keep", "id", "--json"]) == 0
    summary = lipjax.run(NEWS, "in.jsonl", "b.csv", task, keep=["id"])
    assert Path("a.csv").read_bytes() == Path("b.csv").read_bytes()
    assert summary.figures() == json.loads(capsys.readouterr().out)
    assert summary.figures()["rows"] == 20


def test_a_stopped_run_goes_on_and_the_command_can_finish_it(monkeypatch):
    whole = lipjax.run(NEWS, "in.jsonl", "whole.csv", max_k=2).figures()
    monkeypatch.setattr(tables, "BATCH_ROWS", 4)
    computed, calls = Pipeline.computed, []

    def failing_once(*arguments):
        calls.append(len(arguments[1].items))
        if len(calls) == 4:
            raise OSError("cut off")
        return computed(*arguments)

    monkeypatch.setattr(Pipeline, "computed", failing_once)
    for finish in (
        lambda: lipjax.run(NEWS, "in.jsonl", "out.csv", resume=True, max_k=2).figures() == whole,
        lambda: command(["certify", "news", "in.jsonl", "--out", "out.csv", "--resume", "--max-k", "2"]) == 0,
    ):
        calls.clear()
        with pytest.raises(OSError, match="Finished rows are kept"):
            lipjax.run(NEWS, "in.jsonl", "out.csv", max_k=2)
        assert finish()
        assert sum(calls[4:]) == 8
        assert Path("out.csv").read_bytes() == Path("whole.csv").read_bytes()


def test_a_gate_is_judged_in_the_summary():
    summary = lipjax.run(NEWS, "in.jsonl", require=["0:90%", "40:1"], max_k=40)
    assert [(gate["rows"], gate["met"]) for gate in summary.requirements] == [(20, True), (20, False)]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"maxk": 2}, "no option maxk"), ({"task": "prove"}, "the task must be"), ({"resume": True}, "need --out")],
)
def test_a_bad_keyword_is_refused_before_anything_is_read(keywords, message):
    with pytest.raises(lipjax.LipjaxError, match=message):
        lipjax.run(NEWS, "missing.csv", **keywords)


def test_a_report_is_the_same_from_a_file_a_summary_and_tables():
    def page(result):
        lipjax.report({"news": result}, "report.html", model=NEWS)
        return Path("report.html").read_text()

    summary = lipjax.run(NEWS, "in.jsonl", "out.parquet", max_k=2)
    assert page("out.parquet") == page(summary) == page(lipjax.stream(NEWS, "in.jsonl", max_k=2))
    result = lipjax.certify(NEWS, SENTENCES, max_k=2)
    assert re.search(rf">{100 * (result.radius >= 2).mean():.1f}<", page(result))


def test_none_asks_for_the_default_and_a_misspelt_selection_is_refused(request):
    nothing = dict.fromkeys(("keep", "header", "words", "max_k", "require"))
    assert lipjax.run(NEWS, "in.jsonl", **nothing).figures() == lipjax.run(NEWS, "in.jsonl").figures()
    speech = lipjax.load(request.config.rootpath / "tests/stored/waveform")
    with pytest.raises(lipjax.LipjaxError, match="no option detla"):
        lipjax.export(speech, [[0.0, 1.0]], "out", epsilon=0.01, detla=1)
    with pytest.raises(lipjax.LipjaxError, match="texts has no option epsilon"):
        lipjax.train("in.jsonl", epsilon=0.01)
