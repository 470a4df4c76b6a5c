"""Train on a source of texts, which is read twice and never held in memory."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from numbers import Real
from pkgutil import resolve_name
from typing import Any

import numpy as np

from lipjax.data.labels import Classes
from lipjax.data.opening import open_texts, take_data_keywords, with_labels_of
from lipjax.data.rows import Labels
from lipjax.data.sources import Source
from lipjax.errors import LipjaxError
from lipjax.text.architectures import architecture
from lipjax.text.corpus import Corpus, TokenFile
from lipjax.text.families import families_of
from lipjax.text.folding import Census
from lipjax.text.model import TextModel
from lipjax.text.network import Network
from lipjax.text.options import TrainOptions
from lipjax.text.readers import Reader
from lipjax.text.validation import calibrate, validate
from lipjax.training.classes import classes_of
from lipjax.training.recipe import Recipe
from lipjax.training.session import Session
from lipjax.training.split import split_validation

# A label's threshold is set on the held-out rows if so many of them have it, and otherwise on the training rows.
_FEWEST_ON = 20


def _own_validation(data: Any, reading: Mapping[str, Any]) -> Source:
    if isinstance(data, str | os.PathLike):
        return open_texts(data, reading, "validation")
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise LipjaxError("validation must be a share, the path of a table, or a pair of texts and labels")
    return open_texts(data[0], reading, labels=data[1])


@contextmanager
def _corpus(
    alphabet: Reader, n_classes: int, source: Source, targets: np.ndarray, weights: np.ndarray | float = 1
) -> Iterator[Corpus]:
    """Without the rows that weigh nothing."""
    with closing(TokenFile(alphabet.encode_for_training(rows.items) for rows in source.batches())) as file:
        if len(file.offsets) != len(targets) + 1:
            raise LipjaxError("the data changed while it was read")
        weights = np.full(len(targets), weights, np.float32)
        whole = Corpus(file, file.offsets[:-1], np.diff(file.offsets), targets, weights, alphabet, n_classes)
        if targets.ndim > 1:
            rarest = (targets / (1 + targets.sum(axis=0, dtype=np.float32))).argmax(axis=1)
            whole = whole._replace(targets=rarest, is_on=targets)
        yield whole if weights.all() else whole.part(np.flatnonzero(weights))


def _held_out(corpus: Corpus, settings: TrainOptions) -> tuple[Corpus, Corpus]:
    corpus = corpus._replace(families=families_of(corpus) if corpus.alphabet.blank else None)
    kept, held = split_validation(corpus.targets, settings.validation, settings.seed, families=corpus.families)
    return corpus.part(kept), corpus.part(held)


def _flags(settings: TrainOptions, classes: Classes) -> list[int]:
    indices = list(map(classes.index_of, settings.flags))
    if None in indices:
        stranger = settings.flags[indices.index(None)]
        raise LipjaxError(f"--flag {stranger} names no class of the data, which has {classes.listing()}")
    if len(set(indices)) > 1 and not classes.is_multi_label:
        raise LipjaxError("a text has one class, so only one can be a flag; train a model for each")
    if classes.is_multi_label and (not settings.is_vote or settings.deletion):
        raise LipjaxError("only the vote architecture, without deletion, has a proof for several labels; choose that")
    return [index or 0 for index in indices]


def _trained(session: Session, settings: TrainOptions, kept: Corpus, own: Corpus | None) -> tuple[Network, Recipe]:
    recipe = resolve_name(architecture(settings.architecture).recipe)(kept, settings, own, session.trial)
    return session.fit(recipe), recipe


def _at_its_own_rate(network: Network, texts: Corpus) -> Network:
    """On for as many texts as have the label, where precision equals recall. Training weighs off and on alike."""
    leads, count = -np.sort(-np.diff(texts.certified(network, 1)[0]).ravel()), int(texts.targets.sum())
    return (
        network
        if leads[count - 1] >= 0 >= leads[count]
        else network.with_bias([leads[count - 1 : count + 1].mean(), 0])
    )


def _of_label(
    session: Session, settings: TrainOptions, label: int, kept: Corpus, held: Corpus, is_own: bool
) -> tuple[Network, Recipe]:
    kept, held = kept.of_label(label), held.of_label(label)
    network, recipe = _trained(session, settings, kept, held if is_own else None)
    has_enough = np.bincount(held.targets, minlength=2).min() >= _FEWEST_ON
    return network if settings.flags else _at_its_own_rate(network, held if has_enough else kept), recipe


def train_model(session: Session, inputs: Any, labels: Any, options: dict[str, Any]) -> TextModel:
    reading = {"label_column": "label"} | take_data_keywords(options)
    is_share = isinstance(options.get("validation", 0), Real)
    own_rows = None if is_share else options.pop("validation")
    settings, source = TrainOptions.checked(options, "texts"), open_texts(inputs, reading, "train", labels)
    arch, census = architecture(settings.architecture), Census()

    def counting() -> Iterator[Labels | None]:
        for rows in source.batches():
            census.add(rows.items)
            yield rows.labels if len(rows.items) else Labels.of([])

    classes, targets = classes_of(counting(), source, session.class_names)
    if (flags := _flags(settings, classes)) and len(classes.labels) > 2 and not classes.is_multi_label:
        classes, targets, flags = classes.against_the_rest(flags[0]), 1 * (targets == flags[0]), [1]
    validation = None if is_share else _own_validation(own_rows, with_labels_of(classes, reading))
    alphabet, weights = resolve_name(arch.alphabet)(census, settings), session.weights(targets, classes)
    with ExitStack() as files:
        on_disk = partial(_corpus, alphabet, len(classes.labels))
        own = files.enter_context(on_disk(validation, validation.targets(classes))) if validation else None
        whole = files.enter_context(on_disk(source, targets, weights))
        if not whole.lengths.any():
            raise LipjaxError("every training text is empty; is the column right?")
        session.begin(settings, *whole.fingerprint(), *(own.fingerprint() if own else ()))
        kept, held = (whole, own) if own else _held_out(whole, settings)
        if kept.is_on is None:
            network, recipe = _trained(session, replace(settings, flag=flags[:1]), kept, own)
        else:
            if (is_same := kept.is_on.all(axis=0) | ~kept.is_on.any(axis=0)).any():
                label = classes.labels[is_same.argmax()]
                raise LipjaxError(f"the label {label!r} is on in every training row or in none; leave it out")
            ways = replace(settings, flag=None, false_positives=None), replace(settings, flag=1 if flags else None)
            members = [
                _of_label(session.of_label(name), ways[label in flags], label, kept, held, bool(own))
                for label, name in enumerate(classes.names)
            ]
            network, recipe = arch.panel([member for member, _ in members]), members[0][1]
        provenance = session.provenance(recipe, settings, len(kept.targets))
        provenance |= {name: reading[name] for name in ["label_separator"] if name in reading}
        provenance["options"] |= {"validation": "own"} if own else {}
        provenance |= {"validation": validate(network, held)} if len(held.targets) else {}
        provenance["calibration"] = calibrate(network, kept, held)
    return TextModel(network, alphabet, classes, provenance)
