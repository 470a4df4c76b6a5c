"""A speech classifier, from clips to classes."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import median
from typing import Any, Self

import numpy as np
from jaxtyping import Array, ArrayLike, Float

from lipjax.audio.certificates import Threat, in_groups
from lipjax.audio.claims import batch_logits
from lipjax.audio.jobs import audio_job
from lipjax.audio.network import AudioNetwork
from lipjax.data.clips import describe, hear
from lipjax.data.labels import Classes, with_names
from lipjax.data.opening import for_testing, open_clips
from lipjax.errors import LipjaxError
from lipjax.keywords import ClassNames, Data, PathLike
from lipjax.notes import note
from lipjax.store.folder import StoredModel
from lipjax.store.jobs import Job, require_finite, require_options
from lipjax.store.model import Model

# Clips that are this much longer than a network's input are likelier to be at another rate than to need cutting.
_MOST_CUT = 1.25


class AudioModel(Model):
    """A classifier of clips, as `load`, `train` and `import_onnx` give it.

    Clips are a folder, a file, or a list of files, arrays at the model's rate and pairs of an array and its rate.

    Args:
        network: From samples to logits.
        classes: The labels and their names.
        provenance: Anything that JSON can hold.

    >>> import lipjax
    >>> model = lipjax.load("tests/stored/spectrogram")
    >>> model.sample_rate, model.logits([np.ones(800), (np.ones(1600), 16000)]).shape
    (8000, (2, 3))
    """

    input_column, shown_rows = "file", 20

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

    def _heard(self, clips: Data) -> Iterator[np.ndarray]:
        return (hear(group, self.sample_rate, self.length).samples for group in in_groups(clips))

    def encode(self, clips: Data) -> np.ndarray:
        """[clips, length]: mono samples at the model's rate."""
        return np.concatenate(list(self._heard(clips)))

    def __call__(self, samples: Float[ArrayLike, "clips length"]) -> Float[Array, "clips classes"]:
        """Logits as a pure function of encoded clips."""
        return self.network(samples)

    def logits(self, clips: Data) -> np.ndarray:
        """Scores as [clips, classes]. This is the forward pass that certificates speak of."""
        return require_finite(np.concatenate([batch_logits(self.network, part) for part in self._heard(clips)]))

    def job(self, task: str, **options: Any) -> Job:
        return audio_job(self.network, task, **options)

    def open(self, data: Any, options: Mapping[str, Any]) -> Any:
        return open_clips(data, for_testing(data, options, self.provenance.get("archive")))

    def files_beside(self, out: Path, task: str) -> dict[str, Any]:
        return {"witnesses": out.with_name(f"{out.stem}-witnesses")} if task == "attack" else {}

    def export(self, data: Data | None, out: Path, selection: Mapping[str, Any], **threat: Any) -> Path:
        from lipjax.audio.exports import export_clips

        if data is None or "epsilon" not in threat:
            raise LipjaxError("a speech model is exported with its claims; give the clips and --epsilon")
        require_options("the export of a speech model", ("epsilon", "domain", "delta", "timeout"), threat)
        timeout = threat.pop("timeout", 60)
        clips = self.open(data, {**selection, "label_column": None}).listing.clips
        return export_clips(self.network, self.classes, clips, out, Threat(**threat).fitting(self.network), timeout)

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        settings, arrays = self.network.to_stored()
        return {"architecture": "spectrogram" if self.network.front else "waveform", "settings": settings}, arrays

    @classmethod
    def from_stored(cls, stored: StoredModel, classes: Classes, window_function: Any = None) -> Self:
        _, description, arrays = stored
        return cls(AudioNetwork.from_stored(description["settings"], arrays), classes, description["provenance"])


def _rate_of(clips: Data, network: PathLike, length: int) -> int:
    described = list(map(describe, open_clips(clips, {"label_column": None}).paths))
    if len({rate for rate, _ in described}) != 1:
        raise LipjaxError("give the network's rate with --sample-rate, since the clips do not have just one")
    rate, seconds = described[0][0], median(seconds for _, seconds in described)
    if seconds * rate > _MOST_CUT * length:
        raise LipjaxError(
            f"at the clips' {rate:,} Hz the network hears only {length / rate:.2g} s of their {seconds:.2g} s; "
            "give its rate with --sample-rate"
        )
    note(f"{network}: is taken to hear {rate:,} Hz, as the clips have; --sample-rate gives another rate")
    return rate


def import_onnx(
    path: PathLike,
    sample_rate: int | None = None,
    normalise: bool = True,
    class_names: ClassNames = None,
    *,
    clips: Data = (),
) -> AudioModel:
    """Take your own speech classifier, to certify, attack or export it.

    Args:
        path: An ONNX file, from [1, samples] to [1, classes] scores.
        sample_rate: The one that it hears.
        normalise: Whether a clip is divided by its peak first.
        class_names: The name of each output.
        clips: Without `sample_rate`, files whose one rate is taken for the network's.

    Returns:
        A model whose classes are 0, 1 and so on.

    >>> import lipjax, tempfile
    >>> with tempfile.TemporaryDirectory() as out:
    ...     _ = lipjax.export(lipjax.load("tests/stored/waveform"), [np.ones(800)], out, epsilon=0.01)
    ...     import_onnx(f"{out}/network.onnx", 8000).classes
    [0, 1, 2]
    """
    from lipjax.verifier.onnx_files import read_onnx

    graph = read_onnx(Path(path))
    if max(graph.shapes[0], default=1) != graph.n_inputs:
        raise LipjaxError(f"{path}: takes an input of shape {graph.shapes[0]}, which is not one waveform")
    rate = _rate_of(clips, path, graph.n_inputs) if sample_rate is None else sample_rate
    network = AudioNetwork(graph, rate, normalises=normalise)
    return AudioModel(network, with_names(range(network.n_classes), class_names), {"imported": True})
