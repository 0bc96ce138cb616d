"""The geometry of u(w) = max_j w·v_j over the simplex, for points v_j.

A point's *cell* is the polytope of preferences for which it is best, and the *corners* are the
vertices of the cells. A point with a cell of its own is *supported*.
"""

from typing import NamedTuple

import numpy as np

from morl_envs._support.arrays import Floats, Ints

# By this share of the range a point must lead all others, to be the only best.
_LEAST_MARGIN = 1e-11
# Past this many objectives, listing the corners costs more than a linear programme for each point.
_MOST_OBJECTIVES_BY_CORNERS = 4


class Corners(NamedTuple):
    """Corner `corner[i]` is a vertex of the cell in which point `point[i]` is best."""

    weights: Floats
    corner: Ints
    point: Ints
    facets: int
    """How many Qhull made, which decides its time. Where points tie, a corner has many."""

    def centres(self, n_points: int) -> Floats:
        """The mean corner of each point's cell; NaN for a point that has none."""
        sums = np.zeros((n_points, self.weights.shape[1]))
        np.add.at(sums, self.point, self.weights[self.corner])
        with np.errstate(invalid="ignore"):
            centres: Floats = sums / sums.sum(axis=1, keepdims=True)
        return centres


def natural_scale(points: Floats) -> Floats:
    """A unit for each objective in which its range is about 1, whatever unit it came in."""
    scale = np.maximum(np.ptp(points, axis=0), 1e-3 * np.abs(points).max(axis=0))
    return np.where(scale > 0, scale, 1.0)


def on_simplex(weights: Floats) -> Floats:
    """Each row scaled to sum to 1."""
    normalized: Floats = weights / weights.sum(axis=-1, keepdims=True)
    return normalized


def best_points(points: Floats, weights: Floats) -> tuple[Ints, Floats]:
    """The best point for each preference, and u there."""
    rows = max(1, 1_000_000 // len(points))
    best = np.concatenate(
        [(weights[i : i + rows] @ points.T).argmax(axis=1) for i in range(0, len(weights), rows)]
    )
    return best, np.einsum("ij,ij->i", weights, points[best])


def corners_of(points: Floats) -> Corners:
    """The corners of u for points (k, d) that are to be maximised, in any units."""
    scale = natural_scale(points)
    # Moving every point by one vector adds a linear function to u, which keeps its corners.
    shifted = (points - points.max(axis=0)) / scale
    varied = shifted.min(axis=0) < -1e-11
    if varied.sum() < 2:
        axes = np.arange(points.shape[1])
        best = int(shifted[:, varied].sum(axis=1).argmax())
        return Corners(np.eye(len(axes)), axes, np.full(len(axes), best), len(axes))
    inner = _intersect(shifted[:, varied])
    weights = np.zeros((len(inner.weights), points.shape[1]))
    weights[:, varied] = inner.weights
    # Every cell reaches the axis of an objective on which all points agree. Qhull chokes there.
    axes, active = np.flatnonzero(~varied), np.unique(inner.point)
    return Corners(
        np.vstack([on_simplex(weights / scale), np.eye(points.shape[1])[axes]]),
        np.concatenate([inner.corner, np.repeat(len(weights) + np.arange(len(axes)), len(active))]),
        np.concatenate([inner.point, np.tile(active, len(axes))]),
        inner.facets + len(axes),
    )


def _intersect(points: Floats) -> Corners:
    """The vertices of {(w, u): w·v <= u <= 2} for points in [-1, 0], w's last entry implied."""
    from scipy.spatial import HalfspaceIntersection, QhullError  # Slow, and few commands need it.

    count, free = len(points), points.shape[1] - 1
    halfspaces = np.zeros((count + free + 2, free + 2))
    halfspaces[:count, :free] = points[:, :-1] - points[:, -1:]
    halfspaces[:count, free], halfspaces[:count, -1] = -1.0, points[:, -1]
    halfspaces[count:-2, :free] = -np.eye(free)
    halfspaces[-2, :free], halfspaces[-2, -1] = 1.0, -1.0
    halfspaces[-1, free:] = 1.0, -2.0
    inside = np.append(np.full(free, 1 / (free + 1)), 1.0)
    try:
        # Triangulated, since SciPy cannot list the merged facets that ties produce.
        hull = HalfspaceIntersection(
            halfspaces, inside, qhull_options="Qt Qx" if free > 3 else "Qt"
        )
    except QhullError:
        hull = HalfspaceIntersection(halfspaces, inside, qhull_options="QJ")
    lower = hull.intersections[:, -1] < 1.0
    partial, facets = hull.intersections[lower, :-1], np.array(hull.dual_facets)[lower]
    weights = np.column_stack([partial, 1 - partial.sum(axis=1)])
    row, slot = np.nonzero(facets >= count)
    weights[row, facets[row, slot] - count] = 0.0
    weights[weights < 1e-14] = 0.0
    # The triangles of one facet all give the same corner.
    _, first, merged = np.unique(weights.round(12), axis=0, return_index=True, return_inverse=True)
    row, slot = np.nonzero(facets < count)
    corner, point = np.divmod(np.unique(merged.ravel()[row] * count + facets[row, slot]), count)
    return Corners(on_simplex(weights[first]), corner, point, len(facets))


def supporting_weights(points: Floats) -> Floats:
    """For each of points (k, d), weights that make it the only best; NaN where there are none."""
    scale = natural_scale(points)
    scaled = (points - points.max(axis=0)) / scale
    if len(points) == 1 or points.shape[1] <= _MOST_OBJECTIVES_BY_CORNERS:
        weights = corners_of(scaled).centres(len(points))
    else:
        weights = np.array([_widest_margin(scaled, j) for j in range(len(points))])
    for j in np.flatnonzero(~np.isnan(weights[:, 0])):
        values = scaled @ weights[j]
        if np.count_nonzero(values > values[j] - _LEAST_MARGIN) > 1:
            weights[j] = np.nan
    return on_simplex(weights / scale)


def _widest_margin(points: Floats, j: int) -> Floats:
    """The weights for which point j leads the others by most."""
    from scipy.optimize import linprog  # Slow to import, and few commands need it.

    d, behind = points.shape[1], np.delete(points, j, axis=0) - points[j]
    result = linprog(
        np.append(np.zeros(d), -1.0),
        A_ub=np.column_stack([behind, np.ones(len(behind))]),
        b_ub=np.zeros(len(behind)),
        A_eq=[np.append(np.ones(d), 0.0)],
        b_eq=[1.0],
        bounds=[(0, 1)] * d + [(None, None)],
        options={"presolve": False},
    )
    weights: Floats = np.maximum(result.x[:d], 0.0)
    return weights
