"""Votes as a window function. Their scores are exact."""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.runtime.primitives import pairwise_sum, stored
from lipjax.text.local import Limits, Locality


class Voter(Protocol):
    """A network whose voters are its windows."""

    @property
    def width(self) -> int: ...

    @property
    def n_classes(self) -> int: ...

    @property
    def n_channels(self) -> int: ...

    @property
    def per_edit(self) -> int: ...

    def votes(self, tokens: Array) -> Array: ...

    def linear_scores(self, totals: Any, leader: Any) -> Any:
        """The standings, in votes, that these sums of `votes` give."""


class VoteWindows(NamedTuple):
    network: Voter
    leader: np.int32

    def seen_from(self, leader: int) -> "VoteWindows":
        return self._replace(leader=np.int32(leader))

    @property
    def width(self) -> int:
        return self.network.width

    @property
    def head(self) -> np.ndarray:
        return self.network.linear_scores(np.eye(self.network.n_channels), self.leader).T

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
        return self.network.linear_scores(features, self.leader)


def locality_of(network: Voter, n_tokens: int) -> Locality:
    rivals = 1 - np.eye(network.n_classes)
    return Locality(
        VoteWindows(network, np.int32(0)), Limits(network.per_edit * rivals, 0 * rivals, blind_window=-1.0), n_tokens
    )
