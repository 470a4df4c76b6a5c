"""What is to be verified: no input in any of some boxes gives an output in an unsafe region."""

from dataclasses import dataclass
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

    @property
    def n_outputs(self) -> int:
        return self.matrix.shape[1]

    def require_fit(self, n_inputs: int, n_outputs: int) -> None:
        if (self.n_inputs, self.n_outputs) != (n_inputs, n_outputs):
            raise LipjaxError(
                f"the property has {self.n_inputs} inputs and {self.n_outputs} outputs, "
                f"but the network has {n_inputs} and {n_outputs}"
            )

    def is_violated_by(self, inputs: np.ndarray, outputs: np.ndarray) -> bool:
        values = self.matrix @ outputs + self.offset
        met = np.where(self.strict, values < 0, values <= 0)
        return bool(np.isfinite(outputs).all()) and any(
            (case.lower <= inputs).all()
            and (inputs <= case.upper).all()
            and any(met[list(c)].all() for c in case.clauses)
            for case in self.cases
        )


def round_to_float32(values: np.ndarray, direction: int) -> np.ndarray:
    """The nearest float32 at or above (direction 1) or at or below (direction -1)."""
    with np.errstate(over="ignore"):
        nearest = values.astype(np.float32)
    is_short = nearest < values if direction > 0 else nearest > values
    return np.where(is_short, np.nextafter(nearest, np.float32(direction * np.inf)), nearest)
