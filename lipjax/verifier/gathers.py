"""Picking values by places that are known in advance, in both directions without a scatter."""

from collections.abc import Callable, Hashable
from functools import lru_cache

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.runtime.primitives import linear_map, look_up, unfused

Places = Callable[..., np.ndarray]
"""From hashable settings to the place that each output reads, or -1 for a zero."""


@lru_cache(256)
def _readers(size: int, places: Places, *settings: Hashable) -> np.ndarray:
    """The inverse of the places, as [most readers, size]."""
    flat = places(*settings).ravel()
    order = np.argsort(flat, kind="stable")[(flat < 0).sum() :]
    rank = np.arange(len(order)) - np.searchsorted(flat[order], flat[order])
    readers = np.full((rank.max(initial=0) + 1, size), -1)
    readers[rank, flat[order]] = order
    return readers


def _gather(values: Array, places: np.ndarray) -> Array:
    """[channels, n, batch] to [channels, *places.shape, batch], with zeros for negative places."""
    channels, size, lanes = values.shape
    first = (np.arange(channels, dtype=np.int32) * size).reshape(-1, *[1] * places.ndim)
    rows = look_up(unfused(values).reshape(-1, lanes), jnp.add(first, np.maximum(places, 0).astype(np.int32)[None]))
    return rows * (places >= 0).astype(np.float32)[None, ..., None] if (places < 0).any() else rows


def _spread(values: Array, _size: int, places: Places, *settings: Hashable) -> Array:
    return _gather(values, places(*settings)).reshape(len(values), -1, values.shape[-1])


def collect(columns: Array, size: int, places: Places, *settings: Hashable) -> Array:
    """The transpose of `_spread`. JAX's own would be a scatter, which is much slower."""
    gathered = _gather(columns, _readers(size, places, *settings))
    if gathered.shape[1] > 32:
        return gathered.sum(axis=1)
    return sum((gathered[:, reader] for reader in range(1, gathered.shape[1])), gathered[:, 0])


def spread(values: Array, places: Places, *settings: Hashable) -> Array:
    """[channels, size, batch] to [channels, places, batch]."""
    return linear_map(values, _spread, collect, values.shape[1], places, *settings)


def collected(columns: Array, size: int, places: Places, *settings: Hashable) -> Array:
    """Its transpose."""
    return linear_map(columns, collect, _spread, size, places, *settings)
