"""A speech classifier: peak normalisation, perhaps a front end, and a graph of the verifier's operators."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Float

from lipjax.audio.frontend import FrontEnd
from lipjax.errors import LipjaxError, require_range
from lipjax.lipschitz import round_up, rounding_allowance
from lipjax.verifier.bounds.regions import Region
from lipjax.verifier.graph import Graph

DOMAINS = ("waveform", "features")
# What dividing a clip and its neighbour by their peaks can add to the noise between them.
_DIVISION_NOISE = 2.0**-19


class AudioNetwork(nnx.Module):
    """Prediction, training, bounds and export all run `body`, behind `front` if there is one."""

    def __init__(self, body: Graph, rate: int, front: FrontEnd | None = None, normalises: bool = True) -> None:
        require_range("the sample rate", rate, 1, 768_000)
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

    def region(self, clips: Array, radius: Array, domain: str) -> Region:
        """Every input that the body gets from within `radius` of normalised [samples, clips], or of their features."""
        if domain == "features" or not self.normalises:
            centre = clips.reshape(*self.body.shapes[0], -1)
            return _box(centre, jax.lax.broadcast_to_rank(radius, centre.ndim))
        noise = round_up(radius, 2) + _DIVISION_NOISE
        # The peak moves by at most the noise. Where that can reach 0, nothing is left of the clip.
        gain = jnp.where(noise < 0.9, round_up(1 / (1 - noise), 32), jnp.inf)
        if self.front:
            return self.front.region(clips, noise, gain)
        near = _box(clips, noise[None])
        lower = jnp.maximum(jnp.where(near.lower < 0, near.lower * gain[None], near.lower / gain[None]), -1.001)
        upper = jnp.minimum(jnp.where(near.upper > 0, near.upper * gain[None], near.upper / gain[None]), 1.001)
        return Region(lower.reshape(*self.body.shapes[0], -1), upper.reshape(*self.body.shapes[0], -1))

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
