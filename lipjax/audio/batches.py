"""Training batches of clips: every class equally often, each clip at a new speed and place."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import jax
import numpy as np

from lipjax.audio.network import Noise
from lipjax.audio.options import AudioOptions

_BATCH_SIZE, _EPOCHS = 32, 100
_FEWEST_STEPS, _MOST_STEPS = 2000, 20_000
_SPEED, _SHIFT = 0.1, 0.06
# The share of the steps without noise, and the share by which the noise has grown to its full size.
_CLEAN_UNTIL, _FULL_FROM = 0.03, 0.3
# Linear bounds cost several times as much as intervals, so they only finish what those began.
_LINEAR_FROM = 0.65
STORED_PEAK = 2**15 - 1


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ClipBatch:
    clips: np.ndarray
    """[clips, samples]"""
    targets: np.ndarray
    weights: np.ndarray
    noise: Noise
    """As far as it has grown by this step."""
    objective: str = field(metadata={"static": True})


class ClipBatches:
    def __init__(
        self, clips: np.ndarray, targets: np.ndarray, weights: np.ndarray, noise: Noise, options: AudioOptions
    ) -> None:
        """`clips` holds one normalised clip in each row, as 16-bit integers."""
        self._clips, self._targets, self._seed = clips, targets, options.seed
        self._objective, self._noise, self._weights = options.objective, noise, weights
        self._size = options.batch_size or _BATCH_SIZE
        self._by_class, self._counts = np.argsort(targets, kind="stable"), np.bincount(targets)
        steps = math.ceil((options.epochs or _EPOCHS) * len(targets) / self._size)
        self.steps = steps if options.epochs else min(max(steps, _FEWEST_STEPS), _MOST_STEPS)

    def starting_at(self, step: int) -> Iterator[ClipBatch]:
        return map(self._batch, range(step, self.steps))

    def _batch(self, step: int) -> ClipBatch:
        rng, length = np.random.default_rng([self._seed, step]), self._clips.shape[1]
        classes = rng.choice(np.flatnonzero(self._counts), self._size)
        rows = self._by_class[(np.cumsum(self._counts) - self._counts)[classes] + rng.integers(self._counts[classes])]
        speeds, shifts = np.exp(rng.uniform(-_SPEED, _SPEED, len(rows))), rng.uniform(-_SHIFT, _SHIFT / 3, len(rows))
        clips, places = np.empty((len(rows), length), np.float32), np.arange(length, dtype=float)
        for clip, row, speed, shift in zip(clips, rows, speeds, shifts, strict=True):
            clip[:] = np.interp(speed * places + round(shift * length), places, self._clips[row], left=0, right=0)
        strength = np.interp((step + 1) / self.steps, [_CLEAN_UNTIL, _FULL_FROM], [0, 1])
        objective = (
            "mtl-ibp" if self._objective == "crown-ibp" and step < _LINEAR_FROM * self.steps else self._objective
        )
        noise = Noise(np.float32(strength) * self._noise.radius[rows], self._noise.frame_share[rows])
        return ClipBatch(clips, self._targets[rows].astype(np.int32), self._weights[rows], noise, objective)
