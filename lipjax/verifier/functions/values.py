"""The arrays of a JAX function while its graph is built, and the primitives that only move their values."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lipjax.errors import LipjaxError
from lipjax.verifier.functions.tracing import Step
from lipjax.verifier.geometry import Shape
from lipjax.verifier.graph import Builder, Tensor
from lipjax.verifier.operators.arithmetic import Join
from lipjax.verifier.operators.moves import Masked, broadcast, constant, picked, reshape, transposed

UNIT = -1
"""In a list of axes, a further one of length 1."""


class Constant(NamedTuple):
    """It does not depend on the input, but may be traced."""

    value: Any
    doubt: Any = None
    """How far a run's own value may be from it, in the same shape."""

    @property
    def shape(self) -> Shape:
        return np.shape(self.value)

    @property
    def is_known(self) -> bool:
        return self.doubt is None and not isinstance(self.value, jax.core.Tracer)

    def map(self, function: Any) -> "Constant":
        return Constant(*(None if part is None else function(part) for part in self))


class Variable(NamedTuple):
    """Its axes are moved only when a step needs that. So convolutions follow each other directly, as patches need."""

    tensor: Tensor
    shape: Shape
    axes: Shape
    """For each of the tensor's axes, the array's own or UNIT."""

    @classmethod
    def plain(cls, tensor: Tensor) -> "Variable":
        return cls(tensor, tensor.shape, tuple(range(len(tensor.shape))))


Value = Constant | Variable


def arranged(builder: Builder, value: Value, axes: Sequence[int] | None = None) -> Any:
    """A Tensor or a Constant with these axes, which must include all that are longer than 1."""
    axes = range(len(value.shape)) if axes is None else axes
    shape = [1 if axis == UNIT or not value.shape else value.shape[axis] for axis in axes]
    own = value.axes if isinstance(value, Variable) else tuple(range(len(value.shape)))
    order = [own.index(axis) for axis, length in zip(axes, shape, strict=True) if length > 1]
    order += [axis for axis in range(len(own)) if axis not in order]
    if isinstance(value, Constant):
        return value.map(lambda part: part.transpose(order).reshape(shape))
    return reshape(builder, transposed(builder, value.tensor, order), shape)


def lifted(builder: Builder, value: Tensor | Constant) -> Tensor:
    return value if isinstance(value, Tensor) else constant(builder, value.value.astype(np.float32), value.doubt)


def overlaid(builder: Builder, parts: Sequence[Tensor], fixed: Constant | None, shape: Shape) -> Tensor:
    """At each place all but one of these are 0."""
    joined = broadcast(builder, reduce(lambda a, b: builder.add(Join(), a, b), parts), shape)
    return joined if fixed is None else builder.add(Masked(shape), joined, bias=fixed.value, bias_doubt=fixed.doubt)


def _relabelled(value: Variable, shape: Shape, new_axes: dict[int, int]) -> Variable:
    return Variable(value.tensor, shape, tuple(new_axes.get(axis, UNIT) for axis in value.axes))


def _reshaped(builder: Builder, value: Variable, shape: Shape) -> Variable:
    old, new = ({axis: length for axis, length in enumerate(own) if length > 1} for own in (value.shape, shape))
    if list(old.values()) == list(new.values()):
        return _relabelled(value, shape, dict(zip(old, new, strict=True)))
    return Variable.plain(reshape(builder, arranged(builder, value), shape))


def _by_places(builder: Builder, step: Step, inputs: list[Value]) -> Variable:
    """Run the step on arrays that count through its inputs' values, to see where each goes."""
    is_data = [index not in _INDICES.get(step.name, ()) for index in range(len(inputs))]
    if not all(data or (isinstance(x, Constant) and x.is_known) for x, data in zip(inputs, is_data, strict=True)):
        raise LipjaxError("its indices must be known while it is traced")
    ends = np.cumsum([1, *(math.prod(x.shape) * data for x, data in zip(inputs, is_data, strict=True))])
    if ends[-1] > 2**24 or step.dtype != np.float32:
        raise LipjaxError("it must move at most 16 million values, in float32")
    counted = [
        np.arange(start, end, dtype=np.float32).reshape(x.shape) if data else x.value  # type: ignore[union-attr]
        for x, data, start, end in zip(inputs, is_data, ends, ends[1:], strict=False)
    ]
    if (
        not np.isnan(step.parameters.get("fill_value") or np.nan)
        or not ((places := np.asarray(step.run(*counted))) >= 1).all()
    ):
        raise LipjaxError("an index may lie outside the array")
    parts, fixed = [], list[Constant]()
    for x, start, end in zip(inputs, ends, ends[1:], strict=False):
        is_own = (start <= places) & (places < end)
        own = np.where(is_own, places - start, -1).astype(int)
        if isinstance(x, Variable):
            parts.append(picked(builder, arranged(builder, x), own))
        elif is_own.any():
            fixed.append(x.map(lambda part, own=own: jnp.where(own < 0, 0, part.ravel()[own])))
    total = (
        Constant(
            *(sum(x) if x else None for x in ([p for p in own if p is not None] for own in zip(*fixed, strict=True)))
        )
        if fixed
        else None
    )
    return Variable.plain(overlaid(builder, parts, total, step.shape))


def moved(builder: Builder, step: Step, inputs: list[Value]) -> Variable:
    first, axes = inputs[0], step.parameters.get("broadcast_dimensions", ())
    if isinstance(first, Variable) and step.name == "transpose":
        return _relabelled(first, step.shape, {old: new for new, old in enumerate(step.parameters["permutation"])})
    keeps_order = step.name == "squeeze" or (step.name == "reshape" and not step.parameters["dimensions"])
    if isinstance(first, Variable) and keeps_order:
        return _reshaped(builder, first, step.shape)
    if isinstance(first, Variable) and step.name == "broadcast_in_dim" and sorted(axes) == list(axes):
        lengths = dict(zip(axes, first.shape, strict=True))
        ranked = _reshaped(builder, first, tuple(lengths.get(axis, 1) for axis in range(len(step.shape))))
        return (
            ranked
            if ranked.shape == step.shape
            else Variable.plain(broadcast(builder, arranged(builder, ranked), step.shape))
        )
    return _by_places(builder, step, inputs)


# The inputs that say where, and are not moved themselves.
_INDICES = {"gather": range(1, 2), "dynamic_slice": range(1, 99), "dynamic_update_slice": range(2, 99)}
MOVES = {"reshape", "squeeze", "transpose", "broadcast_in_dim", "slice", "split", "rev", "pad", "concatenate"}
MOVES |= {"stack", "unstack", "tile", "gather", "dynamic_slice", "dynamic_update_slice"}
