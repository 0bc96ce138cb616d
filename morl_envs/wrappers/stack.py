"""What the wrappers around an environment do to its time limit, its rewards and its state.

Standard wrappers are known by name, so that none of them has to exist in the installed version.
"""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from morl_envs._support import checks
from morl_envs._support.arrays import Floats
from morl_envs._support.errors import SimulationError

Env = gym.Env[Any, Any]

_PACKAGES = ("gymnasium.", "mo_gymnasium.", "morl_envs.", "morl_agents.")
RENDERERS = {"RenderCollection", "RecordVideo", "HumanRendering"}
TRANSPARENT = RENDERERS | {
    *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "Autoreset", "GenerativeModel"),
    *("RecordEpisodeStatistics", "MORecordEpisodeStatistics"),
}
"""Within an episode, these change no observation, action or reward."""
_REPEATS = {
    "RepeatAction": "num_repeats",
    "MaxAndSkipObservation": "_skip",
    "MOMaxAndSkipObservation": "_skip",
}
"""The wrappers that repeat each action, and the attribute that says how often."""
_CHANGE_REWARDS = {"LinearReward", "Scalarize", "NormalizeReward", "MONormalizeReward", *_REPEATS}
_DEPEND_ON_HISTORY = {
    "StickyAction": ("repeat_action_probability", "the last action"),
    "DelayObservation": ("delay", "the latest observations"),
    "NormalizeReward": ("update_running_mean", "its running statistics"),
    "MONormalizeReward": ("update_running_mean", "its running statistics"),
    "NormalizeObservation": ("update_running_mean", "its running statistics"),
}
"""The setting that turns each of these on, and what it then hides."""


def layers(env: Env) -> list[Any]:
    """The wrappers from the outermost in, and last the environment itself."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def kind_of(layer: Env) -> str:
    """The name of the standard class that a layer is, or derives from."""
    return next(c.__name__ for c in type(layer).__mro__ if c.__module__.startswith(_PACKAGES))


def has_own_step(layer: Env) -> bool:
    """Whether `step` is the user's own, so that it could do anything."""
    return not str(type(layer).step.__module__).startswith(_PACKAGES)


def is_transparent(layer: Env) -> bool:
    return type(layer).__module__.startswith(_PACKAGES) and kind_of(layer) in TRANSPARENT


def changes_rewards(layer: Env) -> bool:
    """Whether changing rewards is this wrapper's purpose. One that `has_own_step` might, too."""
    return isinstance(layer, gym.RewardWrapper) or kind_of(layer) in _CHANGE_REWARDS


def repeats(layer: Env) -> int:
    """The steps that a layer takes in the one inside it, for each of its own."""
    return int(getattr(layer, _REPEATS.get(kind_of(layer), ""), 1))


def declared_horizon(layer: Env) -> int | None:
    """A layer's `horizon`, if it declares its task. Elsewhere that may be a forecast's, say."""
    horizon = getattr(layer, "horizon", None) if getattr(layer, "declares_task", False) else None
    return None if horizon in (None, math.inf) else checks.whole_number("horizon", horizon)


def time_limits(env: Env) -> list[float]:
    """Every limit on an episode, from the outermost in, in steps of `env`.

    It is a fraction where a limit cuts a repeated action short.
    """
    limits, stride = [], 1
    for layer in layers(env):
        if isinstance(layer, gym.wrappers.TimeLimit):
            limits.append(vars(layer)["_max_episode_steps"] / stride)
        elif horizon := declared_horizon(layer):
            limits.append(horizon / stride)
        stride *= repeats(layer)
    return limits


def time_limit(env: Env) -> int | None:
    """The most steps that an episode can have: the least of all the nested limits, or None."""
    return min(map(math.ceil, time_limits(env)), default=None)


def reward_bounds(env: Env) -> Floats | None:
    """(2, d): the declared `reward_space`, as the wrappers outside it have changed it.

    None where there is none, or where it is not known what a wrapper makes of it.
    """
    space = getattr(env, "reward_space", None)
    if isinstance(space, gym.spaces.Box):
        return np.array([space.low.ravel(), space.high.ravel()], np.float64)
    if not isinstance(env, gym.Wrapper) or (inner := reward_bounds(env.env)) is None:
        return None
    wrapper: Any = env
    if not changes_rewards(env):
        return inner
    if not type(env).__module__.startswith(_PACKAGES):
        return None
    if kind_of(env) in ("ClipReward", "MOClipReward"):
        return np.array([wrapper.reward(end) for end in inner])
    if kind_of(env) == "LinearReward":
        terms = np.where(wrapper.w == 0, 0.0, inner) * wrapper.w
        return np.array([[terms.min(axis=0).sum()], [terms.max(axis=0).sum()]])
    if (n := repeats(env)) > 1:
        return np.array([np.minimum(inner[0], n * inner[0]), np.maximum(inner[1], n * inner[1])])
    return None


def require_markov(env: Env, *, tested: bool = False) -> None:
    """Refuse the standard wrappers that make outcomes depend on more than the observation.

    Args:
        env: the environment.
        tested: the caller replays steps, which shows whether a maximum of frames hides anything.

    Raises:
        SimulationError: there is such a wrapper.
    """
    for layer in layers(env)[:-1]:
        kind = kind_of(layer)
        setting, hidden = _DEPEND_ON_HISTORY.get(kind, ("", ""))
        if "MaxAndSkip" in kind and not tested:
            setting, hidden = "_skip", "the last frame"
        if getattr(layer, setting, False):
            cure = ", or set update_running_mean = False" if "Normalize" in kind else ""
            raise SimulationError(
                f"{kind} hides part of the state ({hidden}), so no value found from the "
                f"observations alone would be true; remove that wrapper{cure}"
            )
        own = not type(layer).__module__.startswith(_PACKAGES)
        if own and layer.observation_space != layer.env.observation_space:
            return  # The user's wrapper may show what those inside it hide.
