"""The adapters, against mock programs and, where the environment points at them, the real ones."""

import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from lipjax.errors import LipjaxError
from lipjax.verifier.external import NAMES, jobs, require_installed, run_external

PRELUDE = """
import json, os, signal, subprocess, sys, time
from pathlib import Path

def option(*names):
    return next(sys.argv[i + 1] for i, word in enumerate(sys.argv) if word in names)

def report(word, values=()):
    result = Path(option("--results_file", "--result_file", "--summary-file"))
    if "--summary-file" in sys.argv:
        result.write_text(word + " 0 1 61")
        print("Input assignment:", *(f"\\tx{i} = {v}" for i, v in values), "Output:", "\\ty0 = 7", sep="\\n")
    else:
        result.write_text(word + "\\n(" + "".join(f"(X_{i}  {v})\\n" for i, v in values) + "(Y_0 7))")
"""
GRANDCHILD = """
worker = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(60)"
NOTE.with_suffix(".new").write_text(str(subprocess.Popen([sys.executable, "-c", worker]).pid))
NOTE.with_suffix(".new").rename(NOTE)
"""
each_peer = pytest.mark.parametrize("name", NAMES)


def write_instance(folder, kernel=(1, 1), side=2, **attributes):
    shape = [1, 1, *[side] * len(kernel)]
    ends = [[helper.make_tensor_value_info(*end)] for end in (("x", TensorProto.FLOAT, shape), ("y", 1, None))]
    weight = numpy_helper.from_array(np.ones((1, 1, *kernel), np.float32), "w")
    graph = helper.make_graph([helper.make_node("Conv", ["x", "w"], ["y"], **attributes)], "net", *ends, [weight])
    (folder / "net.onnx").write_bytes(helper.make_model(graph).SerializeToString())
    (folder / "box.vnnlib.gz").write_bytes(gzip.compress(b"; a property"))
    return folder / "net.onnx", folder / "box.vnnlib.gz"


@pytest.fixture
def instance(tmp_path):
    (tmp_path / "user").mkdir()
    return write_instance(tmp_path / "user")


@pytest.fixture
def note(tmp_path):
    """Where a mock tells the test what it saw."""
    return tmp_path / "note"


@pytest.fixture
def mock(tmp_path, note, monkeypatch):
    def install(body, gpu=False):
        for script in ("complete_verifier/abcrown.py", "src/main.py", "Marabou"):
            path = tmp_path / "a peer" / script
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"#!{sys.executable}\n{PRELUDE}\nNOTE = Path({str(note)!r})\n{body}\n")
            path.chmod(0o755)
        (tmp_path / "a peer/complete_verifier/torch.py").write_text(f"class cuda:\n    is_available = lambda: {gpu}\n")

    monkeypatch.chdir(tmp_path)  # Relative paths must survive the child's change of folder.
    monkeypatch.setenv("LIPJAX_MARABOU", "a peer/Marabou")
    for variable in ("LIPJAX_ABCROWN", "LIPJAX_NEURALSAT"):
        monkeypatch.setenv(variable, "a peer")
        monkeypatch.delenv(f"{variable}_PYTHON", raising=False)
    return install


def dies(pid):
    for _ in range(250):
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return True
        try:
            if ") Z " in Path(f"/proc/{pid}/stat").read_text():  # In a container, nobody may reap an orphan.
                return True
        except OSError:
            pass
        time.sleep(0.02)
    return False


@each_peer
@pytest.mark.parametrize(
    ("word", "verdict"), [("unsat", "unsat"), ("TIMEOUT", "timeout"), ("unknown", "unknown"), ("unsatisfied", "error")]
)
def test_verdicts(mock, instance, name, word, verdict):
    mock(f"report({word!r})")
    answer = run_external(name, *instance, 30)
    assert (answer.verdict, answer.inputs) == (verdict, None)
    assert (word in answer.detail) == (verdict in ("unknown", "error"))


def test_a_settings_file_replaces_ours(mock, instance, note):
    mock("NOTE.write_text(Path(option('--config')).read_text() + str('--batch_size' in sys.argv)); report('unsat')")
    Path("own.yaml").write_text("solver: {}")
    assert run_external("abcrown", *instance, 30, "own.yaml").verdict == "unsat"
    assert note.read_text() == "solver: {}False"


@each_peer
def test_the_witness_is_exact_and_in_order(mock, instance, name):
    values = [0.1234567890123456, -3e-08, *range(10)]
    mock(f"report('sat', {list(enumerate(values))[::-1]})")
    answer = run_external(name, *instance, 30)
    assert (answer.verdict, answer.inputs.dtype, answer.inputs.tolist()) == ("sat", np.float64, values)


@each_peer
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("report('sat')", "witness"),
        ("report('sat', [(0, 1), (2, 1)])", "witness"),
        ("report('sat', [(0, 1), (0, 2)])", "witness"),
        ("report('sat', [(0, 'one')])", "witness"),
        ("report('unsat'); raise RuntimeError('no pooling\\nSee the manual')", "status 1: RuntimeError: no pooling"),
        ("report('unsat'); os.kill(os.getpid(), signal.SIGKILL)", "signal 9"),
        ("pass", "without a result"),
        ("print('unsat'); os.write(2, b'x' * 10**6 + b'\\ncannot convert \\xff')", "without a result: cannot convert"),
    ],
)
def test_a_failure_is_never_a_verdict(mock, instance, name, body, cause):
    mock(body)
    answer = run_external(name, *instance, 30)
    assert (answer.verdict, answer.inputs) == ("error", None)
    assert cause in answer.detail and "\n" not in answer.detail


@each_peer
def test_a_hang_ends_at_the_limit_with_its_grandchild(mock, instance, note, name):
    mock(GRANDCHILD + "time.sleep(60)")
    start = time.monotonic()
    assert run_external(name, *instance, 1.5).verdict == "timeout"
    assert 1.5 <= time.monotonic() - start < 10
    assert dies(int(note.read_text()))


def test_a_grandchild_does_not_outlive_an_answer(mock, instance, note):
    mock(GRANDCHILD + "report('unsat')")
    assert run_external("neuralsat", *instance, 30).verdict == "unsat"
    assert dies(int(note.read_text()))


def test_an_interrupt_kills_the_group(mock, instance, note, monkeypatch):
    wait = subprocess.Popen.wait

    def interrupted(child, timeout=None):
        if timeout is None:
            return wait(child)
        while not note.exists() and child.poll() is None:
            time.sleep(0.01)
        raise KeyboardInterrupt

    mock(GRANDCHILD + "time.sleep(60)")
    monkeypatch.setattr(subprocess.Popen, "wait", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run_external("neuralsat", *instance, 30)
    assert dies(int(note.read_text()))


def test_inputs_are_unpacked_and_nothing_is_left(mock, instance, tmp_path, monkeypatch):
    mock(
        "assert Path(option('--spec')).read_text() == '; a property'\n"
        "import tempfile; tempfile.mkdtemp(); Path('litter').touch(); Path(option('--net') + '.cache').touch()\n"
        "report('unsat')"
    )
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    before = set(tmp_path.rglob("*"))
    assert run_external("neuralsat", *instance, 30).verdict == "unsat"
    assert set(tmp_path.rglob("*")) == before


def test_bad_inputs_are_refused(mock, instance, monkeypatch):
    mock("report('unsat')")
    network, box = instance
    monkeypatch.setattr(jobs, "MAX_PROPERTY_BYTES", 1000)
    for content, cause in ((gzip.compress(bytes(1001)), "past the limit"), (b"not gzip", "cannot be read")):
        box.write_bytes(content)
        with pytest.raises(LipjaxError, match=cause):
            run_external("marabou", network, box, 30)
    network.write_text("no network")
    with pytest.raises(LipjaxError, match="not an ONNX file"):
        run_external("marabou", network, network, 30)
    with pytest.raises(LipjaxError, match="no such file"):
        run_external("marabou", network.with_name("absent"), box, 30)
    for timeout in (0, np.nan, np.inf):
        with pytest.raises(LipjaxError, match="timeout"):
            run_external("marabou", network, box, timeout)


@pytest.mark.parametrize("attributes", [{}, {"kernel_shape": [1]}])
def test_marabou_is_not_asked_about_conv1d(mock, tmp_path, attributes):
    mock("report('unsat')")
    answer = run_external("marabou", *write_instance(tmp_path, (1,), **attributes), 30)
    assert answer.verdict == "error" and "Conv1d" in answer.detail


@pytest.mark.parametrize(
    ("network", "gpu", "expected"),
    [
        ({}, False, ["cpu", "patches", True]),
        ({"side": 8}, True, ["cuda", "patches", False]),
        ({"side": 8, "strides": [1, 2]}, False, ["cpu", "matrix", False]),
        ({"side": 64, "kernel": (3,)}, False, ["cpu", "matrix", False]),
    ],
)
def test_abcrown_settings_follow_the_network(mock, tmp_path, note, network, gpu, expected):
    mock("NOTE.write_text(option('--device') + ' ' + Path(option('--config')).read_text()); report('unsat')", gpu)
    run_external("abcrown", *write_instance(tmp_path, **network), 30)
    device, config = note.read_text().split(maxsplit=1)
    assert [device, json.loads(config)["general"]["conv_mode"], "input_split" in config] == expected


@pytest.mark.parametrize(("batch", "order"), [(1, [0, 2, 1]), ("n", [0, 2, 1]), (1, [1, 0, 2])])
def test_abcrown_gets_reshapes_that_take_a_batch(mock, instance, note, batch, order):
    nodes = [
        helper.make_node("Transpose", ["x"], ["turned"], perm=order),
        helper.make_node("Reshape", ["turned", "row"], ["flat"]),
        helper.make_node("Concat", ["flat", "flat"], ["wide"], axis=1),
        helper.make_node("Reshape", ["wide", "row"], ["y"]),  # The same target, at another size.
    ]
    ends = [[helper.make_tensor_value_info(*end)] for end in (("x", TensorProto.FLOAT, [batch, 2, 3]), ("y", 1, None))]
    row = numpy_helper.from_array(np.array([1, -1], np.int64), "row")
    content = helper.make_model(helper.make_graph(nodes, "net", *ends, [row])).SerializeToString()
    instance[0].write_bytes(content)
    mock("NOTE.write_bytes(Path(option('--onnx_path')).read_bytes()); report('unsat')")
    assert run_external("abcrown", *instance, 30).verdict == "unsat"
    assert instance[0].read_bytes() == content

    original, given = ReferenceEvaluator(content), ReferenceEvaluator(note.read_bytes())
    samples = np.arange(24, dtype=np.float32).reshape(4, 2, 3)
    expected = np.concatenate([original.run(None, {"x": sample[None]})[0] for sample in samples])
    np.testing.assert_array_equal(given.run(None, {"x": samples[:1]})[0], expected[:1])
    if order[0] == 0:
        np.testing.assert_array_equal(given.run(None, {"x": samples})[0], expected)
    else:  # Freeing this one would mix the samples without a crash.
        assert given.run(["flat"], {"x": samples})[0].shape == (1, 24)


def test_abcrown_falls_back_to_matrices(mock, instance):
    mock("assert json.load(open(option('--config')))['general']['conv_mode'] == 'matrix'; report('unsat')")
    assert run_external("abcrown", *instance, 30).verdict == "unsat"


@each_peer
@pytest.mark.parametrize("value", ["", "absent"])
def test_a_missing_installation_names_its_variable(name, value, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv(f"LIPJAX_{name.upper()}", value)
    with pytest.raises(LipjaxError, match=rf"\A.*set LIPJAX_{name.upper()} .*\Z"):
        require_installed(name)


def test_other_mistakes_in_an_installation(mock, instance, monkeypatch):
    mock("pass")
    with pytest.raises(LipjaxError, match="choose from"):
        require_installed("eran")
    monkeypatch.setenv("LIPJAX_ABCROWN_PYTHON", "absent/python")
    with pytest.raises(LipjaxError, match="set LIPJAX_ABCROWN_PYTHON"):
        require_installed("abcrown")
    Path("a peer/Marabou").write_text("no program")
    assert "could not be started" in run_external("marabou", *instance, 30).detail


def test_jax_is_not_imported():
    code = "import sys, lipjax.verifier.external; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


@each_peer
@pytest.mark.parametrize(("network", "number", "verdict"), [("1_7", 3, "sat"), ("3_3", 4, "unsat")])
def test_the_real_program(shared, name, network, number, verdict):
    if not os.environ.get(f"LIPJAX_{name.upper()}"):
        pytest.skip(f"LIPJAX_{name.upper()} is not set")
    folder = shared / "instances/vnncomp2021/acasxu"
    paths = folder / f"ACASXU_run2a_{network}_batch_2000.onnx.gz", folder / f"prop_{number}.vnnlib.gz"
    answer = run_external(name, *paths, 120)
    assert answer.verdict == verdict, answer.detail
    assert verdict == "unsat" or (answer.inputs.shape == (5,) and -0.3036 < answer.inputs[0] < -0.2985)
