"""Votes from any Flax module. It is shown one window at a time, and lipjax applies the softmax."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from lipjax.errors import LipjaxError
from lipjax.runtime.primitives import unfused
from lipjax.text.votes.bound import FULL_VOTE
from lipjax.text.votes.windows import WindowVotes

WindowFunction = Callable[..., nnx.Module]
"""Makes a module from `n_tokens`, `n_classes`, `width` and `rngs`. It maps [width] tokens to [classes] scores."""

# Float programs of different shapes round differently, so every window runs in a block of this many.
_BLOCK = 512


def shares(module: Any, windows: Int[Array, "windows width"]) -> Float[Array, "windows classes"]:
    with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
        return jax.nn.softmax(jax.vmap(lambda window: module(window))(windows).astype(jnp.float32))


@jax.jit
def _of_block(function: nnx.Module, windows: Array) -> Array:
    # Kept apart from what surrounds it, so that XLA fuses it the same way in every program.
    votes = jnp.rint(FULL_VOTE * jnp.nan_to_num(shares(function, unfused(windows))))
    return unfused(votes.astype(jnp.int32))


def _in_this_program(function: nnx.Module, blocks: Array) -> Array:
    return jax.lax.map(partial(jax.custom_batching.sequential_vmap(_of_block), function), blocks)


def _on_the_host(function: nnx.Module, blocks: Array) -> Array:
    """An accelerator's compiler picks kernels by timing them, so two of its programs may round one window apart."""

    def run(function: nnx.Module, blocks: Any) -> np.ndarray:
        with jax.default_device(jax.local_devices(backend="cpu")[0]):
            return np.stack([_of_block(function, block) for block in np.asarray(blocks)])

    shape = jax.eval_shape(_in_this_program, function, blocks)
    return jax.pure_callback(run, shape, function, blocks, vmap_method="sequential")


_without_gradient = jax.custom_jvp(lambda weight: weight)


@_without_gradient.defjvp
def _refuse_gradient(*_: Any) -> Any:
    raise LipjaxError(
        "this model's votes are rounded to integers, so it has no gradient; train it with lipjax.train, "
        "differentiate your module itself (model.network.function), or use lipjax.SoftVotes"
    )


def _arrays(module: nnx.Module) -> dict[str, Any]:
    return {".".join(map(str, path)): variable for path, variable in nnx.to_flat_state(nnx.state(module, nnx.Variable))}


def _require_usable(function: nnx.Module, n_classes: int, width: int) -> None:
    """Refuse what could make two runs disagree on a window, or a loaded model differ from the saved one."""
    random = LipjaxError("a window function must be deterministic, with no dropout, batch statistics or random numbers")
    if nnx.to_flat_state(nnx.state(function, nnx.Any(nnx.RngState, nnx.BatchStat))):
        raise random
    leaves = jax.tree.leaves(function)
    if len(leaves) != len(_arrays(function)) or any(leaf.dtype not in (jnp.float32, jnp.int32) for leaf in leaves):
        raise LipjaxError(
            "a window function must keep every array in an nnx.Param or nnx.Variable, as float32 or int32"
        )
    # Each new function is traced afresh, so a constant that Python draws at random shows as a difference.
    first, second = (
        jax.jit(lambda *x: shares(*x)).trace(function, jnp.zeros((_BLOCK, width), jnp.int32)) for _ in range(2)
    )
    if first.out_info.shape != (_BLOCK, n_classes):
        raise LipjaxError(f"a window function must give {n_classes} scores for {width} tokens")
    if (
        re.search("callback|random_|rng_|threefry", str(first.jaxpr))
        or first.lower().as_text() != second.lower().as_text()
    ):
        raise random


class ModuleVotes(WindowVotes):
    def __init__(self, make: WindowFunction, n_tokens: int, n_classes: int, width: int, seed: int = 0) -> None:
        super().__init__(width, n_classes)
        self._seed = seed
        self.function = make(n_tokens=n_tokens, n_classes=n_classes, width=width, rngs=nnx.Rngs(seed))
        _require_usable(self.function, n_classes, width)

    def cast(self, taps: list[Int[Array, "windows *texts"]]) -> Int[Array, "windows classes *texts"]:
        windows = jnp.stack(taps, axis=-1).reshape(-1, self.width)
        blocks = jnp.pad(windows, ((0, -len(windows) % _BLOCK), (0, 0))).reshape(-1, _BLOCK, self.width)
        function = jax.tree.map(_without_gradient, self.function)
        votes = (_in_this_program if jax.default_backend() == "cpu" else _on_the_host)(function, blocks)
        return jnp.moveaxis(votes.reshape(-1, self.n_classes)[: len(windows)].reshape(*taps[0].shape, -1), -1, 1)

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {name: np.asarray(variable[...]) for name, variable in _arrays(self.function).items()}
        settings = {"width": self.width, "classes": self.n_classes, "seed": self._seed}
        return settings | ({"once": True} if self.once else {}), arrays

    def restored(self, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray], n_tokens: int = 0) -> Self:
        self.once, variables = bool(settings.get("once")), _arrays(self.function)
        if {n: (v.shape, v.dtype) for n, v in variables.items()} != {n: (a.shape, a.dtype) for n, a in arrays.items()}:
            raise LipjaxError("the stored weights do not fit this window function")
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise LipjaxError("the weights hold NaN or infinity")
        for name, variable in variables.items():
            variable.set_value(jnp.asarray(arrays[name]))
        return self

    @classmethod
    def from_stored(
        cls,
        settings: Mapping[str, Any],
        arrays: Mapping[str, np.ndarray],
        n_tokens: int,
        window_function: Any = None,
    ) -> Self:
        blank = cls(window_function, n_tokens, settings["classes"], settings["width"], settings["seed"])
        return blank.restored(settings, arrays)
