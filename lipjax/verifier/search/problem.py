"""One box of a property, as the searches see it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lipjax.runtime.deadline import Deadline
from lipjax.runtime.tiered import tiered
from lipjax.verifier.bounds.regions import Ball
from lipjax.verifier.graph import Graph

_MOST_CHECKS = 4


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
    """The box in float32, rounded outwards."""
    clauses: np.ndarray
    """[constraints, clauses]: which constraints each clause has."""
    confirm: Callable[[np.ndarray], Any]
    """The witness at or next to a point, if the original network confirms one."""
    deadline: Deadline
    ball: Ball | None = None
    """It narrows the box for the bounds of a search on neurons. Points are still tried anywhere in the box."""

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
            if (has_doubts or margins[index] <= 1e-6) and (witness := self.confirm(points[:, index])) is not None:
                raise Violated(witness)
