"""Fold the nodes of an ONNX file whose inputs are all constants.

Runs round such nodes differently, so a result comes with its doubt: how far any run's value can be from it.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import onnx
from onnx import helper

from lipjax.errors import LipjaxError
from lipjax.lipschitz.rounding import EPSILON, TINY
from lipjax.verifier.onnx_models import MAX_TENSOR_SIZE
from lipjax.verifier.operators.discrete import quantisation
from lipjax.verifier.operators.reading import Call
from lipjax.verifier.operators.shaping import slice_places, squeezed, unsqueezed

Folded = tuple[np.ndarray, Any]
"""A value, and its doubt, which broadcasts to it."""

# onnx's evaluator runs these three sets. It gets some others wrong, such as Slice, or Unsqueeze in old opsets.
_EXACT = {"Constant", "ConstantOfShape", "Shape", "Size", "Not", "ReduceProd"}
_MOVES = {"Reshape", "Flatten", "Transpose", "Gather", "Concat", "Expand", "Tile", "Where"}
_TAPERS = {"HannWindow", "HammingWindow"}
_TAPER_DOUBT = 2.0**-18


def _variadic(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: reduce(function, values)


# Each function, with the most roundings that a runtime spends on it.
_ELEMENTWISE: dict[str, tuple[Callable[..., Any], int]] = {
    **{"Add": (np.add, 1), "Sub": (np.subtract, 1), "Mul": (np.multiply, 1), "Sum": (_variadic(np.add), 1)},
    **{"Div": (np.divide, 4), "Reciprocal": (np.reciprocal, 4), "Sqrt": (np.sqrt, 4)},
    **{"Pow": (np.power, 256), "Exp": (np.exp, 256), "Log": (np.log, 8), "Sin": (np.sin, 8), "Cos": (np.cos, 8)},
    **{"Neg": (np.negative, 0), "Abs": (np.abs, 0), "Floor": (np.floor, 0), "Ceil": (np.ceil, 0)},
    **{"Min": (_variadic(np.minimum), 0), "Max": (_variadic(np.maximum), 0), "Relu": (lambda x: np.maximum(x, 0), 0)},
}
_COMPARISONS = {"Equal": np.equal, "Less": np.less, "Greater": np.greater}
# These move no further than their inputs do. The others are monotone in each input.
_GENTLE = {"Sum", "Min", "Max", "Abs", "Sin", "Cos"}
# Whether the float64 result r of float32 inputs is the true one.
_IS_TRUE: dict[str, Callable[..., Any]] = {
    "Add": lambda r, a, b: (r - a == b) & (r - b == a),
    "Sub": lambda r, a, b: (a - r == b) & (r + b == a),
    "Mul": lambda r, a, b: True,
    "Div": lambda r, a, b: r * b == a,
    "Reciprocal": lambda r, a: r * a == 1,
    "Sqrt": lambda r, a: r * r == a,
}


def _is_whole(value: np.ndarray) -> bool:
    return value.dtype.kind in "biu"


def _undecided() -> LipjaxError:
    return LipjaxError("its result depends on how constants are rounded; fold it when you export the network")


def _operand(value: np.ndarray, doubt: Any) -> Folded:
    """In float64. A run may also round it to float32, or flush it."""
    wide = value.astype(float)
    rounded_away = np.nan_to_num(np.abs(wide - wide.astype(np.float32)), posinf=np.inf)
    lost = np.where(np.abs(wide) < TINY, np.abs(wide), rounded_away)
    doubt = doubt + lost + (_is_whole(value) * (np.abs(wide) > 2**53) * 2.0**12)
    return wide, np.where(doubt == 0, 0, doubt + np.abs(wide) * 2.0**-50)


def _rounded(result: Any, spread: Any, size: Any, roundings: int, is_true: Any, dtype: np.dtype) -> Folded:
    """The result in its own type. `size` is what its roundings are proportional to."""
    if dtype not in (np.float16, np.float32, np.float64):
        raise LipjaxError(f"arithmetic on constants of type {dtype} is not supported")
    limits = np.finfo(np.float16 if dtype == np.float16 else np.float32)
    share, size = (roundings + 1) * float(limits.eps), size + spread
    doubt = spread + math.expm1(min(share, 100)) * size + (roundings + 1) * float(limits.tiny)
    fits = (result.astype(limits.dtype) == result) & ((result == 0) | (np.abs(result) >= limits.tiny))
    doubt = np.where(size + doubt < limits.max, doubt, np.inf)
    return result.astype(dtype), np.where(is_true & fits, 0, doubt)


def _spread(name: str, values: list[np.ndarray], doubts: list[np.ndarray]) -> Any:
    """How far the inputs' doubts move the true result."""
    if name in _GENTLE or not any(doubt.any() for doubt in doubts):
        return sum(doubts)
    function = _ELEMENTWISE[name][0]
    corners = product(*((value - doubt, value + doubt) for value, doubt in zip(values, doubts, strict=True)))
    spread = reduce(np.maximum, (np.abs(function(*corner) - function(*values)) for corner in corners))
    if name in ("Div", "Reciprocal", "Pow"):
        pole = 1 if name == "Div" else 0
        has_pole = values[1] - doubts[1] < 1 if name == "Pow" else True
        spread = np.where(has_pole & (doubts[pole] > 0) & (np.abs(values[pole]) <= doubts[pole]), np.inf, spread)
    return np.where(sum(doubts) == 0, 0, spread)


def _whole_numbers(name: str, values: list[np.ndarray]) -> np.ndarray:
    if name == "Div" and values[1].all():
        return (values[0] - np.fmod(*values)) // values[1]
    if name == "Pow" and np.abs(values[0].astype(float) ** values[1]).max(initial=0) >= min(
        2**53, np.iinfo(values[0].dtype).max
    ):
        raise LipjaxError("runtimes disagree on so large a power")
    result = _ELEMENTWISE[name][0](*values)
    if name in ("Div", "Reciprocal") or not _is_whole(result):
        raise LipjaxError("it is not defined on these whole numbers")
    return result.astype(values[0].dtype)


def _elementwise(name: str, inputs: list[Folded]) -> Folded:
    if _is_whole(inputs[0][0]):
        return _whole_numbers(name, [value for value, _ in inputs]), 0
    values, doubts = map(list, zip(*(_operand(*one) for one in inputs), strict=True))
    function, roundings = _ELEMENTWISE[name]
    result, spread = np.asarray(function(*values)), _spread(name, values, doubts)
    size = np.abs(result)
    if name == "Sum":
        size, roundings = sum(map(np.abs, values)), len(values)
    elif name in ("Log", "Sin", "Cos"):  # Their errors do not shrink with the result.
        size = size + 1 + (name != "Log") * np.abs(values[0])
    is_true = (
        (sum(doubts) == 0) & _IS_TRUE[name](result, *values) if name in _IS_TRUE else (spread == 0) & (not roundings)
    )
    return _rounded(result, spread, size, roundings, is_true, inputs[0][0].dtype)


def _compared(name: str, left: Folded, right: Folded) -> Folded:
    if not _is_whole(left[0]):
        (a, a_doubt), (b, b_doubt) = _operand(*left), _operand(*right)
        if not ((a_doubt + b_doubt == 0) | (np.abs(a - b) > a_doubt + b_doubt)).all():
            raise _undecided()
    return _COMPARISONS[name](left[0], right[0]), 0


def _cast(source: Folded, dtype: np.dtype) -> Folded:
    value, doubt = source
    if dtype.kind == "b":
        return ~_compared("Equal", source, (np.zeros((), value.dtype), 0))[0], 0
    if dtype.kind in "iu" and _is_whole(value):
        return value.astype(dtype), 0
    wide, doubt = _operand(value, doubt)
    if dtype.kind not in "iu":
        return _rounded(wide, doubt, np.abs(wide), 0, doubt == 0, dtype)
    whole = wide.astype(dtype)
    if not ((np.trunc(wide - doubt) == whole) & (np.trunc(wide + doubt) == whole)).all():
        raise _undecided()
    return whole, 0


def _matrix_product(left: Folded, right: Folded) -> Folded:
    if _is_whole(left[0]):
        return left[0] @ right[0], 0
    (a, a_doubt), (b, b_doubt) = _operand(*left), _operand(*right)
    spread = a_doubt @ (np.abs(b) + b_doubt) + np.abs(a) @ b_doubt
    return _rounded(np.asarray(a @ b), spread, np.abs(a) @ np.abs(b), a.shape[-1] + 1, False, left[0].dtype)


def _total(call: Call, source: Folded, is_mean: bool) -> Folded:
    axes, keeps = tuple(call.setting("axes", 1, [])), bool(call.attribute("keepdims", 1))
    over: Any = {"axis": axes if call.attribute("noop_with_empty_axes", 0) else axes or None, "keepdims": keeps}
    if _is_whole(source[0]) and not is_mean:
        return np.sum(source[0], dtype=source[0].dtype, **over), 0
    (value, doubt), function = _operand(*source), np.mean if is_mean else np.sum
    result, spread, size = (np.asarray(function(part, **over)) for part in (value, doubt, np.abs(value)))
    spread = np.where(np.sum(np.abs(value) + doubt, **over) < 2.0**127, spread, np.inf)
    return _rounded(result, spread, size, value.size // max(result.size, 1) + 4, False, source[0].dtype)


def _range(inputs: list[Folded]) -> Folded:
    dtype, (start, limit, step) = inputs[0][0].dtype, (value.item() for value, _ in inputs)
    steps = (Fraction(limit) - Fraction(start)) / Fraction(step)
    count = max(math.ceil(steps), 0)
    if count > MAX_TENSOR_SIZE:
        raise LipjaxError(f"its output is past the limit of {MAX_TENSOR_SIZE:,} values")
    values = start + step * np.arange(count)
    if dtype.kind in "iu":
        return values.astype(dtype), 0
    doubts = [_operand(*one)[1].item() for one in inputs]
    reach, grid = abs(start) + abs(limit), max(Fraction(number).denominator for number in (start, limit, step))
    if not any(doubts) and reach * grid < 1 / EPSILON:
        return _rounded(values, 0, np.abs(values), 0, True, dtype)
    # Runtimes round the count too, and may reach a value by adding the step again and again.
    unsure = (sum(doubts[:2]) + count * doubts[2] + 4 * EPSILON * reach) / abs(step)
    if not abs(steps - round(steps)) > unsure:
        raise _undecided()
    return _rounded(values, doubts[0] + count * doubts[2], reach, count, False, dtype)


def _evaluated(node: onnx.NodeProto, opset: int, values: list[Any]) -> np.ndarray:
    from onnx.reference import ReferenceEvaluator

    feeds = {name: value for name, value in zip(node.input, values, strict=True) if name}
    inputs, outputs = ([helper.make_empty_tensor_value_info(name) for name in names] for names in (feeds, node.output))
    evaluator = ReferenceEvaluator(helper.make_graph([node], "constant", inputs, outputs), opsets={"": opset})
    return np.asarray(evaluator.run(None, feeds)[0])  # type: ignore[index, unused-ignore]


def _by_the_evaluator(node: onnx.NodeProto, call: Call, inputs: list[Folded]) -> Folded:
    name = node.op_type
    if name == "ReduceProd" and not _is_whole(inputs[0][0]):
        raise LipjaxError("it is supported only on whole numbers; fold it when you export the network")
    call.unread.clear()
    result = _evaluated(node, call.opset, call.inputs)
    if name in _TAPERS:
        return _rounded(result.astype(float), _TAPER_DOUBT, 1, 0, False, result.dtype)
    if name in _EXACT or not any(np.any(doubt) for _, doubt in inputs):
        return result, 0
    moved = [
        value if _is_whole(value) else np.broadcast_to(doubt, value.shape).astype(float) for value, doubt in inputs
    ]
    return result, _evaluated(node, call.opset, moved)


def _dequantised(call: Call, inputs: list[Folded]) -> Folded:
    call.require("output_dtype", 0, onnx.TensorProto.FLOAT)
    values, (step, zero) = inputs[0][0], quantisation(call, inputs[0][0].shape)
    if not _is_whole(values) or any(np.any(doubt) for _, doubt in inputs):
        raise LipjaxError("it is supported only on whole numbers, with a stored scale")
    return _rounded(
        (values - zero) * step,
        0,
        (np.abs(values.astype(float)) + np.abs(zero)) * np.abs(step),
        3,
        False,
        np.dtype("f4"),
    )


def _quantised(call: Call, inputs: list[Folded]) -> Folded:
    (value, doubt), (step, zero) = _operand(*inputs[0]), quantisation(call, inputs[0][0].shape)
    call.attribute("saturate", None)
    kind, room = call.constant(2, np.uint8(0)).dtype, doubt + 8 * EPSILON * np.abs(value)
    low, high = (
        np.clip(np.rint(x / step) + zero, np.iinfo(kind).min, np.iinfo(kind).max) for x in (value - room, value + room)
    )
    if (low != high).any() or any(np.any(own) for _, own in inputs[1:]):
        raise _undecided()
    return low.astype(kind), 0


FOLDED = {*_EXACT, *_MOVES, *_TAPERS, *_ELEMENTWISE, *_COMPARISONS, "Identity", "Squeeze", "Unsqueeze", "Slice"}
FOLDED |= {"Cast", "CastLike", "MatMul", "Range", "ReduceSum", "ReduceMean", "QuantizeLinear", "DequantizeLinear"}


def fold(node: onnx.NodeProto, call: Call, doubts: list[Any]) -> Folded:
    """The node's output. `doubts` has one entry for each of its inputs."""
    name = node.op_type
    inputs: list[Any] = list(zip(call.inputs, doubts, strict=True))
    if name == "Constant" and "value" in call.unread:
        return call.attribute("value"), 0
    if name == "Identity":
        return inputs[0]
    if name in _EXACT | _MOVES | _TAPERS:
        return _by_the_evaluator(node, call, inputs)
    if name in ("Squeeze", "Unsqueeze"):
        value, doubt = np.broadcast_arrays(*inputs[0])
        shape = (squeezed if name == "Squeeze" else unsqueezed)(call, value.shape)
        return value.reshape(shape), doubt.reshape(shape)
    if name == "Slice":
        value, doubt = np.broadcast_arrays(*inputs[0])
        for axis, places in slice_places(call, value.shape):
            value, doubt = (np.take(part, np.array(places, int), axis) for part in (value, doubt))
        return value, doubt
    if name in ("Cast", "CastLike"):
        for only_for_8_bits in ("saturate", "round_mode"):
            call.attribute(only_for_8_bits, None)
        like = call.constant(1, None)
        return _cast(inputs[0], helper.tensor_dtype_to_np_dtype(call.attribute("to")) if like is None else like.dtype)
    if name in ("QuantizeLinear", "DequantizeLinear"):
        return (_quantised if name[0] == "Q" else _dequantised)(call, inputs)
    call.require("broadcast", 1, 0)
    if name in _ELEMENTWISE:
        return _elementwise(name, inputs)
    if name in _COMPARISONS:
        return _compared(name, *inputs)
    if name == "MatMul":
        return _matrix_product(*inputs)
    if name in ("ReduceSum", "ReduceMean"):
        return _total(call, inputs[0], name == "ReduceMean")
    if name == "Range":
        return _range(inputs)
    raise LipjaxError("this operator is not supported on constants; fold it when you export the network")
