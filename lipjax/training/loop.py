"""Minimise any loss of any Flax module with Optax."""

import math
import sys
import time
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from jax.tree_util import Partial
from rich.console import Console
from rich.progress import Progress, TextColumn

from lipjax.errors import LipjaxError
from lipjax.runtime.schedule import ROWS, local_mesh
from lipjax.training.recipe import Recipe

if TYPE_CHECKING:
    from lipjax.training.checkpoints import Checkpoints

_STEPS_PER_REPORT = 16
_LOG_SECONDS = 10


def _on_devices(tree: Any, wanted: P) -> Any:
    """Spread each array's first axis over the devices if `wanted` asks for that and it divides, or else copy it."""
    mesh = local_mesh()

    def placed(array: Any) -> jax.Array:
        divides = array.ndim and len(array) % mesh.size == 0
        return jax.device_put(array, NamedSharding(mesh, wanted if divides else P()))

    return jax.tree.map(placed, tree) if mesh.size > 1 else tree


@lru_cache(maxsize=1)
def _stepper(graph: Any, structure: Any, optimizer: optax.GradientTransformation) -> Callable[..., Any]:
    @partial(jax.jit, donate_argnums=0)
    def advance(state: list[jax.Array], batch: Any, loss: Partial, fixed: Any) -> tuple[list[jax.Array], jax.Array]:
        params, moments = jax.tree.unflatten(structure, state)
        value, gradient = jax.value_and_grad(lambda p: loss(nnx.merge(graph, p, *fixed), batch))(params)
        updates, moments = optimizer.update(gradient, moments, params)
        return jax.tree.leaves((optax.apply_updates(params, updates), moments)), value

    return advance


def program_of(recipe: Recipe) -> str:
    """A step of its optimiser as text, which tells two optimisers apart as their functions cannot."""
    params, optimizer = nnx.state(recipe.module, nnx.Param), recipe.optimizer
    return jax.jit(optimizer.update).lower(params, jax.eval_shape(optimizer.init, params), params).as_text()


def fit(recipe: Recipe, checkpoints: "Checkpoints | None" = None, title: str | None = None) -> Any:
    """Return the trained classifier. The devices share each batch, and the module's own arrays are used up.

    With a `title` it shows its progress.
    """
    module, loss, optimizer, batches, finish, _ = recipe
    graph, params, *fixed = nnx.split(module, nnx.Param, ...)
    state, structure = jax.tree.flatten((params, optimizer.init(params)))
    advance, loss = _stepper(graph, structure, optimizer), loss if isinstance(loss, Partial) else Partial(loss)
    done, state = checkpoints.restore(state) if checkpoints else (0, state)
    state = _on_devices(state, P())
    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[loss]}"))
    with Progress(*columns, console=Console(stderr=True), disable=not title) as bar:
        task = bar.add_task(
            f"Resuming from step {done}" if done else str(title), total=batches.steps, completed=done, loss=""
        )
        logged = checked = time.monotonic()
        for step, batch in enumerate(batches.starting_at(done), done + 1):
            with jax.profiler.StepTraceAnnotation("train", step_num=step):
                state, value = advance(state, _on_devices(batch, P(ROWS)), loss, fixed)
            if local_mesh().size > 1 and jax.default_backend() == "cpu":
                value.block_until_ready()  # Steps that overlap can starve each other's collectives of threads.
            if step % _STEPS_PER_REPORT and step < batches.steps and time.monotonic() < checked + 1:
                continue
            if not math.isfinite(value):
                raise LipjaxError(f"training diverged at step {step}; lower the learning rate")
            bar.update(task, completed=step, loss=f"loss {float(value):.3f}")
            if (checked := time.monotonic()) > logged + _LOG_SECONDS and title and not bar.console.is_terminal:
                print(f"{title}: step {step:,} of {batches.steps:,}", file=sys.stderr)
                logged = checked
            if checkpoints and checkpoints.is_due():
                checkpoints.save(step, state)
    # Back on no device in particular, like a model that was loaded.
    trained = jax.tree.map(jnp.asarray, jax.device_get(jax.tree.unflatten(structure, state)[0]))
    return finish(nnx.merge(graph, trained, *fixed))
