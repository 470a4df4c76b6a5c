"""Randomised deletion: RS-Del (Huang et al. 2023, arXiv:2302.01757) and CERT-ED (arXiv:2408.00728).

Its radii are about the smoothed classifier, the majority under deletion noise, and hold with a stated confidence.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lipjax.data.texts import code_points, from_code_points
from lipjax.errors import LipjaxError, require_range

ABSTAIN = -1
_CHARACTERS_AT_ONCE = 2**23
# Far above the error of the beta quantile and the powers, far below any gap that samples can show.
_NUMERICAL_SLACK = 1e-9


@dataclass(frozen=True)
class Smoothing:
    deletion: float = 0.9
    """The chance that each character is deleted."""
    samples: int = 4000
    """Samples that bound the class. A further quarter as many choose it."""
    confidence: float = 0.95
    seed: int = 0
    formula: str = "cert-ed"

    def __post_init__(self) -> None:
        require_range("deletion", self.deletion, 0.001, 0.999)
        require_range("samples", self.samples, 4, 10**7)
        require_range("confidence", self.confidence, 0.5, 1 - 1e-9)
        require_range("seed", self.seed, 0, 2**31 - 1)
        if self.formula not in ("cert-ed", "rs-del"):
            raise LipjaxError(f"the formula must be cert-ed or rs-del, not {self.formula!r}")


def _noisy_copies(points: np.ndarray, count: int, deletion: float, rng: np.random.Generator) -> Iterator[list[str]]:
    length = max(len(points), 1)
    step = _CHARACTERS_AT_ONCE // (length + 128) + 1
    for first in range(0, count, step):
        copies = min(step, count - first)
        # Drawing the gaps between survivors costs a tenth of drawing each character's fate.
        total, kept = copies * len(points), np.array([-1])
        while kept[-1] < total:
            gaps = rng.geometric(1 - deletion, int((total - kept[-1]) * (1 - deletion)) + 64)
            kept = np.concatenate([kept, kept[-1] + np.cumsum(gaps)])
        kept = kept[1 : np.searchsorted(kept, total)]
        joined = from_code_points(points[kept % length])
        edges = np.searchsorted(kept, np.arange(copies + 1) * length).tolist()
        yield [joined[start:end] for start, end in pairwise(edges)]


def lower_chance(hits: int, samples: int, error: float) -> float:
    """The one-sided Clopper-Pearson bound."""
    from scipy.special import betaincinv

    return float(betaincinv(hits, samples - hits + 1, error)) if hits else 0.0


def smoothed_bounds(counts: np.ndarray, chosen: int, smoothing: Smoothing, max_k: int) -> np.ndarray:
    """Bounds on the chosen class's lead in probability within 0 to max_k edits."""
    samples, error = int(counts.sum()), 1 - smoothing.confidence
    if smoothing.formula == "rs-del":
        top = lower_chance(counts[chosen], samples, error)
        runner_up = 1 - top
    else:
        top = lower_chance(counts[chosen], samples, error / 2)
        runner_up = 1 - lower_chance(samples - np.delete(counts, chosen).max(), samples, error / 2)
    return top - runner_up - 2 * (1 - smoothing.deletion ** np.arange(max_k + 1)) - _NUMERICAL_SLACK


def smooth(
    scores: Callable[[list[str]], np.ndarray], text: str, smoothing: Smoothing, max_k: int, name: str | None = None
) -> tuple[int, float, np.ndarray]:
    """The class or ABSTAIN, its lead among the samples, and its bounds for 1 to max_k edits.

    The noise is seeded from the text, or from its `name` if the text only stands for another.
    """
    points, seed = code_points(text), code_points(name or text).tobytes()
    rng = np.random.default_rng([smoothing.seed, int.from_bytes(hashlib.sha256(seed).digest())])

    def count(samples: int) -> np.ndarray:
        batches = map(scores, _noisy_copies(points, samples, smoothing.deletion, rng))
        return np.sum([np.bincount(batch.argmax(axis=1), minlength=batch.shape[1]) for batch in batches], axis=0)

    chosen = int(count(smoothing.samples // 4).argmax())
    counts = count(smoothing.samples)
    bounds = smoothed_bounds(counts, chosen, smoothing, max_k)
    lead = (counts[chosen] - np.delete(counts, chosen).max()) / smoothing.samples
    return chosen if bounds[0] > 0 else ABSTAIN, float(lead), bounds[1:]
