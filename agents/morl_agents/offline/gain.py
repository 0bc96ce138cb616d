"""What a policy gains over the logged behaviour, with an approximate interval.

By the performance difference lemma, for any values V,

    J(π) − J(μ) = Σ (d_π − d_μ)(s, a) E[r + γ V(s') − V(s) | s, a],

where d is a policy's discounted occupancy. With V the values of the logged behaviour μ, this is a
doubly robust estimate. d and V come from the rows that chose π, and the expectation from others.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from morl_agents.offline.folds import N_FOLDS
from morl_agents.offline.improvement import Improvement, improve, logged_advantages
from morl_agents.offline.sample import Sample
from morl_envs._support.arrays import Floats


class Gain(NamedTuple):
    """The change (d,) in each objective's return, its weighted sum, and an interval for that."""

    effects: Floats
    value: float
    interval: tuple[float, float]


def cross_fitted_gain(whole: Sample, advice: Improvement, features: Floats, delta: float) -> Gain:
    """The gain of `advice`, which `whole` chose and so cannot judge.

    Advice is chosen anew without each fold, and that fold judges it.
    """
    effects, variance = np.zeros((N_FOLDS, len(whole.question.w))), 0.0
    pooled, credited = logged_advantages(whole)[1], np.zeros(whole.mix.shape)
    final = _shift(whole, advice.policy).sum(axis=0)
    for fold in range(N_FOLDS if advice.changed.any() else 0):
        choosing, judging = whole.without(fold), whole.only(fold)
        policy = improve(choosing, features).policy
        # A pair that the fold lacks gets no credit.
        shift = _shift(choosing, policy) * (judging.transitions > 0)
        effects[fold] = _effects(judging, shift, choosing.logged_values)
        credited += shift.sum(axis=0) / N_FOLDS
        row_variance = _row_variance(whole, pooled, choosing, policy)
        variance += (row_variance / np.maximum(judging.transitions, 1)).sum() / N_FOLDS**2
        # Each fold's advice differs by chance from the final one, and so does its true gain.
        differing = (shift.sum(axis=0) - final) ** 2 * pooled / np.maximum(whole.transitions, 1)
        variance += differing.sum() / N_FOLDS
    variance = _checked_by_folds(variance, effects @ whole.question.w)
    variance += _variance_of_shares(whole, advice.policy, advice.margin)
    gain = _with_interval(whole, effects.mean(axis=0), variance, delta)
    # The final advice knows more rows than any fold's. That widens the interval on one side.
    uncredited, (lower, upper) = float(((final - credited) * advice.margin).sum()), gain.interval
    return gain._replace(interval=(lower + min(uncredited, 0), upper + max(uncredited, 0)))


def fixed_policy_gain(whole: Sample, policies: list[Floats], chances: Floats, delta: float) -> Gain:
    """The gain of drawing one of `policies`. No row chose them, so all rows can judge."""
    margin, pooled = logged_advantages(whole)
    shift, deviation = np.zeros(1), 0.0
    for policy, chance in zip(policies, chances, strict=True):
        shift = shift + chance * _shift(whole, policy)
        by_pair = _row_variance(whole, pooled, whole, policy) / np.maximum(whole.transitions, 1)
        deviation += chance * np.sqrt(by_pair.sum() + _variance_of_shares(whole, policy, margin))
    by_fold = np.array(
        [
            _effects(fold, shift * (fold.transitions > 0), whole.logged_values)
            for fold in map(whole.only, range(N_FOLDS))
        ]
    )
    variance = _checked_by_folds(deviation**2, by_fold @ whole.question.w)
    return _with_interval(whole, _effects(whole, shift, whole.logged_values), variance, delta)


def _effects(sample: Sample, shift: Floats, values: Floats) -> Floats:
    return np.asarray(sample.advantages((shift, values))[0].sum(axis=(0, 1)))


def _checked_by_folds(variance: float, gains: Floats) -> float:
    """The variance of independent rows, or that which the folds show if it is clearly larger.

    That happens where a unit's rows are alike. It is a chi-square test at the 2% level.
    """
    shown, freedom = float(gains.var(ddof=1)) / N_FOLDS, N_FOLDS - 1
    return shown if shown * freedom > variance * chdtri(freedom, 0.02) else variance


def _shift(sample: Sample, policy: Floats) -> Floats:
    """d_π − d_μ, (T, S, A)."""
    return sample.occupancy(policy) - sample.occupancy(sample.mix)


def _row_variance(whole: Sample, pooled: Floats, choosing: Sample, policy: Floats) -> Floats:
    """The variance (S, A) that a pair would give the gain, if it had one row."""
    ours, theirs = choosing.occupancy(policy), choosing.occupancy(choosing.mix)
    # Taking π's own values for π's part brings in the error of its occupancy too.
    _, own = whole.advantages((ours, choosing.values(policy)), (-theirs, choosing.logged_values))
    variance: Floats = np.maximum(own, (ours - theirs).sum(axis=0) ** 2 * pooled)
    return variance


def _variance_of_shares(whole: Sample, policy: Floats, margin: Floats) -> float:
    """The logged mix only estimates practice, and the logged starts the start distribution."""
    _, _, start, n_starts, w = whole.question
    visits = whole.occupancy(whole.mix).sum(axis=(0, 2))
    of_mix = visits**2 * (whole.mix * margin**2).sum(axis=1) / np.maximum(whole.rows.sum(axis=1), 1)
    by_start = (whole.values(policy)[0] - whole.logged_values[0]) @ w
    return float(of_mix.sum() + start @ (by_start - start @ by_start) ** 2 / n_starts)


def _with_interval(sample: Sample, effects: Floats, variance: float, delta: float) -> Gain:
    value = float(effects @ sample.question.w)
    half = -NormalDist().inv_cdf(delta / 2) * float(np.sqrt(variance))
    return Gain(effects, value, (value - half, value + half))
