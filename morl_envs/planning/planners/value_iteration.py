"""Value iteration for many preferences, for as long as it costs less than policy iteration."""

from threading import Event

import numpy as np

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.compiled import run_on_threads
from morl_envs.planning.kernels.lanes import LANES
from morl_envs.planning.kernels.rows import Choices
from morl_envs.planning.kernels.sweeps import optimize_blocks
from morl_envs.planning.planners.base import Optima, WarmStart
from morl_envs.planning.planners.problem import Problem

_SHORT_SWEEP = 5_000
# Policy iteration takes about this many solves.
_SOLVES = 4
_FEWEST_SWEEPS = 32


def value_iteration(
    problem: Problem, choices: Choices, weights: Floats, tolerance: Floats, warm: WarmStart | None
) -> tuple[Optima, Floats]:
    """Estimates, and each policy's least lead of a greedy action over the runner-up.

    The error is infinite where it did not converge. If the first block fails, no other is tried.
    """
    count = len(weights)
    summary = np.tile([0.0, np.inf, 0.0], (count, 1))
    policies = np.empty((count, problem.n_states), dtype=np.int32)
    budget = _SOLVES * min(count, LANES) * problem.solve_work // problem.sweep_work
    known = np.empty((0, 0, 0)) if warm is None else warm.returns
    nearest = np.zeros(count, np.int64) if warm is None else warm.nearest
    # Neighbours share their shortlists, which only pays where sweeps are long.
    order: Ints = np.arange(count)
    if problem.sweep_work > _SHORT_SWEEP:
        order = _by_neighbourhood(weights * problem.reward_scale)

    probe, failed = slice(0, min(count, LANES)), Event()

    def iterate(rows: slice) -> None:
        if failed.is_set():
            return
        optimize_blocks(
            problem.dynamics, choices, problem.initial, weights, tolerance,
            max(_FEWEST_SWEEPS, budget), problem.deterministic, known, nearest, summary, policies,
            np.empty((0, 0)), order[rows],
        )  # fmt: skip
        if rows is probe and np.isinf(summary[order[probe], 1]).all():
            failed.set()

    run_on_threads(iterate, [probe, *problem.tasks(range(probe.stop, count), 20)])
    if failed.is_set():  # What other threads did meanwhile must not change the result.
        summary[order[probe.stop :]] = 0.0, np.inf, 0.0
        policies[order[probe.stop :]] = policies[order[0]]
    return Optima(summary[:, 0], summary[:, 1] / 2, policies), summary[:, 2]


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
