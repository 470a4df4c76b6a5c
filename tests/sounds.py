"""Made-up clips, and the front end in float64 by librosa."""

import numpy as np
import soundfile

PITCHES = {"low": 300, "middle": 1100, "high": 2600}


def tone(hertz, seconds=0.25, rate=8000, phase=0.0):
    return np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate + phase)


def word(rng, hertz, rate=8000):
    clip = tone(hertz * rng.uniform(0.9, 1.1), rng.uniform(0.15, 0.24), rate)
    clip = clip * np.hanning(len(clip)) + 0.02 * rng.normal(size=len(clip))
    return clip * rng.uniform(0.1, 0.8)


def write_words(folder, count, seed=0):
    rng = np.random.default_rng(seed)
    for name, hertz in PITCHES.items():
        (folder / name).mkdir(parents=True)
        for index in range(count):
            soundfile.write(folder / name / f"{index}.wav", word(rng, hertz), 8000)
    return folder


def librosa_features(front, clip):
    from librosa.filters import mel

    frames = np.lib.stride_tricks.sliding_window_view(np.asarray(clip, float), front.frame, axis=-1)[
        ..., :: front.hop, :
    ]
    spectrum = np.fft.rfft(frames * np.hanning(front.frame + 1)[:-1])
    filters = mel(sr=front.rate, n_fft=front.frame, n_mels=front.bands, htk=True, norm=None, dtype=float)
    return front.unit * np.log1p(filters @ np.abs(spectrum.swapaxes(-1, -2)) ** 2 / front.floor)
