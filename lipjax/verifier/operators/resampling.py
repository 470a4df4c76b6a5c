"""Resize and Upsample, axis by axis."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from lipjax.errors import LipjaxError
from lipjax.lipschitz.rounding import EPSILON
from lipjax.verifier.graph import Tensor
from lipjax.verifier.onnx_models import MAX_TENSOR_SIZE
from lipjax.verifier.operators.dense import Dense
from lipjax.verifier.operators.moves import take, transposed
from lipjax.verifier.operators.reading import Call, Reader

_COORDINATES = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
_ROUNDINGS = {
    "round_prefer_floor": lambda x: math.ceil(x - Fraction(1, 2)),
    "round_prefer_ceil": lambda x: math.floor(x + Fraction(1, 2)),
    "floor": math.floor,
    "ceil": math.ceil,
}


def _source(way: str, place: Any, factor: Any, old: int, new: int) -> Any:
    """Where an output lies among the inputs, in the arithmetic of `place` and `factor`."""
    half = type(factor)(0.5)
    if way == "asymmetric":
        return place / factor
    if new == 1 and way != "half_pixel":
        return 0 * place
    return place * (old - 1) / (new - 1) if way == "align_corners" else (place + half) / factor - half


def _resized(call: Call, tensor: Tensor, axis: int, factor: Fraction, new: int, ways: tuple[str, str, str]) -> Tensor:
    builder, old, (mode, coordinates, rounding) = call.builder, tensor.shape[axis], ways
    if (
        old * new > MAX_TENSOR_SIZE
        or not new
        or (new != old * factor and (coordinates == "align_corners" or new in (1, old)))
    ):
        raise LipjaxError("its output is too large or empty, or runtimes disagree on a scale that gives no whole size")
    exact = [_source(coordinates, Fraction(place), factor, old, new) for place in range(new)]
    if mode == "nearest":
        single = [
            Fraction(float(_source(coordinates, np.float32(x), np.float32(factor), old, new))) for x in range(new)
        ]
        places, rounded = (np.clip(list(map(_ROUNDINGS[rounding], own)), 0, old - 1) for own in (exact, single))
        if (places != rounded).any():
            raise LipjaxError("which value is nearest depends on how its scale is rounded")
        return take(builder, tensor, axis, places)
    distance = np.abs(np.clip(np.array(exact, float), 0, old - 1)[:, None] - np.arange(old))
    doubt = (distance < 1.01) * 8 * EPSILON * (old + 1)  # A run rounds its coordinates.
    order = [*(other for other in range(len(tensor.shape)) if other != axis), axis]
    mixed = builder.add(
        Dense(16), transposed(builder, tensor, order), weight=np.maximum(1 - distance, 0), weight_doubt=doubt
    )
    return transposed(builder, mixed, np.argsort(order).tolist())


def _read_resize(call: Call) -> Tensor:
    tensor, is_old = call.tensor(), call.opset < 11
    mode = call.require("mode", "nearest", "linear")
    coordinates = "asymmetric" if is_old else call.require("coordinate_transformation_mode", *_COORDINATES)
    rounding = "floor" if is_old else call.require("nearest_mode", *_ROUNDINGS)
    for name, value in (("antialias", 0), ("exclude_outside", 0), ("keep_aspect_ratio_policy", "stretch")):
        call.require(name, value)
    for for_other_modes in ("cubic_coeff_a", "extrapolation_value"):
        call.attribute(for_other_modes, None)
    factors, sizes = call.setting("scales", 1 if is_old else 2, []), call.constant(3, [])
    axes = np.lib.array_utils.normalize_axis_tuple(call.attribute("axes", range(len(tensor.shape))), len(tensor.shape))
    for axis, given in zip(axes, sizes if len(sizes) else factors, strict=True):
        old = tensor.shape[axis]
        factor = Fraction(int(given), old) if len(sizes) else Fraction(float(given))
        new = math.floor(old * factor)
        if (is_old and factor < 1) or (not len(sizes) and new != int(np.float32(old) * np.float32(given))):
            raise LipjaxError("runtimes disagree on this scale")
        tensor = tensor if factor == 1 else _resized(call, tensor, axis, factor, new, (mode, coordinates, rounding))
    return tensor


READERS: dict[str, Reader] = {"Resize": _read_resize, "Upsample": _read_resize}
