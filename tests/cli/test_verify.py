import gzip
import re
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from lipjax import LipjaxError
from lipjax.cli import options
from lipjax.cli.main import run
from lipjax.data.instances import read_instances
from tests import networks


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(options, "start_jax", lambda: None)
    networks.mlp([2, 4, 1]).save(tmp_path)
    for name, limit in (("safe", 100), ("unsafe", -100)):
        text = networks.write_property(tmp_path, [0, 0], [1, 1], 1, f"(>= Y_0 {limit})").read_bytes()
        (tmp_path / f"{name}.vnnlib.gz").write_bytes(gzip.compress(text))


def test_one_instance_prints_its_verdict_first(capsys, tmp_path):
    assert run(["verify", "net.onnx", "unsafe.vnnlib.gz"]) == 0
    assert re.fullmatch(r"sat\n\(\(X_0 \S+\)\n \(X_1 \S+\)\n \(Y_0 \S+\)\)\n", capsys.readouterr().out)
    arguments = ["verify", "net.onnx", "safe.vnnlib.gz", "--timeout", "60", "--out", "result.txt"]
    done = subprocess.run([sys.executable, "-m", "lipjax", *arguments], capture_output=True, text=True, check=True)
    assert done.stdout == (tmp_path / "result.txt").read_text() == "unsat\n"


def test_a_failing_instance_gets_its_row_and_the_run_goes_on(tmp_path):
    lines = [
        "net.onnx,safe.vnnlib,60",
        "gone.onnx,safe.vnnlib,60",
        "net.onnx,net.onnx,60",
        "net.onnx,unsafe.vnnlib.gz,60",
    ]
    (tmp_path / "instances.csv").write_text("\n".join(lines))
    assert run(["verify", "--instances", "instances.csv", "--out", "out.parquet"]) == 0
    table = pq.read_table("out.parquet").to_pydict()
    assert table["verdict"] == ["unsat", "error", "error", "sat"]
    assert "gone.onnx: no such file" in table["detail"][1]
    assert [witness is not None for witness in table["witness"]] == [False, False, False, True]


@pytest.mark.parametrize(
    "content",
    [
        "a.onnx,b c.vnnlib,1.5\n\n",
        "\ufeffMy list\r\nNetwork;Property;Timeout\r\na.onnx;b c.vnnlib;1,5;\r\n;;\r\n",
        '"a.onnx", "b c.vnnlib", 1.5',
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(content, tmp_path):
    (tmp_path / "list.csv").write_bytes(content.encode())
    assert read_instances(tmp_path / "list.csv") == [("a.onnx", "b c.vnnlib", 1.5)]


def test_a_broken_line_of_a_list_is_named(tmp_path):
    (tmp_path / "list.csv").write_text("a.onnx,b.vnnlib,1\na.onnx,b.vnnlib,soon")
    with pytest.raises(LipjaxError, match="line 2"):
        read_instances(tmp_path / "list.csv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("net.onnx", "give either"),
        ("net.onnx --instances a.csv", "give either"),
        ("safe.vnnlib.gz net.onnx", "not an ONNX"),
        ("net.onnx safe.vnnlib.gz --timeout 0", "timeout must be"),
        ("net.onnx safe.vnnlib.gz --out net.onnx", "is also the input"),
        ("net.onnx safe.vnnlib.gz --verifier z3", "unknown verifier"),
        ("net.onnx safe.vnnlib.gz --verifier abcrown", "LIPJAX_ABCROWN"),
    ],
)
def test_a_mistake_gets_one_line(arguments, message, capsys, monkeypatch):
    monkeypatch.delenv("LIPJAX_ABCROWN", raising=False)
    assert run(["verify", *arguments.split()]) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
