"""A speech classifier, from clips to classes."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Array, ArrayLike, Float

from lipjax.api.inputs import as_list
from lipjax.api.model import ClassNames, Model, require_finite, with_names
from lipjax.audio.claims import batch_logits
from lipjax.audio.network import AudioNetwork
from lipjax.data.clip_folders import Selection, list_clips
from lipjax.data.clips import Clip, Heard, as_clip, hear
from lipjax.data.labels import Classes
from lipjax.errors import LipjaxError

Clips = str | os.PathLike[str] | Iterable[Any]
"""A folder or a file, or a list of files, of arrays at the model's rate and of pairs of an array and its rate."""

CLIPS_AT_ONCE = 1024


def as_clips(clips: Clips) -> list[Clip]:
    if isinstance(clips, str | os.PathLike):
        return list_clips(Path(clips), Selection()).clips
    items = list(clips) if getattr(clips, "ndim", 0) > 1 else as_list(clips, "clips")
    return [as_clip(item, index) for index, item in enumerate(items)]


class AudioModel(Model):
    def __init__(self, network: AudioNetwork, classes: Classes, provenance: Mapping[str, Any] | None = None) -> None:
        super().__init__(network.n_classes, classes, provenance)
        self.network = network

    @property
    def sample_rate(self) -> int:
        return self.network.rate

    @property
    def length(self) -> int:
        """The samples that the model hears. A clip is padded with silence or cut to it."""
        return self.network.length

    def hear(self, clips: Clips) -> Heard:
        return hear(as_clips(clips), self.sample_rate, self.length)

    def encode(self, clips: Clips) -> np.ndarray:
        """[clips, length]: mono samples at the model's rate."""
        return self.hear(clips).samples

    def __call__(self, samples: Float[ArrayLike, "clips length"]) -> Float[Array, "clips classes"]:
        """Logits as a pure function of encoded clips."""
        return self.network(samples)

    def logits_of(self, heard: Heard) -> np.ndarray:
        return require_finite(batch_logits(self.network, heard.samples))

    def logits(self, clips: Clips) -> np.ndarray:
        """Scores as [clips, classes]. This is the forward pass that certificates speak of."""
        listed = as_clips(clips)
        starts = range(0, max(len(listed), 1), CLIPS_AT_ONCE)
        return np.concatenate([self.logits_of(self.hear(listed[start : start + CLIPS_AT_ONCE])) for start in starts])

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        settings, arrays = self.network.to_stored()
        return {"architecture": "spectrogram" if self.network.front else "waveform", "settings": settings}, arrays

    @classmethod
    def from_stored(cls, description: Mapping[str, Any], arrays: Mapping[str, np.ndarray], classes: Classes) -> Self:
        return cls(AudioNetwork.from_stored(description["settings"], arrays), classes, description["provenance"])


def import_onnx(
    path: str | os.PathLike[str], sample_rate: int, normalise: bool = True, class_names: ClassNames = None
) -> AudioModel:
    """Your own classifier, from one waveform to one score for each class. `normalise` divides a clip by its peak."""
    from lipjax.verifier.onnx_files import read_onnx

    graph = read_onnx(Path(path))
    if max(graph.shapes[0], default=1) != graph.n_inputs:
        raise LipjaxError(f"{path}: takes an input of shape {graph.shapes[0]}, which is not one waveform")
    network = AudioNetwork(graph, sample_rate, normalises=normalise)
    return AudioModel(network, with_names(range(network.n_classes), class_names), {"imported": True})
