"""No bound is false when each operation is as far off as JAX's page on accuracy says that a backend may be.

Programs run in the NumPy interpreter, whose operations are replaced by float64 ones with a chosen error.
"""

from types import SimpleNamespace

import jax
import numpy as np
import pytest

from lipjax import lipschitz, verifier
from lipjax.audio.architectures import spectrogram_network
from lipjax.audio.network import Noise, normalised_box
from lipjax.lipschitz import accuracy
from lipjax.runtime import interpreter
from lipjax.verifier.bounds import crown
from lipjax.verifier.onnx_files import to_graph
from tests import sounds
from tests.networks import Net

EXACT = {name: getattr(np, name) for name in ("tanh", "log", "log1p", "exp", "sqrt")}
EXACT |= {"logistic": lambda x: 1 / (1 + np.exp(-x)), "div": np.divide}
PUBLISHED = {
    "cpu": {"tanh": 5, "log": 1.5, "log1p": 3, "exp": 1.5, "sqrt": 0.5, "logistic": 2.5, "div": 0.5},
    "gpu": {"tanh": 5.5, "log": 1, "log1p": 1, "exp": 2, "sqrt": 1, "logistic": 4, "div": 1},
    "tpu": {"tanh": 1365.5, "log": 4030.5, "log1p": 4034, "exp": 116, "sqrt": 3, "logistic": 243, "div": 198},
}
SIDES = (-1, 1, 0)


def summed_in_order(left, right, side, **parameters):
    """A matrix product whose every sum is rounded down, or up."""
    total = np.zeros((len(left), right.shape[1]), np.float32)
    for column, row in zip(left.T.astype(float), right.astype(float), strict=True):
        exact = total + np.outer(column, row)
        total = np.float32(exact)
        total = np.where(side * total < side * exact, np.nextafter(total, np.float32(side * np.inf)), total)
    return total


@pytest.fixture(scope="module", params=["cpu", "gpu", "tpu"])
def backend(request):
    """What lipjax takes the backend to be."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(accuracy, "jax", SimpleNamespace(default_backend=lambda: request.param))
        jax.clear_caches()
        yield request.param
    jax.clear_caches()


def run_on(hardware, side, function, *arguments):
    """Every error goes to one side, or for side 0 to a side that depends on the value."""

    def off(name):
        def step(*values):
            if values[0].dtype.kind != "f":
                return (values[0] - np.fmod(*values)) // values[1]
            exact = EXACT[name](*(np.asarray(value, float) for value in values))
            nearest = np.asarray(exact, np.float32)
            sign = side or 1 - 2 * (nearest.view(np.uint32) * np.uint32(2654435761) >> 31).astype(int)
            moved = exact + sign * (PUBLISHED[hardware][name] - 0.5) * np.abs(np.spacing(nearest)) * (exact != 0)
            return np.asarray(np.where(np.isfinite(moved), moved, nearest), np.float32)

        return step

    traced = jax.jit(function).trace(*arguments)
    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        for name in EXACT:
            patch.setitem(interpreter._ELEMENTWISE, name, off(name))
        outputs = interpreter.Program(traced.jaxpr)(*map(np.asarray, jax.tree.leaves(arguments)))
    return jax.tree.unflatten(jax.tree.structure(traced.out_info), outputs)


def by_crown(graph, lower, upper):
    return crown.bounds_side_by_side(graph, graph.to_lanes(lower), graph.to_lanes(upper))


@pytest.mark.parametrize("name", ["Tanh", "Sigmoid", "Log", "Sqrt", "AveragePool"])
def test_the_verifiers_bounds(name, backend):
    net, rng = Net([1, 1, 3]), np.random.default_rng(0)
    net.Mul(getattr(net, name)(net.x, **({"kernel_shape": [3]} if name == "AveragePool" else {})), -1.0)
    graph, lower = to_graph(net.model()), np.float32(rng.uniform(0.05, 4, (300, 3)))
    upper = np.float32(lower + rng.choice([0, 1e-5, 1e-3, 0.5], lower.shape))
    runs = np.array(
        [run_on(backend, side, verifier.Graph.__call__, graph, x) for side in SIDES for x in (lower, upper)]
    )
    for bound in (verifier.interval_bounds, verifier.lipschitz_bounds, by_crown):
        for side in SIDES:
            low, high = run_on(backend, side, bound, graph, lower, upper)
            assert (low <= runs).all()
            assert (runs <= high).all()
            if backend == "tpu" and name != "Sqrt" and side and bound is verifier.interval_bounds:
                assert (np.ptp(runs, axis=0) / (high - low))[(lower == upper).all(axis=1)].max() > 0.12


@pytest.mark.parametrize("side", [-1, 1])
def test_two_runs_that_truncate_to_opposite_sides(side, backend, monkeypatch):
    # Each tiny term is lost in one run, and counts as a whole unit in the other.
    net, x = Net([1, 400]), np.float32([[1.0] + [1e-10] * 399])
    net.MatMul(net.x, np.ones((400, 1)))
    graph = to_graph(net.model())
    other = summed_in_order(np.ones((1, 400)), x.T, -side).item()
    monkeypatch.setitem(interpreter._WITH_PARAMETERS, "dot_general", lambda a, b, **_: summed_in_order(a, b, side))
    low, high = run_on(backend, 1, verifier.interval_bounds, graph, x, x)
    assert low.item() <= other <= high.item()
    assert (
        abs(other - (low + high).item() / 2) > {"cpu": 0.9, "gpu": 0.45, "tpu": 0.15}[backend] * (high - low).item() / 2
    )


def test_the_norms(backend):
    matrix = np.float32(np.random.default_rng(0).normal(size=(2, 3)))
    for side in SIDES:
        found = run_on(backend, side, lambda rows: lipschitz.vector_norm_bound(rows, 2), matrix)
        assert (0.999 * found <= np.linalg.norm(matrix.astype(float), axis=1)).all()
        assert (found >= np.linalg.norm(matrix.astype(float), axis=1)).all()


def test_the_front_end_and_the_peak(backend):
    network = spectrogram_network(432, 60, 4, 2, 0)
    clip = np.float32(sounds.word(np.random.default_rng(0), 700)[500:932, None])
    noise, worst = Noise(np.zeros(1, np.float32), np.ones(1, np.float32)), 0
    for own_side in SIDES:
        centre = run_on(backend, own_side, lambda x: network.normalised(x, axis=0), clip)
        ball = run_on(backend, own_side, lambda x, noise: network.region(x, noise, "waveform"), centre, noise).ball
        lower, upper = run_on(backend, own_side, normalised_box, centre, noise.radius)
        for side in SIDES:
            heard = run_on(backend, side, lambda x: network.normalised(x, axis=0), clip)
            assert (np.clip(heard, lower, upper) == heard).all()
            moved = np.abs(run_on(backend, side, lambda x: network.features(x), heard) - ball.centre)
            worst = max(worst, (moved / (ball.slack + ball.swing + np.minimum(ball.up, ball.down))).max())
    assert (0.3 if backend == "tpu" else 0) < worst <= 1
