"""Value iteration for many preferences, for as long as it costs less than policy iteration."""

from threading import Event, get_ident

import numpy as np

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.compiled import run_on_threads
from morl_envs.planning.kernels.lanes import LANES
from morl_envs.planning.kernels.rows import Choices
from morl_envs.planning.planners.base import Optima, WarmStart
from morl_envs.planning.planners.problem import Problem
from morl_envs.planning.planners.sweeper import Sweeper

_SHORT_SWEEP = 5_000
# Policy iteration, with the sweeps that improve its policies, costs about this many solves.
_SOLVES = 6
_FEWEST_SWEEPS = 32


def value_iteration(
    problem: Problem, choices: Choices, weights: Floats, tolerance: Floats, warm: WarmStart | None
) -> tuple[Optima, Floats]:
    """Estimates, and each policy's least lead of a greedy action over the runner-up.

    The error is infinite where it did not converge. If the first block fails, no other is tried.
    """
    count = len(weights)
    values, error, lead = np.zeros(count), np.full(count, np.inf), np.zeros(count)
    policies = np.empty((count, problem.n_states), dtype=np.int32)
    budget = _SOLVES * min(count, LANES) * problem.solve_work // problem.sweep_work
    # Neighbours share their shortlists, which only pays where sweeps are long.
    order: Ints = np.arange(count)
    if problem.sweep_work > _SHORT_SWEEP and count > LANES:
        order = _by_neighbourhood(weights * problem.reward_scale)
    probe, failed = slice(0, min(count, LANES)), Event()
    sweepers: dict[int, Sweeper] = {}

    def solve_rows(task: slice) -> None:
        if failed.is_set():
            return
        if get_ident() not in sweepers:
            sweepers[get_ident()] = Sweeper(problem, choices, count, max(_FEWEST_SWEEPS, budget))
        sweeper, rows = sweepers[get_ident()], order[task]
        start = None if warm is None else warm.values(rows, weights)
        swept = sweeper.run(problem.dynamics.rewards[0], weights[rows], tolerance[rows], start)
        live_start = problem.initial * sweeper.live
        values[rows] = swept.values @ live_start + swept.shift * live_start.sum()
        error[rows], lead[rows], policies[rows] = swept.width / 2, swept.lead, swept.policies
        if task is probe and np.isinf(swept.width).all():
            failed.set()

    run_on_threads(solve_rows, [probe, *problem.tasks(range(probe.stop, count), 20)])
    if failed.is_set():  # What other threads did meanwhile must not change the result.
        others = order[probe.stop :]
        values[others], error[others], policies[others] = 0.0, np.inf, policies[order[0]]
    return Optima(values, error, policies), lead


def _by_neighbourhood(weights: Floats) -> Ints:
    """An order in which each block of lanes points one way, by halving along the widest axis."""
    shares = weights / (np.abs(weights).sum(axis=1, keepdims=True) + 1e-300)
    order = position = np.arange(len(weights))
    for level in range(((len(weights) - 1) // LANES).bit_length(), 0, -1):
        points, size = shares[order], LANES << level
        group, starts = position // size, position[::size]
        extent = np.maximum.reduceat(points, starts) - np.minimum.reduceat(points, starts)
        order = order[np.lexsort((points[position, extent.argmax(axis=1)[group]], group))]
    return order
