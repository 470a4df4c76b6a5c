"""Operators of several values that a plane, taken anew for each box, follows to within a slack."""

import abc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from lipjax.lipschitz import round_up, rounding_allowance
from lipjax.verifier.geometry import Shape
from lipjax.verifier.graph import Operator


class Range(NamedTuple):
    """A tensor's interval and its value in the centre run, each as [*shape, rows, boxes]. Either may be 1."""

    lower: Array
    upper: Array
    centre: Array

    @property
    def middle(self) -> Array:
        return self.lower / 2 + self.upper / 2

    @property
    def radius(self) -> Array:
        return round_up(jnp.maximum(self.upper - self.middle, self.middle - self.lower), 0)

    @property
    def magnitude(self) -> Array:
        return jnp.maximum(jnp.abs(self.lower), jnp.abs(self.upper))

    @property
    def deviation(self) -> Array:
        return jnp.maximum(self.upper - self.centre, self.centre - self.lower)


class Plane(NamedTuple):
    """The output's deviation is `linear` of the inputs' deviations, plus `offset`, to within `slack` and its noise."""

    linear: Callable[..., Array] | None
    absolute: Any
    """The map with the absolute values of its matrix, or with more."""
    offset: Array
    slack: Array
    reads: int | None = None
    """How many of the inputs `linear` depends on, if not all."""


@dataclass(frozen=True)
class Planar(Operator):
    @abc.abstractmethod
    def image(self, weight: Any, *inputs: Range) -> tuple[Array, Array]:
        """Bounds on what any run returns."""

    def terms(self, first: Shape) -> int:
        """The most roundings of a term of `linear`, given the first input's shape."""
        return 1

    def plane(self, output: Range, *inputs: Range) -> Plane:
        """By default only the output's interval is used."""
        return Plane(None, None, output.middle - output.centre, output.radius)

    def noise(self, output: Range, *inputs: Range, n_nodes: int) -> Array:
        """What runs may differ by, and what computing with the plane can lose, for any part of the inputs' ranges."""
        return rounding_allowance(2 * output.deviation, output.lower[..., 0, 0].size + n_nodes)
