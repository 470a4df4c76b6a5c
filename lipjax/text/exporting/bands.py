"""`NgramVotes` and `WordPairVotes`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lipjax.text.exporting.builder import DOUBLE, END, FLOAT, OnnxWriter, signed
from lipjax.text.exporting.tokens import hashed, padded, rows_of, scrambled, taps
from lipjax.text.hashed_words import WORD_BITS
from lipjax.text.hashes import GOLDEN, gap_sides, outwards
from lipjax.text.votes.contests import Duels, Race, Switches
from lipjax.text.votes.ngrams import FULL_SCORE, HALF_BAND, NgramVotes

# No text has more windows than this.
_MOST_WINDOWS = 2**25


def _window_ids(graph: OnnxWriter, windows: str, width: int, n_tokens: int) -> str:
    """Equal only for equal windows, and 0 for that of only PAD. They are numbered anew before they would overflow."""
    ids, done = None, 0
    while done < width:
        room = 2**63 // (_MOST_WINDOWS if ids else 1)
        count = max(size for size in range(1, width - done + 1) if n_tokens**size <= room)
        powers = [n_tokens ** (tap - done) if done <= tap < done + count else 0 for tap in range(width)]
        fresh = graph.MatMul(powers, windows)
        ids = graph.Add(graph.Mul(graph.Unique(ids, outputs=3)[2], n_tokens**count), fresh) if ids else fresh
        done += count
    return ids or ""


def _character_rows(graph: OnnxWriter, network: NgramVotes, tokens: str, windows: str) -> tuple[str, str]:
    """The states that give the rows of scores and of bands, each as [rows, windows]."""
    width = network.width
    scored = taps(
        graph, tokens if network.lowered is None else graph.Gather(np.asarray(network.lowered[...], int), tokens), width
    )
    states = list(hashed(graph, (scored[tap] for tap in outwards(width)[: max(network.orders)])))
    places = np.arange(width) - np.triu(np.ones((width, width), int), 1)
    powers = np.array([pow(GOLDEN, place + 1, 2**32) for place in range(width)])
    gaps = graph.low_bits(graph.MatMul(powers[places] * (1 - np.eye(width, dtype=int)), windows))
    bands = graph.times(graph.Add(scrambled(graph, gaps), np.array(gap_sides(width))[:, None]), signed(GOLDEN))
    return graph.Concat(*(states[order - 1] for order in network.orders), axis=0), bands


def _word_rows(graph: OnnxWriter, pair: Sequence[str], windows: str) -> tuple[str, str]:
    (whole,), (stems,) = (hashed(graph, [own]) for own in (windows, graph.Div(windows, 2**WORD_BITS)))
    return graph.Concat(whole, stems, list(hashed(graph, pair, are_wide=True))[-1], axis=0), whole


def _band_ends(graph: OnnxWriter, centres: np.ndarray, rows: str) -> tuple[str, str]:
    """How far all of a window's bands reach up and down. Two channels share a byte, so the file opens sooner."""
    tops, n_channels = (centres + HALF_BAND).astype(np.uint8), centres.shape[1]
    first, second = (
        tops[:, : (n_channels + 1) // 2],
        np.pad(tops[:, (n_channels + 1) // 2 :], ((0, 0), (0, n_channels % 2))),
    )
    packed = graph.Gather(first + 16 * second, rows)
    halves = [packed]
    if n_channels > 1:
        halves = [graph.BitwiseAnd(packed, np.uint8(15)), graph.BitShift(packed, np.uint8(4), direction="RIGHT")]

    def over_gaps(reduce: Any) -> str:
        parts = [reduce(graph.Cast(half, to=FLOAT), [0], keepdims=0) for half in halves]
        return graph.part(graph.Concat(*parts, axis=1), 0, n_channels, axis=1) if parts[1:] else parts[0]

    return over_gaps(graph.ReduceMin), graph.Sub(np.float32(2 * HALF_BAND), over_gaps(graph.ReduceMax))


def _totals(graph: OnnxWriter, network: NgramVotes, unpadded: str, n_tokens: int) -> str:
    """[channels] doubles. Floats hold every integer on the way exactly."""
    width = network.width
    tokens = padded(graph, unpadded, width, width - 1)
    windows = graph.Concat(*(own := taps(graph, tokens, width)), axis=0)
    is_words = network.threat.unit == "word"
    states = _word_rows(graph, own, windows) if is_words else _character_rows(graph, network, tokens, windows)
    score_rows, band_rows = (
        rows_of(graph, *own) for own in zip(states, (network.scores.n_rows, network.bands.n_rows), strict=True)
    )
    score = graph.ReduceSum(graph.Cast(graph.Gather(network.scores.unpacked(), score_rows), to=FLOAT), [0], keepdims=0)
    top, bottom = _band_ends(graph, network.bands.unpacked(), band_rows)
    zero, full = np.float32(0), np.float32(FULL_SCORE)
    if isinstance(network.contest, Race):
        slack = graph.Add(graph.ReduceMax(score, [1]), graph.ReduceMin(score, [1]))
        score = graph.Sub(score, graph.Floor(graph.Mul(slack, np.float32(0.5))))
    up, down = graph.Mul(graph.Clip(score, zero, full), top), graph.Mul(graph.Clip(score, -full, zero), bottom)
    votes, ids = graph.Cast(graph.Add(up, down), to=DOUBLE), _window_ids(graph, windows, width, n_tokens)
    if network.once:
        ids, first = graph.Unique(ids, outputs=2)
        votes = graph.Gather(votes, first)
    return graph.MatMul(graph.Sign(graph.Cast(ids, to=DOUBLE)), votes)


def _duels(graph: OnnxWriter, contest: Duels, totals: str, head_start: np.ndarray) -> str:
    n_classes, one_hot = contest.n_classes, np.eye(contest.n_channels)
    signs = np.stack([contest.standings(one_hot, np.full(len(one_hot), own)) for own in range(n_classes)]) / -2
    ahead = (head_start[:, None] - head_start[None]) / 2 + np.diag(np.full(n_classes, float(END)))
    return graph.ReduceMin(graph.Add(graph.MatMul(totals, signs), ahead), [1], keepdims=0)


def radius_of(graph: OnnxWriter, lead: Any, per_edit: float, max_k: int) -> str:
    """For each lead, the most edits that leave it positive. Both count in the same unit."""
    is_left = graph.Greater(graph.Unsqueeze(lead, [-1]), per_edit * np.arange(1.0, max_k + 1))
    return graph.ReduceSum(graph.Cast(is_left, to=DOUBLE), [-1], keepdims=0)


def band_logits(graph: OnnxWriter, network: NgramVotes, tokens: str, n_tokens: int, max_k: int) -> tuple[str, str]:
    """The logits, and as doubles the radius: one, or for several labels one for each."""
    totals, contest, step = _totals(graph, network, tokens, n_tokens), network.contest, 1 / network.steps_per_vote
    head_start = np.rint(np.asarray(network.offsets(), float) / step)
    if isinstance(contest, Switches):
        logits = graph.Mul(graph.Sub(head_start, graph.Mul(totals, 2.0)), step)
        least_lead = graph.Abs(logits)
    elif isinstance(contest, Duels):
        logits = graph.Mul(_duels(graph, contest, totals, head_start), step)
        least_lead = graph.Mul(graph.ReduceMax(logits, keepdims=0), 2.0)
    else:
        logits = graph.Mul(graph.Add(totals, head_start), step)
        least_lead = margin_of(graph, logits)
    return logits, radius_of(graph, least_lead, network.per_edit, max_k)


def margin_of(graph: OnnxWriter, logits: str) -> str:
    return graph.MatMul(graph.TopK(logits, [2], outputs=2)[0], [1.0, -1.0])
