"""A text classifier, from strings to classes."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from lipjax.api.architectures import architecture, name_of
from lipjax.api.inputs import as_column, as_texts, map_slices
from lipjax.api.model import Model, require_finite
from lipjax.data.labels import Classes
from lipjax.data.texts import Texts
from lipjax.text.alphabet import Alphabet, Tokens
from lipjax.text.network import Network


class TextModel(Model):
    """A network with its alphabet and classes."""

    def __init__(
        self, network: Network, alphabet: Alphabet, classes: Classes, provenance: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(network.n_classes, classes, provenance)
        self.network = network
        self.alphabet = alphabet

    def encode(self, texts: Iterable[str]) -> Int[Array, "texts longest"]:
        """Tokens for the kernels, padded on the right with 0."""
        return jnp.asarray(self.alphabet.encode(as_texts(texts)).padded())

    def clamp(self, tokens: ArrayLike) -> Array:
        """Keep a caller's own tokens inside the alphabet, since look-ups do not check."""
        return jnp.clip(jnp.asarray(tokens).astype(jnp.int32), 0, self.alphabet.size - 1)

    def __call__(self, tokens: Int[ArrayLike, "*batch length"]) -> Float[Array, "*batch classes"]:
        """Logits as a pure function of encoded texts."""
        return jnp.vectorize(self.network, signature="(n)->(c)")(self.clamp(tokens))

    def map_tokens(self, function: Callable[[Tokens], Any], texts: Texts, max_k: int = 1) -> list[Any]:
        """Apply a batch function to the texts' tokens, slice by slice."""
        row_values = max_k * self.network.n_classes + self.alphabet.size
        return map_slices(lambda part: function(self.alphabet.encode(part)), texts, row_values)

    def logits(self, texts: Iterable[str]) -> np.ndarray:
        """Scores as [texts, classes]. This is the forward pass that certificates speak of."""
        parts = self.map_tokens(self.network.batch_logits, as_column(texts))
        return require_finite(np.concatenate(parts))

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        settings, arrays = self.network.to_stored()
        return {
            "architecture": name_of(self.network),
            "settings": settings,
            "alphabet": self.alphabet.to_json(),
        }, arrays

    @classmethod
    def from_stored(cls, description: Mapping[str, Any], arrays: Mapping[str, np.ndarray], classes: Classes) -> Self:
        alphabet = Alphabet.from_json(description["alphabet"])
        network_type = architecture(description["architecture"]).network
        network = network_type.from_stored(description["settings"], arrays, alphabet.size)
        return cls(network, alphabet, classes, description["provenance"])
