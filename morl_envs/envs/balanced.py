"""Balanced vectors, from which Wu, Braverman and Yang's hard instances are made."""

import itertools
import math

import numpy as np

from morl_envs._support import checks
from morl_envs._support.arrays import Floats


def even_length(name: str, value: int) -> int:
    length = checks.whole_number(name, value, minimum=2)
    if length % 2:
        raise ValueError(f"{name} must be even, for balanced vectors to exist, not {length}")
    return length


def count_balanced(length: int) -> int:
    """How many balanced vectors there are; past a length of 64, more than any model can use."""
    length = min(length, 64)
    return math.comb(length, length // 2)


def balanced_vectors(rng: np.random.Generator, count: int, length: int) -> Floats:
    """(count, length) signs whose rows sum to 0, and differ until every such row is used."""
    if count_balanced(length) <= 4 * count:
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


def check_tilt(epsilon: float) -> float:
    """How far the hard instances' rows are from uniform."""
    epsilon = checks.number("epsilon", epsilon, 0, 1)
    if epsilon == 0:
        raise ValueError("epsilon must be above 0, or every action is the same; use at most 1")
    return epsilon
