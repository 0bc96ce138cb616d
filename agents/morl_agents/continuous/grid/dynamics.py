"""What an action would do at any point, judged from the nearest steps that took it."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from morl_agents.continuous.grid.anchors import Scale
from morl_envs._support.arrays import Bools, Floats, Ints

# Cross-validation chooses among these: few neighbours where steps are exact, more under noise.
_NEIGHBOURS = (2, 4, 8, 16, 32, 64)
_MEAN_NEIGHBOURS = (1, 2, 4, 8, 16, 32, 64, 128)
_RIDGES = (1e-3, 1e-1, 1e1)
_MOST_OUTCOMES = 6
_STEPS_HELD_OUT = 500
_NEIGHBOURS_PER_SLOPE = 4
_LEAST_SPREAD = 1e-4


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


class Prediction(NamedTuple):
    """For each of m points, k equally likely outcomes."""

    next_points: Floats
    """(m, k, n)."""
    rewards: Floats
    """(m, d): the mean reward."""
    ends: Floats
    """(m,): the chance that the step terminates."""
    distance: Floats
    """(m,): to the nearest step."""


class LocalMean:
    """The mean of the values (N, d) of the nearest points (N, n), or 0 if there are none.

    Each column has its own number of neighbours, since only some may be noisy.
    """

    def __init__(self, points: Floats, values: Floats) -> None:
        self._tree, self._values = KDTree(points), values
        self._neighbours = np.ones(values.shape[1], np.int64)
        self._varies = bool((values != values[:1]).any())
        if self._varies:
            held, others = _held_out(self._tree, _MEAN_NEIGHBOURS[-1])
            misses = values[others] - values[held, None]
            errors = [(misses[:, :k].mean(axis=1) ** 2).sum(axis=0) for k in _MEAN_NEIGHBOURS]
            self._neighbours = np.take(_MEAN_NEIGHBOURS, np.argmin(errors, axis=0))

    def __call__(self, points: Floats) -> Floats:
        means = np.zeros((len(points), len(self._neighbours)))
        means[:] = self._values[0] if len(self._values) else 0.0
        if self._varies and len(points):
            near = _nearest(self._tree, points, self._neighbours.max())[1]
            for column, k in enumerate(self._neighbours):
                means[:, column] = self._values[near[:, :k], column].mean(axis=1)
        return means


class LocalDynamics:
    """The steps of one action, in the unit cube.

    Each of a point's nearest steps gives one outcome: its displacement, corrected by a local linear
    fit for the way from that step to the point. Rewards and terminations are local means.

    Attributes:
        neighbours: how many steps give the mean displacement.
        ridge: how much the linear fit is held back.
    """

    def __init__(self, log: Log, action: int, scale: Scale) -> None:
        taken = log.action == action
        self._points = scale.to_unit(log.point[taken])
        self._moves = scale.to_unit(log.next_point[taken]) - self._points
        rewards, ends = log.reward[taken], log.terminated[taken]
        # Kept apart, or a plan could collect a share of a final prize again and again.
        self._final_reward = LocalMean(self._points[ends], rewards[ends])
        self._other_reward = LocalMean(self._points[~ends], rewards[~ends])
        self._end_chance = LocalMean(self._points, ends[:, None].astype(np.float64))
        self._tree = KDTree(self._points)
        self._n_fitted = _NEIGHBOURS_PER_SLOPE * (self._points.shape[1] + 1)
        self.neighbours, self.ridge = self._cross_validate()

    def predict(self, points: Floats) -> Prediction:
        """The outcomes of the action at each point (m, n)."""
        distances, near = _nearest(self._tree, points, max(self.neighbours, self._n_fitted))
        moves = self._moves_at(points, near, self.neighbours, self.ridge)
        # A few outcomes show the spread and keep the model sparse. The mean is that of all.
        few = moves[:, :_MOST_OUTCOMES]
        next_points = few + (points + moves.mean(axis=1) - few.mean(axis=1))[:, None]
        ends = self._end_chance(points)
        rewards, may_end = (1 - ends) * self._other_reward(points), ends[:, 0] > 0
        rewards[may_end] += ends[may_end] * self._final_reward(points[may_end])
        return Prediction(next_points, rewards, ends[:, 0], distances[:, 0])

    def _moves_at(self, points: Floats, near: Ints, k: int, ridge: float) -> Floats:
        """The displacements (m, k, n) of the nearest steps, had they been taken from the points."""
        near = near[:, : max(k, self._n_fitted)]
        offsets, moves = self._points[near] - points[:, None], self._moves[near]
        centred = offsets - offsets.sum(axis=1, keepdims=True) / near.shape[1]
        # The penalty grows with the distance, so that no slope is followed far from its steps.
        penalty = ridge * (offsets**2).sum(axis=(1, 2), keepdims=True) + 1e-18
        across = centred.transpose(0, 2, 1)
        gram = across @ centred + penalty * np.eye(points.shape[1])
        corrected: Floats = moves[:, :k] - offsets[:, :k] @ np.linalg.solve(gram, across @ moves)
        return corrected

    def _cross_validate(self) -> tuple[int, float]:
        """The neighbours and the ridge that best predict a step from the others near it."""
        if len(self._points) <= _NEIGHBOURS[0]:
            return _NEIGHBOURS[0], _RIDGES[-1]
        held, others = _held_out(self._tree, max(_NEIGHBOURS[-1], self._n_fitted))
        # The floor keeps the rounding of a constant displacement from counting as an error.
        spread = self._moves.std(axis=0) + _LEAST_SPREAD

        def error(setting: tuple[int, float]) -> float:
            moves = self._moves_at(self._points[held], others, *setting).mean(axis=1)
            # Absolute errors, so that a few jumps, as at a wall, do not decide for all steps.
            return float((np.abs(moves - self._moves[held]) / spread).sum())

        return min(product(_NEIGHBOURS, _RIDGES), key=error)


def _nearest(tree: KDTree, points: Floats, count: int) -> tuple[Floats, Ints]:
    """The distances and the indices (m, k) of up to so many neighbours of each point."""
    distances, near = tree.query(points, min(count, tree.n))
    return distances.reshape(len(points), -1), near.reshape(len(points), -1)


def _held_out(tree: KDTree, count: int) -> tuple[Ints, Ints]:
    """Some of a tree's points (m,), and up to so many of the others (m, k) nearest to each."""
    held = np.arange(0, tree.n, -(-tree.n // _STEPS_HELD_OUT))
    near = _nearest(tree, tree.data[held], count + 1)[1]
    # Among equal points, the one that is held out need not come first.
    return held, np.where(near == held[:, None], near[:, :1], near)[:, 1:]
