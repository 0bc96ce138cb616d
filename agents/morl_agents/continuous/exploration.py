"""Choosing the actions to learn from."""

from collections.abc import Callable

import numpy as np

from morl_agents.continuous.approximation import Approximation
from morl_agents.continuous.policy import next_values, values_after
from morl_envs._support.arrays import Bools, Floats
from morl_envs.model.index import Index
from morl_envs.model.preferences import draw_preference
from morl_envs.planning.solving import solve
from morl_envs.wrappers.declarations import Task

# A plan lasts for so many steps, or until the data have grown by this share if that is later.
_STEPS_PER_PLAN = 100
_GROWTH_PER_PLAN = 0.15
_RANDOM_SHARE = 0.05
_DISCOUNT = 0.98
# A pair is wholly new at this distance from its nearest step, and farther is no better. On a fine
# grid the strides decide, or the gaps between steps would look as new as the places beyond them.
_NEW_CELLS, _NEW_STRIDES = 4.0, 2.0
_NOVELTY_BESIDE_REWARD = 0.3


class Exploration:
    """Heads for the pairs of an anchor and an action that are far from every step so far.

    Some plans also seek the reward of a random preference, so that steps gather where good
    policies go, and a reward that only looks good is tried.

    Args:
        task: the agent's.
        actions: numbers the environment's actions.
        rng: the agent's.
        survey: gives the approximation of all steps so far, and whether to seek reward next.
    """

    def __init__(
        self,
        task: Task,
        actions: Index,
        rng: np.random.Generator,
        survey: Callable[[], tuple[Approximation, bool]],
    ) -> None:
        self._actions, self._rng, self._survey = actions, rng, survey
        self._task = task._replace(gamma=_DISCOUNT, horizon=None)
        self._next_plan = _STEPS_PER_PLAN
        self._plan: tuple[Approximation, Floats] | None = None

    def choose(self, point: Floats, allowed: Bools, steps: int) -> int:
        """The index of an action, where the survey holds so many `steps`."""
        if steps >= self._next_plan:
            self._next_plan = steps + max(_STEPS_PER_PLAN, int(_GROWTH_PER_PLAN * steps))
            self._plan = self._new_plan(*self._survey())
        if self._plan is None or self._rng.random() < _RANDOM_SHARE:
            return int(self._rng.choice(np.flatnonzero(allowed)))
        known, values = self._plan
        if (untried := allowed & ~known.tried).any():
            return int(self._rng.choice(np.flatnonzero(untried)))
        corners, weights = known.anchors.around(known.scale.to_unit(point))
        return int(np.where(allowed, weights @ values[corners], -np.inf).argmax())

    def _new_plan(self, known: Approximation, seeks_reward: bool) -> tuple[Approximation, Floats]:
        """The approximation, and the value (S, A) of each of its pairs to an explorer."""
        new = max(_NEW_CELLS / known.anchors.grid.cells, _NEW_STRIDES * known.stride)
        gains, one = np.minimum(known.distance / new, 1.0) ** 2, np.ones(1)
        if seeks_reward:
            size = np.abs(known.rewards).max(axis=(0, 1))
            w = draw_preference(len(size), self._rng) / np.where(size > 0, size, 1.0)
            gains = _NOVELTY_BESIDE_REWARD * gains + known.rewards @ w
        model = known.model(self._task, self._actions, gains[..., None])
        values = next_values(model, solve(model, one).policy, one)[0]
        return known, gains + values_after(model, values)
