"""Decide a property of a network."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lipjax.errors import LipjaxError
from lipjax.lipschitz.rounding import TINY
from lipjax.runtime.deadline import Deadline
from lipjax.runtime.tiered import single_threaded_products
from lipjax.verifier.graph import Builder, Graph, Tensor
from lipjax.verifier.logits import by_logits
from lipjax.verifier.operators.arithmetic import Sum
from lipjax.verifier.operators.dense import followed_by
from lipjax.verifier.operators.moves import reshape, take
from lipjax.verifier.operators.shaping import concatenated
from lipjax.verifier.properties import Case, Property, round_to_float32
from lipjax.verifier.search.problem import Problem, Violated
from lipjax.verifier.search.solve import prove
from lipjax.verifier.witnesses import Witness

_MOST_MEMBERSHIPS = 2**26
Decided = tuple[str, Witness | None, str]
"""A verdict, any witness, and any remark."""


def _constraints(unsafe: Property) -> tuple[np.ndarray, np.ndarray]:
    """Scaled by powers of two, which is exact, so that float32 holds them whatever units the file uses."""
    matrix = unsafe.matrix if unsafe.on_inputs is None else np.hstack([unsafe.matrix, unsafe.on_inputs])
    exponent = 1 - np.frexp(np.abs(matrix).max(axis=1, initial=0))[1]
    matrix, offset = np.ldexp(matrix, exponent[:, None]), np.ldexp(unsafe.offset, exponent)
    if (np.abs(matrix[matrix != 0]) < 1e-30).any():
        raise LipjaxError("the coefficients of one constraint differ by more than float32 can hold")
    # A limit beyond any output is moved to where it still is, but fits.
    return matrix, np.clip(offset, -np.inf, 1e30)


def _with_its_input(graph: Graph) -> Graph:
    builder = Builder(graph)
    ends = [reshape(builder, tensor, (1, -1)) for tensor in (builder.last, Tensor(0, graph.shapes[0]))]
    return builder.finish(concatenated(builder, ends, 1))


def _with_offsets_as_inputs(graph: Graph) -> Graph:
    size, before = graph.n_inputs, Builder((1, graph.n_inputs + graph.n_outputs))
    source = before.last
    builder = Builder(before.finish(reshape(before, take(before, source, 1, range(size)), graph.shapes[0])).then(graph))
    return builder.finish(builder.add(Sum(), builder.last, take(builder, source, 1, range(size, source.shape[1]))))


def _outwards(values: np.ndarray, side: int) -> np.ndarray:
    """In float32, and with no subnormal number, which a backend might flush."""
    rounded = round_to_float32(values, side)
    return np.where(np.abs(rounded) < TINY, np.float32(side * TINY) * (side * rounded > 0), rounded)


def _groups(unsafe: Property, matrix: np.ndarray) -> Iterator[tuple[list[Case], np.ndarray, np.ndarray]]:
    """Cases whose constraints differ at most in their offsets, with [cases, constraints] and the clauses' members."""
    kinds, groups = dict[Any, int](), defaultdict(list)
    kind_of = [
        kinds.setdefault((row.tobytes(), strict), len(kinds)) for row, strict in zip(matrix, unsafe.strict, strict=True)
    ]
    for case in unsafe.cases:
        used = {
            constraint: place
            for place, constraint in enumerate(sorted(set().union(*case.clauses), key=lambda x: (kind_of[x], x)))
        }
        clauses = tuple(sorted(tuple(sorted(used[x] for x in clause)) for clause in case.clauses))
        groups[tuple(kind_of[x] for x in used), clauses].append((case, list(used)))
    for (own, clauses), group in groups.items():
        if len(own) * len(clauses) > _MOST_MEMBERSHIPS:
            raise LipjaxError("the property has too many output constraints for one box; split it")
        members = np.zeros((len(own), len(clauses)), bool)
        for column, clause in zip(members.T, clauses, strict=True):
            column[list(clause)] = True
        yield [case for case, _ in group], np.array([used for _, used in group], int), members


def decide(
    graph: Graph,
    unsafe: Property,
    confirm: Callable[[np.ndarray], Witness | None],
    deadline: Deadline,
    attack: bool = True,
    branch_on: str = "auto",
) -> Decided:
    """sat with its witness, unsat, unknown with its cause, or timeout."""
    unsafe.require_fit(graph.n_inputs, graph.n_outputs)
    graph, unsafe = by_logits(graph, unsafe)
    (matrix, offset), problems, size = _constraints(unsafe), [], graph.n_inputs
    graph = graph if unsafe.on_inputs is None else _with_its_input(graph)
    for cases, used, members in _groups(unsafe, matrix):
        lower, upper, offsets = np.array([x.lower for x in cases]), np.array([x.upper for x in cases]), offset[used]
        if (offsets == offsets[:1]).all():
            constrained = followed_by(graph, matrix[used[0]], offsets[0]) if used.size else graph
        else:
            constrained = _with_offsets_as_inputs(followed_by(graph, matrix[used[0]]))
            lower, upper = np.hstack([lower, offsets]), np.hstack([upper, offsets])
        # Its sign is exact only if float32 keeps that of the offset.
        strict = unsafe.strict[used[0]] & ((offsets >= 0) | (offsets < -TINY)).all(axis=0)
        boxes = _outwards(lower.T, -1), _outwards(upper.T, 1)
        problems.append(Problem(constrained, *boxes, members, lambda x: confirm(x[:size]), deadline, strict=strict))
    try:
        with single_threaded_products():
            causes = prove(problems, attack, branch_on)
    except Violated as violated:
        return "sat", violated.witness, ""
    except TimeoutError:
        return "timeout", None, ""
    return "unknown" if causes else "unsat", None, "; ".join(sorted(causes))
