"""How far the backend's float32 operations may be off. The figures are from docs.jax.dev/en/latest/accuracy.html."""

from typing import NamedTuple

import jax


class Accuracy(NamedTuple):
    """Each is in units in the last place, and so counts as that many roundings in `rounding_allowance`."""

    two_runs: int
    """How far apart two runs can come in one sum or product. Each is off by half a unit, or by one if it truncates."""
    quotient: int
    """A square root is off by no more, and by at most 4 anywhere."""
    tanh: int
    logistic: int
    """Or an exponential."""
    log: int


# The functions have room for other runtimes on the same hardware, such as NumPy and onnxruntime.
_CPU = Accuracy(two_runs=1, quotient=4, tanh=8, logistic=8, log=8)
_GPU = _CPU._replace(two_runs=2)
_OLDEST_TPU = Accuracy(two_runs=2, quotient=200, tanh=1366, logistic=243, log=4034)


def accuracy() -> Accuracy:
    """Of JAX's default backend. One that has no published figures is taken to be as bad as the worst that has."""
    return {"cpu": _CPU, "gpu": _GPU}.get(jax.default_backend(), _OLDEST_TPU)
