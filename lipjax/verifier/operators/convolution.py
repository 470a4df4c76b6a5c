"""Convolution with any kernel, stride, dilation, groups and padding."""

from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.errors import LipjaxError
from lipjax.lipschitz.rounding import HIGHEST
from lipjax.verifier.geometry import Shape, Window
from lipjax.verifier.graph import Affine, Emit, Tensor, Weights
from lipjax.verifier.operators.reading import Call, Reader
from lipjax.verifier.operators.windows import folded, read_window, unfold


@dataclass(frozen=True)
class Sliding(Affine):
    """A linear operator on sliding windows."""

    geometry: Window

    def window(self, weight: Any, *inputs: Shape) -> Window | None:
        return self.geometry

    def unpadded(self) -> Affine:
        return replace(self, geometry=self.geometry.unpadded())

    def fan_out(self, weight: Any, output: Shape, *inputs: Shape) -> int:
        return self.geometry.overlap


@dataclass(frozen=True)
class Conv(Sliding):
    """The weight is [outputs, inputs / groups, *kernel]."""

    groups: int = 1
    takes_a_bias = False

    def linear(self, weight: Any, *inputs: Array) -> Array:
        # One product over the windows: FFT or Winograd kernels would void the rounding bound.
        columns = unfold(inputs[0], self.geometry)
        n, _, _, *rest = columns.shape
        matrices = weight.reshape(self.groups, len(weight) // self.groups, -1)
        if n == self.groups == 1:
            output = jnp.matmul(matrices[0], columns.reshape(matrices.shape[2], -1), precision=HIGHEST)
        else:
            grouped = columns.reshape(n, self.groups, matrices.shape[2], -1)
            output = jnp.einsum("goi,ngib->ngob", matrices, grouped, precision=HIGHEST)
        return output.reshape(n, len(weight), *rest)

    def roundings(self, weight: Any, *magnitudes: Array) -> Any:
        return weight[0].size + 2

    def fan_out(self, weight: Any, output: Shape, *inputs: Shape) -> int:
        return len(weight) // self.groups + self.geometry.overlap

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        bias = [] if weights.bias is None else [weights.bias.ravel()]
        return emit("Conv", *inputs, weights.weight, *bias, group=self.groups, **self.geometry.onnx_attributes())


@dataclass(frozen=True)
class ConvTranspose(Affine):
    """The transpose of the convolution with this window. The weight is [inputs, outputs / groups, *kernel]."""

    geometry: Window
    groups: int = 1
    takes_a_bias = False

    def linear(self, weight: Any, *inputs: Array) -> Array:
        (n, _, *positions, lanes), window = inputs[0].shape, self.geometry
        spatial = (np.array(positions) - 1) * window.stride + window.reach - window.before - window.after
        matrices = weight.reshape(self.groups, len(weight) // self.groups, -1)
        grouped = inputs[0].reshape(n, *matrices.shape[:2], -1)
        if n == self.groups == 1:
            columns = jnp.matmul(matrices[0].T, grouped[0, 0], precision=HIGHEST)
        else:
            columns = jnp.einsum("gio,ngib->ngob", matrices, grouped, precision=HIGHEST)
        return folded(
            columns.reshape(n, self.groups * weight.shape[1], window.taps, -1, lanes), window, tuple(spatial.tolist())
        )

    def roundings(self, weight: Any, *magnitudes: Array) -> Any:
        return len(weight) // self.groups * self.geometry.overlap + 2

    def fan_out(self, weight: Any, output: Shape, *inputs: Shape) -> int:
        return weight[0].size

    def to_onnx(self, emit: Emit, weights: Weights, *inputs: str) -> str:
        bias, after = [] if weights.bias is None else [weights.bias.ravel()], np.array(self.geometry.after)
        attributes = self.geometry._replace(after=tuple(np.maximum(after, 0).tolist())).onnx_attributes()
        attributes["output_padding"] = np.maximum(-after, 0).tolist()
        return emit("ConvTranspose", *inputs, weights.weight, *bias, group=self.groups, **attributes)


def _read_conv(call: Call) -> Tensor:
    tensor, weight, bias, groups = call.tensor(), call.constant(1), call.constant(2, None), call.attribute("group", 1)
    kernel = weight.shape[2:]
    if tuple(call.attribute("kernel_shape", kernel)) != kernel:
        raise LipjaxError("its kernel_shape is not its weight's")
    window = read_window(call, kernel)
    if groups < 1 or tensor.shape[1] != weight.shape[1] * groups or len(weight) % groups:
        raise LipjaxError(f"a weight of shape {weight.shape} in {groups} groups does not fit {tensor.shape}")
    bias = None if bias is None else bias.reshape(1, len(weight), *[1] * len(kernel))
    return call.builder.add(Conv(window, groups), tensor, weight=weight, bias=bias)


def _read_transposed(call: Call) -> Tensor:
    tensor, weight, bias, groups = call.tensor(), call.constant(1), call.constant(2, None), call.attribute("group", 1)
    call.require("auto_pad", "NOTSET")
    if tuple(call.attribute("kernel_shape", kernel := weight.shape[2:])) != kernel or len(weight) != tensor.shape[1]:
        raise LipjaxError(f"a weight of shape {weight.shape} does not fit {tensor.shape} or its kernel_shape")
    window = read_window(call, kernel)
    window = window._replace(after=tuple(np.subtract(window.after, call.attribute("output_padding", 0)).tolist()))
    bias = None if bias is None else bias.reshape(1, -1, *[1] * len(kernel))
    return call.builder.add(ConvTranspose(window, groups), tensor, weight=weight, bias=bias)


READERS: dict[str, Reader] = {"Conv": _read_conv, "ConvTranspose": _read_transposed}
