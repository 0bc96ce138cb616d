"""An environment in its sandbox, with a snapshot of every state that it has been in."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from morl_envs._support.arrays import Bools
from morl_envs.counts.steps import action_mask, packed_reward
from morl_envs.model.index import Index
from morl_envs.model.spaces import bounds
from morl_envs.simulation.sandbox import Sandbox
from morl_envs.wrappers.tabular_env import TabularEnv
from morl_envs.wrappers.views import ShowStep

_RANDOM_STEPS = 60


class SnapshotEnv:
    """Steps `env` by action index. Every method needs the sandbox to have been entered."""

    def __init__(self, env: gym.Env[Any, Any], sandbox: Sandbox) -> None:
        self.env, self.sandbox = env, sandbox
        self.states = Index.of_observations(env.observation_space)
        self.actions = Index.of_actions(env.action_space)
        self._moves = list(self.actions)
        self.snapshots: dict[Any, Any] = {}
        self.masks: dict[Any, Bools] = {}
        self.steps = 0
        shows_time = (ShowStep, gym.wrappers.TimeAwareObservation)
        hides_time = not any(isinstance(layer, shows_time) for layer in sandbox.layers)
        inner = env.unwrapped
        self.tabular = inner if isinstance(inner, TabularEnv) and hides_time else None
        """The `TabularEnv` inside, if no wrapper shows its step, which can then be set freely."""
        # Wrappers may change the number of objectives, so only a step can tell.
        with sandbox.entered():
            first = self.legal_actions(self.reset())[0]
            observation, reward, *_ = env.step(self._moves[first])
            self.states.checked_key(observation)
            self.n_objectives = np.asarray(reward).size
            self.steps += 1
            self.snapshots_are_whole()

    def reset(self) -> Any:
        observation, info = self.sandbox.reset()
        key = self.states.key_of(observation)
        if key not in self.snapshots:
            self._keep(key, info)
        return key

    def restore(self, snapshot: Any, step: int) -> None:
        self.sandbox.restore(snapshot)
        if self.tabular is not None:
            self.tabular.elapsed, self.tabular.running = step, True

    def step(self, action: int, keep: bool = True) -> tuple[Any, Any, bytes, bool, bool]:
        """The observation, its key, the packed reward, terminated and truncated."""
        self.steps += 1
        observation, reward, terminated, truncated, info = self.env.step(self._moves[action])
        key, packed = self.states.key_of(observation), packed_reward(reward, self.n_objectives)
        if not terminated and key not in self.snapshots:
            if keep:
                self._keep(key, info)
                if truncated and self.tabular is None and not self._goes_on(key):
                    del self.snapshots[key]
                    terminated = True
            elif (mask := info.get("action_mask")) is not None and not truncated:
                self.masks[key] = action_mask(mask, len(self._moves))
        return observation, key, packed, bool(terminated), bool(truncated)

    def legal_actions(self, key: Any) -> Sequence[int]:
        mask = self.masks.get(key)
        return range(len(self._moves)) if mask is None else np.flatnonzero(mask).tolist()

    def random_action(self, key: Any, rng: np.random.Generator) -> int:
        legal = self.legal_actions(key)
        return legal[int(rng.integers(len(legal)))]

    def snapshots_are_whole(self) -> bool:
        """Whether the snapshots held all that changed. If not, they are dropped."""
        if self.sandbox.track_changes():
            self.snapshots.clear()
            return False
        return True

    def find_state_attributes(self, rng: np.random.Generator) -> None:
        """Play at random for a while, to learn which attributes are the state."""
        key = self.reset()
        for step in range(_RANDOM_STEPS):
            _, key, _, terminated, truncated = self.step(self.random_action(key, rng), False)
            if step < 4 or step % 8 == 0 or terminated or truncated:
                self.snapshots_are_whole()
            if terminated or truncated:
                key = self.reset()
        self.snapshots_are_whole()
        self.snapshots.clear()

    def _keep(self, key: Any, info: dict[str, Any]) -> None:
        if (mask := info.get("action_mask")) is not None:
            self.masks[key] = action_mask(mask, len(self._moves))
        self.snapshots[key] = self.sandbox.snapshot()

    def _goes_on(self, key: Any) -> bool:
        """Whether a truncated episode can take another step. If not, time is in the state."""
        self.steps += 1
        try:
            observation, *_ = self.env.step(self._moves[self.legal_actions(key)[0]])
        except Exception:
            return False
        return self.within_space([self.states.key_of(observation)])

    def within_space(self, keys: Sequence[Any]) -> bool:
        low, high = bounds(self.env.observation_space)
        coordinates = np.reshape(keys, (len(keys), len(low)))
        return bool(((low <= coordinates) & (coordinates <= high)).all())
