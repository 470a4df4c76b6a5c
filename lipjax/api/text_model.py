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
from lipjax.errors import LipjaxError
from lipjax.text.alphabet import Alphabet, Tokens
from lipjax.text.lipslev.network import LipsLev
from lipjax.text.network import Network
from lipjax.text.votes.modules import ModuleVotes
from lipjax.text.votes.words import WordVotes
from lipjax.text.words import Words


class TextModel(Model):
    """A network with its alphabet and classes."""

    def __init__(
        self,
        network: Network,
        alphabet: Alphabet | Words,
        classes: Classes,
        provenance: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(network.n_classes, classes, provenance)
        if isinstance(network, WordVotes) != isinstance(alphabet, Words):
            raise LipjaxError("votes of words need a tokeniser, and every other network an alphabet")
        self.network = network
        self.alphabet = alphabet

    @property
    def characters(self) -> Alphabet:
        """The closed alphabet that a search over edits needs."""
        if isinstance(self.alphabet, Words):
            raise LipjaxError("this needs a model that reads characters; for one of words, use the method lipschitz")
        return self.alphabet

    @property
    def folds(self) -> bool:
        """Whether disguises and white space at the ends are free changes."""
        return isinstance(self.alphabet, Alphabet) and bool(self.alphabet.blank)

    def free_changes(self) -> dict[str, str]:
        """For each plain character, all the others that are read as it. Those under "" are not read at all."""
        return self.characters.variants()

    def with_bias(self, bias: Mapping[Any, float]) -> "TextModel":
        """A copy that adds these amounts to the leads of these classes. Its certificates are of the moved decision."""
        offsets = np.zeros(self.network.n_classes)
        for label, amount in bias.items():
            if (index := self.class_table.index_of(label)) is None:
                raise LipjaxError(f"a bias is given for {label!r}, but the classes are {self.class_table.listing()}")
            offsets[index] += amount
        return TextModel(self.network.with_bias(offsets), self.alphabet, self.class_table, self.provenance)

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
        row_values = max_k * self.network.n_classes + self.alphabet.size * isinstance(self.network, LipsLev)
        return map_slices(lambda part: function(self.alphabet.encode(part)), texts, row_values)

    def logits(self, texts: Iterable[str]) -> np.ndarray:
        """Scores as [texts, classes]. This is the forward pass that certificates speak of."""
        parts = self.map_tokens(self.network.batch_logits, as_column(texts))
        return require_finite(np.concatenate(parts))

    def _require_loadable(self, description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        if type(self.network) is ModuleVotes:
            self.network.filled(description["settings"], arrays)
        else:
            super()._require_loadable(description, arrays)

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        settings, arrays = self.network.to_stored()
        return {
            "architecture": name_of(self.network),
            "settings": settings,
            "alphabet": self.alphabet.to_json(),
            "bias": np.asarray(self.network.offsets()).tolist(),
        }, arrays

    @classmethod
    def from_stored(
        cls,
        description: Mapping[str, Any],
        arrays: Mapping[str, np.ndarray],
        classes: Classes,
        window_function: Any = None,
    ) -> Self:
        alphabet = (Words if description["architecture"] == "words" else Alphabet).from_json(description["alphabet"])
        network_type = architecture(description["architecture"]).network
        code = [window_function] if network_type is ModuleVotes else []
        network = network_type.from_stored(description["settings"], arrays, alphabet.size, *code)
        network = network.with_bias(description["bias"]) if any(description["bias"]) else network
        return cls(network, alphabet, classes, description["provenance"])
