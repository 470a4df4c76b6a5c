"""`export`: a speech model and its claims as ONNX, VNN-LIB and instances.csv, for any verifier."""

import csv
from pathlib import Path

import numpy as np
import pyarrow as pa

from lipjax.audio.certificates import CLIPS_AT_ONCE, Threat
from lipjax.audio.claims import Claims
from lipjax.audio.network import AudioNetwork, normalised_box
from lipjax.data.atomic import new_folder
from lipjax.data.clips import Clip
from lipjax.data.labels import Label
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


def export_clips(
    network: AudioNetwork, labels: list[Label], clips: list[Clip], out: Path, threat: Threat, timeout: float
) -> Path:
    require_range("timeout", timeout, 0.001, 10**6)
    properties = [f"vnnlib/{index:0{len(str(len(clips)))}}.vnnlib" for index in range(len(clips))]
    with new_folder(out) as draft, writing_results(draft / "clips.csv") as append:
        graph = portable(network.graph if threat.domain == "waveform" else network.body)
        (draft / _NETWORK).write_bytes(to_onnx(graph).SerializeToString())
        (draft / "vnnlib").mkdir()
        for start in range(0, len(clips), CLIPS_AT_ONCE):
            part, names = clips[start : start + CLIPS_AT_ONCE], properties[start : start + CLIPS_AT_ONCE]
            claims = threat.claims(network, part)
            for row, name in enumerate(names):
                lines = vnnlib_lines(*_box(claims, row), claims.matrix(row), claims.offset(row))
                (draft / name).write_text("".join(lines))
            prediction = pa.array(labels).take(claims.logits.argmax(axis=1))
            append(pa.table({"property": names, "file": [clip.name for clip in part], "prediction": prediction}))
        with (draft / "instances.csv").open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows((_NETWORK, name, f"{timeout:g}") for name in properties)
    return out / "instances.csv"
