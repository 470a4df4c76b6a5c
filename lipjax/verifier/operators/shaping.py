"""The ONNX operators that only move values: reshaping, transposing, slicing, padding and joining."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from lipjax.errors import LipjaxError
from lipjax.verifier.geometry import Shape
from lipjax.verifier.graph import Builder, Tensor
from lipjax.verifier.onnx_models import MAX_TENSOR_SIZE
from lipjax.verifier.operators.arithmetic import masked
from lipjax.verifier.operators.moves import ZERO, Concat, broadcast, constant, reshape, take, transposed
from lipjax.verifier.operators.reading import Call, Reader, Value


def _axis(call: Call, axis: Any) -> int:
    return normalize_axis_index(int(axis), len(call.tensor().shape))


def _read_reshape(call: Call) -> Tensor:
    tensor, literal_zero = call.tensor(), call.attribute("allowzero", 0)
    shape = [tensor.shape[i] if n == 0 and not literal_zero else int(n) for i, n in enumerate(call.setting("shape", 1))]
    return reshape(call.builder, tensor, shape)


def _read_flatten(call: Call) -> Tensor:
    return reshape(call.builder, call.tensor(), (math.prod(call.tensor().shape[: call.attribute("axis", 1)]), -1))


def squeezed(call: Call, shape: Shape) -> Shape:
    axes = call.setting("axes", 1, None)
    if axes is not None and len(axes) == 0:
        raise LipjaxError("an empty list of axes is ambiguous")
    return np.broadcast_to(0, shape).squeeze(None if axes is None else tuple(axes)).shape


def unsqueezed(call: Call, shape: Shape) -> Shape:
    return np.expand_dims(np.broadcast_to(0, shape), tuple(np.ravel(call.setting("axes", 1)).tolist())).shape


def _read_transpose(call: Call) -> Tensor:
    order = call.attribute("perm", range(len(call.tensor().shape))[::-1])
    return transposed(call.builder, call.tensor(), [_axis(call, axis) for axis in order])


def slice_places(call: Call, shape: Shape) -> Iterator[tuple[int, range]]:
    """Each axis that a Slice node cuts, with the places that it keeps."""
    starts, ends = call.setting("starts", 1), call.setting("ends", 2)
    axes, steps = call.setting("axes", 3, range(len(starts))), call.constant(4, [1] * len(starts))
    for start, end, axis, step in zip(starts, ends, normalize_axis_tuple(list(axes), len(shape)), steps, strict=True):
        if step < 0 and end in (2**31 - 1, 2**63 - 1):
            raise LipjaxError("runtimes disagree on a backward slice that ends at the largest integer")
        # ONNX clamps a start before the first element, where Python gives an empty backward slice.
        yield axis, range(shape[axis])[max(int(start), -shape[axis]) : int(end) : int(step)]


def _read_slice(call: Call) -> Tensor:
    return reduce(lambda x, cut: take(call.builder, x, *cut), slice_places(call, call.tensor().shape), call.tensor())


def _read_gather(call: Call) -> Tensor:
    tensor, places, axis = call.tensor(), call.constant(1), _axis(call, call.attribute("axis", 0))
    picked = take(call.builder, tensor, axis, np.arange(tensor.shape[axis])[places.ravel()])
    return reshape(call.builder, picked, tensor.shape[:axis] + places.shape + tensor.shape[axis + 1 :])


def _read_split(call: Call) -> list[Tensor]:
    tensor, axis = call.tensor(), _axis(call, call.attribute("axis", 0))
    size, count = tensor.shape[axis], call.attribute("num_outputs", call.n_outputs)
    edges = np.minimum(np.cumsum([0, *call.setting("split", 1, [-(-size // count)] * count)]), size)
    return [take(call.builder, tensor, axis, range(start, end)) for start, end in pairwise(edges)]


def _read_pad(call: Call) -> Tensor:
    tensor, mode = call.tensor(), call.require("mode", "constant", "reflect", "edge", "wrap")
    pads, value = np.reshape(call.setting("pads", 1), (2, -1)), np.asarray(call.setting("value", 2, 0), float)
    if np.abs(pads).max() > MAX_TENSOR_SIZE or (mode != "constant" and pads.min() < 0):
        raise LipjaxError("its pads are too large, or negative in a mode that copies values")
    filled = np.zeros([1] * len(tensor.shape), bool)
    for axis, (before, after) in zip(call.constant(3, range(len(tensor.shape))), pads.T, strict=True):
        if mode in ("reflect", "wrap") and max(before, after) > tensor.shape[axis] - (mode == "reflect"):
            raise LipjaxError(f"runtimes disagree on mode={mode!r} with pads longer than the axis")
        places = np.pad(np.arange(tensor.shape[axis]) + 1, (max(before, 0), max(after, 0)), mode) - 1
        places = places[max(-before, 0) : len(places) - max(-after, 0)]
        tensor = take(call.builder, tensor, _axis(call, axis), places)
        filled = filled | np.moveaxis(np.reshape(places == ZERO, [-1] + [1] * (filled.ndim - 1)), 0, axis)
    return masked(call.builder, tensor, ~filled, value.reshape(())) if value.any() and filled.any() else tensor


def concatenated(builder: Builder, parts: Sequence[Value], axis: int) -> Tensor:
    tensors = [part if isinstance(part, Tensor) else constant(builder, part) for part in parts]
    return builder.add(Concat(axis), *tensors) if tensors[1:] else tensors[0]


def _read_concat(call: Call) -> Tensor:
    parts = [part for part in call.inputs if part is not None and 0 not in part.shape]
    return concatenated(call.builder, parts, normalize_axis_index(call.attribute("axis"), len(parts[0].shape)))


def _read_tile(call: Call) -> Tensor:
    tensor = call.tensor()
    for axis, (length, count) in enumerate(zip(tensor.shape, call.constant(1), strict=True)):
        tensor = take(call.builder, tensor, axis, np.arange(min(length * int(count), MAX_TENSOR_SIZE + 1)) % length)
    return tensor


def _read_dropout(call: Call) -> Tensor:
    for name in ("ratio", "seed"):  # They act only in training.
        call.attribute(name, None)
    call.require("is_test", 1)
    if call.constant(2, False):
        raise LipjaxError("training_mode is not supported")
    return call.tensor()


def _read_shape(call: Call) -> np.ndarray:
    return np.array(call.tensor().shape[call.attribute("start", 0) : call.attribute("end", None)], np.int64)


READERS: dict[str, Reader] = {
    "Identity": lambda call: call.tensor(),
    "Dropout": _read_dropout,
    "Shape": _read_shape,
    "Reshape": _read_reshape,
    "Flatten": _read_flatten,
    "Squeeze": lambda call: reshape(call.builder, call.tensor(), squeezed(call, call.tensor().shape)),
    "Unsqueeze": lambda call: reshape(call.builder, call.tensor(), unsqueezed(call, call.tensor().shape)),
    "Transpose": _read_transpose,
    "Slice": _read_slice,
    "Gather": _read_gather,
    "Split": _read_split,
    "Pad": _read_pad,
    "Concat": _read_concat,
    "Expand": lambda call: broadcast(call.builder, call.tensor(), call.constant(1).tolist()),
    "Tile": _read_tile,
}
