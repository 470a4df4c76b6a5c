"""A window function with self-attention among the window's centred n-grams."""

from collections.abc import Mapping
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from lipjax.errors import require_range
from lipjax.runtime.primitives import look_up
from lipjax.text.hashes import ngram_rows
from lipjax.text.votes.modules import ModuleVotes

# A row is met rarely, so its steps must count for more than those of the shared weights.
_TABLE_GAIN = 8.0


class WindowAttention(nnx.Module):
    def __init__(self, n_tokens: int, n_classes: int, width: int, rngs: nnx.Rngs, n_rows: int, size: int) -> None:
        require_range("the size of the table", n_rows * size, 2, 2**27)
        self.table = nnx.Param(jnp.zeros((n_rows, size), jnp.float32))
        self.lengths = nnx.Param(0.1 * rngs.params.normal((max(width - 1, 1), size), jnp.float32))
        self.project = nnx.Linear(size, 3 * size, use_bias=False, rngs=rngs)
        self.head = nnx.Linear(size, n_classes, use_bias=False, rngs=rngs)

    def __call__(self, tokens: Int[Array, " width"]) -> Float[Array, " classes"]:
        rows = jnp.stack(ngram_rows(list(tokens), self.table.shape[0])[-self.lengths.shape[0] :])
        ngrams = _TABLE_GAIN * look_up(self.table[...], rows) + self.lengths[...]
        queries, keys, values = jnp.split(self.project(ngrams), 3, axis=1)
        # Written element by element: products of such tiny matrices are slow.
        attention = jax.nn.softmax((queries[:, None] * keys[None]).sum(axis=2) / keys.shape[1] ** 0.5)
        return self.head((ngrams + attention.sum(axis=0)[:, None] * values).sum(axis=0))


class AttentionVotes(ModuleVotes):
    @classmethod
    def sized(cls, n_rows: int, size: int, n_classes: int, width: int, seed: int = 0) -> Self:
        return cls(partial(WindowAttention, n_rows=n_rows, size=size), 0, n_classes, width, seed)

    @classmethod
    def from_stored(
        cls, settings: Mapping[str, int], arrays: Mapping[str, np.ndarray], *_: object, **__: object
    ) -> Self:
        n_rows, size = arrays["table"].shape
        return cls.sized(n_rows, size, settings["classes"], settings["width"]).restored(settings, arrays)
