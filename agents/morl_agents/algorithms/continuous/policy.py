"""Acting on any observation with the values of the finite model."""

from typing import Any

import numpy as np

from morl_agents.algorithms.continuous.approximation import Approximation, optimal_values
from morl_agents.algorithms.continuous.log import point_of
from morl_envs._support import checks
from morl_envs._support.arrays import Floats
from morl_envs.counts import steps
from morl_envs.model.index import Index
from morl_envs.model.momdp import MOMDP


class LookaheadPolicy:
    """Looks one step ahead from the true observation. Call it with an observation and a step.

    Args:
        approximation: predicts that step.
        model: its finite model, which gives the values after it.
        w: (d,), a checked preference.
        actions: numbers the environment's actions.

    Attributes:
        table: the best action index at each anchor, (S,) or (H, S).
        gamma: that of the model; likewise `horizon` and `objectives`.
    """

    def __init__(
        self, approximation: Approximation, model: MOMDP, w: Floats, actions: Index
    ) -> None:
        self._approximation, self._w, self._actions = approximation, w, actions
        self.gamma, self.horizon, self.objectives = model.gamma, model.horizon, model.objectives
        self.table, values = optimal_values(model, w)
        self._next_values = model.gamma * values

    def __call__(self, observation: Any, step: int = 0, action_mask: Any = None) -> Any:
        """The best action that is allowed; the first allowed one if none of them was ever tried.

        Args:
            observation: as the environment gives it.
            step: the steps taken in this episode so far. It matters where there is a horizon.
            action_mask: (A,), true for each action that may be taken.

        Returns:
            An action, as the environment takes it.

        Raises:
            ValueError: the observation is not of its space, or the step is past the horizon.
        """
        step = checks.whole_number("step", step, 0, self.horizon and self.horizon - 1)
        point = point_of(observation, self._approximation.scale.low.shape)
        later = self._next_values[step if self.horizon else 0]
        values = self._approximation.look_ahead(point, self._w, later)
        allowed = allowed_by(action_mask, len(values))
        return self._actions[int(np.flatnonzero(allowed)[values[allowed].argmax()])]


def allowed_by(action_mask: Any, n_actions: int) -> Any:
    """A checked action mask, which allows everything if there is none."""
    if action_mask is None:
        return np.ones(n_actions, np.bool_)
    return steps.action_mask(action_mask, n_actions)
