"""A network that indexes by a few of its inputs. Each value of those gives a table, which becomes a further input."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import onnx
from onnx import TensorProto, helper

from lipjax.errors import LipjaxError
from lipjax.runtime.deadline import time_check
from lipjax.verifier.onnx_models import network_inputs
from lipjax.verifier.properties import Case, Property
from lipjax.verifier.vnnlib import MAX_VALUES
from lipjax.verifier.witnesses import Original

_MOST_CELLS = 2**16
_MOVES = {"Identity", "Slice", "Gather", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Split", "Transpose"}
_TAKE_PLACES = {"Slice", "Gather", "GatherND", "GatherElements", "ScatterND", "ScatterElements", "Expand", "Reshape"}
_EXACT = _MOVES | _TAKE_PLACES | {"Shape", "Concat", "ConstantOfShape", "Where", "Equal", "Less", "Greater", "OneHot"}
_ON_WHOLE_NUMBERS = {"Add", "Sub", "Mul", "Min", "Max", "Range", "Cast", "Clip"}


def _part(model: onnx.ModelProto, outputs: list[str], more_inputs: list[onnx.ValueInfoProto]) -> onnx.ModelProto:
    """The nodes that give these outputs, where the further inputs are given."""
    given, needed, nodes = {value.name for value in more_inputs}, set(outputs), []
    for node in reversed(model.graph.node):
        if (needed - given) & set(node.output):
            nodes.append(node)
            needed.update(node.input)
    weights = [one for one in model.graph.initializer if one.name in needed]
    own = {one.name for one in network_inputs(model)}
    inputs = [value for value in model.graph.input if value.name in own] + more_inputs
    graph = helper.make_graph(
        nodes[::-1], "part", inputs, list(map(helper.make_empty_tensor_value_info, outputs)), weights
    )
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=max(model.ir_version, 4))


class Tabulated:
    """`model` is the rest of the network, with the tables as its last inputs."""

    def __init__(self, whole: onnx.ModelProto, indices: list[str], nodes: list[onnx.NodeProto]) -> None:
        inside = {name for node in nodes for name in node.output} | set(indices)
        read = [name for node in whole.graph.node if node.output[0] not in inside for name in node.input]
        outputs = [value.name for value in whole.graph.output]
        names = [name for name in dict.fromkeys(read + outputs) if name in inside]
        self._size = sum(math.prod(one.shape) for one in network_inputs(whole))
        self._places = np.unique(Original(_part(whole, indices, []))(np.arange(self._size))).astype(int)
        self._tables, zeros = Original(_part(whole, names, [])), np.zeros(self._size)
        computed = [x.output[0] for x in _part(whole, names, []).graph.node if x.op_type not in _EXACT | {"Constant"}]
        if computed and any(x.dtype.kind == "f" for x in Original(_part(whole, computed, [])).outputs(zeros)):
            raise LipjaxError("what its indices select is computed in floats, which runs round differently")
        self._shapes = [x.shape for x in self._tables.outputs(zeros)]
        if any(x.dtype != np.float32 for x in self._tables.outputs(zeros)):
            raise LipjaxError("its inputs may index only constants, and not tensors that depend on other inputs")
        tables = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, x)
            for name, x in zip(names, self._shapes, strict=True)
        ]
        self.model, self._examples = _part(whole, outputs, tables), dict[bytes, list[np.ndarray]]()

    def _cases(self, case: Case) -> list[Case]:
        low, high = case.lower[self._places], case.upper[self._places]
        # A run may round the input to float32 before it casts it.
        first, last = (np.trunc(f(x, x.astype(np.float32))) for f, x in ((np.minimum, low), (np.maximum, high)))
        if np.prod(last - first + 1) > _MOST_CELLS or max(-first.min(), last.max()) >= 2**24:
            raise LipjaxError(f"the inputs that serve as indices have more than {_MOST_CELLS:,} values between them")
        found, point, check_time = {}, case.lower.copy(), time_check()
        for cell in product(*map(np.arange, first, last + 1)):
            check_time()
            point[self._places] = cell
            tables = self._tables.outputs(point)
            if [x.shape for x in tables] != self._shapes:
                raise LipjaxError("the shape of a tensor depends on the values of its inputs")
            if (key := (table := np.concatenate([x.ravel() for x in tables])).tobytes()) not in found:
                found[key] = Case(np.r_[case.lower, table], np.r_[case.upper, table], case.clauses)
                self._examples.setdefault(key, []).append(np.clip(cell, low, high))
            if len(found) * (self._size + len(table)) > MAX_VALUES:
                raise LipjaxError(
                    "the inputs that serve as indices select too many different tables; split the property"
                )
        return list(found.values())

    def widened(self, unsafe: Property) -> Property:
        """With one case for each table that each box can select."""
        more = sum(map(math.prod, self._shapes))
        on_inputs = None if unsafe.on_inputs is None else np.pad(unsafe.on_inputs, ((0, 0), (0, more)))
        cases = [own for case in unsafe.cases for own in self._cases(case)]
        return replace(unsafe, n_inputs=unsafe.n_inputs + more, cases=cases, on_inputs=on_inputs)

    def originals(self, point: np.ndarray) -> list[np.ndarray]:
        """Inputs of the whole network that select the tables of this point."""
        examples = self._examples.get(point[self._size :].astype(np.float32).tobytes(), [])
        points = np.tile(point[: self._size].astype(float), (len(examples), 1))
        points[:, self._places] = np.reshape(examples, (-1, len(self._places)))
        return list(points)


def tabulated(model: onnx.ModelProto) -> Tabulated | None:
    """None unless an input, cast to a whole number, says where to slice, gather or scatter."""
    moved = {one.name for one in network_inputs(model)}
    variable, indices, discrete, nodes, takes_places = set(moved), [], set[str](), [], False
    for node in model.graph.node:
        if not (own := variable.intersection(node.input)):
            continue
        variable.update(node.output)
        if own <= discrete and node.op_type in _EXACT | _ON_WHOLE_NUMBERS:
            nodes.append(node)
            discrete.update(node.output)
            takes_places |= node.op_type in _TAKE_PLACES and bool(own.intersection(node.input[1:]))
        elif own == {node.input[0]} <= moved and node.op_type in _MOVES:
            moved.update(node.output)
        elif own <= moved and node.op_type == "Cast" and node.attribute[-1].i in (TensorProto.INT32, TensorProto.INT64):
            indices.append(node.output[0])
            discrete.add(node.output[0])
    return Tabulated(model, indices, nodes) if takes_places else None
