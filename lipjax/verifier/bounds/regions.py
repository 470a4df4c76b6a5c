"""Sets of inputs: a box, and within it perhaps a budget that the values of each frame share.

Arrays are [*shape, boxes]. A frame is all the values at one place of the shape's last axis.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.lipschitz.rounding import HIGHEST
from lipjax.runtime.primitives import sum_rows
from lipjax.verifier.operators.convolution import Conv
from lipjax.verifier.operators.windows import unfold

# It makes up for squares that underflow, and keeps the root's gradient finite.
_UNDER_THE_ROOT = 1e-24


class Ball(NamedTuple):
    """The points centre + s + up * max(u, 0) + down * min(u, 0) + t * swing.

    Here |s| <= slack, |u|_2 <= 1 in each frame, and t is one number from -1 to 1. Only `centre` may be negative.
    """

    centre: Array
    slack: Array
    up: Array
    down: Array
    swing: Array


class Region(NamedTuple):
    lower: Array
    upper: Array
    ball: Ball | None = None

    @classmethod
    def around(cls, ball: Ball) -> "Region":
        both_ways = ball.slack + ball.swing
        return cls(ball.centre - (both_ways + ball.down), ball.centre + (both_ways + ball.up), ball)

    @property
    def centre(self) -> Array:
        return self.ball.centre if self.ball else jnp.clip(self.lower / 2 + self.upper / 2, self.lower, self.upper)

    def least_point(self, slope: Array) -> Array:
        """Where a linear function is least. `slope` has the region's shape, with one box or many."""
        if self.ball is None:
            return jnp.where(slope == 0, self.centre, jnp.where(slope > 0, self.lower, self.upper))
        axes = jnp.where(slope > 0, self.ball.down, self.ball.up)
        lengths = _frame_lengths(slope * axes, slope.shape[-2], 1).reshape(*[1] * (slope.ndim - 2), *slope.shape[-2:])
        along = (slope * self.ball.swing).sum(axis=tuple(range(slope.ndim - 1)), keepdims=True)
        moves = jnp.sign(slope) * self.ball.slack + jnp.sign(along) * self.ball.swing + axes * (slope * axes / lengths)
        return self.ball.centre - moves

    def nearly_holds(self, point: np.ndarray) -> bool:
        """Whether a flat point of the box keeps to the budgets. It steers a search, and no proof rests on it."""
        if self.ball is None:
            return True
        swings = np.linspace(-1, 1, 41).reshape(*[1] * (self.lower.ndim - 1), -1)
        moved = point.reshape(self.lower.shape) - self.ball.centre - swings * self.ball.swing
        spent = np.maximum(abs(moved) - self.ball.slack, 0) / (np.where(moved > 0, self.ball.up, self.ball.down) + 1e-6)
        return bool(((spent * spent).reshape(-1, *moved.shape[-2:]).sum(axis=0) <= 1.01).all(axis=0).any())


def _frame_lengths(values: Array, n_frames: int, n_lane_axes: int) -> Array:
    frames = values.reshape(-1, n_frames, *values.shape[-n_lane_axes:])
    return jnp.sqrt((frames * frames).sum(axis=0) + _UNDER_THE_ROOT)


def ball_loss(coefficients: Array, ball: Ball, n_frames: int) -> Array:
    """The most that a ball lowers a linear function, its slack aside. Arrays are [neurons, positions, rows, boxes]."""
    lengths = _frame_lengths(coefficients * jnp.where(coefficients > 0, ball.down, ball.up), n_frames, 3)
    return lengths.sum(axis=0) + jnp.abs(sum_rows(coefficients * ball.swing))


def ball_reach(operator: Conv, weight: Array, ball: Ball) -> tuple[Array, Array]:
    """The most that a ball lowers and raises each output of a convolution with one group."""
    n_frames = operator.geometry.kernel[-1]
    columns = unfold(jnp.concatenate([ball.down, ball.up], axis=1) ** 2, operator.geometry)
    positive, negative = jnp.maximum(weight, 0) ** 2, jnp.minimum(weight, 0) ** 2
    squares = jnp.concatenate([jnp.hstack([positive, negative]), jnp.hstack([negative, positive])])
    squares = squares.reshape(len(squares), -1, n_frames)
    by_frame = columns.reshape(squares.shape[1], n_frames, -1)
    reach = sum(
        jnp.sqrt(jnp.matmul(squares[:, :, frame], by_frame[:, frame], precision=HIGHEST) + _UNDER_THE_ROOT)
        for frame in range(n_frames)
    )
    below, above = jnp.reshape(reach, (2, 1, len(weight), *columns.shape[3:]))
    both_ways = operator.absolute(weight, ball.slack) + jnp.abs(operator.linear(weight, ball.swing))
    return below + both_ways, above + both_ways
