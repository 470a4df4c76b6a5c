"""A text classifier, from strings to classes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from lipjax.data.labels import Classes, Label
from lipjax.data.opening import open_texts, with_labels_of
from lipjax.data.texts import Texts, sizes
from lipjax.data.values import as_column, as_texts
from lipjax.errors import LipjaxError
from lipjax.runtime.schedule import current_schedule, map_threads
from lipjax.store.folder import StoredModel
from lipjax.store.jobs import Job, prediction_job, require_finite
from lipjax.store.model import Model
from lipjax.text.alphabet import Alphabet, Tokens
from lipjax.text.architectures import architecture, name_of
from lipjax.text.attacks import attack_job
from lipjax.text.by_label import label_by_label
from lipjax.text.certificates import certify_job
from lipjax.text.classifiers import is_own, threat_of
from lipjax.text.network import Network
from lipjax.text.readers import Reader
from lipjax.text.result import decided
from lipjax.text.threats import TextThreat

# What an empty text costs, in characters.
_ROW_COST = 32


def text_job(classifier: Any, task: str, **options: Any) -> Job:
    """Of a model, or of a caller's function from texts to scores."""
    labels = tuple(classifier.classes) if is_own(classifier) and classifier.network.members else ()  # type: ignore[attr-defined]

    def predictions(texts: Texts) -> dict[str, Any]:
        logits = classifier.logits(texts)
        return decided(logits, bool(labels)) | {f"margin_{label}": logits[:, at] for at, label in enumerate(labels)}

    if task == "predict":
        return prediction_job(predictions, options)
    make = partial(attack_job if task == "attack" else certify_job, **options)
    job, method = make(classifier), "charmer" if task == "attack" else options.get("method", "lipschitz")
    # The one-pass bound takes all labels at once.
    is_by_label = labels and method != "lipschitz"
    results = label_by_label([make(classifier.of_label(one)) for one in labels]) if is_by_label else job.results
    own = threat_of(classifier)
    threat = TextThreat(options.get("unit", own.unit)) if method in ("charmer", "rs-del") else own
    if threat == TextThreat() and not labels:
        return job
    return job._replace(results=lambda texts: (replace(part, threat=threat, labels=labels) for part in results(texts)))


class TextModel(Model):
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

    input_column = "text"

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

    def _index_of(self, label: Label, subject: str) -> int:
        if (index := self.class_table.index_of(label)) is None:
            raise LipjaxError(f"{subject} {label!r}, but the classes are {self.class_table.listing()}")
        return index

    def of_label(self, label: Label) -> "TextModel":
        """Of a multi-label model, the classifier of one label, with the classes off and on."""
        if not self.network.members:
            raise LipjaxError("this model gives each text one class, and has no separate labels")
        member = self.network.members[self._index_of(label, "there is no label")]
        return TextModel(member, self.alphabet, Classes(("off", "on"), ("off", "on")))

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

    def job(self, task: str, **options: Any) -> Job:
        return text_job(self, task, **options)

    def open(self, data: Any, options: Mapping[str, Any]) -> Any:
        trained_with = {name: value for name, value in self.provenance.items() if name == "label_separator"}
        return open_texts(data, with_labels_of(self.class_table, {**trained_with, **options}))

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
