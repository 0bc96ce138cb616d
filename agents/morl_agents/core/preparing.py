"""What an agent knows of an environment before its first step."""

from typing import Any

import gymnasium as gym
import numpy as np

from morl_envs.counts.distribution import FEW_REWARDS
from morl_envs.counts.experience import Experience
from morl_envs.counts.known_rewards import KnownRewards, Rewards
from morl_envs.model.index import Index
from morl_envs.wrappers.declarations import Task, task_of


def prepare(
    env: gym.Env[Any, Any],
    n_objectives: int,
    gamma: float | None,
    horizon: int | None,
    rewards: Rewards | None,
    *,
    episodic: bool,
    every_reward: bool = False,
) -> tuple[Experience, Task, KnownRewards | None]:
    """The empty experience, the task and the known rewards of an agent on `env`."""
    states = Index.of_observations(env.observation_space)
    actions = Index.of_actions(env.action_space)
    task = task_of(env, n_objectives, gamma, horizon, episodic=episodic)
    if rewards is None:
        # A model cannot hold the distribution of rewards that depend on the step.
        most = np.inf if every_reward else FEW_REWARDS * (task.reward_steps == 1)
        return Experience(states, actions, n_objectives, task.reward_steps, most), task, None
    if task.horizon is None and not callable(rewards) and np.ndim(rewards) == 4:
        task = task_of(env, n_objectives, gamma, np.shape(rewards)[0])
        task = task._replace(sources={**task.sources, "horizon": "the table of rewards"})
    known = KnownRewards.given(rewards, states, len(actions), task.horizon)
    if known.complete and known.table.shape[-1] != n_objectives:
        raise ValueError(
            f"rewards has {known.table.shape[-1]} objectives, and env pays {n_objectives}"
        )
    return Experience(states, actions, n_objectives, most_rewards=0), task, known
