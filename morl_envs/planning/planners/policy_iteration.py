"""Exact policy iteration for one preference at a time, and the breaking of ties."""

from collections.abc import Callable

import numpy as np

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.compiled import run_on_threads
from morl_envs.planning.kernels.improvement import ROUNDING, improve
from morl_envs.planning.kernels.rows import TIE, Choices, kept
from morl_envs.planning.planners.base import Optima
from morl_envs.planning.planners.policy_evaluation import Evaluation, evaluate_policy
from morl_envs.planning.planners.problem import Problem

_MOST_IMPROVING_SWEEPS = 200
# With no discount: the least relative gain that counts, and the steps that ties allow rounding for.
_UNDISCOUNTED_NOISE, _LONG_EPISODE = 1e-12, 1e6

Screen = Callable[[Floats, Choices, Ints, Ints], tuple[Ints, Choices]]
"""From weights, choices, a policy and its improvement: the policy to take, and the choices left."""


def iterate_policies(
    problem: Problem, choices: Choices, weights: Floats, best: Evaluation, screen: Screen | None
) -> Evaluation:
    """Improve and evaluate in turns, from `best`, until no action changes."""
    rewards = problem.scalar_rewards(weights)
    noise = ROUNDING if problem.gamma < 1 else _UNDISCOUNTED_NOISE
    sweeps = max(2, problem.solve_work // problem.sweep_work // 2)
    reliable_by_policy: dict[int, bool] = {}
    # Rounding could make two equally good policies each look better than the other.
    while (fingerprint := hash(best.policy.tobytes())) not in reliable_by_policy:
        reliable_by_policy[fingerprint] = best.reliable
        policy, values = best.policy.copy(), best.returns @ weights
        scale = float((np.abs(best.returns) @ np.abs(weights)).max())
        sweeps = min(sweeps, _MOST_IMPROVING_SWEEPS)
        if not improve(problem.dynamics, choices, rewards, values, policy, scale, noise, sweeps):
            return best
        if screen is not None:
            policy, remaining = screen(weights, choices, best.policy, policy)
            if remaining is not choices:
                choices, reliable_by_policy = remaining, {}
        best = evaluate_policy(problem, policy)
        # Many rounds mean that values spread slowly, and sweeps spread them more cheaply.
        sweeps += len(reliable_by_policy) // 2
    return best._replace(reliable=all(reliable_by_policy.values()))


def solve_exactly(
    problem: Problem, choices: Choices, weights: Floats, start: Evaluation, screen: Screen | None
) -> Evaluation:
    """Policy iteration; and again, among the optimal actions, for the sum of the objectives."""
    best = iterate_policies(problem, choices, weights, start, screen)
    if not problem.ignores_an_objective(weights):
        return best
    values, sizes = best.returns @ weights, np.abs(best.returns) @ np.abs(weights)
    q = problem.scalar_rewards(weights) + problem.gamma * (problem.continuation @ values)
    shortfall = np.repeat(q[best.policy], np.diff(choices.first)) - q[choices.pairs]
    # A near tie costs a little at every step, so what it costs in all is checked afterwards.
    steps = 1 / (1 - problem.gamma) if problem.gamma < 1 else _LONG_EPISODE
    least = values - max(10 * TIE, 1e-15 * steps) * sizes - ROUNDING * sizes.max()
    for tie in TIE * sizes.max() * np.array([1, 1e-2, 1e-4, 0]):
        if (tied := shortfall <= tie).sum() == problem.n_states:
            break
        rival = iterate_policies(problem, kept(choices, tied), problem.tie_weights, best, screen)
        if (rival.returns @ weights >= least).all():
            return rival._replace(reliable=best.reliable and rival.reliable)
    return best


def make_exact(
    problem: Problem,
    weights: Floats,
    optima: Optima,
    rows: Ints,
    solve_row: Callable[[int, Evaluation | None], Evaluation],
) -> None:
    """Overwrite these rows of `optima`. `solve_row` also gets a neighbouring row's answer."""

    def solve_in_turn(group: Ints) -> None:
        best = None
        for row in group.tolist():
            best = solve_row(row, best)
            optima.policies[row], optima.error[row] = best.policy, 0.0
            optima.values[row] = problem.initial @ best.returns @ weights[row]

    if not len(rows):
        return
    shares = weights[rows] / np.abs(weights[rows]).sum(axis=1, keepdims=True)
    rows = rows[np.lexsort(np.round(shares.T * 8))]
    size = 32 if problem.n_states > 1000 else len(rows)
    run_on_threads(solve_in_turn, [rows[i : i + size] for i in range(0, len(rows), size)])
