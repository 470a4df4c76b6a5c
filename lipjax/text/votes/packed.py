"""A table of small integers, several to a word. A look-up is then one scalar load, which vectorises across texts."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Int

from lipjax.errors import LipjaxError
from lipjax.runtime.primitives import look_up, unfused


class PackedTable(nnx.Module):
    def __init__(self, table: np.ndarray, largest: int) -> None:
        """`table` is int8 [rows, columns], with a power of two of rows and no entry beyond ±largest."""
        table = np.asarray(table)  # A masked array would hide entries from the checks.
        if table.dtype != np.int8 or table.ndim != 2 or not table.size or len(table).bit_count() != 1 or len(table) < 2:
            raise LipjaxError("a vote table must be an int8 matrix with a power of two of rows")
        if table.min() < -largest or table.max() > largest:
            raise LipjaxError(f"a vote table has an entry beyond ±{largest}")
        self.n_rows, self.n_columns = table.shape
        self._bits = largest.bit_length() + 1
        n_words = -(-self.n_columns // (32 // self._bits))
        self._per_word = -(-self.n_columns // n_words)
        words = np.zeros((n_words, self.n_rows), np.uint32)
        for index, column in enumerate(table.view(np.uint8).T):
            word, field = divmod(index, self._per_word)
            words[word] |= np.left_shift(column, 32 - self._bits, dtype=np.uint32) >> (field * self._bits)
        self.words = nnx.Variable(jnp.asarray(words.view(np.int32).T))

    def __call__(self, rows: Int[Array, "windows *texts"]) -> Int[Array, "windows columns *texts"]:
        lanes = rows.shape[1:]
        words = unfused(jnp.moveaxis(look_up(self.words[...], rows), -1, 1))
        to_top = self._bits * jnp.arange(self._per_word, dtype=jnp.int32).reshape(1, 1, -1, *[1] * len(lanes))
        fields = (words[:, :, None] << to_top) >> (32 - self._bits)
        return fields.reshape(len(rows), -1, *lanes)[:, : self.n_columns]

    def unpacked(self) -> np.ndarray:
        words = np.asarray(self.words[...]).T
        table = np.empty((self.n_rows, self.n_columns), np.int8)
        for index in range(self.n_columns):
            word, field = divmod(index, self._per_word)
            table[:, index] = (words[word] << (field * self._bits)) >> (32 - self._bits)
        return table
