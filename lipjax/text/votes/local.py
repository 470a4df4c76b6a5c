"""Votes as a window function. Their scores are exact."""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.runtime.primitives import pairwise_sum, unfused
from lipjax.text.local import Limits, Locality
from lipjax.text.votes.contests import Contest


class Voter(Protocol):
    """A network whose voters are its windows."""

    @property
    def width(self) -> int: ...

    @property
    def n_classes(self) -> int: ...

    @property
    def contest(self) -> Contest: ...

    @property
    def once(self) -> bool: ...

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

    def hostile(self) -> "VoteWindows":
        return HostileWindows(*self)

    def _votes(self, tokens: Array) -> Array:
        return self.network.votes(tokens)

    @property
    def width(self) -> int:
        return self.network.width

    @property
    def head(self) -> np.ndarray:
        return self.network.linear_scores(np.eye(self.network.contest.n_channels), self.leader).T

    def features(self, tokens: Array) -> Array:
        return jnp.moveaxis(unfused(self._votes(unfused(tokens.T))), -1, 0).astype(jnp.float32)

    def sweep(self, contexts: Array, counted: Array, n_tokens: int) -> Array:
        is_centre = jnp.arange(contexts.shape[1]) == self.width - 1
        filled = contexts.T[:, :, None] + (is_centre[:, None] * jnp.arange(n_tokens)[None])[:, None].astype(jnp.int32)
        votes = unfused(self._votes(unfused(filled.reshape(len(filled), -1))))
        votes = votes.reshape(*votes.shape[:2], len(contexts), n_tokens) * counted.T[:, None, :, None].astype(
            votes.dtype
        )
        return jnp.moveaxis(unfused(pairwise_sum(votes, axis=0)), 0, -1).astype(jnp.float32)

    def scores(self, features: Array) -> Array:
        return self.network.linear_scores(features, self.leader)


class HostileWindows(VoteWindows):
    def _votes(self, tokens: Array) -> Array:
        return self.network.contest.hostile(unfused(self.network.votes(tokens)), self.leader)


def locality_of(network: Voter, typeable: range) -> Locality:
    rivals = 1 - np.eye(network.n_classes)
    limits = Limits(network.per_edit * rivals, 0 * rivals, blind_window=-1.0)
    return Locality(VoteWindows(network, np.int32(0)), limits, typeable, network.once)
