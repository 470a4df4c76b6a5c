"""Check a witness on the original ONNX file, with a runtime that shares no code with the verifier."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import onnx

from lipjax.errors import LipjaxError
from lipjax.verifier.onnx_models import network_inputs
from lipjax.verifier.properties import Property, round_to_float32


class Witness(NamedTuple):
    inputs: np.ndarray
    outputs: np.ndarray


class Original:
    """A network as its file defines it."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self._inputs = network_inputs(model)
        self._ends = np.cumsum([math.prod(one.shape) for one in self._inputs])

    def count_values(self) -> tuple[int, int]:
        """The numbers of inputs and of outputs."""
        zeros = np.zeros(self._ends[-1])
        return zeros.size, len(self(zeros))

    def require_names(self, names: tuple[str, ...]) -> None:
        own = (*(one.name for one in self._inputs), *(value.name for value in self._model.graph.output))
        if names and names != own:
            raise LipjaxError(
                f"the property names {', '.join(names)}, but the network has {', '.join(own)}, in this order"
            )

    @cached_property
    def _runtime(self) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            return onnxruntime.InferenceSession(self._model.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception:  # Its errors share no base class. It lacks, for one, convolutions in float64.
            from onnx.reference import ReferenceEvaluator
            from onnx.version_converter import convert_version

            # That evaluator runs the batch normalisation of older opsets as if it were training.
            is_old = any(entry.domain in ("", "ai.onnx") and entry.version < 15 for entry in self._model.opset_import)
            return ReferenceEvaluator(convert_version(self._model, 15) if is_old else self._model)

    def outputs(self, inputs: np.ndarray) -> list[np.ndarray]:
        parts = zip(self._inputs, np.split(inputs, self._ends[:-1]), strict=True)
        try:
            return self._runtime.run(None, {name: x.astype(dtype).reshape(shape) for (name, shape, dtype), x in parts})
        except Exception as error:
            raise LipjaxError(f"no runtime can run the network to check a witness ({error!r:.200})") from error

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """From all inputs end to end, to all outputs."""
        return np.concatenate([np.asarray(output, float).ravel() for output in self.outputs(inputs)])

    def confirm(self, unsafe: Property, point: np.ndarray) -> Witness | None:
        """The witness at `point`, once that is moved into the nearest box, if the network's output there is unsafe."""
        if point.shape != (unsafe.n_inputs,) or not np.isfinite(point).all() or not unsafe.cases:
            return None
        lower, upper, _ = unsafe.cases[unsafe.distances(point).argmin()]
        has_doubles = any(one.dtype == np.float64 for one in self._inputs)
        # Take a float32 wherever the box has one, so that every reader of the witness runs the very same input.
        single = np.clip(point.astype(np.float32), round_to_float32(lower, 1), round_to_float32(upper, -1))
        for inputs in (np.clip(single, lower, upper), np.clip(point, lower, upper))[: 1 + has_doubles]:
            outputs = self(inputs)
            if len(outputs) == unsafe.n_outputs and unsafe.is_violated_by(inputs, outputs):
                return Witness(inputs, outputs)
        return None
