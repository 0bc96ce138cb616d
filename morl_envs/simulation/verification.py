"""Checking that a restored state behaves as the real one does.

Each step of a walk is taken again from the snapshot of its observation, with the random generators
wound back. The two must agree exactly. They do not if a snapshot misses part of the state, or if the
observation hides something that matters. It is a test on a sample of steps, not a proof.
"""

from typing import Any, NamedTuple

import numpy as np

from morl_envs.errors import SimulationError
from morl_envs.simulation.sandbox import CURE, Sandbox
from morl_envs.simulation.stage import Stage

_STEPS_FROM_RESETS = 300
_STEPS_FROM_SNAPSHOTS = 500


class _Step(NamedTuple):
    key: Any
    action: int
    clock: int
    luck: Any
    result: tuple[Any, list[float], bool, bool]


def verify(stage: Stage, sandbox: Sandbox, rng: np.random.Generator) -> bool:
    """Raise `SimulationError` on a difference. False if the snapshots must be taken again first."""
    if not stage.snapshots:
        return False
    steps: list[_Step] = []

    def walk(key: Any, length: int, persist: bool) -> None:
        """Step without restoring. To `persist` is to back out of endings, to outlast any clock."""
        for _ in range(length):
            action, luck = int(rng.choice(stage.legal_actions(key))), sandbox.luck()
            clock = 0 if stage.clocked is None else stage.clocked.elapsed
            before = sandbox.snapshot() if persist else None
            _, next_key, reward, terminated, truncated = stage.step(action, keep=False)
            steps.append(_Step(key, action, clock, luck, (next_key, reward, terminated, truncated)))
            if truncated or (terminated and not persist):
                return
            if terminated:
                sandbox.restore(before)
            else:
                key = next_key

    while len(steps) < _STEPS_FROM_RESETS:
        walk(stage.reset(), _STEPS_FROM_RESETS - len(steps), persist=False)
    known, length = list(stage.snapshots), _STEPS_FROM_SNAPSHOTS // 2
    while len(steps) < _STEPS_FROM_RESETS + _STEPS_FROM_SNAPSHOTS:
        key = known[rng.integers(len(known))]
        stage.restore(stage.snapshots[key], 0)
        walk(key, length, persist=True)
        length = 4
    if not stage.audit():
        return False

    onward = sandbox.luck()
    try:
        for index in rng.permutation(len(steps)):
            if steps[index].key in stage.snapshots:
                _replay(stage, sandbox, steps[index])
    finally:
        sandbox.set_luck(onward)
    return True


def _replay(stage: Stage, sandbox: Sandbox, step: _Step) -> None:
    stage.restore(stage.snapshots[step.key], step.clock)
    sandbox.set_luck(step.luck)
    _, key, reward, terminated, truncated = stage.step(step.action, keep=False)
    real_key, real_reward, real_terminated, real_truncated = step.result
    # Some environments report their time limit as both termination and truncation.
    same_end = terminated == real_terminated or truncated or real_truncated
    if key == real_key and same_end and np.allclose(reward, real_reward, rtol=1e-9, atol=0):
        return
    raise SimulationError(
        f"restoring does not reproduce the environment: action {stage.actions[step.action]} from "
        f"observation {step.key} gave {step.result[:3]} in play and {(key, reward, terminated)} when "
        "restored. Either the observation hides part of the state (show it; ShowStep shows a "
        f"clock), or the state lives outside the environment's attributes ({CURE}), or its "
        "randomness does not come from np_random"
    )
