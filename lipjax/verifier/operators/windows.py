"""Sliding windows in any number of dimensions, for convolution and pooling."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from jaxtyping import Array

from lipjax.errors import LipjaxError
from lipjax.runtime.primitives import HOST_FORMS
from lipjax.verifier.gathers import collect, collected, spread
from lipjax.verifier.geometry import Shape, Window
from lipjax.verifier.onnx_models import MAX_TENSOR_SIZE
from lipjax.verifier.operators.reading import Call

_FEW_TAPS = 32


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


def unfold(values: Array, window: Window) -> Array:
    """[N, C, *spatial, batch] to [N, C, taps, *positions, batch], with zeros in the padding."""
    n, channels, *spatial, lanes = values.shape
    columns = spread(values.reshape(n * channels, -1, lanes), sources, window, tuple(spatial))
    return columns.reshape(n, channels, window.taps, *window.positions(tuple(spatial)), lanes)


def folded(columns: Array, window: Window, spatial: Shape) -> Array:
    """The transpose of `unfold`: [N, C, taps, positions, batch] to [N, C, *spatial, batch]."""
    n, channels, *_, lanes = columns.shape
    values = collected(columns.reshape(n * channels, -1, lanes), math.prod(spatial), sources, window, spatial)
    return values.reshape(n, channels, *spatial, lanes)


def _folding_by_slices(size: int, places: Any, *settings: Any) -> Callable[[np.ndarray], np.ndarray] | None:
    """NumPy fuses nothing, so there one sum of slices for each tap is several times as fast as a gather."""
    if places is not sources or settings[0].taps > _FEW_TAPS or min(*settings[0].before, *settings[0].after) < 0:
        return None
    window, spatial = settings
    positions, ends = window.positions(spatial), np.add(window.before, spatial)
    starts = np.array(list(np.ndindex(window.kernel))) * window.dilation
    taps = [tuple(map(slice, x, x + (np.array(positions) - 1) * window.stride + 1, window.stride)) for x in starts]

    def fold(columns: np.ndarray) -> np.ndarray:
        channels, _, lanes = columns.shape
        padded = np.zeros((channels, *(ends + window.after), lanes), columns.dtype)
        for tap, part in zip(taps, columns.reshape(channels, -1, *positions, lanes).swapaxes(0, 1), strict=True):
            padded[:, *tap] += part
        return padded[:, *map(slice, window.before, ends)].reshape(channels, size, lanes)

    return fold


HOST_FORMS[collect] = _folding_by_slices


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
