"""Checking that a restored state behaves as the real one does.

Each step of a walk is taken again from the snapshot of its observation, with the random generators
wound back. The two must agree exactly. They do not if a snapshot misses part of the state, or if
the observation hides something that matters. It is a test on a sample of steps, not a proof.
"""

import heapq
import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from morl_envs._support.errors import SimulationError
from morl_envs.simulation.sandbox import CURE
from morl_envs.simulation.snapshot_env import Snapshot, SnapshotEnv
from morl_envs.wrappers import stack

_STEPS_OF_PLAY = 250
_MOST_VARIANT_STEPS = 6_000
_LONG_EPISODE, _LONGEST_EPISODE = 1_000, 20_000
_TRIES_TO_GO_ON = 8


class _Step(NamedTuple):
    key: Any
    action: int
    elapsed: int
    """The steps of its episode before it."""
    reward_step: int
    streams: Any
    result: tuple[Any, bytes, bool, bool]


def cost_of_verifying(env: SnapshotEnv, horizon: int | None) -> int:
    """The most steps that a whole check takes. Each is replayed, and variants must be found."""
    return 2 * (_STEPS_OF_PLAY + _long_length(env, horizon)) + 3 * _variant_steps(env)


def verify(
    env: SnapshotEnv, horizon: int | None, allowance: float, rng: np.random.Generator
) -> bool:
    """Compare steps within `horizon`, taking about `allowance` steps at most.

    Returns:
        False if the snapshots must be taken again first.

    Raises:
        SimulationError: a restored step differs from the real one.
    """
    if not env.snapshots:
        return False
    streams, last = env.sandbox.streams, horizon or math.inf
    used_twisters, end = streams.uses_twisters, env.steps + allowance
    with streams.watched():
        # A small allowance goes to plain play first, which shows most faults.
        steps = _play(env, int(min(_STEPS_OF_PLAY, allowance // 2)), last, rng)
        length = min(_long_length(env, horizon), (end - env.steps - len(steps)) // 2)
        steps += _play_long(env, int(length), rng)
        _warn_of_truncation(env, steps, horizon)
        budget = min(_variant_steps(env), (end - env.steps - len(steps)) // 3)
        steps += _follow_variants(env, int(budget), last, rng)
    if streams.uses_twisters != used_twisters:  # Those steps cannot be wound back.
        return verify(env, horizon, allowance, rng)
    if not env.snapshots_are_whole():
        return False
    onward = streams.state()
    try:
        for index in rng.permutation(len(steps)):
            if steps[index].key in env.snapshots:
                _replay(env, steps[index], last)
    finally:
        streams.rewind(onward)
    return True


def _variant_steps(env: SnapshotEnv) -> int:
    return min(_MOST_VARIANT_STEPS, 300 + 3 * len(env.snapshots) * len(env.actions))


def _long_length(env: SnapshotEnv, horizon: int | None) -> int:
    """How long an episode to play, to see whether a hidden clock matters."""
    length = min(horizon or _LONG_EPISODE, _LONGEST_EPISODE)
    if env.clocks:
        return length
    # A wrapper of the user's may change the step on which a time limit ends the episode.
    limit, wrappers = stack.time_limit(env.env) or 0, stack.layers(env.env)[:-1]
    return limit if limit <= length and any(map(stack.has_own_step, wrappers)) else 0


def _take(env: SnapshotEnv, key: Any, action: int, reward_step: int) -> _Step:
    before = env.elapsed, reward_step * env.rewards_depend_on_step, env.sandbox.streams.state()
    return _Step(key, action, *before, env.step(action, keep=False)[1:])


def _play(env: SnapshotEnv, budget: int, horizon: float, rng: np.random.Generator) -> list[_Step]:
    """Random episodes with no restoring at all."""
    steps, key = [], env.reset()
    for _ in range(budget):
        steps.append(_take(env, key, env.random_action(key, rng), env.elapsed))
        key, _, terminated, truncated = steps[-1].result
        if terminated or truncated or env.elapsed >= horizon:
            key = env.reset()
    return steps


def _play_long(env: SnapshotEnv, length: int, rng: np.random.Generator) -> list[_Step]:
    """One episode of up to `length` steps, in which a step that terminates is taken back."""
    steps: list[_Step] = []
    key, failures = env.reset(), 0
    while env.elapsed < length and failures < _TRIES_TO_GO_ON and len(steps) < 2 * length:
        here = env.snapshot()
        steps.append(_take(env, key, env.random_action(key, rng), env.elapsed))
        reached, _, terminated, truncated = steps[-1].result
        if truncated:
            break
        if terminated:
            env.restore(here, steps[-1].elapsed)
            failures += 1
        else:
            key, failures = reached, 0
    return steps


def _warn_of_truncation(env: SnapshotEnv, steps: list[_Step], horizon: int | None) -> None:
    """Warn if the environment itself cuts episodes off before the horizon."""
    shortest = min((step.elapsed + 1 for step in steps if step.result[3]), default=math.inf)
    if horizon is not None and shortest < min(horizon, stack.time_limit(env.env) or horizon):
        warnings.warn(
            f"the horizon is {horizon}, but the environment truncated an episode after {shortest} "
            f"steps, so episodes earn less than the values say; give horizon={shortest}",
            stacklevel=2,
        )


def _follow_variants(
    env: SnapshotEnv, budget: int, horizon: float, rng: np.random.Generator
) -> list[_Step]:
    """Steps from variants: states that share a known observation and differ from its snapshot.

    Each set of differing attributes gets an equal share of the steps, spent on the observations
    least tried so far. That reaches both a rare flag and the end of a hidden count.
    """
    steps: list[_Step] = []
    waiting: dict[tuple[int, ...], list[tuple[int, int, Any, Any]]] = defaultdict(list)
    seen: set[tuple[Any, ...]] = set()
    queued: Counter[tuple[Any, ...]] = Counter()

    def expand(key: Any, snapshot: Snapshot) -> Iterator[_Step]:
        for action in env.legal_actions(key):
            env.restore(snapshot, 0)
            yield (step := _take(env, key, action, 0))
            reached, _, terminated, truncated = step.result
            if terminated or truncated or env.elapsed >= horizon or reached not in env.snapshots:
                continue
            variant = env.snapshot()
            differences = env.sandbox.differences(variant[0], env.snapshots[reached][0])
            if differences and (identity := (reached, *differences.items())) not in seen:
                seen.add(identity)
                queued[reached, *differences] += 1
                rank = min(queued[reached, *differences], 2), -len(seen)
                heapq.heappush(waiting[tuple(differences)], (*rank, reached, variant))

    known = list(env.snapshots)
    for index in rng.permutation(len(known))[: budget // len(env.actions)]:
        list(expand(known[index], env.snapshots[known[index]]))
    while len(steps) < budget and any(waiting.values()):
        for queue in [queue for queue in waiting.values() if queue]:
            steps += expand(*heapq.heappop(queue)[2:])
    return steps


def _replay(env: SnapshotEnv, step: _Step, horizon: float) -> None:
    env.restore(env.snapshots[step.key], step.reward_step)
    env.sandbox.streams.rewind(step.streams)
    _, key, reward, terminated, _ = env.step(step.action, keep=False)
    real_key, real_reward, real_terminated, real_truncated = step.result
    got, real = np.frombuffer(reward).tolist(), np.frombuffer(real_reward).tolist()
    # Some environments report their time limit as termination, with truncation or without.
    timed_out = real_terminated and not terminated
    same_end = key == real_key and (terminated == real_terminated or (timed_out and real_truncated))
    same_end |= timed_out and step.elapsed + 1 == horizon
    if same_end and (got == real or np.allclose(got, real, rtol=1e-9, atol=0)):
        return
    raise SimulationError(
        f"restoring does not reproduce the environment: action {env.actions[step.action]} from "
        f"observation {step.key} gave {(real_key, real, real_terminated)} in play and "
        f"{(key, got, terminated)} when restored. "
        + f"If episodes always end after {step.elapsed + 1} steps, give that horizon. "
        * timed_out
        + "Either the observation hides part of the state (show it; ShowStep shows a clock), or "
        f"the state lives outside the environment's attributes ({CURE}), or its randomness does "
        "not come from np_random"
    )
