"""A gap for the whole simplex that needs no corners, for when there are too many of them.

By the simulation lemma, the true and the empirical value of a policy differ by at most the expected
sum, in the empirical model, of each step's error: that of its reward, plus its row's total
variation times the range of the values. With E the largest such sum over all policies, the
empirical optimum loses at most 2E. E is convex in w, so it peaks on an axis.
"""

import numpy as np
from scipy import sparse

from morl_agents.certificates.confidence import ConfidenceSet
from morl_envs._support.arrays import Bools, Floats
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
        most, least = (np.dstack([end.values[:, :-1] for end in ends]) for ends in (best, worst))
        spans = most.max(axis=1, initial=floor) + least.max(axis=1, initial=floor)
    variation, tried = confidence.variation(), np.diff(rows.offsets)[:-1] > 0
    following = spans[1:] if model.horizon else spans[:1]
    errors = np.ptp(confidence.rewards, axis=0)
    errors = errors + model.gamma * variation[:-1, None] * following[:, None]
    # A pair never tried may be wrong by everything, once.
    errors = np.where(tried[:, None], errors, full_range[: len(errors), None])
    try:
        error = solve(_frequencies_paying(confidence, errors, ~tried), axes, tolerance=0).value
    except InfiniteReturnError:
        return at_stake
    return min(at_stake, float(2 * (error + variation[-1] * spans[0]).max() * (1 + 1e-9)))


def _frequencies_paying(confidence: ConfidenceSet, rewards: Floats, untried: Bools) -> MOMDP:
    """The empirical dynamics, in which an untried pair is allowed and ends the episode."""
    model, end = confidence.model, confidence.model.n_states
    ending = sparse.csr_array(untried[:, None] * 1.0) @ sparse.eye_array(1, end + 1, k=end)
    moves = confidence.frequencies[:-1] + ending
    moves.resize((end + 1) * model.n_actions, end + 1)
    rewards = np.insert(rewards.reshape(len(rewards), end, model.n_actions, -1), end, 0, axis=1)
    allowed = np.insert(confidence.rows.allowed, end, True, axis=0)
    table, initial = rewards if model.horizon else rewards[0], np.append(model.initial, 0)
    return MOMDP(moves, table, initial, [end], allowed, model.gamma, model.horizon)
