"""Rewrite max pooling with ReLUs, so that linear bounds follow it closely and the search can split it."""

from dataclasses import dataclass
from typing import Any

from jaxtyping import Array

from lipjax.verifier.graph import Builder, Graph, Tensor
from lipjax.verifier.operators.activations import Relu
from lipjax.verifier.operators.arithmetic import Sum
from lipjax.verifier.operators.pooling import MaxPool, Taps
from lipjax.verifier.operators.shaping import take


@dataclass(frozen=True)
class Larger(Sum):
    """max(a, b) as b + relu(a - b), from those three tensors. Its interval is the maximum's own."""

    def linear(self, weight: Any, *inputs: Array) -> Array:
        return inputs[1] + inputs[2]

    def magnitude(self, weight: Any, *inputs: Array) -> Array:
        return inputs[0] + inputs[1] + inputs[2]


def _tournament(builder: Builder, pool: MaxPool, tensor: Tensor) -> Tensor:
    channels, left = tensor.shape[1], pool.geometry.taps
    players = builder.add(Taps(pool.geometry), tensor)
    while left > 1:
        # With an odd number, the middle one plays twice.
        half = (left + 1) // 2
        a = take(builder, players, 1, range(half * channels))
        b = take(builder, players, 1, range((left - half) * channels, left * channels))
        lead = builder.add(Relu(), builder.add(Sum(subtract=True), a, b))
        players, left = builder.add(Larger(), a, b, lead), half
    return players


def without_max_pools(graph: Graph) -> Graph:
    if not any(isinstance(node.operator, MaxPool) for node in graph.nodes):
        return graph
    builder = Builder(graph.shapes[0])
    tensors = [builder.last]
    for (operator, inputs), weights in zip(graph.nodes, graph.weights, strict=True):
        if not isinstance(operator, MaxPool):
            tensors.append(builder.add(operator, *(tensors[number] for number in inputs), **weights._asdict()))
        elif inputs[0] and (before := graph.nodes[inputs[0] - 1]).operator == Relu():
            # The two commute, and a ReLU after the pool has fewer neurons to relax.
            tensors.append(builder.add(Relu(), _tournament(builder, operator, tensors[before.inputs[0]])))
        else:
            tensors.append(_tournament(builder, operator, tensors[inputs[0]]))
    return builder.finish(tensors[-1])
