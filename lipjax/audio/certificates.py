"""`certify` and `attack` for clips."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from lipjax.audio.claims import Claims, batch_logits
from lipjax.audio.decide import Clock, Decision, largest_epsilon
from lipjax.audio.network import AudioNetwork
from lipjax.audio.options import MAX_EPSILON
from lipjax.data.clips import Clip, hear
from lipjax.data.opening import open_clips
from lipjax.errors import require_range
from lipjax.keywords import Data
from lipjax.runtime.schedule import map_in_parts
from lipjax.runtime.tiered import single_threaded_products
from lipjax.store.jobs import predicted, require_finite

METHODS = ("branch-and-bound", "crown", "pgd")
CLIPS_AT_ONCE = 1024


def in_groups(clips: Data) -> list[list[Clip]]:
    """At least one group, and each small enough to be in memory."""
    listed = open_clips(clips, {"label_column": None}).listing.clips
    return [listed[start : start + CLIPS_AT_ONCE] for start in range(0, max(len(listed), 1), CLIPS_AT_ONCE)]


@dataclass(frozen=True, kw_only=True)
class Threat:
    epsilon: float
    """The largest noise: a share of the clip's peak, or of the features' range."""
    domain: str = "waveform"
    delta: float | None = None
    """If it is given, the claim is that no output moves by more than this, and not that the class stays."""

    def fitting(self, network: AudioNetwork) -> Self:
        require_range("epsilon", self.epsilon, 0, MAX_EPSILON)
        require_range("delta", self.delta or 0.0, 0, 1e30)
        network.require_domain(self.domain)
        return self

    def claim(self, network: AudioNetwork) -> str:
        claim = "the class stays" if self.delta is None else f"no output moves by more than {self.delta:g}"
        start, moves = f"Certified means that {claim} when each", f"moves by up to {self.epsilon:g}"
        if self.domain == "features":
            return f"{start} log-mel feature, scaled to [0, 1], {moves}."
        steps = ["peak normalisation"] * network.normalises + ["the mel front end"] * bool(network.front)
        return (
            f"{start} sample of each channel of the file {moves} of its peak. "
            f"The proof reaches through mixing and resampling, and across {' and '.join(steps or ['the network'])}."
        )

    def claims(self, network: AudioNetwork, clips: list[Clip]) -> Claims:
        heard, epsilon = hear(clips, network.rate, network.length), np.full(len(clips), float(self.epsilon))
        logits = require_finite(batch_logits(network, heard.samples))
        return Claims(network, clips, heard, logits, epsilon, self.domain, self.delta)


@dataclass(frozen=True)
class AudioResult:
    """What `certify` and `attack` give for clips: one entry for each, in input order.

    Args:
        method: The one that ran.
        threat: Its `epsilon`, `domain` and `delta`.
        prediction: [clips] class indices.
        margin: [clips] leads over the runner-up.
        verdict: [clips] of `certified`, `falsified` or `unknown`.
        cut: [clips]. Whether the clip is longer than what the model hears.
        witness: [clips]. For falsified, the features or the samples, at the clip's rate and with its channels.
        sample_rate: [clips]. Each clip's own.
        reason: [clips]. Why the clip is not certified, unless a witness says it all.
        largest_epsilon: [clips], with `find_epsilon`.

    >>> import lipjax
    >>> lipjax.certify(lipjax.load("tests/stored/waveform"), [np.zeros(800)], epsilon=0.01).reason
    ['the box has radius 0, since the clip is silent']
    """

    method: str
    threat: Threat
    prediction: npt.NDArray[np.int64]
    margin: npt.NDArray[np.float64]
    verdict: npt.NDArray[np.str_]
    cut: npt.NDArray[np.bool]
    witness: list[npt.NDArray[np.float32] | None]
    sample_rate: npt.NDArray[np.int64]
    reason: list[str | None]
    largest_epsilon: npt.NDArray[np.float64] | None = None

    def __len__(self) -> int:
        return len(self.prediction)

    def columns(self) -> dict[str, Any]:
        """Those of a result file."""
        names = ("prediction", "margin", "method", *vars(self.threat), "verdict", "cut", "reason", "largest_epsilon")
        values = vars(self) | vars(self.threat)
        return {name: values[name] for name in names if values[name] is not None}


def _decided(claims: Claims, method: str, threat: Threat, timeout: float, find_epsilon: bool) -> Iterator[AudioResult]:
    count = len(claims.logits)
    clock = Clock(count, timeout)
    decision = (
        Decision(claims, clock).attack_every_row() if method == "pgd" else Decision(claims, clock).bound().attack()
    )
    by_bounds = largest_epsilon(claims, clock) if find_epsilon else None
    search = decision.search if method == "branch-and-bound" else lambda _: None
    for part, _ in map_in_parts(search, count, threaded=True):
        rows, logits, heard = range(count)[part], claims.logits[part], claims.heard
        verdict = np.array(list(map(decision.verdict, rows)), "U9")
        largest = None if by_bounds is None else np.maximum(by_bounds[part], threat.epsilon * (verdict == "certified"))
        prediction, margin = predicted(logits).values()
        columns = (prediction, margin, verdict, heard.cut[part], decision.witnesses[part])
        yield AudioResult(method, threat, *columns, heard.rate[part], list(map(decision.reason, rows)), largest)


def certify_clips(
    network: AudioNetwork, threat: Threat, method: str, timeout: float, find_epsilon: bool, clips: Data
) -> Iterator[AudioResult]:
    with single_threaded_products():
        for group in in_groups(clips):
            yield from _decided(threat.claims(network, group), method, threat, timeout, find_epsilon)
