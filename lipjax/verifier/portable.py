"""Rewrite a graph in the operators that alpha-beta-CROWN, Marabou and NeuralSAT accept, and write its properties."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lipjax.verifier.geometry import Shape, Window
from lipjax.verifier.graph import Builder, Graph
from lipjax.verifier.operators.activations import Activation
from lipjax.verifier.operators.arithmetic import Scale
from lipjax.verifier.operators.convolution import Conv
from lipjax.verifier.operators.moves import Reshape, reshape
from lipjax.verifier.operators.pooling import AveragePool, MaxPool


def _as_image(shape: Shape) -> Shape:
    return (*shape[:2], 1, shape[2]) if len(shape) == 3 else shape


def _square_strides(window: Window, output: Shape) -> Window:
    """A 2-D window. An axis with one position has no use for its stride, so it takes the other's."""
    if len(window.kernel) == 1:
        window = Window(*((first, *part) for first, part in zip((1, 1, 1, 0, 0), window, strict=True)))
    strides = {stride for stride, positions in zip(window.stride, output[2:], strict=True) if positions > 1}
    if len(strides) > 1:
        return window
    return window._replace(stride=(min(strides, default=max(window.stride)),) * len(window.stride))


def portable(graph: Graph) -> Graph:
    """The same function of the flat input, with 2-D windows only, and convolutions for average pools and scaling."""
    builder = Builder(_as_image(graph.shapes[0]))
    # Each tensor has its old values in their old order, and is reshaped only where an operator needs that.
    tensors = [builder.last]
    for (operator, inputs), (weight, bias, *_), shape in zip(graph.nodes, graph.weights, graph.shapes[1:], strict=True):
        first = tensors[inputs[0]]
        if isinstance(operator, Reshape):
            tensors.append(first)
        elif isinstance(operator, Activation):
            tensors.append(builder.add(operator, first))
        elif isinstance(operator, Scale) and len(first.shape) == 4 and weight.size == np.size(bias) == 1:
            channels = first.shape[1]
            weight, bias = np.eye(channels) * np.ravel(weight), np.full(channels, 0 if bias is None else np.ravel(bias))
            weight, bias = weight[..., None, None], bias[None, :, None, None]
            tensors.append(builder.add(Conv(Window.plain((1, 1))), first, weight=weight, bias=bias))
        elif isinstance(operator, Conv | AveragePool | MaxPool):
            image = reshape(builder, first, _as_image(graph.shapes[inputs[0]]))
            window = _square_strides(operator.geometry, _as_image(shape))
            if window.positions(image.shape[2:]) != _as_image(shape)[2:]:
                window = window._replace(stride=_as_image((1, 1, *operator.geometry.stride))[2:])
            if isinstance(operator, AveragePool):
                operator = Conv(window)
                weight = np.multiply.outer(np.eye(shape[1]), np.ones(window.kernel) / window.taps)
            if weight is not None:
                weight = np.reshape(weight, (*weight.shape[:2], *window.kernel))
                bias = np.reshape(np.zeros(shape[1]) if bias is None else bias, (1, -1, *[1] * len(window.kernel)))
            tensors.append(builder.add(replace(operator, geometry=window), image, weight=weight, bias=bias))
        else:
            operands = [reshape(builder, tensors[number], graph.shapes[number]) for number in inputs]
            tensors.append(builder.add(operator, *operands, weight=weight, bias=bias))
    return builder.finish(reshape(builder, tensors[-1], (1, graph.n_outputs)))


def _decimal(value: float) -> str:
    return np.format_float_positional(float(value), trim="0")


def vnnlib_lines(lower: np.ndarray, upper: np.ndarray, matrix: np.ndarray, offset: np.ndarray) -> Iterator[str]:
    """A box, in which it is unsafe for any row of `matrix @ outputs + offset` to be at most 0.

    A row holds a 1, a -1 or, with no offset, both: all that every verifier reads.
    """
    for letter, count in (("X", len(lower)), ("Y", matrix.shape[1])):
        yield from (f"(declare-const {letter}_{index} Real)\n" for index in range(count))
    for index, (low, high) in enumerate(zip(lower, upper, strict=True)):
        yield f"(assert (<= X_{index} {_decimal(high)}))\n(assert (>= X_{index} {_decimal(low)}))\n"
    yield "(assert (or\n"
    for row, constant in zip(matrix, offset, strict=True):
        if row.min() < 0:
            yield f"  (and (>= Y_{row.argmin()} {f'Y_{row.argmax()}' if row.max() > 0 else _decimal(constant)}))\n"
        else:
            yield f"  (and (<= Y_{row.argmax()} {_decimal(-constant)}))\n"
    yield "))\n"
