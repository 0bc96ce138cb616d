"""For every preference, a policy that is optimal from every state and step.

A policy is optimal everywhere exactly when it maximises its mean return over all states and steps.
So this is optimistic linear support once more, with that mean in place of the start's return.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.errors import InfiniteReturnError
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.evaluation import state_returns
from morl_envs.planning.fronts.corners import best_points, corners_of, natural_scale, on_simplex
from morl_envs.planning.solving import planner_for, solve

# Numbers that agree to this share of their size differ only by rounding. explorer.js has the same.
_TIE = 1e-11


class Everywhere(NamedTuple):
    """k policies. The one whose `scores` a preference values most is optimal for it everywhere."""

    weights: Floats
    """(k, d), a preference from the middle of those that each serves."""
    policies: Ints
    """(k, steps, S), where `steps` is 1 if there is no horizon."""
    scores: Floats
    """(k, d), the mean return over states and steps, signed so that more is better."""
    returns: Floats
    """(k, d), from the start."""
    tied: Bools
    """(k, steps, S, A), the actions whose return is the policy's own in every objective."""


def optimal_everywhere(model: MOMDP, most_solves: int) -> Everywhere | None:
    """The policies; None if that takes more solves, or some state's return is infinite."""
    try:
        weights = _centres(model, most_solves)
        return None if weights is None else _solve_at(model, weights)
    except InfiniteReturnError:
        return None


def _centres(model: MOMDP, most_solves: int) -> Floats | None:
    """A preference inside each region in which one policy is optimal everywhere."""
    weights = np.eye(model.n_objectives)
    points = np.unique(_solve_at(model, weights).scores, axis=0)
    settled: set[bytes] = set()
    scale = natural_scale(points)
    while True:
        corners = corners_of(points)
        keys = [key.tobytes() for key in on_simplex(corners.weights * scale).round(12)]
        weights = corners.weights[[key not in settled for key in keys]]
        settled.update(keys)
        if len(settled) + len(points) > most_solves:
            return None
        if not len(weights):
            centres = corners._replace(weights=on_simplex(corners.weights * scale))
            middles = centres.centres(len(points)) / scale
            return on_simplex(middles[~np.isnan(middles[:, 0])])
        found = _solve_at(model, weights).scores
        gains = (weights * found).sum(axis=1) - best_points(points, weights)[1]
        is_better = gains > _TIE * (weights * np.abs(found)).sum(axis=1)
        points = np.unique(np.vstack([points, found[is_better]]), axis=0)


def _solve_at(model: MOMDP, weights: Floats) -> Everywhere:
    steps = model.horizon or 1
    policies = np.asarray(solve(model, weights, tolerance=0).policy)
    policies = policies.reshape(len(weights), steps, model.n_states)
    total = np.zeros(weights.shape)
    tied = np.empty((*policies.shape, model.n_actions), np.bool_)
    for step, q, values in _returns_by_step(model, policies):
        total += values.sum(axis=0)
        same = np.abs(q - values[:, None]) <= _TIE * np.abs(values[:, None])
        tied[:, step] = np.moveaxis(np.all(same, axis=-1), -1, 0) & model.playable
    scores = total * model.signs / (steps * model.n_states)
    returns = np.tensordot(model.initial, values, 1)
    return Everywhere(weights, policies, scores, returns, tied)


def _returns_by_step(model: MOMDP, policies: Ints) -> Iterator[tuple[int, Floats, Floats]]:
    """From the last step back: the step, and the returns Q (S, A, k, d) and V (S, k, d)."""
    k, steps, n_states = policies.shape
    continuation = planner_for(model).continuation[:-1]
    rewards = np.broadcast_to(model.rewards, (steps, *model.rewards.shape[-3:]))
    if model.horizon:
        values = np.zeros((n_states, k, model.n_objectives))
    else:
        values = np.stack([state_returns(model, policy[0]) for policy in policies], axis=1)
        if np.isnan(values).any():
            raise InfiniteReturnError("the return from some state is infinite")
    for step in reversed(range(steps)):
        onward = continuation @ values.reshape(n_states, -1)
        q = rewards[step, :, :, None] + model.gamma * onward.reshape(
            n_states, model.n_actions, k, -1
        )
        values = q[np.arange(n_states)[:, None], policies[:, step].T, np.arange(k)]
        values[model.terminal] = 0.0
        yield step, q, values
