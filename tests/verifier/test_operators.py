"""Products, softmax and the other bent operators: their bounds hold closely, and hide no violation."""

import numpy as np
import pytest
from scipy import special

import lipjax
from lipjax import verifier
from lipjax.runtime.tiered import tiered
from lipjax.verifier.bounds.crown import enclose_with_forms
from lipjax.verifier.bounds.intervals import as_rows
from lipjax.verifier.bounds.regions import Region
from lipjax.verifier.bounds.rewriting import for_linear_bounds
from lipjax.verifier.logits import by_logits
from lipjax.verifier.onnx_files import to_graph
from lipjax.verifier.operators import activations, curves, steps
from tests import networks
from tests.verifier.cases import BENT, build, halves
from tests.verifier.test_bounds import boxes, check, quick_crown

FUNCTIONS = {
    activations.Relu(): lambda z: np.maximum(z, 0),
    activations.Sigmoid(): special.expit,
    activations.Tanh(): np.tanh,
    activations.Square(): np.square,
    activations.Sqrt(): np.sqrt,
    activations.Log(): np.log,
    curves.Leaky(0.25): lambda z: np.maximum(z, z / 4),
    curves.Leaky(-1.0): np.abs,
    curves.Exp(): np.exp,
    curves.Erf(): special.erf,
    curves.Elu(2.0): lambda z: np.where(z > 0, z, 2 * np.expm1(z)),
    curves.Softplus(): lambda z: np.logaddexp(z, 0),
    curves.Sin(): np.sin,
    curves.Cos(): np.cos,
    curves.Gelu(): lambda z: z * special.ndtr(z),
    curves.TanhGelu(): lambda z: z * special.expit(np.sqrt(8 / np.pi) * (z + 0.044715 * z**3)),
    curves.Silu(): lambda z: z * special.expit(z),
    **{curves.Power(exponent): lambda z, exponent=exponent: z**exponent for exponent in (3.0, -1.0, -0.5, 0.3)},
}


@pytest.mark.parametrize("operator", [*FUNCTIONS, steps.Stairs("Floor"), steps.Sign()], ids=str)
def test_lines_and_images_enclose_and_touch_the_float64_function(operator):
    exact, rng = FUNCTIONS.get(operator) or getattr(np, operator.way.lower()), np.random.default_rng(0)
    ends = rng.normal(size=(2, 500)) * rng.choice([0.01, 1, 12], 500)
    is_positive = operator.has_a_domain and operator != curves.Power(3.0)
    lower, upper = np.float32(np.sort(np.abs(ends) if is_positive else ends, axis=0))
    span = activations.Span(lower, upper, (lower + upper) / 2, np.float32(exact((lower + upper) / 2)))
    lines, (low, high) = tiered(lambda x, choice: (operator.lines(x, choice), operator.image(*x[:2])))(
        span, np.float32(rng.random(500).round(1))
    )
    z = np.vstack([np.linspace(np.float64(lower), upper, 4000), np.clip(0, lower, upper)])
    values, moved = exact(z), z - span.centre
    scale = np.abs(values).max(axis=0) + np.abs(lines.lower_slope * moved).max(axis=0) + 1
    assert ((low <= values.min(axis=0)) & (values.max(axis=0) <= high)).all()
    assert (high - low - np.ptp(values, axis=0) <= 1e-3 * scale).all()
    below = values - span.image - lines.lower_slope * moved - lines.lower_offset
    above = lines.upper_slope * moved + lines.upper_offset - values + span.image
    for gap in (below.min(axis=0) / scale, above.min(axis=0) / scale):
        assert (gap >= -1e-6).all()
        assert np.quantile(gap, 1 if operator in FUNCTIONS else 0.5) <= 0.03


@tiered
def forwards(graph, lower, upper):
    graph, region = for_linear_bounds(graph), Region(graph.to_lanes(lower), graph.to_lanes(upper))
    free = np.tile(np.arange(graph.n_inputs, dtype=np.int32)[:, None], len(lower))
    return as_rows(graph, enclose_with_forms(graph, region, free, with_output=False, goes_back=lambda _: False)[0])


@pytest.mark.parametrize("name", BENT)
def test_bounds_hold_in_onnxruntime_and_are_nearly_reached(name):
    model = build(name).model()
    graph = to_graph(model)
    lower, upper = boxes(graph.n_inputs, [0, 1e-3, 0.02, 0.5])
    np.testing.assert_allclose(tiered(verifier.Graph.__call__)(graph, lower), networks.run(model, lower), atol=2e-5)
    for method in (quick_crown, forwards):
        widths, sampled = check(model, method, lower, upper)
        assert (widths <= 2.5 * sampled + 2e-3)[:3].all()


@pytest.mark.parametrize("name", BENT)
def test_a_planted_violation_is_never_unsat(name, tmp_path):
    net = build(name)
    size = to_graph(net.model()).n_outputs
    net.dense(net.Reshape(net.nodes[-1].output[0], [1, -1]), size, 1)
    (lower,), (upper,) = boxes(int(np.prod(net.shape)), [0.3])
    lower[3:] = upper[3:]
    largest = networks.run(net.model(), networks.points_in(lower, upper, 400)).max()
    unsafe = networks.write_property(tmp_path, lower, upper, 1, f"(>= Y_0 {float(largest) - 1e-4:.9f})")
    branch_on = ("inputs", "neurons")[list(BENT).index(name) % 2]
    assert lipjax.verify(net.save(tmp_path), unsafe, 30, attack=False, branch_on=branch_on).verdict == "sat"


@pytest.mark.parametrize(("branch_on", "limit"), [("inputs", 0.343), ("neurons", 0.36)])
def test_products_and_curves_are_split_as_often_as_needed(branch_on, limit, tmp_path):
    net = networks.Net([1, 2])
    angle, length = halves(net)
    net.Sub(net.Mul(net.Sin(angle), length), net.Mul(angle, 0.5))  # At most 0.3425.
    unsafe = networks.write_property(tmp_path, [0, -1], [3, 1], 1, f"(>= Y_0 {limit})")
    assert lipjax.verify(net.save(tmp_path), unsafe, 15, attack=False, branch_on=branch_on).verdict == "unsat"


def test_probabilities_that_both_underflow_are_equal(tmp_path):
    # The second logit is always below the third, but both probabilities are 0 in float32.
    net = networks.Net([1, 3])
    net.Softmax(net.x)
    for first, verdict in ((200, "sat"), (5, "unsat")):
        unsafe = networks.write_property(tmp_path, [first, 0, 2], [first + 1, 1, 3], 3, "(>= Y_1 Y_2)")
        assert lipjax.verify(net.save(tmp_path), unsafe).verdict == verdict


def test_the_sum_of_many_logits_makes_an_underflow_earlier(tmp_path):
    net, point = networks.Net([1, 2000]), np.r_[-79.9, -85, np.zeros(1998)]
    net.Softmax(net.x)
    unsafe = verifier.read_vnnlib(networks.write_property(tmp_path, point, point, 2000, "(<= Y_0 Y_1)"))
    assert by_logits(to_graph(net.model()), unsafe)[1].is_violated_by(point, point)


def test_a_weight_that_float32_cannot_hold_keeps_its_sign(tmp_path):
    net = networks.Net([1, 1], dtype=np.float64)
    net.Mul(net.x, -1e-50)
    unsafe = networks.write_property(tmp_path, [1], [2], 1, "(< Y_0 0)")
    assert lipjax.verify(net.save(tmp_path), unsafe, 5, attack=False, branch_on="neurons").verdict != "unsat"


def test_an_index_into_computed_floats_is_refused(tmp_path):
    net = networks.Net([1])
    net.Gather(net.Sub(net.Add([1.0], 1e8), 1e8), net.Cast(net.x, to=7))
    with pytest.raises(lipjax.LipjaxError, match="computed in floats"):
        lipjax.verify(net.save(tmp_path), networks.write_property(tmp_path, [0], [0.5], 1, "(>= Y_0 0.5)"))


@pytest.mark.parametrize(("last", "verdict"), [(2.9, "unsat"), (3, "sat")])
def test_an_input_that_is_an_index_takes_each_of_its_values(last, verdict, tmp_path):
    net = networks.Net([2])
    place = net.Cast(net.Gather(net.x, [0]), to=7)
    net.Mul(net.Gather([1.0, -2, 0.5, 4], place), net.Gather(net.x, [1]))
    unsafe = networks.write_property(tmp_path, [0, 0], [last, 1], 1, "(>= Y_0 1.5)")
    assert lipjax.verify(net.save(tmp_path), unsafe).verdict == verdict


def test_the_shared_cases_are_decided(shared):
    folder = shared / "cases/verify"
    for instance, result in lipjax.verify_instances(folder / "instances.csv"):
        assert result.verdict in ("sat", "unsat"), instance
        assert result.verdict == instance.property.rsplit("/")[-1].split(".")[0].split("_")[0], instance
