"""Element-wise arithmetic, maxima and batch normalisation."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.errors import LipjaxError
from lipjax.lipschitz.accuracy import accuracy
from lipjax.verifier.geometry import Shape, Window, pointwise
from lipjax.verifier.graph import Affine, Builder, Emit, Tensor, Weights
from lipjax.verifier.operators.activations import Limit, Relu
from lipjax.verifier.operators.curves import Leaky
from lipjax.verifier.operators.moves import Masked, broadcast, constant, with_rank
from lipjax.verifier.operators.products import multiply, reciprocal
from lipjax.verifier.operators.reading import Call, Reader, Value

_FAR = 2.0**20
# A runtime may add a Sum's terms in any order, and the allowance of each addition has room for so many.
_MOST_TERMS = 8


@dataclass(frozen=True)
class Scale(Affine):
    """weight * x + bias. The weight has the output's rank."""

    fused: int = 0
    """The terms of a product that a run may add to the bias one by one."""

    def linear(self, weight: Any, *inputs: Array) -> Array:
        return weight[..., None] * jax.lax.broadcast_to_rank(inputs[0], weight.ndim + 1)

    def roundings(self, weight: Any, *magnitudes: Array) -> Any:
        return accuracy().quotient + 4 + self.fused  # The network may divide, or derive the weight from a variance.

    def window(self, weight: Any, *inputs: Shape) -> Window | None:
        same_everywhere = np.prod(weight.shape[2:]) == 1 and np.broadcast_shapes(weight.shape, inputs[0]) == inputs[0]
        return pointwise(inputs[0]) if same_everywhere else None

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        product = emit("Mul", *inputs, weights.weight)
        return product if weights.bias is None else emit("Add", product, weights.bias)


@dataclass(frozen=True)
class Sum(Affine):
    subtract: bool = False
    fused: int = 0

    def linear(self, weight: Any, *inputs: Array) -> Array:
        left, right = (jax.lax.broadcast_to_rank(x, max(x.ndim for x in inputs)) for x in inputs)
        return left - right if self.subtract else left + right

    def absolute(self, weight: Any, *inputs: Array) -> Array:
        return replace(self, subtract=False).linear(None, *inputs)

    def roundings(self, weight: Any, *magnitudes: Array) -> Any:
        return 1 + self.fused

    def window(self, weight: Any, *inputs: Shape) -> Window | None:
        return pointwise(inputs[0]) if inputs[0] == inputs[1] else None

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        return emit("Sub" if self.subtract else "Add", *inputs)


@dataclass(frozen=True)
class Join(Sum):
    """Of two tensors of which one is 0 at every place, so that nothing is rounded."""

    def roundings(self, weight: Any, *magnitudes: Array) -> Any:
        return 0


@dataclass(frozen=True)
class Larger(Sum):
    """max(a, b) as b + relu(a - b), from those three tensors of one shape. Its interval is the maximum's own."""

    def linear(self, weight: Any, *inputs: Array) -> Array:
        return inputs[1] + inputs[2]

    def apply(self, weights: Weights, *inputs: Array) -> Array:
        return jnp.maximum(*inputs[:2])

    def magnitude(self, weight: Any, *inputs: Array) -> Array:
        return inputs[0] + inputs[1] + inputs[2]

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        return emit("Max", *inputs[:2])


def larger(builder: Builder, first: Tensor, second: Tensor) -> Tensor:
    first, second = broadcast(builder, first, second.shape), broadcast(builder, second, first.shape)
    return builder.add(Larger(), first, second, builder.add(Relu(), builder.add(Sum(subtract=True), first, second)))


def negated(builder: Builder, tensor: Tensor) -> Tensor:
    return scale(builder, tensor, -np.ones(()))


def allowing(builder: Builder, tensor: Tensor, roundings: int, absolute: float = 0) -> Tensor:
    """The same values, with room for what a run's own way of computing them can lose."""
    ones = np.ones([1] * len(tensor.shape))
    room = {"bias": 0 * ones, "bias_doubt": absolute * ones} if absolute else {}
    return builder.add(Scale(roundings), tensor, weight=ones, **room)


def masked(builder: Builder, tensor: Tensor, is_kept: np.ndarray, other: np.ndarray) -> Tensor:
    shape = np.broadcast_shapes(tensor.shape, is_kept.shape, other.shape)
    weight, bias = (np.array(x, float, ndmin=len(shape)) for x in (is_kept, np.where(is_kept, 0, other)))
    if (bias != bias.astype(np.float32)).any():
        return scale(builder, tensor, weight, bias)
    return builder.add(Masked(shape), with_rank(builder, tensor, len(shape)), weight=weight, bias=bias)


def times(builder: Builder, left: Value, right: Value) -> Tensor:
    left, right = (left, right) if isinstance(left, Tensor) else (right, left)
    assert isinstance(left, Tensor)
    return (
        multiply(builder, left, right) if isinstance(right, Tensor) else scale(builder, left, np.asarray(right, float))
    )


def scale(
    builder: Builder, tensor: Tensor, factor: np.ndarray, offset: np.ndarray | None = None, fused: int = 0
) -> Tensor:
    shape = np.broadcast_shapes(tensor.shape, factor.shape, () if offset is None else offset.shape)
    if np.broadcast_shapes(tensor.shape, factor.shape) != shape:
        factor = np.broadcast_to(factor, shape)  # The linear part alone must have the output's shape.
    bias = None if offset is None else np.array(offset, ndmin=len(shape), copy=None)
    return builder.add(Scale(fused), tensor, weight=np.array(factor, ndmin=len(shape), copy=None), bias=bias)


def terms_behind(builder: Builder, number: int) -> int:
    """The length of the product that gave a tensor, perhaps in another shape."""
    while number and isinstance((node := builder.nodes[number - 1]).operator, Affine) and len(node.inputs) == 1:
        if (weight := builder.weights[number - 1].weight) is not None:
            return 0 if isinstance(node.operator, Scale | Masked) else weight[0].size
        number = node.inputs[0]
    return 0


def add(builder: Builder, left: Value, right: Value, fused: int = 0) -> Tensor:
    if isinstance(left, Tensor) and isinstance(right, Tensor):
        return builder.add(Sum(fused=fused), left, right)
    tensor, offset = (left, right) if isinstance(left, Tensor) else (right, left)
    assert isinstance(tensor, Tensor)
    offset, terms = np.asarray(offset), terms_behind(builder, tensor.number)
    biased = builder.with_bias(tensor, offset) if terms >= fused else None
    return biased or scale(builder, tensor, np.ones(()), offset, max(terms, fused))


def _operands(call: Call) -> list[Any]:
    call.require("broadcast", 1, 0)
    return [x if isinstance(x, Tensor) else np.asarray(x, float) for x in call.inputs]


def _read_sum(call: Call) -> Value:
    terms = sorted(_operands(call), key=lambda x: not isinstance(x, Tensor))
    if len(terms) > _MOST_TERMS:
        raise LipjaxError(f"a sum of more than {_MOST_TERMS} tensors is not supported; write it as several")
    return reduce(lambda a, b: add(call.builder, a, b), terms)


def _read_sub(call: Call) -> Tensor:
    left, right = _operands(call)
    if not isinstance(right, Tensor):
        return add(call.builder, left, -right)
    if isinstance(left, Tensor):
        return call.builder.add(Sum(subtract=True), left, right)
    return scale(call.builder, right, -np.ones(()), left)


def _read_div(call: Call) -> Tensor:
    top, bottom = _operands(call)
    return times(call.builder, top, reciprocal(call.builder, bottom) if isinstance(bottom, Tensor) else 1 / bottom)


def _read_batch_norm(call: Call) -> Tensor:
    call.attribute("momentum", None)  # It acts only in training.
    for name, value in (("training_mode", 0), ("spatial", 1), ("is_test", 1)):
        call.require(name, value)
    tensor = call.tensor()
    gain, offset, mean, variance = (
        call.constant(position).astype(float).reshape(-1, *[1] * (len(tensor.shape) - 2)) for position in range(1, 5)
    )
    # Two steps, so that the rounding allowance sees both the mean and the offset even where they cancel.
    centred = scale(call.builder, tensor, np.ones(()), -mean)
    return scale(call.builder, centred, gain / np.sqrt(variance + call.attribute("epsilon", 1e-5)), offset)


def _limited(builder: Builder, tensor: Tensor, limit: Any, side: int) -> Tensor:
    """max(x, limit) for side 1 and min(x, limit) for side -1, through a ReLU that the search can split."""
    limit, sign = np.asarray(limit, float), np.array(float(side))
    at = float(limit.flat[0])
    # Subtracting a far limit would round the input away. No float32 lies beyond the largest.
    if side * at < -_FAR and (limit == at).all():
        if np.broadcast_shapes(tensor.shape, limit.shape) != tensor.shape:
            tensor = scale(builder, tensor, np.ones(limit.shape))
        return tensor if abs(at) >= np.finfo(np.float32).max.item() else builder.add(Limit(at, side), tensor)
    if side == 1 and limit.size == 1 and limit.ndim <= len(tensor.shape) and at == 0:
        return builder.add(Relu(), tensor)
    if side == 1:
        return scale(builder, builder.add(Relu(), scale(builder, tensor, sign, -limit)), sign, limit)
    return extreme(builder, constant(builder, limit), tensor, side)


def extreme(builder: Builder, first: Value, second: Value, side: int) -> Tensor:
    """The larger for side 1, and the smaller for side -1."""
    if not isinstance(first, Tensor) or not isinstance(second, Tensor):
        tensor, limit = (first, second) if isinstance(first, Tensor) else (second, first)
        assert isinstance(tensor, Tensor)
        return _limited(builder, tensor, limit, side)
    if side > 0:
        return larger(builder, first, second)
    return negated(builder, larger(builder, negated(builder, first), negated(builder, second)))


def clipped(builder: Builder, tensor: Tensor, low: Any, high: Any) -> Tensor:
    return extreme(builder, extreme(builder, tensor, low, 1), high, -1)


def _read_clip(call: Call) -> Tensor:
    return clipped(call.builder, call.tensor(), call.setting("min", 1, -np.inf), call.setting("max", 2, np.inf))


def _read_extreme(call: Call, side: int) -> Tensor:
    ordered = sorted(_operands(call), key=lambda x: not isinstance(x, Tensor))
    return reduce(lambda x, other: extreme(call.builder, x, other, side), ordered)


def _read_hard_sigmoid(call: Call, alpha: float, beta: float) -> Tensor:
    return clipped(call.builder, scale(call.builder, call.tensor(), np.array(alpha), np.array(beta)), 0, 1)


def _two_slopes(call: Call, negative: Any) -> Tensor:
    builder, tensor, slope = call.builder, call.tensor(), np.asarray(negative, float)
    if not slope.ndim and slope < 1:
        return builder.add(Leaky(float(slope)), tensor)
    if (slope <= 1).all():
        return larger(builder, tensor, scale(builder, tensor, slope))
    return builder.add(Sum(), scale(builder, tensor, slope), scale(builder, builder.add(Relu(), tensor), 1 - slope))


def _read_prelu(call: Call) -> Tensor:
    if call.opset < 7 and call.constant(1).size > 1 and len(call.tensor().shape) > 2:
        raise LipjaxError("before opset 7 the axis of its slopes is ambiguous")
    return _two_slopes(call, call.constant(1))


READERS: dict[str, Reader] = {
    "Add": _read_sum,
    "Sum": _read_sum,
    "Sub": _read_sub,
    "Mul": lambda call: times(call.builder, *_operands(call)),
    "Div": _read_div,
    "Neg": lambda call: negated(call.builder, call.tensor()),
    "BatchNormalization": _read_batch_norm,
    "Clip": _read_clip,
    "Max": lambda call: _read_extreme(call, 1),
    "Min": lambda call: _read_extreme(call, -1),
    "Abs": lambda call: _two_slopes(call, -1),
    "LeakyRelu": lambda call: _two_slopes(call, call.attribute("alpha", 0.01)),
    "PRelu": _read_prelu,
    "HardSigmoid": lambda call: _read_hard_sigmoid(call, call.attribute("alpha", 0.2), call.attribute("beta", 0.5)),
    "HardSwish": lambda call: multiply(call.builder, call.tensor(), _read_hard_sigmoid(call, 1 / 6, 0.5)),
}
