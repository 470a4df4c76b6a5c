"""Training batches of one shape: whole texts, packed as short pieces."""

import math
from collections.abc import Iterator
from itertools import count, islice
from typing import NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array, Float

from lipjax.text.alphabet import Tokens
from lipjax.text.options import TrainOptions
from lipjax.text.pieces import PieceReader, count_pieces, plan_pieces

PIECE_WINDOWS = 32
# Training sees a random stretch of a longer text. Prediction and certification always read all of it.
LONGEST_STRETCH = 2048
_FEWEST_STEPS = 300


class Duration(NamedTuple):
    """How long a recipe trains unless the user says otherwise."""

    batch_size: int
    epochs: float
    most_steps: int


class Batch(NamedTuple):
    pieces: Array
    text: Array
    """The text of each piece. Spare pieces hold only PAD."""
    targets: Array
    weights: Array
    """Each text's weight in the loss, and 0 for spare places."""

    def sum_by_text(self, values: Array) -> Array:
        return jax.ops.segment_sum(values, self.text, len(self.targets), indices_are_sorted=True)

    def cross_entropy(self, logits: Float[Array, "texts classes"]) -> Float[Array, ""]:
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, self.targets)
        return (losses * self.weights).sum()


class TextBatches:
    """Shuffled passes over the texts, with about `batch_size` texts in a step."""

    def __init__(self, tokens: Tokens, targets: np.ndarray, width: int, options: TrainOptions, usual: Duration) -> None:
        seed, batch_size = options.seed, options.batch_size or usual.batch_size
        self._tokens, self._targets, self._width, self._seed = tokens, targets, width, seed
        self._lengths = np.minimum(tokens.lengths, LONGEST_STRETCH)
        self._sizes = count_pieces(self._lengths, width, PIECE_WINDOWS)
        self._batch_size = min(batch_size, len(targets))
        self._capacity = int(max(self._batch_size * self._sizes.mean(), self._sizes.max()))
        self._reader = PieceReader(tokens, PIECE_WINDOWS + width)
        steps = math.ceil((options.epochs or usual.epochs) * self._sizes.sum() / self._capacity)
        self.steps = steps if options.epochs else min(max(steps, _FEWEST_STEPS), usual.most_steps)

    def _rows(self) -> Iterator[np.ndarray]:
        for epoch in count():
            order = np.random.default_rng([self._seed, 0, epoch]).permutation(len(self._sizes))
            filled = np.cumsum(self._sizes[order])
            start = 0
            while start < len(order):
                end = int(np.searchsorted(filled, (filled[start - 1] if start else 0) + self._capacity, "right"))
                yield order[start:end]
                start = end

    def starting_at(self, step: int) -> Iterator[Batch]:
        for index, rows in islice(enumerate(self._rows()), step, self.steps):
            yield self._pack(rows, np.random.default_rng([self._seed, 1, index]))

    def _pack(self, rows: np.ndarray, rng: np.random.Generator) -> Batch:
        first, last = self._tokens.offsets[rows], self._tokens.offsets[rows + 1] - self._lengths[rows]
        starts = rng.integers(first, last, endpoint=True)
        plan = plan_pieces(starts, starts + self._lengths[rows], self._width, PIECE_WINDOWS)

        def filled(values: np.ndarray, dtype: type, spare: int = 0) -> Array:
            whole: np.ndarray = np.full((self._capacity, *values.shape[1:]), spare, dtype)
            whole[: len(values)] = values
            return jax.device_put(whole)

        return Batch(
            filled(self._reader.read(plan, PIECE_WINDOWS + self._width - 1), np.int32),
            filled(plan.text, np.int32, spare=len(rows) - 1),
            filled(self._targets[rows], np.int32),
            filled(np.full(len(rows), 1 / self._batch_size), np.float32),
        )
