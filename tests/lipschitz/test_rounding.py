import jax
import numpy as np
import pytest

from lipjax.lipschitz import round_up, rounding_allowance


@pytest.mark.parametrize("count", [10, 1000, 100_000])
def test_the_allowance_covers_the_worst_order_of_summation(count):
    # Each small term is just under half a unit in the last place of 1, so all of them are lost.
    terms = np.float32([1] + [2.0**-24 * 0.999] * count)
    computed, exact = np.cumsum(terms, dtype=np.float32)[-1], terms.astype(float).sum()
    assert exact - computed <= float(rounding_allowance(exact, count)) <= 3 * (exact - computed)
    assert float(round_up(computed, count)) >= exact


def test_flushed_terms_are_covered():
    assert float(round_up(0.0, 100)) >= 100 * 2.0**-126


def test_too_many_roundings_prove_nothing():
    assert not np.isfinite(rounding_allowance(1.0, 10**7))
    assert not np.isfinite(rounding_allowance(0.0, 10**7))


def test_it_has_a_gradient():
    assert 1 < jax.grad(round_up)(3.0, 10) < 1.00001
