"""What an environment says of its task. None of it is the dynamics, so learners may read it."""

import math
import warnings
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from morl_envs._support import checks
from morl_envs._support.arrays import Floats
from morl_envs._support.errors import Message, Option
from morl_envs.wrappers import stack

# MO-Gymnasium does not name its objectives.
_OBJECTIVES = {
    "DeepSeaTreasure": ("treasure", "time"),
    "FruitTreeEnv": ("protein", "carbs", "fats", "vitamins", "minerals", "water"),
    "ResourceGathering": ("enemy", "gold", "gem"),
    "FishWood": ("fish", "wood"),
}
BY_TIME_LIMIT = "the environment's time limit"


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
    horizon: float | None = None,
    *,
    episodic: bool = False,
) -> Task:
    """The task, with the environment's own discount and horizon where none is given.

    A time limit is part of the task, unless `horizon` is `math.inf`. The default discount is 0.99.
    It is 1 where a horizon is given or declared, and for an `episodic` agent, which learns from
    whole episodes, under a time limit too.

    Raises:
        ValueError: the discount or the horizon is not valid for this environment.
    """
    steps, horizon_source = horizon_of(env, horizon, episodic)
    is_undiscounted = steps is not None and (episodic or horizon_source != BY_TIME_LIMIT)
    gamma, gamma_source = discount_of(env, gamma, 1.0 if is_undiscounted else 0.99)
    names, names_source = _objectives(env, n_objectives)
    limit = min(stack.time_limits(env), default=math.inf)
    by_step = bool(declared(env, "rewards_depend_on_step"))
    if by_step and steps is None:
        raise ValueError(
            Message(
                "the rewards depend on the step, so episodes need an end; give a finite ",
                Option("horizon"),
                ", or set declares_task = True beside the environment's attribute horizon",
            )
        )
    if steps is not None and steps > limit and limit % 1:
        raise ValueError(
            f"the time limit cuts the repeated action of step {math.ceil(limit)} short, which the "
            "observation does not show; make it a multiple of the repeats, or lower the horizon"
        )
    bounds = stack.reward_bounds(env)
    if bounds is None or bounds.shape != (2, n_objectives):
        bounds = np.outer([-np.inf, np.inf], np.ones(n_objectives))
    sources = {"gamma": gamma_source, "horizon": horizon_source, "objectives": names_source}
    return Task(gamma, steps, names, steps if by_step and steps else 1, bounds, sources)


def own_horizon(env: gym.Env[Any, Any]) -> int | None:
    """The `horizon` of the outermost layer that declares its task, in steps of `env`."""
    stride = 1
    for layer in stack.layers(env):
        if horizon := stack.declared_horizon(layer):
            return math.ceil(horizon / stride)
        stride *= stack.repeats(layer)
    return None


def checked_horizon(horizon: float | None) -> int | None:
    """A horizon that the user gave, with None for one that never comes."""
    if horizon is None or horizon == math.inf:
        return None
    return checks.whole_number("horizon", horizon)


def horizon_of(
    env: gym.Env[Any, Any], given: float | None, episodic: bool
) -> tuple[int | None, str]:
    """The horizon that is given, or else the step at which episodes end; and which it is."""
    limit = stack.time_limit(env)
    if given is None:
        if limit is None:
            return None, "the default"
        own = own_horizon(env)
        if own == limit:
            return limit, "the environment's horizon"
        spec = env.unwrapped.spec and gym.registry.get(env.unwrapped.spec.id)
        if own and spec and spec.max_episode_steps == limit:  # The user may not know of this limit.
            _warn(
                f"the time limit of {spec.id} ends episodes after {limit} of horizon={own} steps, "
                f"so the horizon is {limit}; pass max_episode_steps={own} too"
            )
        return limit, BY_TIME_LIMIT
    horizon = checked_horizon(given)
    if horizon is None or limit is None or horizon <= limit:
        return horizon, "given"
    problem = f"horizon is {horizon}, but a time limit ends episodes after {limit} steps"
    # An agent that plays episodes cannot pass the limit. A simulator could, so the user must say.
    if episodic:
        _warn(f"{problem}, so the horizon is {limit}; raise every time limit to play longer")
        return limit, BY_TIME_LIMIT
    raise ValueError(
        Message(
            f"{problem}; give ",
            Option("horizon", limit),
            ", raise every time limit of the environment, or give ",
            Option("horizon", math.inf),
            " if the problem goes on",
        )
    )


def discount_of(env: gym.Env[Any, Any], given: float | None, default: float) -> tuple[float, str]:
    """The discount that is given, or the one that is declared, or the default; and which it is."""
    if given is not None:
        return checks.number("gamma", given, 0, 1), "given"
    # Without the declaration `gamma` may be a rate, as in a model of an epidemic.
    for layer in stack.layers(env):
        if getattr(layer, "declares_task", False) and getattr(layer, "gamma", None) is not None:
            return checks.number("gamma", layer.gamma, 0, 1), "the environment's own"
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
