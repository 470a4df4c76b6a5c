"""The ONNX operators that make or take whole numbers and truths."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from onnx import TensorProto, helper

from lipjax.errors import LipjaxError
from lipjax.verifier.graph import Builder, Tensor
from lipjax.verifier.operators.arithmetic import Sum, add, clipped, masked, scale, times
from lipjax.verifier.operators.curves import reader
from lipjax.verifier.operators.moves import constant, picked, reshape, take, traced_back, with_rank
from lipjax.verifier.operators.reading import Call, Reader, Value
from lipjax.verifier.operators.softmax import Softmax, tie
from lipjax.verifier.operators.steps import LARGEST_WHOLE, Comparison, Sign, Stairs, Winner

_MOST_CONTENDERS = 1024


def whole(builder: Builder, tensor: Tensor, kind: np.dtype, way: str = "Round") -> Tensor:
    """As a type of whole numbers holds it. It also takes the rounding allowance off a result that is whole."""
    limits = max(np.iinfo(kind).min, 1 - LARGEST_WHOLE), min(np.iinfo(kind).max, LARGEST_WHOLE - 1)
    return builder.add(Stairs(way, limits), tensor)


def compared(builder: Builder, relation: str, left: Tensor, right: Tensor) -> Tensor:
    if relation.startswith("Greater"):
        relation, left, right = relation.replace("Greater", "Less"), right, left
    rank = max(len(left.shape), len(right.shape))
    return builder.add(Comparison(relation), with_rank(builder, left, rank), with_rank(builder, right, rank))


def _read_comparison(relation: str) -> Reader:
    return lambda call: compared(call.builder, relation, *map(call.lifted, call.inputs))


def is_zero(builder: Builder, tensor: Tensor) -> Tensor:
    return compared(builder, "Equal", tensor, constant(builder, np.zeros(())))


def _read_cast(call: Call) -> Tensor:
    for only_for_8_bits in ("saturate", "round_mode"):
        call.attribute(only_for_8_bits, None)
    old, new = call.kinds[0], call.kinds[1] if call.kinds[1:] else helper.tensor_dtype_to_np_dtype(call.attribute("to"))
    if new.name not in ("float32", "float64", "bool") and not (new.kind in "iu" and new.isbuiltin == 1):
        raise LipjaxError(f"a cast to {new} is not supported")
    call.kind, tensor = new, call.tensor()
    if new.kind == "f":
        return scale(call.builder, tensor, np.ones(())) if old == np.float64 else tensor  # Such a cast may round.
    if old.kind == "b" or old == new:
        return tensor
    if new.kind == "b":
        return is_zero(call.builder, is_zero(call.builder, tensor))
    return whole(call.builder, tensor, new, "Trunc")


def selected(builder: Builder, is_first: Value, first: Any, second: Any) -> Tensor:
    """At least one of the three depends on the input."""
    if not isinstance(is_first, Tensor):
        if not isinstance(first, Tensor):
            return masked(builder, second, ~is_first, first)
        if not isinstance(second, Tensor):
            return masked(builder, first, is_first, second)
    is_second = scale(builder, is_first, -np.ones(()), np.ones(())) if isinstance(is_first, Tensor) else ~is_first
    return add(builder, times(builder, is_first, first), times(builder, is_second, second))


def _read_where(call: Call) -> Tensor:
    call.kind = call.kinds[1]
    condition, *branches = call.inputs
    assert condition is not None
    return selected(call.builder, condition, *(x if isinstance(x, Tensor) else np.asarray(x, float) for x in branches))


def _along_one_axis(places: np.ndarray, shape: tuple[int, ...]) -> int | None:
    """The axis that each row of flat `places` runs through, whole and in order, if there is one."""
    for axis, length in enumerate(shape):
        stride = math.prod(shape[axis + 1 :])
        if length == places.shape[1] and (places == places[:, :1] + stride * np.arange(length)).all():
            return axis if not (places[:, 0] // stride % length).any() else None
    return None


def _read_argmax(call: Call, sign: int) -> Tensor:
    """It compares the values before they were moved, where patches serve, and a softmax by its logits."""
    builder, tensor, keeps = call.builder, call.tensor(), call.attribute("keepdims", 1)
    call.require("select_last_index", 0)
    axis = normalize_axis_index(call.attribute("axis", 0), len(tensor.shape))
    if not 1 < (count := tensor.shape[axis]) <= _MOST_CONTENDERS:
        raise LipjaxError(f"its axis must have 2 to {_MOST_CONTENDERS:,} values")
    shape = (*tensor.shape[:axis], *[1] * keeps, *tensor.shape[axis + 1 :])
    places = np.moveaxis(np.arange(math.prod(tensor.shape)).reshape(tensor.shape), axis, -1).reshape(-1, count)
    earlier: Any = tensor.number, places
    unsure = 0.0
    while earlier and (own := _along_one_axis(earlier[1], builder.shapes[earlier[0]])) is not None:
        (number, places), axis = earlier, own
        earlier, node = traced_back(builder, number, places), builder.nodes[number - 1] if number else None
        if node and sign > 0 and isinstance(node.operator, Softmax) and node.operator.axis == axis and not unsure:
            earlier, unsure = (node.inputs[0], places), tie()
    values = Tensor(number, builder.shapes[number])
    pairs = (take(builder, values, axis, own) for own in np.triu_indices(count, 1)[::sign])
    winners = builder.add(Winner(axis, count, unsure), builder.add(Sum(subtract=True), *pairs))
    call.kind = np.dtype(np.int64)
    return picked(
        builder,
        winners,
        np.ravel_multi_index(np.unravel_index(places[:, 0], values.shape), winners.shape).reshape(shape),
    )


def _read_one_hot(call: Call) -> Tensor:
    builder, depth, (off, on) = call.builder, int(call.constant(1).item()), call.constant(2).astype(float)
    places = whole(builder, call.tensor(), np.dtype(np.int64), "Trunc")
    axis = normalize_axis_index(call.attribute("axis", -1), len(places.shape) + 1)
    places = reshape(builder, places, (*places.shape[:axis], 1, *places.shape[axis:]))
    own = np.arange(depth).reshape(-1, *[1] * (len(places.shape) - axis - 1))
    # A negative place counts from the end.
    ways = [compared(builder, "Equal", places, call.lifted(own - shift)) for shift in (0, depth)]
    call.kind = call.kinds[2]
    return scale(builder, add(builder, ways[0], ways[1]), np.array(on - off), np.array(off))


def quantisation(call: Call, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The step and the zero point, which broadcast to `shape`."""
    call.require("block_size", 0)
    step, zero, axis = call.constant(1), call.constant(2, np.zeros((), int)), call.attribute("axis", 1)
    if step.dtype != np.float32 or zero.dtype.isbuiltin != 1 or zero.dtype.kind not in "iu":
        raise LipjaxError("only whole numbers of 8 bits or more, with a float32 scale, are supported")
    own = (-1, *[1] * (len(shape) - 1 - normalize_axis_index(axis, len(shape)))) if step.size > 1 else ()
    return step.astype(float).reshape(own), zero.astype(float).reshape(own if zero.size > 1 else ())


def _read_quantise(call: Call) -> Tensor:
    builder, (step, zero) = call.builder, quantisation(call, call.tensor().shape)
    call.attribute("saturate", None)  # It concerns only 8-bit floats.
    stated = helper.tensor_dtype_to_np_dtype(call.require("output_dtype", 0, TensorProto.INT8, TensorProto.UINT8) or 2)
    call.kind = call.constant(2, np.zeros((), stated)).dtype
    # The limits are whole, so clipping comes to the same before the rounding as after it.
    low, high = np.iinfo(call.kind).min - zero, np.iinfo(call.kind).max - zero
    steps = builder.add(Stairs("Round"), clipped(builder, scale(builder, call.tensor(), 1 / step), low, high))
    return scale(builder, steps, np.ones(()), zero)


def _read_dequantise(call: Call) -> Tensor:
    call.require("output_dtype", 0, TensorProto.FLOAT)
    (step, zero), call.kind = quantisation(call, call.tensor().shape), np.dtype(np.float32)
    return scale(call.builder, call.tensor(), step, -step * zero)


def _read_logic(call: Call, least: float) -> Tensor:
    total = call.builder.add(Sum(), *map(call.lifted, call.inputs))
    return compared(call.builder, "Greater", total, call.lifted(np.array(least)))


COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
READERS: dict[str, Reader] = {
    **{way: reader(Stairs(way)) for way in ("Floor", "Ceil", "Round")},
    **{relation: _read_comparison(relation) for relation in COMPARISONS},
    "Sign": reader(Sign()),
    "Not": lambda call: is_zero(call.builder, call.tensor()),
    "And": lambda call: _read_logic(call, 1.5),
    "Or": lambda call: _read_logic(call, 0.5),
    "Cast": _read_cast,
    "CastLike": _read_cast,
    "Where": _read_where,
    "ArgMax": lambda call: _read_argmax(call, 1),
    "ArgMin": lambda call: _read_argmax(call, -1),
    "OneHot": _read_one_hot,
    "QuantizeLinear": _read_quantise,
    "DequantizeLinear": _read_dequantise,
}
