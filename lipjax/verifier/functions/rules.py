"""Each JAX primitive that computes, as operators of a graph."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from lipjax.errors import LipjaxError
from lipjax.verifier.functions.tracing import Step
from lipjax.verifier.functions.values import UNIT, Constant, Value, Variable, arranged, lifted, overlaid
from lipjax.verifier.geometry import Window
from lipjax.verifier.graph import Builder, Operator, Tensor
from lipjax.verifier.operators import activations, curves, pooling
from lipjax.verifier.operators.arithmetic import Scale, Sum, extreme, negated, scale, terms_behind
from lipjax.verifier.operators.convolution import Conv
from lipjax.verifier.operators.dense import Dense
from lipjax.verifier.operators.discrete import compared, is_zero, selected
from lipjax.verifier.operators.layers import variance
from lipjax.verifier.operators.moves import ZERO, Masked, broadcast, reshape, take
from lipjax.verifier.operators.products import MatrixProduct, multiply, reciprocal
from lipjax.verifier.operators.softmax import Softmax
from lipjax.verifier.operators.steps import Sign, Stairs
from lipjax.verifier.operators.windows import sources

Rule = Callable[[Builder, Step, list[Any]], Variable]
Operand = Tensor | Constant


def _elementwise(build: Callable[..., Tensor], *parameters: str) -> Rule:
    """`build` gets operands of one rank, in the layout of a variable among them."""

    def rule(builder: Builder, step: Step, inputs: list[Value]) -> Variable:
        whole = (x.axes for x in inputs if isinstance(x, Variable) and x.shape == step.shape)
        axes = next(whole, tuple(range(len(step.shape))))
        operands = (arranged(builder, x, axes) for x in inputs)
        tensor = build(builder, *operands, *(step.parameters[name] for name in parameters))
        return Variable(broadcast(builder, tensor, [1 if x == UNIT else step.shape[x] for x in axes]), step.shape, axes)

    return rule


def _of_one(operator: Operator) -> Rule:
    return _elementwise(lambda builder, x: builder.add(operator, x))


def _tensor_first(left: Operand, right: Operand) -> tuple[Any, Any]:
    return (left, right) if isinstance(left, Tensor) else (right, left)


def _shifted(builder: Builder, tensor: Tensor, offset: Constant, sign: int = 1) -> Tensor:
    if sign > 0 and offset.doubt is None and (biased := builder.with_bias(tensor, offset.value)):
        return biased
    fused, whole = terms_behind(builder, tensor.number), broadcast(builder, tensor, offset.shape)
    signs = np.full([1] * len(offset.shape), sign)
    return builder.add(Scale(fused), whole, weight=signs, bias=offset.value, bias_doubt=offset.doubt)


def _add(builder: Builder, *terms: Operand) -> Tensor:
    tensor, other = _tensor_first(*terms)
    return builder.add(Sum(), tensor, other) if isinstance(other, Tensor) else _shifted(builder, tensor, other)


def _subtract(builder: Builder, left: Operand, right: Operand) -> Tensor:
    if isinstance(right, Constant):
        return _add(builder, left, Constant(-right.value, right.doubt))
    return (
        builder.add(Sum(subtract=True), left, right) if isinstance(left, Tensor) else _shifted(builder, right, left, -1)
    )


def _multiply(builder: Builder, *factors: Operand) -> Tensor:
    tensor, other = _tensor_first(*factors)
    if isinstance(other, Tensor):
        return multiply(builder, tensor, other)
    return builder.add(Scale(), tensor, weight=other.value, weight_doubt=other.doubt)


def _divide(builder: Builder, top: Operand, bottom: Operand) -> Tensor:
    if isinstance(bottom, Constant) and bottom.doubt is None:
        return _multiply(builder, top, Constant(1 / bottom.value))
    return _multiply(builder, top, reciprocal(builder, lifted(builder, bottom)))


def _extreme(builder: Builder, first: Operand, second: Operand, side: int) -> Tensor:
    one, other = (
        np.asarray(x.value) if isinstance(x, Constant) and x.is_known else lifted(builder, x) for x in (first, second)
    )
    return extreme(builder, one, other, side)


def _clamp(builder: Builder, low: Operand, x: Operand, high: Operand) -> Tensor:
    return _extreme(builder, _extreme(builder, lifted(builder, x), low, 1), high, -1)


def _number(operand: Operand) -> float:
    if not isinstance(operand, Constant) or not operand.is_known or np.ptp(operand.value):
        raise LipjaxError("its second argument must be one number that is known while it is traced")
    return float(operand.value.ravel()[0])


def _power(builder: Builder, base: Operand, exponent: Operand) -> Tensor:
    if isinstance(exponent, Constant) and exponent.is_known and not np.ptp(exponent.value):
        return curves.power(builder, lifted(builder, base), _number(exponent))
    logarithm = builder.add(activations.Log(), lifted(builder, base))
    return builder.add(curves.Exp(), _multiply(builder, logarithm, exponent))


def _round(builder: Builder, tensor: Tensor, method: lax.RoundingMethod) -> Tensor:
    if method != lax.RoundingMethod.TO_NEAREST_EVEN:
        raise LipjaxError("only rounding to the nearest even number is supported")
    return builder.add(Stairs("Round"), tensor)


def _leaky(builder: Builder, tensor: Tensor, slope: Operand) -> Tensor:
    if not _number(slope) < 1:
        raise LipjaxError("its slope must be below 1")
    return builder.add(curves.Leaky(_number(slope)), tensor)


def _plus(builder: Builder, tensor: Tensor, offset: float, sign: float = 1) -> Tensor:
    return scale(builder, tensor, np.array(sign), np.array(offset))


def _select(builder: Builder, is_second: Operand, *cases: Operand) -> Tensor:
    if len(cases) != 2:
        raise LipjaxError("it must choose between two arrays")
    if isinstance(is_second, Tensor):
        return selected(builder, is_second, *(lifted(builder, x) for x in cases[::-1]))
    shape = np.broadcast_shapes(is_second.shape, *(x.shape for x in cases))
    chosen = list(zip(cases, (is_second.value == 0, is_second.value != 0), strict=True))
    parts = [builder.add(Masked(shape), x, weight=1.0 * kept) for x, kept in chosen if isinstance(x, Tensor)]
    fixed = (x.map(lambda part, kept=kept: jnp.where(kept, part, 0)) for x, kept in chosen if isinstance(x, Constant))
    return overlaid(builder, parts, next(fixed, None), shape)


def _comparison(relation: str) -> Rule:
    return _elementwise(lambda builder, *sides: compared(builder, relation, *(lifted(builder, x) for x in sides)))


def _differ(builder: Builder, *sides: Operand) -> Tensor:
    return is_zero(builder, compared(builder, "Equal", *(lifted(builder, x) for x in sides)))


def _logic(least: float) -> Rule:
    def build(builder: Builder, *truths: Operand) -> Tensor:
        total = builder.add(Sum(), *(lifted(builder, x) for x in truths))
        return compared(builder, "Greater", total, lifted(builder, Constant(np.array(least))))

    return _elementwise(build)


def _along(value: Variable, axes: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """A layout that has these axes, and their places in it."""
    layout = value.axes + tuple(int(axis) for axis in axes if axis not in value.axes)
    return layout, tuple(sorted(layout.index(axis) for axis in axes))


def _reduction(reduced: Callable[..., Tensor]) -> Rule:
    def rule(builder: Builder, step: Step, inputs: list[Variable]) -> Variable:
        axes = step.parameters["axes"] if "axes" in step.parameters else [step.parameters["axis"]]
        layout, places = _along(inputs[0], axes)
        kept = {old: new for new, old in enumerate(x for x in range(len(inputs[0].shape)) if x not in axes)}
        tensor = reduced(builder, arranged(builder, inputs[0], layout), places)
        return Variable(tensor, step.shape, tuple(kept.get(axis, UNIT) for axis in layout))

    return rule


def _softmax(builder: Builder, step: Step, inputs: list[Variable]) -> Variable:
    layout, (place,) = _along(inputs[0], [step.parameters["axis"]])
    operator = Softmax(place, is_log=step.name == "log_softmax")
    return Variable(builder.add(operator, arranged(builder, inputs[0], layout)), step.shape, layout)


def _cumulative_sum(builder: Builder, step: Step, inputs: list[Variable]) -> Variable:
    axis = step.parameters["axis"]
    layout, ones = (*(x for x in inputs[0].axes if x != axis), axis), np.tri(step.shape[axis])
    tensor = builder.add(
        Dense(), arranged(builder, inputs[0], layout), weight=ones.T if step.parameters["reverse"] else ones
    )
    return Variable(tensor, step.shape, layout)


def _dot(builder: Builder, step: Step, inputs: list[Value]) -> Variable:
    if isinstance(step.parameters["precision"], lax.DotAlgorithm | lax.DotAlgorithmPreset):
        raise LipjaxError("a product by a named algorithm is not supported")
    summed, shared = step.parameters["dimension_numbers"]
    free = [[a for a in range(len(x.shape)) if a not in (*summed[i], *shared[i])] for i, x in enumerate(inputs)]
    size, n_shared = math.prod(inputs[0].shape[axis] for axis in summed[0]), len(shared[0])
    places = list(range(n_shared, n_shared + len(free[0]))), list(range(n_shared + len(free[0]), len(step.shape)))
    own, other = (0, 1) if isinstance(inputs[0], Variable) else (1, 0)
    rows = arranged(builder, inputs[own], (*shared[own], *free[own], *summed[own]))
    columns = arranged(builder, inputs[other], (*shared[other], *free[other], *summed[other]))
    if isinstance(columns, Constant) and not n_shared:
        weight, doubt = columns.map(lambda part: part.reshape(-1, size))
        product = builder.add(Dense(), reshape(builder, rows, (-1, size)), weight=weight, weight_doubt=doubt)
    else:
        batch = rows.shape[:n_shared]
        columns = lifted(builder, arranged(builder, inputs[other], (*shared[other], *summed[other], *free[other])))
        factors = reshape(builder, rows, (*batch, -1, size)), reshape(builder, columns, (*batch, size, -1))
        product = builder.add(MatrixProduct(), *factors)
    axes = (*range(n_shared), *places[own], *places[other])
    axes = (UNIT, *axes) if len(axes) < 2 else axes
    return Variable(reshape(builder, product, [1 if x == UNIT else step.shape[x] for x in axes]), step.shape, axes)


def _window(kernel: Any, stride: Any, dilation: Any, padding: Any) -> Window:
    return Window(*(tuple(map(int, part)) for part in (kernel, stride, dilation, *zip(*padding, strict=True))))


def _convolution(builder: Builder, step: Step, inputs: list[Value]) -> Variable:
    own, layouts = step.parameters, step.parameters["dimension_numbers"]
    if not isinstance(inputs[1], Constant) or own["batch_group_count"] != 1 or not own["padding"]:
        raise LipjaxError("its kernel must have a spatial axis and not depend on the input, and its batch be one group")
    tensor, kernel = arranged(builder, inputs[0], layouts.lhs_spec), arranged(builder, inputs[1], layouts.rhs_spec)
    for axis, (spacing, ends) in enumerate(zip(own["lhs_dilation"], own["padding"], strict=True), 2):
        last = (tensor.shape[axis] - 1) * spacing
        places = np.arange(-ends[0], last + ends[1] + 1) if min(ends) < 0 else np.arange(last + 1)
        is_zero = (places % spacing != 0) | (places < 0) | (places > last)
        tensor = take(builder, tensor, axis, np.where(is_zero, ZERO, places // spacing))
    padding = [(0, 0) if min(ends) < 0 else ends for ends in own["padding"]]
    window = _window(kernel.shape[2:], own["window_strides"], own["rhs_dilation"], padding)
    operator = Conv(window, own["feature_group_count"])
    return Variable(
        builder.add(operator, tensor, weight=kernel.value, weight_doubt=kernel.doubt), step.shape, layouts.out_spec
    )


def _pool(builder: Builder, step: Step, inputs: list[Variable]) -> Variable:
    own = step.parameters
    settings = list(
        zip(*(own[x] for x in ("window_dimensions", "window_strides", "window_dilation", "padding")), strict=True)
    )
    if set(own["base_dilation"]) != {1} or np.min(own["padding"]) < 0:
        raise LipjaxError("a dilated input or negative padding is not supported")
    plain = (1, 1, 1, (0, 0))
    axes, _ = _along(inputs[0], [axis for axis, setting in enumerate(settings) if setting != plain])
    sliding = [axis for axis in axes if axis != UNIT and settings[axis] != plain]
    if len(axes) < 3 or set(sliding) & set(axes[:2]):
        others = [UNIT, UNIT, *(axis for axis in axes if axis != UNIT and axis not in sliding)]
        axes = (*others[-2:], *others[2:-2], *(sliding or [UNIT]))
    window = _window(*zip(*(plain if axis == UNIT else settings[axis] for axis in axes[2:]), strict=True))
    tensor = arranged(builder, inputs[0], axes)
    if step.name == "reduce_window_sum":
        total = scale(builder, builder.add(pooling.AveragePool(window), tensor), np.array(window.taps))
        return Variable(total, step.shape, axes)
    if (sources(window, tensor.shape[2:]) < 0).all(axis=0).any():
        raise LipjaxError("one of its windows lies wholly in the padding")
    return Variable(builder.add(pooling.MaxPool(window), tensor), step.shape, axes)


_OF_ONE = {
    **{"exp": curves.Exp(), "log": activations.Log(), "tanh": activations.Tanh(), "logistic": activations.Sigmoid()},
    **{"sqrt": activations.Sqrt(), "rsqrt": curves.Power(-0.5), "square": activations.Square(), "erf": curves.Erf()},
    **{"sin": curves.Sin(), "cos": curves.Cos(), "abs": curves.Leaky(-1.0), "softplus": curves.Softplus()},
    **{"gelu": curves.Gelu(), "tanh_gelu": curves.TanhGelu()},
    **{"sign": Sign(), "floor": Stairs("Floor"), "ceil": Stairs("Ceil")},
}
RULES: dict[str, Rule] = {
    **{name: _of_one(operator) for name, operator in _OF_ONE.items()},
    "add": _elementwise(_add),
    "add_any": _elementwise(_add),
    "sub": _elementwise(_subtract),
    "mul": _elementwise(_multiply),
    "div": _elementwise(_divide),
    "neg": _elementwise(negated),
    "max": _elementwise(partial(_extreme, side=1)),
    "min": _elementwise(partial(_extreme, side=-1)),
    "clamp": _elementwise(_clamp),
    "integer_pow": _elementwise(curves.power, "y"),
    "pow": _elementwise(_power),
    "log1p": _elementwise(lambda builder, x: builder.add(activations.Log(), _plus(builder, x, 1))),
    "expm1": _elementwise(lambda builder, x: _plus(builder, builder.add(curves.Exp(), x), -1)),
    "erfc": _elementwise(lambda builder, x: _plus(builder, builder.add(curves.Erf(), x), 1, -1)),
    "round": _elementwise(_round, "rounding_method"),
    "leaky_relu": _elementwise(_leaky),
    "elu": _elementwise(lambda builder, x, alpha: builder.add(curves.Elu(_number(alpha)), x)),
    "select_n": _elementwise(_select),
    **{"eq": _comparison("Equal"), "lt": _comparison("Less"), "le": _comparison("LessOrEqual")},
    **{"gt": _comparison("Greater"), "ge": _comparison("GreaterOrEqual"), "and": _logic(1.5), "or": _logic(0.5)},
    "ne": _elementwise(_differ),
    "not": _elementwise(is_zero),
    "convert_element_type": lambda builder, step, inputs: inputs[0],  # Of truths, which are held as floats.
    "reduce_sum": _reduction(pooling.sum_over),
    "reduce_max": _reduction(pooling.largest_over),
    "reduce_min": _reduction(pooling.least_over),
    "variance": _reduction(variance),
    "softmax": _softmax,
    "log_softmax": _softmax,
    "cumsum": _cumulative_sum,
    "dot_general": _dot,
    "conv_general_dilated": _convolution,
    "reduce_window_sum": _pool,
    "reduce_window_max": _pool,
}
