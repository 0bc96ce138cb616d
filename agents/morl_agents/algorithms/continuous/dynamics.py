"""What an action would do at any point, judged from the nearest steps that took it."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from morl_agents.algorithms.continuous.anchors import Scale
from morl_agents.algorithms.continuous.log import Log
from morl_envs._support.arrays import Floats, Ints

# Cross-validation chooses among these: few neighbours where steps are exact, more under noise.
_NEIGHBOURS = (2, 4, 8, 16, 32)
_RIDGES = (1e-3, 1e-1, 1e1)
_STEPS_HELD_OUT = 200
_NEIGHBOURS_PER_SLOPE = 4


class Prediction(NamedTuple):
    """For each of m points, k equally likely outcomes."""

    next_points: Floats
    """(m, k, n)."""
    rewards: Floats
    """(m, k, d)."""
    ends: Floats
    """(m, k): 1 where the outcome terminates, and otherwise 0."""
    distance: Floats
    """(m,): to the nearest step."""


class LocalDynamics:
    """The steps of one action, in the unit cube.

    Each of a point's nearest steps gives one outcome: its reward, its termination, and its
    displacement, corrected by a local linear fit for the way from that step to the point.
    """

    def __init__(self, log: Log, action: int, scale: Scale) -> None:
        taken = log.action == action
        self._points = scale.to_unit(log.point[taken])
        self._moves = scale.to_unit(log.next_point[taken]) - self._points
        self._rewards, self._ends = log.reward[taken], log.terminated[taken].astype(np.float64)
        self._tree = KDTree(self._points)
        self._n_fitted = _NEIGHBOURS_PER_SLOPE * (self._points.shape[1] + 1)
        self.neighbours, self.ridge = self._cross_validate(log.reward.std(axis=0))

    def predict(self, points: Floats) -> Prediction:
        """The outcomes of the action at each point (m, n)."""
        distances, near = self._nearest(points, max(self.neighbours, self._n_fitted))
        moves = self._moves_at(points, near, self.ridge)[:, : self.neighbours]
        near = near[:, : self.neighbours]
        return Prediction(
            points[:, None] + moves, self._rewards[near], self._ends[near], distances[:, 0]
        )

    def _nearest(self, points: Floats, count: int) -> tuple[Floats, Ints]:
        distances, near = self._tree.query(points, min(count, len(self._points)))
        return distances.reshape(len(points), -1), near.reshape(len(points), -1)

    def _moves_at(self, points: Floats, near: Ints, ridge: float) -> Floats:
        """The displacements of the steps `near` (m, k), had they been taken from the points."""
        offsets, moves = self._points[near] - points[:, None], self._moves[near]
        centred = offsets - offsets.sum(axis=1, keepdims=True) / near.shape[1]
        # The penalty grows with the distance, so that no slope is followed far from its steps.
        penalty = ridge * (offsets**2).sum(axis=(1, 2), keepdims=True) + 1e-18
        across = centred.transpose(0, 2, 1)
        gram = across @ centred + penalty * np.eye(points.shape[1])
        corrected: Floats = moves - offsets @ np.linalg.solve(gram, across @ moves)
        return corrected

    def _cross_validate(self, reward_spread: Floats) -> tuple[int, float]:
        """The neighbours and the ridge that best predict a step from all of the others."""
        count = len(self._points)
        if count <= _NEIGHBOURS[0]:
            return _NEIGHBOURS[0], _RIDGES[-1]
        held = np.arange(0, count, -(-count // _STEPS_HELD_OUT))
        near = self._nearest(self._points[held], max(_NEIGHBOURS[-1], self._n_fitted) + 1)[1][:, 1:]
        others = np.column_stack([self._rewards, self._ends])
        spread = np.concatenate([self._moves.std(axis=0), reward_spread, [self._ends.std()]])
        spread[spread < 1e-9 * np.abs(np.hstack([self._moves, others])).max(axis=0)] = np.inf
        spread[spread == 0] = np.inf
        actual = np.hstack([self._moves[held], others[held]])

        def error(setting: tuple[int, float]) -> float:
            k, ridge = setting
            moves = self._moves_at(self._points[held], near[:, : max(k, self._n_fitted)], ridge)
            guess = np.hstack([moves[:, :k].mean(axis=1), others[near[:, :k]].mean(axis=1)])
            return float((((guess - actual) / spread) ** 2).sum())

        return min(product(_NEIGHBOURS, _RIDGES), key=error)
