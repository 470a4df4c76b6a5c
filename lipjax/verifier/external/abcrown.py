"""alpha-beta-CROWN, with settings that need neither Gurobi nor CPLEX."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from lipjax.verifier.external.answers import Answer, read_answer
from lipjax.verifier.external.jobs import ExternalJob, SlidingNode
from lipjax.verifier.external.process import find_script, run_child

TITLE = "alpha-beta-CROWN"
# It does not fall back to the CPU. Its own process asks for a GPU, since a second one would import torch again.
_LAUNCHER = """
import os, runpy, sys
script, cpu_batch, gpu_batch, *options = sys.argv[1:]
sys.path[0] = os.path.dirname(script)
import torch
device, batch = ("cuda", gpu_batch) if torch.cuda.is_available() else ("cpu", cpu_batch)
sys.argv = [script, *options, "--device", device, *(["--batch_size", batch] if batch else [])]
runpy.run_path(script, run_name="__main__")
"""


def locate() -> tuple[str, str]:
    return find_script(TITLE, "LIPJAX_ABCROWN", "complete_verifier/abcrown.py")


def _suits_patches(window: SlidingNode) -> bool:
    """Patches are several times faster than matrices, but crash unless both axes of an image have one stride."""
    return len(window.kernel) == 2 and len(set(window.strides)) <= 1


def _shapes_of_one_sample(content: bytes) -> dict[str, list[int]]:
    """The shapes that can be inferred in full."""
    model = onnx.load_model_from_string(content)
    del model.graph.value_info[:]  # An exporter's notes can be stale, and would overrule the inference.
    for value in model.graph.input:
        for axis in value.type.tensor_type.shape.dim[:1]:
            axis.dim_value = max(1, axis.dim_value)
    try:
        graph = shape_inference.infer_shapes(model).graph
    except (shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return {}
    values = (*graph.input, *graph.value_info, *graph.output)
    shapes = {value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim] for value in values}
    return {name: shape for name, shape in shapes.items() if shape and min(shape) > 0}


def _free_batch_axis(network: Path) -> None:
    """Rewrite a Reshape to (1, -1) as one to (-1, n), and so on, which is the same function of one sample.

    Attacks and branching run batches, which a fixed 1 would fold into the features. Its own remedy, the converter's
    quirk `fix_batch_size`, overwrites the target in place, and so breaks networks in which two Reshapes share one.
    """
    content = network.read_bytes()
    model = onnx.load_model_from_string(content)
    reshapes = [node for node in model.graph.node if node.op_type == "Reshape" and len(node.input) == 2 and node.output]
    shapes = _shapes_of_one_sample(content) if reshapes else {}
    targets = []
    for index, node in enumerate(reshapes):
        before, after = shapes.get(node.input[0], []), shapes.get(node.output[0], [])
        if before[:1] == after[:1] == [1]:  # Were the batch on another axis, this would mix its samples.
            node.input[1] = f"lipjax_batch_shape_{index}"
            target = numpy_helper.from_array(np.array([-1, *after[1:]], np.int64))
            targets.append(helper.make_node("Constant", [], [node.input[1]], value=target))
    for constant in targets:
        model.graph.node.insert(0, constant)
    if targets:
        network.write_bytes(model.SerializeToString())


def _settings(job: ExternalJob, conv_mode: str) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "general": {"conv_mode": conv_mode},
        "attack": {"pgd_order": "middle"},  # Attacking is dear on a CPU, so plain CROWN goes first.
    }
    if job.few_inputs:  # The method that its authors use on ACAS Xu.
        settings["solver"] = {"bound_prop_method": "crown"}
        settings["bab"] = {"branching": {"method": "naive", "input_split": {"enable": True, "reorder_bab": True}}}
        settings["bab"]["clip_n_verify"] = {"clip_input_domain": {"enabled": True}}
        settings["attack"] = {"pgd_order": "after", "pgd_restarts": 10_000, "pgd_restart_when_stuck": True}
    return settings


def verify_with(job: ExternalJob, config: Path, batches: tuple[str, str] = ("", "")) -> Answer:
    """`batches` has the sizes for a CPU and for a GPU, in place of the file's."""
    python, script = locate()
    result, output = (job.folder / f"{config.stem}.{suffix}" for suffix in ("result", "log"))
    command = [python, "-c", _LAUNCHER, script, *batches, "--config", str(config), "--results_file", str(result)]
    command += ["--onnx_path", str(job.network), "--vnnlib_path", str(job.property)]
    command += ["--timeout", str(job.seconds_left()), "--save_adv_example"]
    return read_answer(TITLE, run_child(command, output, job.deadline), result, result)


def _attempt(job: ExternalJob, conv_mode: str) -> Answer:
    config = job.folder / f"{conv_mode}.yaml"
    config.write_text(json.dumps(_settings(job, conv_mode)))  # JSON is YAML.
    return verify_with(job, config, ("4096", "16384") if job.few_inputs else ("64", "1024"))


def verify(job: ExternalJob) -> Answer:
    _free_batch_axis(job.network)
    if not all(map(_suits_patches, job.windows)):
        return _attempt(job, "matrix")
    answer = _attempt(job, "patches")
    # Not every crash of patches can be foreseen, so matrices get the time that is left.
    return _attempt(job, "matrix") if answer.verdict == "error" and job.windows else answer
