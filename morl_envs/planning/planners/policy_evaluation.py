"""The exact returns of a stationary policy from every state, by the quickest method."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from morl_envs._support.arrays import Floats, Ints, frozen
from morl_envs.planning.kernels.paths import follow_paths
from morl_envs.planning.kernels.rows import Choices
from morl_envs.planning.kernels.sweeps import evaluate_by_sweeps
from morl_envs.planning.planners.linear import solve_chain
from morl_envs.planning.planners.problem import Problem

# Full precision takes up to about this many sweeps on a chain that mixes well.
_SWEEPS_TO_EVALUATE = 64
_MOST_STEPS = 1e10


class Evaluation(NamedTuple):
    """A policy (S,) and its returns (S, d). They are unreliable if it takes too long to end."""

    policy: Ints
    returns: Floats
    reliable: bool = True


def evaluate_policy(problem: Problem, policy: Ints) -> Evaluation:
    """With no discount, the policy must surely end."""
    dynamics, n_states = problem.dynamics, problem.n_states
    if problem.deterministic:
        returns = np.empty((n_states, len(problem.objectives)))
        follow_paths(dynamics, policy, returns)
        return Evaluation(policy, returns)
    sweep_work = 15 * n_states + problem.sweep_work * n_states // len(problem.choices.pairs)
    if (budget := problem.solve_work // sweep_work) >= _SWEEPS_TO_EVALUATE:
        rows, ends_soon = Choices(np.arange(n_states + 1), policy), True
        if problem.gamma == 1:
            # On a chain that barely ends the returns may stand still, but its steps keep counting.
            steps = dynamics._replace(rewards=frozen(np.ones((1, problem.end + 1, 1))))
            ends_soon = evaluate_by_sweeps(steps, rows, budget) is not None
        if ends_soon and (swept := evaluate_by_sweeps(dynamics, rows, budget)) is not None:
            return Evaluation(policy, swept)
    chain = problem.continuation[policy]
    return Evaluation(policy, *chain_returns(chain, dynamics.rewards[0][policy], problem.gamma))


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
