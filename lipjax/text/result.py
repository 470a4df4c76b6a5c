"""What every method returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import numpy.typing as npt

from lipjax.data.labels import Label
from lipjax.store.jobs import predicted
from lipjax.text.edits import Finding, edit_distance
from lipjax.text.threats import TextThreat


@dataclass(frozen=True)
class Result:
    """What `certify` and `attack` give for texts: one entry for each, in input order.

    Args:
        method: The one that ran. The attack is `charmer`.
        max_k: The most edits that it looked at.
        prediction: [texts] class indices, and -1 where `rs-del` abstains.
        margin: [texts] leads over the runner-up.
        margin_bound: [texts, max_k]. The least margin within 1 to max_k edits is at least this.
        radius: [texts]. The prediction holds for every text within this many edits.
        witness: [texts]. The nearest text found that is classified otherwise, or None.
        witness_distance: [texts]. Its edits. Free changes do not count.
        confidence: The level at which each radius holds, or None for proofs.
        own_prediction: For `rs-del`, the [texts] classes that the classifier gives the texts themselves.
        threat: What the radii count.
        labels: Those of a multi-label model. Its `prediction` is [texts, labels] of 1 for on and 0 for off, and its
            margin, bound and radius are the least of any label.
        label_margin: [texts, labels] logits, which are positive where the label is on.
        label_radius: [texts, labels].
        label_witness_distance: [texts, labels], and NaN where a search found none.
        sway: That of a guard, or None.
        advised: For a guard, the [texts] that its advisor was asked about, or the [texts, labels]. They have no proof.

    >>> import lipjax
    >>> result = lipjax.certify(lipjax.load("news"), ["Oil."], max_k=1, method="exact")
    >>> result.radius.tolist(), result.witness_distance
    ([0], [1])
    """

    method: str
    max_k: int
    prediction: npt.NDArray[np.int64]
    margin: npt.NDArray[np.float64]
    margin_bound: npt.NDArray[np.float64]
    radius: npt.NDArray[np.int64]
    witness: list[str | None]
    witness_distance: list[int | None]
    confidence: float | None = None
    own_prediction: npt.NDArray[np.int64] | None = None
    threat: TextThreat = field(default_factory=TextThreat)
    labels: tuple[Label, ...] = ()
    label_margin: npt.NDArray[np.float64] | None = None
    label_radius: npt.NDArray[np.int64] | None = None
    label_witness_distance: npt.NDArray[np.float64] | None = None
    sway: float | None = None
    advised: npt.NDArray[np.bool_] | None = None

    def __len__(self) -> int:
        return len(self.prediction)

    def columns(self) -> dict[str, Any]:
        """Those columns of a result file that the method fills."""
        names = ["prediction", "margin", "method", "max_k"] + ["radius"] * (self.method != "charmer")
        names += ["witness", "witness_distance"] * (self.method in ("exact", "brute-force", "charmer"))
        names += ["confidence", "own_prediction"] * (self.confidence is not None)
        columns = {name: getattr(self, name) for name in names}
        is_clear = np.ones_like(self.prediction, bool) if self.advised is None else ~self.advised
        if self.advised is not None:
            columns |= {"sway": self.sway, "advised": self.advised.any(axis=1) if self.labels else self.advised}
        if self.threat != TextThreat():
            columns["threat"] = self.threat.of_rows(
                np.zeros(len(self)) if self.labels else np.isin(self.prediction, self.threat.flags) & is_clear
            )
        for index, label in enumerate(self.labels):
            own = (name for name in ("margin", "radius", "witness_distance") if name in names)
            columns |= {f"{name}_{label}": getattr(self, f"label_{name}")[:, index] for name in own}
            if index in self.threat.flags:
                columns[f"threat_{label}"] = self.threat.of_rows(self.prediction[:, index] & is_clear[:, index])
        return columns


def decided(logits: np.ndarray, is_multi_label: bool) -> dict[str, Any]:
    """The columns `prediction` and `margin`."""
    return (
        {"prediction": (logits > 0).astype(int), "margin": abs(logits).min(axis=1)}
        if is_multi_label
        else predicted(logits)
    )


def proved_radius(margin_bound: np.ndarray) -> np.ndarray:
    """The number of leading bounds that are strictly positive. NaN is not."""
    return np.logical_and.accumulate(margin_bound > 0, axis=-1).sum(axis=-1)


def from_bounds(method: str, logits: np.ndarray, bounds: np.ndarray) -> Result:
    """`bounds` is [texts, max_k], or with several labels [texts, labels, max_k]."""
    prediction, margin = decided(logits, is_multi_label := bounds.ndim == 3).values()
    least, none = bounds.min(axis=1) if is_multi_label else bounds, [None] * len(bounds)
    result = Result(method, least.shape[1], prediction, margin, least, proved_radius(least), [*none], [*none])
    return replace(result, label_margin=logits, label_radius=proved_radius(bounds)) if is_multi_label else result


def from_findings(method: str, max_k: int, texts: list[str], logits: np.ndarray, findings: Sequence[Finding]) -> Result:
    result = from_bounds(method, logits, np.reshape([finding.margin_bound for finding in findings], (-1, max_k)))
    for row, (text, (_, witness, distance)) in enumerate(zip(texts, findings, strict=True)):
        if witness is not None:
            result.witness[row] = witness
            result.witness_distance[row] = edit_distance(text, witness) if distance is None else distance
    return result
