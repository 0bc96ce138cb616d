"""Policies that need no step, where a time limit changes no answer.

Most time limits only guard against an episode that never ends. The best policy without the limit
is then the best with it. It is H times smaller, and can be played without counting steps. Nothing
is assumed: that policy is evaluated under the limit, and compared with the optimum there.
"""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.errors import InfiniteReturnError
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.evaluation import evaluate
from morl_envs.planning.fronts.corners import corners_of
from morl_envs.planning.fronts.coverage import search_front
from morl_envs.planning.fronts.front import Front
from morl_envs.planning.policies import PolicyArray
from morl_envs.planning.solving import solve

_ROUNDING = 1e-9
# Solving under the limit holds a policy of H rows for each preference.
_PREFERENCES_AT_ONCE = 8
_endless: WeakKeyDictionary[MOMDP, MOMDP] = WeakKeyDictionary()


def without_horizon(model: MOMDP) -> MOMDP:
    """The same problem, going on for ever. It is built once, and lives as long as `model`."""
    if model.horizon is None:
        return model
    if model not in _endless:
        _endless[model] = model.replace(horizon=None)
    return _endless[model]


def stationary_policy(model: MOMDP, w: Floats) -> Ints | None:
    """Actions (S,) that are optimal from the start under the model's horizon, or None."""
    if model.rewards.ndim == 4:
        return None
    try:
        endless = solve(without_horizon(model), w)
    except InfiniteReturnError:
        return None
    earned = evaluate(model, endless.policy) * model.signs
    if not _is_optimal(model, w[None], earned[None], np.array([endless.value])):
        return None
    return PolicyArray(endless.policy, model)


def stationary_front(
    model: MOMDP, epsilon: float = 0.0, max_corners: int | None = None
) -> Front | None:
    """The coverage set with actions (k, S), if the model's horizon changes none of it; or None."""
    d = model.n_objectives
    if stationary_policy(model, np.full(d, 1 / d)) is None:  # Most limits that matter show here.
        return None
    try:
        front = search_front(without_horizon(model), epsilon, max_corners)
    except InfiniteReturnError:
        return None
    scale = np.abs(front.returns).max(axis=0)
    for policy, returns in zip(front.policies, front.returns, strict=True):
        if (np.abs(evaluate(model, policy) - returns) > _ROUNDING * scale).any():
            return None
    # The optimum less the front's own value is largest at a corner.
    points = front.returns * model.signs
    corners = corners_of(points).weights
    best = points[(corners @ points.T).argmax(axis=1)] + front.gap
    if not _is_optimal(model, corners, best, (corners * best).sum(axis=1)):
        return None
    return replace(front, policies=PolicyArray(front.policies, model))


def _is_optimal(model: MOMDP, weights: Floats, earned: Floats, endless_values: Floats) -> bool:
    """Whether no policy beats the signed returns `earned` (n, d) for its row of `weights`.

    `endless_values` bound the optimal values with no horizon.
    """
    enough = (weights * earned).sum(axis=1) + _ROUNDING * np.abs(weights * earned).sum(axis=1)
    # Where no step costs anything, stopping early gains nothing, and the solve can be spared.
    costs_nothing = (weights >= 0).all() and (model.rewards * model.signs >= 0).all()
    if costs_nothing and (endless_values <= enough).all():
        return True
    for first in range(0, len(weights), _PREFERENCES_AT_ONCE):
        rows = slice(first, first + _PREFERENCES_AT_ONCE)
        if (solve(model, weights[rows]).value > enough[rows]).any():
            return False
    return True
