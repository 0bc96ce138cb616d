"""A preference's scalar reward for each pair, and how well it is known."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from morl_envs._support.arrays import Floats, Ints
from morl_envs.counts.experience import Experience

Scalarize = Callable[[Floats, Floats], float]


class ScalarRewards(NamedTuple):
    """The rewards for one preference. Arrays are (S, A, steps); steps is 1 unless they differ.

    Attributes:
        mean: w·r; 0 where it has to be learned and has not been seen.
        samples: how many rewards each mean rests on; None for known rewards.
        variance: of one such reward; None for known rewards.
        low: the least that a step might pay; a guess where no bound is declared.
        high: the most, likewise.
    """

    mean: Floats
    samples: Ints | None
    variance: Floats | None
    low: float
    high: float

    def unseen_as(self, reward: float) -> Floats:
        """`mean`, with this reward wherever none has been seen."""
        return self.mean if self.samples is None else np.where(self.samples, self.mean, reward)


def _weighted(rewards: Floats, w: Floats) -> Floats:
    """w·r over the last axis, as one product and not one for each state."""
    product: Floats = rewards.reshape(-1, len(w)).dot(w)
    return product.reshape(rewards.shape[:-1])


def linear(
    experience: Experience, known: Floats | None, bounds: Floats, w: Floats
) -> ScalarRewards:
    """w·r, from the `known` rewards (S, A, steps, d) or else from those seen."""
    low = high = 0.0
    for weight, seen, (least, most) in zip(
        w.tolist(), experience.reward_range.T.tolist(), bounds.T.tolist(), strict=True
    ):
        # A wrapper that rescales rewards often leaves the reward_space behind.
        holds = least <= seen[0] and seen[1] <= most
        if not holds or most - least == np.inf:
            guess = _widened(*seen)
            least = least if holds and least > -np.inf else guess[0]
            most = most if holds and most < np.inf else guess[1]
        low += weight * (least if weight > 0 else most)
        high += weight * (most if weight > 0 else least)
    if known is not None:
        return ScalarRewards(_weighted(known, w), None, None, low, high)
    samples, mean = experience.reward_count, _weighted(experience.reward_mean, w)
    variance = np.zeros(mean.shape)
    if experience.rewards_vary:
        # Adding deviations is safe however the objectives are correlated.
        deviation = _weighted(np.sqrt(experience.reward_spread), np.abs(w))
        variance = deviation**2 / np.maximum(samples, 1)
    return ScalarRewards(mean, samples, variance, low, high)


def nonlinear(
    experience: Experience, known: Floats | None, function: Scalarize, w: Floats
) -> ScalarRewards:
    """The mean of `function(reward, w)`, which needs every distinct reward and not their mean."""
    if known is not None:
        mean = _apply(function, known.reshape(-1, len(w)), w).reshape(known.shape[:-1])
        return ScalarRewards(mean, None, None, *_widened(mean.min(), mean.max()))
    distinct = experience.distinct_transitions()
    assert distinct is not None, "an agent with scalarize= keeps every reward"
    (seen, times), samples = distinct, experience.reward_count
    values = _apply(function, seen.reward, w)
    cell = np.ravel_multi_index((seen.state, seen.action, seen.step), samples.shape)
    mean, square = (
        np.bincount(cell, times * values**power, samples.size).reshape(samples.shape)
        / np.maximum(samples, 1)
        for power in (1, 2)
    )
    low, high = _widened(values.min(initial=np.inf), values.max(initial=-np.inf))
    return ScalarRewards(mean, samples, np.maximum(square - mean**2, 0), low, high)


def _apply(function: Scalarize, rewards: Floats, w: Floats) -> Floats:
    distinct, which = np.unique(rewards, axis=0, return_inverse=True)
    values = np.array([function(reward, w) for reward in distinct], dtype=np.float64)
    if values.shape != (len(distinct),) or not np.isfinite(values).all():
        raise ValueError("scalarize(reward, w) must return one finite number")
    return values[which.ravel()]


def _widened(least: float, most: float) -> tuple[float, float]:
    """The range seen, with as much again on either side: room for a reward not seen yet."""
    if least > most:  # Nothing has been seen.
        least = most = 0.0
    room = (most - least) or abs(most) or 1.0
    return least - room, most + room
