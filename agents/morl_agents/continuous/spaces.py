"""The spaces that the agent takes, and checks of what an environment gives in them."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from morl_envs._support.arrays import Bools, Floats
from morl_envs.model.index import Index
from morl_envs.wrappers import declarations, stack
from morl_envs.wrappers.masks import allowed_actions

MOST_AXES = 8
"""Past this, the anchors that can be planned on leave about two cells along each axis."""


def spaces_of(env: gym.Env[Any, Any]) -> tuple[gym.spaces.Box, Index]:
    """The environment's observation space and its actions, if the agent can take them."""
    declarations.check_env(env)
    space = env.observation_space
    if not isinstance(space, gym.spaces.Box):
        raise ValueError(
            f"ContinuousExplorer needs a Box of observations, not {space}; for finite ones use "
            "PreferenceFreeExplorer, and for a Dict or a Tuple of Boxes wrap env in "
            "gymnasium.wrappers.FlattenObservation"
        )
    if space.low.size > MOST_AXES:
        raise ValueError(
            f"the observations have {space.low.size:,} dimensions, and ContinuousExplorer's limit "
            f"is {MOST_AXES}; keep fewer of them, or use a neural agent"
        )
    stack.require_markov(env)
    return space, Index.of_actions(env.action_space)


def point_of(observation: Any, shape: tuple[int, ...]) -> Floats:
    """An observation of a Box of this shape, as a flat copy."""
    try:
        point = np.array(observation, np.float64)
    except (TypeError, ValueError):
        point = np.full(shape, np.nan)
    if point.size != math.prod(shape) or not np.isfinite(point).all():
        raise ValueError(
            f"the observation {observation!r} does not fit its space; it must be "
            f"{math.prod(shape)} finite number(s)"
        )
    return point.ravel()


def allowed_by(action_mask: Any, actions: Index) -> Bools:
    """A checked action mask, which allows everything if there is none."""
    if action_mask is None:
        return np.ones(len(actions), np.bool_)
    return allowed_actions(action_mask, actions)
