"""The geometry of u(w) = max_j w·v_j over the simplex: its corners, and each point's cell."""

from typing import NamedTuple

import numpy as np

from morl_envs._support.arrays import Floats, Ints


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
