"""Read clips as a model hears them: one channel, at its rate, padded or cut to its length."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lipjax.errors import LipjaxError

AUDIO_SUFFIXES = (".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff")
MAX_CLIP_SECONDS = 3600
_BLOCK_VALUES = 2**20


class Clip(NamedTuple):
    """A file, or samples or a function that fetches them."""

    source: Path | np.ndarray | Callable[[], np.ndarray]
    name: str
    rate: int | None = None
    """Of the samples. None means the model's."""
    second: int | None = None
    """Only this second of the file."""


class Heard(NamedTuple):
    samples: np.ndarray
    """[clips, the model's length]"""
    peak: np.ndarray
    """Of each whole clip, before it was cut."""
    length: np.ndarray
    """Of each whole clip, in samples at the model's rate."""

    @property
    def cut(self) -> np.ndarray:
        return self.length > self.samples.shape[1]


def as_clip(item: Any, index: int, rate: int | None = None) -> Clip:
    if isinstance(item, Clip):
        return item
    if isinstance(item, str | os.PathLike):
        return Clip(Path(item), os.fspath(item))
    samples = np.asarray(item)
    if samples.ndim not in (1, 2) or samples.dtype.kind not in "fi" or 0 in samples.shape[1:]:
        raise LipjaxError(f"clips[{index}] must be a path, or numbers as [samples] or [samples, channels]")
    if samples.ndim == 2 and samples.shape[1] > max(len(samples), 8):
        raise LipjaxError(f"clips[{index}] has more channels than samples; transpose it")
    return Clip(samples, f"clips[{index}]", rate)


def describe(path: Path) -> tuple[int, float]:
    """A file's sample rate and duration."""
    import soundfile

    try:
        with path.open("rb") as file:
            about = soundfile.info(file)
    except (soundfile.SoundFileError, OSError) as error:
        raise _unreadable(path, error) from error
    return about.samplerate, about.duration


def _unreadable(path: Path, error: Exception) -> LipjaxError:
    cause = getattr(error, "error_string", None) or getattr(error, "strerror", None) or error
    return LipjaxError(f"{path}: cannot be read as audio ({cause}); mend or remove it")


def _blocks(clip: Clip, rate: int) -> Iterator[tuple[np.ndarray, int]]:
    """Mono stretches of the clip, each with its rate."""
    import soundfile

    if not isinstance(clip.source, Path):
        samples = clip.source() if callable(clip.source) else clip.source
        full_scale = -float(np.iinfo(samples.dtype).min) if samples.dtype.kind == "i" else 1
        mono = (samples if samples.ndim == 2 else samples[:, None]).mean(axis=1, dtype=float)
        yield mono / full_scale, clip.rate or rate
        return
    try:
        with clip.source.open("rb") as stream, soundfile.SoundFile(stream) as file:
            if clip.second is not None:
                file.seek(clip.second * file.samplerate)
                yield file.read(file.samplerate, always_2d=True).mean(axis=1), file.samplerate
                return
            if file.frames > MAX_CLIP_SECONDS * file.samplerate:
                raise LipjaxError(f"{clip.source}: is longer than the limit of {MAX_CLIP_SECONDS:,} seconds; split it")
            step = min(_BLOCK_VALUES // file.channels, 60 * file.samplerate)
            while len(block := file.read(step, always_2d=True)):
                yield block.mean(axis=1), file.samplerate
    except (soundfile.SoundFileError, OSError) as error:
        raise _unreadable(clip.source, error) from error


def _at_rate(clip: Clip, rate: int) -> Iterator[np.ndarray]:
    import soxr

    resampler = None
    for block, own_rate in _blocks(clip, rate):
        if not (np.abs(block) < 1e30).all():
            raise LipjaxError(f"{clip.name}: holds NaN, infinity or a sample past 1e30; mend or remove it")
        if own_rate != rate:
            resampler = resampler or soxr.ResampleStream(own_rate, rate, 1, "float64")
        yield resampler.resample_chunk(block) if resampler else block
    if resampler:
        yield resampler.resample_chunk(np.zeros(0), last=True)


def hear(clips: Sequence[Clip], rate: int, length: int) -> Heard:
    heard = Heard(np.zeros((len(clips), length), np.float32), np.zeros(len(clips)), np.zeros(len(clips), int))
    for row, clip in enumerate(clips):
        for block in _at_rate(clip, rate):
            room = heard.samples[row, heard.length[row] :][: len(block)]
            room[:] = block[: len(room)]
            heard.peak[row] = max(heard.peak[row], np.abs(block).max(initial=0))
            heard.length[row] += len(block)
    return heard


def write_float_wav(file: Any, samples: np.ndarray, rate: int) -> None:
    from scipy.io import wavfile  # libsndfile would stamp the time into a float file.

    wavfile.write(file, rate, samples.astype(np.float32))
