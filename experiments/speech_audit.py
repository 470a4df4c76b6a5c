"""Certify a folder's clips, then attack the certified files at every rival class, with no bound to spare them."""

import math
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import soundfile
import typer
from scipy.signal import resample_poly

import lipjax
from experiments.common import print_table, timed


def as_stereo(file: Path, rate: int, folder: Path) -> Path:
    """As a second microphone might hear it: later, fainter, and with a hiss of its own."""
    samples, own_rate = soundfile.read(file)
    left = resample_poly(samples, *(one // math.gcd(rate, own_rate) for one in (rate, own_rate)))
    hiss = 1e-3 * np.abs(left).max() * np.random.default_rng(0).normal(size=len(left))
    both, copy = np.c_[left, 0.8 * np.roll(left, 2) + hiss], folder / f"{file.parent.name}-{file.stem}.wav"
    soundfile.write(copy, both / max(np.abs(both).max(), 1), rate, "PCM_24")
    return copy


def main(
    model: Path,
    folder: Path,
    epsilon: float = 0.005,
    timeout: float = 3,
    stereo_rate: Annotated[int | None, typer.Option(help="Use stereo copies at this rate.")] = None,
) -> None:
    loaded, files = lipjax.load(model), sorted(folder.glob("*/*.*"))
    labels = np.array([list(map(str, loaded.classes)).index(file.parent.name) for file in files])
    with tempfile.TemporaryDirectory() as scratch:
        files = [as_stereo(file, stereo_rate, Path(scratch)) for file in files] if stereo_rate else files
        seconds, result = timed(lambda: lipjax.certify(loaded, files, epsilon=epsilon, timeout=timeout))
        certified = [file for file, verdict in zip(files, result.verdict, strict=True) if verdict == "certified"]
        attacked = lipjax.certify(loaded, certified, epsilon=epsilon, method="pgd", timeout=10**6)
    broken, right = int((attacked.verdict == "falsified").sum()), result.prediction == labels
    shares = (
        right,
        right & (result.verdict == "certified"),
        result.verdict == "falsified",
        result.verdict == "unknown",
    )
    print_table(
        ("clips", "clean", "verified", "falsified", "unknown", "seconds", "certified", "of those, broken"),
        [(len(files), *(f"{100 * share.mean():.1f}" for share in shares), f"{seconds:.0f}", len(certified), broken)],
    )
    raise typer.Exit(broken > 0)


if __name__ == "__main__":
    typer.run(main)
