"""Planning with neither a discount nor a horizon.

Only policies with a finite return in every objective compete: those that surely terminate, or come
to rest among pairs that pay nothing. Policy iteration starts from one, and a strict improvement can
only leave that set by closing a cycle that gains, which proves the optimum infinite.
"""

from functools import cached_property, partial
from typing import NoReturn

import numpy as np

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.errors import InfiniteReturnError
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.kernels.rows import Choices, kept
from morl_envs.planning.planners import graphs
from morl_envs.planning.planners.base import Optima, Planner, WarmStart
from morl_envs.planning.planners.linear import solve_chain
from morl_envs.planning.planners.policy_evaluation import (
    Evaluation,
    evaluate_policy,
    warn_of_rounding,
)
from morl_envs.planning.planners.policy_iteration import iterate_policies, make_exact, solve_exactly
from morl_envs.planning.planners.problem import Problem
from morl_envs.planning.planners.value_iteration import value_iteration


def refuse_infinite(objective: str, cause: str) -> NoReturn:
    raise InfiniteReturnError(
        f"the return of objective {objective!r} is infinite: {cause}; "
        "give a gamma below 1 or a horizon"
    )


class UndiscountedPlanner(Planner):
    """Resting is one more choice, the end pair, in the states that can. Traps can do neither."""

    def __init__(self, model: MOMDP) -> None:
        super().__init__(model)
        problem = self.problem
        continuation, playable, ending = problem.continuation, problem.playable, problem.ending
        free = (np.abs(model.rewards) <= 1e-15 * problem.reward_scale).all(axis=2)
        resting, component = graphs.end_components(continuation, playable & free & ~ending)
        can_rest = resting.sum(axis=1) > 0
        self._resting_place = np.where(can_rest, component, -1)
        self.idle_actions = np.where(can_rest, resting.argmax(axis=1), self.idle_actions)

        self.at_rest = at_rest = can_rest | model.terminal
        safe, toward_end = graphs.sure_endings(continuation, playable, ending, at_rest)
        self.safe = safe
        """The (S, A) mask of the pairs after which an episode can still surely end or rest."""
        self._traps = ~at_rest & ~safe.any(axis=1)
        self._choices = problem.choices_among(safe, at_rest)
        self._screen = partial(_without_cycles, problem)
        proper = np.where(at_rest | self._traps, problem.end, problem.first_pair + toward_end)
        self._proper_policy = proper.astype(np.int32)

    def optimize(
        self,
        weights: Floats,
        tolerance: Floats,
        warm: WarmStart | None = None,
        threshold: Floats | None = None,
    ) -> Optima:
        problem, count = self.problem, len(weights)
        if self._traps.any() and problem.reachable[self._traps].any():
            self._check_traps(weights)
        # Value iteration is right only from below, as from a known policy's returns. Even then its
        # greedy policy may cycle among tied actions, so it serves only to rule preferences out.
        if warm is not None and threshold is not None:
            optima, _ = value_iteration(problem, self._choices, weights, tolerance, warm)
            rows = np.flatnonzero(np.isinf(optima.error) | (optima.values >= threshold))
        else:
            policies = np.empty((count, problem.n_states), np.int32)
            optima, rows = Optima(np.empty(count), np.empty(count), policies), np.arange(count)

        def solve_row(row: int, neighbour: Evaluation | None) -> Evaluation:
            if warm is None:
                return self._solve(weights[row], neighbour or self._proper)
            known = warm.nearest[row]
            return self._solve(weights[row], Evaluation(warm.policies[known], warm.returns[known]))

        make_exact(problem, weights, optima, rows, solve_row)
        return optima

    @cached_property
    def _proper(self) -> Evaluation:
        return evaluate_policy(self.problem, self._proper_policy)

    def _solve(self, weights: Floats, start: Evaluation) -> Evaluation:
        best = solve_exactly(self.problem, self._choices, weights, start, self._screen)
        # Resting moves about its component, so all of a component rests or none of it does.
        rests = best.policy == self.problem.end
        places = self._resting_place[rests & (self._resting_place >= 0)]
        if (joining := np.isin(self._resting_place, places) & ~rests).any():
            joined = evaluate_policy(self.problem, np.where(joining, self.problem.end, best.policy))
            best = joined._replace(reliable=best.reliable and joined.reliable)
        if not best.reliable:
            warn_of_rounding()
        return best

    def _check_traps(self, weights: Floats) -> None:
        """Traps are avoided, unless they gain for ever or hold the start."""
        problem, rewards = self.problem, self.problem.dynamics.rewards[0][:-1]
        may_stop = problem.choices_among(problem.playable, np.ones(problem.n_states, np.bool_))
        stop = np.full(problem.n_states, problem.end, dtype=np.int32)
        stopped = Evaluation(stop, np.zeros((problem.n_states, len(problem.objectives))))
        repeatable = rewards[~problem.ending.ravel()]
        for row in weights:
            if (repeatable @ row > 0).any():
                iterate_policies(problem, may_stop, row, stopped, self._screen)
        if problem.initial[self._traps].any():
            trapped = problem.playable & (self._traps & problem.reachable)[:, None]
            cycles, _ = graphs.end_components(problem.continuation, trapped & ~problem.ending)
            sizes = np.abs(rewards[cycles.ravel()] * problem.tie_weights).sum(axis=0)
            objective = problem.objectives[sizes.argmax()]
            refuse_infinite(objective, "no policy is sure to end the episode or to stop paying it")


def _without_cycles(
    problem: Problem, weights: Floats, choices: Choices, old: Ints, new: Ints
) -> tuple[Ints, Choices]:
    """Refuse a cycle of `new` that gains and can be reached; undo and forbid any other."""
    can_end = np.append(problem.ending, True)
    while True:
        classes = graphs.closed_classes(problem.continuation[new], can_end[new])
        cycling = classes >= 0
        if not cycling.any():
            return new, choices
        if (reached := cycling & problem.reachable).any():
            _refuse_a_gain(problem, weights, new, np.where(reached, classes, -1))
        choices = kept(choices, ~np.isin(choices.pairs, new[cycling & (new != old)]))
        new = np.where(cycling, old, new)


def _refuse_a_gain(problem: Problem, weights: Floats, policy: Ints, classes: Ints) -> None:
    states = np.flatnonzero(classes >= 0)
    _, anchors = np.unique(classes[states], return_index=True)
    # A lap runs from a class's anchor until it returns there.
    onward = np.ones(len(states))
    onward[anchors] = 0.0
    chain = problem.continuation[policy[states]][:, states].multiply(onward).tocsr()
    chain.eliminate_zeros()
    rewards = problem.dynamics.rewards[0][policy[states]] * weights
    laps = solve_chain(chain, np.column_stack([rewards, np.abs(rewards).sum(axis=1)]))[anchors]
    for lap in laps[laps[:, :-1].sum(axis=1) > 1e-10 * laps[:, -1]]:
        refuse_infinite(problem.objectives[lap[:-1].argmax()], "a policy can collect it for ever")
