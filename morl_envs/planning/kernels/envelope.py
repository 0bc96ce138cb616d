"""One sweep of the envelope operator (Zhou, Chen and Gu, Algorithm 1)."""

import numpy as np

from morl_envs._support.arrays import Floats
from morl_envs._support.compiled import compiled
from morl_envs.planning.kernels.rows import TIE, Choices, Dynamics


@compiled
def envelope_sweep(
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
                if tie_value > best_tie_value if tied else value > best:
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
