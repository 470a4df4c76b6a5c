"""Run a traced JAX program with NumPy, which needs no compilation.

A primitive without an entry here runs through JAX, which is slower but gives the same result.
"""

import math
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np
from jax.extend.core import Literal

from lipjax.runtime.deadline import time_check
from lipjax.runtime.primitives import HOST_FORMS, expand_linear_map, linear_map_p

Step = Callable[..., Any]


def _dot(left: Any, right: Any, dimension_numbers: Any, **_: Any) -> Any:
    summed, shared = dimension_numbers
    if summed == ((0,), (0,)) and left.ndim == right.ndim == 2 and not shared[0]:
        return (right.T @ left).T  # The transpose of a product, which JAX will transpose again.
    free = [[a for a in range(x.ndim) if a not in (*summed[i], *shared[i])] for i, x in enumerate((left, right))]
    batch, size = [left.shape[a] for a in shared[0]], math.prod(left.shape[a] for a in summed[0])
    rows = left.transpose(*shared[0], *free[0], *summed[0]).reshape(*batch, -1, size)
    columns = right.transpose(*shared[1], *summed[1], *free[1]).reshape(*batch, size, -1)
    return (rows @ columns).reshape([*batch, *(left.shape[a] for a in free[0]), *(right.shape[a] for a in free[1])])


def _broadcast(x: Any, shape: Any, broadcast_dimensions: Any, **_: Any) -> Any:
    lengths = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = x.reshape([lengths.get(axis, 1) for axis in range(len(shape))])
    return x if x.shape == shape else np.broadcast_to(x, shape)


def _pad(x: Any, value: Any, padding_config: Any) -> Any:
    if any(min(before, after) < 0 or between for before, after, between in padding_config):
        return NotImplemented
    padded = np.full([before + n + after for n, (before, after, _) in zip(x.shape, padding_config, strict=True)], value)
    padded[tuple(slice(before, before + n) for n, (before, _, _) in zip(x.shape, padding_config, strict=True))] = x
    return padded


def _gather(x: Any, indices: Any, dimension_numbers: Any, slice_sizes: Any, mode: Any, **_: Any) -> Any:
    """Only whole rows, as `look_up` asks for them."""
    rank = indices.ndim - 1
    whole_rows = (tuple(range(rank, rank + x.ndim - 1)), (0,), (0,), (), ())
    if tuple(dimension_numbers) != whole_rows or slice_sizes[1:] != x.shape[1:] or mode.name != "PROMISE_IN_BOUNDS":
        return NotImplemented
    return x.take(indices[..., 0], axis=0, mode="clip")


def _slice(x: Any, start_indices: Any, limit_indices: Any, strides: Any) -> Any:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _updated(x: Any, part: Any, *starts: Any) -> Any:
    starts, x = np.clip(starts, 0, np.subtract(x.shape, part.shape)), x.copy()
    x[tuple(map(slice, starts, np.add(starts, part.shape)))] = part
    return x


def _reduction(function: Step) -> Step:
    return lambda x, axes, **_: function(x, axis=tuple(axes)).astype(x.dtype, copy=False)


_ELEMENTWISE: dict[str, Step] = {
    **{name: getattr(np, name) for name in ("abs", "add", "exp", "log", "log1p", "sign", "sqrt", "square", "tanh")},
    **{name: getattr(np, name) for name in ("sin", "cos", "floor", "ceil", "expm1")},
    **{"acos": np.arccos, "shift_left": np.left_shift, "shift_right_arithmetic": np.right_shift},
    "erf": lambda x: import_module("scipy.special").erf(x),
    **{"add_any": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative, "rem": np.fmod},
    **{"max": np.maximum, "min": np.minimum, "and": np.bitwise_and, "or": np.bitwise_or, "not": np.invert},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater},
    **{"ge": np.greater_equal, "is_finite": np.isfinite, "stop_gradient": np.asarray, "copy": np.asarray},
    "div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "pow": lambda x, y: np.power(x, y, dtype=x.dtype),  # An integer exponent would give float64.
    "select_n": lambda which, *cases: np.where(which, cases[1], cases[0]) if len(cases) == 2 else NotImplemented,
}
_WITH_PARAMETERS: dict[str, Step] = {
    "bitcast_convert_type": lambda x, new_dtype: (
        np.asarray(x).view(new_dtype) if x.itemsize == new_dtype.itemsize else NotImplemented
    ),
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "convert_element_type": lambda x, new_dtype, **_: x.astype(new_dtype, copy=False),
    "cumsum": lambda x, axis, reverse: NotImplemented if reverse else np.cumsum(x, axis, x.dtype),
    "dot_general": _dot,
    "dynamic_update_slice": _updated,
    "gather": _gather,
    "integer_pow": lambda x, y: x**y,
    "iota": lambda dtype, shape, dimension, **_: np.broadcast_to(np.indices(shape, dtype, True)[dimension], shape),
    "pad": _pad,
    "reduce_and": _reduction(np.all),
    "reduce_max": _reduction(np.max),
    "reduce_min": _reduction(np.min),
    "reduce_or": _reduction(np.any),
    "reduce_sum": _reduction(np.sum),
    "reshape": lambda x, new_sizes, dimensions, **_: (x.transpose(dimensions) if dimensions else x).reshape(new_sizes),
    "round": lambda x, rounding_method: np.rint(x) if rounding_method == 1 else NotImplemented,
    "slice": _slice,
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes[:-1], dtype=int), axis),
    "squeeze": lambda x, dimensions: x.squeeze(tuple(dimensions)),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "transpose": lambda x, permutation: x.transpose(permutation),
}


class _Loop:
    def __init__(self, cond_jaxpr: Any, cond_nconsts: int, body_jaxpr: Any, body_nconsts: int) -> None:
        self._goes_on, self._body = Program(cond_jaxpr), Program(body_jaxpr)
        self._first, self._last, self.length = cond_nconsts, cond_nconsts + body_nconsts, len(self._body)

    def __call__(self, *values: Any) -> Sequence[Any]:
        state: Sequence[Any] = values[self._last :]
        while self._goes_on(*values[: self._first], *state)[0]:
            state = self._body(*values[self._first : self._last], *state)
        return state


def _on_host(function: Any, transpose: Any, options: Any) -> Step | None:
    return HOST_FORMS[function](*options) if function in HOST_FORMS else None


def _step(primitive: Any, parameters: dict[str, Any]) -> Step:
    name = primitive.name
    if name == "while":
        return _Loop(**parameters)
    if primitive is linear_map_p and (step := _on_host(**parameters)):
        return step
    if name in _ELEMENTWISE:
        return _ELEMENTWISE[name]
    if name in _WITH_PARAMETERS:
        return lambda *values: _WITH_PARAMETERS[name](*values, **parameters)
    return lambda *_: NotImplemented


class Program:
    """A jaxpr with its calls inlined, its small constants folded, and its repeated and dead equations dropped.

    Values are freed after their last use.
    """

    def __init__(self, jaxpr: Any) -> None:
        self._slots: list[Any] = [None] * len(jaxpr.in_avals)
        self._seen: dict[Any, list[int]] = {}
        equations: list[tuple[Any, list[int], list[int]]] = []
        self._outputs = self._inline(jaxpr, list(range(len(self._slots))), equations)
        live, self._steps = set(self._outputs), []
        for equation, inputs, outputs in reversed(equations):
            if live.intersection(outputs):
                step = _step(equation.primitive, equation.params)
                self._steps.append((step, equation, inputs, outputs, set(inputs) - live))
                live.update(inputs)
        self._steps.reverse()
        self._seen.clear()

    def __len__(self) -> int:
        """Its steps, with those in its loops."""
        return sum(getattr(step, "length", 1) for step, *_ in self._steps)

    def _new_slot(self, value: Any = None) -> int:
        """Equal numbers share one, so that the equations that read them are seen to be equal."""
        key = (value.dtype, value.tobytes()) if value is not None and not value.ndim else len(self._slots)
        if key not in self._seen:
            self._seen[key] = [len(self._slots)]
            self._slots.append(value)
        return self._seen[key][0]

    def _outputs_of(self, equation: Any, inputs: list[int], equations: list[Any]) -> list[int]:
        primitive, values = equation.primitive, [self._slots[index] for index in inputs]
        if all(x is not None and not x.ndim for x in values) and not primitive.multiple_results:
            with np.errstate(all="ignore"):
                result = NotImplemented if equation.outvars[0].aval.ndim else _step(primitive, equation.params)(*values)
            if result is not NotImplemented:
                return [self._new_slot(np.asarray(result))]
        key = (primitive, *inputs, *equation.params.values())
        if key not in self._seen:
            self._seen[key] = [self._new_slot() for _ in equation.outvars]
            equations.append((equation, inputs, self._seen[key]))
        return self._seen[key]

    def _inline(self, closed: Any, arguments: list[int], equations: list[Any]) -> list[int]:
        jaxpr = closed.jaxpr
        slots = dict(zip(jaxpr.invars, arguments, strict=True))

        def constant(value: Any, aval: Any) -> int:
            return self._new_slot(np.asarray(value, aval.dtype))

        slots |= {v: constant(c, v.aval) for v, c in zip(jaxpr.constvars, closed.consts, strict=True)}

        def slot_of(atom: Any) -> int:
            return constant(atom.val, atom.aval) if isinstance(atom, Literal) else slots[atom]

        for equation in jaxpr.eqns:
            name, inputs = equation.primitive.name, [slot_of(atom) for atom in equation.invars]
            if name == "jit" and equation.params["name"] == "unfused":
                outputs = inputs  # NumPy stores everything.
            elif equation.primitive is linear_map_p and not _on_host(**equation.params):
                expanded = expand_linear_map.trace(equation.invars[0].aval, **equation.params)
                outputs = self._inline(expanded.jaxpr, inputs, equations)
            elif name in ("jit", "custom_jvp_call", "custom_vjp_call"):
                outputs = self._inline(equation.params["jaxpr" if name == "jit" else "call_jaxpr"], inputs, equations)
            else:
                outputs = self._outputs_of(equation, inputs, equations)
            slots.update(zip(equation.outvars, outputs, strict=True))
        return [slot_of(atom) for atom in jaxpr.outvars]

    def __call__(self, *arguments: Any) -> list[Any]:
        slots, check_time = [*arguments, *self._slots[len(arguments) :]], time_check()
        for step, equation, inputs, outputs, finished in self._steps:
            check_time()
            values = [slots[index] for index in inputs]
            result = step(*values)
            if result is NotImplemented:
                result = equation.primitive.bind(*values, **equation.params)
                result = list(map(np.asarray, result)) if equation.primitive.multiple_results else np.asarray(result)
            for index, value in zip(outputs, result if equation.primitive.multiple_results else [result], strict=True):
                slots[index] = value
            for index in finished:
                slots[index] = None
        return [slots[index] for index in self._outputs]
