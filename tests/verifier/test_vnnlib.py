import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lipjax import LipjaxError
from lipjax.verifier.vnnlib import parse_vnnlib

DECLARED = "(declare-const X_0 Real) (declare-const X_1 Real) (declare-const Y_0 Real) (declare-const Y_1 Real)\n"
BOX = DECLARED + "(assert (>= X_0 0)) (assert (<= X_0 1)) (assert (>= X_1 0)) (assert (<= X_1 1))\n"


def test_numbers_constants_on_the_left_and_comments():
    text = (
        DECLARED
        + """; (assert (<= X_0 -9))
        (assert (<= (- 0.5) X_0)) (assert (>= 1e-3 X_0)) (assert (<= X_0 2.))\r
        (assert (and (<= (* -2 X_1) 1) (<= X_1 (/ 3 4)))) ; the tighter bound counts
        (assert (>= (+ Y_0 (* Y_1 2) (- 1)) (- Y_1 .5)))"""
    )
    unsafe = parse_vnnlib(text)
    ((lower, upper, clauses),) = unsafe.cases
    assert (lower.tolist(), upper.tolist(), clauses) == ([-0.5, -0.5], [0.001, 0.75], [(0,)])
    assert (unsafe.matrix.tolist(), unsafe.offset.tolist()) == ([[-1, -1]], [0.5])


def test_an_empty_box_is_no_case_and_a_point_is_one():
    assert parse_vnnlib(BOX + "(assert (>= X_0 2))").cases == []
    assert parse_vnnlib(BOX + "(assert (> X_0 1))").cases == []
    ((lower, upper, _),) = parse_vnnlib(BOX + "(assert (= X_0 0.25))").cases
    assert lower[0] == upper[0] == 0.25


TERMS = {
    "X_0": lambda x, y: x[0],
    "(+ X_0 X_1)": lambda x, y: x[0] + x[1],
    "(- X_1 Y_0)": lambda x, y: x[1] - y[0],
    "X_1": lambda x, y: x[1],
    "Y_0": lambda x, y: y[0],
    "(- Y_0 Y_1)": lambda x, y: y[0] - y[1],
}
RELATIONS = {"<=": np.less_equal, "<": np.less, ">=": np.greater_equal, ">": np.greater, "=": np.equal}
FORMULAS = st.recursive(
    st.tuples(st.sampled_from(list(RELATIONS)), st.sampled_from(list(TERMS)), st.sampled_from([0, 0.5, 1])),
    lambda inner: st.tuples(st.just("not"), inner) | st.tuples(st.sampled_from(["and", "or"]), inner, inner),
    max_leaves=8,
)


def spell(formula):
    return f"({' '.join(map(spell, formula))})" if isinstance(formula, tuple) else str(formula)


def holds(formula, x, y):
    head, *rest = formula
    if head in RELATIONS:
        return RELATIONS[head](TERMS[rest[0]](x, y), rest[1])
    values = [holds(part, x, y) for part in rest]
    return not values[0] if head == "not" else all(values) if head == "and" else any(values)


@settings(derandomize=True, database=None, deadline=None)
@given(FORMULAS)
def test_any_formula_means_what_it_says(formula):
    unsafe = parse_vnnlib(f"{BOX}(assert {spell(formula)})")
    for x, y in np.random.default_rng(0).integers(0, 5, (40, 2, 2)) / 4:
        assert unsafe.is_violated_by(x, y) == holds(formula, x, y)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DECLARED + "(assert (<= X_0 1)) (assert (>= X_0 0)) (assert (<= X_1 0))", "X_1 needs both"),
        (BOX + "(assert (<= Y_2 0))", "Y_2 is neither a number nor a declared variable"),
        (BOX + "(assert (<= X_7 0))", "X_7 is not declared"),
        (BOX + "(declare-const Y_3 Real)", "Y_2 is not declared"),
        (BOX + "(assert (<= (* Y_0 Y_1) 0))", "not linear"),
        (BOX + "(assert (<= Y_0 nan))", "neither a number"),
        (BOX + "(assert (xor (<= Y_0 0) (<= Y_1 0)))", "not a comparison"),
        (BOX + "(assert (or (assert (<= X_0 0.5)) (<= Y_0 0)))", "not a comparison"),
        (BOX + "(assert (<= Y_0 0)", "never closed"),
        (BOX + "(declare-network f)", "must declare one network"),
        (BOX + "(" * 5000, "nested past the limit"),
        (BOX + "(assert (or (<= Y_0 0) (<= Y_1 0)))" * 60, "too many cases"),
        ("", "X_0 is not declared"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_property_is_refused_with_its_cause(text, message):
    with pytest.raises(LipjaxError, match=message):
        parse_vnnlib(text)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.lists(
        st.sampled_from(["(", "(", ")", ")", "assert", "and", "not", "<=", "-", "/", "*", "X_0", "Y_0", "0", "1e999"]),
        max_size=14,
    )
)
def test_any_tokens_give_a_property_or_a_clear_error(tokens):
    try:
        assert parse_vnnlib(f"{BOX}(assert ({' '.join(tokens)}))").n_inputs == 2
    except LipjaxError as error:
        assert "\n" not in str(error)


def test_a_strict_bound_keeps_the_last_number_inside_it():
    start = "(declare-const X_0 Real)(declare-const Y_0 Real)(assert (>= X_0 1.0))"
    assert len(parse_vnnlib(f"{start}(assert (< X_0 1.00000000000000001))").cases) == 1
    assert not parse_vnnlib(f"{start}(assert (< X_0 1.0))").cases
