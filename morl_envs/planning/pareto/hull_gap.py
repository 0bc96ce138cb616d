"""A second proof of a Pareto front's gap: no return lies beyond the coverage set's hull.

Where chance or many steps mix the choices, the front lies close to that hull, and this bound is
far tighter than the sum of the roundings.
"""

import numpy as np

from morl_envs._support.arrays import Floats
from morl_envs.planning.fronts.corners import best_points
from morl_envs.planning.pareto.vector_sets import undominated

_MINUS_INFINITY = -1e200  # Finite, so that a weight of 0 cancels it.
_MOST_WORK = 300_000_000


def hull_gap(points: Floats, weights: Floats, optimal_values: Floats) -> float:
    """A bound on how far a return can exceed all of `points`, each in some objective.

    The vectors that no point strictly dominates lie above the inner corners of the points'
    staircase. A return that exceeds the points by t lies above c + t for such a corner c, and
    then w·c + t ≤ V*(w) for every w on the simplex. Only the worst corner is refined each time, so
    the bound holds whenever the work runs out.

    Args:
        points: (k, d), to be maximised.
        weights: (n, d), on the simplex, its vertices among them.
        optimal_values: (n,), an upper bound on V* at each.
    """
    d = points.shape[1]
    corners, room = np.full((1, d), _MINUS_INFINITY), np.array([np.inf])
    planes = np.column_stack([weights, -optimal_values])
    columns, work = np.ascontiguousarray(points.T), 0
    while work < _MOST_WORK:
        margins = (columns - corners[room.argmax(), :, None]).min(axis=0)
        if margins.max() <= 0:
            break
        point = points[margins.argmax()]
        covered = (corners < point).all(axis=1)
        split = np.where(np.eye(d, dtype=bool), point, corners[covered, None]).reshape(-1, d)
        if d > 2:
            ranks = np.column_stack([np.unique(x, return_inverse=True)[1] for x in split.T])
            split = split[undominated(-ranks.astype(np.float64), np.zeros(len(split), int), 1.0)]
        corners = np.vstack([corners[~covered], split])
        beyond = best_points(planes, np.column_stack([split, np.ones(len(split))]))[1]
        room = np.append(room[~covered], -beyond)
        work += 20_000 * d + points.size + 5 * corners.size + len(split) * len(weights)
    return max(float(room.max()), 0.0)
