"""An environment in its sandbox, with a snapshot of every state that it has been in."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from morl_envs._support.arrays import Bools
from morl_envs._support.errors import SimulationError
from morl_envs.counts.transitions import packed_reward
from morl_envs.model.index import Index
from morl_envs.model.spaces import bounds
from morl_envs.simulation.sandbox import Sandbox
from morl_envs.wrappers import stack
from morl_envs.wrappers.declarations import declared
from morl_envs.wrappers.masks import MaskReader
from morl_envs.wrappers.tabular_env import TabularEnv

Snapshot = tuple[Any, int]
"""A snapshot of the sandbox, and the steps that its episode had taken."""
Outcome = tuple[Any, bytes, bool, bool]
"""The next key, the packed reward, whether that is an ending, and whether time is up."""
Tally = dict[tuple[Any, ...], int]
"""How often each (key, action, step, next key, ended, packed reward) was drawn."""

_SHOW_TIME = ("ShowStep", "TimeAwareObservation")


class StepCounter(NamedTuple):
    """An attribute that counts an episode's steps, and its value at the start."""

    layer: Any
    name: str
    start: Any


def wind_back(counters: Sequence[StepCounter]) -> None:
    for layer, name, start in counters:
        vars(layer)[name] = start


class OutOfSteps(Exception):
    """A step was asked for when the budget was spent."""


class SnapshotEnv:
    """Steps `env` by action index. Every method needs the sandbox to have been entered.

    A state is known by the key of its observation. Running out of time is no outcome of a state,
    since the planner counts the steps itself. Any other truncation is an ending, as it is in play.

    Attributes:
        snapshots: of each state from which an episode goes on.
        masks: of those states, where the environment has masks.
        steps: all that have been taken.
        most_steps: the value of `steps` at which a further one raises `OutOfSteps`.
        elapsed: the steps of the current episode.
        observation: the latest.
        time_limit: the step at which time is up, or infinity. `Clock` may lower it.
        counters: what to wind back in a snapshot, so that its next step does not meet that limit.
        shows_time: whether a wrapper puts the step in the observation.
        pays_by_step: whether rewards are declared to depend on the step.
        tabular: the `TabularEnv` inside, if its step is not shown and so can be set freely.
    """

    def __init__(self, env: gym.Env[Any, Any], sandbox: Sandbox) -> None:
        self.env, self.sandbox, self._read_mask = env, sandbox, MaskReader(env)
        self.states = Index.of_observations(env.observation_space)
        self.actions = Index.of_actions(env.action_space)
        self._moves = list(self.actions)
        self.snapshots: dict[Any, Snapshot] = {}
        self.masks: dict[Any, Bools] = {}
        self.steps, self.most_steps, self.elapsed = 1, math.inf, 0
        layers, inner = stack.layers(env), env.unwrapped
        self.shows_time = any(stack.kind_of(layer) in _SHOW_TIME for layer in layers)
        self.tabular = inner if isinstance(inner, TabularEnv) and not self.shows_time else None
        self.pays_by_step = bool(declared(env, "rewards_depend_on_step"))
        self._stride = math.prod(map(stack.repeats, layers))
        self.time_limit = math.inf if self.shows_time else stack.time_limit(env) or math.inf
        self.counters: list[StepCounter] = []
        # Wrappers may change the number of objectives, so only a step can tell.
        with sandbox.entered():
            first = self.legal_actions(self.reset())[0]
            self.observation, reward, _, _, self._info = env.step(self._moves[first])
            self.states.checked_key(self.observation)
            self.n_objectives = np.asarray(reward).size
            sandbox.track_changes()
        self.snapshots.clear()

    def __getstate__(self) -> dict[str, Any]:
        """A worker is sent only the snapshots of its own task."""
        return vars(self) | {"snapshots": {}, "masks": {}}

    def reset(self) -> Any:
        self.observation, self._info = self.sandbox.reset()
        key, self.elapsed = self.states.key_of(self.observation), 0
        if key not in self.snapshots:
            self.note_mask(key)
            self.snapshots[self.states.checked_key(self.observation)] = self.snapshot()
        return key

    def snapshot(self) -> Snapshot:
        return self.sandbox.snapshot(), self.elapsed

    def restore(self, snapshot: Snapshot, step: int) -> None:
        """Go back to a snapshot. `step` chooses the rewards of a `TabularEnv`."""
        state, self.elapsed = snapshot
        self.sandbox.restore(state)
        if self.tabular is not None:
            self.tabular.elapsed, self.tabular.running = step * self._stride, True

    def step(self, action: int) -> Outcome:
        if self.steps >= self.most_steps:
            raise OutOfSteps
        self.steps += 1
        self.observation, reward, ended, truncated, self._info = self.env.step(self._moves[action])
        self.elapsed += 1
        if truncated and not self._is_out_of_time():
            ended, truncated = True, False
        key = self.states.key_of(self.observation)
        return key, packed_reward(reward, self.n_objectives), ended, truncated

    def keep(self, key: Any) -> bool:
        """Take the snapshot of the new state that the last step has reached.

        The next call must be `restore` or `reset`.

        Returns:
            False, with no snapshot, if no episode can go on from the state.
        """
        self.note_mask(key)
        if self.elapsed + 1 >= self.time_limit:
            wind_back(self.counters)
        snapshot = self.snapshot()
        if self.elapsed >= self.time_limit and not self._goes_on(key, snapshot):
            return False
        self.snapshots[key] = snapshot
        return True

    def sample_into(
        self, tally: Tally, key: Any, snapshot: Snapshot, action: int, step: int, count: int
    ) -> None:
        """Draw a pair so many times. New states get their snapshots."""
        restore, take_step, snapshots = self.restore, self.step, self.snapshots
        for _ in range(count):
            restore(snapshot, step)
            reached, reward, ended, _ = take_step(action)
            if not ended and reached not in snapshots:
                ended = not self.keep(reached)
            event = (key, action, step, reached, ended, reward)
            tally[event] = tally.get(event, 0) + 1

    def note_mask(self, key: Any) -> None:
        """Read the mask of the state that the last step or reset has reached."""
        mask = self._read_mask(self.observation, self._info)
        if mask is not None and self.masks.setdefault(key, mask).tobytes() != mask.tobytes():
            raise SimulationError(
                f"the action mask of observation {key} has changed, so the observation hides "
                "part of the state; show what the mask depends on (ShowStep shows a clock)"
            )

    def legal_actions(self, key: Any) -> Sequence[int]:
        mask = self.masks.get(key)
        return range(len(self._moves)) if mask is None else np.flatnonzero(mask).tolist()

    def random_action(self, key: Any) -> int:
        return self.sandbox.streams.seeds.choice(self.legal_actions(key))

    def drop_stale_snapshots(self) -> bool:
        """Drop all snapshots if an attribute that they leave out has changed, and say if so.

        Later ones hold that attribute too. What was sampled from the stale ones must not be kept.
        """
        are_stale = self.sandbox.track_changes()
        if are_stale:
            self.snapshots = {}
        return are_stale

    def within_space(self, keys: Sequence[Any]) -> bool:
        low, high = bounds(self.env.observation_space)
        coordinates = np.reshape(keys, (len(keys), len(low)))
        return bool(((low <= coordinates) & (coordinates <= high)).all())

    def _is_out_of_time(self) -> bool:
        if self.tabular is not None and self.tabular.elapsed == self.tabular.horizon:
            return True
        return self.elapsed >= self.time_limit

    def _goes_on(self, key: Any, snapshot: Snapshot) -> bool:
        """Whether a state at the time limit can be left. If not, time is part of that state."""
        if self.tabular is not None:
            return True
        for action in self.legal_actions(key):
            self.restore(snapshot, 0)
            try:
                reached = self.step(action)[0]
            except OutOfSteps:
                raise
            except Exception:  # Such as an index past the last step's.
                return False
            if not self.within_space([reached]):
                return False
        return True
