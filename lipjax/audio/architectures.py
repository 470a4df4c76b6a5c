"""The two speech networks, with random weights. They are shallow, since every layer loosens the bounds."""

import math

import numpy as np

from lipjax.audio.frontend import FrontEnd
from lipjax.audio.network import AudioNetwork
from lipjax.verifier.geometry import Shape
from lipjax.verifier.graph import Builder, Graph
from lipjax.verifier.operators.activations import Relu
from lipjax.verifier.operators.arithmetic import scale
from lipjax.verifier.operators.convolution import Conv
from lipjax.verifier.operators.dense import Dense
from lipjax.verifier.operators.moves import reshape
from lipjax.verifier.operators.pooling import AveragePool
from lipjax.verifier.operators.windows import Window

RATE = 8000
_FRAME, _HOP, _BANDS = 256, 176, 24
_FEATURE_RANGE_DB, _WIDEST_RANGE_DB = 60.0, 80.0
# The floor's amplitude in units of the noise. Below it the logarithm is flat, so noise cannot swing a quiet band.
_FLOOR_OVER_NOISE = 2.5
_FILTER_TAPS, _FILTER_HOP = 64, 16


class _Stack:
    """Layers one after another."""

    def __init__(self, shape: Shape, seed: int) -> None:
        self._builder, self._rng = Builder(shape), np.random.default_rng(seed)

    def _random(self, *shape: int) -> np.ndarray:
        return self._rng.normal(size=shape) / math.sqrt(math.prod(shape[1:]))

    def convolve(self, channels: int, window: Window, weight: np.ndarray | None = None, gain: float = 1) -> None:
        builder = self._builder
        weight = self._random(channels, builder.last.shape[1], *window.kernel) if weight is None else weight
        bias = np.zeros((1, channels, *[1] * len(window.kernel)))
        builder.add(Relu(), builder.add(Conv(window), builder.last, weight=gain * weight, bias=bias))

    def average(self, kernel: Shape) -> None:
        self._builder.add(AveragePool(Window.plain(kernel, kernel)), self._builder.last)

    def rescale(self, factor: float, offset: float) -> None:
        scale(self._builder, self._builder.last, np.array(factor), np.array(offset))

    def classify(self, n_classes: int) -> Graph:
        """Average over time, so that a word counts wherever it lies, then one dense layer."""
        builder = self._builder
        self.average(builder.last.shape[2:])
        reshape(builder, builder.last, (1, -1))
        weight = self._random(n_classes, builder.last.shape[1])
        return builder.finish(builder.add(Dense(), builder.last, weight=weight, bias=np.zeros((1, n_classes))))


def range_for(epsilon: float) -> float:
    """The front end's range in decibels that suits this much noise on the waveform."""
    return float(np.clip(-20 * math.log10(_FLOOR_OVER_NOISE * epsilon + 1e-9), 10, _WIDEST_RANGE_DB))


def spectrogram_network(length: int, range_db: float | None, channels: int, n_classes: int, seed: int) -> AudioNetwork:
    """Without a range, it is made for boxes on its features."""
    front = FrontEnd(RATE, length, _FRAME, _HOP, _BANDS, range_db or _FEATURE_RANGE_DB)
    stack = _Stack(front.graph.shapes[-1], seed)
    if range_db is None:
        stack.rescale(3, -1)  # Over a wide range the features lie far from 0, which slows learning.
    # A kernel as tall as the spectrum meets a frame's whole budget once, and not once for each band.
    stack.convolve(channels, Window.plain((_BANDS, 5), (1, 2), (0, 2)), gain=3 if range_db else 1)
    stack.convolve(2 * channels, Window.plain((1, 7), (1, 2), (0, 3)))
    return AudioNetwork(stack.classify(n_classes), RATE, front)


def waveform_network(length: int, channels: int, n_classes: int, seed: int) -> AudioNetwork:
    stack, n_filters = _Stack((1, 1, length), seed), max(channels // 3, 1)
    # It starts as a filter bank, which small data sets do not teach.
    hertz = 700 * np.expm1(np.linspace(np.log1p(150 / 700), np.log1p(3700 / 700), n_filters))
    filters = np.cos(2 * np.pi * np.outer(hertz, np.arange(_FILTER_TAPS)) / RATE) * np.hanning(_FILTER_TAPS)
    stack.convolve(n_filters, Window.plain((_FILTER_TAPS,), (_FILTER_HOP,), (24,)), filters[:, None] / 2)
    stack.average((10,))
    stack.convolve(channels, Window.plain((5,), (2,), (2,)))
    stack.convolve(2 * channels, Window.plain((7,), (2,), (3,)))
    return AudioNetwork(stack.classify(n_classes), RATE)
