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
_REWARD_NEIGHBOURS = (1, 2, 4, 8, 16, 32, 64, 128)
_RIDGES = (1e-3, 1e-1, 1e1)
_STEPS_HELD_OUT = 500
_NEIGHBOURS_PER_SLOPE = 4
_LEAST_SPREAD = 1e-4


class Prediction(NamedTuple):
    """For each of m points, k equally likely outcomes."""

    next_points: Floats
    """(m, k, n)."""
    rewards: Floats
    """(m, d): the mean reward."""
    ends: Floats
    """(m, k): 1 where the outcome terminates, and otherwise 0."""
    distance: Floats
    """(m,): to the nearest step."""


class LocalDynamics:
    """The steps of one action, in the unit cube.

    Each of a point's nearest steps gives one outcome: its termination, and its displacement,
    corrected by a local linear fit for the way from that step to the point. Each objective's
    reward is the mean over its own number of nearest steps, since only some may be noisy.

    Attributes:
        neighbours: how many steps give outcomes.
        ridge: how much the linear fit is held back.
        reward_neighbours: (d,), how many steps are averaged.
    """

    def __init__(self, log: Log, action: int, scale: Scale) -> None:
        taken = log.action == action
        self._points = scale.to_unit(log.point[taken])
        self._moves = scale.to_unit(log.next_point[taken]) - self._points
        self._rewards, self._ends = log.reward[taken], log.terminated[taken].astype(np.float64)
        self._tree = KDTree(self._points)
        self._n_fitted = _NEIGHBOURS_PER_SLOPE * (self._points.shape[1] + 1)
        self.neighbours, self.ridge = _NEIGHBOURS[0], _RIDGES[-1]
        self.reward_neighbours = np.ones(log.reward.shape[1], np.int64)
        if (count := len(self._points)) > _NEIGHBOURS[0]:
            held = np.arange(0, count, -(-count // _STEPS_HELD_OUT))
            others = self._nearest(self._points[held], _REWARD_NEIGHBOURS[-1] + 1)[1][:, 1:]
            self.neighbours, self.ridge = self._best_for_outcomes(held, others)
            self.reward_neighbours = self._best_for_rewards(held, others)

    def predict(self, points: Floats) -> Prediction:
        """The outcomes of the action at each point (m, n)."""
        most = max(self.neighbours, self._n_fitted, *self.reward_neighbours.tolist())
        distances, near = self._nearest(points, most)
        rewards = np.empty((len(points), len(self.reward_neighbours)))
        for objective, k in enumerate(self.reward_neighbours):
            rewards[:, objective] = self._rewards[near[:, :k], objective].mean(axis=1)
        next_points = points[:, None] + self._moves_at(points, near, self.neighbours, self.ridge)
        ends = self._ends[near[:, : self.neighbours]]
        return Prediction(next_points, rewards, ends, distances[:, 0])

    def _nearest(self, points: Floats, count: int) -> tuple[Floats, Ints]:
        distances, near = self._tree.query(points, min(count, len(self._points)))
        return distances.reshape(len(points), -1), near.reshape(len(points), -1)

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

    def _best_for_outcomes(self, held: Ints, others: Ints) -> tuple[int, float]:
        """The neighbours and the ridge that best predict the `held` steps from those near them."""
        # The floor keeps the rounding of a constant displacement from counting as an error.
        spread, variance = self._moves.std(axis=0) + _LEAST_SPREAD, self._ends.var() or 1.0

        def error(setting: tuple[int, float]) -> float:
            moves = self._moves_at(self._points[held], others, *setting).mean(axis=1)
            ends = self._ends[others[:, : setting[0]]].mean(axis=1)
            # Absolute errors, so that a few jumps, as at a wall, do not decide for all steps.
            of_moves = (np.abs(moves - self._moves[held]) / spread).sum()
            return float(of_moves + ((ends - self._ends[held]) ** 2).sum() / variance)

        return min(product(_NEIGHBOURS, _RIDGES), key=error)

    def _best_for_rewards(self, held: Ints, others: Ints) -> Ints:
        """Likewise, the neighbours (d,) for each objective."""
        differences = self._rewards[others] - self._rewards[held, None]
        errors = [(differences[:, :k].mean(axis=1) ** 2).sum(axis=0) for k in _REWARD_NEIGHBOURS]
        best: Ints = np.take(_REWARD_NEIGHBOURS, np.argmin(errors, axis=0))
        return best
