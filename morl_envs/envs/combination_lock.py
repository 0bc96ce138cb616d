"""Combination locks, which neither greedy nor random play opens."""

import numpy as np

from morl_envs._support import checks
from morl_envs.envs.building import Labels, generator, outcomes_of_grid, require_room
from morl_envs.envs.suite_env import SuiteEnv
from morl_envs.model.momdp import MOMDP


def combination_lock(
    n_locks: int = 2,
    length: int = 10,
    n_actions: int = 4,
    *,
    mistake_reward: float = 0.01,
    slip: float = 0.0,
    horizon: int | None = 30,
    gamma: float = 1.0,
    seed: int = 0,
) -> MOMDP:
    """Each lock opens after `length` secret actions, then pays 1 a step on its own objective.

    The first action picks the lock. A right action pays nothing, and a wrong one pays
    `mistake_reward` on every objective and leads back to the start.

    Args:
        slip: the chance that a right action leads back to the start too.
    """
    n_locks = checks.whole_number("n_locks", n_locks)
    length = checks.whole_number("length", length)
    n_actions = checks.whole_number("n_actions", n_actions, minimum=2)
    mistake_reward = checks.number("mistake_reward", mistake_reward, 0, 1)
    slip = checks.number("slip", slip, 0, 1)
    if n_locks > n_actions:
        raise ValueError(f"each lock needs its own first action; raise n_actions to {n_locks}")
    if horizon is not None and checks.whole_number("horizon", horizon) <= length:
        raise ValueError(
            f"a lock of length {length} cannot pay within horizon={horizon}; "
            f"raise horizon above {length}"
        )
    n_states = 1 + n_locks * length
    require_room(n_states, n_actions, 2, n_locks, "lower n_locks, length or n_actions")

    rng = generator(seed)
    secrets = rng.integers(n_actions, size=(n_locks, length))
    secrets[:, 0] = rng.choice(n_actions, n_locks, replace=False)
    after = np.arange(1, n_states).reshape(n_locks, length)
    before = after - 1
    before[:, 0] = 0
    opened = after[:, -1]

    # The first outcome of a pair is the start, and the second is progress.
    next_state = np.zeros((n_states, n_actions, 2), dtype=np.int64)
    probability = np.tile([1.0, 0.0], (n_states, n_actions, 1))
    rewards = np.full((n_states, n_actions, n_locks), mistake_reward)
    next_state[before, secrets, 1] = after
    probability[before, secrets] = slip, 1 - slip
    rewards[before, secrets] = 0
    next_state[opened] = opened[:, None, None]
    rewards[opened] = np.eye(n_locks)[:, None]
    progress = Labels(f"lock {{}}: {{}} of {length} right", range(n_locks), range(1, length + 1))
    return MOMDP(
        outcomes_of_grid(next_state, probability),
        rewards,
        gamma=gamma,
        horizon=horizon,
        objectives=[f"lock_{i}" for i in range(n_locks)],
        states=["start", *progress],
    )


class CombinationLock(SuiteEnv):
    """Plays `combination_lock`."""

    build = staticmethod(combination_lock)
