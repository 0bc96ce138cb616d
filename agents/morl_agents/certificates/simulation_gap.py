"""A gap for the whole simplex that needs no corners, for when there are too many of them.

By the simulation lemma, the true and the empirical value of a policy differ by at most the expected
sum, in the empirical model, of each step's error: that of its reward, plus its row's total
variation times the range of the values. With E the largest such sum over all policies, the
empirical optimum loses at most 2E. E is convex in w, so it peaks on an axis.
"""

import numpy as np

from morl_agents.certificates.confidence import ConfidenceSet
from morl_envs._support.arrays import Bools, row_of_each
from morl_envs._support.errors import InfiniteReturnError
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.solving import solve


def simulation_gap(confidence: ConfidenceSet) -> float:
    model, rows = confidence.model, confidence.rows
    axes = np.eye(model.n_objectives)
    full_range = np.ptp(confidence.return_bounds, axis=1)
    best, worst = ([confidence.upper(sign * w) for w in axes] for sign in (1, -1))
    # No policy can lose more than the distance from the worst one to the best.
    at_stake = max(high.value + low.value for high, low in zip(best, worst, strict=True))
    spans = full_range
    if rows.closed:
        floor = 0.0 if rows.may_end else -np.inf
        most, least = (np.stack([end.values for end in ends], axis=2) for ends in (best, worst))
        spans = most.max(axis=1, initial=floor) + least.max(axis=1, initial=floor)
    variation, tried = confidence.variation(), np.diff(rows.offsets)[:-1] > 0
    following = spans[1:] if model.horizon else spans
    errors = np.moveaxis(confidence.rewards[1] - confidence.rewards[0], 1, 0)
    errors = errors + model.gamma * variation[:-1, None] * following[:, None]
    # A pair never tried may be wrong by everything, once.
    errors = np.where(tried[:, None], errors, full_range[: len(errors), None])

    errors = errors.reshape(-1, *rows.allowed.shape, model.n_objectives)
    erring = _with_untried_pairs(confidence, ~tried).replace(
        rewards=errors if model.horizon else errors[0]
    )
    try:
        error = solve(erring, axes, tolerance=0).value
    except InfiniteReturnError:
        return at_stake
    return min(at_stake, float(2 * (error + variation[-1] * spans[0]).max() * (1 + 1e-9)))


def _with_untried_pairs(confidence: ConfidenceSet, untried: Bools) -> MOMDP:
    """The empirical dynamics, in which an untried pair is allowed and ends the episode."""
    model, rows = confidence.model, confidence.rows
    seen, added = slice(0, rows.offsets[-2]), np.flatnonzero(untried & rows.allowed.ravel())
    state, action = np.divmod(np.append(row_of_each(rows.offsets)[seen], added), model.n_actions)
    reached, ends = np.divmod(np.append(rows.outcome[seen], np.ones_like(added)), 2)
    chance = np.append(rows.frequency[seen], np.ones(len(added)))
    return MOMDP.from_outcomes(
        state, action, reached, chance, np.zeros((len(chance), 1)), ends,
        initial=model.initial, gamma=model.gamma, horizon=model.horizon,
        states=range(model.n_states), actions=range(model.n_actions),
    )  # fmt: skip
