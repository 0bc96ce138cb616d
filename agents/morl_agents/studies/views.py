"""An environment as a learner sees it: counted, with plain rewards, and in the view it needs."""

from collections.abc import Callable
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from morl_envs.simulation.policy import allowed_or_first
from morl_envs.wrappers.masks import KEY, MaskReader
from morl_envs.wrappers.stack import reward_bounds
from morl_envs.wrappers.views import IntegerBoxView, OneHotView, ShowStep

View = Literal["plain", "integers", "one-hot"]
# Gymnasium's older environments write an open bound as the largest float32.
_OPEN_BOUND = 1e30


class PlainEnv(gym.Wrapper[Any, Any, Any, Any]):
    """Declares and pays float vectors, and plays the nearest action that is allowed.

    That is the first allowed one in place of a masked action, and a continuous one clipped.

    Args:
        env: the environment.
        n_objectives: the length of its rewards.
        before_step: is called before each step.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        n_objectives: int,
        before_step: Callable[[], None] | None = None,
    ) -> None:
        super().__init__(env)
        bounds = reward_bounds(env)
        if bounds is None or bounds.shape[1] != n_objectives:
            bounds = np.outer([-np.inf, np.inf], np.ones(n_objectives))
        self.reward_space = gym.spaces.Box(bounds[0], bounds[1], dtype=np.float64)
        self.reward_dim, self._before_step = n_objectives, before_step
        # Beneath a wrapper that adds or merges objectives, a preference means something else.
        inner_dim = getattr(env.unwrapped, "reward_dim", n_objectives)
        self._shares_preferences = inner_dim == n_objectives
        self._box = env.action_space if isinstance(env.action_space, gym.spaces.Box) else None
        self._read_mask = MaskReader(env)
        self._mask: Any = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if not self._shares_preferences:
            options = _without_preference(options or {}) or None
        observation, info = self.env.reset(seed=seed, options=options)
        info = info if self._shares_preferences else _without_preference(info)
        return observation, self._with_mask(observation, info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self._before_step is not None:
            self._before_step()
        if (box := self._box) is None:
            action = allowed_or_first(int(action), self._mask)
        else:
            action = np.asarray(action, box.dtype).reshape(box.shape).clip(box.low, box.high)
        observation, reward, terminated, truncated, info = self.env.step(action)
        info = info if terminated else self._with_mask(observation, info)
        return observation, np.array(reward, np.float64, ndmin=1), terminated, truncated, info

    def _with_mask(self, observation: Any, info: dict[str, Any]) -> dict[str, Any]:
        """Whatever form the mask has inside, it comes out in `info`, for this layer's actions."""
        self._mask = self._read_mask(observation, info)
        return info if self._mask is None else info | {KEY: self._mask.view(np.int8)}


class ScaledView(gym.ObservationWrapper[Any, Any, Any]):
    """An observation for a network: flat, with each bounded axis scaled to [-1, 1].

    A `scale` multiplies every axis instead.
    """

    def __init__(self, env: gym.Env[Any, Any], scale: float | None) -> None:
        super().__init__(env)
        flat = gym.spaces.flatten_space(env.observation_space)
        if not isinstance(flat, gym.spaces.Box):
            raise TypeError(f"it needs observations of a fixed size, not {env.observation_space}")
        low, high = flat.low.astype(np.float64), flat.high.astype(np.float64)
        bounded = (low > -_OPEN_BOUND) & (low < high) & (high < _OPEN_BOUND)
        low, high = np.where(bounded, low, -1.0), np.where(bounded, high, 1.0)
        self._centre = 0.0 if scale else (low + high) / 2
        self._radius = 1 / scale if scale else (high - low) / 2
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, flat.shape)

    def observation(self, observation: Any) -> Any:
        if type(observation) is not np.ndarray:
            observation = gym.spaces.flatten(self.env.observation_space, observation)
        return ((observation.ravel() - self._centre) / self._radius).astype(np.float32)


def viewed(
    env: gym.Env[Any, Any],
    view: View,
    finite: bool,
    shown_steps: int | None = None,
    scale: float | None = None,
) -> tuple[gym.Env[Any, Any], Callable[[Any, int], Any]]:
    """The environment in a view, and a function from any observation and step to that view.

    With `shown_steps`, the observation holds the step, up to that many. `scale` is `ScaledView`'s.
    """
    first: ScaledView | IntegerBoxView | None = None
    stepped = one_hot = None
    if view == "integers" and not finite:
        raise ValueError("it needs a finite problem; leave this out of its environments")
    if view == "one-hot" and not finite:
        env = first = ScaledView(env, scale)
    elif view != "plain":
        env = first = IntegerBoxView(env)
    if shown_steps:
        env = stepped = ShowStep(env, shown_steps)
    if view == "one-hot" and finite:
        env = one_hot = OneHotView(env)

    def see(observation: Any, step: int) -> Any:
        observation = first.observation(observation) if first else observation
        observation = stepped.observe(observation, step) if stepped else observation
        return one_hot.observation(observation) if one_hot else observation

    return env, see


def _without_preference(entries: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if key != "preference"}
