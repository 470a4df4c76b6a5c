"""Gates fail when they should, and no command loses the user's files or work."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import pyarrow.parquet as pq
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import lipjax
from lipjax import LipjaxError
from lipjax.cli import options
from lipjax.cli.main import run
from lipjax.runs import cluster
from lipjax.runtime import caches, schedule
from lipjax.runtime.tiered import single_threaded_products
from lipjax.text import certificates
from lipjax.training.checkpoints import only_run
from lipjax.verifier import verification
from tests import networks

SPORTS = "The striker scored twice as the champions won the cup final."


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(options, "start_jax", lambda: None)
    Path("in.csv").write_text(f"text,label\n{SPORTS},1\n")


@pytest.mark.parametrize("gate", ["1:50%", "1:50%:Sports"])
def test_rows_that_cannot_be_scored_count_against_a_gate(gate, capsys):
    for n_unknown, status in ((1, 0), (2, 3)):
        Path("in.csv").write_text(f"text,label\n{SPORTS},1\n" + f"{SPORTS},4\n" * n_unknown)
        assert run(["certify", "news", "in.csv", "--require", gate]) == status
    out, err = capsys.readouterr()
    assert "3 rows, of which only 1 are scored" in out
    assert "in.csv: line 3" in err


def test_files_that_are_left_out_count_against_a_gate():
    Path("data/1").mkdir(parents=True)
    Path("data/1/a.txt").write_text(SPORTS)
    assert run(["certify", "news", "data", "--require", "1:95%"]) == 0
    Path("data/1/b").write_text(SPORTS)
    assert run(["certify", "news", "data", "--require", "1:95%"]) == 3


def test_a_gate_without_labels_must_be_asked_for(capsys):
    Path("in.csv").write_text(f"text,category\n{SPORTS},2\n")
    gate = ["certify", "news", "in.csv", "--require", "1:0.9"]
    assert [run(gate + more) for more in ([], ["--no-labels"], ["--label-column", "category"])] == [1, 0, 3]
    assert "--no-labels" in capsys.readouterr().err.splitlines()[0]


def test_randomised_deletion_says_how_often_it_overrules_the_classifier(capsys):
    result = lipjax.certify(lambda texts: [[1, len(text) / 20] for text in texts], ["a" * 40, "a"], method="rs-del")
    assert (result.prediction.tolist(), result.own_prediction.tolist()) == ([0, 0], [1, 0])
    assert run(["certify", "news", "in.csv", "--method=rs-del", "--deletion=0.999", "--out=out.csv"]) == 0
    assert "differs from the classifier's own on 1 of 1 rows" in capsys.readouterr().out
    lipjax.report("out.csv", "page.html")
    assert "on 100.0 % of the rows" in Path("page.html").read_text()


@pytest.mark.parametrize(
    "command",
    [
        *(f"predict news in.csv --out out.{suffix}" for suffix in ("csv", "tsv", "jsonl", "parquet")),
        "verify net.onnx property.vnnlib --out out.txt",
        "verify --instances list.csv --out out.csv",
        "report result.csv --out out.html",
    ],
)
def test_only_a_result_or_an_empty_file_is_replaced_unasked(command, tmp_path, capsys):
    networks.mlp([1, 1]).save(tmp_path)
    networks.write_property(tmp_path, [0], [1], 1, "(<= Y_0 99)")
    Path("list.csv").write_text("net.onnx,property.vnnlib,30\n")
    assert run(["certify", "news", "in.csv", "--out", "result.csv"]) == 0
    arguments, out = command.split(), Path(command.split()[-1])
    out.touch()
    assert run(arguments) == run(arguments) == 0
    out.write_text("text,label\nmine,1\n")
    assert run(arguments) == 1
    assert "--force" in capsys.readouterr().err
    assert out.read_text() == "text,label\nmine,1\n"
    assert run([*arguments, "--force"]) == 0


def test_standard_input_is_not_replaced_even_by_force():
    with Path("in.csv").open() as file:
        line = [sys.executable, "-m", "lipjax", "predict", "news", "-", "--out", "in.csv", "--force"]
        assert "is also the input" in subprocess.run(line, stdin=file, capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    "command",
    [
        "predict news in.csv --out loop.csv",
        "train in.csv --out loop.csv",
        "predict news in.csv --out o.csv --profile in.csv",
        "certify news --text a --text-column body",
        "predict news in.csv --out o.csv --coordinator localhost --processes 2 --process-id 0",
    ],
)
def test_a_mistake_is_one_line(command, capsys):
    Path("loop.csv").symlink_to("loop.csv")
    assert run(command.split()) == 1
    assert len(capsys.readouterr().err.splitlines()) == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda: lipjax.stream(lambda texts: texts, ["a"], task="attack"),
        lambda: lipjax.report([lipjax.load("news")], "page.html"),
        lambda: lipjax.attack(lambda texts: [[0] * len(text) for text in texts], ["ab", "abc"]),
        lambda: lipjax.attack(lambda texts: np.ones((len(texts), 2 + (len(texts) > 1))), ["ab"]),
        lambda: lipjax.attack(lambda texts: [{"label": "a"} for _ in texts], ["ab"]),
    ],
)
def test_a_callers_mistake_is_named(call):
    with pytest.raises(LipjaxError):
        call()


def test_a_second_training_run_is_refused(tmp_path):
    with only_run(tmp_path / "model.checkpoints"), pytest.raises(LipjaxError, match="another run is training"):
        lipjax.train(["a", "b"], [0, 1], out="model")
    assert not list(tmp_path.glob("model*"))


def counting(monkeypatch, owner, name, fails_at):
    original, calls = getattr(owner, name), []

    def counted(*arguments, **named):
        calls.append(None)
        if len(calls) == fails_at:
            raise KeyboardInterrupt
        return original(*arguments, **named)

    monkeypatch.setattr(owner, name, counted)
    return calls


def test_an_interrupted_search_keeps_the_rows_of_its_batch(monkeypatch, capsys):
    Path("in.csv").write_text("text\n" + "".join(f"Oil {n}\n" for n in range(12)))
    command = ["certify", "news", "in.csv", "--method=brute-force"]
    assert run([*command, "--out=whole.parquet"]) == 0
    monkeypatch.setattr(schedule, "PART_SECONDS", 0)
    searches = counting(monkeypatch, certificates, "search_plainly", 8)
    assert run([*command, "--out=out.parquet"]) == 130
    assert "run again with --resume" in capsys.readouterr().err
    sorted(Path("out.parquet.unfinished").glob("*.arrow"))[5].unlink()
    assert run([*command, "--out=out.parquet", "--resume"]) == 0
    assert len(searches) == 8 + 12 - 5
    assert pq.read_table("out.parquet") == pq.read_table("whole.parquet")


def test_finished_rows_do_not_wait_for_a_slow_one(monkeypatch):
    monkeypatch.setattr(schedule, "PART_SECONDS", 0.05)
    released = threading.Event()
    parts = schedule.map_in_parts(lambda row: row < 3 or released.wait(60), 5, threaded=True)
    assert next(parts)[0].stop <= 3
    released.set()
    assert list(parts)[-1][0].stop == 5


def test_a_list_of_instances_resumes(monkeypatch, tmp_path):
    networks.mlp([1, 1]).save(tmp_path)
    networks.write_property(tmp_path, [0], [1], 1, "(<= Y_0 99)")
    Path("list.csv").write_text("net.onnx,property.vnnlib,30\n" * 4, "utf-16")
    calls, command = (
        counting(monkeypatch, verification, "verify", 3),
        ["verify", "--instances=list.csv", "--out=o.jsonl"],
    )
    assert run([*command, "--encoding=utf-16"]) == 130
    assert run([*command, "--encoding=utf-16", "--resume"]) == 0
    assert len(calls) == 5
    assert [json.loads(line)["verdict"] for line in Path("o.jsonl").read_text().splitlines()] == ["sat"] * 4


def test_a_coordinator_turns_detection_off_and_binds_its_own_address(monkeypatch):
    seen = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **named: seen.update(named))
    monkeypatch.setattr(jax.config, "update", seen.__setitem__)
    cluster.join_cluster("127.0.0.1:1234", 2, 0)
    assert (seen["cluster_detection_method"], seen["coordinator_bind_address"]) == ("deactivate", "127.0.0.1:1234")
    assert seen["jax_enable_preemption_service"] is False


def test_the_compilation_cache_heals_and_is_trimmed(tmp_path):
    line, folder = [sys.executable, "-m", "lipjax", "certify", "news", "--text", "Oil"], tmp_path / "cache/lipjax"
    variables = os.environ | {"XDG_CACHE_HOME": str(folder.parent)}
    first = subprocess.run(line, env=variables, capture_output=True, check=True)
    entries = list(folder.glob("*-cache"))
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:20])
    with (folder / "old-cache").open("wb") as file:
        file.truncate(caches.MAX_CACHE_BYTES)
    os.utime(folder / "old-cache", (0, 0))
    second = subprocess.run(line, env=variables, capture_output=True, check=True)
    assert (second.stdout, second.stderr) == (first.stdout, b"")
    assert max(entry.stat().st_size for entry in entries) > 20
    assert all(entry.stat().st_size > 20 for entry in folder.glob("*-cache"))
    assert not (folder / "old-cache").exists()


def test_overlapping_limits_on_threads_are_lifted():
    def threads():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before, first, second = threads(), single_threaded_products(), single_threaded_products()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        assert 1 in threads()
        second.__exit__(None, None, None)
        assert threads() == before
