"""What an environment says of its task. None of it is the dynamics, so learners may read it."""

import math
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from morl_envs import checks
from morl_envs.arrays import Bools, Floats


class Task(NamedTuple):
    gamma: float
    horizon: int | None
    objectives: tuple[str, ...]
    reward_steps: int
    """The horizon where rewards depend on the step, and otherwise 1."""
    reward_bounds: Floats
    """(2, d): the least and most that a step pays; infinite where the environment does not say."""


def declared(env: gym.Env[Any, Any], name: str) -> Any:
    """An attribute of the outermost wrapper that has it, or None."""
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None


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


def reward_list(reward: Any, n_objectives: int) -> list[float]:
    """One step's reward as d finite numbers; a scalar counts as one objective."""
    try:
        flat = type(reward) is np.ndarray and reward.ndim == 1
        values: list[float] = (reward if flat else np.asarray(reward, float).ravel()).tolist()
        if len(values) == n_objectives and math.isfinite(sum(values)):
            return values
        cause = "holds NaN or infinity" if len(values) == n_objectives else "has the wrong length"
    except (TypeError, ValueError):
        cause = "is not numeric"
    raise ValueError(
        f"the reward {reward!r} {cause}; a step must pay {n_objectives} finite number(s)"
    )


def action_mask(mask: Any, n_actions: int) -> Bools:
    """The `action_mask` of a live state's info, checked."""
    allowed = np.array(mask, dtype=np.bool_)
    if allowed.shape != (n_actions,) or not allowed.any():
        raise ValueError(
            f"info['action_mask'] is {mask!r}; it needs {n_actions} entries and an allowed action"
        )
    return allowed
