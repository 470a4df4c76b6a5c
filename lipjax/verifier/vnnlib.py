"""Read VNN-LIB: unions of input boxes, and any and/or of linear constraints."""

import math
import re
from fractions import Fraction
from itertools import pairwise, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lipjax.data.packed import read_unpacked
from lipjax.errors import LipjaxError
from lipjax.verifier.properties import Case, Property
from lipjax.verifier.vnnlib2 import as_version_1

MAX_PROPERTY_BYTES = 2**26
MAX_NESTING = 100
MAX_VALUES = 2**24
"""In the property once its ands and ors are multiplied out."""

_NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?"
# Nearly all of a file is these two forms, which one pass each takes out.
_DECLARATION = re.compile(r"\(\s*declare-const\s+([XY]_[0-9]+)\s+Real\s*\)")
_INPUT_BOUND = re.compile(rf"\(\s*assert\s*\(\s*([<>])=\s+X_([0-9]+)\s+({_NUMBER})\s*\)\s*\)")
# And nearly all of a file of many boxes is this, at the start of each `and`.
_BOUND = rf"\(\s*([<>])=\s+X_([0-9]+)\s+({_NUMBER})\s*\)"
_RUN_OF_BOUNDS = re.compile(rf"\(\s*and((?:\s*\(\s*[<>]=\s+X_[0-9]++\s+{_NUMBER}\s*\))++)")
_OPPOSITE = {"<=": ">", "<": ">=", ">=": "<", ">": "<="}
_CONSTANT = ""
# Comments are gone by the time that it marks a run.
_RUN = ";"

Expression = str | list["Expression"]
Linear = dict[str, Fraction]


class _Atom(NamedTuple):
    """sum of coefficient * variable + constant <= 0, or < 0."""

    terms: tuple[tuple[str, Fraction], ...]
    constant: Fraction
    strict: bool


Alternatives = list[list[_Atom | int]]
"""An or of ands. A number stands for a run of bounds."""


def _show(expression: Expression) -> str:
    return (expression if isinstance(expression, str) else f"({' '.join(map(_show, expression[:4]))})")[:60]


def _parse(text: str) -> list[Expression]:
    stack: list[list[Expression]] = [[]]
    for token in re.findall(r"[()]|[^\s()]+", text):
        if token == "(":
            stack.append([])
            if len(stack) > MAX_NESTING + 1:
                raise LipjaxError(f"brackets are nested past the limit of {MAX_NESTING}")
        elif token != ")":
            stack[-1].append(token)
        elif len(stack) == 1:
            raise LipjaxError("a closing bracket has no opening one")
        else:
            finished = stack.pop()
            stack[-1].append(finished)
    if len(stack) > 1:
        raise LipjaxError("a bracket is never closed; is the file cut short?")
    return stack[0]


def _scaled(linear: Linear, factor: Fraction) -> Linear:
    if max(factor.numerator.bit_length(), factor.denominator.bit_length()) > 8192:
        raise LipjaxError("a number is too large or too long")
    return {name: factor * value for name, value in linear.items()}


def _linear(expression: Expression, declared: set[str]) -> Linear:
    if isinstance(expression, str):
        if expression in declared:
            return {expression: Fraction(1)}
        if len(expression) < 1000 and re.fullmatch(_NUMBER, expression):
            return {_CONSTANT: Fraction(expression)}
        raise LipjaxError(f"{_show(expression)} is neither a number nor a declared variable")
    if len(expression) < 2 or expression[0] not in ("+", "-", "*", "/"):
        raise LipjaxError(f"{_show(expression)} is not a linear expression")
    operation, (total, *rest) = expression[0], (_linear(part, declared) for part in expression[1:])
    if operation == "-" and not rest:
        return _scaled(total, Fraction(-1))
    for part in rest:
        if operation in ("+", "-"):
            for name, value in part.items():
                total[name] = total.get(name, 0) + (value if operation == "+" else -value)
            continue
        if operation == "*" and set(part) != {_CONSTANT}:
            total, part = part, total
        if set(part) != {_CONSTANT} or (operation == "/" and not part[_CONSTANT]):
            raise LipjaxError(f"{_show(expression)} is not linear, or divides by zero")
        total = _scaled(total, part[_CONSTANT] if operation == "*" else 1 / part[_CONSTANT])
    return total


def _comparison(relation: str, left: Expression, right: Expression, declared: set[str]) -> Alternatives:
    linear = _linear(["-", left, right] if relation[0] == "<" else ["-", right, left], declared)
    constant, strict = linear.pop(_CONSTANT, Fraction(0)), len(relation) == 1
    terms = tuple(sorted((name, value) for name, value in linear.items() if value))
    if not terms:
        return [[]] if constant < 0 or (constant == 0 and not strict) else []
    return [[_Atom(terms, constant, strict)]]


def _join(parts: list[Alternatives], every: bool) -> Alternatives:
    if not every:
        return [atoms for part in parts for atoms in part]
    if not all(parts):
        return []
    doublings = sum(math.log2(len(part)) for part in parts)
    if sum(len(part) > 1 for part in parts) > 1 and doublings + math.log2(
        sum(max(map(len, part)) + 1 for part in parts)
    ) > math.log2(MAX_VALUES / 16):
        raise LipjaxError("the property has too many cases once its ands and ors are multiplied out; split it")
    return [[atom for atoms in choice for atom in atoms] for choice in product(*parts)]


def _formula(expression: Expression, declared: set[str], runs: list[str], holds: bool = True) -> Alternatives:
    if isinstance(expression, str) and expression.startswith(_RUN):
        number = int(expression[1:])
        return [[number]] if holds else _formula(["and", *_parse(runs[number])], declared, runs, holds)
    if expression in ("true", "false"):
        return [[]] if (expression == "true") == holds else []
    head, *rest = expression if isinstance(expression, list) and expression else [""]
    if head == "not" and len(rest) == 1:
        return _formula(rest[0], declared, runs, not holds)
    if head in ("and", "or"):
        return _join([_formula(part, declared, runs, holds) for part in rest], every=(head == "and") == holds)
    if head == "!=" and len(rest) == 2:
        return _formula(["=", *rest], declared, runs, not holds)
    if head in ("=", "==", *_OPPOSITE) and len(rest) > 1:
        relations = ("<=", ">=") if head in ("=", "==") else (str(head),)
        pairs = [(r if holds else _OPPOSITE[r], a, b) for r in relations for a, b in pairwise(rest)]
        return _join([_comparison(*pair, declared) for pair in pairs], every=holds)
    raise LipjaxError(f"{_show(expression)} is not a comparison, and, or or not")


def _count(declared: set[str], letter: str) -> int:
    count = sum(name[0] == letter for name in declared)
    if missing := next((f"{letter}_{i}" for i in range(max(count, 1)) if f"{letter}_{i}" not in declared), None):
        raise LipjaxError(
            f"{missing} is not declared; VNN-LIB 1.0 numbers X_0, X_1, ... and Y_0, Y_1, ... without gaps"
        )
    return count


def _as_float(value: Fraction) -> float:
    if abs(value) > 1e300 or 0 < abs(value) < 1e-300:
        raise LipjaxError("a number is too large, or too close to 0")
    return float(value)


def _narrow(lower: np.ndarray, upper: np.ndarray, bounds: list[tuple[str, str, str]]) -> None:
    """Each bound has its side, its input's number and its limit."""
    if not bounds:
        return
    sides, numbers, limits = zip(*bounds, strict=True)
    if (last := max(map(int, numbers))) >= len(lower):
        raise LipjaxError(f"X_{last} is not declared")
    index, limit, is_upper = (
        np.array(list(map(int, numbers))),
        np.array(list(map(float, limits))),
        np.array(sides) == "<",
    )
    np.minimum.at(upper, index[is_upper], limit[is_upper])
    np.maximum.at(lower, index[~is_upper], limit[~is_upper])


def _is_a_bound(atom: _Atom | int) -> bool:
    return isinstance(atom, int) or (len(atom.terms) == 1 and atom.terms[0][0][0] == "X")


def _boxes(
    alternatives: Alternatives, runs: list[str], lower: np.ndarray, upper: np.ndarray
) -> tuple[list[Case], list[Any]]:
    """One case for each distinct box that is not empty, and the distinct other constraints."""
    constraints: dict[Any, int] = {}
    clauses_of: dict[tuple[Any, ...], dict[tuple[int, ...], None]] = {}
    for atoms in alternatives:
        bounds = tuple(filter(_is_a_bound, atoms))
        clause = {constraints.setdefault(atom, len(constraints)) for atom in atoms if not _is_a_bound(atom)}
        clauses_of.setdefault(bounds, {})[tuple(sorted(clause))] = None
    if len(clauses_of) * len(lower) > MAX_VALUES:
        raise LipjaxError("the property has too many boxes; split it")
    cases = []
    for bounds, clauses in clauses_of.items():
        low, high = lower.copy(), upper.copy()
        _narrow(low, high, [one for run in bounds if isinstance(run, int) for one in re.findall(_BOUND, runs[run])])
        for ((name, factor),), constant, strict in (atom for atom in bounds if not isinstance(atom, int)):
            index, limit = int(name[2:]), _as_float(-constant / factor)
            if strict and factor * Fraction(limit) + constant >= 0:
                limit = math.nextafter(limit, -math.inf if factor > 0 else math.inf)
            if factor > 0:
                high[index] = min(high[index], limit)
            else:
                low[index] = max(low[index], limit)
        if (low > high).any():
            continue
        if not (bounded := (low > -3e38) & (high < 3e38)).all():
            raise LipjaxError(f"X_{bounded.argmin()} needs both a lower and an upper bound within the range of float32")
        cases.append(Case(low, high, list(clauses)))
    return cases, list(constraints)


def parse_vnnlib(text: str) -> Property:
    text, names = as_version_1(re.sub(r";[^\r\n]*", "", text))
    declared, simple = set(_DECLARATION.findall(text)), _INPUT_BOUND.findall(text)
    assertions, runs = [], dict[str, int]()
    text = _INPUT_BOUND.sub(" assert ", _DECLARATION.sub(" declare-const ", text))
    for statement in _parse(_RUN_OF_BOUNDS.sub(lambda run: f"(and {_RUN}{runs.setdefault(run[1], len(runs))} ", text)):
        if isinstance(statement, list) and len(statement) == 2 and statement[0] == "assert":
            assertions.append(statement[1])
        elif statement not in ("assert", "declare-const", ["check-sat"], ["get-model"], ["exit"]):
            raise LipjaxError(f"{_show(statement)} is not VNN-LIB, which declares X_i and Y_j as Real and asserts")
    n_inputs, n_outputs, listed = _count(declared, "X"), _count(declared, "Y"), list(runs)
    lower, upper = np.full(n_inputs, -np.inf), np.full(n_inputs, np.inf)
    _narrow(lower, upper, simple)

    alternatives = _join([_formula(one, declared, listed) for one in assertions], every=True)
    cases, constraints = _boxes(alternatives, listed, lower, upper)
    has_inputs = any(atom.terms[0][0][0] == "X" for atom in constraints)
    if len(constraints) * (n_outputs + n_inputs * has_inputs) > MAX_VALUES:
        raise LipjaxError("the property has too many output constraints; split it")
    matrices = {"X": np.zeros((len(constraints), n_inputs * has_inputs)), "Y": np.zeros((len(constraints), n_outputs))}
    for row, atom in enumerate(constraints):
        for name, value in atom.terms:
            matrices[name[0]][row, int(name[2:])] = _as_float(value)
    offset, strict = (
        np.array([_as_float(x.constant) for x in constraints]),
        np.array([x.strict for x in constraints], bool),
    )
    return Property(n_inputs, matrices["Y"], offset, strict, cases, matrices["X"] if has_inputs else None, names)


def read_vnnlib(path: Path | str) -> Property:
    """Read a property from a file of VNN-LIB 1.0 or 2.0, which describes the inputs and outputs that are unsafe.

    Args:
        path: A .vnnlib or .vnnlib.gz file.

    Returns:
        The property. Constraint i is `matrix[i] @ outputs + offset[i] <= 0`, or `< 0` where `strict[i]`, with `matrix`
        as [constraints, outputs]. Each of its `cases` is a box, with `lower` and `upper` as [inputs], and `clauses`. An
        input in the box is unsafe if its output meets all the constraints that any one clause lists. Where
        constraints also hold inputs, `on_inputs` has their [constraints, inputs] coefficients.

    Examples:
        >>> import tempfile
        >>> text = "(declare-const X_0 Real) (declare-const Y_0 Real)"
        >>> text += "(assert (>= X_0 0)) (assert (<= X_0 1)) (assert (>= Y_0 3))"
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = Path(folder, "high.vnnlib").write_text(text)
        ...     unsafe = read_vnnlib(Path(folder, "high.vnnlib"))
        >>> unsafe.cases
        [Case(lower=array([0.]), upper=array([1.]), clauses=[(0,)])]
        >>> unsafe.matrix.tolist(), unsafe.offset.tolist()
        ([[-1.0]], [3.0])
    """
    text = read_unpacked(Path(path), MAX_PROPERTY_BYTES).decode("utf-8-sig", "replace")
    try:
        return parse_vnnlib(text)
    except LipjaxError as error:
        raise LipjaxError(f"{path}: {error}") from error
