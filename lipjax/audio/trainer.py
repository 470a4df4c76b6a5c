"""Train on a folder of clips. They are kept on disk as the model hears them."""

import tempfile
from numbers import Real
from typing import Any

import numpy as np

from lipjax.audio.batches import STORED_PEAK, ClipBatches
from lipjax.audio.certificates import CLIPS_AT_ONCE
from lipjax.audio.jobs import audio_job
from lipjax.audio.model import AudioModel
from lipjax.audio.network import Noise
from lipjax.audio.options import AudioOptions
from lipjax.audio.training import audio_recipe, training_noise, untrained_network
from lipjax.data.clips import hear
from lipjax.data.opening import open_clips, take_data_keywords
from lipjax.errors import LipjaxError
from lipjax.notes import note
from lipjax.training.classes import classes_of
from lipjax.training.session import Session, validation_figures
from lipjax.training.split import split_validation

_MOST_VALIDATION_CLIPS = 500


def _split(splits: list[str] | None, targets: np.ndarray, options: AudioOptions) -> tuple[np.ndarray, np.ndarray]:
    """An archive's own splits, which keep speakers apart. Its test clips are never read."""
    if splits is None or "train" not in splits:
        kept, held_out = split_validation(targets, options.validation, options.seed)
    else:
        kept, held_out = (np.flatnonzero(np.array(splits) == name) for name in ("train", "validation"))
    return kept, np.sort(np.random.default_rng(0).permutation(held_out)[:_MOST_VALIDATION_CLIPS])


def train_model(session: Session, inputs: Any, labels: Any, options: dict[str, Any]) -> AudioModel:
    if not isinstance(options.get("validation", 0), Real):
        raise LipjaxError("for clips, validation must be the share that is held out, such as 0.05")
    source = open_clips(inputs, {"label_column": "label"} | take_data_keywords(options), "train", labels)
    settings, (clips, _, splits, _) = AudioOptions.checked(options, "clips"), source.listing
    classes, targets = classes_of((rows.labels for rows in source.batches()), source, session.class_names)
    if classes.is_multi_label:
        raise LipjaxError("a clip has one label; several are for texts")
    weights = session.weights(targets, classes)
    kept, held_out = (rows[weights[rows] > 0] for rows in _split(splits, targets, settings))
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
        samples = np.memmap(file, np.int16, "r", shape=(len(kept), network.length))
        noise = Noise(*map(np.concatenate, zip(*noises, strict=True)))
        recipe = audio_recipe(network, ClipBatches(samples, targets[kept], weights[kept], noise, settings), settings)
        session.begin(settings, samples.data, targets[kept].data, weights[kept].data, noise.radius.data)
        network = session.fit(recipe)

    provenance = session.provenance(recipe, settings, len(kept)) | {"cut": cut}
    if cut:
        note(f"{cut:,} clips were cut to {network.length / network.rate:g} s; --seconds sets the length")
    if splits:
        provenance["archive"] = {"words": source.selection.words, "unknown": source.selection.unknown}
    if len(held_out):
        job = audio_job(network, "certify", method="crown", epsilon=settings.epsilon, domain=settings.domain)
        result = job.result([clips[row] for row in held_out])
        outcomes = targets[held_out], result.prediction, result.verdict == "certified"
        provenance["validation"] = validation_figures("crown", job.budgets, len(classes.labels), *outcomes)
    return AudioModel(network, classes, provenance)
