"""Showing an agent to other libraries' tools: morl-baselines' evaluation, and TensorBoard."""

import os
import time
from typing import Any, Self

import gymnasium as gym
from numpy.typing import ArrayLike

from morl_agents.core.agent import Agent
from morl_agents.core.episode import Episode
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


class TensorBoardLogger:
    """A callback that logs each episode's returns, utility and length against the agent's steps.

    It needs the extra `tensorboard`. Use it in a `with` block, or `close` it, to write the last.

    Args:
        folder: what `tensorboard --logdir` is given, or a folder in it.

    Raises:
        ImportError: TensorBoard is not installed.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        try:
            from tensorboard.compat.proto import event_pb2
            from tensorboard.summary.writer.event_file_writer import EventFileWriter
        except ImportError as error:
            raise ImportError(
                f'{error}; install it with: pip install "morl-envs[tensorboard]"'
            ) from error
        self._event, self._writer = event_pb2.Event, EventFileWriter(os.fspath(folder))

    def __call__(self, episode: Episode) -> None:
        agent, returns = episode.agent, episode.returns
        scalars = {f"return/{n}": x for n, x in zip(agent.objectives, returns, strict=True)}
        scalars |= {"episode/length": episode.steps, "episode/states": agent.experience.live.sum()}
        if episode.preference is not None:
            scalars["episode/utility"] = returns @ episode.preference
        event = self._event(wall_time=time.time(), step=agent.steps)
        for tag, value in scalars.items():
            event.summary.value.add(tag=tag, simple_value=float(value))
        self._writer.add_event(event)

    def close(self) -> None:
        """Write what is waiting, and close the file."""
        self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()
