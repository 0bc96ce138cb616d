"""Checking that a restored state behaves as the real one does.

Each step of a walk is taken again from the snapshot of its observation, with the random generators
wound back. The two must agree exactly. They do not if a snapshot misses part of the state, or if
the observation hides something that matters. It is a test on a sample of steps, not a proof.
"""

import heapq
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from morl_envs._support.errors import SimulationError
from morl_envs.simulation.sandbox import CURE, Sandbox
from morl_envs.simulation.snapshot_env import SnapshotEnv

_STEPS_OF_PLAY = 250
_MOST_VARIANT_STEPS = 6_000


class _Step(NamedTuple):
    key: Any
    action: int
    clock: int
    luck: Any
    result: tuple[Any, bytes, bool, bool]


def verify(stage: SnapshotEnv, sandbox: Sandbox, rng: np.random.Generator) -> bool:
    """Raise `SimulationError` on a difference. False if the snapshots must be taken again first."""
    if not stage.snapshots:
        return False
    knew = sandbox.luck.uses_twisters
    with sandbox.luck.watched():
        steps = _play(stage, sandbox, rng) + _follow_variants(stage, sandbox, rng)
    if sandbox.luck.uses_twisters != knew:  # Those steps cannot be wound back.
        return verify(stage, sandbox, rng)
    if not stage.audit():
        return False
    onward = sandbox.luck.state()
    try:
        for index in rng.permutation(len(steps)):
            if steps[index].key in stage.snapshots:
                _replay(stage, sandbox, steps[index])
    finally:
        sandbox.luck.rewind(onward)
    return True


def _take(stage: SnapshotEnv, sandbox: Sandbox, key: Any, action: int) -> _Step:
    clock, luck = 0 if stage.clocked is None else stage.clocked.elapsed, sandbox.luck.state()
    return _Step(key, action, clock, luck, stage.step(action, keep=False)[1:])


def _play(stage: SnapshotEnv, sandbox: Sandbox, rng: np.random.Generator) -> list[_Step]:
    """Random episodes with no restoring at all."""
    steps, key = [], stage.reset()
    for _ in range(_STEPS_OF_PLAY):
        steps.append(_take(stage, sandbox, key, stage.random_action(key, rng)))
        key, _, terminated, truncated = steps[-1].result
        if terminated or truncated:
            key = stage.reset()
    return steps


def _follow_variants(stage: SnapshotEnv, sandbox: Sandbox, rng: np.random.Generator) -> list[_Step]:
    """Steps from variants: states that share a known observation and differ from its snapshot.

    Each set of differing attributes gets an equal share of the steps, spent on the observations
    least tried so far. That reaches both a rare flag and the end of a hidden count.
    """
    budget = min(_MOST_VARIANT_STEPS, 300 + 3 * len(stage.snapshots) * len(stage.actions))
    steps: list[_Step] = []
    waiting: dict[tuple[int, ...], list[tuple[int, int, Any, Any]]] = {}
    met: set[tuple[Any, ...]] = set()
    queued: Counter[tuple[Any, ...]] = Counter()

    def expand(key: Any, snapshot: Any) -> Iterator[_Step]:
        for action in stage.legal_actions(key):
            stage.restore(snapshot, 0)
            yield (step := _take(stage, sandbox, key, action))
            reached, _, terminated, truncated = step.result
            if terminated or truncated or reached not in stage.snapshots:
                continue
            variant = sandbox.snapshot()
            differences = sandbox.differences(variant, stage.snapshots[reached])
            if differences and (identity := (reached, *differences.items())) not in met:
                met.add(identity)
                queued[reached, *differences] += 1
                rank = min(queued[reached, *differences], 2), -len(met)
                heapq.heappush(
                    waiting.setdefault(tuple(differences), []), (*rank, reached, variant)
                )

    known = list(stage.snapshots)
    for index in rng.permutation(len(known))[: max(1, budget // len(stage.actions))]:
        list(expand(known[index], stage.snapshots[known[index]]))
    while len(steps) < budget and any(waiting.values()):
        for queue in [queue for queue in waiting.values() if queue]:
            steps += expand(*heapq.heappop(queue)[2:])
    return steps


def _replay(stage: SnapshotEnv, sandbox: Sandbox, step: _Step) -> None:
    stage.restore(stage.snapshots[step.key], step.clock)
    sandbox.luck.rewind(step.luck)
    _, key, reward, terminated, truncated = stage.step(step.action, keep=False)
    real_key, real_reward, real_terminated, real_truncated = step.result
    # Some environments report their time limit as both termination and truncation.
    same_end = terminated == real_terminated or truncated or real_truncated
    paid, real_paid = np.frombuffer(reward).tolist(), np.frombuffer(real_reward).tolist()
    same_reward = paid == real_paid or np.allclose(paid, real_paid, rtol=1e-9, atol=0)
    if key == real_key and same_end and same_reward:
        return
    raise SimulationError(
        f"restoring does not reproduce the environment: action {stage.actions[step.action]} from "
        f"observation {step.key} gave {(real_key, real_paid, real_terminated)} in play and "
        f"{(key, paid, terminated)} when restored. Either the observation hides part of the state "
        "(show it; ShowStep shows a clock), or the state lives outside the environment's "
        f"attributes ({CURE}), or its randomness does not come from np_random"
    )
