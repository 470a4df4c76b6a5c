"""The short-time Fourier transform, as a convolution."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.errors import LipjaxError
from lipjax.verifier.geometry import Window
from lipjax.verifier.graph import Tensor
from lipjax.verifier.operators.convolution import Conv
from lipjax.verifier.operators.moves import Transpose, reshape
from lipjax.verifier.operators.reading import Call, Reader

_LONGEST_FRAME = 4096


@dataclass(frozen=True)
class Fourier(Conv):
    """A runtime computes it by an FFT, whose error in one bin depends on the whole frame and not on its cosines."""

    def magnitude(self, weight: Any, *inputs: Array) -> Array:
        return self.linear(jnp.broadcast_to(jnp.abs(weight).max(axis=0, keepdims=True), weight.shape), *inputs)

    def roundings(self, weight: Any, *magnitudes: Array) -> Any:
        return 8 * weight[0].size + 256


def fourier_weight(taper: np.ndarray, one_sided: bool = True) -> np.ndarray:
    """A kernel from [N, 1, samples] to [N, 2 * bins, frames]: the real parts, then the imaginary ones."""
    length = len(taper)
    angles = 2 * np.pi * np.outer(np.arange(length // 2 + 1 if one_sided else length), np.arange(length)) / length
    return (np.concatenate([np.cos(angles), -np.sin(angles)]) * taper)[:, None]


def _read_stft(call: Call) -> Tensor:
    signal, hop, taper = call.tensor(), int(call.constant(1).item()), call.constant(2, None)
    length = int(np.asarray(call.constant(3) if taper is None else call.constant(3, len(taper))).item())
    if signal.shape[2:] not in ((), (1,)):
        raise LipjaxError("a complex signal is not supported")
    if hop < 1 or not 0 < length <= _LONGEST_FRAME or (taper is not None and taper.shape != (length,)):
        raise LipjaxError(f"its step must be positive, and its window as long as its frame, up to {_LONGEST_FRAME}")
    builder, n = call.builder, signal.shape[0]
    weight = fourier_weight(np.ones(length) if taper is None else taper, bool(call.attribute("onesided", 1)))
    parts = builder.add(Fourier(Window.plain((length,), (hop,))), reshape(builder, signal, (n, 1, -1)), weight=weight)
    return builder.add(Transpose((0, 3, 2, 1)), reshape(builder, parts, (n, 2, -1, parts.shape[2])))


READERS: dict[str, Reader] = {"STFT": _read_stft}
