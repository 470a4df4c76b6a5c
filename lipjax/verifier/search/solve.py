"""Decide boxes: the cheap steps first, then branch and bound, with the attack in between."""

import time
from dataclasses import replace

import numpy as np

from lipjax.verifier.bounds.relaxation import Relaxation
from lipjax.verifier.bounds.rewriting import without_max_pools
from lipjax.verifier.search.attack import Attack
from lipjax.verifier.search.inputs import InputSearch
from lipjax.verifier.search.neurons import NeuronSearch
from lipjax.verifier.search.problem import Problem

_FEW_INPUTS = 12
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


def _split_neurons(problem: Problem, attack: Attack | None) -> bool:
    relaxation = Relaxation(problem.graph, problem.lower, problem.upper, problem.ball)
    refuted = problem.worst_of_clauses(relaxation.least_outputs[:, None])[:, 0] > 0
    if refuted.all():
        return True
    if attack:
        attack.give_up(refuted)
        for _ in range(1 if relaxation.is_finite else _ROUNDS_WITHOUT_BOUNDS):
            attack.run()
    if not relaxation.is_finite:
        return False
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
    return not search.is_stuck


def _prove_box(problem: Problem, attack: Attack | None, branch_on: str) -> bool:
    problem.deadline.left()
    problem = replace(problem, graph=without_max_pools(problem.graph))
    if branch_on == "neurons" or (branch_on == "auto" and len(problem.lower) > _FEW_INPUTS):
        return _split_neurons(problem, attack)
    search = InputSearch(problem)
    _take_turns(problem, search, attack)
    return not search.is_stuck


def prove(problems: list[Problem], with_attack: bool = True, branch_on: str = "auto") -> bool:
    """Whether no input of any box is unsafe. It raises Violated or TimeoutError, and False means undecided."""
    bounded = []
    for problem in problems:
        if problem.clauses.any(axis=0).all():
            bounded.append(problem)
        else:  # A clause without constraints is met everywhere.
            problem.try_points((problem.lower / 2 + problem.upper / 2)[:, None], np.zeros(1))
    attacks = [Attack(problem) if with_attack else None for problem in bounded]
    # Every box gets a quick attack before any gets a long search.
    for attack in filter(None, attacks):
        attack.run()
    proved = [_prove_box(problem, attack, branch_on) for problem, attack in zip(bounded, attacks, strict=True)]
    return sum(proved) == len(problems)
