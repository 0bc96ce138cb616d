"""Choosing the actions to learn from."""

import numpy as np

from morl_agents.algorithms.continuous.approximation import Approximation, optimal_values
from morl_envs._support.arrays import Bools, Floats
from morl_envs.model.index import Index
from morl_envs.planning.solving import planner_for
from morl_envs.wrappers.declarations import Task

_DISCOUNT = 0.98
_RANDOM_SHARE = 0.05
_FARTHEST = 4.0
_BONUS = 0.3


class Exploration:
    """A plan that heads for the pairs which are far from every step so far.

    With a preference it seeks that reward too, so that steps gather where good policies go.
    """

    def __init__(
        self, approximation: Approximation, task: Task, actions: Index, w: Floats | None
    ) -> None:
        self._approximation = approximation
        gains = np.minimum(approximation.distance / _FARTHEST, 1.0) ** 2
        if w is not None:
            size = np.abs(approximation.rewards).max(axis=(0, 1))
            gains = _BONUS * gains + approximation.rewards @ (w / np.where(size > 0, size, 1.0))
        task = task._replace(gamma=_DISCOUNT, horizon=None)
        model = approximation.model(task, actions, gains[..., None])
        values = optimal_values(model, np.ones(1))[1][0]
        later = (planner_for(model).continuation @ values)[:-1].reshape(gains.shape)
        self._action_values = gains + _DISCOUNT * later

    def choose(self, point: Floats, allowed: Bools, rng: np.random.Generator) -> int:
        """The index of an allowed action. One that was never tried comes first."""
        untried = allowed & ~self._approximation.tried
        if untried.any() or rng.random() < _RANDOM_SHARE:
            return int(rng.choice(np.flatnonzero(untried if untried.any() else allowed)))
        approximation = self._approximation
        corners, weights = approximation.anchors.around(approximation.scale.to_unit(point))
        return int(np.where(allowed, weights @ self._action_values[corners], -np.inf).argmax())
