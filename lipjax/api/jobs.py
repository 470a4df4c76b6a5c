"""What `predict`, `certify` and `attack` compute for a batch of inputs, as columns of a result."""

import hashlib
import io
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from lipjax.api.attacks import attack
from lipjax.api.certificates import METHODS, certify
from lipjax.api.model import Model
from lipjax.api.result import Result, lead
from lipjax.api.text_model import TextModel
from lipjax.data.atomic import replacing
from lipjax.data.clips import Clip, write_float_wav
from lipjax.errors import LipjaxError

if TYPE_CHECKING:
    from lipjax.api.audio_certificates import AudioResult
    from lipjax.api.audio_model import AudioModel

# Rows between two saves of the progress, for the methods that take milliseconds a row.
_SEARCH_STEP = 256


class Job(NamedTuple):
    compute: Callable[[Any], dict[str, Any]]
    """Its `prediction` holds class indices."""
    settings: dict[str, Any]
    """All that the columns depend on, besides the model and the input."""
    max_k: int
    """The largest budget that it speaks of. For speech, 1 stands for epsilon."""
    step: int | None = None


def _text_columns(result: Result) -> dict[str, Any]:
    """The columns that the result's method fills."""
    method = METHODS.get(result.method)
    columns = {"prediction": result.prediction, "margin": result.margin, "method": result.method, "max_k": result.max_k}
    if method:  # An attack proves no radius.
        columns["radius"] = result.radius
    if not method or method.finds_witnesses:
        columns["witness"] = pa.array(result.witness, pa.string())
        columns["witness_distance"] = pa.array(result.witness_distance, pa.int64())
    if result.confidence is not None:
        columns["confidence"] = result.confidence
    return columns


def _audio_columns(result: "AudioResult") -> dict[str, Any]:
    threat = result.threat
    columns = {"prediction": result.prediction, "margin": result.margin, "method": result.method}
    columns |= {"epsilon": float(threat.epsilon), "domain": threat.domain}
    columns |= {} if threat.delta is None else {"delta": float(threat.delta)}
    columns |= {"verdict": pa.array(result.verdict.tolist(), pa.string()), "cut": result.cut}
    return columns | ({} if result.largest_epsilon is None else {"largest_epsilon": result.largest_epsilon})


def _prediction_columns(model: Any, inputs: Any) -> dict[str, Any]:
    heard = None if isinstance(model, TextModel) else model.hear(inputs)
    logits = model.logits(inputs) if heard is None else model.logits_of(heard)
    return {"prediction": logits.argmax(axis=1), "margin": lead(logits)} | ({} if heard is None else {"cut": heard.cut})


def _write_witnesses(model: "AudioModel", clips: list[Clip], result: "AudioResult", folder: Path) -> pa.Array:
    """Write each witness as a float WAV file, and check it as it is read back."""
    rows = [row for row, witness in enumerate(result.witness) if witness is not None]
    paths: list[str | None] = [None] * len(clips)
    for row in rows:
        content = io.BytesIO()
        write_float_wav(content, np.asarray(result.witness[row]), model.sample_rate)
        # Named by content, so that no run replaces the witness that an earlier result names.
        path = folder / f"{Path(clips[row].name).stem[:100]}-{hashlib.sha256(content.getvalue()).hexdigest()[:8]}.wav"
        with replacing(path) as file:
            file.write(content.getvalue())
        paths[row] = str(path)
    claims, each = result.threat.claims(model, [clips[row] for row in rows]), np.arange(len(rows))
    points, (lower, upper) = model.encode([paths[row] for row in rows]), claims.inner_box(each)
    if not (claims.broken_by(each, points).all() and (lower <= points).all() and (points <= upper).all()):
        raise OSError(f"{folder}: a witness does not hold once it is read back; was a file changed during the run?")
    return pa.array(paths, pa.string())


def make_job(model: Model, task: str, witnesses: Path | None = None, **options: Any) -> Job:
    """`options` are those of `certify` or `attack`. Bad ones are refused here, before anything is read."""
    settings = {"task": task, **options}
    if task not in ("predict", "certify", "attack") or (task == "predict" and options):
        raise LipjaxError("the task must be certify or attack, or predict with no options")
    if task == "predict":
        return Job(lambda inputs: _prediction_columns(model, inputs), settings, 0)
    call: Any = certify if task == "certify" else attack
    blank = call(model, [], **options)
    if isinstance(blank, Result):
        step = None if blank.method == "lipschitz" else _SEARCH_STEP
        return Job(lambda texts: _text_columns(call(model, texts, **options)), settings, blank.max_k, step)
    if witnesses and blank.threat.domain != "waveform":
        raise LipjaxError("a witness in the features is no sound; use certify to count them")

    def compute(clips: list[Clip]) -> dict[str, Any]:
        result = call(model, clips, **options)
        written = {"witness": _write_witnesses(model, clips, result, witnesses)} if witnesses else {}  # type: ignore[arg-type]
        return _audio_columns(result) | written

    return Job(compute, settings | {"witnesses": str(witnesses)}, 1)
