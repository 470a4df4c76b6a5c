"""From code points to tokens, and from tokens to the rows of a table."""

from collections.abc import Iterable, Iterator

import numpy as np

from lipjax.text.alphabet import PAD, Alphabet
from lipjax.text.exporting.builder import END, INT, OnnxWriter, signed
from lipjax.text.hashed_words import BASE, STEM, WORD_BITS, HashedWords
from lipjax.text.hashes import GOLDEN

CODE_POINTS = "code_points"
# Two tables give the powers for texts of up to 2^25 characters.
_LOW_POWERS, _HIGH_POWERS = 2**12, 2**13


def padded(graph: OnnxWriter, tokens: str, before: int, after: int) -> str:
    return graph.Concat(np.full(before, PAD), tokens, np.full(after, PAD), axis=0)


def characters(graph: OnnxWriter, alphabet: Alphabet, is_read: np.ndarray | None = None) -> str:
    """Only the tokens that `is_read` names are kept, by default all but that of a dropped character."""
    points = graph.Clip(graph.Cast(CODE_POINTS, to=INT), 0, len(alphabet.lookup) - 1)
    tokens = graph.Cast(graph.Gather(alphabet.lookup, points), to=INT)
    kept = graph.Less(tokens, alphabet.size) if is_read is None else graph.Gather(is_read, tokens)
    return graph.Compress(tokens, kept, axis=0)


def _times_power(graph: OnnxWriter, values: str, base: int, exponents: str, factor: int = 1) -> str:
    low = signed([pow(base, exponent, 2**32) for exponent in range(_LOW_POWERS)])
    high = signed([factor * pow(base, _LOW_POWERS * exponent, 2**32) % 2**32 for exponent in range(_HIGH_POWERS)])
    values = graph.times(values, graph.Gather(low, graph.Mod(exponents, _LOW_POWERS)))
    return graph.times(values, graph.Gather(high, graph.Div(exponents, _LOW_POWERS)))


def scrambled(graph: OnnxWriter, state: str) -> str:
    return graph.BitwiseXor(state, graph.Div(state, 2**15))


def words(graph: OnnxWriter, reader: HashedWords) -> str:
    """As `HashedWords.encode`. A first word of its own spares every step the case of none."""
    flat = graph.Concat([PAD, 1, PAD], characters(graph, reader.characters), [PAD], axis=0)
    is_blank = graph.Equal(flat, PAD)
    edges = graph.Squeeze(graph.NonZero(graph.Xor(graph.part(is_blank, 0, -1), graph.part(is_blank, 1, END))), [0])
    # The blank before each word, and its last character.
    before, last = (graph.part(edges, first, END, step=2) for first in (0, 1))
    sums = graph.CumSum(_times_power(graph, flat, BASE, graph.Range(0, graph.Size(flat), 1)), 0)
    ends = graph.Min(graph.Add(before, [[STEM], [2**30]]), last)
    held, inverse = (
        graph.low_bits(graph.Sub(graph.Gather(sums, ends), graph.Gather(sums, before))),
        pow(BASE, -1, 2**32),
    )
    hashes = _times_power(graph, held, inverse, before, inverse * GOLDEN)
    stem = graph.Mul(graph.Div(graph.Gather(hashes, 0), 2 ** (WORD_BITS + 1)), 2**WORD_BITS)
    whole = graph.Div(graph.times(scrambled(graph, graph.Gather(hashes, 1)), signed(GOLDEN)), 2 ** (32 - WORD_BITS))
    return graph.part(graph.Max(graph.Add(stem, whole), 1), 1, END)


def taps(graph: OnnxWriter, tokens: str, width: int) -> list[str]:
    """Token j of every whole window, as [1, windows], for each j."""
    row = graph.Unsqueeze(tokens, [0])
    return [graph.part(row, tap, tap - width + 1 or END, axis=1) for tap in range(width)]


def hashed(graph: OnnxWriter, ordered: Iterable[str], are_wide: bool = False) -> Iterator[str]:
    """The state of the hash after each of these taps. Tokens that `are_wide` have more than 16 bits."""
    state = None
    for tap in ordered:
        total = graph.Add(tap, scrambled(graph, state) if state else 1)
        yield (state := graph.times(graph.low_bits(total) if state and are_wide else total, signed(GOLDEN)))


def rows_of(graph: OnnxWriter, states: str, n_rows: int) -> str:
    return graph.Div(states, 2**32 // n_rows)
