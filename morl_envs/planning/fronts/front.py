"""A set of policies with their returns, and the preferences for which each is best."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from morl_envs._support.arrays import Floats, Ints
from morl_envs.model.preferences import check_preferences
from morl_envs.planning.fronts.corners import best_points, corners_of


@dataclass(frozen=True, eq=False)
class Front:
    """A convex coverage set of k policies, in rising order of the first objective.

    Attributes:
        returns: (k, d), each policy's exact return from the start.
        policies: actions (k, S), or (k, H, S) with a horizon.
        weights: (k, d), for each policy a preference from the middle of those that it serves.
        gap: the most that any preference on the simplex loses, in the rewards' own units.
        complete: False if a limit stopped the search before the gap that was asked for.
    """

    returns: Floats
    policies: Ints = field(repr=False)
    weights: Floats = field(repr=False)
    gap: float
    complete: bool
    objectives: tuple[str, ...]
    signs: Floats = field(repr=False)

    def __len__(self) -> int:
        return len(self.returns)

    def best(self, w: ArrayLike) -> Any:
        """The index of the best policy for a preference (d,), or the indices for several (n, d)."""
        weights = check_preferences(w, len(self.objectives))
        best, _ = best_points(self.returns * self.signs, np.atleast_2d(weights))
        return int(best[0]) if weights.ndim == 1 else best

    def regions(self) -> list[Floats]:
        """For each policy, the vertices (m, d) of the polytope of preferences that it serves."""
        corners = corners_of(self.returns * self.signs)
        cuts = np.cumsum(np.bincount(corners.point, minlength=len(self)))[:-1]
        return np.split(corners.weights[corners.corner[corners.point.argsort(stable=True)]], cuts)
