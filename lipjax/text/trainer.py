"""Train on a source of texts, which is read twice and never held in memory."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from numbers import Real
from pkgutil import resolve_name
from typing import Any

import numpy as np

from lipjax.data.labels import Classes
from lipjax.data.opening import open_texts, take_data_keywords
from lipjax.data.rows import Labels
from lipjax.data.sources import Source
from lipjax.errors import LipjaxError
from lipjax.text.alphabet import Alphabet
from lipjax.text.architectures import architecture
from lipjax.text.certificates import DEFAULT_MAX_K
from lipjax.text.corpus import Corpus, TokenFile
from lipjax.text.families import families_of
from lipjax.text.folding import Census
from lipjax.text.model import TextModel
from lipjax.text.network import Network
from lipjax.text.options import TrainOptions
from lipjax.text.result import proved_radius
from lipjax.text.words import Words
from lipjax.training.session import Session, validation_figures
from lipjax.training.split import split_validation


def _validate(network: Network, texts: Corpus) -> dict[str, Any]:
    logits, bounds = texts.certified(network, DEFAULT_MAX_K)
    outcomes = texts.targets, logits.argmax(axis=1), proved_radius(bounds)
    return validation_figures("lipschitz", range(1, DEFAULT_MAX_K + 1), texts.n_classes, *outcomes)


def _own_validation(data: Any, reading: dict[str, Any]) -> Source:
    if isinstance(data, str | os.PathLike):
        return open_texts(data, reading, "validation")
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise LipjaxError("validation must be a share, the path of a table, or a pair of texts and labels")
    return open_texts(data[0], {}, labels=data[1])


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
def _corpus(
    alphabet: Alphabet | Words, n_classes: int, source: Source, targets: np.ndarray, weights: np.ndarray | float = 1
) -> Iterator[Corpus]:
    """Without the rows that weigh nothing."""
    with closing(TokenFile(alphabet.encode_for_training(rows.items) for rows in source.batches())) as file:
        if len(file.offsets) != len(targets) + 1:
            raise LipjaxError("the data changed while it was read")
        weights = np.full(len(targets), weights, np.float32)
        whole = Corpus(file, file.offsets[:-1], np.diff(file.offsets), targets, weights, alphabet, n_classes)
        yield whole if weights.all() else whole.part(np.flatnonzero(weights))


def _held_out(corpus: Corpus, settings: TrainOptions) -> tuple[Corpus, Corpus]:
    corpus = corpus._replace(families=families_of(corpus) if corpus.alphabet.blank else None)
    kept, held = split_validation(corpus.targets, settings.validation, settings.seed, families=corpus.families)
    return corpus.part(kept), corpus.part(held)


def train_model(session: Session, inputs: Any, labels: Any, options: dict[str, Any]) -> TextModel:
    reading = {"label_column": "label"} | take_data_keywords(options)
    is_share = isinstance(options.get("validation", 0), Real)
    validation = None if is_share else _own_validation(options.pop("validation"), reading)
    settings, source = TrainOptions.checked(options, "texts"), open_texts(inputs, reading, "train", labels)
    arch, census = architecture(settings.architecture), Census()

    def counting() -> Iterator[Labels | None]:
        for rows in source.batches():
            census.add(rows.items)
            yield rows.labels if len(rows.items) else Labels.of([])

    classes, targets = session.classes(counting(), source)
    alphabet, weights = resolve_name(arch.alphabet)(census, settings), session.weights(targets, classes)
    with ExitStack() as files:
        on_disk = partial(_corpus, alphabet, len(classes.labels))
        own = files.enter_context(on_disk(validation, _targets_of(validation, classes))) if validation else None
        whole = files.enter_context(on_disk(source, targets, weights))
        if not whole.lengths.any():
            raise LipjaxError("every training text is empty; is the column right?")
        session.begin(settings, *whole.fingerprint(), *(own.fingerprint() if own else ()))
        kept, held = (whole, own) if own else _held_out(whole, settings)
        recipe = resolve_name(arch.recipe)(kept, settings, own, session.trial)
        network, provenance = session.fit(recipe), session.provenance(recipe, settings, len(kept.targets))
        provenance["options"] |= {"validation": "own"} if own else {}
        provenance |= {"validation": _validate(network, held)} if len(held.targets) else {}
    return TextModel(network, alphabet, classes, provenance)
