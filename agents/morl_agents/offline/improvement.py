"""One cautious step of policy improvement from the logged behaviour.

As in safe policy improvement (Laroche, Trichelair and Tachet des Combes, 2019), the logged mix
stays wherever the rows do not support a change. The rule for support is a heuristic.
"""

from typing import NamedTuple

import numpy as np

from morl_agents.offline.sample import Sample
from morl_agents.offline.shrinkage import shrink
from morl_envs._support.arrays import Bools, Floats

LEAST_ROWS = 5
_PRIOR_ROWS_FOR_VARIANCE, _PRIOR_ROWS_FOR_SCALE = 4, 100
_MOST_ERRORS_MOVED = 3.0


class Improvement(NamedTuple):
    """Arrays are (S, A), but for `changed`, which is (S,).

    Attributes:
        policy: one action where `changed`, and the logged mix elsewhere.
        changed: the states in which the rows support a change.
        margin: each action's advantage over the logged mix, after shrinkage.
    """

    policy: Floats
    changed: Bools
    margin: Floats


def improve(sample: Sample, features: Floats) -> Improvement:
    """Switch each state to its best action, if that beats the logged mix by a standard error.

    Args:
        sample: the rows that choose.
        features: (S, f), by which states resemble each other.
    """
    mix = sample.mix
    margin, error = _margins(sample, features)
    eligible = (sample.transitions >= LEAST_ROWS) & (mix < 1)
    support = np.where(eligible, margin - error, 0)
    changed, best = support.max(axis=1) > 0, support.argmax(axis=1)
    while True:
        policy = np.where(changed[:, None], np.arange(mix.shape[1]) == best[:, None], mix)
        if not (circling := changed & sample.endless(policy)).any():
            return Improvement(policy, changed, margin)
        changed &= ~circling


def logged_advantages(sample: Sample) -> tuple[Floats, Floats]:
    """The mean (S, A) of w·r + γ V(s') − V(s), for practice's V, and its variance in one row.

    A thin pair's own variance is too small when it was lucky. So the variance is pooled by state,
    and then raised for an action that varies more than the others over all states.
    """
    rows, weights = sample.transitions, np.ones((1, *sample.mix.shape))
    if sample.question.horizon is not None:
        # One rule serves every step, so steps count as often as practice is in the state then.
        visits = sample.occupancy(sample.mix).sum(axis=2, keepdims=True)
        visits[0, ~visits.any(axis=0)] = 1
        weights = weights * visits / visits.sum(axis=0)
    mean, variance = sample.advantages((weights, sample.logged_values))

    squares, freedom = variance * rows, np.maximum(rows - 1, 0)
    prior = _PRIOR_ROWS_FOR_VARIANCE * squares.sum() / max(freedom.sum(), 1)
    by_state = (squares.sum(axis=1) + prior) / (freedom.sum(axis=1) + _PRIOR_ROWS_FOR_VARIANCE)
    expected = by_state @ freedom
    by_action = np.maximum(squares.sum(axis=0) / np.where(expected > 0, expected, np.inf), 1)
    return mean @ sample.question.w, np.outer(by_state, by_action)


def _margins(sample: Sample, features: Floats) -> tuple[Floats, Floats]:
    """Each pair's advantage (S, A) after shrinkage, and the error that it must exceed."""
    mix, rows, w = sample.mix, sample.transitions, sample.question.w
    mean, variance = logged_advantages(sample)
    margin = np.where(mix > 0, mean, 0)
    rounding = 1e-9 * (np.abs(sample.logged_values) @ np.abs(w)).max()
    error = np.full(mix.shape, rounding)
    choice = np.count_nonzero(mix, axis=1) > 1
    if not choice.any() or variance.max() <= rounding**2:
        return margin, error
    mix, rows, mean, variance = mix[choice], rows[choice], margin[choice], variance[choice]

    def against_mix(variances: Floats) -> Floats:
        """The variance of an action's value less the mix's, which holds that action too."""
        others = (mix**2 * variances).sum(axis=1, keepdims=True) - mix**2 * variances
        return np.asarray((1 - mix) ** 2 * variances + np.maximum(others, 0))

    # Advantages are compared in units that grow with what is at stake in the state.
    n, spread = rows.sum(axis=1), (variance * mix).sum(axis=1)
    prior = _PRIOR_ROWS_FOR_SCALE * np.average(spread, weights=n)
    stake = np.sqrt((n * spread + prior) / (n + _PRIOR_ROWS_FOR_SCALE))
    unit = stake[:, None] * np.sqrt(against_mix(np.ones(mix.shape)))
    noise = np.where(mix > 0, against_mix(variance / np.maximum(rows, 1)), np.inf)
    measured = np.column_stack([sample.logged_values[0, choice] @ w, stake])
    measured -= np.average(measured, axis=0, weights=n)
    measured /= measured.std(axis=0) + rounding
    posterior = shrink(
        mean / unit, noise / unit**2, mix > 0.5, np.hstack([measured, features[choice]])
    )
    # A pair whose own rows speak clearly is not overruled by the others (Efron and Morris).
    limit = _MOST_ERRORS_MOVED * np.sqrt(noise)
    margin[choice] = np.clip(unit * posterior.mean, mean - limit, mean + limit)
    # An error that all states share does not average out, so it counts as two standard errors.
    error[choice] += unit * np.sqrt(posterior.variance + 3 * posterior.shared)
    return margin, error
