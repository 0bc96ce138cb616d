"""Backward induction on counts, in the one general form that every online agent uses."""

import numpy as np

from morl_envs.arrays import Bools, Floats, Ints
from morl_envs.compiled import compiled, internal

NO_Q = np.zeros((0, 0, 0))


@compiled
def induct(
    offsets: Ints, outcome: Ints, weight: Floats, visits: Ints, allowed: Bools,
    paid: Floats, deviation: Floats, doubt: Floats, jump: Ints,
    ceiling: Floats, cap: float, gamma: float, restart: Floats, q: Floats,
) -> Ints:  # fmt: skip
    """The greedy policy (H, S) for

        Q_h = min(cap, paid_h + γ min(G, PV + deviation sd_P(V) + doubt (target - PV)))

    where P is `weight` normalised by row and G is `ceiling[h + 1]`. The target is the value of
    state `jump`. Where that is negative or not given, it is the best state's value, moved by
    `doubt` toward G: G alone is far too high where a prize ends the episode. Termination is worth
    0, or the value of the distribution `restart` if there is one. Ties go to the least tried
    action, and then take turns. `q` (H, S, A) is filled unless it is empty.
    """
    (n_states, n_actions), horizon, n_pairs = allowed.shape, len(ceiling) - 1, allowed.size
    policy, legal = np.empty((horizon, n_states), np.int64), allowed.reshape(n_pairs)
    row, column, share, dense = _frequencies(offsets, outcome, weight, n_states, n_pairs)
    # `later` has the next step's value of each state, and then that of termination.
    later, mean, square = np.zeros(n_states + 1), np.empty(n_pairs), np.empty(n_pairs)
    worth, target, order = np.empty(n_pairs), np.empty(n_pairs), np.empty(n_actions, np.uint64)
    final = _final_states(offsets, outcome, n_states, n_actions)
    for step in range(horizon - 1, -1, -1):
        most, paid_at = ceiling[step + 1], min(step, paid.shape[1] - 1)
        known = -np.inf
        for state in range(n_states):
            known = max(known, -np.inf if final[state] else later[state])
        for k in range(n_pairs):
            mean[k], square[k], target[k] = 0.0, 0.0, known + doubt[k] * (most - known)
        if step < horizon - 1:
            _add_moments(row, column, share, dense, later, mean, square)
        for k in range(len(jump)):
            if jump[k] >= 0:
                target[k] = later[jump[k]]
        for k in range(n_pairs):
            spread = np.sqrt(max(square[k] - mean[k] * mean[k], 0.0))
            future = mean[k] + deviation[k] * spread + doubt[k] * (target[k] - mean[k])
            worth[k] = gamma * min(future, most)
        for k in range(n_pairs):
            value = min(paid[k, paid_at] + worth[k], cap)
            worth[k] = value if legal[k] else -np.inf
        for k in range(n_pairs if len(q) else 0):
            q[step, k // n_actions, k % n_actions] = worth[k]
        for turn in range(n_actions):
            order[turn] = (turn - step) % n_actions
        for state in range(n_states):
            first, best, chosen, fewest = np.uint64(state * n_actions), -np.inf, order[0], 0
            for action in order:
                value, tried = worth[first + action], visits[first + action]
                # Without branches, which would be mispredicted.
                better = (value > best) | ((value == best) & (tried < fewest))
                chosen, fewest = (action if better else chosen), (tried if better else fewest)
                best = value if value > best else best
            later[state], policy[step, state] = best, chosen
        ended = 0.0
        for state in range(len(restart)):
            ended += restart[state] * later[state]
        later[n_states] = ended
    return policy


@compiled
def _final_states(offsets: Ints, outcome: Ints, n_states: int, n_actions: int) -> Bools:
    """The states that have ended an episode and were never acted in."""
    final = np.zeros(n_states, np.bool_)
    for code in outcome:
        if code & 1:
            first = (code >> 1) * n_actions
            final[code >> 1] = offsets[first] == offsets[first + n_actions]
    return final


@internal
def _frequencies(
    offsets: Ints, outcome: Ints, weight: Floats, n_states: int, n_pairs: int
) -> tuple[Ints, Ints, Floats, Floats]:
    """Each entry's pair, successor and probability; or, if a third are there, the full matrix."""
    size = offsets[n_pairs]
    full = 3 * size >= (n_states + 1) * n_pairs
    dense, listed = np.zeros((n_states + 1 if full else 0, n_pairs)), 0 if full else size
    row, column, share = np.empty(listed, np.uint32), np.empty(listed, np.uint32), np.empty(listed)
    for pair in range(n_pairs):
        first, end, total = np.uint64(offsets[pair]), np.uint64(offsets[pair + 1]), 0.0
        for entry in range(first, end):
            total += weight[entry]
        scale = 1 / total if total > 0 else 0.0
        for entry in range(first, end):
            successor = np.uint32(n_states if outcome[entry] & 1 else outcome[entry] >> 1)
            if full:
                dense[successor, pair] += weight[entry] * scale
            else:
                row[entry], column[entry], share[entry] = pair, successor, weight[entry] * scale
    return row, column, share, dense


@internal
def _add_moments(
    row: Ints, column: Ints, share: Floats, dense: Floats, values: Floats, mean: Floats,
    square: Floats,
) -> None:  # fmt: skip
    """Add P V and P V² in long flat loops; a loop for each row would spend its time on ending."""
    for entry in range(len(row)):
        value = values[column[entry]]
        mean[row[entry]] += share[entry] * value
        square[row[entry]] += share[entry] * value * value
    for successor in range(len(dense)):
        value = values[successor]
        for pair in range(len(mean)):
            part = dense[successor, pair] * value
            mean[pair] += part
            square[pair] += part * value


@compiled
def ceilings(paid: Floats, allowed: Bools, top: float, horizon: int, gamma: float) -> Floats:
    """The most that the steps from each on can pay, if any step may pay `top`."""
    best = np.full(paid.shape[1], np.float64(top))
    legal = allowed.reshape(allowed.size)
    for pair in range(len(legal)):
        for column in range(paid.shape[1] if legal[pair] else 0):
            value = paid[pair, column]
            if value > best[column]:  # Rare, so quicker than `max`.
                best[column] = value
    ceiling = np.zeros(horizon + 1)
    for step in range(horizon - 1, -1, -1):
        ceiling[step] = best[min(step, len(best) - 1)] + gamma * ceiling[step + 1]
    return ceiling


@compiled
def variance_aware(
    offsets: Ints, outcome: Ints, count: Ints, visits: Ints, allowed: Bools,
    paid: Floats, top: float, scale: float, horizon: int, gamma: float, q: Floats,
) -> Ints:  # fmt: skip
    """Q = r + γ min(G, PV + c sd(V) / sqrt(N) + c (target - PV) / (N + 1)); r + γ G if N = 0."""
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


@compiled
def hoeffding(
    offsets: Ints, outcome: Ints, count: Ints, visits: Ints, allowed: Bools, paid: Floats,
    low: float, high: float, bonus: tuple[float, float, float], horizon: int, gamma: float,
    q: Floats,
) -> Ints:  # fmt: skip
    """Q = min(H, r + b + γ PV) for b = bonus[0] + bonus[1] / sqrt(N) + bonus[2] / N; H if N = 0.

    That is for rewards in [0, 1]. A wider range widens the bonus and the cap in proportion.
    """
    low, high = min(low, 0.0), max(high, 1.0)
    for value in paid.reshape(paid.size):
        if not low <= value <= high:
            low, high = min(low, value), max(high, value)
    raised, none = np.empty_like(paid), np.zeros(allowed.size)
    for pair in range(allowed.size):
        n = visits[pair]
        b = (high - low) * (bonus[0] + bonus[1] / np.sqrt(n) + bonus[2] / n) if n else np.inf
        for column in range(paid.shape[1]):
            raised[pair, column] = paid[pair, column] + b
    return induct(
        offsets, outcome, count.astype(np.float64), visits, allowed, raised, none, none,
        np.zeros(0, np.int64), np.full(horizon + 1, 1e300), horizon * high, gamma, np.zeros(0), q,
    )  # fmt: skip
