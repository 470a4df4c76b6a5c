"""Operator norms, embedding diameters, edit constants and rounding allowances.

Every function of arrays is pure, compiled with `jax.jit`, and works under `jax.vmap` and `jax.grad`. The proofs are
in docs/text-proofs.md.
"""

from lipjax.lipschitz.convolution import edit_constant, stack_constant, stack_taps, tap_norms
from lipjax.lipschitz.norms import (
    dual,
    embedding_diameter,
    operator_norm,
    operator_norm_bound,
    row_spreads,
    vector_norm,
    vector_norm_bound,
)
from lipjax.lipschitz.rounding import round_up, rounding_allowance

__all__ = [
    "dual",
    "edit_constant",
    "embedding_diameter",
    "operator_norm",
    "operator_norm_bound",
    "round_up",
    "rounding_allowance",
    "row_spreads",
    "stack_constant",
    "stack_taps",
    "tap_norms",
    "vector_norm",
    "vector_norm_bound",
]
