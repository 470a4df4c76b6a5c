"""LipsLev's trainable weights, as in the paper, and their folding into the classifier."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike

from lipjax.lipschitz import dual, operator_norm, row_spreads
from lipjax.lipschitz.rounding import HIGHEST
from lipjax.text.lipslev.layers import Layers
from lipjax.text.lipslev.network import LipsLev


def _divisor(norm: Array) -> Array:
    """A layer of zeros stays zero."""
    return jnp.where(norm == 0, 1, norm)


class LipsLevWeights(nnx.Module):
    """`embedding` has no row for PAD, which is a constant zero. Kernels are taps by inputs by outputs."""

    def __init__(self, embedding: ArrayLike, kernels: Sequence[ArrayLike], head: ArrayLike, p: float) -> None:
        dual(p)
        self.p = float(p)
        self.embedding = nnx.Param(jnp.asarray(embedding, jnp.float32))
        self.kernels = nnx.List([nnx.Param(jnp.asarray(kernel, jnp.float32)) for kernel in kernels])
        self.head = nnx.Param(jnp.asarray(head, jnp.float32))

    @classmethod
    def random(
        cls, n_tokens: int, sizes: Sequence[int], window: int, n_classes: int, p: float, seed: int
    ) -> "LipsLevWeights":
        """PyTorch's initialisation, which the paper's learning rate assumes. `sizes` starts with the embedding's."""
        rngs = nnx.Rngs(seed)

        def uniform(fan_in: int, *shape: int) -> Array:
            return jax.random.uniform(rngs(), shape, jnp.float32, -1, 1) * fan_in**-0.5

        embedding = jax.random.normal(rngs(), (n_tokens - 1, sizes[0]), jnp.float32)
        kernels = [uniform(window * inputs, window, inputs, outputs) for inputs, outputs in pairwise(sizes)]
        return cls(embedding, kernels, uniform(sizes[-1], n_classes, sizes[-1]), p)

    def _fold(self, embedding: Array, kernels: list[Array], head: Array) -> Layers:
        tables = jnp.einsum("ai,tio->tao", embedding, kernels[0], precision=HIGHEST)
        n_taps, _, n_channels = tables.shape
        return Layers(tables, jnp.array(kernels[1:], jnp.float32).reshape(-1, n_taps, n_channels, n_channels), head)

    def _all_rows(self) -> Array:
        return jnp.pad(self.embedding[...], ((1, 0), (0, 0)))

    def plain_layers(self) -> Layers:
        """The layers without normalisation, which only rescales the logits."""
        return self._fold(self._all_rows(), [kernel[...] for kernel in self.kernels], self.head[...])

    def normalised_layers(self, squarings: int = 6) -> tuple[Layers, Array]:
        """Each layer divided by its constant from the paper, and the rows' spreads after that."""
        estimate = jax.vmap(partial(operator_norm, p=self.p, squarings=squarings))
        kernels = [k[...] / _divisor(estimate(k[...].swapaxes(1, 2)).sum()) for k in self.kernels]
        spreads = row_spreads(self._all_rows(), self.p)
        diameter = _divisor(spreads.max())
        head = self.head[...] / _divisor(row_spreads(self.head[...], dual(self.p)).max())
        return self._fold(self._all_rows() / diameter, kernels, head), spreads / diameter

    def classifier(self) -> LipsLev:
        layers, spreads = _precise_layers(self)
        return LipsLev(layers, spreads, self.p)


_precise_layers = jax.jit(partial(LipsLevWeights.normalised_layers, squarings=20))
