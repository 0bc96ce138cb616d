"""What only a step can tell of an environment. The steps are taken in a sandbox."""

import contextlib
import math
from typing import Any

import gymnasium as gym
import numpy as np

from morl_envs.model.index import Index
from morl_envs.simulation.sandbox import Sandbox
from morl_envs.wrappers import stack
from morl_envs.wrappers.masks import mask_reader

_STEPS_TO_SEE_A_FRACTION = 20


def count_objectives(env: gym.Env[Any, Any], default: int = 1) -> int:
    """The length of the rewards that `env` gives, through all of its wrappers.

    It is read from `reward_space` or `reward_dim`, unless a wrapper outside the declaration could
    have changed the rewards. Then one step is taken, which leaves `env` as it was.

    Args:
        env: any environment, finite or not.
        default: for one that declares nothing, as Gymnasium's own do not.
    """
    count, stale = default, False
    for layer in stack.layers(env):
        shape = getattr(getattr(layer, "reward_space", None), "shape", None)
        if own := getattr(layer, "reward_dim", None) if shape is None else math.prod(shape):
            count = int(own)
            break
        if isinstance(layer, gym.Wrapper):
            stale |= stack.changes_rewards(layer) or stack.has_own_step(layer)
    if stale:
        # An environment that fails here fails again in its first episode, which reports it.
        with contextlib.suppress(Exception):
            return int(np.size(_play(env, 1)[1][0]))
    return count


def require_finite(env: gym.Env[Any, Any]) -> None:
    """Raise ValueError if the observations are continuous.

    A float Box may hold only whole numbers, so it is played for a few steps to see.
    """
    states = Index.of_observations(env.observation_space)
    if _has_floats(states.form):
        for observation in _play(env, _STEPS_TO_SEE_A_FRACTION)[0]:
            states.checked_key(observation)


def _has_floats(form: dict[str, Any]) -> bool:
    return "float" in form.get("dtype", "") or any(map(_has_floats, form.get("parts", ())))


def _play(env: gym.Env[Any, Any], steps: int) -> tuple[list[Any], list[Any]]:
    """The observations and the rewards of up to so many random steps of one episode."""
    sandbox, read_mask = Sandbox(env, np.random.default_rng(0), None, None), mask_reader(env)
    with sandbox.entered():
        observation, info = sandbox.reset()
        observations, rewards = [observation], []
        env.action_space.seed(0)
        for _ in range(steps):
            if (mask := read_mask(info)) is None:
                action = env.action_space.sample()
            else:
                action = Index.of_actions(env.action_space)[int(np.argmax(mask))]
            observation, reward, terminated, truncated, info = env.step(action)
            observations.append(observation)
            rewards.append(reward)
            if terminated or truncated:
                break
    return observations, rewards
