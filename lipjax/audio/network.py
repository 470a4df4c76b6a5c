"""A speech classifier: peak normalisation, perhaps a front end, and a graph of the verifier's operators."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Float

from lipjax.audio.frontend import FrontEnd
from lipjax.data.resampling import MAX_RATE
from lipjax.errors import LipjaxError, require_range
from lipjax.lipschitz import round_up, rounding_allowance
from lipjax.lipschitz.accuracy import accuracy
from lipjax.verifier.bounds.regions import Region
from lipjax.verifier.graph import Graph

DOMAINS = ("waveform", "features")
DROWNING_NOISE = 0.9
"""The peak moves by as much as the noise. From this share of it on, nothing is taken to be left of a clip."""


class Noise(NamedTuple):
    """One value for each clip."""

    radius: Any
    """The most that a normalised sample moves, or a feature."""
    frame_share: Any
    """A frame's spectrum moves only as far as if the radius were this much smaller, since the noise was filtered."""


class AudioNetwork(nnx.Module):
    """Prediction, training, bounds and export all run `body`, behind `front` if there is one."""

    def __init__(self, body: Graph, rate: int, front: FrontEnd | None = None, normalises: bool = True) -> None:
        require_range("the sample rate", rate, 1, MAX_RATE)
        if front and (body.shapes[0] != front.graph.shapes[-1] or not normalises):
            raise LipjaxError("the network does not fit its front end")
        if body.n_outputs < 2:
            raise LipjaxError("the network needs one output for each of at least two classes")
        leaves, self._structure = jax.tree.flatten(body)
        self.weights = nnx.List([nnx.Param(jnp.asarray(leaf)) for leaf in leaves])
        self.rate, self.front, self.normalises = rate, front, normalises
        self.length = front.length if front else body.n_inputs
        self.n_classes = body.n_outputs

    @property
    def body(self) -> Graph:
        return jax.tree.unflatten(self._structure, [weight.get_value() for weight in self.weights])

    @property
    def graph(self) -> Graph:
        """All that follows the normalisation."""
        return self.front.graph.then(self.body) if self.front else self.body

    def normalised(self, clips: Any, axis: int = -1) -> Any:
        """Each clip over its peak. NumPy arrays stay on the host, which does not flush a faint clip to zero."""
        if not self.normalises:
            return clips
        peak = abs(clips).max(axis=axis, keepdims=True)
        return clips / (peak + (peak == 0))

    def __call__(self, clips: Float[ArrayLike, "clips samples"]) -> Float[Array, "clips classes"]:
        return self.graph(self.normalised(clips))

    def features(self, clips: Array) -> Array:
        """The body's input, for normalised [samples, clips]."""
        return (self.front.graph.run(clips) if self.front else clips).reshape(*self.body.shapes[0], clips.shape[-1])

    def region(self, clips: Array, noise: Noise, domain: str) -> Region:
        """Every input that the body gets under noise on normalised [samples, clips], or on their features."""
        if domain == "features" or not self.normalises:
            centre = clips.reshape(*self.body.shapes[0], -1)
            return _box(centre, jax.lax.broadcast_to_rank(noise.radius, centre.ndim))
        if not self.front:
            lower, upper = (side.reshape(*self.body.shapes[0], -1) for side in normalised_box(clips, noise.radius))
            return Region(lower, upper)
        radius, gain = _radius_and_gain(noise.radius)
        return self.front.region(clips, radius, _radius_and_gain(noise.radius * noise.frame_share)[0], gain)

    def require_domain(self, domain: str) -> None:
        if domain not in DOMAINS:
            raise LipjaxError(f"the domain must be waveform or features, not {domain!r}")
        if domain == "features" and not self.front:
            raise LipjaxError("only a spectrogram model has features; use the waveform domain")

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        from lipjax.verifier.onnx_files import to_onnx

        front = dataclasses.asdict(self.front) if self.front else None
        body = np.frombuffer(to_onnx(self.body).SerializeToString(), np.uint8)
        return {"rate": self.rate, "front": front, "normalises": self.normalises}, {"onnx": body}

    @classmethod
    def from_stored(cls, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        from lipjax.verifier.onnx_files import to_graph
        from lipjax.verifier.onnx_models import parse_model

        front = FrontEnd(**settings["front"]) if settings["front"] else None
        return cls(to_graph(parse_model(arrays["onnx"].tobytes())), settings["rate"], front, settings["normalises"])


def _box(centre: Array, radius: Array) -> Region:
    radius = radius + rounding_allowance(jnp.abs(centre) + radius, 0)
    return Region(centre - radius, centre + radius)


def _radius_and_gain(radius: Array) -> tuple[Array, Array]:
    """The noise between a clip and its neighbour once both are divided by a peak, and how far that peak can differ."""
    radius = round_up(radius, 4) + rounding_allowance(1 + radius, 2 * accuracy().quotient + 4)
    return radius, jnp.where(radius < DROWNING_NOISE, round_up(1 / (1 - radius), 32 + 2 * accuracy().quotient), jnp.inf)


def normalised_box(clips: Array, radius: Array) -> tuple[Array, Array]:
    """The ends of a box that holds every clip within `radius` of normalised [samples, clips], normalised in turn."""
    radius, gain = (part[None] for part in _radius_and_gain(radius))
    lower, upper, _ = _box(clips, radius)
    lower, upper = jnp.where(lower < 0, lower * gain, lower / gain), jnp.where(upper > 0, upper * gain, upper / gain)
    return jnp.maximum(lower, -1.001), jnp.minimum(upper, 1.001)
