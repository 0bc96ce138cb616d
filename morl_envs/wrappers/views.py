"""Other forms of a finite observation. Each mapping can be called without stepping."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from morl_envs._support import checks
from morl_envs._support.arrays import Ints, offsets_of
from morl_envs._support.memory import require_memory
from morl_envs.model.spaces import bounds, require_whole
from morl_envs.wrappers.stack import time_limit


class IntegerBoxView(gym.ObservationWrapper[Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Shows a finite observation as a flat integer Box whose coordinates count from 0.

    The tabular agents of morl-baselines take this form. Discrete state `s` becomes `[s]`.

    Args:
        env: an environment with finite observations; any other raises `TypeError`.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.ObservationWrapper.__init__(self, env)
        self._low, high = _bounds(env.observation_space)
        if (high - self._low < 0).any():
            raise ValueError(
                f"{env.observation_space} is too wide to count from 0 in 64 bits; give it bounds"
            )
        self.observation_space = spaces.Box(0, high - self._low, dtype=np.int64)

    def observation(self, observation: Any) -> Ints:
        return _coordinates(self.env.observation_space, observation) - self._low


class OneHotView(gym.ObservationWrapper[Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Shows a finite observation as float32 zeros and ones, for a neural network.

    Each coordinate has a one-hot block of its own, so a Discrete state has a single 1.

    Args:
        env: an environment with finite observations; any other raises `TypeError`.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.ObservationWrapper.__init__(self, env)
        self._low, self._high = _bounds(env.observation_space)
        length = (self._high.astype(float) - self._low + 1).sum()
        require_memory(32 * length, f"a one-hot view of {length:,.0f} values", "use IntegerBoxView")
        self._offsets = offsets_of(self._high - self._low + 1)
        self.observation_space = spaces.Box(0, 1, (int(length),), dtype=np.float32)

    def observation(self, observation: Any) -> NDArray[np.float32]:
        coordinates = _coordinates(self.env.observation_space, observation)
        if ((coordinates < self._low) | (coordinates > self._high)).any():
            raise ValueError(
                f"observation {observation!r} is outside {self.env.observation_space}; "
                "widen the environment's observation_space"
            )
        shown = np.zeros(self._offsets[-1], dtype=np.float32)
        shown[self._offsets[:-1] + coordinates - self._low] = 1
        return shown


class ShowStep(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Puts the step in the observation, so that nothing else depends on it.

    Discrete state `s` of S becomes `step * S + s`. Any other finite observation becomes a flat
    integer Box with the step last. Time is then part of the state, so reaching the horizon
    terminates the episode and does not truncate it.

    Args:
        env: an environment with finite observations.
        horizon: the most steps in an episode; by default the environment's horizon or time limit.

    Raises:
        ValueError: there is no horizon, or it is past the environment's own limit.
    """

    declares_task = True
    rewards_depend_on_step = False

    def __init__(self, env: gym.Env[Any, Any], horizon: int | None = None) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, horizon=horizon)
        gym.Wrapper.__init__(self, env)
        self.horizon = _horizon_within_limits(env, horizon)
        self._steps_taken = 0
        space = env.observation_space
        if isinstance(space, spaces.Discrete):
            self.observation_space = spaces.Discrete(int(space.n) * (self.horizon + 1))
        else:
            low, high = _bounds(space)
            self.observation_space = spaces.Box(
                np.append(low, 0), np.append(high, self.horizon), dtype=np.int64
            )

    def observe(self, observation: Any, step: int) -> Any:
        """What this wrapper shows for an observation of `env` at some step.

        Args:
            observation: of the wrapped environment.
            step: the steps taken so far.

        Returns:
            A point of this wrapper's `observation_space`.

        Raises:
            ValueError: the step is past the horizon.
        """
        if not 0 <= step <= self.horizon:
            raise ValueError(f"step must be from 0 to the horizon of {self.horizon}, not {step}")
        space = self.env.observation_space
        if isinstance(space, spaces.Discrete):
            return int(step) * int(space.n) + int(observation) - int(space.start)
        return np.append(_coordinates(space, observation), step)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._steps_taken = 0
        return self.observe(observation, 0), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self._steps_taken == self.horizon:
            raise gym.error.ResetNeeded("step was called after the episode ended; call reset first")
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps_taken += 1
        if self._steps_taken == self.horizon:
            terminated, truncated = True, False
        return self.observe(observation, self._steps_taken), reward, terminated, truncated, info


def _horizon_within_limits(env: gym.Env[Any, Any], horizon: int | None) -> int:
    limit = time_limit(env)
    if horizon is None:
        if limit is None:
            raise ValueError("horizon is needed, since env has no horizon and no time limit")
        return limit
    horizon = checks.whole_number("horizon", horizon)
    if limit is not None and horizon > limit:
        raise ValueError(
            f"horizon is {horizon}, but env ends episodes after {limit} steps; "
            "lower horizon, or raise the environment's own limit"
        )
    return horizon


def _bounds(space: gym.Space[Any]) -> tuple[Ints, Ints]:
    low, high = bounds(space)
    if np.dtype(space.dtype or int).kind == "f" and low.min() >= -1 and high.max() <= 1:
        raise TypeError(
            f"env must have finite observations, and {space} looks continuous; if it holds only "
            "whole numbers, wrap env in gymnasium.wrappers.DtypeObservation(env, np.int64)"
        )
    return low, high


def _coordinates(space: gym.Space[Any], observation: Any) -> Ints:
    """A private flat copy of an observation, in the order of `bounds`."""
    if isinstance(space, spaces.Dict):
        return np.concatenate([_coordinates(part, observation[key]) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return np.concatenate(list(map(_coordinates, space.spaces, observation)))
    values = np.ravel(observation)
    if values.dtype.kind == "f":
        require_whole(values.tolist())
    return values.astype(np.int64)
