"""Untidy some training texts in the ways that cannot be free changes, so that the model learns to bear them."""

import numpy as np

from lipjax.text.alphabet import PAD, Alphabet, Tokens, offsets_of

# Shares of the texts in a pass.
_SPACED_OUT, _RULED = 0.33, 0.1
# The last is in no alphabet, and so stands for every unknown character.
_RULES = "--..==__**~#+—─•\ud800"


def _inserted(tokens: Tokens, places: np.ndarray, values: np.ndarray | int, by_text: np.ndarray) -> Tokens:
    return Tokens(np.insert(tokens.flat, places, values), tokens.offsets + offsets_of(by_text))


def _spaced_out(rng: np.random.Generator, tokens: Tokens, width: int) -> Tokens:
    added = np.minimum(rng.geometric(0.7, len(tokens.lengths)), width) * (rng.random(len(tokens.lengths)) < _SPACED_OUT)
    blanks = np.flatnonzero(tokens.flat == PAD)
    n_blanks = np.diff(np.searchsorted(blanks, tokens.offsets))
    return _inserted(tokens, np.repeat(blanks, np.repeat(added, n_blanks)), PAD, added * n_blanks)


def _ruled(rng: np.random.Generator, tokens: Tokens, alphabet: Alphabet, width: int) -> Tokens:
    """A run of one symbol, before or after the text. Longer runs would add no window."""
    is_ruled = rng.random(len(tokens.lengths)) < _RULED
    rows = np.flatnonzero(is_ruled)
    is_after = rng.random(len(rows)) < 0.7
    runs = np.repeat(rng.choice(alphabet.tokens_of(_RULES), (len(rows), 1)), width + 1, axis=1)
    runs[np.arange(len(rows)), np.where(is_after, 0, -1)] *= rng.random(len(rows)) < 0.3
    return _inserted(
        tokens, np.repeat(tokens.offsets[rows + is_after], width + 1), runs.ravel(), is_ruled * (width + 1)
    )


def untidied(rng: np.random.Generator, tokens: Tokens, alphabet: Alphabet, width: int) -> Tokens:
    return _spaced_out(rng, _ruled(rng, tokens, alphabet, width), width)
