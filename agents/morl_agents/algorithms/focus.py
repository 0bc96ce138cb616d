"""The explorer's default rule, a heuristic: sample the pairs on which a decision still hangs.

For a preference, take the best policy of the empirical model and a *rival*: the best policy once
each pair's reward is raised by a random multiple of its standard error. If they visit a pair μ and
μ' times, the estimated difference of their values has the variance Σ (μ - μ')² σ² / N, where σ² is
that of one step's reward and next value. One more sample of a pair takes (μ - μ')² σ² / N² off it.
The explorer collects that, summed over preferences that it draws itself.
"""

from collections.abc import Callable

import numpy as np

from morl_agents.algorithms.backup import (
    NO_RESTART,
    backward_induction,
    greedy_policy,
    moments,
    only_allowed,
)
from morl_agents.core.scalarization import ScalarRewards
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.compiled import compiled
from morl_envs.counts.experience import Experience
from morl_envs.counts.transitions import Counts

_PREFERENCES = 16
# Below 1, a Dirichlet favours the edges of the simplex, where the worst losses tend to be.
_CONCENTRATION = 0.5
_STANDARD_ERRORS = 1.5


def stakes(
    experience: Experience,
    rewards_for: Callable[[Floats], ScalarRewards],
    horizon: int,
    gamma: float,
    rng: np.random.Generator,
) -> Floats:
    """(S, A): (μ - μ')² σ², summed over fresh preferences; all 0 where nothing has varied."""
    counts, visits = experience.counts, experience.visits
    total, tried, n = np.zeros(visits.shape), visits > 0, np.maximum(visits, 1)
    if not tried.any() or (len(counts.count) == tried.sum() and not experience.rewards_vary):
        return total
    known = experience.allowed & (tried | ~tried.any(axis=1, keepdims=True))
    start = experience.start_distribution.copy()

    def best(rewards: Floats) -> tuple[Floats, Floats]:
        """The values after the first step, and the discounted visits to each pair."""
        q = backward_induction(counts, rewards, horizon, gamma, np.inf, NO_RESTART)
        values = q[1].max(axis=1) if horizon > 1 else np.zeros(len(start))
        return values, _occupancy(counts, visits, greedy_policy(q, visits), start, gamma)

    for w in rng.dirichlet(np.full(experience.n_objectives, _CONCENTRATION), _PREFERENCES):
        scalar = rewards_for(w)
        rewards = only_allowed(scalar.unseen_as(scalar.mean.min()), known)
        values, occupancy = best(rewards)
        variance = gamma**2 * moments(counts, values, 0.0)[1].reshape(n.shape)
        variance += 0.0 if scalar.variance is None else scalar.variance.mean(axis=2)
        variance += variance[tried].mean() / n  # A few samples often show too little.
        raised = _STANDARD_ERRORS * np.sqrt(variance / n) * np.abs(rng.standard_normal(n.shape))
        _, rival = best(rewards + raised[..., None])
        parts = (occupancy - rival) ** 2 * variance
        # A loss goes with the standard deviation, so it is that which samples should reduce.
        total += parts / np.sqrt((parts / n).sum() + 1e-300)
    return total


def focused_bonus(at_stake: Floats, visits: Ints, novelty: Floats) -> Floats:
    """What a sample of each pair is worth, at most about 1. Novelty only breaks the ties."""
    worth = at_stake / np.maximum(visits, 1.0) ** 2
    if not worth.any():
        return novelty
    bonus: Floats = (worth / worth.max())[..., None] + 1e-3 * novelty
    return bonus


@compiled
def _occupancy(counts: Counts, visits: Ints, policy: Ints, start: Floats, gamma: float) -> Floats:
    """μ (S, A): the policy's expected discounted visits under P̂."""
    (n_states, n_actions), occupancy, mass = visits.shape, np.zeros(visits.shape), start
    for actions in policy:
        onward = np.zeros(n_states)
        for s, a in enumerate(actions):
            if mass[s] > 1e-12:
                occupancy[s, a] += mass[s]
                pair = s * n_actions + a
                for k in range(counts.offsets[pair], counts.offsets[pair + 1]):
                    if not counts.terminated[k]:
                        share = gamma * counts.count[k] / visits[s, a]
                        onward[counts.next_state[k]] += mass[s] * share
        mass = onward
    return occupancy
