"""Checking that a restored state behaves as the real one does.

Each step of a walk is taken again from the snapshot of its observation, with the random generators
wound back. The two must agree exactly. They do not if a snapshot misses part of the state, or if
the observation hides something that matters. It is a test on a sample of steps, not a proof.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from morl_envs._support.errors import SimulationError
from morl_envs.simulation.sandbox import CURE
from morl_envs.simulation.snapshot_env import SnapshotEnv

_STEPS_OF_PLAY = 250
_MOST_VARIANT_STEPS = 6_000


class _Step(NamedTuple):
    key: Any
    action: int
    clock: int
    streams: Any
    result: tuple[Any, bytes, bool, bool]


def verify(env: SnapshotEnv, rng: np.random.Generator) -> bool:
    """Raise `SimulationError` on a difference. False if the snapshots must be taken again first."""
    if not env.snapshots:
        return False
    streams = env.sandbox.streams
    used_twisters = streams.uses_twisters
    with streams.watched():
        steps = _play(env, rng) + _follow_variants(env, rng)
    if streams.uses_twisters != used_twisters:  # Those steps cannot be wound back.
        return verify(env, rng)
    if not env.snapshots_are_whole():
        return False
    onward = streams.state()
    try:
        for index in rng.permutation(len(steps)):
            if steps[index].key in env.snapshots:
                _replay(env, steps[index])
    finally:
        streams.rewind(onward)
    return True


def _take(env: SnapshotEnv, key: Any, action: int) -> _Step:
    clock = 0 if env.tabular is None else env.tabular.elapsed
    return _Step(key, action, clock, env.sandbox.streams.state(), env.step(action, keep=False)[1:])


def _play(env: SnapshotEnv, rng: np.random.Generator) -> list[_Step]:
    """Random episodes with no restoring at all."""
    steps, key = [], env.reset()
    for _ in range(_STEPS_OF_PLAY):
        steps.append(_take(env, key, env.random_action(key, rng)))
        key, _, terminated, truncated = steps[-1].result
        if terminated or truncated:
            key = env.reset()
    return steps


def _follow_variants(env: SnapshotEnv, rng: np.random.Generator) -> list[_Step]:
    """Steps from variants: states that share a known observation and differ from its snapshot.

    Each set of differing attributes gets an equal share of the steps, spent on the observations
    least tried so far. That reaches both a rare flag and the end of a hidden count.
    """
    budget = min(_MOST_VARIANT_STEPS, 300 + 3 * len(env.snapshots) * len(env.actions))
    steps: list[_Step] = []
    waiting: dict[tuple[int, ...], list[tuple[int, int, Any, Any]]] = defaultdict(list)
    seen: set[tuple[Any, ...]] = set()
    queued: Counter[tuple[Any, ...]] = Counter()

    def expand(key: Any, snapshot: Any) -> Iterator[_Step]:
        for action in env.legal_actions(key):
            env.restore(snapshot, 0)
            yield (step := _take(env, key, action))
            reached, _, terminated, truncated = step.result
            if terminated or truncated or reached not in env.snapshots:
                continue
            variant = env.sandbox.snapshot()
            differences = env.sandbox.differences(variant, env.snapshots[reached])
            if differences and (identity := (reached, *differences.items())) not in seen:
                seen.add(identity)
                queued[reached, *differences] += 1
                rank = min(queued[reached, *differences], 2), -len(seen)
                heapq.heappush(waiting[tuple(differences)], (*rank, reached, variant))

    known = list(env.snapshots)
    for index in rng.permutation(len(known))[: max(1, budget // len(env.actions))]:
        list(expand(known[index], env.snapshots[known[index]]))
    while len(steps) < budget and any(waiting.values()):
        for queue in [queue for queue in waiting.values() if queue]:
            steps += expand(*heapq.heappop(queue)[2:])
    return steps


def _replay(env: SnapshotEnv, step: _Step) -> None:
    env.restore(env.snapshots[step.key], step.clock)
    env.sandbox.streams.rewind(step.streams)
    _, key, reward, terminated, truncated = env.step(step.action, keep=False)
    real_key, real_reward, real_terminated, real_truncated = step.result
    # Some environments report their time limit as both termination and truncation.
    same_end = terminated == real_terminated or truncated or real_truncated
    got, real = np.frombuffer(reward).tolist(), np.frombuffer(real_reward).tolist()
    same_reward = got == real or np.allclose(got, real, rtol=1e-9, atol=0)
    if key == real_key and same_end and same_reward:
        return
    raise SimulationError(
        f"restoring does not reproduce the environment: action {env.actions[step.action]} from "
        f"observation {step.key} gave {(real_key, real, real_terminated)} in play and "
        f"{(key, got, terminated)} when restored. Either the observation hides part of the state "
        "(show it; ShowStep shows a clock), or the state lives outside the environment's "
        f"attributes ({CURE}), or its randomness does not come from np_random"
    )
