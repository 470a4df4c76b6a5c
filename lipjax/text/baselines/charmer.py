"""The Charmer attack (Abad Rocamora et al., ICML 2024): a greedy search, one edit at a time."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from lipjax.data.texts import code_points
from lipjax.text.alphabet import Alphabet
from lipjax.text.local import Locality

NOTHING = -1
POSITIONS = 20
_CHARACTERS_AT_ONCE, _TEXT_COST = 2**22, 32


class Edits(NamedTuple):
    """Each edit puts the code point `typed`, or NOTHING, in place of `removes` characters, 0 or 1, at `place`."""

    place: np.ndarray
    removes: np.ndarray
    typed: np.ndarray

    def chosen(self, rows: np.ndarray) -> "Edits":
        return Edits(*(part[rows] for part in self))


Steps = Generator[tuple[str, Edits | None], np.ndarray, str | None]
"""A search, which asks for the scores of a text or of its edits, and gives any witness."""
Scorer = Callable[[Edits], np.ndarray]
"""The scores of one text after each edit, as [edits, classes]."""


def _edited(text: str, edits: Edits | None) -> Iterator[str]:
    if edits is None:
        yield text
        return
    for place, removes, typed in zip(*(part.tolist() for part in edits), strict=True):
        yield text[:place] + ("" if typed == NOTHING else chr(typed)) + text[place + removes :]


def _in_chunks(scores: Callable[[list[str]], np.ndarray], texts: Iterable[str]) -> np.ndarray:
    found, chunk, size = [], list[str](), 0
    for text in texts:
        if size > _CHARACTERS_AT_ONCE:
            found.append(scores(chunk))
            chunk, size = [], 0
        chunk.append(text)
        size += len(text) + _TEXT_COST
    return np.concatenate([*found, scores(chunk)])


def forward_scorer(scores: Callable[[list[str]], np.ndarray], text: str) -> Scorer:
    """For any classifier: one forward pass for each edit."""
    return lambda edits: _in_chunks(scores, _edited(text, edits))


def local_scorer(local: Locality, alphabet: Alphabet, bias: np.ndarray, text: str) -> Scorer:
    """For a sum over windows: only the windows that an edit touches."""
    raw = np.append(alphabet.tokens_of(text), alphabet.size)
    is_kept = raw != alphabet.size
    tokens, position = raw[is_kept], np.cumsum(is_kept) - is_kept

    def score(edits: Edits) -> np.ndarray:
        start = position[edits.place]
        token = alphabet.look_up(np.maximum(edits.typed, 0)).astype(int)
        new = np.where((edits.typed != NOTHING) & (token != alphabet.size), token, NOTHING)
        return local.after_edits(tokens, start, start + edits.removes * is_kept[edits.place], new) + bias[None]

    return score


def _margins(scores: np.ndarray, leader: int) -> np.ndarray:
    return scores[:, leader] - np.delete(scores, leader, axis=1).max(axis=1)


def _probes(text: str, probe_with: str, most: float) -> Edits:
    """Even slots are gaps and odd ones characters. Probe each with a space, or delete the space that is there."""
    place, removes = np.divmod(np.arange(2 * len(text) + 1), 2)
    probe = np.full(len(place), ord(probe_with))
    probe[1::2][code_points(text) == ord(probe_with)] = NOTHING
    if len(place) <= most:
        return Edits(place, removes, probe)
    # Too few queries for all go to characters, evenly spaced.
    likeliest = np.flatnonzero((removes == 1) & ((probe != NOTHING) | (probe[1::2] == NOTHING).all()))
    count = min(int(most), len(likeliest))
    return Edits(place, removes, probe).chosen(likeliest[(2 * np.arange(count) + 1) * len(likeliest) // (2 * count)])


def _candidates(slots: Edits, choices: np.ndarray, most: float, seed: int) -> Edits:
    """Every choice at every slot. With fewer queries, the best slots get their probes and random choices."""
    n_slots = len(slots.place)
    if n_slots * len(choices) <= most:
        return slots.chosen(np.repeat(np.arange(n_slots), len(choices)))._replace(typed=np.tile(choices, n_slots))
    n_slots = min(n_slots, max(math.isqrt(int(most)), int(most) // len(choices)))
    count = min(int(most) // n_slots, len(choices))
    typed = np.random.default_rng(seed).permuted(np.tile(choices, (n_slots, 1)), axis=1)[:, :count]
    typed[:, 0] = np.where(np.isin(slots.typed[:n_slots], choices), slots.typed[:n_slots], NOTHING)
    return slots.chosen(np.repeat(np.arange(n_slots), count))._replace(typed=typed.ravel())


def charmer_steps(
    text: str,
    leader: int,
    characters: str,
    max_k: int,
    n_positions: int = POSITIONS,
    probe_with: str = " ",
    queries: float = math.inf,
) -> Steps:
    """Each edit gets an equal share of the queries that are left."""
    choices = np.append(code_points(characters).astype(int), NOTHING)
    for step in range(max_k):
        share = queries / (max_k - step) - 1
        probes = _probes(text, probe_with, share / 2)
        ranks = np.argsort(_margins((yield text, probes), leader), kind="stable")
        edits = _candidates(probes.chosen(ranks[:n_positions]), choices, share - len(ranks), step)
        scores = yield text, edits
        margins = _margins(scores, leader)
        # Among equal margins, a tie that changes the prediction comes first.
        worst = np.lexsort((scores.argmax(axis=1) == leader, margins))[:1]
        text, queries = next(_edited(text, edits.chosen(worst))), queries - len(ranks) - len(scores) - 1
        if margins[worst[0]] <= 0 and (yield text, None).argmax() != leader:
            return text
    return None


def charmer(
    scorer_for: Callable[[str], Scorer],
    forward: Callable[[list[str]], np.ndarray],
    text: str,
    leader: int,
    *settings: Any,
) -> str | None:
    """Any text found that the `forward` pass classifies otherwise. `settings` are those of `charmer_steps`."""
    steps, scorer_for = charmer_steps(text, leader, *settings), lru_cache(1)(scorer_for)
    text, edits = next(steps)
    try:
        while True:
            text, edits = steps.send(forward([text]) if edits is None else scorer_for(text)(edits))
    except StopIteration as end:
        return end.value


def side_by_side(
    searches: Sequence[tuple[Steps, Callable[[str], str]]], scores: Callable[[list[str]], np.ndarray]
) -> list[str | None]:
    """Run searches in step, so that one call answers all. Each comes with what turns its strings into texts."""
    witnesses: list[str | None] = [None] * len(searches)
    asked = {index: next(steps) for index, (steps, _) in enumerate(searches)}
    while asked:
        texts = (searches[index][1](one) for index, request in asked.items() for one in _edited(*request))
        ends = np.cumsum([1 if edits is None else len(edits.place) for _, edits in asked.values()])
        for index, answer in zip(list(asked), np.split(_in_chunks(scores, texts), ends[:-1]), strict=True):
            steps, spelled = searches[index]
            try:
                asked[index] = steps.send(answer)
            except StopIteration as end:
                witnesses[index] = None if end.value is None else spelled(end.value)
                del asked[index]
    return witnesses
