"""Streams, resuming, several devices and several processes. They all give the rows of one plain run."""

import errno
import gzip
import json
import os
import signal
import socket
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

import lipjax
from lipjax.cli import options
from lipjax.cli.main import run
from lipjax.data import parquet, tables
from lipjax.data.columns import Columns
from lipjax.data.results import read_results
from lipjax.data.rows import Share
from lipjax.data.sources import Tables
from lipjax.runs import cluster, journal, pipeline
from tests import zoo

RNG = np.random.default_rng(0)
TEXTS = [zoo.random_text(RNG, "abcdeilo é", n) for n in RNG.integers(0, 700, 400)]
TABLE = pa.table({"id": np.arange(400), "text": TEXTS, "label": RNG.integers(0, 4, 400)})
CERTIFY = ["certify", "news", "in.parquet", "--out", "out.parquet", "--keep", "id"]
# The command with small batches, a short patience and a pause before each batch.
LAUNCHER = """
import os, time
from lipjax.runs import pipeline
from lipjax.cli.main import main
from lipjax.data import tables
from lipjax.runs import cluster
tables.BATCH_ROWS, cluster.PATIENCE_SECONDS = 10, 8
computed = pipeline.Pipeline.computed
pipeline.Pipeline.computed = lambda *a: time.sleep(float(os.environ.get("PAUSE", 0))) or computed(*a)
main()
"""


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(options, "start_jax", lambda: None)
    monkeypatch.setattr(tables, "BATCH_ROWS", 10)
    pq.write_table(TABLE, "in.parquet", row_group_size=30)


def launch(*arguments, **environment):
    line = [sys.executable, "-c", LAUNCHER, *arguments]
    return subprocess.Popen(
        line, env=os.environ | environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def assert_whole(model="news"):
    table, expected = pq.read_table("out.parquet"), lipjax.certify(lipjax.load(model), TEXTS)
    assert table.select(["id", "text", "label"]).to_pydict() == TABLE.to_pydict()
    for column in ("prediction", "margin", "radius"):
        np.testing.assert_array_equal(table[column], getattr(expected, column))
    assert not list(Path().glob("*.unfinished"))


def wait_for_entries(at_least):
    deadline = time.monotonic() + 100
    while len(list(Path().glob("*.unfinished/*.arrow"))) < at_least:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def failing_after(monkeypatch, owner, name, calls, error):
    """The calls so far. The one after `calls` raises the error."""
    original, seen = getattr(owner, name), []

    def counted(*arguments):
        seen.append(None)
        if len(seen) == calls + 1:
            raise error
        return original(*arguments)

    monkeypatch.setattr(owner, name, counted)
    return seen


def test_a_stream_reads_only_a_little_ahead():
    numbers = count()
    results = lipjax.stream(lipjax.load("news"), (f"text {next(numbers)}" for _ in count()), max_k=2)
    assert [next(results)["text"][0].as_py() for _ in range(3)] == ["text 0", "text 10", "text 20"]
    time.sleep(0.3)
    assert next(numbers) < 100
    results.close()


def test_many_files_of_any_kind_give_one_result_in_order():
    pq.write_table(TABLE[:150], "part-1.parquet")
    pq.write_table(TABLE[:0], "part-2.parquet")
    csv.write_csv(TABLE[150:300], "more.csv")
    Path("last.jsonl").write_text("\n".join(map(json.dumps, TABLE[300:].to_pylist())))
    assert run(["certify", "news", "part-*.parquet", "more.csv", "last.jsonl", *CERTIFY[3:]]) == 0
    assert_whole()
    assert pa.concat_tables(lipjax.stream(lipjax.load("news"), "in.parquet", keep=["id"])) == pq.read_table(
        "out.parquet"
    )


@pytest.mark.parametrize(("owner", "name"), [(journal.Journal, "record"), (pq.ParquetWriter, "write_table")])
def test_a_full_disk_loses_nothing(owner, name, monkeypatch, capsys):
    assert run(["predict", *CERTIFY[1:]]) == 0
    earlier = Path("out.parquet").read_bytes()
    failing_after(monkeypatch, owner, name, 12, OSError(errno.ENOSPC, "No space left on device"))
    assert run(CERTIFY) == 1
    assert "No space left on device. Finished rows are kept" in capsys.readouterr().err
    assert Path("out.parquet").read_bytes() == earlier
    time.sleep(0.5)
    computed = failing_after(monkeypatch, pipeline.Pipeline, "computed", 99, None)
    assert run([*CERTIFY, "--resume"]) == 0
    assert len(computed) <= 40 - 12
    assert_whole()


@pytest.mark.parametrize("changed", ["model", "set of options", "input", "disguised input"])
def test_resuming_is_refused_after_a_change(changed, monkeypatch, capsys):
    uncompressed = {"row_group_size": 30, "compression": "none", "write_statistics": False}
    pq.write_table(TABLE, "in.parquet", **uncompressed)
    failing_after(monkeypatch, pipeline.Pipeline, "computed", 5, OSError("cut off"))
    assert run(CERTIFY) == 1
    arguments, before = [*CERTIFY, "--resume"], Path("in.parquet").stat()
    if changed == "model":
        arguments[1] = "news-lipslev"
    elif changed == "set of options":
        arguments += ["--max-k", "3"]
    else:
        pq.write_table(TABLE.set_column(1, "text", [[TEXTS[0][::-1], *TEXTS[1:]]]), "in.parquet", **uncompressed)
        if changed == "disguised input":
            os.utime("in.parquet", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run(arguments) == 1
    assert f"another {changed.removeprefix('disguised ')};" in capsys.readouterr().err
    assert len(list(Path().glob("*.unfinished/*.arrow"))) == 5
    assert run([name for name in arguments if name != "--resume"]) == 0


def test_a_killed_run_resumes_and_no_second_run_joins_it(capsys):
    with launch(*CERTIFY, PAUSE="0.5") as process:
        wait_for_entries(2)
        assert run([*CERTIFY, "--resume"]) == 1
        assert "another run is writing" in capsys.readouterr().err
        process.send_signal(signal.SIGKILL)
    assert not Path("out.parquet").exists()
    assert run([*CERTIFY, "--resume"]) == 0
    assert_whole()


def test_a_users_folder_is_not_taken_for_a_journal():
    Path("out.parquet.unfinished").mkdir()
    Path("out.parquet.unfinished/notes.arrow").touch()
    assert run(CERTIFY) == 1
    assert Path("out.parquet.unfinished/notes.arrow").exists()


@pytest.mark.parametrize("processes", [2, 5, 6])
def test_shares_cover_the_input_once(processes):
    source = Tables(["in.parquet"], Columns())
    shares = [[rows.place for rows in source.batches(4, Share(n, processes))] for n in range(processes)]
    assert sorted(place for share in shares for place in share) == [rows.place for rows in source.batches(4)]
    assert all(shares)


def test_four_devices_certify_and_train_like_one():
    flags = {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    for model in ("news", "news-lipslev"):
        with launch("certify", model, *CERTIFY[2:], **flags) as process:
            assert process.wait() == 0, process.stderr.read()
        assert_whole(model)
    for arch, tolerance in (("lipslev", 0.01), ("vote", 0.05)):
        with launch("train", "in.parquet", "--out", "four", "--epochs", "3", "--arch", arch, **flags) as process:
            assert process.wait() == 0, process.stderr.read()
        alone = lipjax.train("in.parquet", epochs=3, arch=arch).logits(TEXTS)
        np.testing.assert_allclose(lipjax.load("four").logits(TEXTS), alone, atol=tolerance * np.abs(alone).max())


def two_processes(*more, **environment):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    where = ["--coordinator", f"127.0.0.1:{port}", "--processes", "2"]
    return [launch(*CERTIFY, *where, "--process-id", str(n), *more, JAX_PLATFORMS="cpu", **environment) for n in (0, 1)]


@pytest.mark.parametrize("lost", [0, 1])
def test_two_processes_report_a_loss_and_then_resume_to_one_result(lost):
    processes = two_processes(PAUSE="0.7")
    wait_for_entries(3)
    processes[lost].kill()
    processes[lost].communicate()
    _, complaint = processes[1 - lost].communicate(timeout=60)
    assert processes[1 - lost].returncode == 1, complaint
    assert f"process {lost} has given no sign of life" in complaint.splitlines()[-1]
    assert not Path("out.parquet").exists()
    processes = two_processes("--resume")
    outputs = [process.communicate(timeout=100) for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs
    assert "400 rows" in outputs[0][0]
    assert_whole()


def test_a_cancelled_process_tells_the_other():
    first, second = two_processes(PAUSE="0.7")
    wait_for_entries(1)
    second.terminate()
    second.communicate(timeout=60)
    assert "process 1 stopped: it was interrupted" in first.communicate(timeout=60)[1]


def test_a_process_that_fails_tells_the_others_why(tmp_path):
    with pytest.raises(ValueError, match="bad row"), cluster.Watch(tmp_path, 1, 2).running():
        raise ValueError("bad row")
    with pytest.raises(cluster.LostProcess, match="process 1 stopped: bad row"):
        cluster.Watch(tmp_path, 0, 2).wait_for_the_others()


def test_a_profile_has_the_stages_by_name():
    assert run([*CERTIFY, "--profile", "trace"]) == 0
    (trace,) = Path("trace").rglob("perfetto_trace.json.gz")
    names = {event.get("name") for event in json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]}
    assert names >= {"read", "compute", "tokenise", "kernel", "journal", "write"}
    assert list(Path("trace").rglob("*.xplane.pb"))


def test_kept_columns_are_never_changed_or_taken_for_results(capsys):
    Path("a.jsonl").write_text('{"text": "a", "id": 1}\n{"text": "b", "id": 2, "verdict": "spam"}\n')
    Path("b.csv").write_text("verdict,text,id\nx,c,007\n")
    assert run(["certify", "news", "a.jsonl", "--keep", "*", "--out", "out.csv"]) == 0
    assert csv.read_csv("out.csv")["verdict"].to_pylist() == ["", "spam"]
    assert "verdict" not in next(read_results(Path("out.csv"))).schema.names
    assert run(["certify", "news", "a.jsonl", "b.csv", "--keep", "*", "--out", "out.csv"]) == 1
    assert "id was int64 and is now string" in capsys.readouterr().err


def test_a_failed_read_keeps_what_is_done(monkeypatch):
    failing_after(monkeypatch, parquet, "_texts", 9, OSError(errno.EIO, "Input/output error"))
    assert run(CERTIFY) == 1
    assert len(list(Path().glob("*.unfinished/*.arrow"))) == 9
