"""MO-UCBVI with a bonus that the user writes."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from morl_agents.algorithms.backup import ceilings, moments, only_allowed
from morl_agents.core.scalarization import ScalarRewards
from morl_envs._support.arrays import Floats, Ints
from morl_envs.counts.experience import Experience

BonusFunction = Callable[[Ints, Floats, int], ArrayLike]


def own_q_values(
    experience: Experience,
    rewards: ScalarRewards,
    bonus: BonusFunction,
    scale: float,
    horizon: int,
    gamma: float,
) -> Floats:
    """Q_h = r_h + γ P̂V + bonus(N, Var V, H - h). An untried pair leads to the best there can be."""
    shape, tried = experience.visits.shape, experience.visits > 0
    optimistic = only_allowed(rewards.unseen_as(rewards.high), experience.allowed)
    most = ceilings(optimistic, rewards.high, horizon, gamma, True)
    q, values = np.empty((horizon, *shape)), np.zeros(shape[0])
    for h in reversed(range(horizon)):
        mean, variance = (x.reshape(shape) for x in moments(experience.counts, values, 0.0))
        b = _checked(bonus(np.maximum(experience.visits, 1), variance, horizon - h), shape)
        future = np.where(tried, mean, values.max(initial=most[h + 1]))
        q[h] = optimistic[..., min(h, optimistic.shape[2] - 1)] + gamma * future + scale * b
        values = q[h].max(axis=1)
    return q


def _checked(bonus: ArrayLike, shape: tuple[int, ...]) -> Floats:
    b = np.asarray(bonus)
    is_numeric = b.shape in ((), shape) and b.dtype.kind in "fiub"
    if not (is_numeric and np.isfinite(b).all()):
        found = "NaN or infinity" if is_numeric else f"{b.dtype} of shape {b.shape}"
        raise ValueError(
            f"bonus(visits, variance, steps_left) must return a finite number, or finite numbers "
            f"of shape {shape}; it returned {found}"
        )
    return b
