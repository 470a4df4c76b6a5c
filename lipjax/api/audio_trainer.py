"""Train on a folder of clips. They are kept on disk as the model hears them."""

import tempfile
from typing import TYPE_CHECKING, Any

import numpy as np

from lipjax.api.audio_certificates import certify_clips
from lipjax.api.audio_model import CLIPS_AT_ONCE, AudioModel
from lipjax.api.result import joined
from lipjax.audio.batches import STORED_PEAK
from lipjax.audio.network import Noise
from lipjax.audio.options import AudioOptions
from lipjax.audio.training import audio_recipe, training_noise, untrained_network
from lipjax.data.clips import hear
from lipjax.data.sources import ClipFolder
from lipjax.errors import LipjaxError
from lipjax.reporting.tally import Tally
from lipjax.training.split import split_validation

if TYPE_CHECKING:
    from lipjax.api.trainer import Run

_MOST_VALIDATION_CLIPS = 500


def _split(splits: list[str] | None, targets: np.ndarray, options: AudioOptions) -> tuple[np.ndarray, np.ndarray]:
    """An archive's own splits, which keep speakers apart. Its test clips are never read."""
    if splits is None or "train" not in splits:
        kept, held_out = split_validation(targets, options.validation, options.seed)
    else:
        kept, held_out = (np.flatnonzero(np.array(splits) == name) for name in ("train", "validation"))
    return kept, np.sort(np.random.default_rng(0).permutation(held_out)[:_MOST_VALIDATION_CLIPS])


def train_on_clips(run: "Run", source: ClipFolder, options: dict[str, Any]) -> AudioModel:
    settings, (clips, _, splits, _) = AudioOptions.checked(options, "clips"), source.listing
    classes, targets = run.classes((rows.labels for rows in source.batches()), source)
    kept, held_out = _split(splits, targets, settings)
    if missing := set(range(len(classes.labels))) - set(targets[kept].tolist()):
        raise LipjaxError(f"the class {classes.labels[min(missing)]!r} has no clip in the training split")
    network = untrained_network(len(classes.labels), settings)
    with tempfile.TemporaryFile() as file:
        cut, noises = 0, []
        for rows in np.split(kept, range(CLIPS_AT_ONCE, len(kept), CLIPS_AT_ONCE)):
            heard = hear([clips[row] for row in rows], network.rate, network.length)
            noises.append(training_noise(network, heard, settings))
            peaks = np.abs(heard.samples).max(axis=1, keepdims=True)
            file.write(np.rint(heard.samples / (peaks + (peaks == 0)) * STORED_PEAK).astype(np.int16).data)
            cut += int(heard.cut.sum())
        file.flush()
        stored = np.memmap(file, np.int16, "r", shape=(len(kept), network.length))
        noise = Noise(*map(np.concatenate, zip(*noises, strict=True)))
        recipe = audio_recipe(network, stored, targets[kept], noise, settings)
        run.begin(settings, stored.data, targets[kept].data, noise.radius.data)
        network = run.fit(recipe)

    provenance = run.provenance(recipe, settings, len(kept)) | {"cut": cut}
    if splits:
        provenance["archive"] = {"words": source.selection.words, "unknown": source.selection.unknown}
    if len(held_out):
        model, tally = AudioModel(network, classes), Tally(1, len(classes.labels))
        checked = [clips[row] for row in held_out]
        result = joined(certify_clips(model, checked, "crown", epsilon=settings.epsilon, domain=settings.domain))
        tally.add(result.prediction, targets[held_out], 1 * (result.verdict == "certified"))
        provenance["validation"] = tally.figures()
    return AudioModel(network, classes, provenance)
