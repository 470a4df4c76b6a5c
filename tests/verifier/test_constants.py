"""Folded constants are exact or paid for, and what runtimes disagree on is refused."""

import numpy as np
import pytest

import lipjax
from lipjax import LipjaxError, verifier
from lipjax.runtime.tiered import tiered
from lipjax.verifier.onnx_files import to_graph
from tests import networks
from tests.networks import Net

intervals = tiered(verifier.interval_bounds)
BIG = 2**63 - 1


def verdict_of(folder, shape, make, box, unsafe, **options):
    net = Net(shape)
    make(net)
    size, n_outputs = np.prod(shape), to_graph(net.model()).n_outputs
    unsafe = networks.write_property(folder, [box[0]] * size, [box[1]] * size, n_outputs, unsafe)
    return lipjax.verify(net.save(folder), unsafe, 30, **options)


@pytest.mark.parametrize("attack", [True, False])
@pytest.mark.parametrize(
    ("make", "box", "unsafe", "verdict"),
    [
        (
            lambda n: n.ReduceSum(n.Concat(n.Slice([[5.0, 6]], [-3], [-9], [1], [-1]), n.x, axis=1)),
            (0, 1),
            ">= Y_0 3",
            "sat",
        ),
        (lambda n: n.Add(n.x, n.Gather(n.Range(0.0, 399.95, 0.1), [3999])), (0, 1), ">= Y_0 400.91", "sat"),
        (lambda n: n.Add(n.x, n.Sub(n.Add([1e8], [1.0]), [1e8])), (0, 1), ">= Y_0 1.5", "unknown"),
        (lambda n: n.Add(n.x, n.Sub(n.Add([1e6], [1.0]), [1e6])), (0, 1), ">= Y_0 2.001", "unsat"),
        (lambda n: n.Mul(n.Max(n.x, -1.1e38), 1e-30), (-1.6e38, -1.5e38), ">= Y_0 -1.2e8", "sat"),
        (lambda n: n.Mul(n.Clip(n.x, 0.0, 1.1e38), 1e-30), (1.5e38, 1.6e38), "<= Y_0 1.2e8", "sat"),
        (lambda n: n.Clip(n.x, -3.4e38, 1e30), (0, 1), ">= Y_0 1.001", "unsat"),
    ],
)
def test_a_verdict_holds_for_every_run(make, box, unsafe, verdict, attack, tmp_path):
    assert verdict_of(tmp_path, [1, 1], make, box, f"({unsafe})", attack=attack).verdict == verdict


def test_an_empty_box_says_so(tmp_path):
    result = verdict_of(tmp_path, [1, 1], lambda n: n.Relu(n.x), (1, 0), "(>= Y_0 0)")
    assert result.verdict == "unsat"
    assert "empty" in result.detail


def random_constant(net, rng, depth):
    """A tensor of four values, by name and in long double. Differences of near copies make rounding count."""
    if depth == 0:
        values = np.float32(rng.uniform(0.5, 2, 4) * 10.0 ** rng.integers(-1, 3))
        return net.Identity(values), values.astype(np.longdouble)
    (a, x), (b, y) = (random_constant(net, rng, depth - 1) for _ in range(2))
    far, matrix = np.float32(10 ** rng.uniform(2, 5)), np.float32(rng.normal(size=(4, 4)))
    choices = [
        lambda: (net.Sub(net.Add(a, far), far), x),
        lambda: (net.Sum(a, far, b, -far), x + y),
        lambda: (net.Mul(a, b), x * y),
        lambda: (net.Div(a, net.Add(net.Abs(b), 1.0)), x / (abs(y) + 1)),
        lambda: (net.MatMul(a, matrix), x @ matrix),
        lambda: (net.Sqrt(net.Add(net.Abs(a), 1.0)), np.sqrt(abs(x) + 1)),
        lambda: (net.Exp(net.Sin(a)), np.exp(np.sin(x))),
        lambda: (net.Log(net.Max(a, 1.0)), np.log(np.maximum(x, 1))),
        lambda: (net.Slice(net.Concat(a, b, axis=0), [-3], [1], [0], [-1]), np.r_[x, y][-3:1:-1]),
        lambda: (net.Cast(net.Cast(net.Cos(a), to=10), to=1), np.cos(x)),
    ]
    return choices[rng.integers(len(choices))]()


USES = {
    "Add": lambda x, c: x + c,
    "Mul": lambda x, c: x * c,
    "Max": np.maximum,
    "PRelu": lambda x, c: np.where(x > 0, x, x * c),
    "MatMul": lambda x, c: np.full(1, x @ c),
}


@pytest.mark.parametrize("use", USES)
def test_onnxruntime_and_exact_arithmetic_lie_within_the_bounds_and_use_them(use):
    rng, shares = np.random.default_rng(0), []
    for _ in range(120):
        net, x = Net([1, 4]), np.float32(rng.normal(size=(1, 4)))
        name, exact = random_constant(net, rng, rng.integers(1, 4))
        getattr(net, use)(net.x, name)
        try:
            low, high = (side[0].astype(float) for side in intervals(to_graph(net.model()), x, x))
        except LipjaxError:
            continue
        for run in (networks.run(net.model(), x)[0], USES[use](x[0], exact)):
            shares.append((abs(run - (low + high) / 2) / ((high - low) / 2)).max())
    assert len(shares) > 200
    assert 0.15 < max(shares) <= 1


def test_folded_statistics_of_a_batch_normalisation_are_paid_at_every_corner():
    net = Net([1, 1, 1])
    lost = [net.Sub(net.Add([value], 4e4), 4e4) for value in (1.0019, 0.0019, 0.4981, 0.1034)]
    net.BatchNormalization(net.x, *lost, epsilon=0.0)
    low, high = intervals(to_graph(net.model()), *np.full((2, 1, 1), 3, np.float32))
    for run in (networks.run(net.model(), np.float32([[3]])).item(), 1.0019 * (3 - 0.4981) / 0.1034**0.5 + 0.0019):
        assert low.item() < run < high.item() < low.item() + 2.5


def test_old_unsqueeze_takes_its_axes_in_any_order():
    net, rows = Net([1, 1, 1], opset=11), np.ones((1, 1), np.float32)
    net.Mul(net.x, net.Unsqueeze([1.0, 5.0], axes=[1, 0]))
    assert to_graph(net.model()).shapes[-1] == (1, 1, 2)
    np.testing.assert_array_equal(to_graph(net.model())(rows), networks.run(net.model(), rows))


@pytest.mark.parametrize(
    "make",
    [
        lambda n, w: n.Gemm(n.x, w, 1.0),
        lambda n, w: n.Gemm(n.x, 2 * w, [1.0], alpha=0.5),
        lambda n, w: n.Gemm(n.x, w, n.Slice(n.x, [0], [1], [1])),
        lambda n, w: n.Add(n.MatMul(w.T, n.Reshape(n.x, [1, -1, 1])), 1.0),
    ],
)
def test_a_run_may_add_each_term_to_the_bias(make):
    # Each is then lost, and the run gives 1.
    net, x = Net([1, 1000]), np.ones((1, 1000), np.float32)
    make(net, np.full((1000, 1), 5e-8))
    low, high = intervals(to_graph(net.model()), x, x)
    assert 1 - 2e-4 < low.item() <= 1 < 1 + 5e-5 < high.item()


def test_a_subnormal_weight_is_still_negative_when_compiled():
    net = Net([1, 1])
    net.Sqrt(net.Gemm(net.x, [[-1e-38]], [1.0]))
    assert verifier.interval_bounds(to_graph(net.model()), np.float32([[0]]), np.float32([[5e37]]))[0].item() < 0.7


def test_arithmetic_on_shapes_stays_exact():
    net = Net([1, 12])
    length = net.Cast(net.Gather(net.Shape(net.x), [1]), to=1)
    third, negative = net.Cast(net.Floor(net.Div(length, 3.0)), to=7), net.Div([-3], [2])
    net.Mul(net.Reshape(net.x, net.Concat(third, negative, axis=0)), net.Range(0.0, 1.5, 0.5))
    graph = to_graph(net.model())
    assert graph.shapes[-1] == (4, 3)
    assert all(weights.weight_doubt is None for weights in graph.weights)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda n: n.AveragePool(n.x, kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1), "disagree"),
        (lambda n: n.Pad(n.x, [0, 0, 4, 0, 0, 0], mode="wrap"), "Pad node .* disagree"),
        (lambda n: n.Concat(n.x, n.Slice([[[1.0]]], [0], [BIG], [2], [-1]), axis=2), "Slice node .* disagree"),
        (lambda n: n.Gather(n.x, n.Cast(n.Mul(n.Div(1.0, 3.0), 3.0), to=7)), "Cast node .* rounded"),
        (lambda n: n.Add(n.x, n.Where(n.Less(n.Add(1e8, 1.0), 1e8), 1.0, 2.0)), "Less node .* rounded"),
        (lambda n: n.Add(n.x, n.Range(0.0, 0.3, 0.1)), "Range node .* rounded"),
        (lambda n: n.Div(n.x, n.Sub(n.Add(1e8, 7.0), 1e8)), "Div node .* divisor 0"),
        (lambda n: n.Add(n.x, n.Reciprocal(n.Sub(n.Add(1e8, 7.0), 1e8))), "NaN or infinite"),
        (lambda n: n.Add(n.x, n.Mul(n.Mul(1e30, 1e30), 1e-30)), "NaN or infinite"),
        (lambda n: n.Add(n.x, n.Cast(n.Pow([3], [39]), to=1)), "Pow node .* disagree"),
        (lambda n: n.Sum(*[n.x] * 9), "more than 8"),
    ],
)
def test_what_runs_disagree_on_is_refused(make, message):
    net = Net([1, 1, 3])
    make(net)
    with pytest.raises(LipjaxError, match=message):
        to_graph(net.model())
