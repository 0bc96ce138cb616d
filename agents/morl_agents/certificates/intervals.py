"""Confidence intervals that hold at every sample size at once, by Ville's inequality.

`risk` is the chance, for one row, that its intervals ever fail.
"""

import math

import numpy as np

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.compiled import compiled

# Stakes for the bet on a mean: the largest suits no variance, the smallest 10^13 samples.
_STAKES = np.append(0.9, 0.5 ** np.arange(1, 22))


@compiled
def probability_intervals(count: Ints, total: Ints, risk: Floats) -> Floats:
    """(2, n): the ends for outcomes seen `count` times in `total`, each charged `risk` times its p.

    p is kept while the Beta(1/2, 1/2) mixture of likelihood ratios is below 1 / (risk p).
    """
    ends = np.zeros((2, len(count)))
    for j in range(len(count)):
        k, n = float(count[j]), float(total[j])
        if j and (count[j], total[j], risk[j]) == (count[j - 1], total[j - 1], risk[j - 1]):
            ends[0, j], ends[1, j] = ends[0, j - 1], ends[1, j - 1]
        elif k:
            whole = math.lgamma(n + 1)
            floor = math.lgamma(k + 0.5) + math.lgamma(n - k + 0.5) - whole
            floor += math.log(risk[j] / math.pi) - 4e-15 * whole
            for side in range(2):
                inside, outside = k / n, float(side)
                for _ in range(0 if inside == outside else 44):
                    p = (inside + outside) / 2
                    if (k - 1) * math.log(p) + (n - k) * math.log1p(-p) >= floor:
                        inside = p
                    else:
                        outside = p
                ends[side, j] = outside
    return ends


def missing_mass(distinct: Ints, total: Ints, risk: Floats) -> Floats:
    """The most probability that the outcomes not yet seen can have together."""
    bound = (2 * distinct - np.log(risk)) / ((1 - math.exp(-2)) * np.maximum(total, 1))
    return np.where(total > 0, np.minimum(bound, 1.0), 1.0)


def mean_radius(variance: Floats, total: Ints, risk: Floats) -> Floats:
    """How far the mean of a variable in [0, 1] can be from its sample mean, on either side.

    The product of 1 + λ(x - μ) is a martingale, and log(1 + λy) >= λy - ψy² for y >= -1 with
    ψ = -λ - log(1 - λ). So the distance Δ obeys λΔ - ψ(variance + Δ²) <= log(1 / risk) / n, for
    each stake λ and each side. Any bound on Δ, starting from 1, then gives a better one.
    """
    cost = np.log(2 * len(_STAKES) / risk) / np.maximum(total, 1)
    radius = np.ones(np.broadcast(variance, cost).shape)
    for stake in (*_STAKES[::-1], *_STAKES[:2]):
        penalty = -stake - math.log1p(-stake)
        slope = np.maximum(stake - penalty * radius, 1e-100)
        np.minimum(radius, (cost + penalty * variance) / slope, out=radius)
    return radius
