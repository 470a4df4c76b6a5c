"""The LipsLev certificate of one text: margin - k G - rounding."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lipjax.lipschitz import edit_constant, round_up, rounding_allowance
from lipjax.lipschitz.rounding import HIGHEST
from lipjax.text.alphabet import PAD
from lipjax.text.lipslev.constants import Constants
from lipjax.text.lipslev.layers import Layers, head_roundings
from lipjax.text.network import least_over_rivals

# Five levels pool a piece. Then come the join in float64, the cast back, the bias and two subtractions.
_POOLING_ROUNDINGS = 10


class PooledText(NamedTuple):
    """All that the certificate needs to know of a text."""

    logits: Float[Array, " classes"]
    pooled: Float[Array, " channels"]
    present: Bool[Array, " tokens"]
    length: Int[Array, ""]
    joins: Int[Array, ""]
    """The float32 additions that joined the text's pieces."""


def sentence_constant(constants: Constants, leader: Array, present: Bool[Array, " tokens"]) -> Array:
    """G against each rival, for any number of edits of a text that has only the `present` tokens."""
    taps = jnp.max(constants.swap[leader], axis=-1, where=present.at[PAD].set(True)[None, None], initial=0)
    return edit_constant(taps, constants.lone[leader])


def allowance(layers: Layers, constants: Constants, text: PooledText, k: Array) -> Float[Array, " classes"]:
    """The rounding error of each margin on the text, plus that on any text within k edits of it."""
    pooled, leader = text.pooled, jnp.argmax(text.logits)
    weigh = partial(jnp.matmul, jnp.abs(layers.head), precision=HIGHEST)
    n_channels = len(pooled)
    n_windows = text.length.astype(jnp.float32) + (layers.width - 1) + k
    deep_error = n_windows * constants.window_error
    # The edited text's features are at most this text's, whose true values the deep error covers, plus k R peaks.
    magnitude = round_up(weigh(pooled) + 2 * deep_error + k * layers.width * weigh(constants.peak), n_channels + 8)
    roundings = text.joins.astype(jnp.float32) + k + (head_roundings(n_channels) + _POOLING_ROUNDINGS)
    per_logit = 2 * (
        rounding_allowance(magnitude, roundings) + rounding_allowance(jnp.abs(constants.bias), 2) + deep_error
    )
    return round_up(per_logit[leader] + per_logit, 8)


def margin_bound(layers: Layers, constants: Constants, text: PooledText, k: Array) -> Float[Array, ""]:
    leader = jnp.argmax(text.logits)
    edits = k * sentence_constant(constants, leader, text.present)
    loss = round_up(edits + allowance(layers, constants, text, k), 4)
    return least_over_rivals(text.logits[leader] - text.logits - loss, leader)


def local_allowance(layers: Layers, constants: Constants, text: PooledText, k: Array) -> Float[Array, ""]:
    """`allowance`, plus the rounding in the scores of the k R windows that go and the k R that come."""
    n_channels = len(text.pooled)
    magnitude = round_up(jnp.matmul(jnp.abs(layers.head), constants.peak, precision=HIGHEST), n_channels)
    per_window = rounding_allowance(magnitude, layers.width + head_roundings(n_channels)) + constants.window_error
    windows = 2 * k * layers.width * (per_window[jnp.argmax(text.logits)] + per_window)
    return round_up(jnp.max(allowance(layers, constants, text, k) + windows), 6)
