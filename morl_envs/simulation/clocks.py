"""Clocks that the observation does not show, and the time limits that they enforce.

A simulator samples single steps, so it would never meet a limit that an environment keeps to
itself, as fishwood does after 200 steps. If an attribute is seen to change with the step, one
episode is played for as long as its steps matter. Where the clock ends it, that is a time limit.
"""

import math
from collections import deque
from typing import Any

from morl_envs._support.errors import Message, Option, SimulationError
from morl_envs.simulation.check import RealStep, take_step
from morl_envs.simulation.snapshot import Snapshot, SnapshotEnv, StepCounter, wind_back
from morl_envs.wrappers import stack
from morl_envs.wrappers.declarations import BY_TIME_LIMIT, Task

STEPS_OF_FIRST_PLAY = 60
# A clock is followed until the discount is this small, and never for more than so many steps.
_NEGLIGIBLE_DISCOUNT, _LONGEST_EPISODE = 1e-6, 20_000
# A long episode takes back a step that ends it, and backs out of a state once this many have.
_TRIES_TO_GO_ON, _MOST_DEAD_ENDS = 8, 6

_Reading = tuple[int, Any, dict[tuple[int, str], Any]]
"""A step of an episode, the state's key, and `Sandbox.readings` at that moment."""


def steps_that_matter(gamma: float, horizon: int | None) -> int:
    """How far a hidden clock must be followed, for values with this discount and horizon."""
    steps = min(horizon or math.inf, _LONGEST_EPISODE)
    if gamma < 1:
        steps = min(steps, math.log(_NEGLIGIBLE_DISCOUNT, gamma) + 1 if gamma else 1)
    return int(steps)


def with_own_limit(task: Task, limit: int | None) -> Task:
    """The task on an environment that was seen to end its episodes after `limit` steps.

    Raises:
        SimulationError: the user asked for more steps than that.
    """
    is_given = task.sources.get("horizon") == "given"
    if limit is None or (task.horizon or math.inf) <= limit or (is_given and not task.horizon):
        return task
    if is_given or task.reward_steps > 1:
        raise SimulationError(
            Message(
                f"horizon is {task.horizon}, but the environment ends every episode after {limit} "
                "steps; give ",
                Option("horizon", limit),
                ", or ",
                Option("horizon", math.inf),
                " if the problem goes on",
            )
        )
    return task._replace(horizon=limit, sources={**task.sources, "horizon": BY_TIME_LIMIT})


class Clock:
    """What is known of an environment's hidden clock. Its methods need the sandbox entered.

    Attributes:
        limit: the step at which it ends every episode, if it was seen to.
        followed: for how many steps it is known to end nothing; infinite if there is no doubt.
        long_episode: the steps that followed it, for the check to replay.
    """

    def __init__(self, env: SnapshotEnv) -> None:
        self._env = env
        self.limit: int | None = None
        self.followed = math.inf
        self.long_episode: list[RealStep] = []
        self._counters: list[StepCounter] = []
        self._can_wind_back = False

    def look(self, steps: int) -> None:
        """Play at random for a while, to see which attributes change, and which with the step."""
        env, readings = self._env, []
        key = env.reset()
        for step in range(steps):
            readings.append((env.elapsed, key, env.sandbox.readings()))
            key, _, ended, is_out_of_time = env.step(env.random_action(key))
            # A flag may be back at its first value by the end of the episode.
            if step in (0, 1, 3, 7, 23) or ended or env.sandbox.a_constant_has_changed():
                env.drop_stale_snapshots()
            if ended or is_out_of_time:
                key = env.reset()
            else:
                env.note_mask(key)
        env.drop_stale_snapshots()
        env.snapshots = {}
        if env.shows_time:
            return

        layers, ticking = env.sandbox.layers, _ticking(readings)
        counters = [place for place in ticking or () if _is_counter(place, readings)]
        if ticking is None:  # No clock can be told from the state, so suspect all that may be one.
            ticking = [x for x in env.sandbox.readings() if _tells_the_step(x, readings)]
        self._counters = [
            StepCounter(layers[i], name, readings[0][2][i, name]) for i, name in counters
        ]
        env.counters = _limits_within_repeats(env.env)
        hidden = [i for i, _ in ticking if not self._is_understood(layers[i])]
        # A wrapper of the user's may pay, or terminate, when a time limit inside it truncates.
        may_react = any(map(stack.has_own_step, stack.layers(env.env)[:-1]))
        if hidden or (may_react and env.time_limit < math.inf):
            self.followed = 0

    def follow(self, length: int, allowance: float) -> bool:
        """Play an episode of `length` steps, if that is further than before.

        Returns:
            Whether anything was played. It takes no more than about `allowance` steps.

        Raises:
            SimulationError: the clock ends episodes, and not always at the same step.
        """
        env, end = self._env, self._env.steps + allowance
        if min(length, allowance) <= self.followed:
            return False
        self.long_episode, self.followed, limit = self._play_long(length, end)
        if limit is not None:
            can_wind_back = self._can_wind_back
            _, followed, again = self._play_long(limit, end)
            if again not in (None, limit) or followed == limit:
                raise SimulationError(
                    f"one episode ended after {limit} steps for a reason that the observation "
                    "does not show, and another did not; add that reason to the observation"
                )
            self.limit = env.time_limit = limit
            self._can_wind_back = can_wind_back
            env.counters, env.snapshots = [*env.counters, *self._counters], {}
        return True

    def require_no_late_snapshot(self) -> None:
        """Refuse to sample a step that the clock would end, where it cannot be wound back."""
        if self.limit is None or self._can_wind_back:
            return
        if any(elapsed + 1 >= self.limit for _, elapsed in self._env.snapshots.values()):
            raise SimulationError(
                f"a clock that cannot be wound back ends episodes after {self.limit} steps, and "
                f"some states are reached only then; wrap env in ShowStep(env, {self.limit})"
            )

    def _is_understood(self, layer: Any) -> bool:
        """Whether a layer's count is that of a time limit which is declared, or of a record."""
        return layer is self._env.tabular or stack.is_transparent(layer)

    def _play_long(self, length: int, end: float) -> tuple[list[RealStep], float, int | None]:
        """One episode that avoids endings, until `env.steps` is `end` at the latest.

        Returns:
            Its steps; how far it came, or infinity if no episode seems to go further; and the
            step at which the clock ended it, if it did.
        """
        env, steps = self._env, []
        path = deque([(env.reset(), env.snapshot())], maxlen=2**_MOST_DEAD_ENDS)
        first_visits = dict(path)
        failures = dead_ends = 0
        while (elapsed := path[-1][1][1]) < length and env.steps + 3 < end:
            key, here = path[-1]
            env.restore(here, elapsed)
            legal = env.legal_actions(key)
            action = legal[failures % len(legal)] if failures else env.random_action(key)
            steps.append(take_step(env, key, action, elapsed))
            reached, _, ended, is_out_of_time = steps[-1].outcome
            if is_out_of_time and not ended:
                return steps, math.inf, None
            if (ended or len(steps) % 64 == 0) and env.drop_stale_snapshots():
                return self._play_long(length, end)
            if not ended:
                path.append((reached, env.snapshot()))
                first_visits.setdefault(*path[-1])
                failures = 0
            elif (failures := failures + 1) > max(_TRIES_TO_GO_ON, len(legal)):
                self._can_wind_back = self._goes_on_from(self._wound_back(here), steps[-1])
                if self._can_wind_back or self._goes_on_from(first_visits[key], steps[-1]):
                    return steps, math.inf, elapsed + 1
                if (dead_ends := dead_ends + 1) > _MOST_DEAD_ENDS:
                    return steps, math.inf, None
                for _ in range(min(2 ** (dead_ends - 1), len(path) - 1)):
                    path.pop()
                failures = 0
        return steps, elapsed, None

    def _wound_back(self, snapshot: Snapshot) -> Snapshot:
        self._env.restore(snapshot, 0)
        wind_back(self._counters)
        return self._env.sandbox.snapshot(), 0

    def _goes_on_from(self, snapshot: Snapshot, step: RealStep) -> bool:
        """Whether a step that ended goes on from another snapshot, with the same random numbers."""
        self._env.restore(snapshot, 0)
        self._env.sandbox.streams.seed(step.seed)
        return not self._env.step(step.action)[2]


def _ticking(readings: list[_Reading]) -> list[tuple[int, str]] | None:
    """The attributes that differed whenever one observation was seen at two different steps.

    None if no observation was.
    """
    ticking, latest = None, dict[Any, _Reading]()
    for step, key, values in readings:
        earlier_step, _, earlier = latest.get(key, (step, key, values))
        if earlier_step != step:
            places = readings[0][2] if ticking is None else ticking
            ticking = [place for place in places if values[place] != earlier[place]]
        latest[key] = step, key, values
    return ticking


def _tells_the_step(place: tuple[int, str], readings: list[_Reading]) -> bool:
    """Whether an attribute had one value at each step, and a different one at every other."""
    seen = {(step, values.get(place)) for step, _, values in readings}
    return len(seen) == len({step for step, _ in seen}) == len({value for _, value in seen})


def _is_counter(place: tuple[int, str], readings: list[_Reading]) -> bool:
    """Whether an attribute is a number that depends on the step alone."""
    by_step = {step: values[place] for step, _, values in readings}
    is_number = not isinstance(by_step[0], bytes)
    return is_number and all(values[place] == by_step[step] for step, _, values in readings)


def _limits_within_repeats(env: stack.Env) -> list[StepCounter]:
    """The counts of the `TimeLimit`s that can cut a repeated action short."""
    counters, stride = [], 1
    for layer in stack.layers(env):
        if stride > 1 and stack.kind_of(layer) == "TimeLimit":
            counters.append(StepCounter(layer, "_elapsed_steps", 0))
        stride *= stack.repeats(layer)
    return counters
