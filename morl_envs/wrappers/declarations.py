"""What an environment says of its task. None of it is the dynamics, so learners may read it."""

import math
import numbers
import warnings
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from morl_envs._support import checks
from morl_envs._support.arrays import Floats
from morl_envs.wrappers import stack

# MO-Gymnasium does not name its objectives.
_OBJECTIVES = {
    "DeepSeaTreasure": ("treasure", "time"),
    "FruitTreeEnv": ("protein", "carbs", "fats", "vitamins", "minerals", "water"),
    "ResourceGathering": ("enemy", "gold", "gem"),
    "FishWood": ("fish", "wood"),
}
_LEAST_LIKELY_DISCOUNT = 0.5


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

    Raises:
        ValueError: the discount or the horizon is not valid for this environment.
    """
    horizon, horizon_source = horizon_of(env, horizon, episodic)
    gamma, gamma_source = discount_of(env, gamma, 1.0 if horizon else 0.99)
    names, names_source = _objectives(env, n_objectives)
    limit = min(stack.time_limits(env), default=math.inf)
    by_step = bool(declared(env, "rewards_depend_on_step"))
    if by_step and (horizon is None or horizon > math.ceil(min(limit, horizon))):
        raise ValueError(
            f"the rewards depend on the step, up to step {limit:g}; give a horizon within that"
        )
    if horizon is not None and horizon > limit and limit % 1:
        raise ValueError(
            f"the time limit cuts the repeated action of step {math.ceil(limit)} short, which the "
            "observation does not show; make it a multiple of the repeats, or lower the horizon"
        )
    bounds = stack.reward_bounds(env)
    if bounds is None or bounds.shape != (2, n_objectives):
        bounds = np.outer([-np.inf, np.inf], np.ones(n_objectives))
    sources = {"gamma": gamma_source, "horizon": horizon_source, "objectives": names_source}
    return Task(gamma, horizon, names, horizon if by_step and horizon else 1, bounds, sources)


def own_horizon(env: gym.Env[Any, Any]) -> int | None:
    """The attribute `horizon`, in steps of `env`, where it is a number of steps."""
    stride = 1
    for layer in stack.layers(env):
        horizon = getattr(layer, "horizon", None)
        if isinstance(horizon, numbers.Real) and (steps := float(horizon)) > 0 and steps % 1 == 0:
            return math.ceil(steps / stride)
        stride *= stack.repeats(layer)
    return None


def horizon_of(env: gym.Env[Any, Any], given: int | None, episodic: bool) -> tuple[int | None, str]:
    """The horizon that is given, or the environment's, held to its time limits; and which it is."""
    limit, by_limit = stack.time_limit(env), "the environment's time limit"
    if given is None:
        if (own := own_horizon(env)) is None:
            return (limit, by_limit) if episodic and limit else (None, "the default")
        if limit is None or own <= limit:
            return own, "the environment's horizon"
        spec = env.unwrapped.spec and gym.registry.get(env.unwrapped.spec.id)
        if spec and spec.max_episode_steps == limit:  # The user may not know of this limit.
            _warn(
                f"the time limit of {spec.id} ends episodes after {limit} of horizon={own} steps, "
                f"so the horizon is {limit}; pass max_episode_steps={own} too"
            )
        return limit, by_limit
    given = checks.whole_number("horizon", given)
    if limit is None or given <= limit:
        return given, "given"
    # A simulator can look past a limit on purpose. But where the outermost limit allows the
    # horizon, the user means the episodes as they are played, and has overlooked an inner one.
    lowered = episodic or stack.time_limits(env)[0] >= given
    _warn(
        f"horizon is {given}, but a time limit ends episodes after {limit} steps, so "
        + (f"the horizon is {limit}" if lowered else "they earn less than the values say")
        + "; raise every time limit of the environment, or lower horizon"
    )
    return (limit, by_limit) if lowered else (given, "given")


def discount_of(env: gym.Env[Any, Any], given: float | None, default: float) -> tuple[float, str]:
    """The discount that is given, or the environment's, or the default; and which it is."""
    if given is not None:
        return checks.number("gamma", given, 0, 1), "given"
    own = getattr(env.unwrapped, "gamma", None)  # A wrapper's is for its own statistics.
    if not isinstance(own, numbers.Real):
        return default, "the default"
    if getattr(env.unwrapped, "declares_task", False):
        return checks.number("gamma", own, 0, 1), "the environment's own"
    # Elsewhere the name may be that of a rate, as in a model of an epidemic.
    if _LEAST_LIKELY_DISCOUNT <= float(own) <= 1:
        _warn(f"the environment's attribute gamma = {own} is taken as the discount; give gamma")
        return float(own), "the environment's attribute gamma"
    _warn(
        f"the environment's attribute gamma = {own} does not look like a discount, so the default "
        f"of {default:g} is used; give gamma"
    )
    return default, "the default"


def _objectives(env: gym.Env[Any, Any], n: int) -> tuple[tuple[str, ...], str]:
    names, kind = declared(env, "objectives"), type(env.unwrapped)
    source = "the environment's own"
    if names is None and kind.__module__.startswith("mo_gymnasium."):
        names, source = _OBJECTIVES.get(kind.__name__), "MO-Gymnasium's documentation"
        # A function of the user's may have put other objectives in their places.
        if any(stack.kind_of(x) in ("RewardWrapper", "TransformReward") for x in stack.layers(env)):
            names = None
    if isinstance(names, list | tuple) and len(names) == n:
        return checks.objective_names(names, n), source
    return checks.objective_names(None, n), "the default"


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=4)
