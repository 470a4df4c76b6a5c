"""Find the texts that quote or neighbour each other. Held-out rows flatter a model that was trained on their family."""

import numpy as np

from lipjax.text.corpus import Corpus

# So many tokens in a row seldom recur by chance. A power of two.
_QUOTE = 16
# Shorter ones often do, so they count only in a corpus of phrases, where longer rows quote this share of all.
_SHORT_QUOTES, _SHARE_OF_PHRASES = (8, 4), 0.5
_LONGEST_READ = 512
_MULTIPLIER, _FILTER_BITS = 0x9E3779B97F4A7C15, 24
# Rows that lie together in a file often share a source or a subject.
_STRETCHES = 400


def _quotes(tokens: np.ndarray, size: int) -> np.ndarray:
    """A hash of the tokens from each place on."""
    hashes = np.pad(tokens, (0, size)).astype(np.uint64)
    for span in (2**power for power in range(size.bit_length() - 1)):
        hashes = hashes[:-span] * np.uint64(pow(_MULTIPLIER, span, 2**64)) + hashes[span:]
    return hashes * np.uint64(_MULTIPLIER)


def _longest_quoting(corpus: Corpus, size: int) -> np.ndarray:
    """For each text, the longest one that holds its middle. That may be itself."""
    parts = [
        _quotes(tokens.flat, size)[tokens.offsets[:-1] + np.maximum(tokens.lengths - size, 0) // 2]
        for _, tokens in corpus.in_chunks(_LONGEST_READ)
    ]
    middles, own = np.unique(np.concatenate(parts), return_inverse=True)
    by_length = np.argsort(corpus.lengths, kind="stable")
    rank, best, may_match = np.argsort(by_length), np.zeros(len(middles), int), np.zeros(2**_FILTER_BITS, bool)
    may_match[middles >> (64 - _FILTER_BITS)] = True
    for rows, tokens in corpus.in_chunks(_LONGEST_READ):
        quotes = _quotes(tokens.flat, size)[:-1]
        places = np.flatnonzero(may_match[quotes >> (64 - _FILTER_BITS)])
        found = np.searchsorted(middles[:-1], quotes[places])
        text, matches = np.searchsorted(tokens.offsets, places, "right") - 1, middles[found] == quotes[places]
        np.maximum.at(best, found[matches], rank[rows[text[matches]]])
    return np.where(corpus.lengths >= size, by_length[best[own]], np.arange(len(own)))


def families_of(corpus: Corpus) -> np.ndarray:
    """A text joins the longest one that quotes it, and that one its neighbours in the file."""
    heads = _longest_quoting(corpus, _QUOTE)
    are_phrases = (corpus.lengths[heads] > corpus.lengths).mean() > _SHARE_OF_PHRASES
    for size in _SHORT_QUOTES if are_phrases else ():
        heads = np.where(corpus.lengths < 2 * size, _longest_quoting(corpus, size), heads)
    while (heads != heads[heads]).any():
        heads = heads[heads]
    return heads * _STRETCHES // max(len(heads), _STRETCHES)
