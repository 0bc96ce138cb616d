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
_BORROWED_ROWS = 50
_MOST_ERRORS_MOVED = 3.0
_USUAL_SHARE = 0.55  # Clear of a half, so that an even trial has no usual action.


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
    """Switch each state to its best action, if that beats the logged mix beyond its error.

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
    n = freedom.sum(axis=1)
    by_state = squares.sum(axis=1) / np.maximum(n, 1)
    by_state = np.maximum(by_state, _moderated(by_state, n))
    expected = by_state @ freedom
    by_action = np.maximum(squares.sum(axis=0) / np.where(expected > 0, expected, np.inf), 1)
    return mean @ sample.question.w, np.outer(by_state, by_action)


def _moderated(variance: Floats, n: Floats) -> Floats:
    """States' variances, pulled toward their mean: a thin state may not have shown a rare event."""
    overall = float(n @ variance) / max(float(n.sum()), 1)
    return (n * variance + _BORROWED_ROWS * overall) / (n + _BORROWED_ROWS)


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
    n = rows.sum(axis=1)
    stake = np.sqrt(_moderated((variance * mix).sum(axis=1), n))
    unit = stake[:, None] * np.sqrt(against_mix(np.ones(mix.shape)))
    noise = np.where(mix > 0, against_mix(variance / np.maximum(rows, 1)), np.inf)
    measured = np.column_stack([sample.logged_values[0, choice] @ w, stake])
    measured -= np.average(measured, axis=0, weights=n)
    measured /= measured.std(axis=0) + rounding
    posterior = shrink(
        mean / unit, noise / unit**2, mix > _USUAL_SHARE, np.hstack([measured, features[choice]])
    )
    # A pair whose own rows speak clearly is not overruled by the others (Efron and Morris).
    limit = _MOST_ERRORS_MOVED * np.sqrt(noise)
    margin[choice] = np.clip(unit * posterior.mean, mean - limit, mean + limit)
    # A pair must clear half of its own standard error, and more where it has few rows, or where
    # there are few states to borrow from.
    # An error that all states share does not average out, so two of those must be cleared.
    own = 0.5 + 0.5 * _BORROWED_ROWS / (rows + _BORROWED_ROWS) + 3 / (len(rows) + 2)
    error[choice] += unit * np.sqrt(own**2 * posterior.own_variance + 4 * posterior.shared_variance)
    return margin, error
