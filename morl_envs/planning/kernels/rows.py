"""A model's sparse rows as the kernels take them, and the pieces that read them."""

from typing import Any, NamedTuple

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.compiled import compiled, inlined
from morl_envs.planning.kernels.lanes import add_scaled, load, prefetch, spread

ONE = np.uint64(1)
_ENTRIES_AHEAD = 20
TIE = 1e-12
"""Action values this close, relative to the size of the values, count as equal."""


class Dynamics(NamedTuple):
    """Sparse rows, one a pair, of the outcomes after which the episode goes on.

    The last row is the *end* pair, which pays nothing and has no successor.
    """

    offsets: Ints
    successor: Ints
    probability: Floats
    rewards: Floats
    """(steps, pairs, d), with one step where rewards do not depend on it."""
    gamma: float
    can_end: bool
    """Whether an episode can end, so that a row's probabilities may sum to less than 1."""


class Choices(NamedTuple):
    """State s may take `pairs[first[s]:first[s + 1]]`; the end pair, if there, comes last."""

    first: Ints
    pairs: Ints


@inlined
def entries(dynamics: Dynamics, pair: Any) -> tuple[Any, Any]:
    """Where a pair's row starts and ends. Unsigned indices spare numba's test for negatives."""
    row = np.uint64(pair)
    return np.uint64(dynamics.offsets[row]), np.uint64(dynamics.offsets[row + ONE])


@inlined
def reward_of(dynamics: Dynamics, step: int, pair: Any, weights: Floats) -> Any:
    """w·r of one pair, in each lane."""
    reward = spread(0.0)
    for i in range(np.uint64(len(weights))):
        part = dynamics.rewards[np.uint64(step), np.uint64(pair), i]
        reward = add_scaled(reward, part, load(weights, i))
    return reward


@inlined
def lookahead(dynamics: Dynamics) -> Any:
    """How many pairs before their turn values should be fetched."""
    return np.uint64(1 + _ENTRIES_AHEAD * len(dynamics.offsets) // (1 + len(dynamics.successor)))


@inlined
def future_of(dynamics: Dynamics, pair: Any, values: Floats, coming: Any) -> Any:
    """P V of one pair, in each lane. It fetches ahead the values that the pair `coming` needs."""
    future, (entry, end) = spread(0.0), entries(dynamics, pair)
    latest = len(dynamics.successor) - np.int64(end - entry)
    ahead = np.uint64(min(dynamics.offsets[np.uint64(coming)], latest)) - entry
    while entry < end:
        prefetch(values, dynamics.successor[entry + ahead])
        successor = load(values, dynamics.successor[entry])
        future = add_scaled(future, dynamics.probability[entry], successor)
        entry += ONE
    return future


@compiled
def kept(choices: Choices, keep: Bools) -> Choices:
    """The choices that `keep` marks."""
    first, pairs = np.zeros(len(choices.first), np.int64), np.empty(len(keep) + 1, np.int32)
    count = np.uint64(0)
    for state in range(np.uint64(len(first) - 1)):
        k, stop = np.uint64(choices.first[state]), np.uint64(choices.first[state + ONE])
        while k < stop:
            pairs[count] = choices.pairs[k]
            k, count = k + ONE, count + np.uint64(keep[k])
        first[state + ONE] = count
    return Choices(first, pairs[:count])
