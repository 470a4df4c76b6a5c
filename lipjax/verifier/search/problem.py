"""Boxes of a property that share their constraints, as the searches see them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lipjax.runtime.deadline import Deadline
from lipjax.runtime.tiered import tiered
from lipjax.verifier.bounds.regions import Ball
from lipjax.verifier.graph import Graph
from lipjax.verifier.operators.steps import Comparison, Stairs, Winner

_MOST_CHECKS = 4
_WITHIN_ROUNDING = "a margin is within the error of rounding"
NOT_FINITE = "a tensor may be NaN or overflow in the box"
_AT_A_JUMP = "a value is too close to a jump or a tie for rounding to settle it"


class Violated(Exception):
    """Ends the search with a confirmed witness."""

    def __init__(self, witness: Any) -> None:
        self.witness = witness


_run = tiered(Graph.run)


@dataclass
class Problem:
    """The graph's outputs are constraints. An input is unsafe if all those of some clause are at most 0."""

    graph: Graph
    lower: np.ndarray
    upper: np.ndarray
    """[inputs, boxes] in float32, rounded outwards."""
    clauses: np.ndarray
    """[constraints, clauses]: which constraints each clause has."""
    confirm: Callable[[np.ndarray], Any]
    """The witness at or next to a point, if the original network confirms one."""
    deadline: Deadline
    ball: Ball | None = None
    """It narrows the box for the bounds of a search on neurons. Points are still tried anywhere in the box."""
    strict: np.ndarray | None = None
    """[constraints]: those that a value of 0 does not meet."""

    def of_box(self, box: int) -> "Problem":
        return replace(self, lower=self.lower[:, box, None], upper=self.upper[:, box, None])

    def free_inputs(self) -> np.ndarray:
        """[free, boxes]: the places that can be split, filled up with others so that all boxes have as many."""
        is_free = self.upper > np.nextafter(self.lower, np.inf)
        return np.argsort(~is_free, axis=0, kind="stable")[: max(is_free.sum(axis=0).max(), 1)].astype(np.int32)

    def strict_rows(self) -> np.ndarray | None:
        return self.strict if self.strict is not None and self.strict.any() else None

    def cause_of_a_gap(self) -> str:
        """Of finite bounds that prove nothing where nothing is left to split."""
        jumps = any(isinstance(node.operator, Stairs | Comparison | Winner) for node in self.graph.nodes)
        return _AT_A_JUMP if jumps else _WITHIN_ROUNDING

    def worst_of_clauses(self, values: np.ndarray) -> np.ndarray:
        """From [constraints, n] to each clause's largest constraint, as [clauses, n]."""
        return np.stack([values[members].max(axis=0, initial=-np.inf) for members in self.clauses.T])

    def try_points(self, points: np.ndarray, margins: np.ndarray | None = None) -> None:
        """Raise Violated if one of the [inputs, n] points is a witness."""
        if margins is None:
            margins = self.worst_of_clauses(_run(self.graph, points)).min(axis=0)
        # The original network rounds differently, so a margin just above 0 deserves a look too, or any
        # margin where it computes its own weights.
        has_doubts = any(doubt is not None for weights in self.graph.weights for doubt in weights[2:])
        for index in np.argsort(margins, kind="stable")[:_MOST_CHECKS]:
            is_near = margins[index] <= 1e-6 or (has_doubts and index == margins.argmin())
            if is_near and (witness := self.confirm(points[:, index])) is not None:
                raise Violated(witness)
