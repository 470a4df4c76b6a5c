"""What `predict`, `certify` and `attack` do with clips."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from lipjax.audio.certificates import METHODS, AudioResult, Threat, certify_clips
from lipjax.audio.claims import batch_logits
from lipjax.audio.network import AudioNetwork
from lipjax.audio.witness_files import require_witness_folder, write_witnesses
from lipjax.data.clips import Clip, hear
from lipjax.errors import LipjaxError, require_range
from lipjax.keywords import PathLike
from lipjax.runtime.schedule import PART_SECONDS, current_schedule
from lipjax.store.jobs import Job, predicted, prediction_job, require_finite, require_options

_MOST_GROWTH = 8


class _Pace:
    """Clips are bounded and attacked together, so a slow network must get only a few at a time."""

    def __init__(self, decide: Callable[[list[Clip]], Iterator[AudioResult]]) -> None:
        self._decide = decide
        self._size = self._fewest = current_schedule().threads

    def __call__(self, clips: list[Clip]) -> Iterator[tuple[list[Clip], AudioResult]]:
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


def _predicted(network: AudioNetwork, clips: list[Clip]) -> dict[str, Any]:
    heard = hear(clips, network.rate, network.length)
    return predicted(require_finite(batch_logits(network, heard.samples))) | {"cut": heard.cut}


def audio_job(network: AudioNetwork, task: str, witnesses: PathLike | None = None, **options: Any) -> Job:
    """Bad options are refused here, before anything is read."""
    if task == "predict":
        return prediction_job(lambda clips: iter([_predicted(network, clips)]), options)
    method = "crown" if task == "attack" else options.pop("method", METHODS[0])
    timeout, find_epsilon = options.pop("timeout", 20), options.pop("find_epsilon", False)
    require_options("a speech model", Threat.__dataclass_fields__, options)
    if "epsilon" not in options:
        raise LipjaxError("a speech model needs epsilon, the largest noise as a share of a clip's peak")
    if method not in METHODS:
        raise LipjaxError(f"unknown method {method!r} for speech; choose one of {', '.join(METHODS)}")
    require_range("timeout", timeout, 0.001, 10**6)
    threat = Threat(**options).fitting(network)
    if witnesses:
        require_witness_folder(Path(witnesses))
        if threat.domain != "waveform":
            raise LipjaxError("a witness in the features is no sound; use certify to count them")
    results = partial(certify_clips, network, threat, method, timeout, find_epsilon)
    paced = _Pace(results)

    def in_columns(clips: list[Clip]) -> Iterator[dict[str, Any]]:
        for part, result in paced(clips):
            files = {"witness": write_witnesses(network, part, result, Path(witnesses))} if witnesses else {}
            yield result.columns() | files

    return Job(results, (float(threat.epsilon),), threat.claim(network), in_columns=in_columns)
