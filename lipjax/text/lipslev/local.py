"""LipsLev as a window function."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.lipschitz import edit_constant, round_up
from lipjax.runtime.primitives import pairwise_sum, unfused
from lipjax.text.alphabet import PAD
from lipjax.text.lipslev.constants import Constants
from lipjax.text.lipslev.layers import Layers, apply_head, features, first_layer
from lipjax.text.local import Limits


class LipsLevWindows(NamedTuple):
    layers: Layers

    @property
    def width(self) -> int:
        return self.layers.width

    @property
    def head(self) -> Array:
        return self.layers.head

    def seen_from(self, leader: int) -> "LipsLevWindows":
        return self

    def hostile(self) -> "LipsLevWindows":
        raise NotImplementedError("LipsLev counts every occurrence of a window")

    def features(self, tokens: Array) -> Array:
        return unfused(features(self.layers, tokens))

    def sweep(self, contexts: Array, counted: Array, n_tokens: int) -> Array:
        tables, width = self.layers.tables, self.width
        if len(self.layers.kernels):
            filled = jnp.repeat(contexts[:, None], n_tokens, axis=1)
            filled = filled.at[:, :, width - 1].set(jnp.arange(n_tokens, dtype=contexts.dtype)[None])
            return pairwise_sum(jnp.where(counted[:, None, :, None], features(self.layers, filled), 0), axis=2)
        # With one layer a new token only adds its row to each window. ReLU silences the windows not counted.
        rest = unfused(jnp.where(counted[..., None], first_layer(tables, contexts), -jnp.inf))
        terms = [jax.nn.relu(rest[:, window, None] + tables[None, width - 1 - window]) for window in range(width)]
        return unfused(sum(terms[1:], terms[0]))

    def scores(self, features: Array) -> Array:
        return apply_head(self.head, features)


@jax.jit
def _limits(constants: Constants) -> tuple[Array, Array]:
    per_unknown = round_up(constants.swap[..., PAD].sum(axis=-1), constants.swap.shape[2])
    return edit_constant(constants.swap.max(axis=-1), constants.lone), per_unknown


def limits(constants: Constants) -> Limits:
    per_edit, per_unknown = (np.asarray(x, float) for x in _limits(constants))
    return Limits(per_edit, per_unknown, blind_window=None)
