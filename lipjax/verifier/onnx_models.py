"""Open an ONNX file and find its input. Nothing here imports JAX."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import TensorProto, helper
from onnx.external_data_helper import ExternalDataInfo, load_external_data_for_tensor

from lipjax.data.packed import read_unpacked
from lipjax.errors import LipjaxError

MAX_NETWORK_BYTES = 2**29
MAX_TENSOR_SIZE = 2**24


def _kept_elsewhere(message: Message) -> Iterator[TensorProto]:
    if isinstance(message, TensorProto):
        yield from [message] * (message.data_location == TensorProto.EXTERNAL)
        return
    for value in (value for field, value in message.ListFields() if field.message_type):
        for part in [value] if isinstance(value, Message) else value:
            yield from _kept_elsewhere(part)


def _take_in(tensors: list[TensorProto], folder: Path, room: int) -> None:
    """Read the weights that lie in other files. A network must not make us read outside its own folder."""
    for tensor in tensors:
        place = ExternalDataInfo(tensor)
        path = Path(os.path.realpath(folder / place.location))
        if not path.is_relative_to(folder.resolve()) or not path.is_file():
            raise LipjaxError(f"keeps weights in {place.location!r}, which is not a file in its folder; put it there")
        if (room := room - (place.length or path.stat().st_size)) < 0:
            raise LipjaxError(f"is past the limit of {MAX_NETWORK_BYTES >> 20:,} MiB with its weights")
        load_external_data_for_tensor(tensor, str(folder))
        tensor.data_location = TensorProto.DEFAULT
        del tensor.external_data[:]


def parse_model(content: bytes, folder: Path | None = None) -> onnx.ModelProto:
    """`folder` holds any files of weights."""
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError as error:
        if content.startswith(b"version https://git-lfs"):
            raise LipjaxError("is only a Git LFS pointer; fetch the file with git lfs pull") from error
        raise LipjaxError("is not an ONNX file") from error
    if not model.graph.output:
        raise LipjaxError("is not an ONNX network, since it has no output")
    if tensors := list(_kept_elsewhere(model)):
        if folder is None:
            raise LipjaxError("keeps weights in other files; save the network as one file")
        _take_in(tensors, folder, MAX_NETWORK_BYTES - len(content))
    return model


def load_model(path: Path) -> onnx.ModelProto:
    content = read_unpacked(path, MAX_NETWORK_BYTES)
    try:
        return parse_model(content, path.parent)
    except (ValueError, OSError, onnx.checker.ValidationError) as error:
        raise LipjaxError(f"{path}: {error}") from error


class NetworkInput(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype


def _as_input(value: onnx.ValueInfoProto) -> NetworkInput:
    kind = value.type.tensor_type
    if kind.elem_type not in (TensorProto.FLOAT, TensorProto.DOUBLE):
        raise LipjaxError("the network's inputs must be float32 or float64")
    lengths = [dimension.dim_value for dimension in kind.shape.dim]
    if not kind.HasField("shape") or any(length < 1 for length in lengths[1:]):
        raise LipjaxError(
            "the network's input has an axis of unknown length after the first; export it with a fixed one"
        )
    shape = tuple(max(length, 1) for length in lengths)
    return NetworkInput(value.name, shape, helper.tensor_dtype_to_np_dtype(kind.elem_type))


def network_inputs(model: onnx.ModelProto) -> list[NetworkInput]:
    """Those that are no weights. A named or missing batch axis counts as 1."""
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [_as_input(value) for value in model.graph.input if value.name not in weights]
    if not 0 < sum(math.prod(one.shape) for one in inputs) <= MAX_TENSOR_SIZE:
        raise LipjaxError(f"the network has no input, or is past the limit of {MAX_TENSOR_SIZE:,} input values")
    return inputs
