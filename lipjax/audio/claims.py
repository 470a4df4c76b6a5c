"""What is to be proved of some clips: within a box around each, its class stays, or its outputs stay close."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Array

from lipjax.audio.network import AudioNetwork
from lipjax.data.clips import Heard
from lipjax.runtime.schedule import map_rows, map_threads
from lipjax.verifier.graph import Graph
from lipjax.verifier.properties import round_to_float32

# More than the attack takes at once, which calls this from the threads themselves.
_CLIPS_FOR_A_THREAD = 512


def batch_logits(network: AudioNetwork, clips: np.ndarray) -> np.ndarray:
    """The forward pass that defines the classifier."""

    def of_slice(part: np.ndarray) -> np.ndarray:
        return map_rows(_logits, network, network.normalised(part), row_values=network.length)

    return np.concatenate(
        map_threads(of_slice, np.split(clips, range(_CLIPS_FOR_A_THREAD, len(clips), _CLIPS_FOR_A_THREAD)))
    ).astype(float)


def _logits(network: AudioNetwork, clips: Array) -> Array:
    return network.graph(clips)


def _features(network: AudioNetwork, clips: Array) -> Array:
    return network.features(clips.T).reshape(-1, len(clips)).T


@dataclass(frozen=True)
class Claims:
    """Clip i's claim holds where every row of `matrix(i) @ outputs + offset(i)` is positive."""

    network: AudioNetwork
    heard: Heard
    logits: np.ndarray
    epsilon: np.ndarray
    """One for each clip."""
    domain: str
    delta: float | None

    @cached_property
    def normalised(self) -> np.ndarray:
        return self.network.normalised(self.heard.samples)

    @cached_property
    def centres(self) -> np.ndarray:
        """The middle of each box: a clip as it was heard, or its features."""
        if self.domain == "waveform":
            return self.heard.samples
        return map_rows(_features, self.network, self.normalised, row_values=self.network.length)

    @cached_property
    def radii(self) -> np.ndarray:
        return self.epsilon * (self.heard.peak if self.domain == "waveform" else 1)

    @cached_property
    def normalised_radii(self) -> np.ndarray:
        """What `AudioNetwork.region` takes. A sample that is stored in float64 may move when it is rounded."""
        if self.domain == "features":
            return round_to_float32(self.radii, 1)
        radii = self.radii + (self.heard.peak > 0) * 2.0**-148
        if self.network.normalises:
            radii = np.minimum(radii / np.maximum(np.abs(self.heard.samples).max(axis=1).astype(float), 1e-60), 4)
        return round_to_float32(radii, 1)

    def inner_box(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Float32 boxes that lie inside the true ones, however the clip and epsilon times its peak were rounded."""
        centres = self.centres[rows].astype(float)
        radii = np.maximum(self.radii[rows, None] * (1 - 1e-6) - np.abs(centres) * 2.0**-23, 0)
        return round_to_float32(centres - radii, 1), round_to_float32(centres + radii, -1)

    def matrix(self, row: int) -> np.ndarray:
        identity, leader = np.eye(self.network.n_classes, dtype=np.float32), self.logits[row].argmax()
        return (
            np.delete(identity[leader] - identity, leader, axis=0)
            if self.delta is None
            else np.vstack([identity, -identity])
        )

    def offset(self, row: int) -> np.ndarray:
        if self.delta is None:
            return np.zeros(self.network.n_classes - 1, np.float32)
        return round_to_float32(self.delta - self.matrix(row) @ self.logits[row], -1)

    def broken_by(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Whether the ordinary forward pass breaks each row's claim at its point."""
        if self.domain == "waveform":
            logits = batch_logits(self.network, points)
        else:
            logits = map_rows(Graph.__call__, self.network.body, points, row_values=self.network.length)
        if self.delta is None:
            broken = logits.argmax(axis=1) != self.logits[rows].argmax(axis=1)
        else:
            broken = np.abs(logits - self.logits[rows]).max(axis=1) > self.delta
        return broken & np.isfinite(logits).all(axis=1)
