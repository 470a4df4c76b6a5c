"""A text classifier, from strings to classes."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Int

from lipjax.api import folder
from lipjax.api.architectures import architecture, name_of
from lipjax.api.inputs import as_texts, map_slices
from lipjax.data.labels import Classes, Label
from lipjax.errors import LipjaxError
from lipjax.text.alphabet import Alphabet, Tokens
from lipjax.text.network import Network

BUNDLED = ("news", "news-lipslev")


class TextModel(nnx.Module):
    """A network with its alphabet and classes. It is a pytree, so it passes through `jit`, `vmap` and `grad`."""

    def __init__(
        self,
        network: Network,
        alphabet: Alphabet,
        classes: Classes,
        provenance: Mapping[str, Any] | None = None,
    ) -> None:
        if len(classes.labels) != network.n_classes:
            raise LipjaxError(f"the network has {network.n_classes} classes, but {len(classes.labels)} are named")
        self.network = network
        self.alphabet = alphabet
        self.class_table = classes
        self._provenance = json.dumps(provenance or {})

    @property
    def classes(self) -> list[Label]:
        """The label of each class index, as the training data spelled it."""
        return list(self.class_table.labels)

    @property
    def class_names(self) -> list[str]:
        """The name under which each class is shown."""
        return list(self.class_table.names)

    @property
    def provenance(self) -> dict[str, Any]:
        """How the model was made: its training options and its figures on the validation split."""
        return json.loads(self._provenance)

    def encode(self, texts: Iterable[str]) -> Int[Array, "texts longest"]:
        """Tokens for the kernels, padded on the right with 0."""
        return jnp.asarray(self.alphabet.encode(as_texts(texts)).padded())

    def clamp(self, tokens: ArrayLike) -> Array:
        """Keep a caller's own tokens inside the alphabet, since look-ups do not check."""
        return jnp.clip(jnp.asarray(tokens).astype(jnp.int32), 0, self.alphabet.size - 1)

    def __call__(self, tokens: Int[ArrayLike, "*batch length"]) -> Float[Array, "*batch classes"]:
        """Logits as a pure function of encoded texts."""
        return jnp.vectorize(self.network, signature="(n)->(c)")(self.clamp(tokens))

    def map_tokens(self, function: Callable[[Tokens], Any], texts: list[str], max_k: int = 1) -> list[Any]:
        """Apply a batch function to the texts' tokens, slice by slice."""
        row_values = max_k * self.network.n_classes + self.alphabet.size
        return map_slices(lambda part: function(self.alphabet.encode(part)), texts, row_values)

    def logits(self, texts: Iterable[str]) -> np.ndarray:
        """Scores as [texts, classes]. This is the forward pass that certificates speak of."""
        parts = self.map_tokens(self.network.batch_logits, as_texts(texts))
        return require_finite(np.concatenate(parts))

    def predict(self, texts: Iterable[str]) -> np.ndarray:
        """The index of each text's first largest logit."""
        return self.logits(texts).argmax(axis=1)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model folder atomically. It replaces a model, and never a folder that holds none."""
        settings, arrays = self.network.to_stored()
        type(self.network).from_stored(settings, arrays, self.alphabet.size)  # Never store what cannot load.
        description = {
            "architecture": name_of(self.network),
            "settings": settings,
            "classes": self.classes,
            "class_names": self.class_names,
            "alphabet": self.alphabet.to_json(),
            "provenance": self.provenance,
        }
        folder.write(Path(path), description, arrays)


def require_finite(logits: np.ndarray) -> np.ndarray:
    if not np.isfinite(logits).all():
        raise LipjaxError("the model gives NaN or infinite scores; its weights are damaged or too large")
    return logits


def load(source: str | os.PathLike[str]) -> TextModel:
    """Load a model folder, or the bundled `news` or `news-lipslev` unless a model folder has that name.

    >>> load("news").class_names
    ['World', 'Sports', 'Business', 'Sci/Tech']
    """
    path = Path(source)
    if source in BUNDLED and not folder.is_model(path):
        path = Path(__file__).parent / "bundled" / path
    elif not path.exists():
        raise LipjaxError(f"{path}: no such model; give a model folder, {' or '.join(BUNDLED)}")
    description, arrays = folder.read(path)
    try:
        alphabet = Alphabet.from_json(description["alphabet"])
        network_type = architecture(description["architecture"]).network
        network = network_type.from_stored(description["settings"], arrays, alphabet.size)
        classes = Classes(tuple(description["classes"]), tuple(description["class_names"]))
        return TextModel(network, alphabet, classes, description["provenance"])
    except (KeyError, TypeError, ValueError) as error:
        raise folder.damaged(path, error) from error


def with_names(labels: Sequence[Label], names: Sequence[str] | Mapping[Any, str] | None) -> Classes:
    """Classes shown under `names`: one for each label in order, or a mapping from some labels."""
    plain = Classes(tuple(labels), tuple(map(str, labels)))
    if names is None:
        return plain
    if isinstance(names, Mapping):
        shown = list(plain.names)
        for label, name in names.items():
            if (index := plain.index_of(label)) is None:
                raise LipjaxError(f"a class name is given for {label!r}, but the labels are {plain.listing()}")
            shown[index] = name
        names = shown
    return Classes(plain.labels, tuple(names))
