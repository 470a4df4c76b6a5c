"""Read a graph from ONNX and write one to it. Whatever is not understood is refused by name."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from lipjax.errors import LipjaxError
from lipjax.verifier.graph import Builder, Graph, Tensor
from lipjax.verifier.onnx_models import load_model, network_input
from lipjax.verifier.operators import activations, arithmetic, convolution, dense, pooling, shaping, spectrum
from lipjax.verifier.operators.reading import Call, Value

READERS = {
    name: reader
    for family in (activations, arithmetic, convolution, dense, pooling, shaping, spectrum)
    for name, reader in family.READERS.items()
}
_STANDARD = ("", "ai.onnx")
# onnx's evaluator gives some other operators, such as Softmax, the meaning of a later opset than the file's.
_FOLDED = {
    *("Constant", "ConstantOfShape", "Range", "Shape", "Size", "Cast", "CastLike", "HannWindow", "HammingWindow"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Gather", "Concat", "Expand", "Tile"),
    *("Add", "Sub", "Sum", "Mul", "Div", "Neg", "Reciprocal", "Pow", "Sqrt", "Exp", "Log", "Sin", "Cos", "Abs", "Relu"),
    *("Floor", "Ceil", "Min", "Max", "Equal", "Less", "Greater", "Not", "Where", "MatMul", "ReduceProd"),
}
_WRITTEN_OPSET = 13


def _attribute(attribute: AttributeProto) -> Any:
    if attribute.type == AttributeProto.TENSOR:
        return numpy_helper.to_array(attribute.t)
    if attribute.type in (
        AttributeProto.GRAPH,
        AttributeProto.GRAPHS,
        AttributeProto.TENSORS,
        AttributeProto.SPARSE_TENSOR,
    ):
        raise LipjaxError(f"the attribute {attribute.name} is not supported")
    return helper.get_attribute_value(attribute)


def _fold(node: onnx.NodeProto, call: Call) -> list[Any]:
    """The outputs of a node whose inputs are all constants."""
    if node.op_type == "Constant" and "value" in call.unread:
        return [call.attribute("value")]
    if node.op_type == "Identity":
        return call.inputs
    if node.op_type not in _FOLDED or {"axis", "broadcast"} <= set(call.unread):
        raise LipjaxError("this operator is not supported on constants; fold it when you export the network")
    if node.op_type == "Squeeze" and np.size(call.setting("axes", 1, 0)) == 0:
        raise LipjaxError("an empty list of axes is ambiguous")
    from onnx.reference import ReferenceEvaluator

    feeds = {name: value for name, value in zip(node.input, call.inputs, strict=True) if name}
    inputs, outputs = ([helper.make_empty_tensor_value_info(name) for name in names] for names in (feeds, node.output))
    evaluator = ReferenceEvaluator(helper.make_graph([node], "constant", inputs, outputs), opsets={"": call.opset})
    return [np.asarray(value) for value in evaluator.run(None, feeds)]


def _read_node(node: onnx.NodeProto, builder: Builder, values: dict[str, Value], opset: int) -> list[Any]:
    if missing := [name for name in node.input if name and name not in values]:
        raise LipjaxError(f"its input {missing[0]!r} is not computed before it, or is an output that is not supported")
    if node.domain not in _STANDARD:
        raise LipjaxError(f"operators of the domain {node.domain!r} are not supported")
    inputs = [values[name] if name else None for name in node.input]
    call = Call(builder, inputs, {a.name: _attribute(a) for a in node.attribute}, opset, len(node.output))
    if not any(isinstance(value, Tensor) for value in inputs):
        return _fold(node, call)
    if node.op_type not in READERS:
        raise LipjaxError("this operator is not supported")
    if node.op_type == "BatchNormalization" and len(node.output) > 1:
        raise LipjaxError("training mode is not supported")
    outputs = READERS[node.op_type](call)
    if call.unread:
        raise LipjaxError(f"the attribute {min(call.unread)} is not supported")
    return outputs if isinstance(outputs, list) else [outputs]


def to_graph(model: onnx.ModelProto) -> Graph:
    name, shape, _ = network_input(model)
    opset = next((entry.version for entry in model.opset_import if entry.domain in _STANDARD), 1)
    builder = Builder(shape)
    values: dict[str, Value] = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    values[name] = builder.last
    for index, node in enumerate(model.graph.node):
        try:
            with np.errstate(all="ignore"):
                values.update(zip(node.output, _read_node(node, builder, values, opset), strict=False))
        except Exception as error:  # A malformed node fails in NumPy, JAX or onnx in ways that share no base class.
            cause = str(error) if isinstance(error, LipjaxError) else f"it is malformed ({error!r:.200})"
            raise LipjaxError(f"{node.op_type} node {node.name or index!r}: {cause}") from error
    output = values.get(model.graph.output[0].name)
    if not isinstance(output, Tensor):
        raise LipjaxError("the network's output does not depend on its input, or is not supported")
    graph = builder.finish(output)
    if not all(np.isfinite(array).all() for array in jax.tree.leaves(graph)):
        raise LipjaxError("the network's weights hold NaN or infinity, or are too large for float32")
    return graph


def read_onnx(path: Path | str) -> Graph:
    """The graph in an .onnx or .onnx.gz file."""
    model = load_model(Path(path))
    try:
        return to_graph(model)
    except ValueError as error:
        raise LipjaxError(f"{path}: {error}") from error


def to_onnx(graph: Graph) -> onnx.ModelProto:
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
    opsets = [helper.make_opsetid("", 19 if dilated_mean else _WRITTEN_OPSET)]
    body = helper.make_graph(nodes, "lipjax", ends[:1], ends[1:], constants)
    return helper.make_model(body, opset_imports=opsets, ir_version=helper.find_min_ir_version_for(opsets))
