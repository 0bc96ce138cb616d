"""Envelope value iteration (Zhou, Chen and Gu, Algorithm 1) on a known model."""

import numpy as np
from numpy.typing import ArrayLike

from morl_envs._support import checks
from morl_envs._support.arrays import Floats
from morl_envs._support.memory import require_memory
from morl_envs.model.momdp import MOMDP
from morl_envs.model.preferences import check_preferences
from morl_envs.planning.kernels.envelope import envelope_sweep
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
    problem = planner_for(model).problem
    weights = np.atleast_2d(check_preferences(preferences, model.n_objectives)) * model.signs
    iterations = checks.whole_number("iterations", iterations, 0)
    if model.horizon is not None:
        raise ValueError(
            "envelope value iteration is for models with no horizon; use solve or coverage_set"
        )
    shape = (problem.end + 1, len(weights), model.n_objectives)
    require_memory(
        8.0 * np.prod(shape, dtype=float), f"Q of shape {shape}", "give fewer preferences"
    )
    q = np.zeros(shape)
    q[:-1][model.playable.ravel()] = 1 / (1 - model.gamma) if model.gamma < 1 else 0.0
    for _ in range(iterations):
        envelope_sweep(problem.dynamics, problem.choices, weights, problem.tie_weights, q)
    return q[:-1].reshape(model.n_states, model.n_actions, *shape[1:])
