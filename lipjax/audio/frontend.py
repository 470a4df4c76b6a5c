"""The log-mel front end as a graph, and the features that it can give for all waveforms near a clip."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.data.resampling import Resampler
from lipjax.errors import require_range
from lipjax.lipschitz import round_up, rounding_allowance
from lipjax.lipschitz.accuracy import accuracy
from lipjax.verifier.bounds.regions import Ball, Region
from lipjax.verifier.graph import Builder, Graph
from lipjax.verifier.operators.activations import Log, Square
from lipjax.verifier.operators.arithmetic import scale
from lipjax.verifier.operators.convolution import Conv
from lipjax.verifier.operators.moves import reshape
from lipjax.verifier.operators.spectrum import fourier_weight
from lipjax.verifier.operators.windows import Window

# Steps in which the slope of log(amplitude^2 + floor) is followed.
_PIECES = 8
# The samples under a filter's tail barely count, yet all move a frame alike, so they must not be scaled up.
_TAIL_FLOOR = 0.01


def mel_filters(rate: int, frame: int, bands: int) -> np.ndarray:
    """[bands, bins]: triangles of height 1 on the HTK scale, from 0 to half the rate."""
    edges = 700 * np.expm1(np.linspace(0, np.log1p(rate / 2 / 700), bands + 2))
    hertz = np.fft.rfftfreq(frame, 1 / rate)
    return np.array([np.interp(hertz, edges[band : band + 3], [0, 1, 0]) for band in range(bands)])


def _longest_image(matrix: np.ndarray, floor: float) -> float:
    """An upper bound on |matrix @ d|_2 for any d within [-1, 1]. It holds for any positive floor."""
    columns = np.linalg.norm(matrix, axis=0)
    weights = np.hypot(columns, floor * columns.max())
    scaled = matrix / weights
    return float(np.sqrt(np.linalg.eigvalsh(scaled @ scaled.T)[-1]) * np.linalg.norm(weights) * (1 + 1e-6))


@dataclass(frozen=True)
class FrontEnd:
    """Features are log(power + floor), scaled so that silence is 0 and no signal within [-1, 1] passes 1."""

    rate: int
    length: int
    frame: int
    hop: int
    bands: int
    range_db: float
    """How far the floor lies below the largest possible power."""

    def __post_init__(self) -> None:
        require_range("the frame", self.frame, 8, min(self.length, 2048))
        require_range("the hop", self.hop, max(self.frame // 16, 1), self.frame)
        require_range("the number of bands", self.bands, 1, self.frame // 2)
        require_range("the range in decibels", self.range_db, 6.0, 120.0)

    @property
    def _taper(self) -> np.ndarray:
        return 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(self.frame) / self.frame)

    @cached_property
    def _power(self) -> Graph:
        builder, filters = Builder((1, 1, self.length)), mel_filters(self.rate, self.frame, self.bands)
        framing = Conv(Window.plain((self.frame,), (self.hop,)))
        squares = builder.add(Square(), builder.add(framing, builder.last, weight=fourier_weight(self._taper)))
        power = builder.add(Conv(Window.plain((1,))), squares, weight=np.tile(filters, 2)[:, :, None])
        return builder.finish(reshape(builder, power, (1, 1, *power.shape[1:])))

    @cached_property
    def _band_matrix(self) -> tuple[np.ndarray, float]:
        """The map from a frame to a vector as long as its band amplitudes, and its gain for a spectrum in [-1, 1]."""
        fourier, _, mel, _ = (weights.weight for weights in self._power.weights)
        shares = mel[:, :, 0].astype(float).sum(axis=0)
        return np.sqrt(shares)[:, None] * fourier[:, 0], math.sqrt(shares.sum()) * (1 + 1e-6)

    @cached_property
    def _gains(self) -> tuple[float, float]:
        """The most length that a frame's band amplitudes have: for samples in [-1, 1], and for such a spectrum."""
        return _longest_image(self._band_matrix[0], 1e-9), self._band_matrix[1]

    @lru_cache(16)  # noqa: B019
    def noise_share(self, resampler: Resampler) -> float:
        """How far resampled noise moves a frame's bands, against noise of the same peak that was not filtered."""
        if resampler.table.size == 1:
            return 1.0
        gain = 0.0
        for phase in np.unique(np.arange(0, self.length - self.frame + 1, self.hop) % resampler.up):
            places, weights = resampler.taps(phase + np.arange(self.frame))
            filtering = np.zeros((self.frame, np.ptp(places) + 1))
            np.put_along_axis(filtering, places - places.min(), weights, axis=1)
            gain = max(gain, _longest_image(self._band_matrix[0] @ filtering, _TAIL_FLOOR))
        return min(gain / (resampler.spread * self._gains[0]), 1.0)

    @cached_property
    def floor(self) -> float:
        # Stated by a formula, so that a stored model does not depend on how the gain is bounded.
        return float(np.float32(self.frame / 2 * (self._taper**2).sum() * 10 ** (-self.range_db / 10)))

    @property
    def unit(self) -> float:
        """The change of a feature when power + floor grows by a factor of e."""
        return float(np.float32(1 / math.log1p(10 ** (self.range_db / 10))))

    @cached_property
    def _logarithm(self) -> Graph:
        builder = Builder(self._power.shapes[-1])
        logarithm = builder.add(Log(), scale(builder, builder.last, np.ones(()), np.array(self.floor)))
        return builder.finish(scale(builder, logarithm, np.array(self.unit), -self.unit * np.log([self.floor])))

    @cached_property
    def graph(self) -> Graph:
        """From [1, 1, samples] to [1, 1, bands, frames]."""
        return self._power.then(self._logarithm)

    def _slope(self, low: Array, high: Array) -> Array:
        """The steepest that a feature is in its band's amplitude, between two amplitudes."""
        steepest = jnp.clip(math.sqrt(self.floor), jnp.maximum(low, 0), jnp.maximum(high, 0))
        return 2 * self.unit * steepest / (steepest * steepest + self.floor)

    def region(self, clips: Array, noise: Array, frame_noise: Array, gain: Array) -> Region:
        """The features of g * (clip + d), for any |d| <= noise and any g from 1 / gain to gain.

        d moves a frame's bands no further than any noise within `frame_noise` can. `clips` is [samples, clips], and
        the others have one value for each clip. See docs/speech-proofs.md.
        """
        shape, (of_samples, of_spectrum) = (*self._power.shapes[-1], clips.shape[-1]), self._gains
        power = self._power.run(clips).reshape(shape)
        centre, amplitude = self._logarithm.run(power).reshape(shape), jnp.sqrt(power)
        noise, frame_noise, gain = (part.reshape(1, 1, 1, 1, -1) for part in (noise, frame_noise, gain))

        framing, taper = self._power.nodes[0].operator, self._taper.astype(np.float32)[None, None]
        assert isinstance(framing, Conv)
        loudness = framing.linear(taper, jnp.abs(clips)[None, None] + noise[0])[None]
        many = accuracy().two_runs * (4 * self.frame + 992) + 8 * accuracy().quotient
        spectrum_error = rounding_allowance(round_up(loudness, many), accuracy().two_runs * (self.frame + 2))
        budget = round_up(frame_noise * of_samples + spectrum_error * of_spectrum, many)

        def reach(direction: int) -> Array:
            """The budget times the steepest secant from the clip's own amplitude."""
            total = steepest = jnp.zeros(shape, jnp.float32)
            for piece in range(_PIECES):
                near, far = (amplitude + direction * budget * (place / _PIECES) for place in (piece, piece + 1))
                total += self._slope(jnp.minimum(near, far), jnp.maximum(near, far))
                steepest = jnp.maximum(steepest, total / (piece + 1))
            return round_up(budget * steepest, many)

        # The gain moves all features together, each by the share that its power has of power + floor.
        quietest, loudest = (jnp.maximum(amplitude + side * budget, 0) ** 2 for side in (-1, 1))
        least, most = quietest / (quietest + self.floor), loudest / (loudest + self.floor)
        log_gain = 2 * jnp.log(gain)
        slack = log_gain * (most - least) / 2 + most * (gain * gain - 1 - log_gain)
        # Both runs take a logarithm, whose error is relative to its value.
        largest_log = abs(math.log(self.floor)) + 1 / self.unit + log_gain
        slack += rounding_allowance(gain * gain, many) + 2 * rounding_allowance(largest_log, accuracy().log)
        swing = log_gain * (most + least) / 2
        return Region.around(Ball(centre, self.unit * slack, reach(1), reach(-1), self.unit * swing))
