"""Projected gradient descent, with many starts side by side."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.runtime.tiered import tiered
from lipjax.verifier.graph import Graph
from lipjax.verifier.search.problem import Problem

_FIRST_STEP, _LAST_STEP = 0.25, 0.005
_CLEARLY = 1e-4


def descend(
    objective: Callable[[Array], Array], start: Any, lower: Any, upper: Any, steps: Any, enough: Callable[..., Array]
) -> tuple[Array, Array]:
    """For each column, the point with the least objective that was met, and that value.

    Steps follow the sign of a smoothed gradient and shrink geometrically. It stops once `enough`, which is `jnp.any`
    or `jnp.all`, of the values are negative.
    """

    def loss(points: Array) -> tuple[Array, Array]:
        values = objective(points)
        return values.sum(), values

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        step, points, heading, best_points, best = state
        slope, values = jax.grad(loss, has_aux=True)(points)
        heading = 0.5 * heading + jnp.where(jnp.isfinite(slope), slope, 0)
        size = _FIRST_STEP * (_LAST_STEP / _FIRST_STEP) ** (step.astype(jnp.float32) / steps)
        moved = jnp.clip(points - size * (upper - lower) * jnp.sign(heading), lower, upper)
        # A column keeps its first good point, so that it does not depend on how long the others take.
        better = (values < best) & (best >= -_CLEARLY)
        return step + 1, moved, heading, jnp.where(better[None], points, best_points), jnp.where(better, values, best)

    unseen = jnp.full(start.shape[1], jnp.inf, jnp.float32)
    first: tuple[Array, ...] = (jnp.int32(0), start, jnp.zeros_like(start), start, unseen)
    last = jax.lax.while_loop(lambda state: (state[0] < steps) & ~enough(state[-1] < -_CLEARLY), advance, first)
    return last[-2], last[-1]


@tiered
def _descend(graph: Graph, start: Any, lower: Any, upper: Any, members: Any, steps: Any) -> tuple[Array, Array]:
    """Lower the largest output among each column's `members`."""

    def largest(points: Array) -> Array:
        return jnp.max(jnp.where(members, graph.run(points), -jnp.inf), axis=0)

    return descend(largest, start, lower, upper, steps, jnp.any)


class Attack:
    """Each round is longer than the last, and aims at the clauses that came closest."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._rng = problem, np.random.default_rng(0)
        self.lanes = int(np.clip(1 << (2**17 // sum(map(math.prod, problem.graph.shapes))).bit_length(), 16, 256))
        self._closest = np.full(problem.clauses.shape[1], -np.inf)
        self._rounds, self._first_box = 0, -self.lanes

    def try_every_box(self) -> None:
        """At its middle, if one round does not reach them all."""
        problem, count = self._problem, self._problem.lower.shape[1]
        for first in range(self.lanes, count, self.lanes):
            places = np.arange(first, first + self.lanes) % count
            problem.try_points(problem.lower[:, places] / 2 + problem.upper[:, places] / 2)

    def give_up(self, clauses: np.ndarray) -> None:
        """Leave clauses that are refuted alone."""
        self._closest[clauses] = np.inf

    def run(self, boxes: tuple[np.ndarray, np.ndarray] | None = None, starts: np.ndarray | None = None) -> None:
        """One round in the next whole boxes or in [inputs, n] parts, with some lanes beginning at `starts`."""
        problem, lanes = self._problem, np.arange(self.lanes)
        problem.deadline.left()
        self._first_box += self.lanes * (boxes is None)
        places = lanes + self._first_box * (boxes is None)
        lower, upper = (side[:, places % side.shape[1]] for side in boxes or (problem.lower, problem.upper))
        order = np.argsort(self._closest, kind="stable")[: max((self._closest < np.inf).sum(), 1)]
        share = self._rng.random(self.lanes) ** (2 if np.isfinite(self._closest[order[0]]) else 1)
        untried = self._closest[order[0]] == -np.inf
        aim = order[lanes % len(order) if untried else (share * len(order)).astype(int)]
        # Some starts lie on the box's faces, where thin unsafe regions tend to be.
        spread = np.clip((self._rng.random(lower.shape, np.float32) - 0.5) * (1 + lanes % 3) + 0.5, 0, 1)
        start = np.clip(lower + (upper - lower) * spread.astype(np.float32), lower, upper)
        if starts is not None:
            count = min(starts.shape[1], self.lanes // 2)
            start[:, :count] = np.clip(starts[:, :count], lower[:, :count], upper[:, :count])
        steps = min(10 << self._rounds, 30 if boxes else 120)
        points, margins = _descend(problem.graph, start, lower, upper, problem.clauses[:, aim], np.float32(steps))
        self._rounds = min(self._rounds + 1, 8)
        self._closest[aim] = np.where(self._closest[aim] == -np.inf, 1e30, self._closest[aim])
        np.fmin.at(self._closest, aim, np.where(self._closest[aim] == np.inf, np.inf, margins))
        problem.try_points(points, margins)
