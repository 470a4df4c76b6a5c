"""A JAX function as a flat list of steps, in which the usual activations are one step each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from lipjax.verifier.geometry import Shape

_CALLS = {"jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2"}
_CHANGE_NOTHING = {"copy", "stop_gradient", "name", "sharding_constraint", "optimization_barrier"}
INPUT, GIVEN = "input", "given"


@dataclass(eq=False)
class Step:
    """One array. `name` is a primitive's or a known function's, or INPUT, or GIVEN for a stored `value`."""

    name: str
    shape: Shape
    dtype: Any
    inputs: list["Step"] = field(default_factory=list)
    parameters: dict[str, Any] = field(default_factory=dict)
    value: Any = None
    run: Any = None
    """It computes this array from those of the inputs."""


def _one_result(equation: Any, index: int, *values: Any) -> Any:
    results = equation.primitive.bind(*values, **equation.params)
    return results[index] if equation.primitive.multiple_results else results


def _inlined(closed: Any, arguments: list[Step]) -> list[Step]:
    jaxpr = getattr(closed, "jaxpr", closed)

    def given(value: Any, aval: Any) -> Step:
        return Step(GIVEN, aval.shape, aval.dtype, value=value)

    steps = dict(zip(jaxpr.invars, arguments, strict=True))
    steps |= {v: given(c, v.aval) for v, c in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True)}

    def literal(atom: Any) -> Step:
        return given(np.asarray(atom.val, atom.aval.dtype), atom.aval)

    def step_of(atom: Any) -> Step:
        return steps[atom] if not isinstance(atom, Literal) else literal(atom)

    for equation in jaxpr.eqns:
        name, inputs, own = equation.primitive.name, list(map(step_of, equation.invars)), equation.params
        if name in _CALLS:
            outputs = _inlined(own.get("jaxpr") or own["call_jaxpr"], inputs)
        elif name in _CHANGE_NOTHING or (name == "convert_element_type" and own["new_dtype"] == inputs[0].dtype):
            outputs = inputs
        else:
            outputs = [
                Step(name, v.aval.shape, v.aval.dtype, inputs, own, run=partial(_one_result, equation, index))
                for index, v in enumerate(equation.outvars)
            ]
        steps.update(zip(equation.outvars, outputs, strict=True))
    return list(map(step_of, jaxpr.outvars))


def traced(function: Callable[..., Any], *shapes: Shape) -> tuple[list[Step], list[Step]]:
    """The inputs and the outputs."""
    with jax.disable_jit():  # It unrolls loops of a known length.
        closed = jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes))
    inputs = [Step(INPUT, shape, np.dtype(np.float32)) for shape in shapes]
    return inputs, _inlined(closed, inputs)


def _quick_variance(x: Any, axis: Any) -> Any:
    """As Flax's normalisation layers take it."""
    return jnp.maximum(0.0, jnp.square(x).mean(axis) - jnp.square(x.mean(axis)))


class _Known(NamedTuple):
    function: Callable[..., Any]
    numbers: int = 0
    """How many arguments of one number follow the array."""
    has_axis: bool = False


_KNOWN = {
    "gelu": _Known(partial(jax.nn.gelu, approximate=False)),
    "tanh_gelu": _Known(jax.nn.gelu),
    "softplus": _Known(jax.nn.softplus),
    "leaky_relu": _Known(jax.nn.leaky_relu, numbers=1),
    "elu": _Known(jax.nn.elu, numbers=1),
    "softmax": _Known(jax.nn.softmax, has_axis=True),
    "log_softmax": _Known(jax.nn.log_softmax, has_axis=True),
    "variance": _Known(_quick_variance, has_axis=True),
}


@lru_cache(1024)
def _pattern(name: str, shape: Shape, axis: int | None) -> tuple[list[Step], Step]:
    """Traced by the same JAX as the user's function, so that no version's way to write it is assumed."""
    known = _KNOWN[name]
    function = partial(known.function, axis=axis) if known.has_axis else known.function
    inputs, (output,) = traced(function, shape, *[()] * known.numbers)
    return inputs, output


def _matches(pattern: Step, step: Step, found: dict[Step, Step]) -> bool:
    if (pattern.shape, pattern.dtype) != (step.shape, step.dtype):
        return False
    if pattern.name == INPUT:
        return found.setdefault(pattern, step) is step
    if (pattern.name, len(pattern.inputs)) != (step.name, len(step.inputs)) or pattern.parameters != step.parameters:
        return False
    if pattern.name == GIVEN:
        return isinstance(step.value, np.ndarray) and np.array_equal(pattern.value, step.value)
    return all(_matches(*pair, found) for pair in zip(pattern.inputs, step.inputs, strict=True))


def _nearby_shapes(step: Step, depth: int) -> set[Shape]:
    return {step.shape}.union(*(_nearby_shapes(x, depth - 1) for x in step.inputs if depth))


def _readings(step: Step) -> Iterator[Step]:
    for name, known in _KNOWN.items():
        if _pattern(name, (2, 2), 0 if known.has_axis else None)[1].name != step.name:
            continue
        for shape in _nearby_shapes(step, 4 * (name == "variance")):
            for axis in range(len(shape)) if known.has_axis else [None]:
                (inputs, output), found = _pattern(name, shape, axis), dict[Step, Step]()
                if _matches(output, step, found) and all(isinstance(found[x].value, np.ndarray) for x in inputs[1:]):
                    own = {"axis": axis} if known.has_axis else {}
                    yield Step(
                        name,
                        step.shape,
                        step.dtype,
                        [found[x] for x in inputs],
                        own,
                        run=partial(known.function, **own),
                    )


def in_order(outputs: list[Step]) -> dict[Step, Step]:
    """The steps that the outputs need, each after its inputs, and with the step that stands for it."""
    ordered, readings, waiting = dict[Step, Step](), dict[Step, Step](), list(outputs)
    while waiting:
        step = waiting[-1]
        if step not in readings:
            readings[step] = next(_readings(step), step)
            waiting += [x for x in reversed(readings[step].inputs) if x not in ordered]
        else:
            ordered.setdefault(waiting.pop(), readings[step])
    return ordered
