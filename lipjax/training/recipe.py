"""What an architecture hands to the training loop."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import optax
from jaxtyping import Array


class Batches(Protocol):
    @property
    def steps(self) -> int: ...

    def starting_at(self, step: int) -> Iterator[Any]:
        """The batches from `step` on. A step's batch is the same in every run, so resuming changes nothing."""


class Recipe(NamedTuple):
    module: Any
    loss: Callable[[Any, Any], Array]
    """Recipes that differ only in the arguments of a `jax.tree_util.Partial` share a compiled step."""
    optimizer: optax.GradientTransformation
    batches: Batches
    finish: Callable[[Any], Any]
    """Turns the trained module into the classifier."""
    limits: optax.GradientTransformation = optax.identity()
    """The part of the optimiser that keeps the parameters valid, which has to follow a user's own too."""


Trials = Callable[[str, Recipe, Callable[[Any], Any]], Any]
"""From a title, a recipe and a judge of its classifier to the judge's figures, which JSON must be able to hold."""


def warm_cosine(peak: float, steps: int) -> optax.Schedule:
    warm_up = steps // 20
    return optax.warmup_cosine_decay_schedule(peak / 100, peak, warm_up, max(steps, warm_up + 1))
