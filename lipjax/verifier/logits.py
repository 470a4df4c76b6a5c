"""A comparison of a softmax's outputs is one of its logits, but for ties and underflow."""

import math
from dataclasses import replace

import numpy as np

from lipjax.verifier.graph import Builder, Graph, Tensor
from lipjax.verifier.operators.moves import traced_back
from lipjax.verifier.operators.softmax import Softmax, tie, underflow
from lipjax.verifier.properties import Property

Pair = tuple[int, int, float]
"""The first logit leads the second by no more than this."""


def _last_softmax(graph: Graph) -> tuple[int, np.ndarray] | None:
    """Its tensor, and the place in it of each output."""
    builder, found = Builder(graph), (len(graph.nodes), np.arange(graph.n_outputs))
    while earlier := traced_back(builder, *found):
        found = earlier
    return found if found[0] and isinstance(graph.nodes[found[0] - 1].operator, Softmax) else None


def _clauses(pairs: list[list[tuple[int, int]]], rows: np.ndarray) -> list[frozenset[Pair]]:
    """`rows` gives each logit the number of its softmax."""
    found = [frozenset((small, large, tie()) for small, large in clause) for clause in pairs]
    alone = {clause[0] for clause in pairs if len(clause) == 1}
    for clause in pairs:
        for small, large in clause:
            others = set(np.flatnonzero(rows == rows[small]).tolist()) - {large}
            # Both may be 0 where a third is far above them, unless the clause makes one the largest.
            if not all((other, large) in clause for other in others):
                found += [
                    frozenset([(small, x, -underflow(len(others) + 1))])
                    for x in others - {small}
                    if (small, x) not in alone
                ]
    return list(dict.fromkeys(found))


def by_logits(graph: Graph, unsafe: Property) -> tuple[Graph, Property]:
    """A property that every unsafe input meets too, or else the same one."""
    matrix = unsafe.matrix
    if (last := _last_softmax(graph)) is None or unsafe.on_inputs is not None or not len(matrix):
        return graph, unsafe
    (number, places), shape = last, graph.shapes[last[0]]
    softmax, (source,) = graph.nodes[number - 1]
    assert isinstance(softmax, Softmax)
    rows = np.broadcast_to(np.arange(math.prod(shape)).reshape(shape).min(softmax.axis, keepdims=True), shape).ravel()
    small, large = places[matrix.argmax(axis=1)], places[matrix.argmin(axis=1)]
    compares = (np.count_nonzero(matrix, axis=1) == 2) & (matrix.sum(axis=1) == 0)
    if not (compares & (rows[small] == rows[large]) & (small != large) & (unsafe.offset == 0)).all():
        return graph, unsafe
    constraints, cases = dict[Pair, int](), []
    for case in unsafe.cases:
        own = _clauses([[(int(small[x]), int(large[x])) for x in clause] for clause in case.clauses], rows)
        clauses = [tuple(sorted(constraints.setdefault(x, len(constraints)) for x in sorted(clause))) for clause in own]
        cases.append(case._replace(clauses=clauses))
    matrix = np.zeros((len(constraints), len(rows)))
    for row, (first, second, _) in zip(matrix, constraints, strict=True):
        row[[first, second]] = 1, -1
    offset = -np.array([most for *_, most in constraints])
    rewritten = replace(unsafe, matrix=matrix, offset=offset, strict=np.zeros(len(offset), bool), cases=cases)
    return Builder(graph).finish(Tensor(source, shape)), rewritten
