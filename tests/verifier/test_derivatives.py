"""Sliding windows have derivatives in both modes and of any order, and none of them scatters."""

import jax
import numpy as np
import pytest
from jax.extend.core import Primitive

import lipjax
from lipjax import verifier
from lipjax.runtime.interpreter import Program
from lipjax.runtime.tiered import tiered
from lipjax.verifier.geometry import Window
from lipjax.verifier.onnx_files import to_graph
from lipjax.verifier.operators.windows import unfold
from tests.verifier.cases import build

WINDOW = Window(kernel=(3, 2), stride=(2, 1), dilation=(1, 2), before=(1, 0), after=(0, 2))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def check_jvp(function, x, step, tolerance):
    tangent, compiled = normal(*x.shape, seed=1), jax.jit(function)
    output, derivative = jax.jit(lambda x, t: jax.jvp(function, (x,), (t,)))(x, tangent)
    difference = (compiled(x + step * tangent) - compiled(x - step * tangent)) / (2 * step)
    assert np.linalg.norm(derivative - difference) < tolerance * np.linalg.norm(difference)
    return tangent, output, derivative


@pytest.mark.parametrize("name", ["spectrogram", "waveform"])
def test_a_speech_models_jvp_agrees_with_differences_and_with_its_vjp(name, request):
    model = lipjax.load(request.config.rootpath / "tests/stored" / name)
    clips = normal(2, model.length)
    tangent, logits, derivative = check_jvp(model, clips, 2e-3, 0.05)
    np.testing.assert_allclose(jax.jvp(model, (clips,), (tangent,))[1], derivative, rtol=1e-3, atol=1e-5)
    cotangent = normal(*logits.shape, seed=2)
    (pulled,) = jax.jit(lambda x: jax.vjp(model, x)[1](cotangent))(clips)
    assert np.vdot(pulled, tangent) == pytest.approx(np.vdot(cotangent, derivative), rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("bounds", [verifier.interval_bounds, verifier.lipschitz_bounds, verifier.crown_bounds])
def test_the_jvp_of_a_bound_agrees_with_differences(bounds):
    graph = to_graph(build("residual").model())
    check_jvp(lambda x: bounds(graph, x - 0.05, x + 0.05)[0], normal(1, graph.n_inputs), 2e-4, 0.05)


def cubes(values):
    return (unfold(values, WINDOW) ** 3).sum()


def squared_gradient(values):
    return (jax.grad(cubes)(values) ** 2).sum()


@pytest.mark.parametrize("function", [jax.grad(cubes), jax.grad(squared_gradient), jax.hessian(cubes)])
def test_derivatives_only_gather_and_run_in_numpy_alone(function, monkeypatch):
    values = normal(1, 2, 5, 4, 3)
    traced = jax.jit(function).trace(values)
    lowered = traced.lower()
    assert "stablehlo.gather" in lowered.as_text()
    assert "scatter" not in lowered.as_text()
    program, expected = Program(traced.jaxpr), lowered.compile()(values)
    with monkeypatch.context() as patch:
        patch.setattr(Primitive, "bind", None)
        (found,) = program(values)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_the_second_reverse_derivative_is_the_hessians():
    values = normal(1, 2, 5, 4, 3)
    _, by_forward_mode = jax.jvp(jax.grad(cubes), (values,), (2 * jax.grad(cubes)(values),))
    np.testing.assert_allclose(tiered(jax.grad(squared_gradient))(values), by_forward_mode, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("axis", [0, 3, 5])
@pytest.mark.parametrize("function", [lambda values: unfold(values, WINDOW), jax.grad(cubes)])
def test_vmap_is_a_loop(function, axis):
    stack = normal(6, 1, 2, 5, 4, 3)
    mapped = jax.vmap(function, axis)(np.moveaxis(stack, 0, axis))
    np.testing.assert_allclose(mapped, [function(values) for values in stack], rtol=1e-6)
