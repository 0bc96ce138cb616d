"""Sampling any environment, by restoring a snapshot of the state and stepping from it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from morl_envs._support.arrays import FLOAT64, Bools, Floats, Ints
from morl_envs._support.errors import TooLargeError
from morl_envs.counts.experience import Experience
from morl_envs.counts.transitions import Transitions
from morl_envs.model.index import Index
from morl_envs.simulation.base import Simulator
from morl_envs.simulation.draws import PairWatcher, generators_of
from morl_envs.simulation.snapshot_env import OutOfSteps, SnapshotEnv
from morl_envs.simulation.verification import cost_of_verifying, verify

DEFAULT_MAX_STATES = 20_000
# Once an observation has left its space, nothing says that the states are finite.
_DEFAULT_IF_UNBOUNDED = 2_000
_STARTS = 1_000
_STEPS_OF_FIRST_PLAY = 60
# A batch is kept only once no attribute outside the snapshots has changed during it.
_LARGEST_BATCH = 50_000
_SEARCH_SAMPLES = 64
# How often each (key, action, step, next key, terminated, packed reward) was drawn.
_Tally = dict[tuple[Any, ...], int]


class SteppingSimulator(Simulator):
    default_budget = 5 * 10**6

    def __init__(
        self,
        env: SnapshotEnv,
        rng: np.random.Generator,
        max_states: int | None,
        check: bool,
        horizon: int | None,
    ) -> None:
        self.env, self._rng, self.n_objectives = env, rng, env.n_objectives
        self._max_states, self._check = max_states or DEFAULT_MAX_STATES, check
        self._limit_is_default = max_states is None
        self._has_played = False
        self._horizon = horizon
        self._checked_states, self.checked_horizon = 0, np.inf
        self._checking_owed = 0.0
        """The steps of checking that are due. A small budget leaves some for the next run."""
        self._checking_share = np.inf
        """The steps that checking may still take from this run's budget."""
        self._watcher = PairWatcher([rng])

    @property
    def steps(self) -> int:  # type: ignore[override]
        return self.env.steps

    @contextmanager
    def run(self, horizon: int | None, budget: float = np.inf) -> Iterator[None]:
        if (horizon or np.inf) > self.checked_horizon:
            self._checked_states = 0
        self._horizon, self._checking_share = horizon, np.floor(budget / 4)
        self.env.limit = self.steps + budget
        try:
            yield
        finally:
            self._checking_share = self.env.limit = np.inf

    def sample(self, observation: Any, action: int, step: int) -> tuple[Any, Floats, bool]:
        env, sandbox = self.env, self.env.sandbox
        key = env.states.key_of(observation)
        if key not in env.snapshots:
            self._search_for(observation)
        if not sandbox.swapping_is_enough:
            with sandbox.entered():
                return self._sample(key, action, step)
        sandbox.swap()
        try:
            return self._sample(key, action, step)
        finally:
            sandbox.swap()

    def _sample(self, key: Any, action: int, step: int) -> tuple[Any, Floats, bool]:
        env, snapshots = self.env, self.env.snapshots
        known = len(snapshots)
        env.restore(snapshots[key], step)
        observation, _, reward, terminated, _ = env.step(action)
        if len(snapshots) > known:
            env.snapshots_are_whole()
        return observation, np.ndarray(self.n_objectives, FLOAT64, bytearray(reward)), terminated

    def _search_for(self, observation: Any) -> None:
        key = self.env.states.checked_key(observation)
        if not self._discover({key}):
            raise ValueError(
                f"observation {observation!r} was not reached in {_SEARCH_SAMPLES} samples of "
                "every pair, or only as the end of an episode; sample a playable state"
            )

    def _discover(self, keys: set[Any]) -> bool:
        """Sample ever more, keeping only the snapshots, until these states all have one."""
        env, samples = self.env, 1
        scratch = Experience(Index(env.states.form), env.actions, self.n_objectives)
        while samples <= _SEARCH_SAMPLES and not keys <= env.snapshots.keys():
            self.fill(scratch, samples)
            samples *= 4
        return keys <= env.snapshots.keys()

    def _checking_due(self) -> float:
        """The steps that a check would take now. One is due whenever the states have doubled."""
        if self._check and len(self.env.snapshots) >= 2 * self._checked_states:
            return cost_of_verifying(self.env, self._horizon)
        return self._checking_owed

    def _steps_left(self) -> float:
        return self.env.limit - self.steps - min(self._checking_due(), self._checking_share)

    def _check_if_due(self) -> bool:
        due, before, known = self._checking_due(), self.steps, len(self.env.snapshots)
        allowance = min(due, self._checking_share, self.env.limit - before)
        if allowance < 1:
            return False
        with self.env.sandbox.entered(), suppress(OutOfSteps):
            if verify(self.env, self._horizon, allowance, self._rng):
                self._checked_states, self.checked_horizon = known, self._horizon or np.inf
                self._checking_owed = due - allowance
        self._checking_share -= self.steps - before if allowance == due else allowance
        return True

    def draw_starts(self, experience: Experience, at_least: int = 0) -> None:
        env = self.env
        with env.sandbox.entered():
            if not self._has_played:
                steps = int(min(_STEPS_OF_FIRST_PLAY, self._checking_share / 2))
                env.find_state_attributes(steps, self._horizon, self._rng)
                found = [*env.sandbox.streams.by_type.values(), *generators_of(env.env)]
                self._watcher = PairWatcher(found)
                self._has_played = True
            before = self._watcher.states()
            while True:
                seen: dict[Any, int] = {}
                drawn = 0
                # Thirty resets for each start leave about none of the equally likely ones unseen.
                while drawn < max(at_least, _STARTS, 30 * len(seen)):
                    key = env.reset()
                    seen[key], drawn = seen.get(key, 0) + 1, drawn + 1
                    self._enforce_limit(len(seen))
                if env.snapshots_are_whole():
                    break
            experience.start_drew_nothing |= len(seen) == 1 and self._watcher.states() == before
        states = [experience.add_state(key, True, env.masks.get(key)) for key in seen]
        experience.add_starts(np.array(states), np.array(list(seen.values())))

    def _within_reach(self, experience: Experience) -> Bools:
        snapshots, keys = self.env.snapshots, experience.states.keys
        reach = experience.live.copy()
        if not snapshots or not experience.starts.any():
            self.draw_starts(experience)
            # A loaded agent knows states that have no snapshot yet, as does one that dropped them.
            self._discover({keys[state] for state in np.flatnonzero(reach).tolist()})
            return self._within_reach(experience)
        reach[reach] = [keys[state] in snapshots for state in np.flatnonzero(reach).tolist()]
        return reach

    def _next_round(self, have: Ints, missing: Ints) -> Ints:
        # The least sampled pairs double first, so that an endless state space shows itself early.
        lowest = have[missing > 0].min()
        return np.where(have <= 2 * lowest, np.minimum(missing, np.maximum(have, 1)), 0)

    def _draw(self, experience: Experience, pairs: Ints, counts: Ints) -> None:
        env, keys, n_actions = self.env, experience.states.keys, experience.n_actions
        size = min(_LARGEST_BATCH, 50 + int(experience.visits.sum()) // 2, self._steps_left())
        size = max(1, int(size) // experience.reward_steps)
        work = [
            (keys[pair // n_actions], pair % n_actions, count)
            for pair, count in zip(pairs[:size].tolist(), counts[:size].tolist(), strict=True)
        ]
        tally: _Tally = {}
        certain: list[Any] = []
        known, unmarked = len(keys), np.flatnonzero(~experience.drew_nothing.ravel()[pairs[:size]])
        batch = self._work_through(work, size, experience.reward_steps, tally)
        with env.sandbox.entered():
            try:
                with suppress(OutOfSteps):
                    if any(work[i][:2] not in self._watcher.drew for i in unmarked.tolist()):
                        certain = self._watcher.drew_nothing(batch, size)
                    else:
                        list(batch)
            finally:  # Also after an error or an interrupt, so that what was sampled is kept.
                if env.snapshots_are_whole():
                    self._record(experience, tally, certain)
        if self._limit_is_default and not env.within_space(keys[known:]):
            self._max_states = _DEFAULT_IF_UNBOUNDED
        self._enforce_limit(len(env.snapshots) if experience.states.fixed else len(keys))

    def _work_through(
        self, work: list[Any], size: int, steps: int, tally: _Tally
    ) -> Iterator[tuple[Any, int]]:
        """Draw up to `size` samples of `work`, which grows by the pairs of each new state.

        Yields each pair once its samples are in `tally`.
        """
        env, snapshots = self.env, self.env.snapshots
        known = len(snapshots)
        for key, action, count in work:
            snapshot, count = snapshots[key], min(count, size)
            for step in range(steps):
                for _ in range(count):
                    env.restore(snapshot, step)
                    _, next_key, reward, terminated, _ = env.step(action)
                    event = (key, action, step, next_key, terminated, reward)
                    tally[event] = tally.get(event, 0) + 1
                    if len(snapshots) > known:
                        self._enforce_limit(known := len(snapshots))
                        work += [(next_key, legal, 1) for legal in env.legal_actions(next_key)]
            yield key, action
            size -= count
            if not size:
                return

    def _record(self, experience: Experience, tally: _Tally, certain: list[Any]) -> None:
        if not tally:
            return
        # `zip(*tally)` would make an iterator for each row, which sets off the garbage collector.
        key, action, step, next_key, terminated, reward = ([e[i] for e in tally] for i in range(6))
        next_state = [
            experience.add_state(reached, not ends, self.env.masks.get(reached))
            for reached, ends in zip(next_key, terminated, strict=True)
        ]
        state = list(map(experience.states.find_key, key))
        rewards = np.frombuffer(b"".join(reward)).reshape(len(tally), -1)
        seen = Transitions.of(step, state, action, next_state, terminated, rewards)
        experience.add(seen, list(tally.values()))
        if certain:
            state = [experience.states.find_key(key) for key, _ in certain]
            experience.add_drew_nothing(state, [action for _, action in certain])

    def _enforce_limit(self, n_states: int) -> None:
        if n_states > self._max_states:
            raise TooLargeError(
                f"the environment has more than max_states={self._max_states:,} reachable states; "
                "raise max_states if it is finite, or bound its observations with a wrapper"
            )
