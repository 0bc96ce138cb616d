"""What an environment says of its task. None of it is the dynamics, so learners may read it."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from morl_envs._support import checks
from morl_envs._support.arrays import Floats

# MO-Gymnasium does not name its objectives.
_OBJECTIVES = {
    "DeepSeaTreasure": ("treasure", "time"),
    "FruitTreeEnv": ("protein", "carbs", "fats", "vitamins", "minerals", "water"),
    "ResourceGathering": ("enemy", "gold", "gem"),
    "FishWood": ("fish", "wood"),
}


class Task(NamedTuple):
    gamma: float
    horizon: int | None
    objectives: tuple[str, ...]
    reward_steps: int
    """The horizon where rewards depend on the step, and otherwise 1."""
    reward_bounds: Floats
    """(2, d): the least and most that a step pays; infinite where the environment does not say."""
    sources: Mapping[str, str] = MappingProxyType({})
    """Where each of "gamma", "horizon" and "objectives" came from, in a few words."""


def declared(env: gym.Env[Any, Any], name: str) -> Any:
    """An attribute of the outermost wrapper that has it, or None."""
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None


def name_objectives(env: gym.Env[Any, Any]) -> None:
    """Give one of MO-Gymnasium's environments its `objectives`."""
    kind = type(env.unwrapped)
    if kind.__module__.startswith("mo_gymnasium.") and kind.__name__ in _OBJECTIVES:
        vars(env.unwrapped)["objectives"] = _OBJECTIVES[kind.__name__]


def check_env(env: Any) -> None:
    if not isinstance(env, gym.Env):
        raise TypeError(
            f"env must be a Gymnasium environment, not {type(env).__name__}; "
            "make one with gym.make(id) or TabularEnv(model)"
        )


def task_of(
    env: gym.Env[Any, Any],
    n_objectives: int,
    gamma: float | None = None,
    horizon: int | None = None,
    *,
    episodic: bool = False,
) -> Task:
    """The task, with the environment's own discount and horizon where none is given.

    Failing that, an `episodic` task takes the time limit as its horizon, and gamma is 1 with a
    horizon and 0.99 without.
    """
    own_horizon = declared(env, "horizon")
    if horizon is None:
        horizon = own_horizon or (declared(env, "_max_episode_steps") if episodic else None)
    if horizon is not None:
        horizon = checks.whole_number("horizon", horizon)
    if gamma is None:
        gamma = getattr(env.unwrapped, "gamma", None)  # A wrapper's is for its own statistics.
    if gamma is None:
        gamma = 1.0 if horizon else 0.99
    by_step = bool(declared(env, "rewards_depend_on_step"))
    if by_step and (horizon is None or horizon > (own_horizon or horizon)):
        raise ValueError(
            f"the rewards depend on the step, up to step {own_horizon}; give a horizon within that"
        )
    names, space = declared(env, "objectives"), declared(env, "reward_space")
    named = isinstance(names, list | tuple) and len(names) == n_objectives
    limits = np.outer([-np.inf, np.inf], np.ones(n_objectives))
    if isinstance(space, gym.spaces.Box) and space.shape == (n_objectives,):
        limits = np.array([space.low, space.high], dtype=np.float64)
    return Task(
        checks.number("gamma", gamma, 0, 1),
        horizon,
        checks.objective_names(names if named else None, n_objectives),
        horizon if by_step and horizon else 1,
        limits,
    )
