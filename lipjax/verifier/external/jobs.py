"""Private copies of an instance, and the few facts about its network that decide a verifier's settings."""

import math
import time
from pathlib import Path
from typing import NamedTuple

import onnx

from lipjax.data.packed import read_unpacked
from lipjax.verifier.onnx_models import load_model, network_inputs
from lipjax.verifier.vnnlib import MAX_PROPERTY_BYTES

_FEW_INPUTS = 20  # Up to here, alpha-beta-CROWN's own automatic mode splits the input.


class SlidingNode(NamedTuple):
    """A convolution or a pooling, as the ONNX file declares it."""

    operator: str
    kernel: tuple[int, ...]  # Empty where the file does not say.
    strides: tuple[int, ...]


class ExternalJob(NamedTuple):
    folder: Path
    network: Path
    property: Path
    deadline: float
    few_inputs: bool
    windows: list[SlidingNode]

    def seconds_left(self) -> int:
        """The verifier's own limit. Rounded up, so that it does not stop early; Marabou takes 0 for none."""
        return min(max(1, math.ceil(self.deadline - time.monotonic())), 2**31 - 1)


def _windows(graph: onnx.GraphProto) -> list[SlidingNode]:
    shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    windows = []
    for node in graph.node:
        if node.op_type == "Constant" and node.output and node.attribute:
            shapes[node.output[0]] = tuple(node.attribute[0].t.dims)
        elif node.op_type in ("Conv", "ConvTranspose", "AveragePool", "MaxPool"):
            lists = {attribute.name: tuple(attribute.ints) for attribute in node.attribute}
            weight = shapes.get(node.input[1], ()) if len(node.input) > 1 else ()
            kernel = lists.get("kernel_shape") or weight[2:]  # The attribute is optional on a convolution.
            windows.append(SlidingNode(node.op_type, kernel, lists.get("strides", ())))
    return windows


def prepare(folder: Path, network: Path, property: Path, deadline: float) -> ExternalJob:
    """Copy even plain files, since verifiers write caches beside their inputs."""
    model, network_copy, property_copy = load_model(network), folder / "network.onnx", folder / "property.vnnlib"
    network_copy.write_bytes(model.SerializeToString())
    property_copy.write_bytes(read_unpacked(property, MAX_PROPERTY_BYTES))
    few_inputs = sum(math.prod(one.shape) for one in network_inputs(model)) <= _FEW_INPUTS
    return ExternalJob(folder, network_copy, property_copy, deadline, few_inputs, _windows(model.graph))
