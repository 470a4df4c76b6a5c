"""One-sided votes: a flag that no added text can remove.

Every n-gram reads one row of its length's table, which votes between 0 and 1. A stretch's score is the sum over the
distinct rows that the n-grams which end in it read, and a text is flagged if any stretch passes the threshold. Most
rows hold 0, so this works on the host, on lists of the others.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from lipjax.errors import LipjaxError, require_range
from lipjax.text.alphabet import PAD, Alphabet, Tokens
from lipjax.text.hashes import GOLDEN
from lipjax.text.network import MAX_WIDTH, Ballot
from lipjax.text.threats import TextThreat
from lipjax.text.votes.network import Votes

LARGEST_VOTE, LONGEST_STRETCH = 255, 256
_GOLDEN = np.uint32(GOLDEN)


def as_read(tokens: Tokens, reads_as: np.ndarray) -> Tokens:
    """Each token in its plain form. Those that are read as PAD are not read at all."""
    plain = reads_as.take(tokens.flat)
    kept = np.flatnonzero(plain != PAD)
    return Tokens(plain.take(kept), np.searchsorted(kept, tokens.offsets))


def ngram_rows_ending_at(tokens: Tokens, n_orders: int, n_rows: int) -> Iterator[np.ndarray]:
    """For each length, the row of the n-gram that ends at each token, or row 0 if it starts before the text does.

    Stored models depend on these very hashes.
    """
    flat, (starts, lengths) = tokens.flat, (tokens.offsets[:-1], tokens.lengths)
    state = np.ones(len(flat) + 1, np.uint32)
    for order in range(n_orders):
        before = state[:-1]
        state[1:] = ((before ^ (before >> 15)) + flat) * _GOLDEN
        rows = state[1:] >> (33 - n_rows.bit_length())
        for place in range(order):
            rows[starts[lengths > place] + place] = 0
        yield rows


class Voters(NamedTuple):
    """The n-grams of one length that vote. Each counts in the stretches that start from `earliest` up to its `end`."""

    end: np.ndarray
    earliest: np.ndarray
    vote: np.ndarray


def most_removed(votes: np.ndarray, max_k: int) -> np.ndarray:
    """[texts, max_k]: the most votes of n-grams that hold any of k places. `votes` is [lengths, ends, texts]."""
    width, stretch, _ = votes.shape
    padded = np.pad(votes, ((0, 0), (width - 1, width - 1), (0, 0)))
    size = stretch + width - 1
    # fresh[d] is what holds a place and not the one d + 1 before it.
    fresh = np.zeros((width, size, votes.shape[2]), np.int32)
    for d, order in combinations_with_replacement(range(width), 2):
        fresh[d] += padded[order, order - d : order - d + size]
    fresh = fresh.cumsum(axis=0, dtype=np.int32)
    best, most = fresh[-1], []
    for _ in range(max_k):
        # The most with its last place here or before. Taking that last place to be nearer than it is would count less.
        up_to = np.maximum.accumulate(best, axis=0)
        most.append(up_to[-1])
        best = fresh[-1].copy()
        for d in range(width):
            np.maximum(best[d + 1 :], up_to[: size - d - 1] + fresh[d, d + 1 :], out=best[d + 1 :])
    return np.stack(most, axis=1)


class FlagVotes(Votes):
    """Two classes, of which one is the flag."""

    # Half steps, so that no score ties with the threshold.
    steps_per_vote = 2 * (LARGEST_VOTE + 1)

    def __init__(self, tables: np.ndarray, reads_as: np.ndarray, stretch: int, threshold: int, flag: int) -> None:
        """`tables` is uint8 [lengths, rows], and a text is flagged if a stretch has more than `threshold` of that."""
        if tables.dtype != np.uint8 or tables.ndim != 2 or tables.shape[1].bit_count() != 1 or tables[:, 0].any():
            raise LipjaxError("a flag's tables must be uint8, with a power of two of rows, and 0 in the first")
        if reads_as.dtype != np.uint16 or reads_as[PAD] != PAD or not np.array_equal(reads_as[reads_as], reads_as):
            raise LipjaxError("a flag must read each token as one that it reads as itself")
        require_range("the longest n-gram", len(tables), 1, MAX_WIDTH)
        require_range("the stretch", stretch, 1, LONGEST_STRETCH)
        require_range("the threshold", threshold, 0, 2**28)
        require_range("the flagged class", flag, 0, 1)
        self.tables, self.reads_as = nnx.Variable(jnp.asarray(tables)), nnx.Variable(jnp.asarray(reads_as))
        self.stretch, self.threshold, self.threat = int(stretch), int(threshold), TextThreat(flags=(int(flag),))
        self._most_in_an_edit = 2 * int(np.arange(1, len(tables) + 1) @ tables.max(axis=1))

    @property
    def width(self) -> int:
        return self.tables.shape[0]

    @property
    def n_classes(self) -> int:
        return 2

    @property
    def per_edit(self) -> float:
        return self._in_votes(self._most_in_an_edit)

    @property
    def values_per_text(self) -> int:
        return self.width * self.stretch // 4

    def as_read(self, alphabet: Alphabet) -> Alphabet:
        groups = dict.fromkeys(range(alphabet.size), "")
        reads_as = np.asarray(self.reads_as.get_value()).tolist()
        for token, spelling in sorted(enumerate(alphabet.spellings, 1), key=lambda one: reads_as[one[0]] != one[0]):
            groups[reads_as[token]] += spelling
        ignored = alphabet.blank + groups.pop(PAD) + alphabet.ignored
        drops_unknown = alphabet.drops_unknown or reads_as[-1] == PAD
        spellings = tuple(filter(None, groups.values()))
        return replace(alphabet, spellings=spellings, drops_unknown=drops_unknown, blank="", ignored=ignored)

    def _voters(self, tokens: Tokens, text_start: np.ndarray) -> Iterator[Voters]:
        tables = np.asarray(self.tables.get_value())
        for table, rows in zip(tables, ngram_rows_ending_at(tokens, *tables.shape), strict=True):
            end = np.flatnonzero(table.take(rows) > 0)
            # Sorting by row and then by place puts each n-gram right after the last one that read its row.
            keys = np.sort(rows[end].astype(np.int64) << 32 | end)
            row, end = keys >> 32, keys.astype(np.int32)
            earliest = np.maximum(end - (self.stretch - 1), text_start[end])
            np.maximum(earliest[1:], (end[:-1] + 1) * (row[1:] == row[:-1]), out=earliest[1:])
            yield Voters(end, earliest, table.take(row).astype(np.int32))

    @property
    def lead_unread(self) -> int:
        """The flag's lead in steps where nothing votes."""
        head_start, (flag,) = np.asarray(self._head_start(), np.int64), self.threat.flags
        return int(head_start[flag] - head_start[1 - flag]) - 2 * self.threshold - 1

    def _best_stretches(self, tokens: Tokens) -> tuple[list[Voters], np.ndarray]:
        """For each text, the best score in the high 32 bits, and where its stretch starts in the low ones."""
        size, starts, is_read = len(tokens.flat), tokens.offsets[:-1], tokens.lengths > 0
        voters = list(self._voters(tokens, np.repeat(starts.astype(np.int32), tokens.lengths)))
        changes = np.zeros(size + 1, np.int32)
        for end, earliest, vote in voters:
            np.add.at(changes, earliest, vote)
            changes[end + 1] -= vote
        # Of equal stretches the last is best, since edits push votes out at its end.
        best = np.zeros(len(starts), np.int64)
        best[is_read] = np.maximum.reduceat(np.cumsum(changes[:size]) << 32 | np.arange(size), starts[is_read])
        return voters, best

    def ballot(self, whole: Tokens, leader: int, rival: int) -> Ballot:
        reads_as, sign = np.asarray(self.reads_as.get_value()), 1 if leader in self.threat.flags else -1
        voters, best = self._best_stretches(tokens := as_read(whole, reads_as))
        held = self._held(voters, tokens, np.array([0]), start := best & (2**32 - 1))[..., 0]
        (order, end), places = np.nonzero(held), np.flatnonzero(reads_as.take(whole.flat) != PAD)
        votes, head_start = (self._in_votes(sign * steps) for steps in (2 * held[order, end], self.lead_unread))
        return Ballot(places[start + end - order], places[start + end] + 1, votes, head_start)

    @partial(jax.profiler.annotate_function, name="flags")
    def _leads(self, whole: Tokens, max_k: int) -> tuple[np.ndarray, np.ndarray]:
        """The flag's lead in steps, and what 0 to max_k edits can take from either class's."""
        voters, best = self._best_stretches(tokens := as_read(whole, np.asarray(self.reads_as.get_value())))
        lead = 2 * (best >> 32) + self.lead_unread
        lost = np.tile(self._most_in_an_edit * np.arange(max_k + 1), (len(lead), 1))
        if max_k and len(flagged := np.flatnonzero((lead > 0) & (tokens.lengths > 0))):
            held = self._held(voters, tokens, flagged, best[flagged] & (2**32 - 1))
            budgets = min(max_k, self.stretch)
            pushed_out = np.cumsum(held[:, ::-1].sum(axis=0)[:budgets], axis=0).T
            removed = np.minimum(most_removed(held, budgets) + pushed_out, best[flagged, None] >> 32)
            lost[flagged, 1:] = np.minimum(lost[flagged, 1:], 2 * removed[:, np.arange(max_k).clip(max=budgets - 1)])
        return lead, lost

    def _held(self, voters: list[Voters], tokens: Tokens, texts: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """[lengths, ends, texts]: the votes that count in the stretches of these texts that start at `starts`."""
        column = np.full(len(tokens.lengths), -1, np.int32)
        column[texts] = np.arange(len(texts))
        column, starts = np.repeat(column, tokens.lengths), np.append(starts, -1)
        held = np.zeros((self.width, self.stretch, len(texts)), np.int32)
        for own, (end, earliest, vote) in zip(held, voters, strict=True):
            start = starts[text := column[end]]
            counts = np.flatnonzero((earliest <= start) & (start <= end))
            own[end[counts] - start[counts], text[counts]] = vote[counts]
        return held

    def _logits(self, lead: Any) -> Any:
        signs = np.array([[1, -1], [-1, 1]], np.int32)[self.threat.flags[0]]
        return lead.__array_namespace__().stack([self._in_votes(sign * lead) / 2 for sign in signs], axis=-1)

    def batch_logits(self, tokens: Tokens) -> np.ndarray:
        return self._logits(self._leads(tokens, 0)[0])

    def batch_evidence(self, tokens: Tokens, max_k: int) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        lead, lost = self._leads(tokens, max_k)
        return self._logits(lead), (lead, lost)

    def evidence(self, tokens: Int[Array, " length"], max_k: int) -> tuple[Array, Array]:
        leaves, structure = jax.tree.flatten(self)

        def on_the_host(leaves: list[Any], tokens: Any) -> tuple[np.ndarray, np.ndarray]:
            network, text = jax.tree.unflatten(structure, map(np.asarray, leaves)), np.asarray(tokens)
            lead, lost = network._leads(Tokens(text, np.array([0, len(text)])), max_k)
            return lead[0].astype(np.int32), lost[0].clip(max=2**31 - 1).astype(np.int32)

        shapes = jax.ShapeDtypeStruct((), jnp.int32), jax.ShapeDtypeStruct((max_k + 1,), jnp.int32)
        return jax.pure_callback(on_the_host, shapes, leaves, tokens, vmap_method="sequential")

    def __call__(self, tokens: Int[Array, " length"]) -> Float[Array, " classes"]:
        return self._logits(self.evidence(tokens, 0)[0].astype(jnp.float32))

    def bound(self, evidence: tuple[Any, Any], k: Any) -> Any:
        lead, lost = evidence
        covered = k.__array_namespace__().minimum(k, lost.shape[-1] - 1)
        further = ((k - covered) * self._most_in_an_edit).reshape(*[1] * lead.ndim, -1)
        return self._left_after(abs(lead)[..., None], lost[..., covered.astype(np.int32)].astype(k.dtype) + further)

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        settings = {"stretch": self.stretch, "threshold": self.threshold, "flag": self.threat.flags[0]}
        return settings, {"tables": np.asarray(self.tables[...]), "reads_as": np.asarray(self.reads_as[...])}

    @classmethod
    def from_stored(cls, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray], n_tokens: int) -> Self:
        if arrays["reads_as"].shape != (n_tokens,) or arrays["reads_as"].max() >= n_tokens:
            raise LipjaxError("the alphabet does not fit the weights")
        return cls(arrays["tables"], arrays["reads_as"], settings["stretch"], settings["threshold"], settings["flag"])
