"""Playing the episodes to learn from."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from morl_agents.algorithms.continuous.approximation import Approximation
from morl_agents.algorithms.continuous.log import Step
from morl_agents.algorithms.continuous.policy import next_values, values_after
from morl_agents.algorithms.continuous.spaces import allowed_by, point_of
from morl_envs._support.arrays import Bools, Floats
from morl_envs.counts.steps import packed_reward
from morl_envs.model.index import Index
from morl_envs.model.preferences import draw_preference
from morl_envs.planning.solving import solve
from morl_envs.wrappers.declarations import Task
from morl_envs.wrappers.masks import mask_reader
from morl_envs.wrappers.stack import time_limit

_LONGEST_EPISODE = 500
# A plan lasts for so many steps, or until the data have grown by this share if that is later.
_STEPS_PER_PLAN = 100
_GROWTH_PER_PLAN = 0.15
_RANDOM_SHARE = 0.05
_DISCOUNT = 0.98
# A pair is wholly new at this distance from its nearest step, and farther is no better. On a fine
# grid the strides decide, or the gaps between steps would look as new as the places beyond them.
_NEW_CELLS, _NEW_STRIDES = 4.0, 2.0
_NOVELTY_BESIDE_REWARD = 0.3


class PlayedEpisode(NamedTuple):
    """What a callback is given: `returns` (d,) are discounted, and there is no `preference`."""

    agent: Any
    steps: int
    returns: Floats
    preference: None = None


class Exploration:
    """Heads for the pairs of an anchor and an action that are far from every step so far.

    Some plans also seek the reward of a random preference, so that steps gather where good
    policies go, and a reward that only looks good is tried.

    Args:
        env: the environment.
        task: the agent's.
        actions: numbers the environment's actions.
        rng: the agent's.
        survey: gives the approximation of all steps so far, and whether to seek reward next.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        task: Task,
        actions: Index,
        rng: np.random.Generator,
        survey: Callable[[], tuple[Approximation, bool]],
    ) -> None:
        self._env, self._actions, self._rng, self._survey = env, actions, rng, survey
        self._longest = task.horizon or time_limit(env) or _LONGEST_EPISODE
        self._task = task._replace(gamma=_DISCOUNT, horizon=None)
        self._next_plan = _STEPS_PER_PLAN
        self._plan: tuple[Approximation, Floats] | None = None

    def episode(self, seed: int | None, steps_before: int, most_steps: float) -> Iterator[Step]:
        """Play one episode. Each step must be in the survey before the next is asked for."""
        env, d, read_mask = self._env, len(self._task.objectives), mask_reader(self._env)
        shape = env.observation_space.shape or ()
        observation, info = env.reset(seed=seed)
        point = point_of(observation, shape)
        for step in range(int(min(self._longest, most_steps))):
            if (total := steps_before + step) >= self._next_plan:
                self._next_plan = total + max(_STEPS_PER_PLAN, int(_GROWTH_PER_PLAN * total))
                self._plan = self._new_plan(*self._survey())
            allowed = allowed_by(read_mask(info), len(self._actions))
            action = self._choose(point, allowed)
            observation, paid, terminated, truncated, info = env.step(self._actions[action])
            reached, reward = point_of(observation, shape), np.frombuffer(packed_reward(paid, d))
            yield Step(point, action, reward, reached, bool(terminated), step == 0, allowed)
            if terminated or truncated:
                return
            point = reached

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

    def _choose(self, point: Floats, allowed: Bools) -> int:
        if self._plan is None or self._rng.random() < _RANDOM_SHARE:
            return int(self._rng.choice(np.flatnonzero(allowed)))
        known, values = self._plan
        if (untried := allowed & ~known.tried).any():
            return int(self._rng.choice(np.flatnonzero(untried)))
        corners, weights = known.anchors.around(known.scale.to_unit(point))
        return int(np.where(allowed, weights @ values[corners], -np.inf).argmax())
