"""Scores as functions of returns, all maximised. The indicators are morl-baselines' own."""

import moocore
import numpy as np
from numpy.typing import ArrayLike

from morl_envs._support import checks
from morl_envs._support.arrays import Floats

# Returns that agree to this many digits of their objective's largest value are one point.
_DIGITS = 9
# The exact hypervolume takes time exponential in the objectives, or else in the points. It is
# affordable up to these objectives for any front, and up to these points for any objectives.
_FEW_OBJECTIVES, _FEW_POINTS = 6, 16
# In between, the most points by objectives for which it takes under a second.
_MOST_POINTS = {7: 150, 8: 70, 9: 40, 10: 30}
_MOOCORE_OBJECTIVES = 31
_SAMPLES = 20_000


def hypervolume(returns: ArrayLike, reference: ArrayLike) -> float:
    """The volume that some returns dominate.

    Args:
        returns: (n, d), all maximised.
        reference: (d,), the point above which the volume is measured.

    Returns:
        The volume; returns that are not above `reference` add nothing.

    Raises:
        ValueError: the shapes differ, a number is not finite, or the front is too large.
    """
    boxes = _boxes(returns, reference)
    if len(boxes) <= _FEW_POINTS and boxes.shape[1] > _FEW_OBJECTIVES:
        return _by_inclusion_and_exclusion(boxes)
    if boxes.shape[1] > _MOOCORE_OBJECTIVES:
        raise ValueError(
            f"the hypervolume of {len(boxes)} returns in {boxes.shape[1]} objectives would take "
            f"too long; give at most {_FEW_POINTS} returns, or {_MOOCORE_OBJECTIVES} objectives"
        )
    origin = np.zeros(boxes.shape[1])
    return float(moocore.hypervolume(boxes, ref=origin, maximise=True)) if len(boxes) else 0.0


def volume(returns: Floats, reference: Floats) -> float:
    """The hypervolume: exact where that is quick, and otherwise an estimate within about 1%."""
    boxes = _boxes(returns, reference)
    n, d = boxes.shape
    if d <= _FEW_OBJECTIVES or n <= _MOST_POINTS.get(d, _FEW_POINTS):
        return hypervolume(returns, reference)
    # Karp and Luby's estimate of a union, whose relative error does not depend on the units: draw
    # a box by its volume and a point in it, and divide by the number of boxes that hold the point.
    rng, sizes = np.random.default_rng(0), boxes.prod(axis=1)
    points = boxes[rng.choice(n, _SAMPLES, p=sizes / sizes.sum())] * rng.random((_SAMPLES, d))
    holders = sum((points <= box).all(axis=1).astype(int) for box in boxes)
    return float(sizes.sum() * np.mean(1 / holders))


def point_below(points: Floats) -> Floats:
    """The hypervolume's default reference: a tenth of each objective's range below its worst."""
    span, size = np.ptp(points, axis=0), np.abs(points).max(axis=0)
    margin = np.where(span > 1e-9 * size, span, np.where(size > 0, size, 1.0)) / 10
    below: Floats = points.min(axis=0) - margin
    return below


def utility_losses(utility: Floats, best: Floats) -> Floats:
    """The shortfall for each preference, with the solver's rounding error taken as none."""
    loss: Floats = best - utility
    loss[loss <= 1e-9 * np.abs(best).max()] = 0.0
    return loss


def utility_scores(utility: Floats, best: Floats, n_uniform: int) -> dict[str, float]:
    """From the utility for each preference, and the best. Means are over the first `n_uniform`."""
    loss = utility_losses(utility, best)
    return {
        "max_utility_loss": float(loss.max()),
        "mean_utility_loss": float(loss[:n_uniform].mean()),
        "expected_utility": float(utility[:n_uniform].mean()),
    }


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
    distance = float(moocore.igd(points, ref=wanted))
    return distance if distance > 10.0**-_DIGITS * np.abs(wanted).max() else 0.0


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


def _boxes(returns: ArrayLike, reference: ArrayLike) -> Floats:
    """The sides of the box between the reference and each non-dominated return above it."""
    points = np.atleast_2d(checks.float_array("returns", returns))
    corner = checks.float_array("reference", reference)
    if corner.shape != points.shape[1:] or not np.isfinite(points - corner).all():
        raise ValueError(
            f"returns must be finite (n, d) and reference finite (d,), "
            f"not {points.shape} and {corner.shape}"
        )
    sides: Floats = (points - corner)[(points > corner).all(axis=1)]
    return sides[moocore.is_nondominated(sides, maximise=True)] if len(sides) else sides


def _by_inclusion_and_exclusion(boxes: Floats) -> float:
    """The boxes of a subset overlap in a box, which counts with the sign of the subset's size."""
    overlaps, signs = boxes[:0], np.zeros(0)
    for box in boxes:
        overlaps = np.vstack([overlaps, np.minimum(overlaps, box), box])
        signs = np.concatenate([signs, -signs, [1.0]])
    return float(signs @ overlaps.prod(axis=1))


def _points(name: str, given: ArrayLike) -> Floats:
    points = np.atleast_2d(checks.float_array(name, given))
    if points.ndim != 2 or not points.size or not np.isfinite(points).all():
        raise ValueError(f"{name} must be one or more rows of finite numbers, shaped (n, d)")
    return points
