"""Read a graph from ONNX and write one to it. Whatever is not understood is refused by name."""

import math
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from lipjax.errors import LipjaxError
from lipjax.lipschitz.rounding import EPSILON
from lipjax.verifier.constants import FOLDED, fold
from lipjax.verifier.graph import Builder, Graph, Tensor, Weights
from lipjax.verifier.onnx_models import load_model, network_inputs
from lipjax.verifier.operators import (
    arithmetic,
    convolution,
    curves,
    dense,
    discrete,
    layers,
    pooling,
    resampling,
    shaping,
    spectrum,
)
from lipjax.verifier.operators.moves import reshape, take
from lipjax.verifier.operators.reading import Call, Value

READERS = {
    name: reader
    for family in (arithmetic, convolution, curves, dense, discrete, layers, pooling, resampling, shaping, spectrum)
    for name, reader in family.READERS.items()
}
_STANDARD = ("", "ai.onnx")
_NESTED = (AttributeProto.GRAPH, AttributeProto.GRAPHS, AttributeProto.TENSORS, AttributeProto.SPARSE_TENSOR)
_MOST_DOUBTFUL = 4
_WRITTEN_OPSET = 13
# Whole numbers are held as floats. These operators give no others, and those after them only up to rounding.
_KEEP_WHOLE = {*shaping.READERS, *discrete.READERS} - {"Where", "OneHot", "QuantizeLinear"}
_ON_WHOLE_NUMBERS = {"Add", "Sub", "Mul", "Neg", "Abs", "Min", "Max", "Clip", "ReduceSum", "ReduceMax", "ReduceMin"}


def _attribute(attribute: AttributeProto) -> Any:
    if attribute.type == AttributeProto.TENSOR:
        return numpy_helper.to_array(attribute.t)
    if attribute.type in _NESTED:
        raise LipjaxError(f"the attribute {attribute.name} is not supported")
    return helper.get_attribute_value(attribute)


def _allow_for(builder: Builder, others: list[Builder], first: int) -> None:
    """Give the nodes from `first` on the doubt of how far their weights are from those in the other builders."""
    if any(other.nodes[first:] != builder.nodes[first:] for other in others):
        raise LipjaxError("what it does depends on how its constants are rounded")
    for index in range(first, len(builder.nodes)):
        own, doubts = builder.weights[index], []
        for field, (value, doubt) in enumerate(zip(own[:2], own[2:], strict=True)):
            gap = 0 if value is None else np.max([abs(other.weights[index][field] - value) for other in others], axis=0)
            before = 0 if doubt is None else doubt
            # The weights were rounded to float32 before they were compared.
            doubts.append(np.float32(1.001 * (gap + before) + abs(value) * EPSILON) if np.any(gap) else doubt)
        if not all(np.isfinite(doubt).all() for doubt in doubts if doubt is not None):
            raise LipjaxError("rounding could make one of its constants NaN or infinite")
        builder.weights[index] = Weights(*own[:2], *doubts)


class _Reading:
    """A file's values by name, as its nodes are read in order."""

    def __init__(self, model: onnx.ModelProto) -> None:
        inputs = network_inputs(model)
        ends = np.cumsum([0, *(math.prod(one.shape) for one in inputs)]).tolist()
        self.builder = Builder((1, ends[-1]) if inputs[1:] else inputs[0].shape)
        source, self._kinds = self.builder.last, {one.name: one.dtype for one in inputs}
        self.values: dict[str, Value] = {one.name: numpy_helper.to_array(one) for one in model.graph.initializer}
        for (name, shape, _), start, end in zip(inputs, ends, ends[1:], strict=False):
            part = take(self.builder, source, 1, range(start, end)) if inputs[1:] else source
            self.values[name] = reshape(self.builder, part, shape)
        self._opset = next((entry.version for entry in model.opset_import if entry.domain in _STANDARD), 1)
        self._doubts: dict[str, Any] = {}

    def _call(self, node: onnx.NodeProto, builder: Builder, moved: Mapping[str, Value]) -> Call:
        inputs = [moved.get(name, self.values.get(name)) if name else None for name in node.input]
        kinds = [self._kinds.get(name, getattr(self.values.get(name), "dtype", None)) for name in node.input]
        attributes = {a.name: _attribute(a) for a in node.attribute}
        return Call(builder, inputs, attributes, self._opset, len(node.output), kinds)

    def _typed(self, node: onnx.NodeProto, call: Call, outputs: list[Any]) -> list[Any]:
        name = node.op_type
        kind = call.kind or (np.dtype(bool) if name in discrete.COMPARISONS else call.kinds[0])
        if not isinstance(outputs[0], Tensor):
            return outputs
        self._kinds |= dict.fromkeys(node.output, kind)
        if kind.name in ("float32", "float64") or name in _KEEP_WHOLE:
            return outputs
        if kind.kind not in "iub" or name not in _ON_WHOLE_NUMBERS | discrete.READERS.keys():
            raise LipjaxError(f"it is not supported on {kind}")
        return [discrete.whole(self.builder, outputs[0], np.dtype(np.uint8) if kind.kind == "b" else kind)]

    def _at_corners(self, node: onnx.NodeProto) -> list[Builder]:
        """The node read with its doubtful constants at their ends. A weight is monotone in each of them."""
        doubtful = {name: self._doubts[name] for name in node.input if name in self._doubts}
        if len(doubtful) > _MOST_DOUBTFUL:
            raise LipjaxError(f"more than {_MOST_DOUBTFUL} of its inputs are constants that runs round differently")
        values: Any = self.values
        ends = [(values[name].astype(float) - doubt, values[name] + doubt) for name, doubt in doubtful.items()]
        if node.op_type == "Div" and any((low * high <= 0).any() for low, high in ends):
            raise LipjaxError("rounding could make its divisor 0")
        builders = []
        for corner in product(*ends) if ends else ():
            builders.append(self.builder.copy())
            READERS[node.op_type](self._call(node, builders[-1], dict(zip(doubtful, corner, strict=True))))
        return builders

    def read(self, node: onnx.NodeProto) -> None:
        if missing := [name for name in node.input if name and name not in self.values]:
            raise LipjaxError(
                f"its input {missing[0]!r} is not computed before it, or is an output that is not supported"
            )
        call = self._call(node, self.builder, {})
        outputs: Any
        if not any(isinstance(value, Tensor) for value in call.inputs):
            value, doubt = fold(node, call, [self._doubts.get(name, 0) for name in node.input])
            outputs = np.asarray(value)
            self._doubts |= {node.output[0]: np.asarray(doubt, float)} if np.any(doubt) else {}
        elif node.op_type == "BatchNormalization" and len(node.output) > 1:
            raise LipjaxError("training mode is not supported")
        else:
            first, corners = len(self.builder.nodes), self._at_corners(node)
            outputs = READERS[node.op_type](call)
            if corners:
                _allow_for(self.builder, corners, first)
            outputs = self._typed(node, call, outputs if isinstance(outputs, list) else [outputs])
        if call.unread:
            raise LipjaxError(f"the attribute {min(call.unread)} is not supported")
        self.values.update(zip(node.output, outputs if isinstance(outputs, list) else [outputs], strict=False))


def _require_known(model: onnx.ModelProto) -> None:
    variable, unknown = {one.name for one in network_inputs(model)}, set()
    for node in model.graph.node:
        is_variable, name = bool(variable.intersection(node.input)), node.op_type
        variable.update(node.output if is_variable and name != "Shape" else ())
        if node.domain not in _STANDARD:
            unknown.add(f"{name} of the domain {node.domain!r}")
        elif name not in (READERS if is_variable else FOLDED):
            unknown.add(name if is_variable else f"{name} on constants")
    if unknown:
        raise LipjaxError(f"these operators are not supported: {', '.join(sorted(unknown))}")


def to_graph(model: onnx.ModelProto) -> Graph:
    _require_known(model)
    reading = _Reading(model)
    for index, node in enumerate(model.graph.node):
        try:
            with np.errstate(all="ignore"):
                reading.read(node)
        except Exception as error:  # A malformed node fails in NumPy, JAX or onnx in ways that share no base class.
            cause = str(error) if isinstance(error, LipjaxError) else f"it is malformed ({error!r:.200})"
            raise LipjaxError(f"{node.op_type} node {node.name or index!r}: {cause}") from error
    builder, outputs = reading.builder, [reading.values.get(value.name) for value in model.graph.output]
    if len(tensors := [output for output in outputs if isinstance(output, Tensor)]) < len(outputs):
        raise LipjaxError("the network's output does not depend on its input, or is not supported")
    flat = (reshape(builder, tensor, (1, -1)) for tensor in tensors)
    graph = builder.finish(shaping.concatenated(builder, list(flat), 1) if tensors[1:] else tensors[0])
    if not all(np.isfinite(array).all() for array in jax.tree.leaves(graph)):
        raise LipjaxError("the network's weights hold NaN or infinity, or are too large for float32")
    return graph


def read_onnx(path: Path | str) -> Graph:
    """Read a network from an ONNX file.

    Args:
        path: An .onnx or .onnx.gz file. Several inputs or outputs are laid end to end. A named batch axis counts as 1.

    Returns:
        The graph, with its weights in float32.

    Raises:
        LipjaxError: If the file cannot be read, or has a node that is not supported. The message names the node.

    Examples:
        >>> import tempfile
        >>> from lipjax.verifier import Builder
        >>> from lipjax.verifier.operators.activations import Relu
        >>> builder = Builder((1, 2))
        >>> graph = builder.finish(builder.add(Relu(), builder.last))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     onnx.save(to_onnx(graph), Path(folder, "relu.onnx"))
        ...     loaded = read_onnx(Path(folder, "relu.onnx"))
        >>> loaded(np.array([[-1.0, 2.0]])).tolist()
        [[0.0, 2.0]]
    """
    model = load_model(Path(path))
    try:
        return to_graph(model)
    except ValueError as error:
        raise LipjaxError(f"{path}: {error}") from error


def to_onnx(graph: Graph) -> onnx.ModelProto:
    """Write a graph as an ONNX model, which `onnx.save` puts in a file.

    Args:
        graph: The network.

    Returns:
        A float32 model whose input is named "input" and has the shape `graph.shapes[0]`. Its opset is 13, or 19 if an
        average pool is dilated, or 20 with a GELU.

    Examples:
        >>> from lipjax.verifier import Builder
        >>> from lipjax.verifier.operators.activations import Relu
        >>> builder = Builder((1, 2))
        >>> graph = builder.finish(builder.add(Relu(), builder.last))
        >>> [node.op_type for node in to_onnx(graph).graph.node]
        ['Relu']
    """
    nodes: list[onnx.NodeProto] = []
    constants: list[TensorProto] = []

    def emit(op_type: str, *inputs: Any, **attributes: Any) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(constants)}"))
            names.append(value if isinstance(value, str) else constants[-1].name)
        nodes.append(helper.make_node(op_type, names, [f"tensor_{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    tensors = ["input"]
    for (operator, inputs), weights in zip(graph.nodes, graph.weights, strict=True):
        tensors.append(operator.to_onnx(emit, weights, *(tensors[number] for number in inputs)))
    output = tensors[-1] if nodes else emit("Identity", "input")
    ends = [
        helper.make_tensor_value_info(n, TensorProto.FLOAT, graph.shapes[i]) for n, i in (("input", 0), (output, -1))
    ]
    dilated_mean = any(n.op_type == "AveragePool" and any(a.name == "dilations" for a in n.attribute) for n in nodes)
    has_gelu = any(node.op_type == "Gelu" for node in nodes)
    opsets = [helper.make_opsetid("", 20 if has_gelu else 19 if dilated_mean else _WRITTEN_OPSET)]
    body = helper.make_graph(nodes, "lipjax", ends[:1], ends[1:], constants)
    return helper.make_model(body, opset_imports=opsets, ir_version=helper.find_min_ir_version_for(opsets))
