"""The LipsLev forward pass, with the embedding folded into the first convolution."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from lipjax.lipschitz.rounding import HIGHEST
from lipjax.runtime.primitives import look_up, pairwise_sum, unfused
from lipjax.text.alphabet import PAD

PIECE_WINDOWS = 32
_NEGLIGIBLE = 2.0**-60


class Layers(NamedTuple):
    tables: Float[Array, "taps tokens channels"]
    """What each token adds to the first layer at each tap. Row PAD is zero."""
    kernels: Float[Array, "layers taps channels channels"]
    """The later convolutions, as inputs by outputs."""
    head: Float[Array, "classes channels"]

    @property
    def width(self) -> int:
        return (len(self.kernels) + 1) * (len(self.tables) - 1) + 1


@jax.jit
def as_executed(layers: Layers) -> Layers:
    """The weights that the classifier runs with. Every step is exact, so all backends get the same ones.

    Each channel's table is rounded to a power-of-two grid on which a window's sum is exact in float32, and
    weights that a backend might flush become zero. Gradients pass straight through.
    """
    tables = layers.tables.at[:, PAD].set(0)
    peak = jnp.max(jnp.abs(tables), axis=(0, 1), keepdims=True)
    exponent = jnp.frexp(jnp.maximum(jax.lax.stop_gradient(peak), _NEGLIGIBLE))[1]
    exponent += (len(tables) - 1).bit_length() - 24

    def power_of_two(exponent: Array) -> Array:
        return jax.lax.bitcast_convert_type((exponent.astype(jnp.int32) + 127) << 23, jnp.float32)

    snapped = jnp.round(jax.lax.stop_gradient(tables) * power_of_two(-exponent)) * power_of_two(exponent)
    kernels, head = (jnp.where(jnp.abs(x) < _NEGLIGIBLE, 0, x) for x in (layers.kernels, layers.head))
    return Layers(snapped + (tables - jax.lax.stop_gradient(tables)), kernels, head)


def first_layer(tables: Array, tokens: Int[Array, "*batch length"]) -> Float[Array, "*batch windows channels"]:
    """The first convolution before its ReLU: one row look-up for each tap."""
    n_windows = tokens.shape[-1] - len(tables) + 1
    rows = [look_up(tables[tap], tokens[..., tap : tap + n_windows]) for tap in range(len(tables))]
    return sum(rows[1:], rows[0])


def later_layers(kernels: Array, first: Array) -> Array:
    hidden = jax.nn.relu(first)
    for kernel in kernels:
        # Products, not a convolution operator: FFT or Winograd kernels would void the rounding bound.
        n_windows = hidden.shape[-2] - len(kernel) + 1
        stacked = jnp.concatenate([hidden[..., tap : tap + n_windows, :] for tap in range(len(kernel))], axis=-1)
        hidden = jax.nn.relu(jnp.matmul(stacked, kernel.reshape(-1, kernel.shape[-1]), precision=HIGHEST))
    return hidden


def features(layers: Layers, tokens: Int[Array, "*batch length"]) -> Float[Array, "*batch windows channels"]:
    """The last layer at every whole window of `tokens`."""
    return later_layers(layers.kernels, first_layer(layers.tables, tokens))


def pool_pieces(layers: Layers, pieces: Int[Array, "pieces length"]) -> Float[Array, "pieces channels"]:
    with jax.named_scope("pool"):
        return pairwise_sum(unfused(features(layers, pieces.astype(jnp.int32))), axis=-2)


def apply_head(head: Float[Array, "classes channels"], pooled: Float[Array, "*batch channels"]) -> Array:
    return pairwise_sum(jax.lax.broadcast_to_rank(head, pooled.ndim + 1) * pooled[..., None, :], axis=-1)


def head_roundings(n_channels: int) -> int:
    """The longest chain of roundings in `apply_head`: a product, the levels of the sum and their leftovers."""
    return 2 * n_channels.bit_length()
