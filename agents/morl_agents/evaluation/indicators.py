"""Quality indicators of a set of returns, all maximised, as morl-baselines defines them."""

import moocore
import numpy as np
from numpy.typing import ArrayLike

from morl_envs._support import checks
from morl_envs._support.arrays import Floats

# Returns that agree to this many digits of their objective's largest value are one point.
_DIGITS = 9


def igd(returns: ArrayLike, reference_front: ArrayLike) -> float:
    """The inverted generational distance, which is 0 once the whole reference front is found.

    Args:
        returns: (n, d), all maximised. Dominated ones are left out.
        reference_front: (k, d), usually the true Pareto front.

    Returns:
        The mean Euclidean distance from a point of `reference_front` to the nearest return.

    Raises:
        ValueError: if either is empty or not finite, or their objectives differ in number.
    """
    points, wanted = non_dominated(returns), _points("reference_front", reference_front)
    if points.shape[1] != wanted.shape[1]:
        raise ValueError(
            f"returns has {points.shape[1]} objectives and reference_front {wanted.shape[1]}; "
            "give both the same ones"
        )
    return float(moocore.igd(points, ref=wanted))


def sparsity(returns: ArrayLike) -> float:
    """How far apart a front's points lie. One point scores 0, so read it beside `cardinality`.

    Args:
        returns: (n, d), all maximised. Dominated and repeated ones are left out.

    Returns:
        The mean squared gap between neighbours in each objective, summed over the objectives.

    Raises:
        ValueError: if `returns` is empty or not finite.
    """
    gaps = np.diff(np.sort(non_dominated(returns), axis=0), axis=0)
    return float((gaps**2).sum() / max(1, len(gaps)))


def cardinality(returns: ArrayLike) -> int:
    """The size of a front.

    Args:
        returns: (n, d), all maximised.

    Returns:
        How many distinct returns no other dominates.

    Raises:
        ValueError: if `returns` is empty or not finite.
    """
    return len(non_dominated(returns))


def non_dominated(returns: ArrayLike) -> Floats:
    """The distinct returns that no other dominates, with rounding errors taken as ties."""
    points = _points("returns", returns)
    size = np.abs(points).max(axis=0)
    rounded = (points / np.where(size > 0, size, 1.0)).round(_DIGITS)
    front: Floats = points[moocore.is_nondominated(rounded, maximise=True)]
    return front


def _points(name: str, given: ArrayLike) -> Floats:
    points = np.atleast_2d(checks.float_array(name, given))
    if points.ndim != 2 or not points.size or not np.isfinite(points).all():
        raise ValueError(f"{name} must be one or more rows of finite numbers, shaped (n, d)")
    return points
