"""What `predict`, `certify` and `attack` compute for a batch of inputs, as columns of a result."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from lipjax.api.attacks import attack_in_parts
from lipjax.api.certificates import METHODS, certify_in_parts
from lipjax.api.model import Model
from lipjax.api.result import Result, joined, lead
from lipjax.api.text_model import TextModel
from lipjax.api.witness_files import require_witness_folder, write_witnesses
from lipjax.data.clips import Clip
from lipjax.errors import LipjaxError
from lipjax.runtime.schedule import PART_SECONDS, current_schedule

if TYPE_CHECKING:
    from lipjax.api.audio_certificates import AudioResult

# Rows that a process takes at once, for the methods that take milliseconds a row.
_SEARCH_STEP = 256
_MOST_GROWTH = 8


class Job(NamedTuple):
    compute: Callable[[Any], Iterator[dict[str, Any]]]
    """It gives the columns of consecutive inputs, every few seconds. Their predictions are class indices."""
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
        columns |= {"confidence": result.confidence, "own_prediction": result.own_prediction}
    return columns


def _audio_columns(result: "AudioResult") -> dict[str, Any]:
    threat = result.threat
    columns = {"prediction": result.prediction, "margin": result.margin, "method": result.method}
    columns |= {"epsilon": float(threat.epsilon), "domain": threat.domain}
    columns |= {} if threat.delta is None else {"delta": float(threat.delta)}
    columns |= {"verdict": pa.array(result.verdict.tolist(), pa.string()), "cut": result.cut}
    columns["reason"] = pa.array(result.reason, pa.string())
    return columns | ({} if result.largest_epsilon is None else {"largest_epsilon": result.largest_epsilon})


def _prediction_columns(model: Any, inputs: Any) -> dict[str, Any]:
    heard = None if isinstance(model, TextModel) else model.hear(inputs)
    logits = model.logits(inputs) if heard is None else model.logits_of(heard)
    return {"prediction": logits.argmax(axis=1), "margin": lead(logits)} | ({} if heard is None else {"cut": heard.cut})


class _Pace:
    """Clips are bounded and attacked together, so a slow network must get only a few at a time."""

    def __init__(self, decide: Callable[[list[Clip]], Iterator["AudioResult"]]) -> None:
        self._decide = decide
        self._size = self._fewest = current_schedule().threads

    def __call__(self, clips: list[Clip]) -> Iterator[tuple[list[Clip], "AudioResult"]]:
        done = 0
        while True:
            started, taken = time.monotonic(), clips[done : done + self._size]
            for number, result in enumerate(self._decide(taken)):
                if number == 0:  # Later parts have waited only for searches, which report by themselves.
                    fitting = len(taken) * 4 * PART_SECONDS / (time.monotonic() - started + 1e-3)
                    self._size = int(max(min(fitting, _MOST_GROWTH * self._size), self._fewest))
                yield clips[done : done + len(result)], result
                done += len(result)
            if done == len(clips):
                return


def make_job(model: Model, task: str, witnesses: Path | None = None, **options: Any) -> Job:
    """`options` are those of `certify` or `attack`. Bad ones are refused here, before anything is read."""
    settings = {"task": task, **options}
    if not isinstance(model, Model):
        raise LipjaxError(f"a stream needs a model, not a {type(model).__name__}; give a function to attack or certify")
    if task not in ("predict", "certify", "attack") or (task == "predict" and options):
        raise LipjaxError("the task must be certify or attack, or predict with no options")
    if task == "predict":
        return Job(lambda inputs: iter([_prediction_columns(model, inputs)]), settings, 0)

    def call(inputs: Any) -> Iterator[Any]:
        return (certify_in_parts if task == "certify" else attack_in_parts)(model, inputs, **options)

    if isinstance(blank := joined(call([])), Result):
        if witnesses:
            raise LipjaxError("only speech has a folder of witnesses; those of texts go to the result")
        step = None if blank.method == "lipschitz" else _SEARCH_STEP
        return Job(lambda texts: map(_text_columns, call(texts)), settings, blank.max_k, step)
    if witnesses:
        require_witness_folder(Path(witnesses))
        if blank.threat.domain != "waveform":
            raise LipjaxError("a witness in the features is no sound; use certify to count them")
    paced = _Pace(call)

    def compute(clips: list[Clip]) -> Iterator[dict[str, Any]]:
        for part, result in paced(clips):
            columns = _audio_columns(result)
            if witnesses:
                columns["witness"] = pa.array(write_witnesses(model, part, result, Path(witnesses)), pa.string())  # type: ignore[arg-type]
            yield columns

    return Job(compute, settings | {"witnesses": str(witnesses)}, 1)
