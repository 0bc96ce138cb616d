"""A set of policies with their returns, and the preferences for which each is best."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from morl_envs._support import checks
from morl_envs._support.arrays import Bools, Floats, Ints, frozen
from morl_envs.model.preferences import check_preferences
from morl_envs.planning.fronts.corners import best_points, corners_of, supporting_weights

WorstCases = Callable[[Floats, Ints], Floats]
"""Takes all points (n, d) and a menu, and finds the m cases in which the menu loses most. Returns
what each point would lose in each of those, (m, n). A case is a preference, or a point to match."""

_CASES_A_ROUND = 8
# Limits on the search for a menu: its bisections, the losses that it reads, and the branches of
# each set cover. They bear only on which menu is found; its gap is exact in any case.
_MOST_ROUNDS = 80
_MOST_ENTRIES = 4_000_000
_MOST_BRANCHES = 200


class Increment(NamedTuple):
    """A move from policy `start` of a front to policy `end`: what it gains, and what that costs."""

    start: int
    end: int
    gain: float
    cost: float
    ratio: float
    """The cost for each unit gained."""


@dataclass(frozen=True, eq=False)
class Front:
    """k policies and their returns, in rising order of the first objective. Arrays are read-only.

    Attributes:
        returns: (k, d), each policy's exact return from the start.
        policies: for a coverage set, actions (k, S), or (k, H, S) with a horizon. For a Pareto
            front, a tuple of `MemoryPolicy`.
        weights: (k, d), for each policy a preference from the middle of those that it serves;
            NaN where there is none.
        gap: in the rewards' own units. For a coverage set, the most that any preference on the
            simplex loses. For a Pareto front, every policy of the model is matched by a listed
            one to within this in every objective.
        complete: False if a limit stopped the search before the gap that was asked for.
        objectives: the objectives' names.
        signs: (d,), -1 for each objective of which less is better, and otherwise 1.
        kind: "coverage" for a convex coverage set, which is for weighted sums, or "pareto".
    """

    returns: Floats
    policies: Any = field(repr=False)
    weights: Floats = field(repr=False)
    gap: float
    complete: bool
    objectives: tuple[str, ...]
    signs: Floats = field(repr=False)
    kind: Literal["coverage", "pareto"] = "coverage"

    def __post_init__(self) -> None:
        for array in (self.returns, self.policies, self.weights, self.signs):
            if isinstance(array, np.ndarray):
                frozen(array)

    def __len__(self) -> int:
        return len(self.returns)

    @property
    def supported(self) -> Bools:
        """(k,): whether some weights make the policy the only best one."""
        return ~np.isnan(self.weights[:, 0])

    def best(self, w: ArrayLike) -> Any:
        """Find the best policy for a weighted sum.

        Args:
            w: one preference (d,), or several (n, d).

        Returns:
            The policy's index, or an array of n.

        Raises:
            ValueError: a preference has the wrong length, is all zero, is not finite, or has a
                negative weight, for which a front need not hold the best policy.
        """
        weights = check_preferences(w, len(self.objectives))
        if (weights < 0).any():
            raise ValueError(
                "w has a negative weight, and a front holds the best policies only for weights of "
                "0 or more; solve for that preference alone, or have the objective minimised"
            )
        best, _ = best_points(self.returns * self.signs, np.atleast_2d(weights))
        return int(best[0]) if weights.ndim == 1 else best

    def regions(self) -> list[Floats]:
        """Find the preferences that each policy serves.

        Returns:
            For each policy the vertices (m, d) of a polytope; none if it is not `supported`.
        """
        rows = np.flatnonzero(self.supported)
        if not len(rows):
            return [self.weights[:0]] * len(self)
        corners = corners_of(self.returns[rows] * self.signs)
        cuts = np.cumsum(np.bincount(rows[corners.point], minlength=len(self)))[:-1]
        return np.split(corners.weights[corners.corner[corners.point.argsort(stable=True)]], cuts)

    def menu(self, k: int) -> "Front":
        """Choose the few policies that lose least, in the sense of `gap`.

        Args:
            k: the most policies to keep.

        Returns:
            A front of the same kind, whose proven `gap` includes this front's own. No other k of
            these policies lose less, except on large fronts, where the search is cut short.

        Raises:
            ValueError: `k` is not a whole number of at least 1.
        """
        if checks.whole_number("k", k) >= len(self):
            return self
        points, pareto = self.returns * self.signs, self.kind == "pareto"
        worst_cases = _worst_points if pareto else _worst_preferences
        rows, loss = _best_menu(points, int(k), worst_cases)
        return replace(
            self,
            returns=self.returns[rows],
            policies=tuple(self.policies[i] for i in rows) if pareto else self.policies[rows],
            weights=self.weights[rows] if pareto else supporting_weights(points[rows]),
            gap=self.gap + loss,
        )

    def incremental_ratios(self, cost: int | str | None = None) -> list[Increment]:
        """What each step along a front of two objectives costs for each unit gained: its ICER.

        Policies that no weights pick are left out, as extended dominance asks.

        Args:
            cost: the objective that is given up, by name or index. By default it is the one that
                is minimised, or else the second.

        Returns:
            The steps from the cheapest policy to the one that gains most. Their ratios rise.

        Raises:
            ValueError: the front does not have two objectives, or `cost` is neither of them.
        """
        if len(self.objectives) != 2:
            raise ValueError(
                f"a cost for each unit gained needs two objectives, and the front has "
                f"{len(self.objectives)}; use a preference, or limits"
            )
        default = int(self.signs[1] <= self.signs[0])
        spent = default if cost is None else checks.objective_index("cost", cost, self.objectives)
        gains, costs = (self.returns * self.signs)[:, [1 - spent, spent]].T * [[1], [-1]]
        rows = [int(j) for j in gains.argsort() if self.supported[j]]
        steps = [
            (i, j, float(gains[j] - gains[i]), float(costs[j] - costs[i]))
            for i, j in pairwise(rows)
        ]
        return [Increment(i, j, gain, paid, paid / gain) for i, j, gain, paid in steps]


def _worst_preferences(points: Floats, menu: Ints) -> Floats:
    """For weighted sums. The best value is convex, so the loss peaks at a corner of the menu's."""
    corners = corners_of(points[menu]).weights
    best = best_points(points, corners)[1]
    worst = np.argsort(best_points(points[menu], corners)[1] - best)[:_CASES_A_ROUND]
    return best[worst, None] - corners[worst] @ points.T


def _worst_points(points: Floats, menu: Ints) -> Floats:
    """For a Pareto front. A point's loss against another is its shortfall where that is largest."""
    losses = np.min([(points - points[j]).max(axis=1) for j in menu], axis=0)
    # Neighbours would be much the same case, so take the worst in each part of the front.
    parts = np.array_split(np.arange(len(points)), min(_CASES_A_ROUND, len(points)))
    worst = [part[losses[part].argmax()] for part in parts]
    cases: Floats = (points[worst, None] - points).max(axis=2)
    return cases


def _best_menu(points: Floats, k: int, worst_cases: WorstCases) -> tuple[Ints, float]:
    """At most k rows of `points`, which are to be maximised, and their exact worst loss.

    Whether k points can keep the loss below a target in some listed cases is a set cover problem.
    The cases in which a cover turns out to lose more join the list, and the target is bisected. So
    no other k rows lose less, unless a limit on the effort is reached first.
    """
    cases, work = worst_cases(points, np.array([points.sum(axis=1).argmax()])), 0

    def loss_of(menu: Ints) -> float:
        """The menu's exact worst loss. Cases worse than those known for it join the list."""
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
        work += cases.size
        if lower >= upper * (1 - 1e-9) or work > _MOST_ENTRIES:
            break
        target = upper * (1 - 1e-9) if lower > 0.9 * upper else (lower + upper) / 2
        cover = _cover(cases <= target, k)
        if cover is None:
            lower = target
            continue
        loss_of(cover)  # For the cases that it adds.
        menu = filled(cover)
        if (loss := loss_of(menu)) < upper:
            best, upper = menu, loss
    return best, upper


def _cover(serves: Bools, k: int) -> Ints | None:
    """At most k columns that together serve every row, if any are found."""
    from scipy.optimize import LinearConstraint, milp  # Slow to import, and few commands need it.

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
