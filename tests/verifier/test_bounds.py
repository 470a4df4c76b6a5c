"""Every bound contains what onnxruntime computes, and the linear ones are reached where they should be."""

import numpy as np
import pytest

import lipjax
from lipjax import verifier
from lipjax.runtime import schedule
from lipjax.runtime.tiered import tiered
from lipjax.verifier.bounds import crown
from lipjax.verifier.bounds.rewriting import for_linear_bounds
from lipjax.verifier.onnx_files import to_graph
from tests import networks
from tests.networks import Net
from tests.verifier.cases import CASES, build, conv

METHODS = [verifier.interval_bounds, verifier.lipschitz_bounds, verifier.crown_bounds, verifier.optimised_crown_bounds]


@tiered
def quick_crown(graph, lower, upper):
    """`crown_bounds` without its compilation."""
    rewritten = for_linear_bounds(graph)
    return crown.bounds_side_by_side(rewritten, graph.to_lanes(lower), graph.to_lanes(upper))


def boxes(size, radii):
    centres = np.random.default_rng(1).normal(size=(len(radii), size)) / 2
    return np.float32(centres - np.c_[radii]), np.float32(centres + np.c_[radii])


def check(model, method, lower, upper):
    """The bounds' widths, and those of the sampled outputs."""
    low, high = map(np.asarray, method(to_graph(model), lower, upper))
    outputs = np.array([networks.run(model, networks.points_in(*box, 200)) for box in zip(lower, upper, strict=True)])
    assert (low <= outputs.min(axis=1)).all()
    assert (high >= outputs.max(axis=1)).all()
    return high - low, np.ptp(outputs, axis=1)


@pytest.mark.parametrize("name", CASES)
def test_each_operator_is_bounded_and_closely_on_a_small_box(name):
    net = build(name)
    flat = net.Reshape(net.nodes[-1].output[0], [1, -1])
    size = to_graph(net.model()).n_outputs
    net.dense(net.Relu(net.dense(flat, size, 6)), 6, 3)
    model = net.model()
    lower, upper = boxes(to_graph(model).n_inputs, [0, 1e-3, 0.05, 0.5])
    widths, sampled = check(model, quick_crown, lower, upper)
    assert (widths[:2] <= 12 * sampled[:2] + (0.05 if name == "mel" else 2e-3)).all()
    for method in (verifier.interval_bounds, verifier.lipschitz_bounds):
        assert np.isfinite(check(model, tiered(method), lower, upper)[0][:2]).all()


@pytest.mark.parametrize("method", METHODS)
def test_every_bound_is_reached_by_a_linear_network(method):
    net = Net([1, 4])
    net.Gemm(net.Mul(net.x, 3.0), np.float32([[1, -1, 1, 1], [-2, 2, 2, 2]]), [0.1, 0.2], transB=1)
    widths, sampled = check(net.model(), method, *boxes(4, [0.3, 1]))
    np.testing.assert_allclose(widths, sampled, rtol=1e-4)


@pytest.mark.parametrize("activation", ["Relu", "Sigmoid", "Tanh"])
def test_the_methods_grow_tighter_in_order(activation):
    model = networks.mlp([3, 12, 12, 12, 2], activation).model()
    intervals, _, plain, optimised = (check(model, method, *boxes(3, [0.01, 0.3, 1]))[0] for method in METHODS)
    assert (optimised <= plain + 1e-5).all()
    assert (plain <= intervals + 1e-5).all()
    assert optimised.sum() < 0.99 * plain.sum() < 0.9 * intervals.sum()


def padded_stack(net):
    pooled = net.AveragePool(
        net.Relu(conv(net, net.x, 2, 1, 3, 2, pads=[1, 0, 1, 1])), kernel_shape=[2, 1], strides=[2, 1]
    )
    normalised = net.BatchNormalization(pooled, [2.0, -1], [0.5, 1], [3.0, -1], [4, 1.0])
    hidden = net.Tanh(conv(net, normalised, 2, 1, 2, 3, pads=[1, 2, 0, 1], strides=[1, 3], group=2, dilations=[2, 1]))
    net.MaxPool(hidden, kernel_shape=[1, 3], strides=[1, 2])


@pytest.mark.parametrize(("shape", "make"), [([1, 1, 16, 20], padded_stack), CASES["residual"]])
def test_patches_give_the_bounds_of_whole_tensors(shape, make, monkeypatch):
    net = Net(shape)
    make(net)
    box, graph = boxes(np.prod(shape), [0.02, 0.3]), for_linear_bounds(to_graph(net.model()))
    assert crown.cone_of(graph, len(graph.nodes))
    patched = check(net.model(), quick_crown, *box)[0]
    monkeypatch.setattr(crown, "cone_of", lambda *_: None)
    whole = check(net.model(), tiered(lambda *arguments: quick_crown.__wrapped__(*arguments)), *box)[0]
    # A cone also tightens neurons that are already stable, which can only help later intervals.
    np.testing.assert_allclose(patched, whole, rtol=0.02, atol=1e-3)


def test_positions_in_chunks_give_the_same_bounds_where_they_reach_the_output(monkeypatch):
    net = Net([1, 1, 12, 12])
    hidden = net.Relu(conv(net, net.Relu(conv(net, net.x, 3, 1, 3, 3, pads=[1] * 4)), 3, 3, 2, 2, pads=[1, 0, 0, 1]))
    net.Gemm(net.Flatten(hidden), np.eye(3 * 144)[[5, 200]], transB=1)
    whole = check(net.model(), quick_crown, *(box := boxes(144, [0.02, 0.3])))[0]
    monkeypatch.setattr(crown, "current_schedule", lambda: schedule.CPU._replace(block_values=2000))
    monkeypatch.setattr(crown, "_MOST_BLOCKS", 1)
    monkeypatch.setattr(crown, "_MANY_OUTPUTS", 10)
    chunked = check(net.model(), tiered(lambda *arguments: quick_crown.__wrapped__(*arguments)), *box)[0]
    np.testing.assert_allclose(chunked, whole, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_rounding_is_paid_for_where_it_is_all_that_is_left(method):
    # In exact arithmetic this is 0 everywhere. In float32 it is whatever the large sum loses of x.
    net = Net([1, 1])
    through = net.Gemm(net.Relu(net.Gemm(net.x, [[1.0, 0.0]], [3e6, 3e6])), [[1.0], [-1.0]])
    net.Sub(through, net.x)
    widths, sampled = check(net.model(), method, np.float32([[0]]), np.float32([[1]]))
    assert 0.2 < sampled[0, 0] < widths[0, 0] < 100


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("hidden", ["Log", "Sqrt", "overflow"])
def test_nan_and_overflow_give_no_bound_even_behind_a_relu(method, hidden):
    net = Net([1, 2])
    inner = net.Mul(net.Mul(net.x, 1e30), 1e30) if hidden == "overflow" else getattr(net, hidden)(net.x)
    net.Sigmoid(net.Relu(inner))
    low, high = method(to_graph(net.model()), np.float32([[-1, 1]]), np.float32([[1, 2]]))
    assert (np.asarray(low) == -np.inf).all()
    assert (np.asarray(high) == np.inf).all()


def test_the_shared_operator_instances_are_decided_and_bounded(shared):
    import onnx

    for path in sorted((shared / "instances/operators").glob("*.onnx")):
        unsafe = path.with_suffix(".vnnlib.gz")
        assert lipjax.verify(path, unsafe).verdict in ("sat", "unsat"), path.name
        lower, upper, _ = verifier.read_vnnlib(unsafe).cases[0]
        assert np.isfinite(check(onnx.load(path), quick_crown, np.float32([lower]), np.float32([upper]))[0]).all()


@pytest.mark.parametrize(
    ("name", "properties", "epsilon"),
    [
        ("mel_sq", "mel_sq", 0.03),
        ("mel_rect", "mel_rect", 0.02),
        ("wave_avg_conv", "wave_avg", 0.002),
        ("wave_conv", "wave", 0.002),
    ],
)
def test_crown_is_as_tight_as_auto_lirpa(name, properties, epsilon, shared):
    folder = shared / "instances/speech"
    row = next(
        line
        for line in (folder / "auto_lirpa.csv").read_text().splitlines()
        if line.startswith(f"{name},") and ",CROWN," in line
    )
    graph = verifier.read_onnx(folder / f"onnx/{name}.onnx")
    for digit, theirs in enumerate(map(float, row.split(",")[-1].split())):
        unsafe = verifier.read_vnnlib(folder / f"vnnlib/{properties}_d{digit}_eps{epsilon}.vnnlib.gz")
        lower, upper, _ = unsafe.cases[0]
        ours = quick_crown(verifier.followed_by(graph, unsafe.matrix), lower[None], upper[None])[0].min()
        assert ours >= theirs - 0.03  # The rounding allowance on these networks.
