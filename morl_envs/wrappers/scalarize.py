"""Scalar rewards by each episode's preference, for single-objective learners."""

import functools
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from morl_envs._support.arrays import Floats
from morl_envs.model.preferences import check_preference, sample_preferences
from morl_envs.wrappers.tabular_env import PreferenceSource

_LARGEST_WEIGHT = np.finfo(np.float32).max


class Scalarize(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Pays `w @ reward` as a Python float, where w is the episode's preference.

    w is the one passed as `reset(options={"preference": w})`. Failing that it is `preference`,
    then the one that the environment brings, then the last one passed (so that it outlives
    autoresets), and else a uniform draw from the simplex. `reset` shows it as
    `info["preference"]`, and `step` keeps the vector as `info["vector_reward"]`.

    Given Stable-Baselines3's `Monitor`, which takes only scalar rewards, it goes inside and gives
    the monitor back. So it serves as the `wrapper_class` of `make_vec_env`.

    Args:
        env: any environment with a `reward_space`.
        preference: a vector, or a function that draws one from a NumPy generator.
        show_preference: observe one flat float32 vector, as SB3's `MlpPolicy` takes it: the
            flattened observation (one-hot, where it is Discrete) and then w.

    Raises:
        TypeError: `env` has no `reward_space`.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        preference: ArrayLike | PreferenceSource | None = None,
        show_preference: bool = False,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, preference=preference, show_preference=show_preference
        )
        gym.Wrapper.__init__(self, env)
        if not env.has_wrapper_attr("reward_space"):
            raise TypeError(f"env must have vector rewards and a reward_space, but {env} has none")
        self._n_objectives = int(np.prod(env.get_wrapper_attr("reward_space").shape))
        if preference is not None and not callable(preference):
            preference = check_preference(preference, self._n_objectives)
        self._source = preference
        self._last_passed: Floats | None = None
        self._env_takes_preferences = env.has_wrapper_attr("brings_preferences")
        self._generator = np.random.default_rng()
        self.preference: Floats | None = None
        self.show_preference = show_preference
        if show_preference:
            self.observation_space = _with_weights(env.observation_space, self._n_objectives)

    # `wraps` is there so that help shows the real arguments.
    @functools.wraps(__init__, assigned=())  # type: ignore[misc]
    def __new__(cls, env: Any = None, *args: Any, **kwargs: Any) -> Any:
        if type(env).__module__ == "stable_baselines3.common.monitor":
            env.env = cls(env.env, *args, **kwargs)
            return env
        return super().__new__(cls)

    def observe(self, observation: Any, preference: ArrayLike) -> Any:
        """What this wrapper shows for an observation of `env` under a preference.

        Args:
            observation: of the wrapped environment.
            preference: (d,).

        Returns:
            The observation, flattened and followed by the preference if `show_preference`.
        """
        if not self.show_preference:
            return observation
        flat = spaces.flatten(self.env.observation_space, observation)
        weights = check_preference(preference, self._n_objectives)
        return np.concatenate([np.asarray(flat), weights], dtype=np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        chosen = options.get("preference") if options else None
        if chosen is not None:
            chosen = self._last_passed = check_preference(chosen, self._n_objectives)
        if seed is not None:
            # A stream of its own, so that preferences are independent of the environment's draws.
            self._generator = gym.utils.seeding.np_random(seed)[0].spawn(1)[0]
        if chosen is None and self._source is not None:
            chosen = self._source(self._generator) if callable(self._source) else self._source
            if self._env_takes_preferences:
                options = {**(options or {}), "preference": chosen}
        observation, info = self.env.reset(seed=seed, options=options)
        if chosen is None:
            chosen = info.get("preference", self._last_passed)
        if chosen is None:
            chosen = sample_preferences(self._n_objectives, 1, self._generator)[0]
        self.preference = check_preference(chosen, self._n_objectives)
        info = {**info, "preference": self.preference.copy()}
        return self.observe(observation, self.preference), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self.preference is None:
            raise gym.error.ResetNeeded("step was called before the first reset; call reset first")
        observation, reward, terminated, truncated, info = self.env.step(action)
        vector = np.asarray(reward)
        shown = self.observe(observation, self.preference)
        info = {**info, "vector_reward": vector}
        return shown, float(self.preference @ vector), terminated, truncated, info


def _with_weights(space: gym.Space[Any], n_objectives: int) -> spaces.Box:
    flat = spaces.flatten_space(space)
    if not isinstance(flat, spaces.Box):
        raise TypeError(f"show_preference needs observations of a fixed size, not {space}")
    # Weights have any sign and scale, and Gymnasium's checker objects to infinite bounds.
    weights = np.full(n_objectives, _LARGEST_WEIGHT)
    return spaces.Box(
        np.concatenate([flat.low, -weights], dtype=np.float32),
        np.concatenate([flat.high, weights], dtype=np.float32),
    )
