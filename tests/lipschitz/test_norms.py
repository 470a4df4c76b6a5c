import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lipjax import LipjaxError, lipschitz
from tests import oracles
from tests.zoo import NORMS


def hard_matrices(rows, columns):
    rng = np.random.default_rng(0)
    left, _, right = np.linalg.svd(rng.normal(size=(rows, columns)), full_matrices=False)
    yield left @ right  # Equal singular values: the slowest case for Gram iteration.
    yield np.full((rows, columns), 0.7)
    for _ in range(40):
        yield rng.normal(size=(rows, columns))
        yield np.outer(rng.normal(size=rows), rng.normal(size=columns))  # Rank one: only rounding is left.


@pytest.mark.parametrize("p", NORMS)
@pytest.mark.parametrize("shape", [(1, 1), (3, 17), (40, 25)])
def test_the_bound_is_above_the_float64_norm_and_close_to_it(p, shape):
    for scale in (1e-28, 1.0, 1e30):
        matrices = np.float32(np.array(list(hard_matrices(*shape))) * scale)
        exact = np.linalg.norm(matrices.astype(float), p, axis=(1, 2))
        bound = np.asarray(jax.vmap(lambda m: lipschitz.operator_norm_bound(m, p))(matrices), float)
        assert (bound >= exact).all()
        assert (bound <= exact * 1.002 + 1e-34).all()


@pytest.mark.parametrize("p", NORMS)
def test_the_estimate_and_both_gradients_match_the_norm(p):
    matrix = jnp.asarray(np.random.default_rng(1).normal(size=(5, 8)), jnp.float32)
    exact, gradient = jax.value_and_grad(jnp.linalg.norm)(matrix, p)
    for norm in (lipschitz.operator_norm, lipschitz.operator_norm_bound):
        value, slope = jax.value_and_grad(norm)(matrix, p)
        np.testing.assert_allclose(value, exact, rtol=1e-3)
        np.testing.assert_allclose(slope, gradient, atol=1e-2)


@pytest.mark.parametrize("p", NORMS)
def test_zero_has_a_finite_gradient_and_nan_gives_no_finite_bound(p):
    for norm in (lipschitz.operator_norm, lipschitz.operator_norm_bound, lipschitz.embedding_diameter):
        assert np.isfinite(jax.grad(norm)(jnp.zeros((3, 4)), p)).all()
        assert not np.isfinite(norm(jnp.ones((3, 4)).at[1, 2].set(jnp.nan), p))


@pytest.mark.parametrize("p", NORMS)
def test_diameters_bound_float64_distances(p):
    for seed in range(20):
        rows = np.random.default_rng(seed).normal(size=(7, 30)).astype(np.float32)
        exact = oracles.diameter(rows.astype(float), p)
        assert exact <= float(lipschitz.embedding_diameter(jnp.asarray(rows), p)) <= exact * 1.0001
        local = np.linalg.norm(rows[2].astype(float) - rows, p, axis=1).max()
        assert local <= float(lipschitz.embedding_diameter(jnp.asarray(rows), p, jnp.arange(7) == 2)) <= local * 1.0001


def test_other_norms_and_shapes_are_refused():
    with pytest.raises(LipjaxError, match="1, 2 or inf"):
        lipschitz.operator_norm(jnp.eye(2), 3)
    with pytest.raises((AssertionError, TypeError)):
        lipschitz.operator_norm(jnp.ones(2), 2)


def test_new_values_do_not_compile_again():
    chex.clear_trace_counter()
    bound = jax.jit(chex.assert_max_traces(lambda m: lipschitz.operator_norm_bound(m, 2), n=1))
    assert bound(jnp.eye(3)) < bound(2 * jnp.eye(3))
