"""The gap for the whole simplex, from the corners of a coverage set.

V* is convex in w and a policy's value is linear, so a policy's loss peaks at a corner of its cell.
"""

import numpy as np

from morl_agents.certificates.confidence import ConfidenceSet
from morl_agents.certificates.frequencies import END
from morl_envs._support.arrays import Floats, Ints
from morl_envs.planning.fronts.corners import corners_of
from morl_envs.planning.fronts.coverage import search_front
from morl_envs.planning.fronts.front import Front
from morl_envs.planning.solving import solve

_MOST_CORNERS = 2_000
_WORK_FOR_CORNERS = 10_000_000_000


def corner_gap(confidence: ConfidenceSet) -> tuple[float, Front, list[Floats]] | None:
    """The gap, its policies and the corners where it is widest; None if corners are too many."""
    model, d = confidence.model, confidence.model.n_objectives
    sweeps = model.horizon or min(15 / max(1 - model.gamma, 1e-9), 2000)
    most = int(min(_MOST_CORNERS, _WORK_FOR_CORNERS // (confidence.sweep_work * sweeps)))
    if most <= 2 * d:
        return None
    even, policy = model.signs / d, solve(model, np.full(d, 1 / d), tolerance=0).policy
    width = max(confidence.upper(even).value + confidence.upper(-even, policy).value, 0.0)
    # A coarser set has fewer corners, and adds at most its own gap, as does one that was cut short.
    for share in (0.05, 0.4):
        front = search_front(model, width * share, 2 * most)
        if not front.complete and front.gap > 2 * width:
            return None
        if front.complete or front.gap <= width:
            corners = corners_of(front.returns * model.signs)
            if len(corners.corner) <= most * d:
                break
    else:
        return None
    signed, pairs = corners.weights * model.signs, zip(corners.corner, corners.point, strict=True)
    worst = [confidence.upper(-signed[i], front.policies[j]).value for i, j in pairs]
    best = np.array([confidence.upper(w).value + 2 * confidence.tolerance(w) for w in signed])
    widths = np.zeros(len(signed))
    np.maximum.at(widths, corners.corner, best[corners.corner] + worst)
    widest = [i for i in np.argsort(-widths)[:12] if widths[i] > 0.7 * widths.max()]
    return float(widths.max()), front, list(corners.weights[widest])


def width_shares(confidence: ConfidenceSet, w: Floats, policy: Ints) -> Floats:
    """Each row's part in the width of an interval: how often it is visited, times its slack."""
    model, allowed = confidence.model, confidence.rows.allowed
    best, worst = confidence.upper(w * model.signs), confidence.upper(-w * model.signs, policy)
    reward_slack = np.ptp(confidence.rewards, axis=0) @ np.abs(w) / 2
    shares, arrivals = np.zeros(len(confidence.rows.missing)), confidence.chances[:-1, :END].T
    # An action whose bound is above the middle of the state's interval may yet turn out the best,
    # so it is visited in proportion to its lead. The policy's own bound has no such rivals.
    middle = (best.values - worst.values)[:-1, :END, None] / 2
    for (value, problem, values, actions), bar in ((best, middle), (worst, np.inf)):
        shares[-1] += value - model.initial @ values[0, :END]
        future = model.gamma * confidence.best_cases(values[1:])[:, :-1]
        slack = reward_slack + future - model.gamma * (confidence.chances @ values[1:].T).T[:, :-1]
        lead = (problem.rewards + future).reshape(-1, *allowed.shape) - bar
        choice = np.where(allowed, lead.clip(min=0), 0.0)
        choice += 1e-300 * (actions[..., None] == np.arange(model.n_actions))
        choice /= choice.sum(axis=2, keepdims=True)
        visits, mass = np.zeros(slack.shape), model.initial
        for step in range(model.horizon or min(200, int(5 / max(1 - model.gamma, 1e-9)))):
            taken = (mass[:, None] * choice[step % len(choice)]).ravel()
            visits[step % len(choice)] += taken
            mass = model.gamma * (arrivals @ taken)
        shares[:-1] += (visits * slack.clip(min=0)).sum(axis=0)
    return shares
