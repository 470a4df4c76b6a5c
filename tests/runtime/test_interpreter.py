"""The NumPy interpreter computes what XLA does, on every network of the verifier's zoo."""

import jax
import numpy as np
import pytest

from lipjax.runtime.interpreter import Program
from lipjax.verifier.bounds import dual
from lipjax.verifier.bounds.crown import enclose_with_forms
from lipjax.verifier.bounds.intervals import enclose
from lipjax.verifier.bounds.regions import Region
from lipjax.verifier.bounds.relaxation import Relaxation
from lipjax.verifier.bounds.rewriting import for_linear_bounds
from lipjax.verifier.onnx_files import to_graph
from tests.verifier.cases import CASES, build

# These programs run once, so optimising their machine code would only take time.
QUICKLY = {"xla_backend_optimization_level": 0}


def assert_agree(function, *arguments, tolerance=2e-5):
    """Every output has the same type and shape, and values as close as a share of its largest."""
    traced = jax.jit(function).trace(*arguments)
    with np.errstate(all="ignore"):
        interpreted = Program(traced.jaxpr)(*map(np.asarray, jax.tree.leaves(arguments)))
    compiled = jax.tree.leaves_with_path(traced.lower().compile(QUICKLY)(*arguments))
    for found, (path, expected) in zip(interpreted, compiled, strict=True):
        name, expected = jax.tree_util.keystr(path), np.asarray(expected)
        assert np.isfinite(expected).all(), name
        slack = tolerance * np.abs(expected).max(initial=0)
        np.testing.assert_allclose(found, expected, rtol=0, atol=slack, err_msg=name, strict=True)


def boxes(graph, radii):
    centres = np.random.default_rng(0).normal(size=(len(radii), graph.n_inputs)) / 2
    return np.float32(centres - np.c_[radii]), np.float32(centres + np.c_[radii])


def outputs_and_enclosures(graph, lower, upper):
    region = Region(graph.to_lanes(lower), graph.to_lanes(upper))
    by_crown = enclose_with_forms(for_linear_bounds(graph), region, None)[0]
    return {"outputs": graph(lower), "intervals": enclose(graph, region), "crown": by_crown}


@pytest.mark.parametrize("name", CASES)
def test_the_forward_pass_and_every_tensors_enclosure(name):
    graph = to_graph(build(name).model())
    assert_agree(outputs_and_enclosures, graph, *boxes(graph, [0.01, 0.3]), tolerance=1e-4)


@pytest.mark.parametrize("name", ["residual", "smooth", "max1d"])
def test_refined_bounds(name):
    graph = for_linear_bounds(to_graph(build(name).model()))
    (lower,), (upper,) = boxes(graph, [0.3])
    relaxation = Relaxation(graph, lower, upper)
    rows = relaxation.blank_rows(4)
    rows.weights[:] = np.random.default_rng(0).dirichlet(np.ones(graph.n_outputs), 4).T
    neuron = np.flatnonzero(relaxation.neurons.is_open)[0]
    rows.side[neuron, :2], rows.parameter[neuron, :2] = (1, -1), 0
    rows.probe[3], rows.sign[3] = neuron, 1
    assert_agree(dual.refine, graph, relaxation.known, rows, *np.float32([3, 0.1, np.inf]), tolerance=1e-3)
