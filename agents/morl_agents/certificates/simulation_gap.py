"""A gap for the whole simplex that needs no corners, for when there are too many of them.

By the simulation lemma, the true and the empirical value of a policy differ by at most the expected
sum, in the empirical model, of each step's error: that of its reward, plus its row's total
variation times the range of the values. With E the largest such sum over all policies, the
empirical optimum loses at most 2E. E is convex in w, so it peaks on an axis.

An error is the distance from the truth to the empirical model's own number. That can be a stand-in
for something unseen, which need not respect the bounds that hold for the truth.
"""

import numpy as np

from morl_agents.certificates.confidence import ConfidenceSet, return_bounds
from morl_agents.certificates.frequencies import model_of
from morl_envs._support.arrays import Floats, row_sums
from morl_envs._support.errors import InfiniteReturnError
from morl_envs.planning.solving import solve


def simulation_gap(confidence: ConfidenceSet) -> float:
    """The most that the empirical optimum loses, for any preference on the simplex."""
    model, rows = confidence.model, confidence.rows
    axes = np.eye(model.n_objectives)
    best, worst = ([confidence.upper(sign * w) for w in axes] for sign in (1, -1))
    # No policy can lose more than the distance from the worst one to the best.
    at_stake = max(high.value + low.value for high, low in zip(best, worst, strict=True))
    # (steps + 1, d). An unseen outcome is worth the most in both directions.
    spans = np.column_stack(
        [high.values[:, -1] + low.values[:, -1] for high, low in zip(best, worst, strict=True)]
    )
    rewards = model.rewards.reshape(-1, rows.allowed.size, model.n_objectives)
    variation = confidence.variation()
    errors = np.abs(confidence.rewards - rewards).max(axis=0)
    errors = errors + model.gamma * variation[:-1, None] * spans[1:, None]

    # A pair never tried may be wrong by everything, once; `chances` then ends the episode.
    untried = (row_sums(rows.offsets, rows.upper)[:-1] == 0) & rows.allowed.ravel()
    if model.horizon or model.gamma < 1:
        errors[:, untried] = _range_of_any_value(confidence, rewards)[: len(errors), None]
    elif untried.reshape(rows.allowed.shape)[confidence.live | (model.initial > 0)].any():
        return at_stake
    try:
        erring = model_of(confidence.chances, errors, rows.allowed, model)
        error = solve(erring, axes, tolerance=0).value
    except InfiniteReturnError:
        return at_stake
    return min(at_stake, float(2 * (error + variation[-1] * spans[0]).max() * (1 + 1e-9)))


def _range_of_any_value(confidence: ConfidenceSet, rewards: Floats) -> Floats:
    """(steps, d): a range that holds the true values and the empirical ones."""
    modelled = rewards[:, confidence.model.playable.ravel()]
    ends = np.vstack([confidence.reward_bounds, *modelled])
    bounds = return_bounds(np.array([ends.min(axis=0), ends.max(axis=0)]), None, confidence.model)
    width: Floats = np.ptp(bounds, axis=1)
    return width
