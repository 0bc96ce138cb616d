"""The episodes that the agent learns from."""

from collections.abc import Callable, Generator
from typing import Any

import gymnasium as gym
import numpy as np

from morl_agents.continuous.log import Step
from morl_agents.continuous.spaces import allowed_by, point_of
from morl_envs._support.arrays import Bools, Floats
from morl_envs.counts.steps import packed_reward
from morl_envs.wrappers.masks import mask_reader


class ContinuousEpisode:
    """An episode among continuous observations, which is played as `ma.Episode` is.

    Args:
        agent: whose it is.
        choose: gives the index of an action, from a point and its mask.
        record: is given each step.
        longest: the steps after which it is cut off.
        start: the first point.
        action_mask: that of the first point, or None.

    Attributes:
        returns: (d,), the discounted sum of the rewards so far.
    """

    preference = None

    def __init__(
        self,
        agent: Any,
        choose: Callable[[Floats, Bools], int],
        record: Callable[[Step], None],
        longest: int,
        start: Floats,
        action_mask: Any,
    ) -> None:
        self.agent, self.steps, self.over = agent, 0, False
        self.returns = np.zeros(len(agent.objectives))
        self._choose, self._record, self._longest = choose, record, longest
        self._actions = agent.experience.actions
        self._point, self._allowed = start, allowed_by(action_mask, len(self._actions))

    def act(self) -> Any:
        return self._actions[self._choose(self._point, self._allowed)]

    def report(
        self, action: Any, observation: Any, reward: Any, terminated: bool, truncated: bool,
        action_mask: Any,
    ) -> None:  # fmt: skip
        reached = point_of(observation, self._point.shape)
        paid = np.frombuffer(packed_reward(reward, len(self.returns)))
        index, ended, first = self._actions.find(action), bool(terminated), self.steps == 0
        self._record(Step(self._point, index, paid, reached, ended, first, self._allowed))
        self.returns += self.agent.gamma**self.steps * paid
        self.steps += 1
        if terminated or truncated or self.steps == self._longest:
            self.end()
        else:
            self._point, self._allowed = reached, allowed_by(action_mask, len(self._actions))

    def hand_over(self) -> None:
        """Nothing waits, since each step is recorded at once."""

    def end(self) -> None:
        self.agent.episodes += not self.over
        self.over = True


def episodes_in_turn(
    env: gym.Env[Any, Any],
    reset: Callable[[], Any],
    steps: float,
    begin: Callable[[Any, Any, Any], ContinuousEpisode],
) -> Generator[ContinuousEpisode, None, None]:
    """As `vector_episodes`, for a single environment."""
    read_mask = mask_reader(env)
    while steps > 0:
        observation, info = reset()
        episode = begin(observation, None, read_mask(info))
        try:
            while not episode.over and episode.steps < steps:
                action = episode.act()
                observation, reward, terminated, truncated, info = env.step(action)
                mask = None if terminated else read_mask(info)
                episode.report(action, observation, reward, terminated, truncated, mask)
        except BaseException as error:
            place = f"step {episode.steps} of episode {episode.agent.episodes + 1}"
            error.add_note(f"at {place}; all before it is kept")
            raise
        episode.end()
        steps -= episode.steps
        yield episode
