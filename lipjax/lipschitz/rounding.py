"""What float32 arithmetic can lose, in any order of summation and on any backend."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

# A whole unit in the last place, not half of one: matrix units may truncate. It pays for one run, not for two.
EPSILON = 2.0**-23
# The smallest normal number. Backends may flush anything below it to zero.
TINY = 2.0**-126
# A factor that is flushed to zero loses no more than rounding one of this size does.
LEAST_FACTOR = 2.0**-100
# Below this, float32 products silently become TF32 or bfloat16 on accelerators.
HIGHEST = jax.lax.Precision.HIGHEST


def _relative_error(roundings: Array) -> Array:
    """At least n e / (1 - 2 n e), with room for the roundings of this function and its caller."""
    share = (roundings + 4) * EPSILON
    return jnp.where(share < 1 / 16, share * (1 + 4 * share) * (1 + 8 * EPSILON), jnp.inf)


@jax.jit
def rounding_allowance(magnitude: Float[ArrayLike, "..."], roundings: ArrayLike) -> Float[Array, "..."]:
    """Bound the error of a float32 sum of products, in any order of summation.

    It is about magnitude * (roundings + 4) * 2^-23, plus a term for numbers that are flushed to zero.

    Args:
        magnitude: At least the sum of the terms' absolute values, in any shape.
        roundings: The most operations that a term passes through. A dot product of length n has n. It broadcasts
            against `magnitude`.

    Returns:
        The bound, in the broadcast shape. It is infinite from about half a million roundings on.

    Examples:
        >>> bool(rounding_allowance(1.0, 100) < 1.3e-5)
        True
    """
    count = jnp.asarray(roundings, jnp.float32)
    return jnp.asarray(magnitude) * _relative_error(count) + (count + 4) * (4 * TINY)


@jax.jit
def round_up(value: Float[ArrayLike, "..."], roundings: ArrayLike) -> Float[Array, "..."]:
    """Bound from above the exact result of a float32 computation on non-negative numbers.

    Args:
        value: The computed result, in any shape.
        roundings: The most operations that a term passed through. It broadcasts against `value`.

    Returns:
        `value + rounding_allowance(value, roundings)`, in the broadcast shape.

    Examples:
        >>> bool(round_up(jnp.float32(0.7), 1) > 0.7)
        True
    """
    return value + rounding_allowance(value, roundings)
