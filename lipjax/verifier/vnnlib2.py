"""VNN-LIB 2.0, rewritten in the names of version 1.0."""

import math
import re

import numpy as np

from lipjax.errors import LipjaxError
from lipjax.verifier.onnx_models import MAX_TENSOR_SIZE

_VERSION = re.compile(r"\(\s*vnnlib-version\s*<?\s*([0-9.]*)\s*>?\s*\)")
_TENSOR = re.compile(r'\(\s*declare-(input|output)\s+(\w+)\s+(\w+)\s*\[([0-9,\s]*)\]\s*(?:"([^"]*)"\s*)?\)')
_EMPTIED_NETWORK = re.compile(r"\(\s*declare-network\s+[^\s()]+\s*\)")
_ELEMENT = re.compile(r"(?<![\w.])([A-Za-z]\w*)(?:\s*\[([0-9,\s]*)\])?")


def _numbers(listing: str | None) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]{1,18}", listing or "")))


def as_version_1(text: str) -> tuple[str, tuple[str, ...]]:
    """With inputs end to end in the order of their declarations, and outputs too. Also their ONNX names, if any."""
    if "declare-network" not in text:
        return text, ()
    if (version := _VERSION.search(text)) and not version[1].startswith("2"):
        raise LipjaxError(f"VNN-LIB {version[1]} is not supported, only 1.0 and 2.0")
    declared, tensors, sizes = sorted(_TENSOR.findall(text), key=lambda one: one[0]), {}, {"X": 0, "Y": 0}
    text, n_networks = _EMPTIED_NETWORK.subn("", _TENSOR.sub("", _VERSION.sub("", text)))
    if n_networks != 1 or "declare-" in text:
        raise LipjaxError("it must declare one network, with inputs and outputs only")
    for side, name, kind, lengths, _ in declared:
        letter, shape = "X" if side == "input" else "Y", _numbers(lengths)
        if name in tensors or (side == "input" and kind.lower() not in ("real", "float32", "float64")):
            raise LipjaxError(f"{name} is declared twice, or is an input that is not real, float32 or float64")
        tensors[name], sizes[letter] = (letter, sizes[letter], shape), sizes[letter] + math.prod(shape)
    if max(sizes.values()) > MAX_TENSOR_SIZE // 16:
        raise LipjaxError(f"it declares more than {MAX_TENSOR_SIZE // 16:,} values")

    def renamed(element: re.Match[str]) -> str:
        if element[1] not in tensors:
            if re.fullmatch(r"[XY]_[0-9]+", element[1]) or element[2] is not None:
                raise LipjaxError(f"{element[1]} is not declared")
            return element[0]
        (letter, first, shape), index = tensors[element[1]], _numbers(element[2])
        if len(index) != len(shape) or any(place >= length for place, length in zip(index, shape, strict=True)):
            raise LipjaxError(f"{element[0]} is no element of a tensor of shape {list(shape)}")
        return f"{letter}_{first + (np.ravel_multi_index(index, shape) if shape else 0)}"

    declarations = "".join(f"(declare-const {letter}_{n} Real)" for letter, size in sizes.items() for n in range(size))
    names = tuple(name for *_, name in declared)
    return declarations + _ELEMENT.sub(renamed, text), names if any(names) else ()
