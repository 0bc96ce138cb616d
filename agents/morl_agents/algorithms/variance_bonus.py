"""MO-UCBVI's default bonus, a heuristic in the manner of Bernstein's inequality.

    Q = r + γ min(G, P̂V + c √(L Var V / N) + c M (U - P̂V) / (N + 1)),   Q = r + γ G where N = 0

G is the most that the remaining steps can pay. The last term allows for a successor that has not
been seen, worth U: the best state's value, moved c M / (N + 1) of the way to G. G itself would be
far too high where a prize ends the episode.

L = max(1, 2 log(N(s) / N(s, a))) grows while an action is neglected. Without it, a best action
whose first samples were unlucky would be dropped for ever. M = max(1, L / 3) grows more slowly,
since it also sends the agent back to pairs that never vary.
"""

from typing import Any

import numpy as np

from morl_agents.algorithms.backup import backup, ceilings, moments, only_allowed
from morl_agents.core.scalarization import ScalarRewards
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.compiled import compiled, internal
from morl_envs.counts.experience import Experience
from morl_envs.counts.transitions import Counts


def variance_q_values(
    experience: Experience, rewards: ScalarRewards, c: float, horizon: int, gamma: float
) -> Floats:
    """The optimistic Q (H, S, A)."""
    visits, (mean, samples, variance, _, high) = experience.visits, rewards
    neglect = _neglect(visits)
    if samples is not None and variance is not None:
        mean = _optimistic_rewards(mean, samples, variance, high, c, neglect)
    optimistic = only_allowed(mean, experience.allowed)
    return _q_values(experience.counts, visits, optimistic, high, c, neglect, horizon, gamma)


@compiled
def _neglect(visits: Ints) -> Floats:
    """L (S, A)."""
    neglect = np.ones(visits.shape)
    for s in range(len(visits)):
        in_state = 0
        for n in visits[s]:
            in_state += n
        for a, n in enumerate(visits[s]):
            if n:
                neglect[s, a] = max(1.0, 2 * np.log(in_state / n))
    return neglect


@internal
def _weights(n: Any, c: float, neglect: float) -> tuple[float, float]:
    """What multiplies the deviation, and what multiplies the distance to an unseen outcome."""
    if not n:
        return 0.0, 1.0
    return c * np.sqrt(neglect / n), min(c * max(1.0, neglect / 3) / (n + 1), 1.0)


@compiled
def _optimistic_rewards(
    mean: Floats, samples: Ints, variance: Floats, high: float, c: float, neglect: Floats
) -> Floats:
    """A learned reward gets the same two terms as the future, and is `high` where it is unseen."""
    optimistic = np.empty(mean.shape)
    n_states, n_actions, steps = mean.shape
    for s in range(n_states):
        for a in range(n_actions):
            for h in range(steps):
                on_deviation, on_unseen = _weights(samples[s, a, h], c, neglect[s, a])
                room = max(high - mean[s, a, h], 0.0) if samples[s, a, h] else high
                bonus = on_deviation * np.sqrt(variance[s, a, h]) + on_unseen * room
                optimistic[s, a, h] = mean[s, a, h] + min(bonus, room)
    return optimistic


@compiled
def _q_values(
    counts: Counts, visits: Ints, rewards: Floats, high: float, c: float, neglect: Floats,
    horizon: int, gamma: float,
) -> Floats:  # fmt: skip
    n_states, n_actions, _ = rewards.shape
    on_deviation, on_unseen = np.empty(visits.size), np.empty(visits.size)
    for pair in range(visits.size):
        on_deviation[pair], on_unseen[pair] = _weights(visits.flat[pair], c, neglect.flat[pair])
    final, may_end = _final_states(counts, n_states, n_actions)
    most = ceilings(rewards, high, horizon, gamma, may_end)
    q, values = np.empty((horizon, n_states, n_actions)), np.zeros(n_states)
    for h in range(horizon - 1, -1, -1):
        future, variance = moments(counts, values, 0.0)
        best, ceiling = -np.inf, most[h + 1]
        for s in range(n_states):
            best = best if final[s] else max(best, values[s])
        for pair in range(len(future)):
            unseen = best + on_unseen[pair] * (ceiling - best)
            bonus = on_deviation[pair] * np.sqrt(variance[pair])
            bonus += on_unseen[pair] * (unseen - future[pair])
            future[pair] = min(future[pair] + bonus, ceiling)
        backup(rewards, h, gamma, future, np.inf, q[h], values)
    return q


@internal
def _final_states(counts: Counts, n_states: int, n_actions: int) -> tuple[Floats, bool]:
    """1 for the states that have only ever ended episodes, whose values mean nothing; and
    whether any episode has terminated."""
    final, may_end = np.zeros(n_states), False
    for k, terminated in enumerate(counts.terminated):
        if terminated:
            first = counts.next_state[k] * n_actions
            final[counts.next_state[k]] = counts.offsets[first] == counts.offsets[first + n_actions]
            may_end = True
    return final, may_end
