"""`FlagVotes`."""

from typing import NamedTuple

import numpy as np

from lipjax.text.alphabet import PAD, Alphabet
from lipjax.text.exporting.bands import radius_of
from lipjax.text.exporting.builder import DOUBLE, FLOAT, INT, OnnxWriter
from lipjax.text.exporting.tokens import characters, hashed, padded, rows_of, taps
from lipjax.text.votes.flags import FlagVotes


class _Cast(NamedTuple):
    """The n-grams that vote, and one more that does not, so that there are always some."""

    entry: str
    """In the tables, end to end."""
    end: str
    earliest: str
    vote: str


def _cast(graph: OnnxWriter, network: FlagVotes, tokens: str) -> _Cast:
    """Here an n-gram is found from its start. One that runs past the text holds PAD, and reads the first row."""
    tables, width = np.asarray(network.tables[...]), network.width
    own, orders = taps(graph, padded(graph, tokens, 0, width), width), np.arange(width)[:, None]
    rows = rows_of(graph, graph.Concat(*hashed(graph, own), axis=0), tables.shape[1])
    entries = graph.Mul(graph.Add(rows, orders * tables.shape[1]), graph.Sign(graph.Concat(*own, axis=0)))
    ends = graph.Add(graph.Range(0, graph.Size(own[0]), 1), orders)
    has_vote = graph.Reshape(graph.Greater(graph.Gather(tables.ravel(), entries), np.uint8(0)), [-1])
    keys = graph.Concat([0], graph.Compress(graph.Add(graph.Mul(entries, 2**32), ends), has_vote), axis=0)
    keys = graph.TopK(keys, graph.Shape(keys), largest=0, outputs=2)[0]
    entry, end = graph.Div(keys, 2**32), graph.low_bits(keys)
    # From the last n-gram with the same row, or else from before the text's start.
    gap = graph.Cast(graph.Sub(keys, graph.Concat([-1], graph.part(keys, 0, -1), axis=0)), to=DOUBLE)
    reach = graph.Cast(graph.Min(gap, float(network.stretch)), to=INT)
    earliest = graph.Max(graph.Sub(graph.Add(end, 1), reach), 0)
    return _Cast(entry, end, earliest, graph.Cast(graph.Gather(tables.ravel(), entry), to=FLOAT))


def _most_removed(graph: OnnxWriter, held: str, width: int, stretch: int, budgets: int) -> str:
    """As `most_removed`. `held` is [lengths, ends] end to end, and then a 0."""
    size = stretch + width - 1
    apart, order, place = np.ogrid[:width, :width, :size]
    end = place + order - apart - (width - 1)
    index = np.where((apart <= order) & (end >= 0) & (end < stretch), order * stretch + end, width * stretch)
    fresh = graph.CumSum(graph.ReduceSum(graph.Gather(held, index), [1], keepdims=0), 0)
    # Row i of this has ones from place i + 1 on, so the first of `up_to` is 0, for no place at all.
    is_before = np.triu(np.ones((size, size + 1), np.float32), 1)
    earlier, best, most = np.maximum(place[0] - apart[:, 0], 0), graph.Gather(fresh, width - 1), []
    for _ in range(budgets):
        up_to = graph.ReduceMax(graph.Mul(graph.Unsqueeze(best, [1]), is_before), [0], keepdims=0)
        most.append(graph.Gather(up_to, [size]))
        best = graph.ReduceMax(graph.Add(graph.Gather(up_to, earlier), fresh), [0], keepdims=0)
    return graph.Concat(*most, axis=0)


def _radius_when_flagged(graph: OnnxWriter, network: FlagVotes, cast: _Cast, scores: str, lead: str, max_k: int) -> str:
    (width, n_rows), stretch = network.tables.shape, network.stretch
    start, budgets = graph.ArgMax(scores, select_last_index=1), min(max_k, stretch)
    counts = graph.And(graph.LessOrEqual(cast.earliest, start), graph.LessOrEqual(start, cast.end))
    place = graph.Add(graph.Mul(graph.Div(cast.entry, n_rows), stretch), graph.Sub(cast.end, start))
    spare = width * stretch + 1
    held = graph.ScatterElements(
        np.zeros(spare + 1, np.float32), graph.Where(counts, place, spare), cast.vote, reduction="add"
    )
    from_the_end = np.arange(width)[:, None] * stretch + stretch - 1 - np.arange(budgets)[None]
    pushed_out = graph.CumSum(graph.ReduceSum(graph.Gather(held, from_the_end), [0], keepdims=0), 0)
    removed = graph.Add(_most_removed(graph, held, width, stretch, budgets), pushed_out)
    removed = graph.Gather(graph.Min(removed, graph.ReduceMax(scores)), np.arange(max_k).clip(max=budgets - 1))
    lost = graph.Mul(graph.Cast(removed, to=DOUBLE), 2 / network.steps_per_vote)
    is_left = graph.Greater(lead, graph.Min(lost, network.per_edit * np.arange(1.0, max_k + 1)))
    return graph.ReduceSum(graph.Cast(is_left, to=DOUBLE), keepdims=0)


def flag_logits(graph: OnnxWriter, network: FlagVotes, alphabet: Alphabet, max_k: int) -> tuple[str, str]:
    """The logits and the radius, as doubles. Floats hold every sum of votes exactly."""
    reads_as = np.asarray(network.reads_as[...], int)
    tokens = graph.Gather(reads_as, characters(graph, alphabet, np.append(reads_as != PAD, False)))
    cast = _cast(graph, network, tokens)
    blank = graph.Expand(np.float32(0), graph.Add(graph.Shape(tokens), 2))
    places = graph.Concat(cast.earliest, graph.Add(cast.end, 1), axis=0)
    changes = graph.ScatterElements(
        blank, places, graph.Concat(cast.vote, graph.Neg(cast.vote), axis=0), reduction="add"
    )
    scores, step = graph.CumSum(changes, 0), 1 / network.steps_per_vote
    best = graph.Cast(graph.ReduceMax(scores, keepdims=0), to=DOUBLE)
    lead = graph.Add(graph.Mul(best, 2 * step), network.lead_unread * step)
    flagged, other = graph.branch(), graph.branch()
    radii = {
        "then_branch": (flagged, _radius_when_flagged(flagged, network, cast, scores, lead, max_k)),
        "else_branch": (other, radius_of(other, other.Abs(lead), network.per_edit, max_k)),
    }
    branches = {name: own.finished(name, [], {f"{x}_out": (x, DOUBLE, [])}) for name, (own, x) in radii.items()}
    radius = graph.If(graph.And(graph.Greater(lead, 0.0), graph.Greater(graph.Size(tokens), 0)), **branches)
    return graph.Mul(lead, [-0.5, 0.5] if network.threat.flags[0] else [0.5, -0.5]), radius
