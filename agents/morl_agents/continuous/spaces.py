"""Which agent takes which spaces, and checks of what an environment gives in them."""

import math
from importlib.util import find_spec
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from morl_envs._support.arrays import Bools, Floats
from morl_envs._support.errors import Message, Option
from morl_envs.model.index import Index
from morl_envs.wrappers import declarations
from morl_envs.wrappers.masks import allowed_actions

Env = gym.Env[Any, Any]
Actions = Index | Floats
"""Finite actions, or the bounds (2, ...) of a Box."""

NEEDS_TORCH = "NeuralExplorer needs PyTorch; install it with pip install 'morl-envs[neural]'"
# Past this, the anchors that can be planned on leave two or three cells along each axis.
_MOST_GRID_AXES = 4
# Past these, small networks on a CPU learn nothing in reasonable time.
_MOST_AXES, _MOST_ACTIONS = 1000, 256
_GRID_STEPS, _FEW_AXES_STEPS, _NEURAL_STEPS = 5000, 10_000, 50_000
_LARGEST_BOUND = 1e30
_NEURAL = Option("NeuralExplorer", flag="--agent neural")


class Choice(NamedTuple):
    """An agent's name on the command line, and the steps to give it by default."""

    name: str
    steps: int


def agent_for(env: Env) -> Choice:
    """The agent for an environment whose observations or actions are not finite.

    Raises:
        ValueError: no agent takes these spaces, or the one that does is not installed.
    """
    space, actions = neural_spaces(env)
    has_few_axes = space.low.size <= _MOST_GRID_AXES
    if has_few_axes and isinstance(actions, Index):
        return Choice("continuous", _GRID_STEPS)
    if find_spec("torch") is None:
        cause = f"its observations have {space.low.size} dimensions"
        raise ValueError(
            f"{'its actions are continuous' if has_few_axes else cause}, and {NEEDS_TORCH}"
        )
    return Choice("neural", _FEW_AXES_STEPS if has_few_axes else _NEURAL_STEPS)


def neural_spaces(env: Env) -> tuple[gym.spaces.Box, Actions]:
    """The observation space and the actions, if `NeuralExplorer` can take them."""
    space, actions = spaces_of(env)
    if space.low.size > _MOST_AXES:
        raise ValueError(
            f"the observations have {space.low.size:,} dimensions, and the limit is "
            f"{_MOST_AXES:,}; keep fewer of them"
        )
    if isinstance(actions, Index) and len(actions) > _MOST_ACTIONS:
        raise ValueError(
            f"there are {len(actions):,} actions, and with continuous observations the limit is "
            f"{_MOST_ACTIONS}; keep fewer, or make them a Box of floats"
        )
    return space, actions


def grid_spaces(env: Env) -> tuple[gym.spaces.Box, Actions]:
    """The observation space and the actions, if `ContinuousExplorer` can take them."""
    space, actions = spaces_of(env)
    if not isinstance(actions, Index):
        raise ValueError(
            Message(
                f"ContinuousExplorer needs finite actions, not {env.action_space}; use ", _NEURAL
            )
        )
    if space.low.size > _MOST_GRID_AXES:
        raise ValueError(
            Message(
                f"the observations have {space.low.size:,} dimensions, and ContinuousExplorer's "
                f"limit is {_MOST_GRID_AXES}; use ",
                _NEURAL,
            )
        )
    return space, actions


def spaces_of(env: Env) -> tuple[gym.spaces.Box, Actions]:
    """A Box of observations, and finite or bounded actions, of any size."""
    declarations.check_env(env)
    space, actions = env.observation_space, env.action_space
    if has_images(space):
        raise ValueError(
            "the observations are images, which no agent here learns from; give a Box of the "
            "numbers that describe the state"
        )
    if not isinstance(space, gym.spaces.Box):
        raise ValueError(
            f"an agent for continuous problems needs a Box of observations, not {space}; wrap env "
            "in gymnasium.wrappers.FlattenObservation, or if observations and actions are both "
            "finite use PreferenceFreeExplorer"
        )
    if not (isinstance(actions, gym.spaces.Box) and actions.dtype.kind == "f"):
        return space, Index.of_actions(actions)
    bounds = np.array([actions.low, actions.high])
    if not (np.abs(bounds.astype(float)) < _LARGEST_BOUND).all():
        problem = f"the actions, {actions}, are unbounded, so there is no range to explore; "
        if type(env.unwrapped).__name__ == "DamEnv":  # MO-Gymnasium's reservoir.
            cure = Option("normalized_action", True, flag="--env-arg normalized_action=True")
            raise ValueError(Message(problem, "make the environment with ", cure))
        raise ValueError(f"{problem}give the environment's action_space finite bounds")
    return space, bounds


def has_images(space: gym.Space[Any]) -> bool:
    """Whether a space holds a large array of two or more dimensions."""
    if isinstance(space, gym.spaces.Dict):
        return any(map(has_images, space.spaces.values()))
    if isinstance(space, gym.spaces.Tuple):
        return any(map(has_images, space.spaces))
    shape = space.shape or ()
    return len(shape) >= 2 and math.prod(shape) > _MOST_AXES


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
