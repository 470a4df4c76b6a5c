"""`train`: from labelled texts or clips to a model."""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

import lipjax
from lipjax.api.folder import require_writable
from lipjax.api.inputs import as_labels, as_list, as_texts
from lipjax.api.model import ClassNames, Model, with_names
from lipjax.api.sources import names_speech, open_source
from lipjax.audio.options import AUDIO_ARCHITECTURES
from lipjax.data.atomic import real_path
from lipjax.data.clip_folders import Listing
from lipjax.data.clips import as_clip
from lipjax.data.columns import Columns
from lipjax.data.labels import Classes, Label, distinct, merged, require_present
from lipjax.data.rows import Labels, Rows
from lipjax.data.sources import Batched, ClipFolder, Source
from lipjax.errors import LipjaxError
from lipjax.text.network import MAX_CLASSES
from lipjax.training.checkpoints import Checkpoints, only_run
from lipjax.training.loop import fit
from lipjax.training.options import CHECKPOINT_SECONDS, CommonOptions
from lipjax.training.recipe import Recipe

_MOST_SPELLINGS = 8 * MAX_CLASSES


@dataclass
class Run:
    """What training does alike for texts and for clips."""

    class_names: ClassNames = None
    out: str | os.PathLike[str] | None = None
    checkpoint_seconds: float = CHECKPOINT_SECONDS
    progress: bool = False
    _checkpoints: Checkpoints | None = None

    def classes(self, batches: Iterable[Labels | None], source: Source) -> tuple[Classes, np.ndarray]:
        """The classes in order, and each row's index among them."""
        codes: dict[Label, int] = {}
        rows, places = [], dict[Label, str]()
        for labels in batches:
            if labels is None:
                raise LipjaxError(
                    "the training data has no labels; give a table a label column, and each class a sub-folder"
                )
            for label, place in zip(labels.distinct, labels.places, strict=True):
                places.setdefault(label, place)
            own = [codes.setdefault(label, len(codes)) for label in labels.distinct]
            rows.append(np.array(own, np.int32)[labels.index])
            if len(codes) > _MOST_SPELLINGS:
                break
        indices = np.concatenate(rows)
        seen = merged(list(codes), np.bincount(indices, minlength=len(codes)).tolist(), source.spells_labels)
        where = f"{source.paths[0]}: " if len(source.paths) == 1 else ""
        if len(set(seen)) > MAX_CLASSES or len(codes) > _MOST_SPELLINGS:
            raise LipjaxError(f"{where}there are more labels than the limit of {MAX_CLASSES:,}; is the column right?")
        for label, place in zip(seen, places.values(), strict=True):
            require_present(label, place, seen)
        for label, place in zip(seen, places.values(), strict=True):
            if isinstance(label, str) != isinstance(seen[0], str):
                raise LipjaxError(
                    f"{place} has the label {label!r:.40}, so the labels mix strings and integers; use one kind"
                )
        try:
            found = distinct(seen)
        except LipjaxError as error:
            raise LipjaxError(f"{where}{error}") from error
        own_names = {label: name for label, name in (source.class_names or {}).items() if label in found}
        return with_names(found, self.class_names or own_names), np.array(list(map(found.index, seen)))[indices]

    @property
    def _folder(self) -> Path:
        return Path(f"{real_path(Path(self.out or ''))}.checkpoints")

    def begin(self, options: CommonOptions, *data: Any) -> None:
        """Open this run's checkpoints. `data` are buffers that change when the training data does."""
        if self.out is not None:
            digest = hashlib.sha256(f"{lipjax.__version__} {options.chosen()}".encode())
            for part in data:
                digest.update(part)
            self._checkpoints = Checkpoints(self._folder, digest.hexdigest()[:16], self.checkpoint_seconds)

    def trial(self, title: str, recipe: Recipe, judge: Callable[[Any], Any]) -> Any:
        def figures(checkpoints: Checkpoints | None) -> Any:
            return judge(fit(recipe, checkpoints, title if self.progress else None))

        return self._checkpoints.remembered(title, figures) if self._checkpoints else figures(None)

    def fit(self, recipe: Recipe) -> Any:
        return fit(recipe, self._checkpoints, "Training" if self.progress else None)

    @staticmethod
    def provenance(recipe: Recipe, options: CommonOptions, rows: int) -> dict[str, Any]:
        return {"lipjax": lipjax.__version__, "options": options.chosen(), "rows": rows, "steps": recipe.batches.steps}

    def train(self, source: Source, options: dict[str, Any], validation: Source | None = None) -> Any:
        if self.out is None:
            return self._train(source, options, validation)
        require_writable(Path(self.out))
        with only_run(self._folder):
            model = self._train(source, options, validation)
            model.save(self.out)
            if self._checkpoints:
                self._checkpoints.discard()
        return model

    def _train(self, source: Source, options: dict[str, Any], validation: Source | None) -> Model:
        if isinstance(source, ClipFolder):
            if validation is not None:
                raise LipjaxError("for clips, validation must be the share that is held out, such as 0.05")
            from lipjax.api.audio_trainer import train_on_clips

            return train_on_clips(self, source, options)
        from lipjax.api.text_trainer import train_on_texts

        return train_on_texts(self, source, options, validation)


def _in_memory(inputs: Any, labels: list[Label], is_speech: bool) -> Source:
    items = list(inputs) if getattr(inputs, "ndim", 0) == 2 and is_speech else as_list(inputs, "texts")
    if len(items) != len(labels):
        raise LipjaxError(f"there are {len(items)} {'clips' if is_speech else 'texts'} but {len(labels)} labels")
    if is_speech or (items and isinstance(items[0], os.PathLike | np.ndarray)):
        return ClipFolder(Listing([as_clip(item, index) for index, item in enumerate(items)], labels, None))
    rows = Rows(as_texts(items), Labels.of(labels))
    return Batched(lambda: rows.in_steps(2**15))


def _own_validation(data: Any, columns: Columns, is_speech: bool) -> Source:
    if isinstance(data, str | os.PathLike):
        return open_source(data, is_speech, columns, "validation")
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise LipjaxError("validation must be a share, the path of a table, or a pair of texts and labels")
    return _in_memory(data[0], as_labels(data[1]), is_speech)


def train(
    inputs: Any,
    labels: Iterable[Label] | None = None,
    *,
    text_column: str | Sequence[str] | None = None,
    label_column: str = "label",
    encoding: str | None = None,
    format: str | None = None,
    class_names: ClassNames = None,
    out: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
    progress: bool = False,
    **options: Any,
) -> Any:
    """Train a certifiable classifier on texts or clips and their labels, or on a table or a folder that has both.

    `options` are the fields of `TrainOptions` or `AudioOptions`, such as `arch` and `seed`. For texts, `validation` may
    also be your own table, or a pair of texts and labels. With `out` the model is saved there, and until then
    checkpoints go to `<out>.checkpoints`. The same call resumes from them, and ends with the model that an
    uninterrupted run gives.
    """
    is_speech = options.get("arch") in AUDIO_ARCHITECTURES or "epsilon" in options
    columns, validation = (
        Columns(text_column, label_column, label_required=True, format=format, encoding=encoding),
        None,
    )
    if not isinstance(options.get("validation", 0), Real):
        validation = _own_validation(options.pop("validation"), columns, is_speech)
    if labels is not None:
        source = _in_memory(inputs, as_labels(labels), is_speech)
    else:
        is_speech |= isinstance(inputs, str | os.PathLike) and names_speech(os.fspath(inputs))
        source = open_source(inputs, is_speech, columns, "train")
    return Run(class_names, out, checkpoint_seconds, progress).train(source, options, validation)
