"""Decide boxes: the cheap steps first, then branch and bound, with the attack in between."""

import time
from dataclasses import replace

import numpy as np

from lipjax.runtime.tiered import tiered
from lipjax.verifier.bounds.dual import neuron_slices
from lipjax.verifier.bounds.relaxation import Relaxation
from lipjax.verifier.bounds.rewriting import by_differences, for_linear_bounds
from lipjax.verifier.bounds.signs import never_negative
from lipjax.verifier.search.attack import Attack
from lipjax.verifier.search.inputs import InputSearch
from lipjax.verifier.search.neurons import NeuronSearch
from lipjax.verifier.search.problem import NOT_FINITE, Problem

_never_negative = tiered(never_negative)
_FEW_INPUTS, _SOME_INPUTS, _NEURONS_FOR_AN_INPUT = 12, 32, 100
_ATTACK_SHARE = 0.15
_ROUNDS_WITHOUT_BOUNDS = 20
# After so many more domains, tighten so many neurons with so many steps.
_TIGHTENINGS = ((300, 256, 8), (1000, 4096, 12), (3000, 4096, 30))
# The share of the root's gap that a tightening must close to be worth a new tree, and to be worth repeating.
_WORTH_RESTART, _WORTH_REPEAT = 0.08, 0.02


def _take_turns(
    problem: Problem, search: InputSearch | NeuronSearch, attack: Attack | None, most_domains: float = np.inf
) -> None:
    """Run the search, and give the attack its share of the time."""
    owed = 0.0
    while not search.is_finished and search.visited < most_domains:
        before = problem.deadline.left()
        search.step()
        if attack and not search.is_finished:
            after = problem.deadline.left()
            owed += _ATTACK_SHARE * (before - after)
            if owed > 0:
                search.guide(attack)
                owed -= after - problem.deadline.left()


def _relaxed(problem: Problem) -> Relaxation:
    return Relaxation(problem.graph, problem.lower[:, 0], problem.upper[:, 0], problem.ball, problem.free_inputs())


def _refuted(problem: Problem, relaxation: Relaxation) -> np.ndarray:
    least = relaxation.least_outputs
    if (strict := problem.strict_rows()) is not None:
        least = np.where(strict & _never_negative(problem.graph, relaxation.known)[:, 0], np.inf, least)
    return problem.worst_of_clauses(least[:, None])[:, 0] > 0


def _split_neurons(problem: Problem, attack: Attack | None) -> set[str]:
    refuted = _refuted(problem, relaxation := _relaxed(problem))
    if refuted.all():
        return set()
    if attack:
        attack.give_up(refuted)
        for _ in range(1 if relaxation.is_finite else _ROUNDS_WITHOUT_BOUNDS):
            attack.run()
    if not relaxation.is_finite:
        return {NOT_FINITE}
    search = NeuronSearch(problem, relaxation, np.flatnonzero(~refuted))
    for n_domains, n_neurons, steps in _TIGHTENINGS:
        _take_turns(problem, search, attack, search.visited + n_domains)
        if search.is_finished:
            break
        until, clauses = time.monotonic() + problem.deadline.left() / 2, search.open_clauses
        relaxation = relaxation.tightened(search.importance, n_neurons, steps, until)
        fresh = NeuronSearch(problem, relaxation, clauses)
        _take_turns(problem, fresh, None, len(clauses))
        left = fresh.root_gaps[clauses].sum() / (search.root_gaps[clauses].sum() + 1e-30)
        if left < 1 - _WORTH_RESTART:
            search = fresh
        elif left > 1 - _WORTH_REPEAT:
            break
    _take_turns(problem, search, attack)
    return search.causes


def _prove_boxes(problem: Problem, attack: Attack | None, branch_on: str) -> set[str]:
    problem.deadline.left()
    problem = replace(problem, graph=for_linear_bounds(problem.graph))
    boxes = [problem.of_box(box) for box in range(problem.lower.shape[1])]
    if (twins := by_differences(problem.graph)) and all(
        _refuted(x, _relaxed(x)).all() for x in (replace(box, graph=twins) for box in boxes)
    ):
        return set()
    if branch_on == "inputs" or (branch_on == "auto" and _suits_input_splits(problem)):
        search = InputSearch(problem)
        if branch_on == "inputs" or not search.is_too_coarse():
            _take_turns(problem, search, attack)
            return search.causes
    if not boxes[1:]:
        return _split_neurons(problem, attack)
    return set().union(*(_split_neurons(box, attack and Attack(box)) for box in boxes))


def _suits_input_splits(problem: Problem) -> bool:
    count = len(problem.free_inputs())
    neurons = max((place.stop for place in neuron_slices(problem.graph).values()), default=0)
    return count <= _FEW_INPUTS or (count <= _SOME_INPUTS and neurons > _NEURONS_FOR_AN_INPUT * count)


def prove(problems: list[Problem], with_attack: bool = True, branch_on: str = "auto") -> set[str]:
    """Why some box stayed undecided, or nothing if no input of any is unsafe. It raises Violated or TimeoutError."""
    bounded, causes = [], set[str]()
    for problem in problems:
        if problem.clauses.any(axis=0).all():
            bounded.append(problem)
        else:  # A clause without constraints is met everywhere.
            problem.try_points(problem.lower / 2 + problem.upper / 2, np.zeros(problem.lower.shape[1]))
            causes.add(NOT_FINITE)
    attacks = [Attack(problem) if with_attack else None for problem in bounded]
    # Every problem gets a quick attack before any gets a long search.
    for attack in filter(None, attacks):
        attack.run()
        attack.try_every_box()
    return causes.union(*(_prove_boxes(*own, branch_on) for own in zip(bounded, attacks, strict=True)))
