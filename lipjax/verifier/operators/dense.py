"""Products of matrices."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.errors import LipjaxError
from lipjax.lipschitz.rounding import HIGHEST
from lipjax.verifier.geometry import Shape
from lipjax.verifier.graph import Affine, Builder, Emit, Graph, Tensor, Weights
from lipjax.verifier.operators.arithmetic import add, scale
from lipjax.verifier.operators.moves import constant, reshape, swap_last_axes, with_rank
from lipjax.verifier.operators.products import MatrixProduct
from lipjax.verifier.operators.reading import Call, Reader, Value


@dataclass(frozen=True)
class Dense(Affine):
    """It maps the last axis. The weight is [outputs, inputs]."""

    fused: int = 0
    """Further terms that a run may add in the same sum."""

    def linear(self, weight: Any, *inputs: Array) -> Array:
        *leading, size, lanes = inputs[0].shape
        if np.prod(leading) == 1:
            return jnp.matmul(weight, inputs[0].reshape(size, lanes), precision=HIGHEST).reshape(*leading, -1, lanes)
        return jnp.einsum("oi,...ib->...ob", weight, inputs[0], precision=HIGHEST)

    def roundings(self, weight: Any, *magnitudes: Array) -> Any:
        # Adding the zero of a dead ReLU is exact.
        return jnp.sum(magnitudes[0] != 0, axis=-2, keepdims=True, dtype=jnp.float32) + (4 + self.fused)

    def fan_out(self, weight: Any, output: Shape, *inputs: Shape) -> int:
        return len(weight)

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        if weights.bias is not None and weights.bias.shape == (1, len(weights.weight)):
            return emit("Gemm", *inputs, weights.weight, weights.bias[0], transB=1)
        product = emit("MatMul", *inputs, weights.weight.T)
        return product if weights.bias is None else emit("Add", product, weights.bias)


def followed_by(graph: Graph, matrix: Any, offset: Any = None) -> Graph:
    """Append `matrix @ outputs + offset` to a network, such as the margins between classes.

    Linear bounds on this graph are tighter than the same sums of bounds on the outputs.

    Args:
        graph: The network.
        matrix: [rows, graph.n_outputs].
        offset: An array of [rows], or None for zeros.

    Returns:
        A graph with the same input and `rows` outputs.

    Examples:
        >>> from lipjax.verifier import Builder
        >>> builder = Builder((1, 3))
        >>> identity = builder.finish(builder.last)
        >>> margins = followed_by(identity, np.array([[1.0, -1.0, 0.0], [1.0, 0.0, -1.0]]))
        >>> margins(np.array([[5.0, 3.0, 4.0]])).tolist()
        [[2.0, 1.0]]
    """
    builder = Builder(graph)
    flat = reshape(builder, builder.last, (1, graph.n_outputs))
    return builder.finish(builder.add(Dense(), flat, weight=matrix, bias=None if offset is None else offset[None]))


def _of_two_tensors(builder: Builder, left: Tensor, right: Tensor) -> Tensor:
    shape = np.broadcast_shapes(left.shape[:-2], right.shape[:-2]) + left.shape[-2:-1]
    shape += right.shape[-1:] if len(right.shape) > 1 else ()
    right = right if len(right.shape) > 1 else reshape(builder, right, (*right.shape, 1))
    factors = (with_rank(builder, x, max(len(left.shape), len(right.shape))) for x in (left, right))
    return reshape(builder, builder.add(MatrixProduct(), *factors), shape)


def matrix_product(builder: Builder, left: Value, right: Value) -> Tensor:
    if all(isinstance(x, Tensor) or np.prod(x.shape[:-2]) != 1 for x in (left, right)):
        return _of_two_tensors(builder, *(x if isinstance(x, Tensor) else constant(builder, x) for x in (left, right)))
    tensor, matrix = (left, right) if isinstance(left, Tensor) else (right, left)
    assert isinstance(tensor, Tensor) and isinstance(matrix, np.ndarray)
    shape = np.broadcast_shapes(left.shape[:-2], right.shape[:-2]) + left.shape[-2:-1]
    shape += right.shape[-1:] if len(right.shape) > 1 else ()
    matrix = matrix.reshape(matrix.shape[-2:])
    if tensor is left:
        return reshape(builder, builder.add(Dense(), tensor, weight=np.atleast_2d(matrix.T)), shape)
    columns = tensor if len(tensor.shape) > 1 else reshape(builder, tensor, (*tensor.shape, 1))
    product = builder.add(Dense(), swap_last_axes(builder, columns), weight=np.atleast_2d(matrix))
    return reshape(builder, swap_last_axes(builder, product), shape)


def _read_matmul(call: Call) -> Tensor:
    left, right = call.inputs
    assert left is not None and right is not None
    return matrix_product(call.builder, left, right)


def _read_gemm(call: Call) -> Tensor:
    builder, alpha, beta = call.builder, call.attribute("alpha", 1.0), call.attribute("beta", 1.0)
    call.require("broadcast", 1, 0)
    factors: list[Value] = []
    for value, name in zip(call.inputs, ("transA", "transB"), strict=False):
        if value is None or len(value.shape) != 2:
            raise LipjaxError("its factors must be matrices")
        flip = call.attribute(name, 0)
        if isinstance(value, Tensor):
            factors.append(swap_last_axes(builder, value) if flip else value)
        else:
            factors.append(value.T if flip else value)
    product, offset = matrix_product(builder, *factors), call.inputs[2] if len(call.inputs) > 2 else None
    # Not folded into the matrix, since a run's product may overflow or underflow before it is scaled.
    product = product if alpha == 1 else scale(builder, product, np.array(alpha))
    if offset is None:
        return product
    offset = scale(builder, offset, np.array(beta)) if isinstance(offset, Tensor) else beta * offset.astype(float)
    return add(builder, product, offset, fused=factors[0].shape[1])


READERS: dict[str, Reader] = {"MatMul": _read_matmul, "Gemm": _read_gemm}
