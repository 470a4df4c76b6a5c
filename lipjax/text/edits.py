"""Between the user's text and the plain one that a search works on, and what a search reports."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lipjax.text.alphabet import PAD, Alphabet


class Finding(NamedTuple):
    """What a method learned of one text."""

    margin_bound: np.ndarray
    witness: str | None = None
    distance: int | None = None
    """The edits that make the witness, where free changes make that fewer than its Levenshtein distance."""


def edit_distance(text: Sequence[Any], other: Sequence[Any], most: int | None = None) -> int:
    """Past `most`, it is one more than that."""
    from rapidfuzz.distance import Levenshtein

    return Levenshtein.distance(text, other, score_hint=8, score_cutoff=most)


class PlainText:
    """A text without its free changes, and with `room` blanks at either end in place of its own white space.

    White space at the ends is free, so edits may lie as far out as they like. R - 1 blanks for each edit let them.
    """

    def __init__(self, text: str, alphabet: Alphabet, room: int) -> None:
        tokens, (start, end) = alphabet.tokens_of(text), (0, len(text))
        if alphabet.blank:
            inked = np.flatnonzero((tokens != alphabet.size) & (tokens != PAD))
            start, end = (inked[0], inked[-1] + 1) if len(inked) else (0, 0)
        self._room = alphabet.blank[:1] * room
        self._before, self._padded, self._after = text[:start], self._room + text[start:end] + self._room, text[end:]
        tokens = alphabet.tokens_of(self._padded)
        self._places = np.flatnonzero(tokens != alphabet.size)
        self.text = alphabet.spelled(tokens[self._places])

    def restored(self, edited: str) -> str:
        """The user's text with the edits that turn the plain one into `edited`."""
        from rapidfuzz.distance import Levenshtein

        pieces, done = [], 0
        for edit in Levenshtein.editops(self.text, edited, score_hint=8):
            kind, old, new = edit.tag, edit.src_pos, edit.dest_pos
            place = int(self._places[old]) if old < len(self._places) else len(self._padded)
            pieces += [self._padded[done:place], "" if kind == "delete" else edited[new]]
            done = place + (kind != "insert")
        whole, room = "".join(pieces) + self._padded[done:], len(self._room)
        whole = whole[:room].lstrip(self._room) + whole[room:]
        kept = max(len(whole.rstrip(self._room)), len(whole) - room)
        return self._before + whole[:kept] + self._after


def search_plainly(search: Callable[[str], Finding], text: str, alphabet: Alphabet, room: int) -> Finding:
    """Run a search on the plain text, so that no free change moves its result."""
    plain = PlainText(text, alphabet, room)
    bound, edited, _ = search(plain.text)
    if edited is None:
        return Finding(bound)
    witness, distance = plain.restored(edited), edit_distance(plain.text, edited)
    # A witness that adds no white space of its own is more convincing.
    if edit_distance(text, witness) > distance:
        tight = PlainText(text, alphabet, 0)
        if (other := search(tight.text).witness) is not None and edit_distance(text, tight.restored(other)) <= distance:
            witness = tight.restored(other)
    return Finding(bound, witness, distance)
