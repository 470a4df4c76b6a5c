"""`from_function`: the graph of a JAX function or a Flax module."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import ArrayLike

from lipjax.errors import LipjaxError
from lipjax.lipschitz import round_up
from lipjax.verifier.bounds.intervals import interval_bounds
from lipjax.verifier.functions.rules import RULES
from lipjax.verifier.functions.tracing import GIVEN, INPUT, Step, in_order, traced
from lipjax.verifier.functions.values import MOVES, UNIT, Constant, Value, Variable, arranged, lifted, moved
from lipjax.verifier.graph import Builder, Graph
from lipjax.verifier.operators.moves import reshape
from lipjax.verifier.operators.shaping import concatenated

# Every run gives the same result for these.
_EXACT = {"iota", "convert_element_type", "select_n", "neg", "abs", "max", "min", "reduce_max", "reduce_min", "clamp"}
_EXACT |= {"sign", "floor", "ceil", "round", "scatter"}
_OF_TRUTHS = {"eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not", "select_n", "max", "min"} | MOVES


def _is_exact(step: Step) -> bool:
    return step.name in _EXACT | MOVES or not jnp.issubdtype(step.dtype, jnp.inexact)


def _has_rule(step: Step) -> bool:
    if step.dtype == np.float32:
        return step.name in RULES.keys() | MOVES
    return step.dtype == np.bool_ and step.name in _OF_TRUTHS


def _require_known(steps: dict[Step, Step]) -> None:
    variable, unknown = set[Step](), set[str]()
    for key, step in steps.items():
        if step.name == INPUT or variable.intersection(step.inputs):
            variable.add(key)
        if step.name.startswith("random_"):
            raise LipjaxError("the function draws random numbers; call eval() on a Flax module first")
        is_computed = step.name not in (INPUT, GIVEN) and (key in variable or not _is_exact(step))
        if is_computed and not _has_rule(step):
            unknown.add(f"{step.name} in {step.dtype}" if step.name in RULES.keys() | MOVES else step.name)
    if unknown:
        raise LipjaxError(f"these primitives are not supported: {', '.join(sorted(unknown))}")


def _built(builder: Builder, step: Step, inputs: list[Any]) -> Variable:
    if not _has_rule(step):
        raise LipjaxError("it is not supported on weights that the function computes in floats")
    return (moved if step.name in MOVES else RULES[step.name])(builder, step, inputs)


def _as_variables(builder: Builder, inputs: list[Any]) -> list[Value]:
    """The first input that has a doubt, or else the first of all."""
    first = next((index for index, x in enumerate(inputs) if x.doubt is not None), 0)
    return [Variable.plain(lifted(builder, x)) if index == first else x for index, x in enumerate(inputs)]


def _folded(builder: Builder, step: Step, inputs: list[Constant]) -> Value:
    """Runs round arithmetic on weights differently, so its doubt comes from its interval in a graph of its own."""
    is_sure = all(x.doubt is None for x in inputs)
    value = step.run(*(x.value for x in inputs))
    if is_sure and _is_exact(step):
        return Constant(value)
    own = Builder((1, 1))
    graph = own.finish(arranged(own, _built(own, step, _as_variables(own, inputs))))
    bounds = interval_bounds(jax.lax.stop_gradient(graph), *np.zeros((2, 1, 1), np.float32))
    if not isinstance(bounds[0], jax.core.Tracer) and jnp.array_equal(*bounds):
        return Constant(value)
    if step.dtype != np.float32:
        return _built(builder, step, _as_variables(builder, inputs))
    lower, upper = (side.reshape(step.shape) - jax.lax.stop_gradient(value) for side in bounds)
    return Constant(value, round_up(jnp.maximum(-lower, upper), 1))


def from_function(function: Callable[[Any], Any], example: ArrayLike) -> Graph:
    """Trace a JAX function or a Flax module into a graph, for the bounds and for `lipjax.verify`.

    The arrays that the function closes over become the graph's weights. They may be traced, so this call and the
    bounds of its graph work under `jit`, `vmap` and `grad`. Loops of a known length are unrolled.

    Args:
        function: From one float32 array to an array, or to a pytree of them, which are then laid end to end.
        example: One input, with no batch axis. Only its shape is used.

    Returns:
        The graph. Its input has the shape (1, *example.shape).

    Raises:
        LipjaxError: If the function uses primitives that have no bounds. The message lists them all.

    Examples:
        >>> from lipjax.verifier import crown_bounds
        >>> graph = from_function(lambda x: jax.nn.relu(x) + jax.nn.relu(-x), jnp.zeros(1))
        >>> low, high = crown_bounds(graph, jnp.array([[-1.0]]), jnp.array([[2.0]]))
        >>> f"{low[0, 0]:z.2f} <= |x| <= {high[0, 0]:.2f}"
        '0.00 <= |x| <= 2.00'
    """
    shape = np.shape(example)
    # A module may count its calls, which it cannot do from inside a trace.
    _, outputs = traced(lambda x: (nnx.clone(function) if isinstance(function, nnx.Module) else function)(x), shape)
    steps, builder, values = in_order(outputs), Builder((1, *shape)), dict[Step, Any]()
    _require_known(steps)
    source = Variable(builder.last, shape, (UNIT, *range(len(shape))))
    for key, step in steps.items():
        inputs = [values[x] for x in step.inputs]
        try:
            with jax.ensure_compile_time_eval():
                if step.name in (INPUT, GIVEN):
                    values[key] = source if step.name == INPUT else Constant(step.value)
                else:
                    values[key] = (_built if any(isinstance(x, Variable) for x in inputs) else _folded)(
                        builder, step, inputs
                    )
        except LipjaxError as error:
            raise LipjaxError(f"{step.name}: {error}") from error
    if not any(isinstance(values[x], Variable) for x in outputs):
        raise LipjaxError("the function's output does not depend on its input")
    flat = [reshape(builder, lifted(builder, arranged(builder, values[x])), (1, -1)) for x in outputs]
    return builder.finish(concatenated(builder, flat, 1))
