"""Find the classes of the training data."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from lipjax.data.label_sets import Cell, as_set, as_targets, matrix_width
from lipjax.data.labels import MAX_CLASSES, MAX_LABELS, Classes, Label, distinct, merged, require_present, with_names
from lipjax.data.rows import Labels
from lipjax.data.sources import Source
from lipjax.errors import LipjaxError
from lipjax.keywords import ClassNames

_MOST_SPELLINGS = 8 * MAX_CLASSES


def _gathered(batches: Iterable[Labels | None]) -> Labels:
    """It stops early in a column that cannot hold classes."""
    codes, places, rows, declared = dict[Cell, int](), dict[Cell, str](), [], tuple[Label, ...]()
    for labels in batches:
        if labels is None:
            raise LipjaxError(
                "the training data has no labels; give a table a label column, and each class a sub-folder"
            )
        for cell, place in zip(labels.distinct, labels.places, strict=True):
            places.setdefault(cell, place)
        rows.append(np.array([codes.setdefault(cell, len(codes)) for cell in labels.distinct], np.int32)[labels.index])
        declared = declared or labels.declared
        if len(codes) > _MOST_SPELLINGS and len(set().union(*map(as_set, codes))) > _MOST_SPELLINGS:
            break
    return Labels(list(codes), np.concatenate(rows), list(places.values()), declared)


def _spelled(sets: list[tuple[Label, ...]], whole: Labels, source: Source) -> dict[Label, Label]:
    """From each spelling to its class's commonest."""
    places, counts = dict[Label, str](), Counter[Label]()
    for labels, place, count in zip(sets, whole.places, np.bincount(whole.index, minlength=len(sets)), strict=True):
        places |= {label: place for label in labels if label not in places}
        counts.update(dict.fromkeys(labels, int(count)))
    seen = merged(list(places), [counts[label] for label in places], source.spells_labels)
    for label, place in zip(seen, places.values(), strict=True) if len(seen) <= _MOST_SPELLINGS else ():
        require_present(label, place, seen)
    for label, place in zip(seen, places.values(), strict=True) if len(set(seen)) <= MAX_CLASSES else ():
        if isinstance(label, str) != isinstance(seen[0], str):
            raise LipjaxError(
                f"{place} has the label {label!r:.40}, so the labels mix strings and integers; use one kind"
            )
    return dict(zip(places, seen, strict=True))


def classes_of(batches: Iterable[Labels | None], source: Source, names: ClassNames) -> tuple[Classes, np.ndarray]:
    """The classes in order, and each row's index among them. With several labels, [rows, labels] of truths."""
    whole, where = _gathered(batches), f"{source.paths[0]}: " if len(source.paths) == 1 else ""
    is_multi_label = any(isinstance(cell, tuple) for cell in whole.distinct)
    sets = [as_set(cell, is_multi_label) for cell in whole.distinct]
    if width := matrix_width(sets) * (not whole.declared):
        sets = [tuple(np.flatnonzero(own).tolist()) for own in sets]
    spelled, most = _spelled(sets, whole, source), MAX_LABELS if is_multi_label else MAX_CLASSES
    if len(set(spelled.values())) > most or len(spelled) > _MOST_SPELLINGS:
        raise LipjaxError(f"{where}there are more labels than the limit of {most:,}; is the column right?")
    if unused := {*whole.declared, *range(width)} - set(spelled):
        raise LipjaxError(f"{where}the label {min(unused)!r} is on in no row; leave its column out")
    try:
        found = distinct(list(spelled.values()))
    except LipjaxError as error:
        raise LipjaxError(f"{where}{error}") from error
    own_names = {label: name for label, name in (source.class_names or {}).items() if label in found}
    classes = with_names(found, own_names if names is None else names)
    classes = replace(classes, is_multi_label=is_multi_label, from_matrix=bool(width))
    index_of = {label: index for index, label in enumerate(found)}
    return classes, as_targets([[index_of[spelled[label]] for label in own] for own in sets], classes)[whole.index]
