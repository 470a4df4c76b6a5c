"""The log-mel front end as a graph, and the features that it can give for all waveforms near a clip."""

import math
from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.errors import require_range
from lipjax.lipschitz import round_up, rounding_allowance
from lipjax.verifier.bounds.regions import Ball, Region
from lipjax.verifier.graph import Builder, Graph
from lipjax.verifier.operators.activations import Log, Square
from lipjax.verifier.operators.arithmetic import scale
from lipjax.verifier.operators.convolution import Conv
from lipjax.verifier.operators.shaping import reshape
from lipjax.verifier.operators.spectrum import fourier_weight
from lipjax.verifier.operators.windows import Window

# Steps in which the slope of log(amplitude^2 + floor) is followed.
_PIECES = 8


def mel_filters(rate: int, frame: int, bands: int) -> np.ndarray:
    """[bands, bins]: triangles of height 1 on the HTK scale, from 0 to half the rate."""
    edges = 700 * np.expm1(np.linspace(0, np.log1p(rate / 2 / 700), bands + 2))
    hertz = np.fft.rfftfreq(frame, 1 / rate)
    return np.array([np.interp(hertz, edges[band : band + 3], [0, 1, 0]) for band in range(bands)])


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
    def _gains(self) -> tuple[float, float]:
        """The most length that a frame's band amplitudes have: for samples in [-1, 1], and for such a spectrum."""
        fourier, _, mel, _ = (weights.weight for weights in self._power.weights)
        shares = mel[:, :, 0].astype(float).sum(axis=0)
        matrix = np.sqrt(shares)[:, None] * fourier[:, 0]
        columns = np.linalg.norm(matrix, axis=0) + 1e-9
        gain = np.linalg.norm(matrix / columns, 2) * np.linalg.norm(columns)
        return float(gain * (1 + 1e-6)), math.sqrt(shares.sum()) * (1 + 1e-6)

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

    def region(self, clips: Array, noise: Array, gain: Array) -> Region:
        """The features of g * (clip + d), for any |d| <= noise and any g from 1 / gain to gain.

        `clips` is [samples, clips], and the others have one value for each clip. See docs/speech-proofs.md.
        """
        shape, (of_samples, of_spectrum) = (*self._power.shapes[-1], clips.shape[-1]), self._gains
        power = self._power.run(clips).reshape(shape)
        centre, amplitude = self._logarithm.run(power).reshape(shape), jnp.sqrt(power)
        noise, gain = noise.reshape(1, 1, 1, 1, -1), gain.reshape(1, 1, 1, 1, -1)

        framing, taper = self._power.nodes[0].operator, self._taper.astype(np.float32)[None, None]
        assert isinstance(framing, Conv)
        loudness = framing.linear(taper, jnp.abs(clips)[None, None] + noise[0])[None]
        many = 4 * self.frame + 1024
        spectrum_error = rounding_allowance(round_up(loudness, many), self.frame + 2)
        budget = round_up(noise * of_samples + spectrum_error * of_spectrum, many)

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
        slack = (
            log_gain * (most - least) / 2 + most * (gain * gain - 1 - log_gain) + rounding_allowance(gain * gain, many)
        )
        swing = log_gain * (most + least) / 2
        return Region.around(Ball(centre, self.unit * slack, reach(1), reach(-1), self.unit * swing))
