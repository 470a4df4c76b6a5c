"""Texts as a Python list or an Arrow column. A column is read in place, without a string for each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np

MAX_CHARACTERS = 20_000_000

Texts = Sequence[str] | Any
"""The column has the type large_string, and no nulls."""


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


def from_code_points(points: np.ndarray) -> str:
    return points.astype("<u4", copy=False).tobytes().decode("utf-32-le", "surrogatepass")


def _offsets(column: Any) -> np.ndarray:
    return np.frombuffer(column.buffers()[1], np.int64, len(column) + 1, 8 * column.offset)


def sizes(texts: Texts) -> np.ndarray:
    """At least each text's length, and at most four times it."""
    if isinstance(texts, Sequence) or not len(texts):
        return np.fromiter(map(len, texts), np.int64, len(texts))
    return np.diff(_offsets(texts))


def utf8_bytes(column: Any) -> np.ndarray:
    offsets = _offsets(column) if len(column) else [0]
    return np.frombuffer(column.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def end_to_end(texts: Texts) -> tuple[np.ndarray, np.ndarray]:
    """The code points of all texts, and each text's length."""
    if isinstance(texts, Sequence):
        return code_points("".join(texts)), sizes(texts)
    data = utf8_bytes(texts)
    if data.max(initial=0) < 128:
        return data, sizes(texts)
    from pyarrow.compute import utf8_length

    return code_points(str(data.data, "utf-8")), utf8_length(texts).to_numpy()
