"""`export`: a speech model and its claims as ONNX, VNN-LIB and instances.csv, for any verifier."""

import csv
import os
from pathlib import Path

import numpy as np
import pyarrow as pa

from lipjax.api.audio_certificates import Threat
from lipjax.api.audio_model import CLIPS_AT_ONCE, AudioModel, Clips, as_clips
from lipjax.audio.claims import Claims
from lipjax.audio.network import normalised_box
from lipjax.data.atomic import new_folder
from lipjax.data.results import writing_results
from lipjax.errors import LipjaxError, require_range
from lipjax.runtime.tiered import tiered
from lipjax.verifier.onnx_files import to_onnx
from lipjax.verifier.portable import portable, vnnlib_lines
from lipjax.verifier.properties import round_to_float32

_NETWORK = "network.onnx"
_normalised_box = tiered(normalised_box)


def _box(claims: Claims, row: int) -> tuple[np.ndarray, np.ndarray]:
    """No other verifier resamples or divides by a peak, so the box holds all that those steps can give."""
    centre, radius = claims.centres[row], claims.noise.radius[row]
    if not claims.radii[row]:
        raise LipjaxError(f"{claims.clips[row].name}: its box has radius 0, so a proof would say nothing; leave it out")
    if claims.domain == "features" or not claims.network.normalises:
        radii = float(radius) + 2.0**-22 * np.abs(centre.astype(float))
        return round_to_float32(centre - radii, -1), round_to_float32(centre + radii, 1)
    lower, upper = _normalised_box(centre[:, None], radius[None])
    return np.fmax(lower.ravel(), -1), np.fmin(upper.ravel(), 1)


def export(
    model: AudioModel,
    clips: Clips,
    out: str | os.PathLike[str],
    *,
    epsilon: float,
    domain: str = "waveform",
    delta: float | None = None,
    timeout: float = 60,
) -> Path:
    """Write a new folder with one instance for each clip, and return its instances.csv.

    An unsat proves what `certified` does. On the waveform a sat may lie outside the clip's own box.
    """
    if not isinstance(model, AudioModel):
        raise LipjaxError("only a speech model can be exported; VNN-LIB cannot state edits of a text")
    threat = Threat(epsilon=epsilon, domain=domain, delta=delta)
    threat.require_fit(model)
    require_range("timeout", timeout, 0.001, 10**6)
    listed, network = as_clips(clips), model.network
    properties = [f"vnnlib/{index:0{len(str(len(listed)))}}.vnnlib" for index in range(len(listed))]
    with new_folder(Path(out)) as draft, writing_results(draft / "clips.csv") as append:
        graph = portable(network.graph if domain == "waveform" else network.body)
        (draft / _NETWORK).write_bytes(to_onnx(graph).SerializeToString())
        (draft / "vnnlib").mkdir()
        for start in range(0, len(listed), CLIPS_AT_ONCE):
            part, names = listed[start : start + CLIPS_AT_ONCE], properties[start : start + CLIPS_AT_ONCE]
            claims = threat.claims(model, part)
            for row, name in enumerate(names):
                lines = vnnlib_lines(*_box(claims, row), claims.matrix(row), claims.offset(row))
                (draft / name).write_text("".join(lines))
            prediction = pa.array(model.classes).take(claims.logits.argmax(axis=1))
            append(pa.table({"property": names, "file": [clip.name for clip in part], "prediction": prediction}))
        with (draft / "instances.csv").open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows((_NETWORK, name, f"{timeout:g}") for name in properties)
    return Path(out) / "instances.csv"
