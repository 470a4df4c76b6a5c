"""Private copies of an instance, and the few facts about its network that decide a verifier's settings."""

import gzip
import math
import time
import zlib
from pathlib import Path
from typing import NamedTuple

import onnx

from lipjax.errors import LipjaxError
from lipjax.verifier.onnx_models import load_model

MAX_UNPACKED_BYTES = 2**31
_FEW_INPUTS = 20  # Up to here, alpha-beta-CROWN's own automatic mode splits the input.


class SlidingNode(NamedTuple):
    """A convolution or a pooling, as the ONNX file declares it."""

    operator: str
    kernel: tuple[int, ...]  # Empty where the file does not say.
    strides: tuple[int, ...]
    pads: tuple[int, ...]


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


def _unpack(source: Path, target: Path) -> Path:
    """Copy even a plain file, since verifiers write caches beside their inputs."""
    if not source.is_file():
        raise LipjaxError(f"{source}: no such file; check the path")
    size = 0
    try:
        with (
            gzip.open(source) if source.suffix.lower() == ".gz" else source.open("rb") as file,
            target.open("wb") as to,
        ):
            while block := file.read(2**20):
                size += len(block)
                if size > MAX_UNPACKED_BYTES:
                    raise LipjaxError(f"{source}: is past the limit of {MAX_UNPACKED_BYTES >> 20:,} MiB unpacked")
                to.write(block)
    except (OSError, EOFError, zlib.error) as error:
        raise LipjaxError(f"{source}: cannot be copied to a temporary folder ({error})") from error
    return target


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
            windows.append(SlidingNode(node.op_type, kernel, lists.get("strides", ()), lists.get("pads", ())))
    return windows


def prepare(folder: Path, network: Path, property: Path, deadline: float) -> ExternalJob:
    model, copies = load_model(network), (folder / "network.onnx", _unpack(property, folder / "property.vnnlib"))
    copies[0].write_bytes(model.SerializeToString())
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    shapes = [value.type.tensor_type.shape.dim for value in graph.input if value.name not in weights]
    inputs = sum(math.prod(max(1, axis.dim_value) for axis in shape) for shape in shapes)
    return ExternalJob(folder, *copies, deadline, inputs <= _FEW_INPUTS, _windows(graph))
