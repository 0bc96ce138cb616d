"""Linear upper bounds on a concave utility, from its values alone, and a test of its concavity."""

from typing import NamedTuple

import numpy as np

from morl_envs._support.arrays import Floats
from morl_envs.planning.fronts.corners import natural_scale, on_simplex
from morl_envs.planning.utilities.named import Utility

_STEPS = np.geomspace(1e-9, 1e-2, 8)
_JITTER = 1e-5
_CHORDS = 2_000


class Cut(NamedTuple):
    """u(v) ≤ level + slope·v for every return v. `slack` is the part of `level` that is caution."""

    level: float
    slope: Floats
    slack: float


class Tangents:
    """Cuts of a utility, given the returns (d, d) of the best policy for each objective alone."""

    def __init__(
        self, utility: Utility, extremes: Floats, signs: Floats, rng: np.random.Generator
    ) -> None:
        self._utility, self._signs, self._rng = utility, signs, rng
        self._ideal, self._nadir = extremes.diagonal(), (extremes * signs).min(axis=0) * signs
        self._steps = _STEPS[:, None, None] * np.diag(natural_scale(extremes) * signs)

    def near(self, point: Floats) -> Cut | None:
        """A cut that nearly touches the utility at `point`, unless it is not finite around there.

        Concavity puts each slope between the difference quotients on either side. The cut takes
        the one toward the better side, and is raised by the most that this can fall short.
        """
        signs, d = self._signs, len(point)
        if (weights := self._utility.rank_weights) is not None:
            return Cut(0.0, signs * weights[(point * signs).argsort().argsort()], 0.0)
        # An optimum often lies on a kink, where the two sides disagree. A random point does not.
        inside = self._nadir + self._rng.uniform(0.2, 0.8, d) * (self._ideal - self._nadir)
        point = point + _JITTER * (inside - point)
        better, worse = point + self._steps, point - self._steps
        values = self._utility.anywhere(np.vstack([point, *better, *worse]))
        here, (at_better, at_worse) = values[0], values[1:].reshape(2, len(_STEPS), d)
        room = np.maximum((self._ideal - point) * signs, 0.0)
        with np.errstate(all="ignore"):
            ahead = (at_better - here) / np.abs(better.diagonal(0, 1, 2) - point)
            behind = (here - at_worse) / np.abs(worse.diagonal(0, 1, 2) - point)
            slacks = np.where(room > 0, np.abs(behind - ahead) * room, 0.0).sum(axis=1)
            slacks += np.finfo(float).eps * (abs(here) + np.abs(ahead * point).sum(1)) * d / _STEPS
        if not np.isfinite(slacks).any():
            return None
        # Short steps suffer from rounding and long ones from curvature, so take the best.
        slope, slack = ahead[np.nanargmin(slacks)] * signs, float(np.nanmin(slacks))
        return Cut(float(here - slope @ point + slack), slope, slack)


def looks_concave(
    utility: Utility, points: Floats, cuts: list[Cut], rng: np.random.Generator
) -> bool:
    """Whether, among mixtures of `points`, the utility is above its chords and below its cuts."""
    ends = random_mixtures(len(points), 2 * _CHORDS, rng) @ points
    left, right = ends[:_CHORDS], ends[_CHORDS:]
    right = left + (right - left) * rng.choice([1.0, 0.3, 0.03], (_CHORDS, 1))
    samples = np.stack([left, right, (left + right) / 2])
    values = utility(samples.reshape(-1, points.shape[1])).reshape(3, -1)
    finite = values[np.isfinite(values)]
    if not len(finite):
        return True
    size = np.abs(np.where(np.isfinite(values), values, 0.0)).max(axis=0)
    rounding = 1e-10 * (size + np.median(np.abs(finite)))
    if (values[2] < (values[0] + values[1]) / 2 - rounding).any():
        return False
    allowance = 1e4 * rounding  # The slopes are only as good as differences of nearby values.
    return all((values[0] <= cut.level + left @ cut.slope + allowance).all() for cut in cuts)


def random_mixtures(n_policies: int, count: int, rng: np.random.Generator) -> Floats:
    """Weights (count, n_policies) on one to four policies each, so that edges are well covered."""
    shares = rng.exponential(size=(count, 4)) * (np.arange(4) <= rng.integers(4, size=(count, 1)))
    mixtures = np.zeros((count, n_policies))
    np.add.at(
        mixtures, (np.arange(count)[:, None], rng.integers(n_policies, size=(count, 4))), shares
    )
    return on_simplex(mixtures)
