"""A text classifier, from strings to classes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Self, Unpack

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from lipjax.data.labels import OFF_AND_ON, Classes, Label
from lipjax.data.texts import Texts, sizes
from lipjax.data.values import as_column, as_texts
from lipjax.errors import LipjaxError
from lipjax.keywords import Data, DataKeywords, given
from lipjax.runtime.schedule import current_schedule, map_threads
from lipjax.store.folder import StoredModel
from lipjax.store.jobs import require_finite, require_options
from lipjax.text.alphabet import Alphabet, Tokens
from lipjax.text.architectures import architecture, name_of
from lipjax.text.calibration import calibration, lengths_of, probabilities
from lipjax.text.explanations import Explanation, explained
from lipjax.text.jobs import Reading
from lipjax.text.network import Network
from lipjax.text.readers import Reader
from lipjax.text.threats import TextThreat

# What an empty text costs, in characters.
_ROW_COST = 32


class TextModel(Reading):
    """A classifier of texts, as `load` and `train` give it.

    Args:
        network: From tokens to logits, with its bound.
        alphabet: From texts to tokens.
        classes: The labels and their names.
        provenance: Anything that JSON can hold.

    >>> import lipjax
    >>> model = lipjax.load("news")
    >>> model.logits(["Oil prices rose.", ""]).shape, model(model.encode(["Oil prices rose."])).shape
    ((2, 4), (1, 4))
    """

    def __init__(
        self,
        network: Network,
        alphabet: Reader,
        classes: Classes,
        provenance: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(network.n_classes, classes, provenance)
        if not isinstance(alphabet, network.reads):
            raise LipjaxError("votes of words need a tokeniser, and every other network an alphabet")
        if classes.is_multi_label != bool(network.members):
            raise LipjaxError("the network and its classes disagree on whether a text has several labels")
        self.network = network
        self.alphabet = alphabet

    @property
    def characters(self) -> Alphabet:
        """The closed alphabet that a search over edits needs."""
        return self.network.as_read(self.alphabet.as_characters())

    @property
    def folds(self) -> bool:
        """Whether disguises and white space at the ends are free changes."""
        return bool(self.alphabet.blank)

    @property
    def threat(self) -> TextThreat:
        """What its radii count."""
        return self.network.threat

    def _of_label(self, index: int) -> "TextModel":
        own = {"calibration": [stored[index]]} if (stored := self.provenance.get("calibration")) else {}
        return TextModel(self.network.members[index], self.alphabet, OFF_AND_ON, own)

    def free_changes(self) -> dict[str, str]:
        """For each plain character, all the others that are read as it. Those under "" are not read at all."""
        return self.characters.variants()

    def with_bias(self, bias: Mapping[Any, float]) -> Self:
        """A copy that adds these amounts to the leads of these classes. Its certificates are of the moved decision."""
        offsets = np.zeros(self.network.n_classes)
        for label, amount in bias.items():
            offsets[self._index_of(label, "a bias is given for")] += amount
        # The figures were those of the decision before it moved.
        provenance = {name: value for name, value in self.provenance.items() if name != "validation"}
        return type(self)(self.network.with_bias(offsets), self.alphabet, self.class_table, provenance)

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
        """Apply a batch function to the tokens of consecutive slices of about equal size, and to at least one."""
        schedule, row_values = current_schedule(), max_k * self.network.n_classes + self.network.values_per_text
        filled = np.cumsum(sizes(texts) + _ROW_COST + row_values // 8)
        total = int(filled[-1]) if len(texts) else 0
        count = -(-total // schedule.slice_characters)
        if total > schedule.slice_characters // 8:
            count += -count % schedule.threads
        cuts = np.unique(np.searchsorted(filled, np.linspace(0, total, count + 1)[1:-1]))
        slices = [texts[start:end] for start, end in pairwise([0, *cuts[cuts > 0].tolist(), len(texts)])]
        return map_threads(lambda part: function(self.alphabet.encode(part)), slices)

    def logits(self, texts: Iterable[str]) -> np.ndarray:
        """Scores as [texts, classes]. This is the forward pass that certificates speak of."""
        parts = self.map_tokens(self.network.batch_logits, as_column(texts))
        return require_finite(np.concatenate(parts))

    def _logits_and_lengths(self, texts: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
        parts = self.map_tokens(lambda own: (self.network.batch_logits(own), lengths_of(own)), as_column(texts))
        logits, lengths = map(np.concatenate, zip(*parts, strict=True))
        return require_finite(logits), lengths

    def probabilities(self, texts: Iterable[str]) -> np.ndarray:
        """[texts, classes], calibrated on held-out rows. With several labels, the chance that each is on."""
        if not (stored := self.provenance.get("calibration")):
            raise LipjaxError("this model has no probabilities yet; call model.calibrated(texts, labels) on new rows")
        return probabilities(stored, *self._logits_and_lengths(texts), self.class_table.is_multi_label)

    def calibrated(self, data: Data, labels: Iterable[Any] | None = None, **reading: Unpack[DataKeywords]) -> Self:
        """A copy whose probabilities fit these rows, given as for `train`. It must not have been trained on them."""
        batches = self.open(data, given(reading), labels).labelled(self.class_table)
        parts = [(*self._logits_and_lengths(texts), targets) for texts, targets in batches]
        logits, lengths, targets = map(np.concatenate, zip(*parts, strict=True))
        fitted = calibration(logits, lengths, targets, np.ones(len(targets)))
        return type(self)(self.network, self.alphabet, self.class_table, self.provenance | {"calibration": fitted})

    def _predictions(self, texts: Texts) -> Iterator[dict[str, Any]]:
        if not (stored := self.provenance.get("calibration")):
            yield self._decided(self.logits(texts))
            return
        logits, lengths = self._logits_and_lengths(texts)
        found = probabilities(stored, logits, lengths, bool(self.labels))
        by_label = {f"probability_{label}": found[:, at] for at, label in enumerate(self.labels)}
        yield self._decided(logits) | (by_label or {"probability": found.max(axis=1)})

    def label_index(self, label: Label | None) -> int | None:
        if label is not None and not self.labels:
            raise LipjaxError("this model gives each text one class; omit the label")
        return None if label is None else self._index_of(label, "there is no label")

    def explain(self, texts: Iterable[str], label: Label | None = None) -> list[Explanation]:
        logits = self.logits(listed := as_texts(texts))
        return list(map(partial(explained, self, self.label_index(label)), listed, logits, logits))

    def export(self, data: Data | None, out: Path, selection: Mapping[str, Any], **options: Any) -> Path:
        from lipjax.text.exporting.files import export_text

        if data is not None or selection:
            raise LipjaxError("a text model is exported alone, to one ONNX file; omit the data")
        require_options("the export of a text model", ("max_k", "force"), options)
        return export_text(self, out, **options)

    def _require_loadable(self, stored: StoredModel) -> None:
        network = self.network.restored(stored.description["settings"], stored.arrays, self.alphabet.size)
        network.with_bias(stored.description["bias"])

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        settings, arrays = self.network.to_stored()
        return {
            "architecture": name_of(self.network),
            "settings": settings,
            "alphabet": self.alphabet.to_json(),
            "bias": np.asarray(self.network.offsets()).tolist(),
        }, arrays

    @classmethod
    def from_stored(cls, stored: StoredModel, classes: Classes, window_function: Any = None) -> Self:
        _, description, arrays = stored
        family = architecture(description["architecture"]).network
        alphabet = family.reads.from_json(description["alphabet"])
        network = family.from_stored(description["settings"], arrays, alphabet.size, *filter(None, [window_function]))
        network = network.with_bias(description["bias"]) if any(description["bias"]) else network
        return cls(network, alphabet, classes, description["provenance"])
