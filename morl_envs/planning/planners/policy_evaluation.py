"""The exact returns of a stationary policy, by the quickest method."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from morl_envs._support.arrays import Floats, Ints
from morl_envs.planning.kernels.improvement import ROUNDING
from morl_envs.planning.kernels.paths import follow_paths, push_mass
from morl_envs.planning.kernels.rows import Choices
from morl_envs.planning.planners.linear import solve_chain
from morl_envs.planning.planners.problem import MANY_STATES, Problem
from morl_envs.planning.planners.sweeper import Sweeper

# Full precision takes up to about this many sweeps on a chain that mixes well.
_SWEEPS_TO_EVALUATE = 64
_MOST_STEPS = 1e10


class Evaluation(NamedTuple):
    """A policy (S,) and its returns (S, d). They are unreliable if it takes too long to end."""

    policy: Ints
    returns: Floats
    reliable: bool = True


def evaluate_policy(problem: Problem, policy: Ints) -> Evaluation:
    """The returns from every state. With no discount, the policy must surely end."""
    rewards, n_states, d = problem.dynamics.rewards[0], problem.n_states, len(problem.objectives)
    if problem.deterministic:
        every_state = np.arange(n_states - 1, -1, -1)
        return Evaluation(policy, _returns_along_paths(problem, policy, every_state))
    if (budget := _sweeps_worth_trying(problem)) >= _SWEEPS_TO_EVALUATE:
        sweeper = Sweeper(problem, Choices(np.arange(n_states + 1), policy), d, budget)
        # On a chain that barely ends the returns may stand still, but its steps keep counting.
        ends_soon = problem.gamma < 1 or sweeper.returns(np.ones_like(rewards)) is not None
        if ends_soon and (swept := sweeper.returns(rewards)) is not None:
            return Evaluation(policy, swept)
    chain = problem.continuation[policy]
    return Evaluation(policy, *chain_returns(chain, rewards[policy], problem.gamma))


def return_from_the_start(problem: Problem, policy: Ints) -> Floats:
    """The return (d,). On a large model it follows the start's mass, one number for each state."""
    if problem.deterministic:
        starts = np.flatnonzero(problem.initial)
        return problem.initial[starts] @ _returns_along_paths(problem, policy, starts)[starts]
    large = problem.n_states > MANY_STATES and problem.gamma < 1
    if large and _sweeps_worth_trying(problem) >= _SWEEPS_TO_EVALUATE:
        chain = problem.continuation[policy]
        chain.data *= problem.gamma
        if (visits := _discounted_visits(chain, problem.initial)) is not None:
            return np.asarray(visits @ problem.dynamics.rewards[0].take(policy, axis=0))
    return problem.initial @ evaluate_policy(problem, policy).returns


def _discounted_visits(chain: Any, initial: Floats) -> Floats | None:
    """Once a sweep only shrinks the mass, the rest is a geometric series. None if none does."""
    mass, moved, visits = initial.copy(), np.empty(len(initial)), np.zeros(len(initial))
    for sweep in range(2 * _SWEEPS_TO_EVALUATE):
        before = mass.copy() if sweep % 3 == 0 else None
        push_mass(chain.indptr, chain.indices, chain.data, mass, moved)
        visits += moved
        if before is not None:
            ratio = float(mass.sum() / (before.sum() or 1.0))
            if np.abs(mass - ratio * before).sum() <= ROUNDING:
                return visits + moved * (ratio / (1 - ratio))
    return None


def _sweeps_worth_trying(problem: Problem) -> int:
    """How many sweeps of one policy cost as much as a linear solve."""
    share = problem.sweep_work * problem.n_states // len(problem.choices.pairs)
    return int(problem.solve_work // (15 * problem.n_states + share))


def _returns_along_paths(problem: Problem, policy: Ints, starts: Ints) -> Floats:
    returns, discount = np.empty((len(policy), len(problem.objectives))), np.zeros(len(policy))
    status, path = np.zeros((2, len(policy)), np.int32)
    follow_paths(problem.dynamics, policy, starts, returns, discount, status, path)
    return returns


def chain_returns(chain: Any, rewards: Floats, gamma: float) -> tuple[Floats, bool]:
    """A chain's returns, and whether it ends soon enough for rounding to stay small."""
    if gamma < 1:
        chain.data *= gamma
        return solve_chain(chain, rewards), True
    solved = solve_chain(chain, np.column_stack([rewards, np.ones(len(rewards))]))
    steps = solved[:, -1]
    return np.ascontiguousarray(solved[:, :-1]), bool(((steps > 0.5) & (steps < _MOST_STEPS)).all())


def warn_of_rounding() -> None:
    warnings.warn(
        f"from some state a policy takes over {_MOST_STEPS:.0e} steps on average to end, so "
        "rounding may have spoiled the answer; give a gamma below 1 or a horizon",
        RuntimeWarning,
        stacklevel=2,
    )
