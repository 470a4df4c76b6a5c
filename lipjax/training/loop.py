"""Minimise any loss of any Flax module with Optax."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import jax
import optax
from flax import nnx
from rich.console import Console
from rich.progress import Progress, TextColumn

from lipjax.errors import LipjaxError

if TYPE_CHECKING:
    from lipjax.training.checkpoints import Checkpoints

Module = TypeVar("Module", bound=nnx.Module)

_STEPS_PER_REPORT = 16


class Batches(Protocol):
    @property
    def steps(self) -> int: ...

    def starting_at(self, step: int) -> Iterator[Any]:
        """The batches from `step` on. A step's batch is the same in every run, so resuming changes nothing."""


def fit(
    module: Module,
    loss: Callable[[Module, Any], jax.Array],
    optimizer: optax.GradientTransformation,
    batches: Batches,
    checkpoints: "Checkpoints | None" = None,
    progress: bool = False,
) -> Module:
    """Return the trained module. The arrays of the one passed in are used up."""
    graph, params, *fixed = nnx.split(module, nnx.Param, ...)
    state, structure = jax.tree.flatten((params, optimizer.init(params)))

    @partial(jax.jit, donate_argnums=0)
    def advance(state: list[jax.Array], batch: Any) -> tuple[list[jax.Array], jax.Array]:
        params, moments = jax.tree.unflatten(structure, state)
        value, gradient = jax.value_and_grad(lambda p: loss(nnx.merge(graph, p, *fixed), batch))(params)
        updates, moments = optimizer.update(gradient, moments, params)
        return jax.tree.leaves((optax.apply_updates(params, updates), moments)), value

    done, state = checkpoints.restore(state) if checkpoints else (0, state)
    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[loss]}"))
    with Progress(*columns, console=Console(stderr=True), disable=not progress) as bar:
        title = f"Resuming from step {done}" if done else "Training"
        task = bar.add_task(title, total=batches.steps, completed=done, loss="")
        for step, batch in enumerate(batches.starting_at(done), done + 1):
            state, value = advance(state, batch)
            if step % _STEPS_PER_REPORT and step < batches.steps:
                continue
            if not math.isfinite(value):
                raise LipjaxError(f"training diverged at step {step}; lower the learning rate")
            bar.update(task, completed=step, loss=f"loss {float(value):.3f}")
            if checkpoints and checkpoints.is_due():
                checkpoints.save(step, state)
    return nnx.merge(graph, jax.tree.unflatten(structure, state)[0], *fixed)
