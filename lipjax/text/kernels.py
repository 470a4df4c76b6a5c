"""Certificates as pure functions of arrays, for `jit`, `vmap` and `grad`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from lipjax.text.certificates import DEFAULT_MAX_K
from lipjax.text.model import TextModel

_LARGEST_BUDGET = 2**18


def margin_bound(
    model: TextModel, tokens: Int[ArrayLike, "*batch length"], k: ArrayLike, max_k: int = DEFAULT_MAX_K
) -> Float[Array, " *batch"]:
    """A lower bound on the predicted class's margin within k edits. Where it is positive, k is certified.

    Args:
        model: Any text model. Only LipsLev's bound has a gradient.
        tokens: [*batch, length], from `model.encode`.
        k: A whole number, or an array that broadcasts against the texts. Outside 0 to 262,144 the bound is -inf.
        max_k: Past it the bound of attention or of your own module is still true, but looser than `certify`'s.

    Returns:
        [*batch] bounds.

    >>> import lipjax
    >>> model = lipjax.load("news")
    >>> tokens = model.encode(["Shares fell after the bank cut its profit forecast."])
    >>> jax.vmap(margin_bound, in_axes=(None, None, 0))(model, tokens, jnp.arange(1, 4)).shape
    (3, 1)
    """
    # Converted here, since a 64-bit integer would wrap on its way into a compiled function.
    budget = k.astype(jnp.float32) if isinstance(k, jax.Array) else np.asarray(k, np.float32)
    return _margin_bound(model, tokens, budget, max_k)


@partial(jax.jit, static_argnames="max_k")
def _margin_bound(model: TextModel, tokens: Array, k: Array, max_k: int) -> Array:
    def one(tokens: Array, k: Array) -> Array:
        usable = (k >= 0) & (k <= _LARGEST_BUDGET)
        return jnp.where(usable, model.network.margin_bound(tokens, jnp.where(usable, k, 0), max_k), -jnp.inf)

    with jax.numpy_rank_promotion("allow"):
        return jnp.vectorize(one, signature="(n),()->()")(model.clamp(tokens), k)


@jax.jit
def lipschitz_constant(
    model: TextModel, tokens: Int[ArrayLike, "*batch length"] | None = None
) -> Float[Array, "*batch leader rival"]:
    """G: k edits lower the margin of class `leader` over class `rival` by at most k G, in exact arithmetic.

    Args:
        model: Any text model.
        tokens: [*batch, length], for the constants of these texts, which for LipsLev can be smaller than those of all.

    Returns:
        [*batch, leader, rival] constants.

    >>> import lipjax
    >>> lipschitz_constant(lipjax.load("news"))[0].tolist()
    [0.0, 6.0, 6.0, 6.0]
    """
    of_text = jnp.vectorize(model.network.edit_constants, signature="(n)->(c,c)")
    return model.network.edit_constants(None) if tokens is None else of_text(model.clamp(tokens))
