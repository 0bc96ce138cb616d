"""Acting on any observation with the values of the finite model."""

from typing import Any

import numpy as np

from morl_agents.continuous.approximation import Approximation
from morl_agents.continuous.spaces import allowed_by, point_of
from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints
from morl_envs.model.index import Index
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.evaluation import state_returns
from morl_envs.planning.solving import planner_for, solve
from morl_envs.simulation.policy import MarkovPolicy


class LookaheadPolicy(MarkovPolicy):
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
        self._take_terms(model)
        self.table = solve(model, w).policy
        self._next_values = model.gamma * next_values(model, self.table, w)

    def __call__(self, observation: Any, step: int | None = 0, action_mask: Any = None) -> Any:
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
        step = checks.whole_number("step", step or 0, 0, self.horizon and self.horizon - 1)
        point = point_of(observation, self._approximation.scale.low.shape)
        later = self._next_values[step if self.horizon else 0]
        values = self._approximation.look_ahead(point, self._w, later)
        allowed = allowed_by(action_mask, self._actions)
        return self._actions[int(np.flatnonzero(allowed)[values[allowed].argmax()])]


def next_values(model: MOMDP, table: Ints, w: Floats) -> Floats:
    """A policy's value of each state once a step is taken: (1, S), or (H, S) by that step."""
    if model.horizon is None:
        return (state_returns(model, table) @ w)[None]
    values, states, rewards = np.zeros(table.shape), np.arange(model.n_states), model.rewards @ w
    for step in range(model.horizon - 1, 0, -1):
        values[step - 1] = (rewards + values_after(model, values[step]))[states, table[step]]
    return values


def values_after(model: MOMDP, values: Floats) -> Floats:
    """The discounted mean (S, A) of the values (S,) of the states that each pair leads to."""
    means: Floats = (planner_for(model).continuation @ values)[:-1]
    return model.gamma * means.reshape(model.allowed.shape)
