"""Rewrite a graph for linear bounds, so that they follow it closely and the search can split it."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.verifier.graph import Builder, Graph, Tensor, Weights
from lipjax.verifier.operators.activations import Activation, Lines, Relu, Span, Watched
from lipjax.verifier.operators.arithmetic import Sum, larger
from lipjax.verifier.operators.moves import take
from lipjax.verifier.operators.pooling import MaxPool, Taps
from lipjax.verifier.operators.products import Bilinear
from lipjax.verifier.operators.softmax import Softmax, in_steps
from lipjax.verifier.operators.steps import Winner

# Two weights are near copies if they differ by less than this share of their length.
_NEAR = 0.1


def _tournament(builder: Builder, pool: MaxPool, tensor: Tensor) -> Tensor:
    channels, left = tensor.shape[1], pool.geometry.taps
    players = builder.add(Taps(pool.geometry), tensor)
    while left > 1:
        # With an odd number, the middle one plays twice.
        half = (left + 1) // 2
        a = take(builder, players, 1, range(half * channels))
        b = take(builder, players, 1, range((left - half) * channels, left * channels))
        players, left = larger(builder, a, b), half
    return players


def _rebuilt(graph: Graph, instead: Callable[[Builder, int, list[Tensor]], Tensor | None]) -> Graph:
    """`instead` may give the tensor of this number in another way, from the earlier ones."""
    builder = Builder(graph.shapes[0])
    tensors = [builder.last]
    for number, ((operator, inputs), weights) in enumerate(zip(graph.nodes, graph.weights, strict=True), 1):
        own = instead(builder, number, tensors)
        tensors.append(own or builder.repeat(operator, [tensors[x] for x in inputs], weights, graph.shapes[number]))
    return builder.finish(tensors[-1])


def for_linear_bounds(graph: Graph) -> Graph:
    """Max pools become ReLUs, a softmax becomes its steps, and the factors of products are watched."""
    if not any(isinstance(node.operator, MaxPool | Softmax | Bilinear | Winner) for node in graph.nodes):
        return graph
    watched: dict[Tensor, Tensor] = {}

    def watching(builder: Builder, tensor: Tensor, for_its_sign: bool) -> Tensor:
        if tensor not in watched:
            is_neuron = tensor.number and isinstance(builder.nodes[tensor.number - 1].operator, Activation)
            watched[tensor] = tensor if is_neuron else builder.add(Watched(for_its_sign), tensor)
        return watched[tensor]

    def instead(builder: Builder, number: int, tensors: list[Tensor]) -> Tensor | None:
        operator, inputs = graph.nodes[number - 1]
        if isinstance(operator, Softmax):
            return in_steps(builder, operator, tensors[inputs[0]])
        if isinstance(operator, Bilinear | Winner):
            return builder.add(operator, *(watching(builder, tensors[x], isinstance(operator, Winner)) for x in inputs))
        if not isinstance(operator, MaxPool):
            return None
        if inputs[0] and (before := graph.nodes[inputs[0] - 1]).operator == Relu():
            # The two commute, and a ReLU after the pool has fewer neurons to relax.
            return builder.add(Relu(), _tournament(builder, operator, tensors[before.inputs[0]]))
        return _tournament(builder, operator, tensors[inputs[0]])

    return _rebuilt(graph, instead)


@dataclass(frozen=True)
class Portion(Activation):
    """Any value between 0 and its input, as relu(a + d) - relu(a) is for d."""

    def function(self, z: Array) -> Array:
        return z / 2

    def derivative(self, z: Array) -> Array:
        return jnp.full_like(z, 0.5)

    def image(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return jnp.minimum(lower, 0), jnp.maximum(upper, 0)

    def offsets(self, span: Span, slope: Array) -> tuple[Array, Array]:
        ends = (span.lower, span.upper)
        return self._extremes([kept * z - span.image - slope * (z - span.centre) for z in ends for kept in (0, 1)])

    def lines(self, span: Span, choice: Array) -> Lines:
        rising = Relu().chord(span)
        return Lines(1 - rising, self.offsets(span, 1 - rising)[0], rising, self.offsets(span, rising)[1])


def _are_near(first: Weights, second: Weights) -> bool:
    if first.weight is None or second.weight is None or first.weight.shape != second.weight.shape:
        return first.weight is second.weight
    return bool(np.linalg.norm(first.weight - second.weight) <= _NEAR * np.linalg.norm(first.weight))


def by_differences(graph: Graph) -> Graph | None:
    """Where a network holds two near copies of one, the second's ReLUs as the first's and a share of the difference.

    It allows more than the network can do, so it serves only for proofs.
    """
    twins, seen = [0], defaultdict[object, list[int]](list)
    for number, (operator, inputs) in enumerate(graph.nodes, 1):
        alike = seen[operator, tuple(twins[x] for x in inputs)]
        twins.append(next((x for x in alike if _are_near(graph.weights[x - 1], graph.weights[number - 1])), number))
        alike += [number] * (twins[-1] == number)
    relus = {n for n, node in enumerate(graph.nodes, 1) if node.operator == Relu() and twins[n] != n}

    def instead(builder: Builder, number: int, tensors: list[Tensor]) -> Tensor | None:
        if number not in relus:
            return None
        difference = builder.add(
            Sum(subtract=True), *(tensors[graph.nodes[x - 1].inputs[0]] for x in (number, twins[number]))
        )
        return builder.add(Sum(), tensors[twins[number]], builder.add(Portion(), difference))

    return _rebuilt(graph, instead) if relus else None
