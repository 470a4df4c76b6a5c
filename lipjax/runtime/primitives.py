"""Array operations in the forms that XLA runs well."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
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
def unfused(values: Any) -> Any:
    """The same values, kept in memory instead of being computed again inside each of their users.

    XLA on CPU removes optimisation barriers before it fuses, but never fuses across a loop, even an empty one.
    """

    def through_loop(values: Any) -> Any:
        opaque_zero = jax.lax.optimization_barrier(jnp.int32(0))
        return jax.lax.fori_loop(jnp.int32(0), opaque_zero, lambda _, same: jax.tree.map(lambda x: x + x, same), values)

    return jax.lax.platform_dependent(values, cpu=through_loop, default=jax.lax.optimization_barrier)


unfused.defjvp(lambda primals, tangents: (unfused(*primals), tangents[0]))


@jax.jit
def sum_rows(values: Array) -> Array:
    """The sum over the first axis. On CPU a product with ones is three times as fast as a reduction."""
    flat = unfused(values).reshape(len(values), -1)
    return jnp.matmul(jnp.ones(len(values), values.dtype), flat, precision="highest").reshape(values.shape[1:])


def linear_map(values: Array, function: Callable[..., Array], transpose: Callable[..., Array], *options: Any) -> Array:
    """`function(values, *options)`, for a linear function whose transpose is better written by hand.

    Unlike `jax.custom_vjp`, it has a forward derivative too. Both functions take the same hashable options, keep the
    rank, and treat each place of the last axis alike and on its own.
    """
    return linear_map_p.bind(values, function=function, transpose=transpose, options=options)


HOST_FORMS: dict[Callable[..., Array], Callable[..., Any]] = {}
"""For some functions of `linear_map`: from the options to a quicker way in NumPy, or to None."""


@partial(jax.jit, static_argnames=("function", "transpose", "options"))
def expand_linear_map(values: Array, *, function: Callable[..., Array], transpose: Any, options: Any) -> Array:
    """What the primitive stands for. It is jitted so that shapes, lowering and the interpreter share one trace."""
    return function(values, *options)


def _transposed(cotangent: Array, _values: Any, *, function: Any, transpose: Any, options: Any) -> list[Array]:
    return [linear_map(cotangent, transpose, function, *options)]


def _batched(arguments: list[Array], axes: list[int], **parameters: Any) -> tuple[Array, int]:
    """The mapped axis joins the last one."""
    values = jnp.moveaxis(arguments[0], axes[0], -1)
    mapped = linear_map_p.bind(jax.lax.collapse(values, -2), **parameters)
    return mapped.reshape(*mapped.shape[:-1], *values.shape[-2:]), mapped.ndim


linear_map_p = Primitive("linear_map")
linear_map_p.def_impl(expand_linear_map)
linear_map_p.def_abstract_eval(lambda x, **how: x.update(shape=expand_linear_map.eval_shape(x, **how).shape))
mlir.register_lowering(linear_map_p, mlir.lower_fun(expand_linear_map, multiple_results=False))
ad.deflinear2(linear_map_p, _transposed)
batching.primitive_batchers[linear_map_p] = _batched
