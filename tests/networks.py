"""Small ONNX networks and VNN-LIB properties, and onnxruntime as their oracle."""

from itertools import pairwise

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


class Net:
    """Calls add nodes: `net.Relu(net.Gemm(net.x, weight, transB=1))`. Arrays become initializers."""

    x = "x"

    def __init__(self, shape, opset=19, dtype=np.float32, seed=0):
        self.shape, self.opset, self.dtype = shape, opset, dtype
        self.nodes, self.constants, self.rng = [], [], np.random.default_rng(seed)

    def normal(self, *shape):
        return self.rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))

    def _name(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(self.dtype) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def __getattr__(self, op_type):
        def add(*inputs, outputs=1, **attributes):
            names = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
            inputs = [self._name(value) for value in inputs]
            self.nodes.append(helper.make_node(op_type, inputs, names, f"node{len(self.nodes)}", **attributes))
            return names[0] if outputs == 1 else names

        return add

    def dense(self, tensor, n_inputs, n_outputs):
        return self.Gemm(tensor, self.normal(n_outputs, n_inputs), 0.3 * self.normal(n_outputs), transB=1)

    def model(self, weights_as_inputs=False):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        listed = [
            helper.make_tensor_value_info(c.name, c.data_type, c.dims) for c in self.constants if weights_as_inputs
        ]
        inputs = [*listed, helper.make_tensor_value_info("x", kind, self.shape)]
        outputs = [helper.make_tensor_value_info(self.nodes[-1].output[0], kind, None)]
        graph = helper.make_graph(self.nodes, "test", inputs, outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9)

    def save(self, folder):
        onnx.save(self.model(), folder / "net.onnx")
        return folder / "net.onnx"


def run(model, rows):
    """Flat outputs for each flat row of inputs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    (entry,) = session.get_inputs()
    shape = [length if isinstance(length, int) else 1 for length in entry.shape]
    dtype = np.float64 if "double" in entry.type else np.float32
    return np.array([session.run(None, {entry.name: row.astype(dtype).reshape(shape)})[0].ravel() for row in rows])


def points_in(lower, upper, count, seed=0):
    """Half of them corners, where linear bounds are reached."""
    share = np.random.default_rng(seed).random((count, len(lower)))
    share[::2] = share[::2].round()
    return np.clip(lower + share * (upper - lower), lower, upper).astype(np.float32)


def mlp(sizes, activation="Relu", seed=0):
    net = Net([1, sizes[0]], seed=seed)
    tensor = net.dense(net.x, *sizes[:2])
    for shape in pairwise(sizes[1:]):
        tensor = net.dense(getattr(net, activation)(tensor), *shape)
    return net


def write_property(folder, lower, upper, n_outputs, unsafe):
    lines = [f"(declare-const {v}_{i} Real)" for v, n in (("X", len(lower)), ("Y", n_outputs)) for i in range(n)]
    for index, (low, high) in enumerate(zip(lower, upper, strict=True)):
        lines += [f"(assert (>= X_{index} {float(low)!r}))", f"(assert (<= X_{index} {float(high)!r}))"]
    (folder / "property.vnnlib").write_text("\n".join([*lines, f"(assert {unsafe})"]))
    return folder / "property.vnnlib"
