"""The basic hard instance of Wu, Braverman and Yang (Appendix D)."""

import numpy as np

from morl_envs._support import checks
from morl_envs.envs.balanced import balanced_vectors, check_tilt, even_length
from morl_envs.envs.building import generator, outcomes_of_grid, require_room
from morl_envs.envs.suite_env import SuiteEnv
from morl_envs.model.momdp import MOMDP


def hard_basic(
    n_objectives: int = 4,
    n_actions: int = 6,
    *,
    epsilon: float = 0.5,
    horizon: int | None = 10,
    gamma: float = 1.0,
    seed: int = 0,
) -> MOMDP:
    """Action a leads to leaf i, which absorbs and pays e_i, with probability (1 + ε z[a, i]) / d.

    Each z[a] is balanced. With gamma = 1, V*(w) = (H - 1) (Σw + ε max_a w·z[a]) / d.
    """
    d = even_length("n_objectives", n_objectives)
    n_actions = checks.whole_number("n_actions", n_actions)
    epsilon = check_tilt(epsilon)
    require_room(1 + d, n_actions, d, d, "lower n_objectives or n_actions")

    leaves = 1 + np.arange(d)
    probability = np.zeros((1 + d, n_actions, d))
    probability[0] = (1 + epsilon * balanced_vectors(generator(seed), n_actions, d)) / d
    probability[1:] = np.eye(d)[:, None]
    rewards = np.zeros((1 + d, n_actions, d))
    rewards[1:] = np.eye(d)[:, None]
    return MOMDP(
        outcomes_of_grid(leaves, probability),
        rewards,
        gamma=gamma,
        horizon=horizon,
        objectives=[f"leaf_{i}" for i in range(d)],
        states=["start", *(f"leaf {i}" for i in range(d))],
    )


class HardBasic(SuiteEnv):
    """Plays `hard_basic`."""

    build = staticmethod(hard_basic)
