"""How far one edit can move the pooled output of a stack of convolutions."""

from collections.abc import Sequence
from functools import partial

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from lipjax.lipschitz.norms import operator_norm_bound
from lipjax.lipschitz.rounding import HIGHEST, round_up


@partial(jax.jit, static_argnames="p")
def tap_norms(kernel: Float[Array, "taps inputs outputs"], p: float | int) -> Float[Array, " taps"]:
    """Bound how far each tap of a convolution can stretch its token: t_l >= max ||x K_l||_p / ||x||_p.

    Args:
        kernel: K, as [taps, inputs, outputs], which is Flax's layout.
        p: 1, 2 or `math.inf`.

    Returns:
        [taps], rounding included.

    Examples:
        >>> [round(float(norm), 3) for norm in tap_norms(jnp.ones((2, 1, 3)), 1)]
        [3.0, 3.0]
    """
    chex.assert_rank(kernel, 3)
    return jax.vmap(lambda tap: operator_norm_bound(tap.T, p))(kernel)


@jax.jit
def stack_taps(layers: Sequence[Float[Array, " _"]]) -> Float[Array, " width"]:
    """The tap norms of a stack of convolutions. Two layers a and b give t_l = sum_(i + j = l) a_i b_j.

    Args:
        layers: Each layer's `tap_norms`, as [taps]. An empty stack is the identity.

    Returns:
        [width], rounded up, where width = 1 + the sum of (taps - 1) over the layers.

    Examples:
        >>> stack_taps([jnp.ones(2), jnp.ones(2)]).round(3).tolist()
        [1.0, 2.0, 1.0]
    """
    taps = jnp.ones(1, jnp.float32)
    for layer in layers:
        # Written out, since a library may convolve by FFT, whose error is not relative to each tap.
        shifted = [jnp.pad(taps * layer[tap], (tap, len(layer) - 1 - tap)) for tap in range(len(layer))]
        taps = round_up(sum(shifted[1:], shifted[0]), len(layer))
    return taps


@jax.jit
def edit_constant(
    taps: Float[Array, "*batch width"], lone_window: Float[Array, " *batch"] | None = None
) -> Float[Array, " *batch"]:
    """Bound what one substitution, insertion or deletion does to a sum over windows.

        G = max(sum_l t_l,  lone_window + min_s sum_l t_l |l - s|)

    The second term pays for the shift that an insertion or deletion causes, which the constant of the LipsLev paper,
    sum_l t_l, leaves out.

    Args:
        taps: [*batch, width]. t_l bounds the effect on a window of changing its token l.
        lone_window: [*batch]. It bounds a whole window's value, and is capped at sum_l t_l, the default.

    Returns:
        G, as [*batch], rounded up.

    Examples:
        >>> round(float(edit_constant(jnp.ones(3))), 3)
        5.0
    """
    width = taps.shape[-1]
    position = jnp.arange(width, dtype=jnp.float32)
    distance = jnp.abs(position[:, None] - position[None, :])
    shift = jnp.min(jnp.matmul(taps, distance, precision=HIGHEST), axis=-1)
    substitution = jnp.sum(taps, axis=-1)
    lone_window = substitution if lone_window is None else jnp.minimum(lone_window, substitution)
    return round_up(jnp.maximum(substitution, shift + lone_window), width + 1)


@partial(jax.jit, static_argnames="p")
def stack_constant(kernels: Sequence[Float[Array, "_ _ _"]], p: float | int) -> Float[Array, ""]:
    """Bound in the p-norm what one edit does to the pooled output of bias-free convolutions with ReLU.

    It is the `edit_constant` of the `stack_taps` of each kernel's `tap_norms`.

    Args:
        kernels: Each layer's kernel, as [taps, inputs, outputs].
        p: 1, 2 or `math.inf`.

    Returns:
        A scalar. It is for an embedding of diameter 1, so multiply it by `embedding_diameter`.

    Examples:
        >>> round(float(stack_constant([jnp.ones((3, 1, 1))], 1)), 3)
        5.0
    """
    return edit_constant(stack_taps([tap_norms(kernel, p) for kernel in kernels]))
