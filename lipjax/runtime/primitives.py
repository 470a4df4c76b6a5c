"""Array operations in the forms that XLA runs well."""

import jax
import jax.numpy as jnp
from jaxtyping import Array


def look_up(table: Array, indices: Array) -> Array:
    """Rows of a table for indices that are known to be in range. Checking them would double the time."""
    return table.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def pairwise_sum(values: Array, axis: int) -> Array:
    """Sum in a fixed order, which a reduction does not promise. On CPU it is also several times faster."""

    def part(start: int, end: int) -> Array:
        return jax.lax.slice_in_dim(values, start, end, axis=axis)

    leftovers = []
    while (size := values.shape[axis]) > 1:
        half = size // 2
        if size % 2:
            leftovers.append(part(size - 1, size))
        values = part(0, half) + part(half, 2 * half)
    return jnp.squeeze(sum(leftovers, values), axis)


@jax.custom_jvp
@jax.jit
def stored(values: Array) -> Array:
    """The same values, kept in memory instead of being computed again inside each of their users.

    XLA on CPU removes optimisation barriers before it fuses, but never fuses across a loop, even an empty one.
    """

    def through_loop(values: Array) -> Array:
        opaque_zero = jax.lax.optimization_barrier(jnp.int32(0))
        return jax.lax.fori_loop(jnp.int32(0), opaque_zero, lambda _, same: same + same, values)

    return jax.lax.platform_dependent(values, cpu=through_loop, default=jax.lax.optimization_barrier)


stored.defjvps(lambda tangent, _answer, _values: tangent)


@jax.jit
def sum_rows(values: Array) -> Array:
    """The sum over the first axis. On CPU a product with ones is three times as fast as a reduction."""
    flat = stored(values).reshape(len(values), -1)
    return jnp.matmul(jnp.ones(len(values), values.dtype), flat, precision="highest").reshape(values.shape[1:])
