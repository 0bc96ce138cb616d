"""Every step that was taken, with its observations as they were seen."""

from typing import Any, NamedTuple

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints


class Log(NamedTuple):
    """N steps among observations of n coordinates, with A actions and d objectives.

    Attributes:
        point: (N, n), the observation before each step.
        action: (N,), as an index.
        reward: (N, d).
        next_point: (N, n).
        terminated: (N,). A step that was only truncated is like any other.
        first: (N,), whether the step began an episode.
        allowed: (N, A), the action mask at `point`.
    """

    point: Floats
    action: Ints
    reward: Floats
    next_point: Floats
    terminated: Bools
    first: Bools
    allowed: Bools

    @classmethod
    def empty(cls, n_axes: int, n_actions: int, n_objectives: int) -> "Log":
        points, flags = np.zeros((0, n_axes)), np.zeros(0, np.bool_)
        rewards, masks = np.zeros((0, n_objectives)), np.zeros((0, n_actions), np.bool_)
        return cls(points, np.zeros(0, np.int64), rewards, points, flags, flags, masks)

    def extended(self, steps: list[tuple[Any, ...]]) -> "Log":
        """This log, followed by more steps, each a tuple in the order of the attributes."""
        columns = zip(self, zip(*steps, strict=True), strict=True)
        return Log(*(np.concatenate([old, np.array(new, old.dtype)]) for old, new in columns))


def point_of(observation: Any, shape: tuple[int, ...]) -> Floats:
    """An observation of a Box of this shape, as a flat copy."""
    try:
        point = np.array(observation, np.float64)
    except (TypeError, ValueError):
        point = np.full(shape, np.nan)
    if point.size != np.prod(shape) or not np.isfinite(point).all():
        raise ValueError(
            f"the observation {observation!r} does not fit its space; it must be finite numbers "
            f"of shape {shape}"
        )
    return point.ravel()
