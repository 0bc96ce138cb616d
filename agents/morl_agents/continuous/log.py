"""Every step that was taken, with its observations as they were seen."""

from typing import NamedTuple

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints


class Step(NamedTuple):
    """One row of a `Log`."""

    point: Floats
    action: int
    reward: Floats
    next_point: Floats
    terminated: bool
    first: bool
    allowed: Bools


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

    def extended(self, steps: list[Step]) -> "Log":
        """This log, followed by more steps."""
        columns = zip(self, zip(*steps, strict=True), strict=True)
        return Log(*(np.concatenate([old, np.array(new, old.dtype)]) for old, new in columns))
