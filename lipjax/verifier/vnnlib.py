"""Read VNN-LIB 1.0: unions of input boxes, and any and/or of linear output constraints."""

import math
import re
from fractions import Fraction
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lipjax.data.packed import read_unpacked
from lipjax.errors import LipjaxError
from lipjax.verifier.properties import Case, Property

MAX_PROPERTY_BYTES = 2**26
MAX_NESTING = 100
MAX_VALUES = 2**24
"""In the property once its ands and ors are multiplied out."""

_NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?"
# Nearly all of a file is these two forms, which one pass each takes out.
_DECLARATION = re.compile(r"\(\s*declare-const\s+([XY]_[0-9]+)\s+Real\s*\)")
_INPUT_BOUND = re.compile(rf"\(\s*assert\s*\(\s*([<>])=\s+(X_[0-9]+)\s+({_NUMBER})\s*\)\s*\)")
_OPPOSITE = {"<=": ">", "<": ">=", ">=": "<", ">": "<="}
_CONSTANT = ""

Expression = str | list["Expression"]
Linear = dict[str, Fraction]


class _Atom(NamedTuple):
    """sum of coefficient * variable + constant <= 0, or < 0."""

    terms: tuple[tuple[str, Fraction], ...]
    constant: Fraction
    strict: bool


Alternatives = list[list[_Atom]]
"""An or of ands."""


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
    if len(terms) > 1 and terms[0][0].startswith("X"):
        raise LipjaxError(f"{_show([relation, left, right])} ties an input to other variables; inputs must form boxes")
    return [[_Atom(terms, constant, strict)]]


def _join(parts: list[Alternatives], every: bool) -> Alternatives:
    if not every:
        return [atoms for part in parts for atoms in part]
    if not all(parts):
        return []
    doublings = sum(math.log2(len(part)) for part in parts)
    if doublings and doublings + math.log2(sum(max(map(len, part)) + 1 for part in parts)) > math.log2(MAX_VALUES / 16):
        raise LipjaxError("the property has too many cases once its ands and ors are multiplied out; split it")
    return [[atom for atoms in choice for atom in atoms] for choice in product(*parts)]


def _formula(expression: Expression, declared: set[str], holds: bool = True) -> Alternatives:
    if expression in ("true", "false"):
        return [[]] if (expression == "true") == holds else []
    head, *rest = expression if isinstance(expression, list) and expression else [""]
    if head == "not" and len(rest) == 1:
        return _formula(rest[0], declared, not holds)
    if head in ("and", "or"):
        return _join([_formula(part, declared, holds) for part in rest], every=(head == "and") == holds)
    if head in ("=", *_OPPOSITE) and len(rest) > 1:
        relations = ("<=", ">=") if head == "=" else (str(head),)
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


def _boxes(alternatives: Alternatives, lower: np.ndarray, upper: np.ndarray) -> tuple[list[Case], list[_Atom]]:
    """One case for each distinct box that is not empty, and the distinct output constraints."""
    constraints: dict[_Atom, int] = {}
    clauses_of: dict[tuple[_Atom, ...], dict[tuple[int, ...], None]] = {}
    for atoms in alternatives:
        bounds = tuple(atom for atom in atoms if atom.terms[0][0][0] == "X")
        clause = {constraints.setdefault(atom, len(constraints)) for atom in atoms if atom.terms[0][0][0] == "Y"}
        clauses_of.setdefault(bounds, {})[tuple(sorted(clause))] = None
    if len(clauses_of) * len(lower) > MAX_VALUES:
        raise LipjaxError("the property has too many boxes; split it")
    cases = []
    for bounds, clauses in clauses_of.items():
        low, high = lower.copy(), upper.copy()
        for ((name, factor),), constant, strict in bounds:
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
    text = re.sub(r";[^\r\n]*", "", text)
    declared, simple = set(_DECLARATION.findall(text)), _INPUT_BOUND.findall(text)
    assertions = []
    for statement in _parse(_INPUT_BOUND.sub(" assert ", _DECLARATION.sub(" declare-const ", text))):
        if isinstance(statement, list) and len(statement) == 2 and statement[0] == "assert":
            assertions.append(statement[1])
        elif statement not in ("assert", "declare-const", ["check-sat"], ["get-model"], ["exit"]):
            raise LipjaxError(f"{_show(statement)} is not VNN-LIB 1.0, which declares X_i and Y_j as Real and asserts")
    n_inputs, n_outputs = _count(declared, "X"), _count(declared, "Y")
    lower, upper = np.full(n_inputs, -np.inf), np.full(n_inputs, np.inf)
    if simple:
        sides, names, numbers = zip(*simple, strict=True)
        if stray := set(names) - declared:
            raise LipjaxError(f"{min(stray)} is not declared")
        index, limit = np.array([int(name[2:]) for name in names]), np.array(list(map(float, numbers)))
        is_upper = np.array(sides) == "<"
        np.minimum.at(upper, index[is_upper], limit[is_upper])
        np.maximum.at(lower, index[~is_upper], limit[~is_upper])

    cases, constraints = _boxes(_join([_formula(a, declared) for a in assertions], every=True), lower, upper)
    if len(constraints) * n_outputs > MAX_VALUES:
        raise LipjaxError("the property has too many output constraints; split it")
    matrix = np.zeros((len(constraints), n_outputs))
    for row, atom in zip(matrix, constraints, strict=True):
        for name, value in atom.terms:
            row[int(name[2:])] = _as_float(value)
    offset = np.array([_as_float(atom.constant) for atom in constraints])
    return Property(n_inputs, matrix, offset, np.array([atom.strict for atom in constraints], bool), cases)


def read_vnnlib(path: Path | str) -> Property:
    """Read a property from a VNN-LIB 1.0 file, which describes the inputs and outputs that are unsafe.

    Args:
        path: A .vnnlib or .vnnlib.gz file.

    Returns:
        The property. Constraint i is `matrix[i] @ outputs + offset[i] <= 0`, or `< 0` where `strict[i]`, with `matrix`
        as [constraints, outputs]. Each of its `cases` is a box, with `lower` and `upper` as [inputs], and `clauses`. An
        input in the box is unsafe if its output meets all the constraints that any one clause lists.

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
