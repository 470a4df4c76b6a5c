import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lipjax import lipschitz
from tests import oracles
from tests.zoo import NORMS, random_text, raw_lipslev


@pytest.mark.parametrize("p", NORMS)
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_no_edit_moves_the_pooled_output_past_the_constant(p, depth):
    rng = np.random.default_rng(depth)
    for _ in range(10):
        embedding, kernels, _ = raw_lipslev(rng, 3, depth, window=3, channels=2, signs=True)
        embedding = np.vstack([np.zeros(2), embedding])
        constant = lipschitz.stack_constant([jnp.float32(k) for k in kernels], p)
        constant *= lipschitz.embedding_diameter(jnp.float32(embedding), p)
        text = random_text(rng, "123", 6)
        pooled = {
            t: oracles.convolve_and_pool(embedding[list(map(int, t))], kernels) for t in oracles.neighbours(text, "123")
        }
        assert max(np.linalg.norm(other - pooled[text], p) for other in pooled.values()) <= constant


def test_an_insertion_can_cost_more_than_the_sum_of_tap_norms():
    kernel = np.array([1.0, -1.0] * 4).reshape(8, 1, 1)
    embedding = np.array([[0.5], [-0.5]])
    text = "01" * 8
    pooled = {
        t: oracles.convolve_and_pool(embedding[list(map(int, t))], [kernel])[0] for t in oracles.neighbours(text, "01")
    }
    moved = max(abs(other - pooled[text]) for other in pooled.values())
    assert (
        lipschitz.tap_norms(jnp.float32(kernel), 2).sum() < moved <= lipschitz.stack_constant([jnp.float32(kernel)], 2)
    )


def test_tap_norms_read_the_transposed_layout():
    fan_out = jnp.ones((1, 1, 5))  # One input feeds five outputs.
    assert lipschitz.tap_norms(fan_out, 1)[0] == pytest.approx(5, rel=1e-4)
    assert lipschitz.tap_norms(fan_out, np.inf)[0] == pytest.approx(1, rel=1e-4)


def test_the_edit_constant_is_the_formula_rounded_up():
    taps = np.random.default_rng(0).random((200, 7)).astype(np.float32)
    exact = np.array([min(sum(float(t[i]) * (abs(i - s) + 1) for i in range(7)) for s in range(7)) for t in taps])
    constant = np.asarray(jax.vmap(lipschitz.edit_constant)(jnp.asarray(taps)), float)
    assert (exact <= constant).all()
    assert (constant <= exact * 1.00001).all()


def test_the_stack_constant_has_a_gradient():
    kernels = [jnp.float32(np.random.default_rng(0).normal(size=(2, 3, 3)))] * 2
    value, slopes = jax.value_and_grad(lipschitz.stack_constant)(kernels, 2)
    # The constant is homogeneous of degree one in each layer.
    assert (slopes[0] * kernels[0]).sum() == pytest.approx(float(value), rel=1e-3)
