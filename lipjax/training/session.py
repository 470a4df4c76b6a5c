"""What training does alike for texts and for clips: classes, weights, checkpoints and the figures at its end."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import optax
from rich.markup import escape

import lipjax
from lipjax.data.atomic import real_path
from lipjax.data.labels import Classes
from lipjax.data.values import as_list
from lipjax.errors import LipjaxError
from lipjax.keywords import ClassNames, PathLike
from lipjax.notes import plain
from lipjax.training.checkpoints import Checkpoints, only_run
from lipjax.training.loop import fit, program_of
from lipjax.training.options import CommonOptions
from lipjax.training.recipe import Recipe


def verified_figures(is_right: np.ndarray, reach: np.ndarray, n_budgets: int) -> dict[str, Any]:
    """Verified accuracy on clean rows and at each budget. A row's `reach` is how many budgets it is proved for."""
    verified = is_right[:, None] & (reach[:, None] >= np.arange(n_budgets + 1))
    return {"rows": len(reach), "verified_accuracy": (verified.sum(axis=0) / max(len(reach), 1)).tolist()}


def validation_figures(
    method: str, budgets: Sequence[float], n_classes: int, targets: np.ndarray, prediction: np.ndarray, reach: Any
) -> dict[str, Any]:
    is_right, parts = prediction == targets, targets == np.arange(n_classes)[:, None]
    whole, *by_class = (verified_figures(is_right[rows], reach[rows], len(budgets)) for rows in (slice(None), *parts))
    return whole | {"by_class": by_class, "method": method, "budgets": [0, *budgets]}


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
        self._subject = ""
        if isinstance(self.optimizer, optax.MultiSteps):
            self.optimizer = self.optimizer.gradient_transformation()
        if not isinstance(self.optimizer, optax.GradientTransformation | None):
            raise LipjaxError("optimizer must be an Optax optimiser, such as optax.adam(0.01)")

    def weights(self, targets: np.ndarray, classes: Classes) -> np.ndarray:
        """Each row's. Those that count have a mean of 1, so that the loss keeps its balance with the penalties."""
        if self.sample_weight is None:
            return np.ones(len(targets), np.float32)
        weights = np.asarray(as_list(self.sample_weight, "sample_weight"))
        is_usable = weights.shape == targets.shape[:1] and weights.dtype.kind in "biuf"
        if not (is_usable and (np.isfinite(weights) & (weights >= 0)).all()):
            raise LipjaxError(f"sample_weight needs a finite number from 0 up for each of the {len(targets):,} rows")
        if not (totals := weights @ targets if targets.ndim > 1 else np.bincount(targets, weights)).all():
            raise LipjaxError(f"every row of the class {classes.labels[totals.argmin()]!r} has the weight 0")
        return (weights / weights[weights > 0].mean()).astype(np.float32)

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

    def of_label(self, name: str) -> "Session":
        """For one of several classifiers that the run trains."""
        own = copy(self)
        own._checkpoints, own._subject = self._checkpoints and self._checkpoints.part(name), f"{plain(name)}: "
        return own

    def _title(self, title: str) -> str | None:
        return escape(self._subject + title) if self.progress else None

    def trial(self, title: str, recipe: Recipe, judge: Callable[[Any], Any]) -> Any:
        def figures(checkpoints: Checkpoints | None) -> Any:
            return judge(fit(recipe, checkpoints, self._title(title)))

        return self._checkpoints.remembered(title, figures) if self._checkpoints else figures(None)

    def fit(self, recipe: Recipe) -> Any:
        checkpoints = self._checkpoints
        if self.optimizer is not None:
            recipe = recipe._replace(optimizer=optax.chain(self.optimizer, recipe.limits))
            checkpoints = checkpoints and checkpoints.part(program_of(recipe))  # Another optimiser starts afresh.
        return fit(recipe, checkpoints, self._title("Training"))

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
