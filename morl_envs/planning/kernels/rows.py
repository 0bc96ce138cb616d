"""A model's sparse rows as the kernels take them."""

from typing import NamedTuple

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints

ONE = np.uint64(1)
"""Kernels count in unsigned integers, which spares numba's test for a negative index."""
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


def kept(choices: Choices, keep: Bools) -> Choices:
    """The choices that `keep` marks."""
    positions = np.flatnonzero(keep)
    return Choices(np.searchsorted(positions, choices.first), choices.pairs[positions])
