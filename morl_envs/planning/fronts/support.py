"""Which points of a set a weighted sum can pick, and with what weights."""

import numpy as np
from scipy.optimize import linprog

from morl_envs._support.arrays import Floats
from morl_envs.planning.fronts.corners import corners_of, natural_scale, on_simplex

_LEAST_MARGIN = 1e-11
# Past this many objectives, listing the corners costs more than a linear programme for each point.
_MOST_OBJECTIVES_BY_CORNERS = 4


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
