"""Votes as a window function. Their scores are exact."""

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.runtime.primitives import pairwise_sum, stored
from lipjax.text.votes.bound import FULL_VOTE

if TYPE_CHECKING:
    from lipjax.text.votes.network import WindowVotes


class VoteWindows(NamedTuple):
    network: "WindowVotes"

    @property
    def width(self) -> int:
        return self.network.width

    @property
    def head(self) -> np.ndarray:
        return np.eye(self.network.n_classes) / FULL_VOTE

    def features(self, tokens: Array) -> Array:
        return jnp.moveaxis(stored(self.network.votes(stored(tokens.T))), -1, 0).astype(jnp.float32)

    def sweep(self, contexts: Array, counted: Array, n_tokens: int) -> Array:
        is_centre = jnp.arange(contexts.shape[1]) == self.width - 1
        filled = contexts.T[:, :, None] + (is_centre[:, None] * jnp.arange(n_tokens)[None])[:, None].astype(jnp.int32)
        votes = stored(self.network.votes(stored(filled.reshape(len(filled), -1))))
        votes = votes.reshape(*votes.shape[:2], len(contexts), n_tokens) * counted.T[:, None, :, None].astype(
            votes.dtype
        )
        return jnp.moveaxis(stored(pairwise_sum(votes, axis=0)), 0, -1).astype(jnp.float32)

    def scores(self, features: Array) -> Array:
        return features / FULL_VOTE
