"""Training batches of one shape: whole texts, packed as short pieces."""

import math
from collections.abc import Iterator
from functools import reduce
from itertools import islice, starmap
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array, Float

from lipjax.text.alphabet import PAD, Alphabet, Tokens, offsets_of
from lipjax.text.corpus import Corpus
from lipjax.text.options import TrainOptions
from lipjax.text.pieces import PieceReader, count_pieces, plan_pieces
from lipjax.text.repeats import first_in_text
from lipjax.text.untidy import untidied

PIECE_WINDOWS = 32
# Training sees a random stretch of a longer text. Prediction and certification always read all of it.
LONGEST_STRETCH = 2048
_CHUNK_TOKENS = 2**23


class Duration(NamedTuple):
    """How long a recipe trains unless the user says otherwise."""

    batch_size: int
    epochs: float
    most_steps: int
    fewest_steps: int = 300


class TextBatch(NamedTuple):
    pieces: Array
    text: Array
    """The text of each piece. Spare pieces hold only PAD."""
    targets: Array
    weights: Array
    """Each text's weight in the loss, and 0 for spare places."""
    counted: Array
    """Which windows of each piece vote."""

    def sum_by_text(self, values: Array) -> Array:
        return jax.ops.segment_sum(values, self.text, len(self.targets), indices_are_sorted=True)

    def cross_entropy(self, logits: Float[Array, "texts classes"]) -> Float[Array, ""]:
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, self.targets)
        return (losses * self.weights).sum()


class _Chunk(NamedTuple):
    """Some texts in memory, as one pass sees them."""

    reader: PieceReader
    offsets: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def _beyond(tokens: Tokens, longest: int) -> np.ndarray:
    """The positions past the first so many tokens of each text."""
    excess = np.maximum(tokens.lengths - longest, 0)
    return np.arange(excess.sum()) + np.repeat(tokens.offsets[1:] - np.cumsum(excess), excess)


class TextBatches:
    """Shuffled passes over the texts, with about `batch_size` texts in a step."""

    def __init__(
        self, corpus: Corpus, width: int, options: TrainOptions, usual: Duration, whole: int = 1, once: bool = False
    ) -> None:
        """A stretch starts at a multiple of `whole` tokens. With `once`, only a text's distinct windows count."""
        counts = np.bincount(corpus.targets, minlength=corpus.n_classes)
        # Every class counts the same, so that naming the largest one buys nothing.
        self._class_weights = counts.mean() / np.maximum(counts, 1)
        self._whole, self._once = whole, once
        self._corpus, self._width = corpus, width
        self._seed, self._deletion = options.seed, options.deletion or 0.0
        self._batch_size = min(
            options.batch_size or min(usual.batch_size, len(corpus.targets) // 8 + 64), len(corpus.targets)
        )
        usual_lengths = np.minimum(np.ceil(corpus.lengths * (1 - self._deletion)).astype(int), LONGEST_STRETCH)
        sizes = count_pieces(usual_lengths, width, PIECE_WINDOWS)
        # A whole number of pieces for each of up to 8 devices.
        self._capacity = -(-int(max(self._batch_size * sizes.mean(), sizes.max())) // 8) * 8
        self.steps_per_epoch = sizes.sum() / self._capacity
        steps = math.ceil((options.epochs or usual.epochs) * self.steps_per_epoch)
        self.steps = steps if options.epochs else min(max(steps, usual.fewest_steps), usual.most_steps)

    def _chunk(self, rng: np.random.Generator, texts: Corpus) -> _Chunk:
        longest = min(LONGEST_STRETCH, self._capacity * PIECE_WINDOWS - self._width + 1)
        lengths = np.minimum(texts.lengths, int(longest / (1 - self._deletion)))
        tokens = texts.file.read(
            texts.starts + self._whole * rng.integers(0, (texts.lengths - lengths) // self._whole, endpoint=True),
            lengths,
        )
        if self._deletion:
            tokens = tokens.without(np.flatnonzero(rng.random(len(tokens.flat), np.float32) < self._deletion))
        elif isinstance(texts.alphabet, Alphabet) and texts.alphabet.blank:
            tokens = untidied(rng, tokens, texts.alphabet, self._width)
        tokens = tokens.without(_beyond(tokens, longest))
        weights = self._class_weights[texts.targets] * texts.weights / self._batch_size
        return _Chunk(PieceReader(tokens, PIECE_WINDOWS + self._width), tokens.offsets, texts.targets, weights)

    def _steps(self) -> Iterator[tuple[_Chunk, np.ndarray]]:
        rng, lengths = np.random.default_rng(self._seed), self._corpus.lengths
        n_tokens = np.minimum(lengths, LONGEST_STRETCH / (1 - self._deletion)).sum()
        while True:
            for rows in np.array_split(rng.permutation(len(lengths)), int(n_tokens // _CHUNK_TOKENS) + 1):
                chunk = self._chunk(rng, self._corpus.part(rows))
                filled = offsets_of(count_pieces(np.diff(chunk.offsets), self._width, PIECE_WINDOWS))
                start = 0
                while start < len(rows):
                    end = int(np.searchsorted(filled, filled[start] + self._capacity, "right")) - 1
                    yield chunk, np.arange(start, end)
                    start = end

    def starting_at(self, step: int) -> Iterator[TextBatch]:
        return starmap(self._pack, islice(self._steps(), step, self.steps))

    def _pack(self, chunk: _Chunk, rows: np.ndarray) -> TextBatch:
        plan = plan_pieces(chunk.offsets[rows], chunk.offsets[rows + 1], self._width, PIECE_WINDOWS)

        def filled(values: np.ndarray, dtype: type, spare: int = 0) -> Any:
            whole: np.ndarray = np.full((self._capacity, *values.shape[1:]), spare, dtype)
            whole[: len(values)] = values
            return whole

        pieces = chunk.reader.read(plan, PIECE_WINDOWS + self._width - 1)
        counted = reduce(np.maximum, (pieces[:, tap : tap + PIECE_WINDOWS] for tap in range(self._width))) != PAD
        return TextBatch(
            filled(pieces, np.int32),
            filled(plan.text, np.int32, spare=len(rows) - 1),
            filled(chunk.targets[rows], np.int32),
            filled(chunk.weights[rows], np.float32),
            filled(counted & first_in_text(pieces, plan.offsets, self._width) if self._once else counted, bool),
        )
