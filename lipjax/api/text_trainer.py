"""Train on a source of texts, which is read twice and never held in memory."""

from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any

import numpy as np

from lipjax.api.architectures import architecture
from lipjax.api.certificates import DEFAULT_MAX_K
from lipjax.api.result import proved_radius
from lipjax.api.text_model import TextModel
from lipjax.data.rows import Labels
from lipjax.data.sources import Source
from lipjax.errors import LipjaxError
from lipjax.reporting.tally import Tally
from lipjax.text.alphabet import Alphabet, count_characters
from lipjax.text.corpus import Corpus, TokenFile
from lipjax.text.network import Network
from lipjax.text.options import TrainOptions
from lipjax.text.words import Words
from lipjax.training.split import split_validation

if TYPE_CHECKING:
    from lipjax.api.trainer import Run


def _validate(network: Network, texts: Corpus) -> dict[str, Any]:
    logits, bounds = network.batch_bounds(texts.file.read(texts.starts, texts.lengths), DEFAULT_MAX_K)
    tally = Tally(DEFAULT_MAX_K, texts.n_classes)
    tally.add(logits.argmax(axis=1), texts.targets, proved_radius(bounds))
    return tally.figures()


def train_on_texts(run: "Run", source: Source, options: dict[str, Any]) -> TextModel:
    settings = TrainOptions.checked(options, "texts")
    arch, counts = architecture(settings.architecture), count_characters([])
    words = Words.read(settings.tokenizer) if settings.tokenizer else None

    def counting() -> Iterator[Labels | None]:
        for rows in source.batches():
            counts[:] += count_characters(rows.items)
            yield rows.labels if len(rows.items) else Labels.of([])

    classes, targets = run.classes(counting(), source)
    alphabet = words or Alphabet.from_counts(counts, arch.drops_unknown, arch.rarest_character, arch.keeps_case)
    if not counts.any():
        raise LipjaxError("every training text is empty; is the column right?")
    with closing(TokenFile(alphabet.encode(rows.items) for rows in source.batches())) as file:
        if len(file.offsets) != len(targets) + 1:
            raise LipjaxError("the training data changed while it was read")
        whole = Corpus(file, file.offsets[:-1], np.diff(file.offsets), targets, alphabet, len(classes.labels))
        kept, held_out = split_validation(targets, settings.validation, settings.seed)
        recipe = arch.recipe(whole.part(kept), settings)
        network = run.fit(recipe, settings, file.digest.digest(), targets.data)
        provenance = run.provenance(recipe, settings, len(kept))
        if len(held_out):
            provenance["validation"] = _validate(network, whole.part(held_out))
    return TextModel(network, alphabet, classes, provenance)
