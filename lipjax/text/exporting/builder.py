"""Write an ONNX graph as calls, such as `graph.Add(x, 1)`. A value is the name of a node's output."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, helper, numpy_helper

INT, FLOAT, DOUBLE = TensorProto.INT64, TensorProto.FLOAT, TensorProto.DOUBLE
END = 2**62
"""Past the end of any slice."""


def signed(values: Any) -> np.ndarray:
    """Modulo 2^32, and so small that a product with 32 bits does not overflow."""
    return np.asarray(values, np.uint32).astype(np.int32).astype(np.int64)


class OnnxWriter:
    """Python's integers become int64. Equal calls give one node."""

    def __init__(self, numbers: Iterator[int] | None = None) -> None:
        self._numbers = numbers or count()
        self._nodes: list[Any] = []
        self._constants: list[TensorProto] = []
        self._known: dict[Any, Any] = {}

    def branch(self) -> "OnnxWriter":
        """For a graph inside this one, which can read its values."""
        return OnnxWriter(self._numbers)

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        if (key := (array.dtype, array.shape, array.tobytes())) not in self._known:
            self._known[key] = f"c{next(self._numbers)}"
            self._constants.append(numpy_helper.from_array(array, self._known[key]))
        return self._known[key]

    def _node(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        names = list(map(self._name, inputs))
        if (key := repr((operator, names, outputs, attributes))) not in self._known:
            self._known[key] = [f"v{next(self._numbers)}" for _ in range(outputs)]
            self._nodes.append(helper.make_node(operator, names, self._known[key], **attributes))
        return self._known[key] if outputs > 1 else self._known[key][0]

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        return partial(self._node, operator)

    def low_bits(self, value: str) -> str:
        return self.BitwiseAnd(value, 2**32 - 1)

    def times(self, value: str, factor: Any) -> str:
        """Modulo 2^32, of 32 bits and a `signed` factor."""
        return self.low_bits(self.Mul(value, factor))

    def part(self, value: str, start: int, end: int, axis: int = 0, step: int = 1) -> str:
        return self.Slice(value, [start], [end], [axis], [step])

    def finished(self, name: str, inputs: list[Any], outputs: dict[str, tuple[Any, int, list[int]]]) -> GraphProto:
        """Each output has a value, a type and a shape."""
        names = [self._name(value) for value, *_ in outputs.values()]
        nodes = [helper.make_node("Identity", [own], [output]) for own, output in zip(names, outputs, strict=True)]
        stated = [helper.make_tensor_value_info(output, kind, shape) for output, (_, kind, shape) in outputs.items()]
        return helper.make_graph(self._nodes + nodes, name, inputs, stated, self._constants)
