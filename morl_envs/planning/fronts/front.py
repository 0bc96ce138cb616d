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
    """A convex coverage set of k policies, in rising order of the first objective."""

    returns: Floats
    """(k, d): each policy's exact return from the start."""
    policies: Ints = field(repr=False)
    """(k, S), or (k, H, S) with a horizon."""
    weights: Floats = field(repr=False)
    """(k, d): for each policy, a preference from the middle of those for which it is best."""
    gap: float
    """The most that any preference on the simplex loses, in the rewards' own units."""
    complete: bool
    """False if a limit stopped the search before the gap that was asked for."""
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
        order = np.argsort(corners.point, kind="stable")
        cuts = np.searchsorted(corners.point[order], np.arange(1, len(self)))
        return np.split(corners.weights[corners.corner[order]], cuts)
