"""Sliding windows in any number of dimensions, for convolution and pooling."""

import math
from functools import lru_cache

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.errors import LipjaxError
from lipjax.runtime.primitives import linear_map, look_up, unfused
from lipjax.verifier.geometry import Shape, Window
from lipjax.verifier.onnx_models import MAX_TENSOR_SIZE
from lipjax.verifier.operators.reading import Call


@lru_cache(256)
def sources(window: Window, spatial: Shape) -> np.ndarray:
    """[taps, positions]: the flat place that each tap reads, or -1 in the padding."""
    positions = window.positions(spatial)
    if min(positions) < 1 or window.taps * math.prod(positions) > 4 * MAX_TENSOR_SIZE:
        raise LipjaxError(f"a window of {window.kernel} does not fit an input of {spatial}, or is too large")
    taps, starts = (np.indices(grid).reshape(len(spatial), -1) for grid in (window.kernel, positions))
    dilation, stride, before, size = np.array([window.dilation, window.stride, window.before, spatial])[..., None, None]
    places = taps[:, :, None] * dilation + starts[:, None] * stride - before
    inside = ((places >= 0) & (places < size)).all(axis=0)
    return np.where(inside, np.ravel_multi_index(tuple(places), spatial, mode="clip"), -1)


@lru_cache(256)
def _readers(window: Window, spatial: Shape) -> np.ndarray:
    """The inverse of `sources`, as [overlap, places]."""
    flat = sources(window, spatial).ravel()
    order = np.argsort(flat, kind="stable")[(flat < 0).sum() :]
    rank = np.arange(len(order)) - np.searchsorted(flat[order], flat[order])
    readers = np.full((rank.max(initial=0) + 1, math.prod(spatial)), -1)
    readers[rank, flat[order]] = order
    return readers


def _gather(values: Array, places: np.ndarray) -> Array:
    """[channels, n, batch] to [channels, *places.shape, batch], with zeros for negative places."""
    channels, size, lanes = values.shape
    first = (np.arange(channels, dtype=np.int32) * size).reshape(-1, *[1] * places.ndim)
    rows = look_up(unfused(values).reshape(-1, lanes), jnp.add(first, np.maximum(places, 0).astype(np.int32)[None]))
    return rows * (places >= 0).astype(np.float32)[None, ..., None] if (places < 0).any() else rows


def _unfold(values: Array, window: Window, spatial: Shape) -> Array:
    """[channels, places, batch] to [channels, taps * positions, batch]."""
    return _gather(values, sources(window, spatial)).reshape(len(values), -1, values.shape[-1])


def _fold(columns: Array, window: Window, spatial: Shape) -> Array:
    """The transpose of `_unfold`. JAX's own would be a scatter, which is much slower."""
    gathered = _gather(columns, _readers(window, spatial))
    if gathered.shape[1] > 32:
        return gathered.sum(axis=1)
    return sum((gathered[:, reader] for reader in range(1, gathered.shape[1])), gathered[:, 0])


def unfold(values: Array, window: Window) -> Array:
    """[N, C, *spatial, batch] to [N, C, taps, *positions, batch], with zeros in the padding."""
    n, channels, *spatial, lanes = values.shape
    columns = linear_map(values.reshape(n * channels, -1, lanes), _unfold, _fold, window, tuple(spatial))
    return columns.reshape(n, channels, window.taps, *window.positions(tuple(spatial)), lanes)


def read_window(call: Call, kernel: Shape) -> Window:
    spatial = call.tensor().shape[2:]
    rank = len(spatial)
    stride, dilation = (tuple(call.attribute(name, [1] * rank)) for name in ("strides", "dilations"))
    pads = tuple(call.attribute("pads", [0] * 2 * rank))
    if not rank or {len(kernel), len(stride), len(dilation), len(pads) / 2} != {rank}:
        raise LipjaxError(f"its window does not have the {rank} spatial axes of its input")
    if min(*kernel, *stride, *dilation) < 1 or min(pads) < 0:
        raise LipjaxError("its kernel, strides and dilations must be positive, and its pads not negative")
    window = Window(tuple(kernel), stride, dilation, pads[:rank], pads[rank:])
    mode = call.require("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if mode == "NOTSET":
        return window
    if any(pads):
        raise LipjaxError("it has both pads and auto_pad")
    if mode == "VALID":
        return window
    total = (-(-np.array(spatial) // stride) - 1) * stride + window.reach - spatial
    if (total < 0).any() or max(dilation) > 1:
        # Runtimes disagree on these, so a proof could be about another function than the one that runs.
        raise LipjaxError(f"auto_pad={mode} with dilations or with a stride above the kernel is ambiguous; use pads")
    small, large = tuple((total // 2).tolist()), tuple((total - total // 2).tolist())
    before, after = (small, large) if mode == "SAME_UPPER" else (large, small)
    return window._replace(before=before, after=after)
