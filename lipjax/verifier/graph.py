"""A network as a graph of operators, with its weights as a pytree.

Inside the graph every tensor has its ONNX shape plus one last axis that runs over a batch. With the batch last,
each operator works on whole vectors of it, whatever the network's own layout.
"""

import abc
import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from lipjax.errors import LipjaxError
from lipjax.verifier.geometry import Shape, Window
from lipjax.verifier.onnx_models import MAX_TENSOR_SIZE

Emit = Callable[..., str]
"""Writes one ONNX node from its type, its inputs (names or arrays) and its attributes, and names its output."""


class Weights(NamedTuple):
    weight: Any = None
    bias: Any = None
    """It has the rank of the node's output, and broadcasts to it."""
    weight_doubt: Any = None
    bias_doubt: Any = None
    """How far a run's own weight and bias may be from these, where the file computes them from other constants."""


@dataclass(frozen=True)
class Operator(abc.ABC):
    takes_a_bias: ClassVar[bool] = True
    """Whether one for each place of the last axis may be added later, if it has a weight."""

    @abc.abstractmethod
    def apply(self, weights: Weights, *inputs: Array) -> Array: ...

    @abc.abstractmethod
    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str: ...


@dataclass(frozen=True)
class Affine(Operator):
    """A linear map plus a bias. All bounds follow from `linear` and the counts below."""

    @abc.abstractmethod
    def linear(self, weight: Any, *inputs: Array) -> Array: ...

    def apply(self, weights: Weights, *inputs: Array) -> Array:
        output = self.linear(weights.weight, *inputs)
        return output if weights.bias is None else output + weights.bias[..., None]

    def absolute(self, weight: Any, *inputs: Array) -> Array:
        """The map whose matrix holds the absolute values of this one's."""
        return self.linear(None if weight is None else jnp.abs(weight), *inputs)

    def magnitude(self, weight: Any, *inputs: Array) -> Array:
        """What the rounding error of an output is proportional to."""
        return self.absolute(weight, *inputs)

    def roundings(self, weight: Any, *magnitudes: Array) -> Any:
        """The most roundings that a term of an output passes through. 0 for an operator that only moves values."""
        return 0

    def fan_out(self, weight: Any, output: Shape, *inputs: Shape) -> int:
        """The most outputs that one input reaches."""
        return math.prod(output) // min(map(math.prod, inputs))

    def window(self, weight: Any, *inputs: Shape) -> Window | None:
        """The positions that an output reads, if the operator does the same at every position of [1, C, ...]."""
        return None

    def unpadded(self) -> "Affine":
        """The same operator for a patch of its input."""
        return self


class Node(NamedTuple):
    operator: Operator
    inputs: tuple[int, ...]
    """Tensor 0 is the graph's input, and tensor i + 1 is the output of node i."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Graph:
    """A network as a list of operators. Get one from `read_onnx` or a `Builder`, and call it on a batch.

    It is a pytree whose leaves are the weights, so it passes through `jit`, `vmap` and `grad`. Networks that differ
    only in their weights share compiled programs.

    Args:
        weights: Each node's weight and bias.
        nodes: Each node's operator and the tensors that it reads. Tensor 0 is the input, and node i gives tensor i + 1.
        shapes: Each tensor's shape as in ONNX. The last tensor is the output.

    Examples:
        >>> from lipjax.verifier.operators.dense import Dense
        >>> builder = Builder((1, 2))
        >>> graph = builder.finish(builder.add(Dense(), builder.last, weight=[[1.0, -1.0]]))
        >>> graph.n_inputs, graph.n_outputs
        (2, 1)
        >>> graph(np.array([[5.0, 3.0], [0.0, 1.0]])).tolist()
        [[2.0], [-1.0]]
    """

    weights: tuple[Weights, ...]
    nodes: tuple[Node, ...] = dataclasses.field(metadata={"static": True})
    shapes: tuple[Shape, ...] = dataclasses.field(metadata={"static": True})

    @property
    def n_inputs(self) -> int:
        return math.prod(self.shapes[0])

    @property
    def n_outputs(self) -> int:
        return math.prod(self.shapes[-1])

    def to_lanes(self, rows: ArrayLike) -> Array:
        """From [batch, ...] with `n_inputs` values in a row to the graph's own layout."""
        rows = jnp.asarray(rows, jnp.float32)
        if rows.ndim < 2 or math.prod(rows.shape[1:]) != self.n_inputs:
            raise LipjaxError(f"the network takes a batch of rows of {self.n_inputs} values, not shape {rows.shape}")
        return rows.reshape(len(rows), self.n_inputs).T.reshape(*self.shapes[0], len(rows))

    def run(self, lanes: Array) -> Array:
        """The flat outputs, as [outputs, batch]."""
        tensors = [lanes.reshape(*self.shapes[0], lanes.shape[-1])]
        for (operator, inputs), weights in zip(self.nodes, self.weights, strict=True):
            tensors.append(operator.apply(weights, *(tensors[index] for index in inputs)))
        return tensors[-1].reshape(self.n_outputs, -1)

    def then(self, other: "Graph") -> "Graph":
        """Feed the output to another graph, whose input has its shape."""
        first = len(self.nodes)
        moved = (Node(operator, tuple(first + number for number in inputs)) for operator, inputs in other.nodes)
        return Graph(self.weights + other.weights, (*self.nodes, *moved), self.shapes + other.shapes[1:])

    def __call__(self, rows: ArrayLike) -> Array:
        """Run the network.

        Args:
            rows: [batch, ...], with `n_inputs` values in a row.

        Returns:
            The flat outputs, as [batch, n_outputs].
        """
        return self.run(self.to_lanes(rows)).T


class Tensor(NamedTuple):
    number: int
    shape: Shape


def _in_float32(values: Any) -> Any:
    if isinstance(values, jax.Array):
        return values.astype(np.float32)
    rounded = np.asarray(values, np.float32)
    if getattr(values, "dtype", None) == np.float32:
        return rounded
    # Some proofs rest on a weight's sign, so none rounds to 0.
    return np.where(rounded == 0, np.sign(np.asarray(values, float)) * 2.0**-149, rounded).astype(np.float32)


class Builder:
    """Builds a `Graph` node by node. `last` is the newest tensor, and at first the input.

    Args:
        start: The input's shape as in ONNX, such as (1, features) or (1, channels, samples), or a graph to go on from.

    Examples:
        >>> from lipjax.verifier.operators.activations import Relu
        >>> from lipjax.verifier.operators.dense import Dense
        >>> builder = Builder((1, 2))
        >>> hidden = builder.add(Dense(), builder.last, weight=[[1.0, 1.0], [1.0, -1.0]], bias=[[0.5, 0.0]])
        >>> graph = builder.finish(builder.add(Relu(), hidden))
        >>> graph(np.array([[1.0, 2.0]])).tolist()
        [[3.5, 0.0]]
    """

    def __init__(self, start: Shape | Graph) -> None:
        base = start if isinstance(start, Graph) else Graph((), (), (tuple(start),))
        self.nodes, self.weights, self.shapes = list(base.nodes), list(base.weights), list(base.shapes)

    def copy(self) -> "Builder":
        return Builder(Graph(tuple(self.weights), tuple(self.nodes), tuple(self.shapes)))

    @property
    def last(self) -> Tensor:
        return Tensor(len(self.nodes), self.shapes[-1])

    def add(self, operator: Operator, *inputs: Tensor, **arrays: Any) -> Tensor:
        """Add a node.

        Args:
            operator: What the node computes, from `lipjax.verifier.operators`.
            *inputs: The tensors that it reads.
            **arrays: Fields of `Weights`: `weight`, in the operator's layout, and `bias`, with the output's rank.

        Returns:
            The node's output.
        """
        weights = jax.tree.map(_in_float32, Weights(**arrays), is_leaf=lambda x: isinstance(x, list))
        lanes = (jax.ShapeDtypeStruct((*tensor.shape, 1), jnp.float32) for tensor in inputs)
        shape = _apply.eval_shape(operator, weights, *lanes).shape[:-1]
        if not 0 < math.prod(shape) <= MAX_TENSOR_SIZE:
            raise LipjaxError(f"a tensor of shape {shape} is empty or past the limit of {MAX_TENSOR_SIZE:,} values")
        return self.repeat(operator, inputs, weights, shape)

    def repeat(self, operator: Operator, inputs: Sequence[Tensor], weights: Weights, shape: Shape) -> Tensor:
        """Add a node of another graph, whose shape is known."""
        self.nodes.append(Node(operator, tuple(tensor.number for tensor in inputs)))
        self.weights.append(weights)
        self.shapes.append(shape)
        return self.last

    def with_bias(self, tensor: Tensor, bias: np.ndarray) -> Tensor | None:
        """A product's node again with a bias, if it can take this one. Runtimes fuse the two as well."""
        rank = len(tensor.shape)
        if not tensor.number or not 0 < bias.ndim <= rank or not bias.size == bias.shape[-1] == tensor.shape[-1]:
            return None
        (operator, inputs), old = self.nodes[tensor.number - 1], self.weights[tensor.number - 1]
        if old.weight is None or old.bias is not None or not operator.takes_a_bias:
            return None
        sources = (Tensor(number, self.shapes[number]) for number in inputs)
        return self.add(operator, *sources, **old._replace(bias=bias.reshape(*[1] * (rank - 1), -1))._asdict())

    def finish(self, output: Tensor) -> Graph:
        """End the graph at a tensor.

        Args:
            output: Any tensor of this builder.

        Returns:
            The graph of the nodes that `output` depends on.
        """
        needed = {0, output.number}
        for number in range(output.number, 0, -1):
            if number in needed:
                needed.update(self.nodes[number - 1].inputs)
        renumbered = {old: new for new, old in enumerate(sorted(needed))}
        kept = [old - 1 for old in renumbered if old]
        return Graph(
            tuple(self.weights[old] for old in kept),
            tuple(Node(self.nodes[old].operator, tuple(renumbered[i] for i in self.nodes[old].inputs)) for old in kept),
            tuple(self.shapes[old] for old in renumbered),
        )


_apply = jax.jit(lambda operator, *arguments: operator.apply(*arguments), static_argnums=0)
