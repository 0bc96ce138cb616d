"""The tree-shaped hard instance of Wu, Braverman and Yang (Appendix D)."""

import numpy as np

from morl_envs._support import checks
from morl_envs.envs.balanced import balanced_vectors, check_tilt, count_balanced, even_length
from morl_envs.envs.building import generator, outcomes_of_grid, require_room
from morl_envs.envs.suite_env import SuiteEnv
from morl_envs.model.momdp import MOMDP


def hard_tree(
    depth: int = 2,
    n_leaves: int = 4,
    n_actions: int = 3,
    *,
    epsilon: float = 0.5,
    horizon: int | None = 10,
    gamma: float = 1.0,
    seed: int = 0,
) -> MOMDP:
    """A binary tree of depth L, each of whose last nodes is a basic instance with d shared leaves.

    Last node s pays its code φ_s on the first d of 2d objectives. The codes are 0 or 1, in place
    of the paper's signs, so that rewards stay in [0, 1]. With gamma = 1, w = (u, v) and
    M = H - L - 1, V*(w) = max_s [u·φ_s + (M / d) (Σv + ε max_a v·z[s, a])].
    """
    depth = checks.whole_number("depth", depth, maximum=29)
    d = even_length("n_leaves", n_leaves)
    n_actions = checks.whole_number("n_actions", n_actions, minimum=2)
    epsilon = check_tilt(epsilon)
    if horizon is not None and checks.whole_number("horizon", horizon) < depth + 2:
        raise ValueError(f"horizon must be at least depth + 2 = {depth + 2}, not {horizon}")
    n = 2**depth
    if count_balanced(d) < n:
        raise ValueError(
            f"depth {depth} needs {n:,} distinct codes, but n_leaves={d} gives "
            f"{count_balanced(d):,}; raise n_leaves or lower depth"
        )
    n_states = 2 * n - 1 + d
    require_room(n_states, n_actions, d, 2 * d, "lower depth, n_leaves or n_actions")

    rng = generator(seed)
    codes = (1 + balanced_vectors(rng, n, d)) / 2
    # Shuffling the leaves for each node keeps its actions' vectors balanced and distinct.
    shuffles = rng.permuted(np.tile(np.arange(d), (n, 1)), axis=1)
    tilts = balanced_vectors(rng, n_actions, d)[:, shuffles].swapaxes(0, 1)

    # Node (s, l) has the id 2^l - 1 + s, and the leaves follow the nodes.
    inner, last, leaves = np.split(np.arange(n_states), [n - 1, 2 * n - 1])
    level_size = np.repeat(2 ** np.arange(depth), 2 ** np.arange(depth))
    next_state = np.tile(leaves, (n_states, n_actions, 1))
    next_state[inner] = (inner + 2 * level_size)[:, None, None]
    next_state[inner, 0] = (inner + level_size)[:, None]
    probability = np.zeros(next_state.shape)
    probability[inner, :, 0] = 1
    probability[last] = (1 + epsilon * tilts) / d
    probability[leaves] = np.eye(d)[:, None]
    rewards = np.zeros((n_states, n_actions, 2 * d))
    rewards[last, :, :d] = codes[:, None]
    rewards[leaves, :, d:] = np.eye(d)[:, None]
    nodes = [f"node {s} of level {level}" for level in range(depth + 1) for s in range(2**level)]
    return MOMDP(
        outcomes_of_grid(next_state, probability),
        rewards,
        gamma=gamma,
        horizon=horizon,
        objectives=[f"{kind}_{i}" for kind in ("code", "leaf") for i in range(d)],
        states=[*nodes, *(f"leaf {i}" for i in range(d))],
    )


class HardTree(SuiteEnv):
    """Plays `hard_tree`."""

    build = staticmethod(hard_tree)
