"""Change a clip's rate with a filter whose taps are known, so that a proof can follow noise through it."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

MAX_RATE = 768_000
# A longer filter aliases less, but lets noise move a sample further.
_ZERO_CROSSINGS, _KAISER, _CUTOFF = 8, 6.0, 0.96


@dataclass(frozen=True, eq=False)
class Resampler:
    """Output j weighs the inputs from j * down // up - before on, by row j % up of the table."""

    up: int
    down: int
    before: int
    table: np.ndarray

    @property
    def spread(self) -> float:
        """The most that an output moves when each input moves by up to 1."""
        return float(np.abs(self.table).sum(axis=1).max())

    def n_inputs(self, n_outputs: int) -> int:
        """How many inputs reach the first outputs."""
        return (n_outputs - 1) * self.down // self.up - self.before + self.table.shape[1]

    def taps(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The places that each output reads, and their weights. A negative place holds silence."""
        first = outputs * self.down // self.up - self.before
        return first[:, None] + np.arange(self.table.shape[1]), self.table[outputs % self.up]

    def __call__(self, samples: np.ndarray, n_outputs: int) -> np.ndarray:
        """Silence surrounds the samples, of which there are at most `n_inputs`."""
        padded, outputs = np.zeros(self.before + self.n_inputs(n_outputs)), np.empty(n_outputs)
        padded[self.before :][: len(samples)] = samples
        if self.table.size == 1:
            return padded
        windows = sliding_window_view(padded, self.table.shape[1])
        for phase, weights in enumerate(self.table[:n_outputs]):
            own = outputs[phase :: self.up]
            np.einsum("wt,t->w", windows[phase * self.down // self.up :: self.down][: len(own)], weights, out=own)
        return outputs


@lru_cache(16)
def resampler(source_rate: int, target_rate: int) -> Resampler:
    """A sinc under a Kaiser window."""
    up, down = (rate // math.gcd(source_rate, target_rate) for rate in (target_rate, source_rate))
    if up == down:
        return Resampler(1, 1, 0, np.ones((1, 1)))
    cutoff = _CUTOFF * min(up / down, 1)
    half = math.ceil(_ZERO_CROSSINGS / cutoff)
    crossings = cutoff * (np.arange(1 - half, half + 1) - (np.arange(up) * down % up / up)[:, None])
    inside = np.maximum(1 - (crossings / _ZERO_CROSSINGS) ** 2, 0)
    table = np.sinc(crossings) * np.i0(_KAISER * np.sqrt(inside)) * (inside > 0)
    return Resampler(up, down, half - 1, table / table.sum(axis=1, keepdims=True))
