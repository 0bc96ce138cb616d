"""What only a step can tell of an environment. The steps are taken in a sandbox."""

import contextlib
import math
from itertools import islice
from typing import Any

import gymnasium as gym
import numpy as np

from morl_envs.model.index import Index
from morl_envs.simulation.play import Step, play
from morl_envs.simulation.policy import FunctionPolicy
from morl_envs.simulation.sandbox import Sandbox
from morl_envs.wrappers import stack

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
            return int(np.size(_random_steps(env, 1)[0].reward))
    return count


def require_finite(env: gym.Env[Any, Any]) -> None:
    """Raise ValueError if the observations are continuous.

    A float Box may hold only whole numbers, so it is played for a few steps to see.
    """
    states = Index.of_observations(env.observation_space)
    if _has_floats(states.form):
        for step in _random_steps(env, _STEPS_TO_SEE_A_FRACTION):
            states.checked_key(step.observation)
            states.checked_key(step.next_observation)


def _has_floats(form: dict[str, Any]) -> bool:
    return "float" in form.get("dtype", "") or any(map(_has_floats, form.get("parts", ())))


def _random_steps(env: gym.Env[Any, Any], n: int) -> list[Step]:
    """The first n steps of random play."""

    def choose(observation: Any, action_mask: Any) -> Any:
        if action_mask is None:
            return env.action_space.sample()
        return Index.of_actions(env.action_space)[int(action_mask.argmax())]

    with Sandbox(env, np.random.default_rng(0), None, None).entered():
        env.action_space.seed(0)
        return list(islice(play(env, FunctionPolicy(choose), episodes=1), n))
