"""A set of policies with their returns, and the preferences for which each is best."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from morl_envs._support import checks
from morl_envs._support.arrays import Bools, Floats
from morl_envs.model.preferences import check_preferences
from morl_envs.planning.fronts.corners import best_points, corners_of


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
    """k policies and their returns, in rising order of the first objective.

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
            ValueError: a preference has the wrong length, is all zero or is not finite.
        """
        weights = check_preferences(w, len(self.objectives))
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
        # Imported here, so that commands which need no menu do not load SciPy's solvers.
        from morl_envs.planning.fronts import menus, support

        if checks.whole_number("k", k) >= len(self):
            return self
        points, pareto = self.returns * self.signs, self.kind == "pareto"
        worst_cases = menus.worst_points if pareto else menus.worst_preferences
        rows, loss = menus.best_menu(points, int(k), worst_cases)
        return replace(
            self,
            returns=self.returns[rows],
            policies=tuple(self.policies[i] for i in rows) if pareto else self.policies[rows],
            weights=self.weights[rows] if pareto else support.supporting_weights(points[rows]),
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
