"""What one edit can do to a LipsLev margin. Axes named leader and rival index the margin's two classes."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.nn import relu
from jaxtyping import Array, Float

from lipjax.lipschitz import (
    dual,
    round_up,
    rounding_allowance,
    stack_taps,
    tap_norms,
    vector_norm_bound,
)
from lipjax.lipschitz.rounding import HIGHEST
from lipjax.text.lipslev.layers import Layers

# Where comparing all pairs of tokens takes more values, a box around all new tokens stands in for each of them.
_MOST_VALUES = 2**25


class Constants(NamedTuple):
    swap: Float[Array, "leader rival width tokens"]
    """The most that a window's margin falls when this token, at this tap, becomes any other."""
    lone: Float[Array, "leader rival"]
    """The most that a whole window adds to or takes from the margin."""
    peak: Float[Array, " channels"]
    """The largest feature of any window."""
    window_error: Float[Array, " classes"]
    """The most that rounding in the later layers moves one window's score."""
    bias: Float[Array, " classes"] | float = 0.0
    """What is added to the logits. It counts only in their rounding."""


def _spread_over_window(per_offset: Array) -> Array:
    """Add [offsets, taps, ...] into [width, ...]: tap t of the first layer at offset j reads token j + t."""
    n_offsets = len(per_offset)
    rest = [(0, 0)] * (per_offset.ndim - 2)
    shifted = [jnp.pad(per_offset[j], [(j, n_offsets - 1 - j), *rest]) for j in range(n_offsets)]
    return sum(shifted[1:], shifted[0])


def _newcomers(layers: Layers) -> tuple[Array, Array]:
    """Lower and upper table rows, [taps, rows, channels], such that every token lies between some pair."""
    tables = layers.tables
    n_taps, n_tokens, n_channels = tables.shape
    if n_taps * n_tokens**2 * (n_channels + layers.width * len(layers.head) ** 2) <= _MOST_VALUES:
        return tables, tables
    return tables.min(axis=1, keepdims=True), tables.max(axis=1, keepdims=True)


def _slopes(layers: Layers) -> Float[Array, "offsets leader rival channels"]:
    """How steeply a window's margin can rise with each first-layer value. Swap the classes for its fall."""
    rise = round_up(relu(layers.head[:, None] - layers.head[None]), 1)[None]
    for kernel in layers.kernels[::-1]:
        back = partial(jnp.einsum, "jyco,tio->jtyci", precision=HIGHEST)
        terms = back(rise, relu(kernel)) + back(rise.swapaxes(1, 2), relu(-kernel))
        rise = round_up(_spread_over_window(terms), kernel.shape[0] * kernel.shape[-1] + 2)
    return rise


def channel_constants(layers: Layers) -> tuple[Array, Array]:
    """`swap` and `lone`, channel by channel. For one layer they are never above those from norms."""
    tables = layers.tables
    rise = _slopes(layers)
    fall = rise.swapaxes(1, 2)
    low, high = _newcomers(layers)
    weigh = partial(jnp.einsum, "jyco,tabo->jtycab", precision=HIGHEST)
    drop = weigh(rise, relu(tables[:, :, None] - low[:, None])) + weigh(fall, relu(high[:, None] - tables[:, :, None]))
    swap = jnp.moveaxis(_spread_over_window(drop).max(axis=-1), 0, 2)
    gain = jnp.einsum("jyco,tao->jtyca", rise, relu(tables), precision=HIGHEST)
    removed = _spread_over_window(gain).max(axis=-1).sum(axis=0)
    roundings = 2 * layers.width * (tables.shape[-1] + 1)
    return round_up(swap, roundings), round_up(jnp.maximum(removed, removed.T), roundings)


def _norm_swaps(layers: Layers, later_taps: Array, p: float) -> Array:
    """`swap` from the norms of the head and the later layers, and the first layer's table diameters."""
    tables = layers.tables
    low, high = _newcomers(layers)
    distance = jnp.maximum(tables[:, :, None] - low[:, None], high[:, None] - tables[:, :, None])
    spread = vector_norm_bound(distance, p).max(axis=-1)
    window = _spread_over_window(stack_taps(list(later_taps))[:, None, None] * spread[None])
    head_gap = vector_norm_bound(layers.head[:, None] - layers.head[None], dual(p))
    return round_up(head_gap[:, :, None, None] * round_up(window, layers.width)[None, None], 1)


def _window_extremes(layers: Layers, later_taps: Array, p: float) -> tuple[Array, Array]:
    """`peak` and `window_error`. Errors are tracked by channel and by norm, and the lesser counts."""
    n_taps, _, n_channels = layers.tables.shape
    roundings = n_taps * n_channels
    # The first layer is exact on its grid.
    peak = layers.tables.max(axis=1).sum(axis=0)
    peak_norm = round_up(vector_norm_bound(relu(layers.tables), p).max(axis=1).sum(), n_taps)
    error, error_norm = jnp.zeros_like(peak), jnp.zeros_like(peak_norm)
    for kernel, taps in zip(layers.kernels, later_taps, strict=True):
        weigh = partial(jnp.einsum, "tio,i->o", jnp.abs(kernel), precision=HIGHEST)
        magnitude = round_up(weigh(peak), roundings)
        fresh = rounding_allowance(magnitude, roundings)
        error, peak = round_up(weigh(error) + fresh, roundings + 1), round_up(magnitude + fresh, 1)

        magnitude_norm = round_up(tap_norms(jnp.abs(kernel), p).sum() * peak_norm, n_taps + 1)
        fresh_norm = rounding_allowance(magnitude_norm, roundings) + n_channels * rounding_allowance(0.0, roundings)
        error_norm, peak_norm = (round_up(taps.sum() * x + fresh_norm, n_taps + 4) for x in (error_norm, peak_norm))
    by_channel = jnp.matmul(jnp.abs(layers.head), error, precision=HIGHEST)
    by_norm = vector_norm_bound(layers.head, dual(p)) * error_norm
    return peak, round_up(jnp.minimum(by_channel, by_norm), n_channels)


@partial(jax.jit, static_argnames="p")
def sound_constants(layers: Layers, p: float) -> Constants:
    """The least of the constants that apply, rounded up."""
    swap, lone = channel_constants(layers)
    later_taps = jax.vmap(partial(tap_norms, p=p))(layers.kernels)
    swap = jnp.minimum(swap, _norm_swaps(layers, later_taps, p))
    return Constants(swap, lone, *_window_extremes(layers, later_taps, p))
