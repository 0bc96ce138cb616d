"""Sampling any environment, by restoring a snapshot of the state and stepping from it.

A pair's first sample is drawn here, where it may find new states and is watched for random draws.
Its later samples come in seeded chunks, which other processes can draw just as well.
"""

import gc
import math
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from itertools import islice
from typing import Any

import numpy as np

from morl_envs._support.arrays import FLOAT64, Bools, Floats, Ints
from morl_envs._support.errors import Message, Option, TooLargeError
from morl_envs._support.memory import require_memory
from morl_envs.counts.experience import Experience
from morl_envs.counts.transitions import Transitions
from morl_envs.model.index import Index
from morl_envs.model.spaces import bounds
from morl_envs.simulation.check import check_snapshots, cost_of_checking
from morl_envs.simulation.clocks import STEPS_OF_FIRST_PLAY, Clock, steps_that_matter
from morl_envs.simulation.draws import PairWatcher, generators_of
from morl_envs.simulation.simulator import RunTerms, Simulator
from morl_envs.simulation.snapshot import OutOfSteps, SnapshotEnv, Tally
from morl_envs.simulation.workers import Chunk, Workers, draw_elsewhere

# Nothing says that the states are finite where a coordinate has no real bound, and less still
# once an observation has left its space. These are the default `max_states` there.
_NO_REAL_BOUND, _STATES_IF_UNBOUNDED, _STATES_IF_OUT_OF_SPACE = 10**6, 20_000, 2_000
# What planning on a pair will take, beyond what sampling it has taken.
_BYTES_TO_PLAN_A_PAIR = 400
_FEWEST_STARTS = 1_000
# A batch is kept only once no attribute outside the snapshots has changed during it.
_LARGEST_BATCH = 50_000
_CHUNKS_PER_BATCH, _SMALLEST_CHUNK, _LARGEST_CHUNK = 16, 50, 500
_SEARCH_SAMPLES = 64
# `sample` has no task, so it follows a hidden clock as far as this discount would.
_GAMMA_OF_SINGLE_SAMPLES = 0.99


class SteppingSimulator(Simulator):
    """Samples a `SnapshotEnv`. The arguments are as for `GenerativeModel`."""

    default_budget = 5 * 10**6

    def __init__(self, env: SnapshotEnv, max_states: int | None, check: bool) -> None:
        self.env, self.n_objectives, self._clock = env, env.n_objectives, Clock(env)
        self._max_states, self._limit_is_default = max_states or math.inf, max_states is None
        low, high = bounds(env.env.observation_space)
        if (
            max_states is None
            and not env.states.fixed
            and (high - 1.0 * low).max() > _NO_REAL_BOUND
        ):
            self._max_states = _STATES_IF_UNBOUNDED
        self._has_played, self._watcher = False, PairWatcher([])
        self._workers: Workers | None = None
        self._compared_states = 0
        """The states that were known when this run's workers last had to repeat some steps."""
        self._check = check
        self._horizon = self._checked_horizon = math.inf
        self._checked_states = 0
        self._checking_owed = 0.0
        """The steps of checking that are due. A small budget leaves some for the next run."""
        self._checking_share = math.inf
        """The steps that checking may still take from this run's budget."""
        self._last_reach: tuple[Any, Any, Bools] = None, None, np.zeros(0, np.bool_)
        """An experience, the snapshots, and which of its states were found among them."""

    @property
    def steps(self) -> int:
        return self.env.steps

    @property
    def own_limit(self) -> int | None:
        return self._clock.limit

    @property
    def clock_followed(self) -> float:
        return self._clock.followed

    def sample(self, observation: Any, action: int, step: int) -> tuple[Any, Floats, bool]:
        env, sandbox = self.env, self.env.sandbox
        key = env.states.key_of(observation)
        if key not in env.snapshots:
            self._search_for(observation)
        if sandbox.has_users_save or self._watcher.uses_globals:
            with sandbox.entered():
                return self._sample(key, action, step)
        sandbox.swap()  # This is many times quicker.
        try:
            return self._sample(key, action, step)
        finally:
            sandbox.swap()

    def draw_starts(self, experience: Experience, at_least: int = 0) -> None:
        env = self.env
        with env.sandbox.entered():
            self._play_first()
            before = self._watcher.states()
            while True:
                seen: dict[Any, int] = {}
                drawn = 0
                # Thirty resets for each start leave about none of the equally likely ones unseen.
                while drawn < max(at_least, _FEWEST_STARTS, 30 * len(seen)):
                    key = env.reset()
                    seen[key], drawn = seen.get(key, 0) + 1, drawn + 1
                    # A flag that only some resets set may be back at its first value by the last.
                    if drawn < _FEWEST_STARTS and env.sandbox.a_constant_has_changed():
                        break
                    if drawn % _FEWEST_STARTS == 0:
                        self._enforce_limit(len(seen))
                if not env.drop_stale_snapshots():
                    break
            experience.start_drew_nothing |= len(seen) == 1 and self._watcher.states() == before
        states = [experience.add_state(key, True, env.masks.get(key)) for key in seen]
        experience.add_starts(np.array(states), np.array(list(seen.values())))

    def _begin(self, run: RunTerms) -> None:
        env, (gamma, horizon, budget, rng, workers) = self.env, run
        if rng is not None:
            env.sandbox.streams.draw_seeds_from(rng)
        self._horizon, self._workers = horizon or math.inf, workers
        self._checking_share, env.most_steps = np.floor(budget / 4), self.steps + budget
        self._compared_states = 0
        with env.sandbox.entered(), suppress(OutOfSteps):
            self._play_first()
            # Of a small budget, half the share is left for replaying what the clock was seen to do.
            before, length = self.steps, steps_that_matter(gamma, horizon)
            if self._clock.follow(length, self._checking_share / 2):
                self._checked_states = 0
            self._checking_share -= self.steps - before
        if self._horizon > self._checked_horizon:
            self._checked_states = 0

    def _end(self) -> None:
        self._checking_share = self.env.most_steps = math.inf
        self._workers = None

    def _play_first(self) -> None:
        """Learn which attributes hold the state, the clock and the generators."""
        if not self._has_played:
            self._clock.look(int(min(STEPS_OF_FIRST_PLAY, self._checking_share / 2)))
            private = self.env.sandbox.streams.by_type.values()
            self._watcher = PairWatcher([*private, *generators_of(self.env.env)])
            self._has_played = True

    def _sample(self, key: Any, action: int, step: int) -> tuple[Any, Floats, bool]:
        env = self.env
        env.restore(env.snapshots[key], step)
        reached, reward, ended, _ = env.step(action)
        observation = env.observation
        if not ended and reached not in env.snapshots:
            ended = not env.keep(reached)
            env.drop_stale_snapshots()
        return observation, np.ndarray(self.n_objectives, FLOAT64, bytearray(reward)), bool(ended)

    def _search_for(self, observation: Any) -> None:
        key = self.env.states.checked_key(observation)
        with self.run(_GAMMA_OF_SINGLE_SAMPLES, None):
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
            return cost_of_checking(self.env, self._clock.long_episode)
        return self._checking_owed

    def _steps_left(self) -> float:
        return self.env.most_steps - self.steps - min(self._checking_due(), self._checking_share)

    def _check_if_due(self) -> bool:
        env, due, before = self.env, self._checking_due(), self.steps
        allowance = min(due, self._checking_share, env.most_steps - before)
        known = len(env.snapshots)
        if allowance < 1:
            return False
        with env.sandbox.entered(), suppress(OutOfSteps):
            horizon = min(self._horizon, self._clock.followed)
            if check_snapshots(env, horizon, self._clock.long_episode, allowance):
                self._checked_states, self._checked_horizon = known, self._horizon
                self._checking_owed = due - allowance
        self._checking_share -= self.steps - before if allowance == due else allowance
        return True

    def _within_reach(self, experience: Experience) -> Bools:
        snapshots, keys = self.env.snapshots, experience.states.keys
        if not snapshots or not experience.starts.any():
            # A loaded agent knows states that have no snapshot yet, as does one that dropped them.
            known = {keys[state] for state in np.flatnonzero(experience.live).tolist()}
            self.draw_starts(experience)
            self._discover(known)
            return self._within_reach(experience)
        reach = np.zeros(len(keys), np.bool_)
        its_experience, its_snapshots, found = self._last_reach
        if its_experience is experience and its_snapshots is snapshots:
            reach[: len(found)] = found
        unknown = np.flatnonzero(experience.live & ~reach)
        reach[unknown] = [keys[state] in snapshots for state in unknown.tolist()]
        self._last_reach = experience, snapshots, reach
        return reach

    def _next_round(self, have: Ints, missing: Ints) -> Ints:
        # The least sampled pairs double first, so that an endless state space shows itself early.
        lowest = have[missing > 0].min()
        return np.where(have <= 2 * lowest, np.minimum(missing, np.maximum(have, 1)), 0)

    def _draw(self, experience: Experience, pairs: Ints, counts: Ints) -> None:
        env, keys, n_actions = self.env, experience.states.keys, experience.n_actions
        size = min(_LARGEST_BATCH, 50 + int(experience.visits.sum()) // 2, self._steps_left())
        size, steps = max(1, int(size) // experience.reward_steps), experience.reward_steps
        pairs, counts, known = pairs[:size], counts[:size], len(keys)
        work = [(keys[pair // n_actions], pair % n_actions) for pair in pairs.tolist()]
        unmarked = np.flatnonzero(~experience.drew_nothing.ravel()[pairs]).tolist()
        unwatched = [work[i] for i in unmarked if work[i] not in self._watcher.drew]
        tally: Tally = {}
        certain: list[Any] = []
        with env.sandbox.entered(), _collector_paused() if unwatched else nullcontext():
            try:
                with suppress(OutOfSteps):
                    if unwatched:
                        batch = self._explore(unwatched, size, steps, tally)
                        certain = self._watcher.drew_nothing(batch, size)
                    else:
                        self._draw_chunks(self._chunks(work, counts.tolist(), size, steps), tally)
            finally:  # Also after an error or an interrupt, so that what was sampled is kept.
                if not env.drop_stale_snapshots():
                    self._record(experience, tally, certain)
        if self._limit_is_default and not env.within_space(keys[known:]):
            self._max_states = _STATES_IF_OUT_OF_SPACE
        self._enforce_limit(len(env.snapshots) if experience.states.fixed else len(keys))
        self._clock.require_no_late_snapshot()

    def _explore(
        self, work: list[tuple[Any, int]], size: int, steps: int, tally: Tally
    ) -> Iterator[tuple[Any, int]]:
        """Sample up to `size` pairs of `work` once, and yield each. New states add their pairs."""
        env, snapshots = self.env, self.env.snapshots
        known = len(snapshots)
        for key, action in islice(work, size):
            for step in range(steps):
                env.sample_into(tally, key, snapshots[key], action, step, 1)
            if len(snapshots) > known and len(work) < size:
                for new in islice(reversed(snapshots), len(snapshots) - known):
                    work += [(new, legal) for legal in env.legal_actions(new)]
                known = len(snapshots)
            yield key, action

    def _chunks(
        self, work: list[tuple[Any, int]], counts: list[int], size: int, steps: int
    ) -> list[Chunk]:
        """The first `size` samples, in chunks that do not depend on the number of workers."""
        env, size = self.env, min(size, sum(counts))
        per_chunk = min(max(math.ceil(size / _CHUNKS_PER_BATCH), _SMALLEST_CHUNK), _LARGEST_CHUNK)
        chunks: list[Chunk] = []
        room = 0
        for (key, action), count in zip(work, counts, strict=True):
            while count and size:
                if not room:
                    chunks.append(Chunk(env.sandbox.streams.new_seed(), []))
                    room = max(1, per_chunk // steps)
                n = min(count, room, size)
                for step in range(steps):
                    chunks[-1].rows.append((key, env.snapshots[key], action, step, n))
                count, room, size = count - n, room - n, size - n
        return chunks

    def _draw_chunks(self, chunks: list[Chunk], tally: Tally) -> None:
        env = self.env
        drawn: Generator[Tally | None, None, None] = (None for _ in chunks)
        if self._workers is not None and len(chunks) > 1:
            compare = self._check and len(env.snapshots) != self._compared_states
            drawn = draw_elsewhere(self._workers, env, chunks, compare)
            self._compared_states = len(env.snapshots)
        with closing(drawn):
            for theirs, chunk in zip(drawn, chunks, strict=True):
                if theirs is not None and self._can_take(theirs):
                    for event, count in theirs.items():
                        tally[event] = tally.get(event, 0) + count
                    env.steps += sum(theirs.values())
                else:
                    env.sandbox.streams.seed(chunk.seed)
                    for row in chunk.rows:
                        env.sample_into(tally, *row)

    def _can_take(self, theirs: Tally) -> bool:
        """Whether a worker's counts fit the budget, and reach no state that needs a snapshot."""
        env = self.env
        is_known = (ended or reached in env.snapshots for *_, reached, ended, _ in theirs)
        return env.steps + sum(theirs.values()) <= env.most_steps and all(is_known)

    def _record(self, experience: Experience, tally: Tally, certain: list[Any]) -> None:
        if not tally:
            return
        # `zip(*tally)` would make an iterator for each row, which sets off the garbage collector.
        key, action, step, next_key, ended, reward = ([e[i] for e in tally] for i in range(6))
        masks, find = self.env.masks, experience.states.find_key
        next_state = [
            experience.add_state(reached, not ends, masks.get(reached) if masks else None)
            for reached, ends in zip(next_key, ended, strict=True)
        ]
        rewards = np.frombuffer(b"".join(reward)).reshape(len(tally), -1)
        seen = Transitions.of(step, list(map(find, key)), action, next_state, ended, rewards)
        experience.add(seen, list(tally.values()))
        if certain:
            states = [find(key) for key, _ in certain]
            experience.add_drew_nothing(states, [action for _, action in certain])

    def _enforce_limit(self, n_states: int) -> None:
        if n_states > self._max_states:
            raise TooLargeError(
                Message(
                    f"the environment has more than max_states={self._max_states:,} reachable "
                    "states; raise ",
                    Option("max_states"),
                    " if it is finite, or bound its observations with a wrapper",
                )
            )
        require_memory(
            n_states * len(self.env.actions) * _BYTES_TO_PLAN_A_PAIR,
            f"planning for the {n_states:,} states found so far",
            "coarsen the observations with a wrapper, or use a continuous agent",
        )


@contextmanager
def _collector_paused() -> Iterator[None]:
    """New snapshots would have the garbage collector search all the old ones again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
