"""Read clips as a model hears them: one channel, at its rate, padded or cut to its length."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lipjax.data.resampling import MAX_RATE, resampler
from lipjax.errors import LipjaxError, require_range

AUDIO_SUFFIXES = (".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff")
MAX_CLIP_SECONDS = 3600
_BLOCK_VALUES = 2**20
# libsndfile gives the largest integer for a file that was written to a pipe.
_UNKNOWN_FRAMES = 2**62


class Clip(NamedTuple):
    """A file, or samples or a function that fetches them."""

    source: Path | np.ndarray | Callable[[], np.ndarray]
    name: str
    rate: int | None = None
    """Of the samples. None means the model's."""
    second: int | None = None
    """Only this second of the file."""


class Recording(NamedTuple):
    """A clip as it was given."""

    samples: np.ndarray
    """[samples, channels], as far as the model hears."""
    rate: int
    peak: float
    """Over all of its samples and channels."""
    length: int


class Heard(NamedTuple):
    samples: np.ndarray
    """[clips, the model's length]"""
    rate: np.ndarray
    peak: np.ndarray
    own_length: np.ndarray
    """These three are each `Recording`'s."""
    cut: np.ndarray


def as_clip(item: Any, index: int, rate: int | None = None) -> Clip:
    if isinstance(item, Clip):
        return item
    if isinstance(item, str | os.PathLike):
        return Clip(Path(item), os.fspath(item))
    if isinstance(item, tuple) and len(item) == 2 and np.ndim(item[0]):  # As soundfile.read gives it.
        item, rate = item
    samples = np.asarray(item)
    if samples.ndim not in (1, 2) or samples.dtype.kind not in "fi" or 0 in samples.shape[1:]:
        raise LipjaxError(f"clips[{index}] must be a path, or numbers as [samples] or [samples, channels]")
    if samples.ndim == 2 and samples.shape[1] > max(len(samples), 8):
        raise LipjaxError(f"clips[{index}] has more channels than samples; transpose it")
    return Clip(samples, f"clips[{index}]", rate)


def describe(path: Path) -> tuple[int, float]:
    """A file's sample rate, and its duration if its header states one."""
    import soundfile

    try:
        with path.open("rb") as file:
            about = soundfile.info(file)
    except (soundfile.SoundFileError, OSError) as error:
        raise _unreadable(path, error) from error
    return about.samplerate, about.duration if about.frames < _UNKNOWN_FRAMES else 0


def _unreadable(path: Path, error: Exception) -> LipjaxError:
    cause = getattr(error, "error_string", None) or getattr(error, "strerror", None) or error
    return LipjaxError(f"{path}: cannot be read as audio ({cause}); mend or remove it")


def _blocks(clip: Clip, rate: int) -> Iterator[tuple[np.ndarray, int]]:
    """Stretches of the clip as [samples, channels], each with its rate. There is at least one."""
    import soundfile

    if not isinstance(clip.source, Path):
        samples = clip.source() if callable(clip.source) else clip.source
        full_scale = -float(np.iinfo(samples.dtype).min) if samples.dtype.kind == "i" else 1
        own_rate = rate if clip.rate is None else clip.rate
        yield (samples if samples.ndim == 2 else samples[:, None]).astype(float) / full_scale, own_rate
        return
    try:
        with clip.source.open("rb") as stream, soundfile.SoundFile(stream) as file:
            if clip.second is not None:
                file.seek(clip.second * file.samplerate)
                yield file.read(file.samplerate, always_2d=True), file.samplerate
                return
            length = file.frames
            if length >= _UNKNOWN_FRAMES:
                length, file.seekable = 0, lambda: False  # Else soundfile seeks after a read, which fails at the end.
            step, n_read = _BLOCK_VALUES // file.channels, 0
            while max(length, n_read) <= MAX_CLIP_SECONDS * file.samplerate:
                yield (block := file.read(step, always_2d=True)), file.samplerate
                if len(block) < step:
                    return
                n_read += step
            raise LipjaxError(f"{clip.source}: is longer than the limit of {MAX_CLIP_SECONDS:,} seconds; split it")
    except (soundfile.SoundFileError, OSError) as error:
        raise _unreadable(clip.source, error) from error


def read_clip(clip: Clip, rate: int, length: int) -> Recording:
    """For a model that hears `length` samples at `rate`."""
    kept, peak, own_length = [], 0.0, 0
    for block, own_rate in _blocks(clip, rate):
        require_range(f"{clip.name}: the sample rate", own_rate, 1, MAX_RATE)
        if not (loudest := np.abs(block).max(initial=0)) < 1e30:
            raise LipjaxError(f"{clip.name}: holds NaN, infinity or a sample past 1e30; mend or remove it")
        kept.append(block[: max(resampler(own_rate, rate).n_inputs(length) - own_length, 0)].copy())
        peak, own_length = max(peak, loudest), own_length + len(block)
    return Recording(np.concatenate(kept), int(own_rate), peak, own_length)


def hear(clips: Sequence[Clip], rate: int, length: int) -> Heard:
    samples, peaks = np.zeros((len(clips), length), np.float32), np.zeros(len(clips))
    rates, lengths = np.zeros((2, len(clips)), np.int64)
    for row, clip in enumerate(clips):
        own, rates[row], peaks[row], lengths[row] = read_clip(clip, rate, length)
        samples[row] = resampler(int(rates[row]), rate)(own.mean(axis=1) if own.shape[1] > 1 else own[:, 0], length)
    return Heard(samples, rates, peaks, lengths, lengths * rate >= (length + 0.5) * rates)


def write_float_wav(file: Any, samples: np.ndarray, rate: int) -> None:
    from scipy.io import wavfile  # libsndfile would stamp the time into a float file.

    wavfile.write(file, rate, samples.astype(np.float32))
