"""The ONNX standard's own cases, which the onnx package ships: each is right or refused."""

import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from lipjax import LipjaxError
from lipjax.runtime.tiered import tiered
from lipjax.verifier import Graph
from lipjax.verifier.onnx_files import READERS, _Reading, to_graph

forward = tiered(Graph.__call__)


@pytest.fixture(scope="module")
def cases():
    """Those on plain tensors, each with its inputs and its expected outputs by name."""
    from onnx.backend.test.case.node import collect_testcases

    found = []
    with warnings.catch_warnings(action="ignore"):
        for case in collect_testcases(None):
            graph, data = case.model.graph, case.data_sets[0]
            arrays = [
                [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in side] for side in data
            ]
            if all(isinstance(x, np.ndarray | np.generic) for side in arrays for x in side):
                named = zip((graph.input, graph.output), arrays, strict=True)
                found.append((case, *({v.name: np.asarray(x) for v, x in zip(*side, strict=False)} for side in named)))
    return found


def rebuilt(case, inputs, variable, output):
    """The case with one input and one output. Its other inputs become constants."""
    values = inputs | {"unused": np.zeros(1, np.float32)}
    kind = helper.np_dtype_to_tensor_dtype(values[variable].dtype)
    ends = (
        [helper.make_tensor_value_info(variable, kind, values[variable].shape)],
        [helper.make_empty_tensor_value_info(output)],
    )
    constants = [numpy_helper.from_array(value, name) for name, value in inputs.items() if name != variable]
    graph = helper.make_graph(case.model.graph.node, case.name, *ends, [*constants, *case.model.graph.initializer])
    return helper.make_model(graph, opset_imports=case.model.opset_import)


def test_with_each_input_as_the_variable(cases):
    right = Counter()
    for case, inputs, outputs in cases:
        for variable in (
            name for name, value in inputs.items() if value.dtype.name in ("float32", "float64") and value.size
        ):
            for output, expected in outputs.items():
                try:
                    graph = to_graph(rebuilt(case, inputs, variable, output))
                except LipjaxError:
                    continue
                assert graph.shapes[-1] == expected.shape, case.name
                found = forward(graph, inputs[variable].reshape(1, -1)).reshape(expected.shape)
                if np.isfinite(inputs[variable]).all():
                    atol = 1e-5 * max(np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).max(), 1)
                    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=atol, err_msg=case.name)
                right.update({node.op_type for node in case.model.graph.node})
    assert set(READERS) - set(right) <= {"Shape", "And", "Not", "DequantizeLinear"}  # Their cases have no float input.
    assert right.total() > 500


def test_with_every_input_a_constant(cases):
    right = 0
    for case, inputs, outputs in cases:
        reading = _Reading(rebuilt(case, inputs, "unused", next(iter(outputs))))
        try:
            with np.errstate(all="ignore"):
                for node in case.model.graph.node:
                    reading.read(node)
        except Exception:  # `to_graph` turns each into a refusal.
            continue
        for name, expected in outputs.items():
            found = reading.values[name]
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype), case.name
            if expected.dtype.name in ("float16", "float32", "float64"):
                doubt = reading._doubts.get(name, 0) + 1e-6 * np.abs(np.nan_to_num(expected))
                with np.errstate(invalid="ignore"):
                    is_right = (
                        (abs(found.astype(float) - expected) <= doubt) | (found == expected) | ~np.isfinite(doubt)
                    )
                assert (is_right | (np.isnan(found) & np.isnan(expected))).all(), case.name
            else:
                assert found.tolist() == expected.tolist() or found.tobytes() == expected.tobytes(), case.name
            right += 1
    assert right > 250
