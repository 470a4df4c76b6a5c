"""What is to be proved of some clips: within a box around each, its class stays, or its outputs stay close."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Array

from lipjax.audio.network import AudioNetwork, Noise
from lipjax.data.clips import Clip, Heard, hear, read_clip
from lipjax.data.resampling import resampler
from lipjax.runtime.schedule import map_rows, map_threads
from lipjax.verifier.graph import Graph
from lipjax.verifier.properties import round_to_float32

# More than the attack takes at once, which calls this from the threads themselves.
_CLIPS_FOR_A_THREAD = 512
# What mixing and resampling in float64 can lose, as a share of the peak.
_FLOAT64_LOSS = 2.0**-36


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


def heard_noise(network: AudioNetwork, heard: Heard, radii: np.ndarray) -> Noise:
    """What the network gets of noise on each clip's own samples, after mixing, resampling and normalising."""
    filters = [resampler(rate, network.rate) for rate in heard.rate.tolist()]
    spreads = {one: one.spread for one in set(filters)}
    shares = {one: network.front.noise_share(one) if network.front else 1 for one in spreads}
    # A sample that is stored in float64 may move when it is rounded.
    moves = (radii + _FLOAT64_LOSS * heard.peak) * [spreads[one] for one in filters] + (heard.peak > 0) * 2.0**-148
    # That rounding is not filtered, and counts only in a clip that is all but subnormal.
    frame_shares = np.where(moves < 2.0**-120, 1, [shares[one] for one in filters])
    if network.normalises:
        moves = np.minimum(moves / np.maximum(np.abs(heard.samples).max(axis=1).astype(float), 1e-60), 4)
    return Noise(round_to_float32(moves, 1), round_to_float32(frame_shares.astype(float), 1))


@dataclass(frozen=True)
class Claims:
    """Clip i's claim holds where every row of `matrix(i) @ outputs + offset(i)` is positive."""

    network: AudioNetwork
    clips: Sequence[Clip]
    heard: Heard
    logits: np.ndarray
    epsilon: np.ndarray
    """One for each clip."""
    domain: str
    delta: float | None

    @cached_property
    def centres(self) -> np.ndarray:
        """What `AudioNetwork.region` takes: the normalised clips, or their features."""
        normalised = self.network.normalised(self.heard.samples)
        if self.domain == "waveform":
            return normalised
        return map_rows(_features, self.network, normalised, row_values=self.network.length)

    @cached_property
    def radii(self) -> np.ndarray:
        """Of the boxes: on the clips as they were given, or on their features."""
        return self.epsilon * (self.heard.peak if self.domain == "waveform" else 1)

    @cached_property
    def noise(self) -> Noise:
        if self.domain == "waveform":
            return heard_noise(self.network, self.heard, self.radii)
        return Noise(round_to_float32(self.radii, 1), np.ones(len(self.radii), np.float32))

    def original(self, row: int) -> np.ndarray:
        """The middle of a box, as [values, channels]. A clip goes on in silence as far as the model hears."""
        if self.domain == "features":
            return self.centres[row, :, None].astype(float)
        samples, rate, *_ = read_clip(self.clips[row], self.network.rate, self.network.length)
        reach = resampler(rate, self.network.rate).n_inputs(self.network.length)
        return np.pad(samples, ((0, reach - len(samples)), (0, 0)))

    def inner_box(self, row: int, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A float32 box that lies inside the true one, however the clip and epsilon times its peak were rounded."""
        radii = np.maximum(self.radii[row] * (1 - 1e-6) - np.abs(centre) * 2.0**-23, 0)
        return round_to_float32(centre - radii, 1), round_to_float32(centre + radii, -1)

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

    def is_broken(self, row: int, logits: np.ndarray) -> bool:
        if not np.isfinite(logits).all():
            return False
        if self.delta is None:
            return logits.argmax() != self.logits[row].argmax()
        return np.abs(logits - self.logits[row]).max() > self.delta

    def witness_near(self, row: int, point: np.ndarray) -> np.ndarray | None:
        """The point of the box whose channels have this mean, if the ordinary forward pass breaks the claim there."""
        network, original = self.network, self.original(row)
        moved = original + (point - original.mean(axis=1))[:, None]
        moved = np.clip(moved.astype(np.float32), *self.inner_box(row, original))
        if self.domain == "features":
            logits = map_rows(Graph.__call__, network.body, moved.T, row_values=network.length)
            return moved.reshape(network.body.shapes[0][2:]) if self.is_broken(row, logits[0]) else None
        # It has its clip's own length, unless it needs noise on the silence after it too.
        own_length = self.heard.own_length[row]
        moved = moved if moved[own_length:].any() else moved[:own_length]
        heard = hear([Clip(moved, "a witness", int(self.heard.rate[row]))], network.rate, network.length)
        if not self.is_broken(row, batch_logits(network, heard.samples)[0]):
            return None
        return moved if moved.shape[1] > 1 else moved[:, 0]
