"""Every public kernel lowers for CUDA and TPU, with full-precision products, no convolution and no call to the host."""

import re
from functools import partial

import jax
import numpy as np
import pytest

import lipjax
from lipjax import lipschitz, verifier
from lipjax.runtime import schedule, tiered
from lipjax.text.votes import modules
from lipjax.verifier.onnx_files import to_graph
from tests.verifier.cases import build

MATRIX, KERNEL = np.ones((3, 4), np.float32), np.ones((3, 4, 4), np.float32)


def assert_lowers(function, *arguments, certifies=True):
    leaves, structure = jax.tree.flatten(arguments)
    flat = jax.jit(lambda *leaves: jax.tree.leaves(function(*jax.tree.unflatten(structure, leaves))))
    text = jax.export.export(flat, platforms=("cuda", "tpu"))(*leaves).mlir_module()
    assert "callback" not in text
    assert "stablehlo.convolution" not in text
    for product in re.findall(r"stablehlo\.dot_general.*", text) if certifies else []:
        assert "HIGHEST" in product


@pytest.mark.parametrize("p", [1, 2, np.inf])
def test_the_lipschitz_core(p):
    for name in ("operator_norm_bound", "vector_norm_bound", "embedding_diameter", "row_spreads"):
        assert_lowers(partial(getattr(lipschitz, name), p=p), MATRIX)
    assert_lowers(partial(lipschitz.operator_norm, p=p), MATRIX, certifies=False)
    assert_lowers(lambda kernel: lipschitz.stack_constant([kernel, kernel], p), KERNEL)
    assert_lowers(lambda x: lipschitz.round_up(x, 3) + lipschitz.rounding_allowance(x, 3), MATRIX)


@pytest.mark.parametrize("backend", ["gpu", "cpu"])
def test_a_float_window_function_never_runs_on_an_accelerator(backend, request, monkeypatch):
    network = lipjax.load(request.config.rootpath / "tests/stored/format-2/attention").network
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    text = jax.jit(jax.vmap(lambda tokens: network.margin_bound(tokens, 1, 8))).lower(np.ones((2, 9), int)).as_text()
    assert ("callback" in text, "stablehlo.exponential" in text) == (backend == "gpu", backend == "cpu")


def test_the_host_casts_the_same_votes(request):
    function = lipjax.load(request.config.rootpath / "tests/stored/format-2/attention").network.function
    blocks = np.random.default_rng(0).integers(0, 20, (2, 512, function.lengths.shape[0] + 1), np.int32)
    np.testing.assert_array_equal(modules._on_the_host(function, blocks), modules._in_this_program(function, blocks))


def test_the_text_kernels(bundled):
    tokens = bundled.encode(["Oil prices rise", ""])
    assert_lowers(lambda model, tokens: model(tokens), bundled, tokens)
    assert_lowers(lipjax.margin_bound, bundled, tokens, np.float32(2))
    assert_lowers(lipjax.lipschitz_constant, bundled, tokens)


@pytest.mark.parametrize("name", ["residual", "mel"])
def test_the_verifiers_bounds(name):
    graph = to_graph(build(name).model())
    box = np.zeros((2, 2, graph.n_inputs), np.float32)
    for bound in (verifier.interval_bounds, verifier.lipschitz_bounds, verifier.crown_bounds):
        assert_lowers(bound, graph, *box)


@pytest.mark.parametrize("name", ["news", "news-lipslev", "spectrogram"])
def test_every_program_that_the_methods_run(name, monkeypatch, request):
    run, call, lowered = schedule._run_on_devices, tiered._Specialised.__call__, set()

    def blocks(kernel, options, block, *arguments):
        if kernel not in lowered:
            lowered.add(kernel)
            assert_lowers(partial(run, kernel, options, block), *arguments)
        return run(kernel, options, block, *arguments)

    def specialised(self, arguments, leaves):
        if self not in lowered:
            lowered.add(self)
            assert_lowers(jax.extend.core.jaxpr_as_fun(self._traced.jaxpr), *leaves)
        return call(self, arguments, leaves)

    monkeypatch.setattr(schedule, "CPU", schedule.ACCELERATOR._replace(block_values=2**18))
    monkeypatch.setattr(schedule, "_run_on_devices", blocks)
    monkeypatch.setattr(tiered._Specialised, "__call__", specialised)
    if name == "spectrogram":
        model, clips = (
            lipjax.load(request.config.rootpath / "tests/stored" / name),
            [np.sin(np.arange(999) ** 2), np.sin(np.arange(999))],
        )
        lipjax.certify(model, clips, epsilon=0.1, timeout=1)
    for method in () if name == "spectrogram" else ("lipschitz", "exact", "ibp"):
        lipjax.certify(lipjax.load(name), ["Oil up"], 1, method)
    assert len(lowered) >= 3
