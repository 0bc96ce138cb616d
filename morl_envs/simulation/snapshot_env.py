"""An environment in its sandbox, with a snapshot of every state that it has been in."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from morl_envs._support.arrays import Bools
from morl_envs._support.errors import SimulationError
from morl_envs.counts.steps import packed_reward
from morl_envs.model.index import Index
from morl_envs.model.spaces import bounds
from morl_envs.simulation.clocks import Clock, ClockFinder, limits_within_repeats
from morl_envs.simulation.sandbox import Sandbox
from morl_envs.wrappers import declarations, stack
from morl_envs.wrappers.masks import MaskReader
from morl_envs.wrappers.tabular_env import TabularEnv

# A snapshot of the sandbox, and the steps that its episode had taken.
Snapshot = tuple[Any, int]
_SHOW_TIME = ("ShowStep", "TimeAwareObservation")


class OutOfSteps(Exception):
    """A step was asked for at the limit."""


class SnapshotEnv:
    """Steps `env` by action index. Every method needs the sandbox to have been entered.

    Attributes:
        steps: all that have been taken.
        limit: the value of `steps` at which a further one raises `OutOfSteps`.
        elapsed: the steps of the current episode.
        clocks: the attributes that count those steps, unseen by the observation.
    """

    def __init__(self, env: gym.Env[Any, Any], sandbox: Sandbox) -> None:
        self.env, self.sandbox, self._read_mask = env, sandbox, MaskReader(env)
        self.states = Index.of_observations(env.observation_space)
        self.actions = Index.of_actions(env.action_space)
        self._moves = list(self.actions)
        self.snapshots: dict[Any, Snapshot] = {}
        self.masks: dict[Any, Bools] = {}
        self.steps, self.limit, self.elapsed = 1, math.inf, 0
        self.rewards_depend_on_step = bool(declarations.declared(env, "rewards_depend_on_step"))
        layers, inner = stack.layers(env), env.unwrapped
        self._shows_time = any(stack.kind_of(layer) in _SHOW_TIME for layer in layers)
        self._tabular = inner if isinstance(inner, TabularEnv) and not self._shows_time else None
        """The `TabularEnv` inside, if no wrapper shows its step, which can then be set freely."""
        self._stride = math.prod(map(stack.repeats, layers))
        self.clocks: list[Clock] = []
        self._stopped = [] if self._shows_time else limits_within_repeats(env)
        """The clocks that stand at 0 in every snapshot, since they would end a sampled step."""
        # Wrappers may change the number of objectives, so only a step can tell.
        with sandbox.entered():
            first = self.legal_actions(self.reset())[0]
            observation, reward, *_ = env.step(self._moves[first])
            self.states.checked_key(observation)
            self.n_objectives = np.asarray(reward).size
            self.snapshots_are_whole()

    def reset(self) -> Any:
        observation, info = self.sandbox.reset()
        key, self.elapsed = self.states.key_of(observation), 0
        if key not in self.snapshots:
            self._note_mask(key, observation, info)
            self.snapshots[self.states.checked_key(observation)] = self.snapshot()
        return key

    def snapshot(self) -> Snapshot:
        return self.sandbox.snapshot(), self.elapsed

    def restore(self, snapshot: Snapshot, step: int) -> None:
        """Go back to a snapshot. `step` chooses the rewards of a `TabularEnv`."""
        state, self.elapsed = snapshot
        self.sandbox.restore(state)
        if self._tabular is not None:
            self._tabular.elapsed, self._tabular.running = step * self._stride, True

    def step(self, action: int, keep: bool = True) -> tuple[Any, Any, bytes, bool, bool]:
        """The observation, its key, the packed reward, terminated and truncated.

        With `keep`, a new state gets a snapshot, and the next call must be `restore` or `reset`.
        """
        if self.steps >= self.limit:
            raise OutOfSteps
        self.steps += 1
        observation, reward, terminated, truncated, info = self.env.step(self._moves[action])
        self.elapsed += 1
        key, packed = self.states.key_of(observation), packed_reward(reward, self.n_objectives)
        if truncated and self._shows_time:
            terminated = True
        elif not keep:
            if not (terminated or truncated):
                self._note_mask(key, observation, info)
        elif not terminated and key not in self.snapshots:
            terminated = not self._keep(key, observation, info, truncated)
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

    def find_state_attributes(
        self, steps: int, horizon: int | None, rng: np.random.Generator
    ) -> None:
        """Play at random for a while, to learn which attributes are the state and which clocks."""
        finder, key, longest = ClockFinder(self.env), self.reset(), 0
        with self.sandbox.streams.watched():
            for step in range(steps):
                finder.note(self.elapsed, key)
                _, key, _, terminated, truncated = self.step(self.random_action(key, rng), False)
                if step in (0, 1, 3, 7, 23):  # A flag may be back at its first value by the end.
                    self.snapshots_are_whole()
                if terminated or truncated:
                    longest = max(longest, self.elapsed * terminated)
                    self.snapshots_are_whole()
                    key = self.reset()
        self.snapshots_are_whole()
        self.clocks = [c for c in finder.hidden_clocks() if c.layer is not self._tabular]
        if self.clocks and any(self._clocks_end(n, rng) for n in {longest, horizon} if n):
            self._stopped += self.clocks
        self.snapshots.clear()

    def within_space(self, keys: Sequence[Any]) -> bool:
        low, high = bounds(self.env.observation_space)
        coordinates = np.reshape(keys, (len(keys), len(low)))
        return bool(((low <= coordinates) & (coordinates <= high)).all())

    def _clocks_end(self, length: int, rng: np.random.Generator) -> bool:
        """Whether a first step terminates only if the clocks say that it is step `length`."""
        action = self.random_action(self.reset(), rng)
        start, streams, ends = self.snapshot(), self.sandbox.streams.state(), []
        for step in 0, length - 1:
            self.restore(start, 0)
            self.sandbox.streams.rewind(streams)
            for clock in self.clocks:
                clock.set(step)
            try:
                ends.append(self.step(action, keep=False)[3])
            except Exception:  # No real episode need have been in that state at that step.
                return False
        return ends == [False, True]

    def _keep(self, key: Any, observation: Any, info: dict[str, Any], truncated: bool) -> bool:
        """Take the snapshot of a new state, unless no episode can go on from it."""
        self._note_mask(key, observation, info)
        for clock in self._stopped:
            clock.set(0)
            self.elapsed = 0
        snapshot = self.snapshot()
        if truncated and self._tabular is None and not self._goes_on(key):
            return False
        self.snapshots[key] = snapshot
        return True

    def _note_mask(self, key: Any, observation: Any, info: dict[str, Any]) -> None:
        mask = self._read_mask(observation, info)
        if mask is not None and self.masks.setdefault(key, mask).tobytes() != mask.tobytes():
            raise SimulationError(
                f"the action mask of observation {key} has changed, so the observation hides "
                "part of the state; show what the mask depends on (ShowStep shows a clock)"
            )

    def _goes_on(self, key: Any) -> bool:
        """Whether a truncated episode can take another step. If not, time is in the state."""
        if self.steps >= self.limit:
            raise OutOfSteps
        self.steps += 1
        try:
            observation, *_ = self.env.step(self._moves[self.legal_actions(key)[0]])
        except Exception:
            return False
        return self.within_space([self.states.key_of(observation)])
