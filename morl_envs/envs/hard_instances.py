"""The hard instances of Wu, Braverman and Yang (Appendix D): a basic one, and a tree of them.

Both are made from *balanced* vectors, of which half the entries are +1 and half are -1.
"""

import itertools
import math

import numpy as np

from morl_envs._support import checks
from morl_envs._support.arrays import Floats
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
    d = _even_length("n_objectives", n_objectives)
    n_actions = checks.whole_number("n_actions", n_actions)
    epsilon = _check_tilt(epsilon)
    require_room(1 + d, n_actions, d, d, "lower n_objectives or n_actions")

    leaves = 1 + np.arange(d)
    probability = np.zeros((1 + d, n_actions, d))
    probability[0] = (1 + epsilon * _balanced_vectors(generator(seed), n_actions, d)) / d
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
    d = _even_length("n_leaves", n_leaves)
    n_actions = checks.whole_number("n_actions", n_actions, minimum=2)
    epsilon = _check_tilt(epsilon)
    if horizon is not None and checks.whole_number("horizon", horizon) < depth + 2:
        raise ValueError(f"horizon must be at least depth + 2 = {depth + 2}, not {horizon}")
    n = 2**depth
    if _count_balanced(d) < n:
        raise ValueError(
            f"depth {depth} needs {n:,} distinct codes, but n_leaves={d} gives "
            f"{_count_balanced(d):,}; raise n_leaves or lower depth"
        )
    n_states = 2 * n - 1 + d
    require_room(n_states, n_actions, d, 2 * d, "lower depth, n_leaves or n_actions")

    rng = generator(seed)
    codes = (1 + _balanced_vectors(rng, n, d)) / 2
    # Shuffling the leaves for each node keeps its actions' vectors balanced and distinct.
    shuffles = rng.permuted(np.tile(np.arange(d), (n, 1)), axis=1)
    tilts = _balanced_vectors(rng, n_actions, d)[:, shuffles].swapaxes(0, 1)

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


def _even_length(name: str, value: int) -> int:
    length = checks.whole_number(name, value, minimum=2)
    if length % 2:
        raise ValueError(f"{name} must be even, for balanced vectors to exist, not {length}")
    return length


def _count_balanced(length: int) -> int:
    """How many balanced vectors there are; past a length of 64, more than any model can use."""
    length = min(length, 64)
    return math.comb(length, length // 2)


def _balanced_vectors(rng: np.random.Generator, count: int, length: int) -> Floats:
    """(count, length) signs whose rows sum to 0, and differ until every such row is used."""
    if _count_balanced(length) <= 4 * count:
        positive = np.array(list(itertools.combinations(range(length), length // 2)))
        chosen = positive[np.resize(rng.permutation(len(positive)), count)]
        vectors = np.full((count, length), -1.0)
        np.put_along_axis(vectors, chosen, 1.0, axis=1)
        return vectors
    vectors = np.empty((0, length))
    while missing := count - len(vectors):
        drawn = rng.permuted(np.tile([1.0, -1.0], (missing, length // 2)), axis=1)
        vectors = np.unique(np.vstack([vectors, drawn]), axis=0)
    return rng.permutation(vectors)


def _check_tilt(epsilon: float) -> float:
    """How far the hard instances' rows are from uniform."""
    epsilon = checks.number("epsilon", epsilon, 0, 1)
    if epsilon == 0:
        raise ValueError("epsilon must be above 0, or every action is the same; use at most 1")
    return epsilon
