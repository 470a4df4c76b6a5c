"""`explain`: the spans of a text that voted, which add up to its margin."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lipjax.data.labels import Label
from lipjax.errors import LipjaxError
from lipjax.store.model import Model
from lipjax.text.alphabet import PAD
from lipjax.text.classifiers import OwnModel

# Scripts without spaces are shown character by character.
_UNSPACED = "\u0e00-\u0eff\u2e80-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")


class VotedSpan(NamedTuple):
    """`text[start:end]` adds so many votes to the margin."""

    start: int
    end: int
    votes: float


@dataclass(frozen=True)
class Explanation:
    """Why one text has its margin. It is exactly `head_start + advice` plus the votes of `spans`, or those of `words`.

    Args:
        text: The text.
        leader: The name of the predicted class. For one of several labels, its name or `not` and its name.
        rival: That of the runner-up.
        margin: The leader's lead over it.
        head_start: What the model gives without reading, such as a bias or a flag's threshold.
        advice: What a guard's advisor added.
        spans: Every voter whose vote is not 0, in the order of the text. They overlap.
        words: The same votes, shared among the words that the voters cover. They do not overlap.

    >>> import lipjax
    >>> (why,) = lipjax.explain(lipjax.load("news"), ["The striker scored twice."])
    >>> why.leader, why.head_start + sum(span.votes for span in why.spans) == why.margin
    ('Sports', True)
    """

    text: str
    leader: str
    rival: str
    margin: float
    head_start: float
    advice: float
    spans: list[VotedSpan]
    words: list[VotedSpan]


def _spans(starts: np.ndarray, ends: np.ndarray, votes: np.ndarray) -> list[VotedSpan]:
    order = np.lexsort((ends, starts))
    return [VotedSpan(*own) for own in zip(*(x[order].tolist() for x in (starts, ends, votes)), strict=True) if own[2]]


def _by_word(text: str, places: np.ndarray, votes: np.ndarray) -> list[VotedSpan]:
    bounds = np.array([word.span() for word in _WORD.finditer(text)] or [(0, len(text))])
    word = np.maximum(np.searchsorted(bounds[:, 0], places, "right") - 1, 0)
    return _spans(bounds[:, 0], bounds[:, 1], np.bincount(word, votes, len(bounds)))


def explained(model: OwnModel, label: int | None, text: str, logits: np.ndarray, own: np.ndarray) -> Explanation:
    """`own` are the logits before any advice. Of several labels, None chooses the one with the least margin."""
    network, names = model.network, model.class_table.names
    if network.members:
        at = int(abs(logits).argmin()) if label is None else label
        network, names = network.members[at], (f"not {names[at]}", names[at])
        logits, own = np.array([0, logits[at]]), np.array([0, own[at]])
    leader, rival = np.argsort(-logits, kind="stable")[:2].tolist()
    tokens = model.alphabet.encode([text])
    ballot, (starts, ends) = network.ballot(tokens, leader, rival), model.alphabet.places(text)
    # A voter's span leaves out the blanks at its ends.
    inked = np.flatnonzero(tokens.flat != PAD)
    first, last = np.searchsorted(inked, ballot.start), np.searchsorted(inked, ballot.end) - 1
    quarter = (last - first + 1) // 4
    halves = np.concatenate([first + quarter, last - quarter])
    margin, before = (float(scores[leader] - scores[rival]) for scores in (logits, own))
    spans = _spans(starts[inked[first]], ends[inked[last]], ballot.votes)
    words = _by_word(text, starts[inked[halves]], np.tile(ballot.votes / 2, 2))
    return Explanation(text, names[leader], names[rival], margin, ballot.head_start, margin - before, spans, words)


def explain(model: Model, texts: Iterable[str], label: Label | None = None) -> list[Explanation]:
    """Give the spans of each text that voted, and by how much. They add up exactly to the margin.

    Args:
        model: A text model of votes, with or without an advisor.
        texts: [rows] texts.
        label: The one of several labels to explain. By default it is the closest call, which sets the text's margin.

    Returns:
        An `Explanation` for each text.

    >>> import lipjax
    >>> (why,) = explain(lipjax.load("news"), ["The striker scored twice."])
    >>> start, end, _ = max(why.words, key=lambda word: word.votes)
    >>> why.text[start:end]
    'striker'
    """
    if not isinstance(model, Model):
        raise LipjaxError(f"this needs a model from lipjax.load or lipjax.train, not a {type(model).__name__}")
    found: Any = model.explain(texts, label)
    return found
