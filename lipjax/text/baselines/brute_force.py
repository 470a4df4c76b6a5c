"""Forward passes over every neighbour. It uses nothing of exact search, so that it can be its oracle."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from lipjax.text.edits import Finding

_CHARACTERS_AT_ONCE = 2**22


def _neighbours(text: str, characters: str) -> Iterator[str]:
    for place in range(len(text) + 1):
        head, tail, rest = text[:place], text[place:], text[place + 1 :]
        yield head + rest
        for character in characters:
            yield head + character + tail
            yield head + character + rest


def _within(text: str, characters: str, k: int) -> Iterator[str]:
    """Every string within k edits, some of them several times."""
    if k == 0:
        yield text
        return
    seen = set()
    for nearer in _within(text, characters, k - 1):
        if nearer not in seen:
            seen.add(nearer)
            yield from _neighbours(nearer, characters)


def brute_force(
    logits: Callable[[list[str]], np.ndarray], text: str, leader: int, characters: str, max_k: int, work_limit: float
) -> Finding:
    """The least margin at each budget, up to the first that has a witness or passes the work limit."""
    bound = np.full(max_k, -np.inf)
    n_strings = 1
    for k in range(1, max_k + 1):
        n_strings *= (len(text) + k) * (2 * len(characters) + 1)
        if n_strings * (len(text) + k) > work_limit:
            break
        strings, least = _within(text, characters, k), np.inf
        while chunk := list(islice(strings, _CHARACTERS_AT_ONCE // (len(text) + 32) + 1)):
            scores = logits(chunk)
            margins = scores[:, leader] - np.delete(scores, leader, axis=1).max(axis=1)
            if (changed := scores.argmax(axis=1) != leader).any():
                return Finding(bound, chunk[np.where(changed, margins, np.inf).argmin()])
            least = min(least, margins.min())
        bound[k - 1] = least
    return Finding(bound)
