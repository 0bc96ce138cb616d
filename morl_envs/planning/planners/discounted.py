"""Planning with a discount: value iteration where it is quick, and else policy iteration.

Planning with no discount shares `value_iteration` and `make_exact`.
"""

from collections.abc import Callable
from threading import Event, get_ident

import numpy as np

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.compiled import run_on_threads
from morl_envs.planning.planners.base import Optima, Planner, WarmStart
from morl_envs.planning.planners.flat_model import Choices, FlatModel
from morl_envs.planning.planners.lanes import LANES
from morl_envs.planning.planners.policy_evaluation import Evaluation, evaluate_policy
from morl_envs.planning.planners.policy_iteration import solve_exactly
from morl_envs.planning.planners.value_iteration import Sweeper

# Neighbouring preferences share their shortlists, which pays with more work in a sweep than this.
_LONG_SWEEP = 5_000
# Policy iteration, with the sweeps that improve its policies, costs about this many solves.
_SOLVES = 4
_FEWEST_SWEEPS = 32


class DiscountedPlanner(Planner):
    """Policy iteration finishes the preferences that did not converge, or may have a tie."""

    def optimize(
        self,
        weights: Floats,
        tolerance: Floats,
        warm: WarmStart | None = None,
        threshold: Floats | None = None,
    ) -> Optima:
        flat = self.flat
        optima, lead = value_iteration(flat, flat.choices, weights, tolerance, warm)
        failed = np.isinf(optima.error)
        may_tie = flat.ignores_an_objective(weights)
        # An action that leads by less than the error may be tied with one that dominates it.
        may_tie &= lead <= 4 * optima.error + 1e-9 * np.abs(optima.values)
        if threshold is not None:
            may_tie &= optima.values >= threshold

        def solve_row(row: int, neighbour: Evaluation | None) -> Evaluation:
            if failed[row] and warm is not None:
                start = Evaluation(
                    warm.policies[warm.nearest[row]], warm.returns[warm.nearest[row]]
                )
            elif failed[row] and neighbour is not None:
                start = neighbour
            else:
                start = evaluate_policy(flat, optima.policies[row])
            return solve_exactly(flat, flat.choices, weights[row], start, screen=None)

        make_exact(flat, weights, optima, np.flatnonzero(failed | may_tie), solve_row)
        return optima


def value_iteration(
    flat: FlatModel, choices: Choices, weights: Floats, tolerance: Floats, warm: WarmStart | None
) -> tuple[Optima, Floats]:
    """Run value iteration for as long as it costs less than policy iteration would.

    The first block of preferences is a probe: if none of it converges, no other is tried.

    Returns:
        The optima, whose error is infinite where it did not converge; and for each preference the
        least lead of a greedy action over the runner-up.
    """
    count = len(weights)
    values, error, lead = np.zeros(count), np.full(count, np.inf), np.zeros(count)
    policies = np.empty((count, flat.n_states), dtype=np.int32)
    budget = _SOLVES * min(count, LANES) * flat.solve_work // flat.sweep_work
    order: Ints = np.arange(count)
    if flat.sweep_work > _LONG_SWEEP and count > LANES:
        order = _by_neighbourhood(weights * flat.reward_scale)
    probe, failed = slice(0, min(count, LANES)), Event()
    sweepers: dict[int, Sweeper] = {}

    def solve_rows(task: slice) -> None:
        if failed.is_set():
            return
        if get_ident() not in sweepers:
            sweepers[get_ident()] = Sweeper(flat, choices, count, max(_FEWEST_SWEEPS, budget))
        sweeper, rows = sweepers[get_ident()], order[task]
        start = None if warm is None else warm.values(rows, weights)
        swept = sweeper.run(flat.dynamics.rewards[0], weights[rows], tolerance[rows], start)
        live_start = flat.initial * sweeper.live
        values[rows] = swept.values @ live_start + swept.shift * live_start.sum()
        error[rows], lead[rows], policies[rows] = swept.width / 2, swept.lead, swept.policies
        if flat.has_outliers.any():  # The sweeps stop at the rounding of the largest value.
            blurred = np.abs(swept.values).max(axis=1) > flat.ordinary_limit(weights[rows])
            error[rows[blurred]] = np.inf
        if task is probe and np.isinf(swept.width).all():
            failed.set()

    run_on_threads(solve_rows, [probe, *flat.tasks(range(probe.stop, count), 20)])
    if failed.is_set():  # What other threads did meanwhile must not change the result.
        others = order[probe.stop :]
        values[others], error[others], policies[others] = 0.0, np.inf, policies[order[0]]
    return Optima(values, error, policies), lead


def make_exact(
    flat: FlatModel,
    weights: Floats,
    optima: Optima,
    rows: Ints,
    solve_row: Callable[[int, Evaluation | None], Evaluation],
) -> None:
    """Overwrite these rows of `optima` with the exact answers of `solve_row`.

    Similar preferences are solved in turn, and `solve_row` gets the last one's answer as a start.
    """

    def solve_in_turn(group: Ints) -> None:
        best = None
        for row in group.tolist():
            best = solve_row(row, best)
            optima.policies[row], optima.error[row] = best.policy, 0.0
            optima.values[row] = flat.initial @ best.returns @ weights[row]

    if not len(rows):
        return
    shares = weights[rows] / np.abs(weights[rows]).sum(axis=1, keepdims=True)
    rows = rows[np.lexsort(np.round(shares.T * 8))]
    size = 32 if flat.n_states > 1000 else len(rows)
    run_on_threads(solve_in_turn, [rows[i : i + size] for i in range(0, len(rows), size)])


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
