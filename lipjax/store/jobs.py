"""What a model hands to a run: how to turn a batch of inputs into columns of a result."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from lipjax.errors import LipjaxError


class Job(NamedTuple):
    results: Callable[[Any], Iterator[Any]]
    """The results of consecutive inputs. A slow method gives one every few seconds."""
    budgets: tuple[float, ...] = ()
    """The sizes of attack that the results speak of, such as 1 to 8 edits, or one epsilon."""
    claim: str = ""
    """What a result means, in a sentence."""
    step: int | None = None
    """The rows that one of several processes takes at once, if that is less than a batch."""
    in_columns: Callable[[Any], Iterator[dict[str, Any]]] | None = None
    """For a run, if it is more than the results' own `columns`."""

    def columns(self, inputs: Any) -> Iterator[dict[str, Any]]:
        """Predictions are class indices, and a single value stands for all rows."""
        return self.in_columns(inputs) if self.in_columns else (result.columns() for result in self.results(inputs))

    def result(self, inputs: Any) -> Any:
        first, *rest = self.results(inputs)
        if not rest:
            return first
        columns = {name: [value, *(vars(part)[name] for part in rest)] for name, value in vars(first).items()}
        arrays = {name: np.concatenate(parts) for name, parts in columns.items() if isinstance(parts[0], np.ndarray)}
        lists = {name: list(chain(*parts)) for name, parts in columns.items() if isinstance(parts[0], list)}
        return replace(first, **arrays, **lists)


def prediction_job(columns: Callable[[Any], Iterator[dict[str, Any]]], options: Mapping[str, Any]) -> Job:
    require_options("predict", (), options)
    return Job(iter, in_columns=columns)


def predicted(logits: np.ndarray) -> dict[str, Any]:
    """The class of each row of logits, and its lead over the runner-up."""
    runner_up, leader = np.partition(logits, -2, axis=1)[:, -2:].T
    return {"prediction": logits.argmax(axis=1), "margin": leader - runner_up}


def require_options(subject: str, known: Collection[str], options: Iterable[str]) -> None:
    if stray := set(options) - set(known):
        raise LipjaxError(f"{subject} has no option {min(stray)}; omit it or choose another method")


def require_finite(logits: np.ndarray) -> np.ndarray:
    if not np.isfinite(logits).all():
        raise LipjaxError("the model gives NaN or infinite scores; its weights are damaged or too large")
    return logits
