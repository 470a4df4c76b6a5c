"""What is to be verified: no input in any of some boxes gives an output in an unsafe region."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lipjax.errors import LipjaxError


class Case(NamedTuple):
    """A box, and its unsafe region. An output is unsafe if it meets all the constraints of any one clause."""

    lower: np.ndarray
    upper: np.ndarray
    clauses: list[tuple[int, ...]]


@dataclass(frozen=True)
class Property:
    """Constraint i is `matrix[i] @ outputs + offset[i] <= 0`, or `< 0` where it is `strict`."""

    n_inputs: int
    matrix: np.ndarray
    offset: np.ndarray
    strict: np.ndarray
    cases: list[Case]
    on_inputs: np.ndarray | None = None
    """[constraints, inputs], if any constraint also has `on_inputs[i] @ inputs` on its left side."""
    names: tuple[str, ...] = ()
    """Those of the network's inputs and outputs, in order, if the property gives them."""

    @property
    def n_outputs(self) -> int:
        return self.matrix.shape[1]

    def require_fit(self, n_inputs: int, n_outputs: int) -> None:
        if (self.n_inputs, self.n_outputs) != (n_inputs, n_outputs):
            raise LipjaxError(
                f"the property has {self.n_inputs} inputs and {self.n_outputs} outputs, "
                f"but the network has {n_inputs} and {n_outputs}"
            )

    @cached_property
    def _corners(self) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = (np.reshape([case[side] for case in self.cases], (-1, self.n_inputs)) for side in (0, 1))
        return lower, upper

    def distances(self, point: np.ndarray) -> np.ndarray:
        """From each case's box. They are at most 0 inside it."""
        lower, upper = self._corners
        return np.maximum(lower - point, point - upper).max(axis=1)

    def is_violated_by(self, inputs: np.ndarray, outputs: np.ndarray) -> bool:
        values = self.matrix @ outputs + (0 if self.on_inputs is None else self.on_inputs @ inputs) + self.offset
        met, holding = np.where(self.strict, values < 0, values <= 0), np.flatnonzero(self.distances(inputs) <= 0)
        clauses = (clause for index in holding for clause in self.cases[index].clauses)
        return bool(np.isfinite(outputs).all()) and any(met[list(clause)].all() for clause in clauses)


def round_to_float32(values: np.ndarray, direction: int) -> np.ndarray:
    """The nearest float32 at or above (direction 1) or at or below (direction -1)."""
    with np.errstate(over="ignore"):
        nearest = values.astype(np.float32)
    is_short = nearest < values if direction > 0 else nearest > values
    return np.where(is_short, np.nextafter(nearest, np.float32(direction * np.inf)), nearest)
