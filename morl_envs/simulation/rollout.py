"""Playing episodes of a policy in an environment."""

import math
import warnings
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from morl_envs._support import checks
from morl_envs._support.arrays import Floats
from morl_envs.simulation.player import Player
from morl_envs.wrappers.declarations import declared, discount_of, own_horizon
from morl_envs.wrappers.masks import mask_reader
from morl_envs.wrappers.stack import time_limit

_NEGLIGIBLE_DISCOUNT = 1e-10
_MOST_STEPS = 10_000


def rollout(
    env: gym.Env[Any, Any],
    policy: Any,
    episodes: int = 1,
    seed: int | None = None,
    *,
    preference: ArrayLike | None = None,
    gamma: float | None = None,
    horizon: int | None = None,
) -> Floats:
    """Play a policy, and give each episode's discounted return.

    An episode stops when the environment ends it, at the horizon, or once the discount is below
    1e-10. With no discount, horizon or time limit it is cut off after 10,000 steps, with a warning.
    If `env` has a `RecordVideo` wrapper, the video is complete when this returns.

    Args:
        env: any Gymnasium environment.
        policy: a table of actions or probabilities, a `Mixture`, a `MemoryPolicy`, a solution,
            an agent, or a function of the observation, which may also take `step` and
            `action_mask`.
        episodes: how many to play.
        seed: fixes the environment's draws and the policy's.
        preference: the weights that an agent is to act for.
        gamma: by default that of the policy's model or agent, then the environment's, then 1.
        horizon: by default that of the policy's model or agent, then the environment's.

    Returns:
        The returns (episodes, d), in the signs of the policy's model, or else the environment's
        model: a cost that `TabularEnv` pays negated is a cost again.

    Raises:
        TypeError: if `policy` is no policy.
        ValueError: if it does not fit `env`, or is an agent and has no `preference`.
    """
    episodes = checks.whole_number("episodes", episodes)
    player = Player(env, policy, preference=preference, seed=seed)
    gamma, _ = discount_of(env, player.gamma if gamma is None else gamma, 1.0)
    horizon = player.horizon if horizon is None else checks.whole_number("horizon", horizon)
    limit, read_mask = horizon or own_horizon(env) or time_limit(env), mask_reader(env)
    if not limit and gamma < 1:
        limit = math.ceil(math.log(_NEGLIGIBLE_DISCOUNT, gamma)) if gamma else 1

    returns, unfinished = [], 0
    for episode in range(episodes):
        observation, info = env.reset(seed=None if episode or seed is None else int(seed))
        player.reset()
        reward, total = None, np.zeros(1)
        for step in range(limit or _MOST_STEPS):
            action = player.act(observation, reward, read_mask(info))
            observation, reward, terminated, truncated, info = env.step(action)
            total = total + gamma**step * player.in_own_signs(reward)
            if terminated or truncated:
                break
        else:
            unfinished += 1
        returns.append(total)
    if unfinished and not limit:
        warnings.warn(
            f"{unfinished} episode(s) had not ended after {_MOST_STEPS:,} steps, and were cut off "
            "there; give horizon= to choose the limit",
            RuntimeWarning,
            stacklevel=2,
        )
    if declared(env, "recording") is True:
        env.get_wrapper_attr("stop_recording")()
    return np.array(returns)
