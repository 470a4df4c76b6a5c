import csv
import time

import numpy as np
import onnx
import pytest

import lipjax
from lipjax.runtime import tiered
from lipjax.verifier import external, instance, verification
from tests import networks
from tests.networks import Net, write_property


def decide(folder, net, lower, upper, n_outputs, unsafe, **options):
    network, path = net.save(folder), write_property(folder, lower, upper, n_outputs, unsafe)
    result = lipjax.verify(network, path, **options)
    if result.verdict == "sat":
        inputs, outputs = result.witness
        assert (np.asarray(lower) <= inputs).all()
        assert (inputs <= np.asarray(upper)).all()
        np.testing.assert_allclose(networks.run(onnx.load(network), [inputs])[0], outputs, atol=1e-5)
    return result


def with_spike(seed, n_inputs, height):
    """A small random network, plus a spike so narrow that the gradient is zero nearly everywhere."""
    net = Net([1, n_inputs], seed=seed)
    ground = net.dense(net.Relu(net.dense(net.x, n_inputs, 6)), 6, 1)
    directions, place = net.normal(3, n_inputs), net.rng.uniform(-0.7, 0.7, n_inputs)
    rows = np.vstack([directions, -directions]) * 100
    distance = net.Relu(net.Gemm(net.x, rows, -rows @ place, transB=1))
    spike = net.Relu(net.Gemm(distance, -np.ones((6, 1)), [1.0]))
    net.Add(net.Mul(ground, 0.01), net.Mul(spike, height))
    return net


@pytest.mark.parametrize(("n_inputs", "branch_on"), [(4, "inputs"), (4, "neurons"), (30, "neurons")])
@pytest.mark.parametrize("attack", [True, False])
def test_a_planted_violation_is_found_and_one_just_short_is_refuted(n_inputs, branch_on, attack, tmp_path):
    box = (-np.ones(n_inputs), np.ones(n_inputs))
    for seed in range(4):
        for height, expected in ((1.2, "sat"), (0.8, "unsat")):
            net = with_spike(seed, n_inputs, height)
            assert decide(tmp_path, net, *box, 1, "(>= Y_0 1)", attack=attack, branch_on=branch_on).verdict == expected


@pytest.mark.parametrize(
    ("activation", "branch_on"), [("Relu", "inputs"), ("Relu", "neurons"), ("Tanh", "inputs"), ("Sigmoid", "neurons")]
)
def test_the_verdict_turns_at_the_true_minimum(activation, branch_on, tmp_path):
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 81)] * 2), axis=-1).reshape(-1, 2)
    for seed in range(4):
        net = networks.mlp([2, 8, 8, 2], activation, seed)
        least = networks.run(net.model(), grid).max(axis=1).min()
        for shift, expected in ((1e-3, "sat"), (-0.03, "unsat")):
            unsafe = f"(and (<= Y_0 {least + shift}) (<= Y_1 {least + shift}))"
            verdict = decide(tmp_path, net, [-1, -1], [1, 1], 2, unsafe, attack=False, branch_on=branch_on).verdict
            assert verdict == expected or (activation, verdict) == ("Sigmoid", "unknown")


def test_a_tiered_function_goes_on_in_its_compiled_program(monkeypatch):
    from lipjax.verifier.bounds import dual, relaxation
    from lipjax.verifier.onnx_files import to_graph
    from tests.verifier.cases import build

    graph = to_graph(build("residual").model())
    relaxed = relaxation.Relaxation(graph, np.full(64, -0.1), np.full(64, 0.1))
    rows = relaxed.blank_rows(4)
    rows.weights[:4] = np.eye(4)
    arguments = (graph, relaxed.known, rows, *np.float32([1, 0.1, np.inf]))
    monkeypatch.setattr(tiered, "PATIENCE", 0)
    refine = tiered.tiered(dual.refine)
    tiered._compiler.submit(int).result()
    interpreted = refine(*arguments)
    tiered._compiler.submit(int).result()
    monkeypatch.setattr(tiered.Program, "__call__", None)
    np.testing.assert_allclose(refine(*arguments).bound, interpreted.bound, atol=1e-5)


def identity():
    net = Net([1, 1])
    net.Identity(net.x)
    return net


@pytest.mark.parametrize(
    ("lower", "upper", "unsafe", "expected"),
    [
        (0.5, 0.5, "(>= Y_0 0.4)", "sat"),
        (0.5, 0.5, "(>= Y_0 0.6)", "unsat"),
        (0.1, 0.1, "(>= Y_0 0.05)", "sat"),  # No float32 lies in this box.
        (1, 0, "(>= Y_0 0)", "unsat"),
        (0, 1, "(>= Y_0 1)", "sat"),
        (0, 1, "true", "sat"),
        (0, 1, "(> Y_0 1)", "unknown"),
        (0, 1, "(and (>= Y_0 0.6) (<= Y_0 0.4))", "unsat"),
        (0, 9, "(or (and (<= X_0 1) (>= Y_0 2)) (and (>= X_0 8) (<= Y_0 7)))", "unsat"),
        (0, 9, "(or (and (<= X_0 1) (>= Y_0 2)) (and (>= X_0 8) (<= Y_0 8.5)))", "sat"),
        (0, 1, "(>= (* 1e-60 Y_0) 5e-61)", "sat"),
    ],
)
@pytest.mark.parametrize("branch_on", ["inputs", "neurons"])
def test_edges_of_boxes_and_properties(lower, upper, unsafe, expected, branch_on, tmp_path):
    assert decide(tmp_path, identity(), [lower], [upper], 1, unsafe, branch_on=branch_on).verdict == expected


@pytest.mark.parametrize("branch_on", ["inputs", "neurons"])
def test_a_network_that_can_give_nan_is_never_proved(branch_on, tmp_path):
    net = Net([1, 1])
    net.Sigmoid(net.Log(net.x))
    assert decide(tmp_path, net, [-1], [1], 1, "(>= Y_0 2)", timeout=3, branch_on=branch_on).verdict in (
        "unknown",
        "timeout",
    )


def test_float64_convolutions_get_their_witness_checked(tmp_path):
    net = Net([1, 1, 3], dtype=np.float64)
    net.Conv(net.x, np.ones((1, 1, 3)))
    result = lipjax.verify(net.save(tmp_path), write_property(tmp_path, [0] * 3, [0.1] * 3, 1, "(>= Y_0 0.29)"))
    assert result.verdict == "sat"


def test_sizes_that_do_not_fit_are_refused(tmp_path):
    with pytest.raises(lipjax.LipjaxError, match="2 inputs and 1 outputs, but the network has 1 and 1"):
        decide(tmp_path, identity(), [0, 0], [1, 1], 1, "(>= Y_0 2)")


def test_a_step_that_cannot_be_interrupted_does_not_hold_up_the_answer(tmp_path, monkeypatch):
    finished = []
    monkeypatch.setattr(instance, "prove", lambda *_: (time.sleep(5), finished.append(True)))
    assert decide(tmp_path, identity(), [0], [1], 1, "(>= Y_0 2)", timeout=0.2).verdict == "timeout"
    assert not finished


@pytest.mark.parametrize(("claimed", "expected"), [(0.3 + 3e-8, "sat"), (0.31, "unknown"), (0.1, "unknown")])
def test_another_verifiers_witness_is_checked(claimed, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(external, "require_installed", lambda name: None)
    monkeypatch.setattr(external, "run_external", lambda *_: external.Answer("sat", np.array([claimed]), ""))
    limit = 0.305 if claimed == 0.31 else 0.29
    assert decide(tmp_path, identity(), [0], [0.3], 1, f"(>= Y_0 {limit})", verifier="marabou").verdict == expected


def test_a_witness_is_printed_with_all_its_digits():
    witness = verification.Witness(np.array([1e-9, float(np.float32(0.1))]), np.array([-2.0]))
    text = verification.Verification("sat", 1, witness).result_text()
    assert text == "sat\n((X_0 0.000000001)\n (X_1 0.10000000149011612)\n (Y_0 -2.0))\n"


@pytest.mark.parametrize(
    ("name", "lines"), [("vnncomp2021", [0, 1, 2, 3, 9, 12, 27, 31, 41, 48, 78]), ("speech", [0, 2, 23, 24, 50])]
)
def test_known_verdicts(name, lines, shared):
    folder = shared / "instances" / name
    rows = list(csv.reader((folder / "expected.csv").read_text().splitlines()))[1:]
    for network, unsafe, expected in (rows[line] for line in lines):
        assert lipjax.verify(folder / network, folder / unsafe, timeout=120).verdict == expected, unsafe


def scaled(net, *factors):
    tensor = net.x
    for factor in factors:
        tensor = net.Mul(tensor, factor)


@pytest.mark.parametrize("branch_on", ["inputs", "neurons"])
@pytest.mark.parametrize(
    ("dtype", "make", "lower", "unsafe"),
    [
        (np.float64, lambda net: scaled(net, 1e30, 1e-46, 1e8, 1e8), 1, "(>= Y_0 0.5)"),
        (np.float32, lambda net: scaled(net, 1e30, 1e-23, 1e-23), -2, "(>= Y_0 1e-16)"),
        (np.float32, lambda net: net.ReduceSum(net.Max(net.x, np.full((3, 1), -np.inf))), 1, "(>= Y_0 5)"),
    ],
)
def test_underflow_and_a_lost_broadcast_prove_nothing(dtype, make, lower, unsafe, branch_on, tmp_path):
    net = Net([1, 1], dtype=dtype)
    make(net)
    assert (
        decide(tmp_path, net, [lower], [2], 1, unsafe, attack=False, branch_on=branch_on, timeout=2).verdict != "unsat"
    )


def test_compiled_bounds_cover_subnormal_factors():
    from lipjax.verifier.onnx_files import to_graph

    for factor, end in ((1e-38, 1e38), (1e30, 1e-38)):
        net = Net([1, 1])
        scaled(net, factor)
        assert (
            lipjax.verifier.interval_bounds(to_graph(net.model()), np.float32([[0]]), np.float32([[end]]))[1]
            >= factor * end
        )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda net: net.Mul(net.x, net.Softmax(np.zeros((1, 2, 2)))), "Softmax.*on constants"),
        (lambda net: net.Squeeze(net.x, np.zeros(0, np.int64)), "empty list"),
        (lambda net: net.Pad(net.x, [0, 0, 3, 0, 0, 0], mode="reflect"), "mode='reflect'"),
    ],
)
def test_what_runtimes_read_differently_is_refused(make, message, tmp_path):
    net = Net([1, 2, 2], opset=13)
    make(net)
    with pytest.raises(lipjax.LipjaxError, match=message):
        lipjax.verifier.read_onnx(net.save(tmp_path))


def test_an_old_batch_normalisation_is_run_for_inference_when_a_witness_is_checked(tmp_path):
    net = Net([1, 1, 2], opset=13, dtype=np.float64)
    net.BatchNormalization(net.Conv(net.x, np.ones((1, 1, 1))), [1.0], [0.0], [0.0], [1.0])
    result = lipjax.verify(net.save(tmp_path), write_property(tmp_path, [10] * 2, [10.5] * 2, 2, "(>= Y_0 10.2)"))
    np.testing.assert_allclose(result.witness.outputs, result.witness.inputs, rtol=1e-4)
