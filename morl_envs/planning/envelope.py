"""Envelope value iteration (Zhou, Chen and Gu, Algorithm 1) on a known model."""

import numpy as np
from numpy.typing import ArrayLike

from morl_envs._support import checks
from morl_envs._support.arrays import Floats
from morl_envs._support.compiled import compiled
from morl_envs._support.memory import require_memory
from morl_envs.model.momdp import MOMDP
from morl_envs.model.preferences import check_preferences
from morl_envs.planning.planners.flat_model import TIE, Choices, Dynamics
from morl_envs.planning.solving import planner_for


def envelope_value_iteration(model: MOMDP, preferences: ArrayLike, iterations: int) -> Floats:
    """Apply the envelope operator to Q, which starts at 1 / (1 - γ), or at 0 where γ is 1.

    From a constant start the envelope's maximum over w' is attained at w' = w, so a sweep over n
    preferences costs O(n) and not O(n²).

    Args:
        model: a model with no horizon.
        preferences: (n, d), or one preference (d,).
        iterations: the number of sweeps.

    Returns:
        Q (S, A, n, d), with 0 for pairs that cannot be played. It is an iterate, and not a
        policy's return: `evaluate` gives that.

    Raises:
        ValueError: the model has a horizon, or a preference is malformed.
        TooLargeError: Q cannot fit in memory.
    """
    flat = planner_for(model).flat
    weights = np.atleast_2d(check_preferences(preferences, model.n_objectives)) * model.signs
    iterations = checks.whole_number("iterations", iterations, 0)
    if model.horizon is not None:
        raise ValueError(
            "envelope value iteration is for models with no horizon; use solve or coverage_set"
        )
    shape = (flat.end + 1, len(weights), model.n_objectives)
    require_memory(
        8.0 * np.prod(shape, dtype=float), f"Q of shape {shape}", "give fewer preferences"
    )
    q = np.zeros(shape)
    q[:-1][model.playable.ravel()] = 1 / (1 - model.gamma) if model.gamma < 1 else 0.0
    for _ in range(iterations):
        _envelope_sweep(flat.dynamics, flat.choices, weights, flat.tie_weights, q)
    return q[:-1].reshape(model.n_states, model.n_actions, *shape[1:])


@compiled
def _envelope_sweep(
    dynamics: Dynamics, choices: Choices, weights: Floats, tie_weights: Floats, q: Floats
) -> None:
    """Update `q` (pairs, n, d) in place. Ties go to the best vector for `tie_weights`."""
    n_states, (count, n_objectives) = len(choices.first) - 1, weights.shape
    # The filter: each state's best whole vector for each preference.
    filtered = np.empty((n_states, count * n_objectives))
    for state in range(n_states):
        for j in range(count):
            best, best_tie_value, chosen = -np.inf, -np.inf, 0
            for pair in choices.pairs[choices.first[state] : choices.first[state + 1]]:
                value = tie_value = size = 0.0
                for i in range(n_objectives):
                    value += weights[j, i] * q[pair, j, i]
                    size += abs(weights[j, i] * q[pair, j, i])
                    tie_value += tie_weights[i] * q[pair, j, i]
                tied = abs(value - best) <= TIE / 100 * size
                better = tie_value > best_tie_value if tied else value > best
                if better:
                    best, best_tie_value, chosen = value, tie_value, pair
            for i in range(n_objectives):
                filtered[state, j * n_objectives + i] = q[chosen, j, i]
    # Then the expectation.
    for pair in choices.pairs:
        for j in range(count):
            for i in range(n_objectives):
                q[pair, j, i] = dynamics.rewards[0, pair, i]
        row = q[pair].reshape(-1)
        for entry in range(dynamics.offsets[pair], dynamics.offsets[pair + 1]):
            share = dynamics.gamma * dynamics.probability[entry]
            future = filtered[dynamics.successor[entry]]
            for k in range(len(row)):
                row[k] += share * future[k]
