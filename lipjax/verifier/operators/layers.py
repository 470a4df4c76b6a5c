"""Layers that are built from other operators: normalisation, attention and recurrent cells."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from lipjax.errors import LipjaxError
from lipjax.lipschitz.rounding import EPSILON
from lipjax.verifier.geometry import Shape
from lipjax.verifier.graph import Builder, Tensor
from lipjax.verifier.operators.activations import Sigmoid, Square, Tanh
from lipjax.verifier.operators.arithmetic import Scale, Sum, add, allowing, masked, scale, times
from lipjax.verifier.operators.curves import Power, Softplus
from lipjax.verifier.operators.dense import Dense, matrix_product
from lipjax.verifier.operators.moves import reshape, swap_last_axes, take, transposed
from lipjax.verifier.operators.pooling import mean_over, sum_over
from lipjax.verifier.operators.products import multiply
from lipjax.verifier.operators.reading import Call, Reader
from lipjax.verifier.operators.shaping import concatenated
from lipjax.verifier.operators.softmax import Softmax

_MOST_STEPS = 256


def _read_softmax(call: Call, is_log: bool) -> Tensor:
    builder, tensor, is_old = call.builder, call.tensor(), call.opset < 13
    axis = normalize_axis_index(call.attribute("axis", 1 if is_old else -1), len(tensor.shape))
    # Before opset 13 it runs over all the axes from this one on.
    rows = reshape(builder, tensor, (*tensor.shape[:axis], -1)) if is_old else tensor
    return reshape(builder, builder.add(Softmax(axis, is_log), rows), tensor.shape)


def _centred(builder: Builder, tensor: Tensor, axes: Shape) -> tuple[Tensor, Tensor]:
    """The values less their mean, and their variance.

    A run may take that as the mean square less the squared mean, and then loses a share of both.
    """
    count = math.prod(tensor.shape[axis] for axis in axes)
    mean = mean_over(builder, allowing(builder, tensor, count), axes)
    centred = builder.add(Sum(subtract=True), tensor, mean)
    # Both squares are scaled up, so that one of them overflows where a run's sum of squares does.
    large = builder.add(Square(), scale(builder, mean, np.array(2 * math.sqrt(count))))
    doubt = np.full([1] * len(mean.shape), (1 + 4 / count) * EPSILON)
    lost = builder.add(Scale(), large, weight=0 * doubt, weight_doubt=doubt)
    return centred, builder.add(Sum(), _mean_square(builder, centred, axes), lost)


def _mean_square(builder: Builder, tensor: Tensor, axes: Shape) -> Tensor:
    count = math.prod(tensor.shape[axis] for axis in axes)
    large = scale(builder, sum_over(builder, builder.add(Square(), tensor), axes), np.array(4.0))
    return scale(builder, large, np.array(0.25 / count), fused=4 * count)


def variance(builder: Builder, tensor: Tensor, axes: Shape) -> Tensor:
    return _centred(builder, tensor, axes)[1]


def _read_layer_norm(call: Call, centres: bool) -> Tensor:
    call.require("stash_type", 1)
    builder, tensor = call.builder, call.tensor()
    axis = normalize_axis_index(call.attribute("axis", -1), len(tensor.shape))
    axes = tuple(range(axis, len(tensor.shape)))
    tensor, spread = _centred(builder, tensor, axes) if centres else (tensor, _mean_square(builder, tensor, axes))
    spread = add(builder, spread, np.array(call.attribute("epsilon", 1e-5)))
    plain = multiply(builder, tensor, builder.add(Power(-0.5), spread))
    return scale(builder, plain, call.constant(1).astype(float), call.constant(2, None))


def _heads(call: Call, position: int, name: str) -> Tensor:
    """As [batch, heads, places, size]."""
    tensor, count = call.lifted(call.inputs[position]), call.attributes.get(name, 1)
    call.attribute(name, None)
    if len(tensor.shape) == 4:
        return tensor
    return transposed(call.builder, reshape(call.builder, tensor, (*tensor.shape[:2], count, -1)), (0, 2, 1, 3))


def _read_attention(call: Call) -> Tensor:
    if any(value is not None for value in call.inputs[4:]):
        raise LipjaxError("a cache of earlier keys is not supported")
    builder, mask = call.builder, call.constant(3, None)
    query, *rest = _heads(call, 0, "q_num_heads"), _heads(call, 1, "kv_num_heads"), _heads(call, 2, "kv_num_heads")
    key, value = (take(builder, x, 1, np.repeat(np.arange(x.shape[1]), query.shape[1] // x.shape[1])) for x in rest)
    call.require("softcap", 0.0)
    # A run may scale the factors before it multiplies them.
    scores = matrix_product(builder, allowing(builder, query, 16), swap_last_axes(builder, key))
    scores = scale(builder, scores, np.array(call.attribute("scale", query.shape[-1] ** -0.5)))
    is_seen = (np.tri(scores.shape[-2], scores.shape[-1]) > 0) | (not call.require("is_causal", 0, 1))
    if mask is not None:
        if mask.shape[-1] != scores.shape[-1]:
            raise LipjaxError("its mask must have a column for each key")
        is_seen = is_seen & (mask if mask.dtype == bool else mask > -1e30)
        scores = scores if mask.dtype == bool else add(builder, scores, np.where(mask > -1e30, mask, 0))
        # Such a mask hides a score only if that is far smaller, and any other overflows here.
        scores = scale(builder, scale(builder, scores, np.array(2.0**32)), np.array(2.0**-32))
    if not is_seen.any(axis=-1).all():
        raise LipjaxError("runtimes disagree on a row that is wholly masked")
    scores = scores if is_seen.all() else masked(builder, scores, is_seen, np.array(-(2.0**127)))
    # A fused kernel divides by the sum only at the end.
    chances = allowing(builder, builder.add(Softmax(3), scores), 4 * scores.shape[-1])
    output = matrix_product(builder, chances, value)
    if len(call.lifted(call.inputs[0]).shape) == 4:
        return output
    return reshape(builder, transposed(builder, output, (0, 2, 1, 3)), (output.shape[0], output.shape[2], -1))


class _Cell:
    """One direction of a recurrent layer. States are [batch, size], and None stands for zeros."""

    def __init__(self, call: Call, direction: int, steps: Tensor) -> None:
        self.builder, self._again = call.builder, call.constant(2)[direction]
        weight, self.size = call.constant(1)[direction], self._again.shape[1]
        biases = call.constant(3, np.zeros((direction + 1, 2 * len(weight))))[direction].reshape(2, 1, -1)
        self._fed, self._bias = self.builder.add(Dense(), steps, weight=weight, bias=biases[:1]), biases[1]
        # A run may add the terms of both products and both biases in any order.
        self._terms = weight.shape[1] + self.size + 4

    def _places(self, gate: int) -> range:
        return range(gate * self.size, (gate + 1) * self.size)

    def fed(self, step: int, gate: int) -> Tensor:
        own = take(self.builder, take(self.builder, self._fed, 0, [step]), 2, self._places(gate))
        return reshape(self.builder, own, own.shape[1:])

    def recalled(self, state: Tensor | None, gate: int) -> Any:
        weight, bias = self._again[self._places(gate)], self._bias[:, self._places(gate)]
        return bias if state is None else self.builder.add(Dense(self._terms), state, weight=weight, bias=bias)

    def gate(self, function: Any, step: int, gate: int, recalled: Any) -> Tensor:
        return self.builder.add(function, add(self.builder, self.fed(step, gate), recalled, self._terms))


def _lstm_step(cell: _Cell, step: int, state: list[Any]) -> list[Tensor]:
    builder, (hidden, memory) = cell.builder, state
    functions = Sigmoid(), Sigmoid(), Sigmoid(), Tanh()
    entry, out, forget, new = (
        cell.gate(f, step, gate, cell.recalled(hidden, gate)) for gate, f in enumerate(functions)
    )
    written = multiply(builder, entry, new)
    memory = written if memory is None else add(builder, multiply(builder, forget, memory), written)
    return [multiply(builder, out, builder.add(Tanh(), memory)), memory]


def _gru_step(cell: _Cell, step: int, state: list[Any], resets_last: bool) -> list[Tensor]:
    builder, (hidden,) = cell.builder, state
    update, reset = (cell.gate(Sigmoid(), step, gate, cell.recalled(hidden, gate)) for gate in (0, 1))
    if resets_last:
        recalled = times(builder, reset, cell.recalled(hidden, 2))
    else:
        recalled = cell.recalled(hidden and multiply(builder, reset, hidden), 2)
    new = cell.gate(Tanh(), step, 2, recalled)
    change = scale(builder, new, -np.ones(())) if hidden is None else builder.add(Sum(subtract=True), hidden, new)
    return [builder.add(Sum(fused=8), new, multiply(builder, update, change))]


def _read_recurrent(call: Call, advance: Callable[..., list[Tensor]], usual: list[bytes]) -> list[Tensor]:
    builder, n_states, is_batch_first = call.builder, len(usual) - 1, call.require("layout", 0, 1)
    way = call.require("direction", "forward", "reverse", "bidirectional")
    directions = {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}[way]
    call.require("activations", usual * len(directions))
    call.attribute("hidden_size", None)
    steps = transposed(builder, call.tensor(), (1, 0, 2)) if is_batch_first else call.tensor()
    count = steps.shape[0]
    if count > _MOST_STEPS or np.any(call.constant(4, count) != count) or np.any(call.constant(7, 0)):
        raise LipjaxError(f"peepholes, sequences of unequal length and more than {_MOST_STEPS} steps are not supported")

    def initial(position: int, direction: int) -> Tensor | None:
        given = call.inputs[position] if position < len(call.inputs) else None
        if given is None or (isinstance(given, np.ndarray) and not given.any()):
            return None
        return reshape(builder, take(builder, call.lifted(given), is_batch_first, [direction]), (steps.shape[1], -1))

    def stacked(parts: Any) -> Tensor:
        return concatenated(builder, [reshape(builder, part, (1, *part.shape)) for part in parts], 0)

    outputs, finals = [], []
    for direction, stride in enumerate(directions):
        cell, states = _Cell(call, direction, steps), [[initial(5 + own, direction) for own in range(n_states)]]
        for step in range(count)[::stride]:
            states.append(advance(cell, step, states[-1]))  # type: ignore[arg-type]
        outputs.append(stacked([state[0] for state in states[1:]][::stride]))
        finals.append(states[-1])
    every = transposed(builder, stacked(outputs), (2, 1, 0, 3) if is_batch_first else (1, 0, 2, 3))
    last = (stacked(own) for own in zip(*finals, strict=True))
    return [every, *(transposed(builder, own, (1, 0, 2)) if is_batch_first else own for own in last)]


def _read_lstm(call: Call) -> list[Tensor]:
    call.require("input_forget", 0)
    return _read_recurrent(call, _lstm_step, [b"Sigmoid", b"Tanh", b"Tanh"])


def _read_gru(call: Call) -> list[Tensor]:
    resets_last = call.require("linear_before_reset", 0, 1)
    return _read_recurrent(call, partial(_gru_step, resets_last=resets_last), [b"Sigmoid", b"Tanh"])


def _read_mish(call: Call) -> Tensor:
    gate = reduce(lambda x, operator: call.builder.add(operator, x), (Softplus(), Tanh()), call.tensor())
    return multiply(call.builder, call.tensor(), gate)


READERS: dict[str, Reader] = {
    "Softmax": lambda call: _read_softmax(call, is_log=False),
    "LogSoftmax": lambda call: _read_softmax(call, is_log=True),
    "LayerNormalization": lambda call: _read_layer_norm(call, centres=True),
    "RMSNormalization": lambda call: _read_layer_norm(call, centres=False),
    "Attention": _read_attention,
    "LSTM": _read_lstm,
    "GRU": _read_gru,
    "Mish": _read_mish,
}
