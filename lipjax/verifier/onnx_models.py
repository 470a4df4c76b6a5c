"""Open an ONNX file and find its input. Nothing here imports JAX."""

import math
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import TensorProto, helper

from lipjax.data.packed import read_unpacked
from lipjax.errors import LipjaxError

MAX_NETWORK_BYTES = 2**29
MAX_TENSOR_SIZE = 2**24


def _names_other_files(message: Message) -> bool:
    if isinstance(message, TensorProto):
        return message.data_location == TensorProto.EXTERNAL
    fields = (value for field, value in message.ListFields() if field.message_type)
    return any(
        _names_other_files(part) for value in fields for part in ([value] if isinstance(value, Message) else value)
    )


def parse_model(content: bytes) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError as error:
        raise LipjaxError("is not an ONNX file") from error
    if not model.graph.output:
        raise LipjaxError("is not an ONNX network, since it has no output")
    if _names_other_files(model):
        raise LipjaxError("keeps weights in other files; save the network as one file")
    return model


def load_model(path: Path) -> onnx.ModelProto:
    content = read_unpacked(path, MAX_NETWORK_BYTES)
    try:
        return parse_model(content)
    except LipjaxError as error:
        raise LipjaxError(f"{path}: {error}") from error


def network_input(model: onnx.ModelProto) -> tuple[str, tuple[int, ...], np.dtype]:
    """The one input that is no weight. A named or missing batch axis counts as 1."""
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    if len(inputs) != 1 or len(model.graph.output) != 1:
        raise LipjaxError(
            f"the network has {len(inputs)} inputs and {len(model.graph.output)} outputs, not one of each"
        )
    kind = inputs[0].type.tensor_type
    if kind.elem_type not in (TensorProto.FLOAT, TensorProto.DOUBLE):
        raise LipjaxError("the network's input must be float32 or float64")
    lengths = [dimension.dim_value for dimension in kind.shape.dim]
    if not kind.HasField("shape") or any(length < 1 for length in lengths[1:]):
        raise LipjaxError(
            "the network's input has an axis of unknown length after the first; export it with a fixed one"
        )
    shape = tuple(max(length, 1) for length in lengths)
    if math.prod(shape) > MAX_TENSOR_SIZE:
        raise LipjaxError(f"the network's input is past the limit of {MAX_TENSOR_SIZE:,} values")
    return inputs[0].name, shape, helper.tensor_dtype_to_np_dtype(kind.elem_type)
