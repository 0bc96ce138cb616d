"""Confidence intervals that hold at every sample size at once, by Ville's inequality.

`risk` is the chance, for one row, that its intervals ever fail.
"""

import math

import numpy as np
from scipy.special import gammaln

from morl_envs._support.arrays import Floats, Ints

# The values of λ in `mean_radius`. The largest suits no variance, the smallest 10^13 samples.
_STAKES = np.append(0.9, 0.5 ** np.arange(1, 22))


def probability_intervals(count: Ints, total: Ints, risk: Floats) -> Floats:
    """(2, n): the ends for outcomes seen `count` times in `total`, each charged `risk` times its p.

    p is kept while the Beta(1/2, 1/2) mixture of likelihood ratios is below 1 / (risk p).
    """
    k, n = count.astype(np.float64), np.maximum(total, 1.0)
    whole = gammaln(n + 1)
    # The last term covers the rounding of the large logarithms.
    floor = gammaln(k + 0.5) + gammaln(n - k + 0.5) - whole + np.log(risk / np.pi) - 4e-15 * whole
    inside, outside = np.stack([k / n, k / n]), np.outer([0.0, 1.0], np.ones(len(k)))
    with np.errstate(divide="ignore", invalid="ignore"):
        for _ in range(44):
            p = (inside + outside) / 2
            kept = (k - 1) * np.log(p) + (n - k) * np.log1p(-p) >= floor
            inside, outside = np.where(kept, p, inside), np.where(kept, outside, p)
    return np.where(k > 0, outside, 0.0)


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
    level = np.log(2 * len(_STAKES) / risk) / np.maximum(total, 1)
    radius = np.ones(np.broadcast(variance, level).shape)
    for stake in (*_STAKES[::-1], *_STAKES[:2]):
        penalty = -stake - math.log1p(-stake)
        slope = np.maximum(stake - penalty * radius, 1e-100)
        np.minimum(radius, (level + penalty * variance) / slope, out=radius)
    return radius
