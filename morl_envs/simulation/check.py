"""Checking that a restored state behaves as the real one does.

Each step of a walk is taken again from the snapshot of its observation, with the same random
numbers. The two must agree exactly. They do not if a snapshot misses part of the state, or if the
observation hides something that matters. It is a test on a sample of steps, not a proof.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from morl_envs._support.errors import Message, Option, SimulationError
from morl_envs.simulation.sandbox import CURE
from morl_envs.simulation.snapshot import Outcome, Snapshot, SnapshotEnv

_STEPS_OF_PLAY = 250
_MOST_VARIANT_STEPS = 6_000


class RealStep(NamedTuple):
    """A step from a state that was really reached, with all that it takes to repeat it."""

    key: Any
    action: int
    elapsed: int
    """The steps of its episode before it."""
    reward_step: int
    """The step whose rewards a `TabularEnv` paid."""
    seed: int
    outcome: Outcome


def take_step(env: SnapshotEnv, key: Any, action: int, reward_step: int) -> RealStep:
    """Step from where `env` is, which is in the state `key`."""
    streams, elapsed = env.sandbox.streams, env.elapsed
    streams.seed(seed := streams.new_seed())
    reached, _, ended, is_out_of_time = outcome = env.step(action)
    if not (ended or is_out_of_time):
        env.note_mask(reached)
    return RealStep(key, action, elapsed, reward_step if env.pays_by_step else 0, seed, outcome)


def cost_of_checking(env: SnapshotEnv, earlier: Sequence[RealStep]) -> int:
    """The most steps that a whole check takes. Each is replayed, and variants must be found."""
    return 2 * _STEPS_OF_PLAY + len(earlier) + 3 * _variant_steps(env)


def check_snapshots(
    env: SnapshotEnv, horizon: float, earlier: Sequence[RealStep], allowance: float
) -> bool:
    """Replay new steps within `horizon` and the `earlier` ones, in about `allowance` steps at most.

    Returns:
        False if the snapshots must be taken again first.

    Raises:
        SimulationError: a restored step differs from the real one.
    """
    if not env.snapshots:
        return False
    end, horizon = env.steps + allowance, min(horizon, env.time_limit)
    # A small allowance goes to plain play first, which shows most faults.
    steps = _play(env, int(min(_STEPS_OF_PLAY, allowance // 2)), horizon)
    # The last steps of a long episode are the ones most likely to differ.
    steps += earlier[::-1][: max(0, int(end - env.steps - len(steps)))]
    budget = min(_variant_steps(env), (end - env.steps - len(steps)) // 3)
    steps += _follow_variants(env, int(budget), horizon)
    if env.drop_stale_snapshots():
        return False
    # In the order of play, state that no snapshot holds would be right by accident.
    env.sandbox.streams.seeds.shuffle(steps)
    for step in steps:
        if step.key in env.snapshots:
            _replay(env, step, horizon)
    return True


def _variant_steps(env: SnapshotEnv) -> int:
    return min(_MOST_VARIANT_STEPS, 300 + 3 * len(env.snapshots) * len(env.actions))


def _play(env: SnapshotEnv, budget: int, horizon: float) -> list[RealStep]:
    """Random episodes with no restoring at all."""
    steps, key = [], env.reset()
    for _ in range(budget):
        steps.append(take_step(env, key, env.random_action(key), env.elapsed))
        key, _, ended, is_out_of_time = steps[-1].outcome
        if ended or is_out_of_time or env.elapsed >= horizon:
            key = env.reset()
    return steps


def _follow_variants(env: SnapshotEnv, budget: int, horizon: float) -> list[RealStep]:
    """Steps from variants: states that share a known observation and differ from its snapshot.

    Each set of differing attributes gets an equal share of the steps, spent on the observations
    least tried so far. That reaches both a rare flag and the end of a hidden count.
    """
    steps: list[RealStep] = []
    waiting: dict[tuple[int, ...], list[tuple[int, int, Any, Any]]] = defaultdict(list)
    seen: set[tuple[Any, ...]] = set()
    queued: Counter[tuple[Any, ...]] = Counter()

    def expand(key: Any, snapshot: Snapshot) -> Iterator[RealStep]:
        """Take each action from a snapshot, and queue the variants that follow."""
        for action in env.legal_actions(key):
            env.restore(snapshot, 0)
            yield (step := take_step(env, key, action, 0))
            reached, _, ended, is_out_of_time = step.outcome
            if ended or is_out_of_time or env.elapsed >= horizon or reached not in env.snapshots:
                continue
            variant = env.snapshot()
            differences = env.sandbox.differences(variant[0], env.snapshots[reached][0])
            if differences and (identity := (reached, *differences.items())) not in seen:
                seen.add(identity)
                queued[reached, *differences] += 1
                rank = min(queued[reached, *differences], 2), -len(seen)
                heapq.heappush(waiting[tuple(differences)], (*rank, reached, variant))

    n_known = max(0, min(len(env.snapshots), budget // len(env.actions)))
    for key in env.sandbox.streams.seeds.sample(list(env.snapshots), n_known):
        list(expand(key, env.snapshots[key]))
    while len(steps) < budget and any(waiting.values()):
        for queue in [queue for queue in waiting.values() if queue]:
            steps += expand(*heapq.heappop(queue)[2:])
    return steps


def _replay(env: SnapshotEnv, step: RealStep, horizon: float) -> None:
    env.restore(env.snapshots[step.key], step.reward_step)
    env.sandbox.streams.seed(step.seed)
    key, packed, ended, _ = env.step(step.action)
    real_key, real_packed, real_ended, is_out_of_time = step.outcome
    reward, real_reward = np.frombuffer(packed).tolist(), np.frombuffer(real_packed).tolist()
    ended_early, length = real_ended and not ended, step.elapsed + 1
    # Some environments report their time limit as termination. No value needs what follows it.
    is_time_limit = ended_early and length in (horizon, env.time_limit)
    # Where time was up, it did not show whether the state would have truncated the episode too.
    same_ending = ended == real_ended or is_out_of_time
    same_move = (key == real_key and same_ending) or is_time_limit
    if same_move and (packed == real_packed or np.allclose(reward, real_reward, 1e-9, 0)):
        return
    parts: list[object] = [
        f"restoring does not reproduce the environment: action {env.actions[step.action]} from "
        f"observation {step.key} gave {(real_key, real_reward, real_ended)} in play and "
        f"{(key, reward, ended)} when restored. "
    ]
    if ended_early and not is_time_limit:
        parts += [f"If episodes always end after {length} steps, give ", Option("horizon", length)]
        parts.append(". ")
    parts.append(
        "Either the observation hides part of the state (show it; ShowStep shows a clock), or "
        f"the state lives outside the environment's attributes ({CURE}), or its randomness does "
        "not come from np_random"
    )
    raise SimulationError(Message(*parts))
