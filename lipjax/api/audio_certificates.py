"""`certify` and `attack` for clips."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lipjax.api.audio_model import CLIPS_AT_ONCE, AudioModel, Clips, as_clips
from lipjax.api.result import lead
from lipjax.audio.claims import Claims
from lipjax.audio.decide import Clock, Decision, largest_epsilon
from lipjax.audio.options import MAX_EPSILON
from lipjax.errors import LipjaxError, require_range
from lipjax.runtime.schedule import map_in_parts
from lipjax.runtime.tiered import single_threaded_products

AUDIO_METHODS = ("branch-and-bound", "crown")


@dataclass(frozen=True, kw_only=True)
class Threat:
    epsilon: float
    """The largest noise: a share of the clip's peak, or of the features' range."""
    domain: str = "waveform"
    delta: float | None = None
    """If it is given, the claim is that no output moves by more than this, and not that the class stays."""

    def require_fit(self, model: AudioModel) -> None:
        require_range("epsilon", self.epsilon, 0, MAX_EPSILON)
        require_range("delta", self.delta or 0.0, 0, 1e30)
        model.network.require_domain(self.domain)

    def claims(self, model: AudioModel, clips: Clips) -> Claims:
        listed = as_clips(clips)
        heard, epsilon = model.hear(listed), np.full(len(listed), float(self.epsilon))
        return Claims(model.network, listed, heard, model.logits_of(heard), epsilon, self.domain, self.delta)


@dataclass(frozen=True)
class AudioResult:
    """One entry for each clip, in input order."""

    method: str
    threat: Threat
    prediction: np.ndarray
    margin: np.ndarray
    """The lead over the runner-up."""
    verdict: np.ndarray
    """certified, falsified or unknown."""
    cut: np.ndarray
    """Whether the clip is longer than what the model hears."""
    witness: list[np.ndarray | None]
    """For falsified, the features or the samples that break the claim. Samples have the clip's rate and channels."""
    sample_rate: np.ndarray
    """Each clip's own."""
    reason: list[str | None]
    """Why the clip is not certified, unless a witness says it all."""
    largest_epsilon: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.prediction)


def _decided(claims: Claims, method: str, threat: Threat, timeout: float, find_epsilon: bool) -> Iterator[AudioResult]:
    count = len(claims.logits)
    clock = Clock(count, timeout)
    decision = Decision(claims, clock).bound().attack()
    by_bounds = largest_epsilon(claims, clock) if find_epsilon else None
    search = decision.search if method == "branch-and-bound" else lambda _: None
    for part, _ in map_in_parts(search, count, threaded=True):
        rows, logits, heard = range(count)[part], claims.logits[part], claims.heard
        verdict = np.array(list(map(decision.verdict, rows)), "U9")
        largest = None if by_bounds is None else np.maximum(by_bounds[part], threat.epsilon * (verdict == "certified"))
        columns = (logits.argmax(axis=1), lead(logits), verdict, heard.cut[part], decision.witnesses[part])
        yield AudioResult(method, threat, *columns, heard.rate[part], list(map(decision.reason, rows)), largest)


def certify_clips(
    model: AudioModel,
    clips: Clips,
    method: str,
    *,
    epsilon: float,
    domain: str = "waveform",
    delta: float | None = None,
    timeout: float = 20,
    find_epsilon: bool = False,
) -> Iterator[AudioResult]:
    if method not in AUDIO_METHODS:
        raise LipjaxError(f"unknown method {method!r} for speech; choose {' or '.join(AUDIO_METHODS)}")
    require_range("timeout", timeout, 0.001, 10**6)
    threat = Threat(epsilon=epsilon, domain=domain, delta=delta)
    threat.require_fit(model)
    listed = as_clips(clips)
    with single_threaded_products():
        for start in range(0, max(len(listed), 1), CLIPS_AT_ONCE):
            claims = threat.claims(model, listed[start : start + CLIPS_AT_ONCE])
            yield from _decided(claims, method, threat, timeout, find_epsilon)
