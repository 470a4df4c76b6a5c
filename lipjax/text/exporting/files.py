"""`export` of a text model: the file, and the check that it answers as lipjax does."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper

import lipjax
from lipjax.data.atomic import replacing, require_replaceable
from lipjax.data.texts import code_points
from lipjax.errors import LipjaxError, require_range
from lipjax.text.certificates import DEFAULT_MAX_K, MAX_K
from lipjax.text.exporting.bands import band_logits, margin_of
from lipjax.text.exporting.builder import DOUBLE, INT, OnnxWriter
from lipjax.text.exporting.flags import flag_logits
from lipjax.text.exporting.tokens import CODE_POINTS, characters, words
from lipjax.text.hashed_words import HashedWords
from lipjax.text.votes.flags import FlagVotes
from lipjax.text.votes.ngrams import NgramVotes

_OPSET, _IR_VERSION, _GRAPH = 18, 8, "lipjax text model"
_MOST_BYTES = 2**31 - 2**20
_CHECKED_TEXTS = 64


def _logits(graph: OnnxWriter, network: Any, reader: Any, max_k: int) -> tuple[str, str]:
    if isinstance(network, FlagVotes):
        return flag_logits(graph, network, reader, max_k)
    if not isinstance(network, NgramVotes):
        raise LipjaxError(
            "this architecture computes in floats or runs a tokeniser, so no export would be exactly the model that is "
            "certified; train the default one"
        )
    tokens = words(graph, reader) if isinstance(reader, HashedWords) else characters(graph, reader)
    return band_logits(graph, network, tokens, reader.size, max_k)


def _outputs(graph: OnnxWriter, model: Any, max_k: int) -> dict[str, tuple[Any, int, list[int]]]:
    if not model.labels:
        logits, radius = _logits(graph, model.network, model.alphabet, max_k)
        return {
            "prediction": (graph.ArgMax(logits, keepdims=0), INT, []),
            "margin": (margin_of(graph, logits), DOUBLE, []),
            "radius": (graph.Cast(radius, to=INT), INT, []),
        }
    parts, order = [], []
    for labels, team in model.network.teams():
        logits, radius = _logits(graph, team, model.alphabet, max_k)
        parts.append(
            (logits, radius) if labels[1:] else (graph.MatMul([[-1.0, 1.0]], logits), graph.Unsqueeze(radius, [0]))
        )
        order += labels
    logits, radius = (graph.Gather(graph.Concat(*own, axis=0), np.argsort(order)) for own in zip(*parts, strict=True))
    return {
        "prediction": (graph.Cast(graph.Greater(logits, 0.0), to=INT), INT, [len(order)]),
        "margin": (graph.ReduceMin(graph.Abs(logits), keepdims=0), DOUBLE, []),
        "radius": (graph.Cast(graph.ReduceMin(radius, keepdims=0), to=INT), INT, []),
        "label_margin": (logits, DOUBLE, [len(order)]),
        "label_radius": (graph.Cast(radius, to=INT), INT, [len(order)]),
    }


def to_onnx_text(model: Any, max_k: int) -> bytes:
    graph = OnnxWriter()
    source = helper.make_tensor_value_info(CODE_POINTS, onnx.TensorProto.INT32, ["length"])
    whole = helper.make_model(
        graph.finished(_GRAPH, [source], _outputs(graph, model, max_k)),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="lipjax",
        producer_version=lipjax.__version__,
    )
    about = {"classes": model.classes, "class_names": model.class_names, "max_k": max_k, "model": model.digest()}
    about |= {"unit": model.threat.unit, "flags": model.threat.flags}
    helper.set_model_props(whole, {name: json.dumps(value) for name, value in about.items()})
    require_range("the bytes of an ONNX file", sum(len(x.raw_data) for x in whole.graph.initializer), 0, _MOST_BYTES)
    return whole.SerializeToString()


def _require_same(content: bytes, model: Any, max_k: int) -> None:
    """On random texts, which read rows all over the tables."""
    rng, keys = np.random.default_rng(0), list(model.characters.keyboard + " " * 8)
    texts = ["".join(keys[key] for key in rng.integers(len(keys), size=size**2 // 8)) for size in range(_CHECKED_TEXTS)]
    session, result = onnxruntime.InferenceSession(content), model.job("certify", max_k=max_k).result(texts)
    for row, text in enumerate(texts):
        found = session.run(None, {CODE_POINTS: code_points(text).astype(np.int32)})
        for output, value in zip(session.get_outputs(), found, strict=True):
            if not np.array_equal(value, getattr(result, output.name)[row]):
                version = onnxruntime.__version__
                raise LipjaxError(f"onnxruntime {version} gives another {output.name} than lipjax; upgrade it")


def _is_export(path: Path) -> bool:
    try:
        return onnx.load(path, "protobuf", load_external_data=False).graph.name == _GRAPH
    except Exception:  # Protobuf has an error of its own.
        return False


def export_text(model: Any, out: Path, max_k: int = DEFAULT_MAX_K, force: bool = False) -> Path:
    require_range("max_k", max_k, 1, MAX_K)
    if out.suffix.lower() != ".onnx":
        raise LipjaxError(f"{out}: a text model is exported as one ONNX file; end its name in .onnx")
    require_replaceable(out, _is_export, force)
    _require_same(content := to_onnx_text(model, max_k), model, max_k)
    with replacing(out) as file:
        file.write(content)
    return out
