"""What training does alike for texts and for clips: classes, weights, checkpoints and the figures at its end."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import optax

import lipjax
from lipjax.data.atomic import real_path
from lipjax.data.labels import MAX_CLASSES, Classes, Label, distinct, merged, require_present, with_names
from lipjax.data.rows import Labels
from lipjax.data.sources import Source
from lipjax.data.values import as_list
from lipjax.errors import LipjaxError
from lipjax.keywords import ClassNames, PathLike
from lipjax.training.checkpoints import Checkpoints, only_run
from lipjax.training.loop import fit, program_of
from lipjax.training.options import CommonOptions
from lipjax.training.recipe import Recipe

_MOST_SPELLINGS = 8 * MAX_CLASSES


def validation_figures(
    method: str, budgets: Sequence[float], n_classes: int, targets: np.ndarray, prediction: np.ndarray, reach: Any
) -> dict[str, Any]:
    """Verified accuracy on clean rows and at each budget. A row's `reach` is how many budgets it is proved for."""
    verified = (prediction == targets)[:, None] & (reach[:, None] >= np.arange(len(budgets) + 1))

    def of(rows: np.ndarray) -> dict[str, Any]:
        return {"rows": len(rows), "verified_accuracy": (rows.sum(axis=0) / max(len(rows), 1)).tolist()}

    by_class = [of(verified[targets == index]) for index in range(n_classes)]
    return of(verified) | {"by_class": by_class, "method": method, "budgets": [0, *budgets]}


@dataclass
class Session:
    """Its fields are keywords of `train`."""

    class_names: ClassNames = None
    out: PathLike | None = None
    checkpoint_seconds: float = 10
    progress: bool = False
    sample_weight: Iterable[float] | None = None
    optimizer: optax.GradientTransformation | None = None

    def __post_init__(self) -> None:
        self._checkpoints: Checkpoints | None = None
        if isinstance(self.optimizer, optax.MultiSteps):
            self.optimizer = self.optimizer.gradient_transformation()
        if not isinstance(self.optimizer, optax.GradientTransformation | None):
            raise LipjaxError("optimizer must be an Optax optimiser, such as optax.adam(0.01)")

    def weights(self, targets: np.ndarray, classes: Classes) -> np.ndarray:
        """Each row's. Those that count have a mean of 1, so that the loss keeps its balance with the penalties."""
        if self.sample_weight is None:
            return np.ones(len(targets), np.float32)
        weights = np.asarray(as_list(self.sample_weight, "sample_weight"))
        is_usable = weights.shape == targets.shape and weights.dtype.kind in "biuf"
        if not (is_usable and (np.isfinite(weights) & (weights >= 0)).all()):
            raise LipjaxError(f"sample_weight needs a finite number from 0 up for each of the {len(targets):,} rows")
        if not (totals := np.bincount(targets, weights)).all():
            raise LipjaxError(f"every row of the class {classes.labels[totals.argmin()]!r} has the weight 0")
        return (weights / weights[weights > 0].mean()).astype(np.float32)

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
        names = own_names if self.class_names is None else self.class_names
        return with_names(found, names), np.array(list(map(found.index, seen)))[indices]

    @property
    def _folder(self) -> Path:
        return Path(f"{real_path(Path(self.out or ''))}.checkpoints")

    def begin(self, options: CommonOptions, *data: Any) -> None:
        """Open this run's checkpoints. `data` are buffers that change when the training data does."""
        if self.optimizer is not None and options.learning_rate is not None:
            raise LipjaxError("give either learning_rate or an optimizer, which has its own")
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
        checkpoints = self._checkpoints
        if self.optimizer is not None:
            recipe = recipe._replace(optimizer=optax.chain(self.optimizer, recipe.limits))
            checkpoints = checkpoints and checkpoints.part(program_of(recipe))  # Another optimiser starts afresh.
        return fit(recipe, checkpoints, "Training" if self.progress else None)

    def provenance(self, recipe: Recipe, options: CommonOptions, rows: int) -> dict[str, Any]:
        own = {name: "own" for name in ("sample_weight", "optimizer") if getattr(self, name) is not None}
        chosen = options.chosen() | own
        return {"lipjax": lipjax.__version__, "options": chosen, "rows": rows, "steps": recipe.batches.steps}

    @contextmanager
    def with_checkpoints(self) -> Iterator[None]:
        """They are kept until the block has ended well."""
        try:
            with only_run(self._folder):
                yield
                if self._checkpoints:
                    self._checkpoints.discard()
        except KeyboardInterrupt as error:
            raise KeyboardInterrupt("The same command goes on from the last checkpoint") from error
