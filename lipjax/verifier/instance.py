"""Decide a property of a network."""

from collections.abc import Callable

import numpy as np

from lipjax.errors import LipjaxError
from lipjax.runtime.deadline import Deadline
from lipjax.runtime.tiered import single_threaded_products
from lipjax.verifier.graph import Graph
from lipjax.verifier.operators.dense import followed_by
from lipjax.verifier.properties import Property, round_to_float32
from lipjax.verifier.search.problem import Problem, Violated
from lipjax.verifier.search.solve import prove
from lipjax.verifier.witnesses import Witness

_MOST_MEMBERSHIPS = 2**26


def decide(
    graph: Graph,
    unsafe: Property,
    confirm: Callable[[np.ndarray], Witness | None],
    deadline: Deadline,
    attack: bool = True,
    branch_on: str = "auto",
) -> tuple[str, Witness | None]:
    """sat with its witness, unsat, unknown or timeout."""
    unsafe.require_fit(graph.n_inputs, graph.n_outputs)
    problems = []
    for lower, upper, clauses in unsafe.cases:
        used = sorted(set().union(*clauses))
        if len(used) * len(clauses) > _MOST_MEMBERSHIPS:
            raise LipjaxError("the property has too many output constraints for one box; split it")
        members = np.zeros((len(used), len(clauses)), bool)
        for column, clause in zip(members.T, clauses, strict=True):
            column[np.searchsorted(used, clause)] = True
        constrained = followed_by(graph, *_constraints(unsafe, used)) if used else graph
        box = round_to_float32(lower, -1), round_to_float32(upper, 1)
        problems.append(Problem(constrained, *box, members, confirm, deadline))
    try:
        with single_threaded_products():
            return ("unsat" if prove(problems, attack, branch_on) else "unknown"), None
    except Violated as violated:
        return "sat", violated.witness
    except TimeoutError:
        return "timeout", None


def _constraints(unsafe: Property, used: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Scaled by powers of two, which is exact, so that float32 holds them whatever units the file uses."""
    matrix, offset = unsafe.matrix[used], unsafe.offset[used]
    exponent = 1 - np.frexp(np.abs(matrix).max(axis=1))[1]
    matrix, offset = np.ldexp(matrix, exponent[:, None]), np.ldexp(offset, exponent)
    if (np.abs(matrix[matrix != 0]) < 1e-30).any():
        raise LipjaxError("the coefficients of one constraint differ by more than float32 can hold")
    # A limit beyond any output is moved to where it still is, but fits.
    return matrix, np.clip(offset, -np.inf, 1e30)
