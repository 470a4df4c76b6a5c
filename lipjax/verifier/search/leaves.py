"""Decide a domain whose neurons are all split. The network is linear there, so a linear programme does it.

The solver is trusted with nothing: its point is checked as a witness, and its multipliers by the ordinary bound.
"""

import numpy as np

from lipjax.verifier.bounds.relaxation import Relaxation
from lipjax.verifier.search.problem import Problem

_MOST_COEFFICIENTS = 2**23


def refute_leaf(problem: Problem, relaxation: Relaxation, side: np.ndarray, members: np.ndarray) -> bool:
    """`side` has each neuron's split, and `members` marks the clause's constraints."""
    from scipy.optimize import linprog

    constraints, split = np.flatnonzero(members), np.flatnonzero(side)
    count, n_inputs = len(constraints) + len(split), len(problem.lower)
    if count * max(n_inputs, len(side)) > _MOST_COEFFICIENTS:
        return False
    # Each row is a linear function that must be at most 0: a constraint, or a split neuron on its wrong side.
    rows = relaxation.blank_rows(count)
    rows.side[:], rows.parameter[split] = side[:, None], 0
    rows.weights[constraints, np.arange(len(constraints))] = 1
    rows.probe[len(constraints) :], rows.sign[len(constraints) :] = split, -np.sign(side[split])
    batches = np.split(np.arange(count), range(relaxation.batch, count, relaxation.batch))
    parts = [relaxation.refine(rows.take(batch), 1, 0) for batch in batches]
    least, slope = np.concatenate([part.bound for part in parts]), np.hstack([part.slope for part in parts]).T
    # In units of the box, from -1 to 1.
    lower, upper = problem.lower[:, 0], problem.upper[:, 0].astype(float)
    middle, radius = (upper + lower) / 2, (upper - lower) / 2
    matrix = slope * radius
    offset = least + np.abs(matrix).sum(axis=1)
    if not np.isfinite(offset).all():
        return False
    solution = linprog(
        np.append(np.zeros(n_inputs), 1),
        np.hstack([matrix, -np.ones((count, 1))]),
        -offset,
        bounds=[(-1, 1)] * n_inputs + [(None, None)],
        options={"time_limit": min(problem.deadline.left(), 2)},
    )
    if not solution.success:
        return False
    if solution.fun <= 0:
        problem.try_points((middle + radius * solution.x[:-1])[:, None], np.zeros(1))
        return False
    multipliers = np.maximum(-solution.ineqlin.marginals, 0)
    proof = relaxation.blank_rows(1)
    proof.side[:, 0] = side
    proof.weights[constraints, 0], proof.parameter[split, 0] = np.split(multipliers, [len(constraints)])
    return bool(relaxation.refine(proof, 1, 0).bound[0] > 0)
