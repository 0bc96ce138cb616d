"""Showing an agent to other libraries' tools."""

from typing import Any

import gymnasium as gym
from numpy.typing import ArrayLike

from morl_agents.core.agent import Agent
from morl_envs.wrappers.masks import MaskReader


class EvaluationAdapter(gym.Wrapper[Any, Any, Any, Any]):
    """An agent and its environment in one, for the evaluation functions of morl-baselines.

    Those ask for `agent.eval(obs, w)`, which says neither the step nor the action mask. This keeps
    both as the environment is played, so pass it as the agent and as the environment:
    `eval_mo(adapter, adapter, w)`.

    Args:
        agent: any agent of this package.
        env: the environment to play in. Its episodes are truncated at the agent's horizon.
    """

    def __init__(self, agent: Agent, env: gym.Env[Any, Any]) -> None:
        super().__init__(gym.wrappers.TimeLimit(env, agent.horizon) if agent.horizon else env)
        self.agent, self.gamma = agent, agent.gamma
        self._read_mask, self._step = MaskReader(env), 0
        self._mask: Any = None

    def eval(self, obs: Any, w: ArrayLike) -> Any:
        """The agent's action at the step that the environment has reached.

        Args:
            obs: the observation.
            w: the preference.

        Returns:
            The action.
        """
        return self.agent.act(obs, w, self._step, action_mask=self._mask)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._mask, self._step = self._read_mask(observation, info), 0
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._mask = None if terminated else self._read_mask(observation, info)
        self._step += 1
        return observation, reward, terminated, truncated, info
