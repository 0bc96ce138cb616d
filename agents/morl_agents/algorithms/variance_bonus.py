"""MO-UCBVI's default bonus, a heuristic in the manner of Bernstein's inequality.

    Q = r + γ min(G, P̂V + c √(Var V / N) + c (U - P̂V) / (N + 1)),    Q = r + γ G where N = 0

G is the most that the remaining steps can pay. The last term allows for a successor that has not
been seen, worth U: the best state's value, moved c / (N + 1) of the way to G. G itself would be
far too high where a prize ends the episode.
"""

import numpy as np

from morl_agents.algorithms.backup import ceilings, moments, only_allowed
from morl_agents.core.scalarization import ScalarRewards
from morl_envs._support.arrays import Bools, Floats
from morl_envs._support.compiled import compiled
from morl_envs.counts.experience import Experience
from morl_envs.counts.transitions import Counts


def variance_q_values(
    experience: Experience, rewards: ScalarRewards, c: float, horizon: int, gamma: float
) -> Floats:
    """The optimistic Q (H, S, A)."""
    visits, counts = experience.visits, experience.counts
    on_deviation = c / np.sqrt(np.maximum(visits, 1))
    on_unseen = np.where(visits, c / (visits + 1), 1.0)
    optimistic = only_allowed(_optimistic_rewards(rewards, c), experience.allowed)
    # A state that has only ever ended episodes has no value to speak of.
    final = np.zeros(len(visits), np.bool_)
    if may_end := bool(counts.terminated.any()):
        final[counts.next_state[counts.terminated]] = True
        final &= ~visits.any(axis=1)
    most = ceilings(optimistic, rewards.high, horizon, gamma, may_end)
    return _backward_induction(counts, optimistic, on_deviation, on_unseen, most, final, gamma)


def _optimistic_rewards(rewards: ScalarRewards, c: float) -> Floats:
    """A learned reward gets the same two terms as the future, and the most where it is unseen."""
    mean, n, variance, _, high = rewards
    if n is None or variance is None:
        return mean
    room = np.maximum(high - mean, 0.0)
    bonus = c * (np.sqrt(variance / np.maximum(n, 1)) + room / (n + 1))
    return np.where(n, mean + np.minimum(bonus, room), high)


@compiled
def _backward_induction(
    counts: Counts,
    rewards: Floats,
    on_deviation: Floats,
    on_unseen: Floats,
    most: Floats,
    final: Bools,
    gamma: float,
) -> Floats:
    (n_states, n_actions, steps), horizon = rewards.shape, len(most) - 1
    q, values, best = np.empty((horizon, n_states, n_actions)), np.zeros(n_states), 0.0
    for h in range(horizon - 1, -1, -1):
        means, variances = moments(counts, values, 0.0)
        best_later, best = best, -np.inf
        for s in range(n_states):
            values[s] = -np.inf
            for a in range(n_actions):
                mean, variance = means[s * n_actions + a], variances[s * n_actions + a]
                unseen = best_later + on_unseen[s, a] * (most[h + 1] - best_later)
                bonus = on_deviation[s, a] * np.sqrt(variance) + on_unseen[s, a] * (unseen - mean)
                future = min(mean + bonus, most[h + 1])
                q[h, s, a] = rewards[s, a, min(h, steps - 1)] + gamma * future
                values[s] = max(values[s], q[h, s, a])
            best = best if final[s] else max(best, values[s])
    return q
