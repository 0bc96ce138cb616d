"""Backward induction on counts, in the one general form that every online agent uses."""

import numpy as np

from morl_envs.arrays import Bools, Floats, Ints
from morl_envs.compiled import compiled

NO_Q = np.zeros((0, 0, 0))


@compiled
def induct(
    offsets: Ints, outcome: Ints, weight: Floats, visits: Ints, allowed: Bools,
    paid: Floats, deviation: Floats, doubt: Floats, jump: Ints,
    ceiling: Floats, cap: float, gamma: float, restart: Floats, q: Floats,
) -> Ints:  # fmt: skip
    """The greedy policy (H, S) for

        Q_h = min(cap, paid_h + γ min(G, PV + deviation sd_P(V) + doubt (target - PV)))

    where P is `weight` normalised by row, G is `ceiling[h + 1]`, and the target is the value of
    state `jump`, or G where that is negative or not given. Termination is worth 0, or the value of
    the distribution `restart` if there is one. Ties go to the least tried action, and then take
    turns. `q` (H, S, A) is filled unless it is empty.
    """
    (n_states, n_actions), horizon = allowed.shape, len(ceiling) - 1
    policy = np.zeros((horizon, n_states), np.int64)
    later, values = np.zeros(2 * n_states), np.zeros(n_states)
    scale = np.zeros(n_states * n_actions)
    for row in range(len(scale)):
        total = 0.0
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            total += weight[entry]
        scale[row] = 1 / total if total > 0 else 0.0
    for step in range(horizon - 1, -1, -1):
        most, column = ceiling[step + 1], np.uint64(min(step, paid.shape[1] - 1))
        for state in range(n_states):
            best, chosen, fewest = -np.inf, 0, 0
            for action in range(n_actions):
                if not allowed[state, action]:
                    continue
                pair = np.uint64(state * n_actions + action)
                mean = square = 0.0
                if step < horizon - 1:
                    for entry in range(
                        np.uint64(offsets[pair]), np.uint64(offsets[pair + np.uint64(1)])
                    ):
                        value = later[np.uint32(outcome[entry])]
                        mean += weight[entry] * value
                        square += weight[entry] * value * value
                mean *= scale[pair]
                future = mean + deviation[pair] * np.sqrt(
                    max(square * scale[pair] - mean * mean, 0.0)
                )
                target = later[2 * jump[pair]] if len(jump) and jump[pair] >= 0 else most
                future = min(future + doubt[pair] * (target - mean), most)
                value = min(paid[pair, column] + gamma * future, cap)
                if len(q):
                    q[step, state, action] = value
                if value > best or (
                    value == best
                    and (visits[pair], (action + step) % n_actions)
                    < (fewest, (chosen + step) % n_actions)
                ):
                    best, chosen, fewest = value, action, visits[pair]
            values[state], policy[step, state] = best, chosen
        ended = 0.0
        for state in range(len(restart)):
            ended += restart[state] * values[state]
        for state in range(n_states):
            later[2 * state], later[2 * state + 1] = values[state], ended
    return policy


@compiled
def ceilings(paid: Floats, allowed: Bools, top: float, horizon: int, gamma: float) -> Floats:
    """The most that the steps from each on can pay, if any step may pay `top`."""
    best = np.full(paid.shape[1], top)
    for pair, legal in enumerate(allowed.ravel()):
        for column in range(paid.shape[1] if legal else 0):
            best[column] = max(best[column], paid[pair, column])
    ceiling = np.zeros(horizon + 1)
    for step in range(horizon - 1, -1, -1):
        ceiling[step] = best[min(step, len(best) - 1)] + gamma * ceiling[step + 1]
    return ceiling


@compiled
def variance_aware(
    offsets: Ints, outcome: Ints, count: Ints, visits: Ints, allowed: Bools,
    paid: Floats, top: float, scale: float, horizon: int, gamma: float, q: Floats,
) -> Ints:  # fmt: skip
    """Q = r + γ min(G, PV + c sd(V) / sqrt(N) + c (G - PV) / (N + 1)), and r + γ G where N = 0."""
    deviation, doubt = np.zeros(allowed.size), np.ones(allowed.size)
    for pair in range(allowed.size):
        if visits[pair]:
            deviation[pair], doubt[pair] = scale / np.sqrt(visits[pair]), scale / (visits[pair] + 1)
    ceiling = ceilings(paid, allowed, top, horizon, gamma)
    if ceiling.min() < 0 and (outcome & 1).any():  # Ending early then beats paying on.
        for step in range(horizon - 1, -1, -1):
            ceiling[step] = max(ceiling[step], 0.0)
    return induct(
        offsets, outcome, count.astype(np.float64), visits, allowed, paid, deviation, doubt,
        np.zeros(0, np.int64), ceiling, np.inf, gamma, np.zeros(0), q,
    )  # fmt: skip
