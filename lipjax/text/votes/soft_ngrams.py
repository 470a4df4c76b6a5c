"""The default model in floats, for training. Its scores are multiplied by a fixed scale."""

import math
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.lax import stop_gradient
from jaxtyping import Array, Float

from lipjax.runtime.primitives import look_up, unfused
from lipjax.text.hashes import table_rows
from lipjax.text.votes.contests import contest_of
from lipjax.text.votes.network import taps_of
from lipjax.text.votes.ngrams import FULL_SCORE, HALF_BAND, LARGEST_SCORE, NgramVotes
from lipjax.text.votes.word_pairs import WordPairVotes

MOST_ENTRIES = 3 * 2**22
# A score keeps learning where its bands are shut, or they would never have cause to open.
_LEAST_REACH = 0.2
# Trained votes approach their ends slowly, and stored ones are clipped.
_HARDENING = 1.3
_LEAST_PEAK, _FEWEST_LEVELS = 48, 16


class SoftTables(nnx.Module):
    family: type[NgramVotes] = NgramVotes

    def __init__(self, n_characters: int, n_classes: int, width: int, scale: float, most_entries: int) -> None:
        self.width, self.contest = width, contest_of(n_classes)
        n_channels = self.contest.n_channels
        self.scores, self.bands = (
            nnx.Param(jnp.zeros((table_rows(n_characters, min(most, most_entries // n_channels)), n_channels), "f4"))
            for most in self.family.most_rows[n_channels > 1]
        )
        self.head_start = nnx.Param(jnp.zeros(n_classes, jnp.float32))
        self.scale = nnx.Variable(jnp.float32(scale))

    @property
    def orders(self) -> tuple[int, ...]:
        """Every second length is as good as all of them, since the bands see the ones between."""
        return tuple(range(self.width, 2, -2) if self.width > 4 else range(self.width, 0, -1))[:3]

    def rows(self, pieces: Array) -> Array:
        return jnp.stack(self.family.score_rows(taps_of(pieces.T, self.width), self.orders, self.scores.shape[0]))

    def centres(self) -> Array:
        """Of the bands, from -0.5 to 0.5."""
        return self.bands[...]

    def votes(self, pieces: Array) -> Float[Array, "windows pieces channels"]:
        taps, bands = taps_of(pieces.T, self.width), self.centres()
        summed = reduce(jnp.add, unfused(look_up(self.scores[...], self.rows(pieces))))
        score = self.scale[...] * (summed - stop_gradient(self.contest.slack(summed, axis=-1)) / 2)
        strength = score * jax.lax.rsqrt(1 + score**2)
        centres = unfused(look_up(bands, jnp.stack(self.family.band_rows(taps, len(bands)))))
        room = [jnp.where(score >= 0, centre, -centre) for centre in centres]
        # The narrowest bands share the gradient evenly.
        least = stop_gradient(reduce(jnp.minimum, room))
        binding = [(side == least).astype(jnp.float32) for side in room]
        reach = 0.5 + reduce(jnp.add, map(jnp.multiply, binding, room)) / reduce(jnp.add, binding)
        leak = (strength - stop_gradient(strength)) * jax.nn.relu(_LEAST_REACH - 0.5 - least)
        return strength * reach + leak

    def classifier(self, shift: np.ndarray | float = 0) -> NgramVotes:
        """`shift` is a further lead for each class, in edits."""
        scale = float(self.scale[...])
        scores = np.asarray(self.scores[...]) * (_HARDENING * scale * FULL_SCORE)
        # Scores far from being clipped decide alike at any size, and small ones would be rounded away.
        peak = float(np.abs(scores).max()) or _LEAST_PEAK
        gain = max(_LEAST_PEAK / peak, 1)
        # Steps finer than the scores' own noise would only make the file larger.
        step = max(min(math.ceil(4 * scale), 16, peak // _FEWEST_LEVELS), 1)
        scores = step * np.rint(scores * (gain / step))
        bands = np.rint(np.asarray(self.centres()) * (2 * HALF_BAND))
        scores = np.clip(scores, -LARGEST_SCORE, LARGEST_SCORE)
        sizes = self.width, self.contest.n_classes
        network = self.family(scores.astype(np.int8), bands.astype(np.int8), *sizes, orders=self.orders)
        return network.with_bias(self.width * (gain * scale * np.asarray(self.head_start[...]) + shift))


class SoftPairs(SoftTables):
    family = WordPairVotes
