"""Backward induction on counts, which the online agents share.

Rewards are (S, A, steps), with one step where they are the same at all. Q is (H, S, A), and is
-inf for an action that is not allowed.
"""

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.compiled import compiled, internal, lean
from morl_envs.counts.transitions import Counts

NO_RESTART = np.zeros(0)


def only_allowed(rewards: Floats, allowed: Bools) -> Floats:
    """The rewards, with -inf for the actions that are not allowed."""
    if np.count_nonzero(allowed) == allowed.size:
        return rewards
    return np.where(allowed[..., None], rewards, -np.inf)


@compiled
def backward_induction(
    counts: Counts, rewards: Floats, horizon: int, gamma: float, restart: Floats
) -> Floats:
    """Q_h = r_h + γ P̂ V_{h+1}.

    Termination is worth 0, unless `restart` gives a distribution (S,) to which it leads back.
    """
    n_states, n_actions, _ = rewards.shape
    q, values = np.empty((horizon, n_states, n_actions)), np.zeros(n_states)
    for h in range(horizon - 1, -1, -1):
        at_end = 0.0
        for s in range(len(restart)):
            at_end += restart[s] * values[s]
        future, _ = moments(counts, values, at_end)
        backup(rewards, h, gamma, future, q[h], values)
    return q


@internal
def backup(
    rewards: Floats, h: int, gamma: float, future: Floats, q: Floats, values: Floats
) -> None:
    """Fill one step's `q` (S, A) and `values` (S,), given what each pair leads to."""
    n_states, n_actions, steps = rewards.shape
    step = np.uint64(min(h, steps - 1))
    for s in range(n_states):
        best = -np.inf
        for a in range(n_actions):
            q[s, a] = value = rewards[s, a, step] + gamma * future[s * n_actions + a]
            best = max(best, value)
        values[s] = best


@compiled
def moments(counts: Counts, values: Floats, at_end: float) -> tuple[Floats, Floats]:
    """P̂V and the variance of V under P̂, for each pair `s * A + a`; 0 for an untried one.

    P̂(y | s, a) = N(s, a, y) / N(s, a). Termination is worth `at_end`.
    """
    n_pairs = len(counts.offsets) - 1
    mean, variance = np.empty(n_pairs), np.empty(n_pairs)
    for pair in range(n_pairs):
        visits = total = square = 0.0
        # Unsigned indices spare numba its test for negative ones, which doubles the time.
        for k in range(np.uint64(counts.offsets[pair]), np.uint64(counts.offsets[pair + 1])):
            value = at_end if counts.terminated[k] else values[np.uint32(counts.next_state[k])]
            visits += counts.count[k]
            total += counts.count[k] * value
            square += counts.count[k] * value * value
        share = 1 / visits if visits else 0.0
        mean[pair] = total * share
        variance[pair] = max(square * share - mean[pair] ** 2, 0.0)
    return mean, variance


def greedy_policy(q: Floats, visits: Ints) -> Ints:
    """Actions (H, S). Ties go to the least tried action, and then to each action in turn."""
    policy = np.empty(q.shape[:2], np.int64)
    _fill_greedy(q, visits, policy)
    return policy


@lean
def _fill_greedy(q: Floats, visits: Ints, policy: Ints) -> None:
    horizon, n_states, n_actions = q.shape
    for h in range(horizon):
        first = -h % n_actions
        for s in range(n_states):
            best, most, fewest = first, -np.inf, 0
            for turn in range(first, first + n_actions):
                a = turn if turn < n_actions else turn - n_actions
                value, n = q[h, s, np.uint64(a)], visits[s, np.uint64(a)]
                wins = (value > most) | ((value == most) & (n < fewest))
                best, most, fewest = a if wins else best, max(most, value), n if wins else fewest
            policy[h, s] = best


@compiled
def ceilings(rewards: Floats, high: float, horizon: int, gamma: float, may_end: bool) -> Floats:
    """G (H + 1,): the most that the steps from each on can pay, if an unseen state pays `high`."""
    n_states, n_actions, steps = rewards.shape
    best, most = np.full(steps, high), np.zeros(horizon + 1)
    for s in range(n_states):
        for a in range(n_actions):
            for h in range(steps):
                if rewards[s, a, h] > best[h]:
                    best[h] = rewards[s, a, h]
    for h in range(horizon - 1, -1, -1):
        most[h] = best[min(h, steps - 1)] + gamma * most[h + 1]
        if may_end:  # Ending the episode beats going on where every step costs.
            most[h] = max(most[h], 0.0)
    return most
