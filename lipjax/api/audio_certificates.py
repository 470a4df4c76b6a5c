"""`certify` and `attack` for clips."""

from dataclasses import dataclass

import numpy as np

from lipjax.api.audio_model import CLIPS_AT_ONCE, AudioModel, Clips, as_clips
from lipjax.api.result import lead
from lipjax.audio.claims import Claims
from lipjax.audio.decide import Decision, largest_epsilon
from lipjax.audio.options import MAX_EPSILON
from lipjax.errors import LipjaxError, require_range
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
        heard = model.hear(clips)
        epsilon = np.full(len(heard.peak), float(self.epsilon))
        return Claims(model.network, heard, model.logits_of(heard), epsilon, self.domain, self.delta)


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
    """For falsified, the samples or the features that break the claim."""
    largest_epsilon: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.prediction)


def _trimmed(claims: Claims, row: int, witness: np.ndarray | None) -> np.ndarray | None:
    """A witness has its clip's own length, unless it needs noise on the padding too."""
    if witness is None or claims.domain == "features":
        return witness if witness is None else witness.reshape(claims.network.body.shapes[0][2:])
    length = claims.heard.length[row]
    return witness if witness[length:].any() else witness[:length]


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
) -> AudioResult:
    if method not in AUDIO_METHODS:
        raise LipjaxError(f"unknown method {method!r} for speech; choose {' or '.join(AUDIO_METHODS)}")
    require_range("timeout", timeout, 0.001, 10**6)
    threat = Threat(epsilon=epsilon, domain=domain, delta=delta)
    threat.require_fit(model)
    listed, parts, witnesses = as_clips(clips), [], []
    for start in range(0, max(len(listed), 1), CLIPS_AT_ONCE):
        claims = threat.claims(model, listed[start : start + CLIPS_AT_ONCE])
        with single_threaded_products():
            decision = Decision(claims).bound().attack()
            if method == "branch-and-bound":
                decision.search(timeout)
            by_bounds = largest_epsilon(claims) if find_epsilon else 0
        found = [_trimmed(claims, row, witness) for row, witness in enumerate(decision.witnesses)]
        is_falsified = np.array([witness is not None for witness in found], bool)
        verdict = np.select([is_falsified, decision.certified], ["falsified", "certified"], "unknown")
        largest = np.maximum(by_bounds, epsilon * (verdict == "certified"))
        parts.append((claims.logits, verdict, claims.heard.cut, largest))
        witnesses += found
    logits, verdict, cut, largest = map(np.concatenate, zip(*parts, strict=True))
    columns = (logits.argmax(axis=1), lead(logits), verdict, cut, witnesses)
    return AudioResult(method, threat, *columns, largest if find_epsilon else None)
