"""Train on a source of texts, which is read twice and never held in memory."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from lipjax.api.architectures import architecture
from lipjax.api.certificates import DEFAULT_MAX_K
from lipjax.api.result import proved_radius
from lipjax.api.text_model import TextModel
from lipjax.data.labels import Classes
from lipjax.data.rows import Labels
from lipjax.data.sources import Source
from lipjax.errors import LipjaxError
from lipjax.reporting.tally import Tally
from lipjax.text.alphabet import Alphabet, Tokens
from lipjax.text.corpus import Corpus, TokenFile
from lipjax.text.families import families_of
from lipjax.text.folding import Census, folding_alphabet
from lipjax.text.network import Network
from lipjax.text.options import TrainOptions
from lipjax.text.words import Words
from lipjax.training.split import split_validation

if TYPE_CHECKING:
    from lipjax.api.trainer import Run


# A rare character's row is hardly trained, yet it counts in LipsLev's constant as much as any other.
_RAREST_CHARACTER = 1e-5


def _validate(network: Network, texts: Corpus) -> dict[str, Any]:
    logits, bounds = texts.certified(network, DEFAULT_MAX_K)
    tally = Tally(DEFAULT_MAX_K, texts.n_classes)
    tally.add(logits.argmax(axis=1), texts.targets, proved_radius(bounds))
    return tally.figures()


def _targets_of(source: Source, classes: Classes) -> np.ndarray:
    """The classes of the user's validation rows."""
    name, targets = source.paths[0] if len(source.paths) == 1 else "the validation data", []
    for rows in (rows for rows in source.batches() if len(rows.items)):
        if rows.labels is None:
            raise LipjaxError(f"{name}: has no labels; give it the training data's label column")
        indices = [classes.index_of(label) for label in rows.labels.distinct]
        if None in indices:
            stranger, place = rows.labels.distinct[indices.index(None)], rows.labels.places[indices.index(None)]
            raise LipjaxError(f"{place} has the label {stranger!r}, but the training data has {classes.listing()}")
        targets.append(np.array(indices)[rows.labels.index])
    if not targets:
        raise LipjaxError(f"{name}: has no rows to validate on")
    return np.concatenate(targets)


@contextmanager
def _corpus(source: Source, targets: np.ndarray, alphabet: Alphabet | Words, n_classes: int) -> Iterator[Corpus]:
    batches = (alphabet.encode(rows.items) for rows in source.batches())
    with closing(TokenFile(batches if isinstance(alphabet, Words) else map(Tokens.trimmed, batches))) as file:
        if len(file.offsets) != len(targets) + 1:
            raise LipjaxError("the data changed while it was read")
        yield Corpus(file, file.offsets[:-1], np.diff(file.offsets), targets, alphabet, n_classes)


def _held_out(corpus: Corpus, settings: TrainOptions, by_family: bool) -> tuple[Corpus, Corpus]:
    corpus = corpus._replace(families=families_of(corpus) if by_family else None)
    kept, held = split_validation(corpus.targets, settings.validation, settings.seed, families=corpus.families)
    return corpus.part(kept), corpus.part(held)


def train_on_texts(run: "Run", source: Source, options: dict[str, Any], validation: Source | None) -> TextModel:
    settings = TrainOptions.checked(options, "texts")
    arch, census = architecture(settings.architecture), Census()
    words = Words.read(settings.tokenizer) if settings.tokenizer else None

    def counting() -> Iterator[Labels | None]:
        for rows in source.batches():
            census.add(rows.items)
            yield rows.labels if len(rows.items) else Labels.of([])

    classes, targets = run.classes(counting(), source)
    alphabet = words or (
        folding_alphabet(census) if arch.folds else Alphabet.of_commonest(census.counts, _RAREST_CHARACTER)
    )
    with ExitStack() as files:
        stored = partial(_corpus, alphabet=alphabet, n_classes=len(classes.labels))
        own = files.enter_context(stored(validation, _targets_of(validation, classes))) if validation else None
        whole = files.enter_context(stored(source, targets))
        if not whole.lengths.any():
            raise LipjaxError("every training text is empty; is the column right?")
        run.begin(settings, *whole.fingerprint(), *(own.fingerprint() if own else ()))
        kept, held = (whole, own) if own else _held_out(whole, settings, by_family=arch.folds)
        recipe = arch.recipe(kept, settings, own, run.trial)
        network = run.fit(recipe)
        provenance = run.provenance(recipe, settings, len(kept.targets))
        if len(held.targets):
            provenance["validation"] = _validate(network, held)
    return TextModel(network, alphabet, classes, provenance)
