"""A gap for the whole simplex that needs no corners, for when there are too many of them.

By the simulation lemma, the true and the empirical value of a policy differ by at most the expected
sum, in the empirical model, of each step's error: that of its reward, plus its row's total variation
times the range of the values. Both the true optimum and the empirical one obey the bound E on that
sum over all policies, so the empirical optimum loses at most 2E. E is convex in w, so it peaks on an
axis.
"""

import numpy as np

from morl_agents.certificates.confidence import ConfidenceSet
from morl_envs.arrays import row_of_each
from morl_envs.errors import InfiniteReturnError
from morl_envs.model import MOMDP
from morl_envs.planning.solving import solve


def simulation_gap(confidence: ConfidenceSet) -> float:
    model, rows = confidence.model, confidence.rows
    axes = np.eye(model.n_objectives)
    full_range = np.ptp(confidence.return_bounds, axis=1)
    spans = full_range
    if rows.closed:
        most, least = (
            np.stack([confidence.upper(sign * w).values for w in axes], axis=2) for sign in (1, -1)
        )
        floor = 0.0 if rows.may_end else -np.inf
        spans = most.max(axis=1, initial=floor) + least.max(axis=1, initial=floor)
    variation, tried = confidence.variation(), np.diff(rows.offsets)[:-1] > 0
    following = spans[1:] if model.horizon else spans
    errors = np.moveaxis(confidence.rewards[1] - confidence.rewards[0], 1, 0)
    errors = errors + model.gamma * variation[:-1, None] * following[:, None]
    # A pair never tried may be wrong by everything, once.
    errors = np.where(tried[:, None], errors, full_range[: len(errors), None])

    entries = slice(0, rows.offsets[-2])
    untried = np.flatnonzero(~tried & rows.allowed.ravel())
    pair = np.append(row_of_each(rows.offsets)[entries], untried)
    outcome = np.append(rows.outcome[entries], np.ones(len(untried), np.int64))
    skeleton = MOMDP.from_outcomes(
        *np.divmod(pair, model.n_actions), outcome // 2, np.append(rows.frequency[entries], np.ones(len(untried))),
        np.zeros((len(pair), 1)), outcome % 2, initial=model.initial, gamma=model.gamma,
        horizon=model.horizon, states=range(model.n_states), actions=range(model.n_actions),
    )  # fmt: skip
    errors = errors.reshape(-1, *rows.allowed.shape, model.n_objectives)
    try:
        worst = solve(
            skeleton.replace(rewards=errors if model.horizon else errors[0]), axes, tolerance=0
        ).value
    except InfiniteReturnError:
        return np.inf
    return float(2 * (worst + variation[-1] * spans[0]).max() * (1 + 1e-9))
