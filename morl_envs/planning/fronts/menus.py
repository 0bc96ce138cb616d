"""The few policies of a front that lose least.

Whether k policies can keep the loss below a target in some listed cases is a set cover problem.
The cases in which a cover turns out to lose more are added to the list, and the target is bisected.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import LinearConstraint, milp

from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs.planning.fronts.corners import best_points, corners_of

WorstCases = Callable[[Floats, Ints], Floats]
"""From all points (n, d) and a menu, each point's loss (m, n) in the menu's worst few cases."""

_CASES_A_ROUND = 8
_MOST_ROUNDS = 80
_MOST_ENTRIES = 4_000_000
_MOST_BRANCHES = 200


def worst_preferences(points: Floats, menu: Ints) -> Floats:
    """For weighted sums. The best value is convex, so the loss peaks at a corner of the menu's."""
    corners = corners_of(points[menu]).weights
    best = best_points(points, corners)[1]
    worst = np.argsort(best_points(points[menu], corners)[1] - best)[:_CASES_A_ROUND]
    return best[worst, None] - corners[worst] @ points.T


def worst_points(points: Floats, menu: Ints) -> Floats:
    """For a Pareto front. A point's loss against another is its shortfall where that is largest."""
    losses = np.min([(points - points[j]).max(axis=1) for j in menu], axis=0)
    # Neighbours would be much the same case, so take the worst in each part of the front.
    parts = np.array_split(np.arange(len(points)), min(_CASES_A_ROUND, len(points)))
    worst = [part[losses[part].argmax()] for part in parts]
    cases: Floats = (points[worst, None] - points).max(axis=2)
    return cases


def best_menu(points: Floats, k: int, worst_cases: WorstCases) -> tuple[Ints, float]:
    """At most k rows of `points`, which are to be maximised, and their exact worst loss.

    No other k rows lose less, unless a limit on the effort is reached first.
    """
    cases, work = worst_cases(points, np.array([points.sum(axis=1).argmax()])), 0

    def loss_of(menu: Ints) -> float:
        nonlocal cases
        worst = worst_cases(points, menu)
        known = cases[:, menu].min(axis=1).max()
        cases = np.vstack([cases, worst[worst[:, menu].min(axis=1) > known]])
        return max(float(worst[:, menu].min(axis=1).max()), 0.0)

    def filled(menu: Ints) -> Ints:
        """Give each spare place to the best point for the worst case."""
        nonlocal work
        while len(menu) < k:
            work += len(menu) * len(points) // 10
            worst = worst_cases(points, menu)
            menu = np.append(menu, worst[worst[:, menu].min(axis=1).argmax()].argmin())
        return np.unique(menu)

    best = filled(np.array([cases.max(axis=0).argmin()]))
    lower, upper = 0.0, loss_of(best)
    for _ in range(_MOST_ROUNDS):
        if lower >= upper * (1 - 1e-9) or (work := work + cases.size) > _MOST_ENTRIES:
            break
        target = upper * (1 - 1e-9) if lower > 0.9 * upper else (lower + upper) / 2
        cover = _cover(cases <= target, k)
        if cover is None:
            lower = target
            continue
        loss_of(cover)
        if (loss := loss_of(menu := filled(cover))) < upper:
            best, upper = menu, loss
    return best, upper


def _cover(serves: Bools, k: int) -> Ints | None:
    """At most k columns that together serve every row, if any are found."""
    patterns, first = np.unique(np.packbits(serves, axis=0), axis=1, return_index=True)
    count = patterns.shape[1]
    result = milp(
        np.zeros(count),
        constraints=[
            LinearConstraint(serves[:, first], lb=1),
            LinearConstraint(np.ones(count), ub=k),
        ],
        integrality=1,
        bounds=(0, 1),
        options={"node_limit": _MOST_BRANCHES},
    )
    return None if result.x is None else first[result.x > 0.5]
