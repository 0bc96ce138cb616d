"""The explorer's two heuristics: seek what is new, or what some decision still hangs on."""

from typing import Any

import numpy as np

from morl_agents.algorithms.backup import (
    NO_RESTART,
    backward_induction,
    greedy_policy,
    moments,
    only_allowed,
)
from morl_agents.core.episode import Episode
from morl_agents.core.online import OnlineAgent
from morl_envs._support.arrays import Floats, Ints, row_sums
from morl_envs._support.compiled import compiled
from morl_envs.counts.transitions import Counts

# More than any bonus of a tried pair, so that the nearest untried one comes first.
_UNTRIED = 4.0
# The focused rule gives every eighth episode to novelty alone, which finds what it has overlooked.
_NOVELTY_PERIOD = 8
# It reviews the stakes each time the steps have grown by this factor, and keeps part of the old.
_REVIEW_GROWTH, _STAKES_KEPT = 1.1, 0.75
_PREFERENCES = 16
# Below 1, a Dirichlet favours the edges of the simplex, where the worst losses tend to be.
_CONCENTRATION = 0.5
_STANDARD_ERRORS = 1.5


class NoveltyRule:
    """`bonus="practical"`: seek untried pairs, and then noisy ones, whatever they pay.

    Args:
        agent: whose experience it reads.
        worth: (S, A), a factor for each pair's bonus.
    """

    def __init__(self, agent: OnlineAgent, worth: Floats | None = None) -> None:
        self.agent, self._worth = agent, worth

    def review(self) -> None:
        """Called before each plan."""

    def bonus(self) -> Floats:
        """1/N + √(noise / N), (S, A, steps), for the noise of the successors and of the rewards."""
        experience = self.agent.experience
        counts, visits = experience.counts, np.maximum(experience.visits, 1.0)
        squares = row_sums(counts.offsets, counts.count.astype(np.float64) ** 2)
        impurity = np.maximum(1 - squares.reshape(visits.shape) / visits**2, 0)
        variance = (impurity * (experience.visits > 0) / visits)[..., None]
        samples = experience.tries[..., None]
        if self.agent.known_rewards is None:
            samples, span = experience.reward_count, np.diff(experience.reward_range, axis=0)[0]
            spread = experience.reward_spread @ (1 / np.where(span > 0, span, np.inf) ** 2)
            variance = variance + spread / len(span) / np.maximum(samples, 1.0) ** 2
        bonus = np.where(samples, 1 / np.maximum(samples, 1) + np.sqrt(variance), np.inf)
        return bonus if self._worth is None else bonus * self._worth[..., None]

    def q_values(self) -> Floats:
        """The most bonus that the remaining steps can collect, (H, S, A).

        Termination leads back to the start, or the pairs that end episodes would be shunned.
        """
        experience, horizon = self.agent.experience, self.agent.episode_length
        rewards = bonus = np.minimum(self.bonus(), _UNTRIED)
        if (leads_anywhere := experience.visits == 0).any():
            # All that lies beyond such a pair may be untried too; after the last step nothing does.
            beyond = _UNTRIED * np.arange(horizon, 0.0, -1)
            rewards = np.where(leads_anywhere[..., None], beyond, bonus)
            rewards[..., -1] = bonus[..., -1]
        rewards, restart = only_allowed(rewards, experience.allowed), experience.start_distribution
        return backward_induction(experience.counts, rewards, horizon, 1.0, restart.copy())

    @staticmethod
    def choose_action(episode: Episode) -> int:
        """Take an untried action on sight, and plan again once a pair's count has doubled."""
        experience, state = episode.agent.experience, episode.state
        # At the last step only a pair's reward matters, and not where it leads.
        is_last = episode.steps + 1 == episode.agent.episode_length
        counted = (experience.tries if is_last else experience.visits)[state].tolist()
        allowed = experience.allowed[state].tolist()
        fewest, least_tried = min(
            (n + episode.uses.get((state, action), 0), action)
            for action, n in enumerate(counted)
            if allowed[action]
        )
        if fewest == 0:
            return least_tried
        if episode.doubled:
            if not episode.can_afford_a_plan():
                return least_tried
            episode.plan_again()
        return episode.planned_action()


class FocusedRule(NoveltyRule):
    """`bonus="focused"`: after the untried pairs, sample those on which a decision still hangs.

    For a preference, take the best policy of the empirical model and a *rival*: the best policy
    once each pair's reward is raised by a random multiple of its standard error. If they visit a
    pair μ and μ' times, the estimated difference of their values has the variance
    Σ (μ - μ')² σ² / N, where σ² is that of one step's reward and next value. One more sample of a
    pair takes (μ - μ')² σ² / N² off it. The rule collects that, summed over preferences that it
    draws itself.

    Args:
        agent: whose experience it reads.
        memory: where it keeps the stakes between plans. The agent saves it.
    """

    def __init__(self, agent: OnlineAgent, memory: dict[str, Any]) -> None:
        super().__init__(agent)
        self._memory, self._is_due = memory, agent.episodes % _NOVELTY_PERIOD > 0

    def review(self) -> None:
        steps = self.agent.steps
        if self._is_due and steps > self._memory.get("next_review", 0):
            at_stake = stakes(self.agent) + _STAKES_KEPT * self._at_stake()
            self._memory.update(at_stake=at_stake, next_review=steps * _REVIEW_GROWTH)

    def bonus(self) -> Floats:
        """What a sample of each pair is worth, at most about 1. Novelty only breaks the ties."""
        novelty = super().bonus()
        worth = self._at_stake() / np.maximum(self.agent.experience.tries, 1.0) ** 2
        if not (self._is_due and worth.any()):
            return novelty
        bonus: Floats = (worth / worth.max())[..., None] + 1e-3 * novelty
        return bonus

    def _at_stake(self) -> Floats:
        """The stakes of the last review, with 0 for the states that have been met since."""
        at_stake = np.zeros(self.agent.experience.visits.shape)
        if (reviewed := self._memory.get("at_stake")) is not None:
            at_stake[: len(reviewed), : reviewed.shape[1]] = reviewed
        return at_stake


def stakes(agent: OnlineAgent) -> Floats:
    """(S, A): (μ - μ')² σ², summed over fresh preferences; all 0 where nothing has varied."""
    experience, horizon, gamma, rng = agent.experience, agent.episode_length, agent.gamma, agent.rng
    counts, visits, tries = experience.counts, experience.visits, experience.tries
    total, tried, n = np.zeros(visits.shape), tries > 0, np.maximum(tries, 1)
    if len(counts.count) == np.count_nonzero(visits) and not experience.rewards_vary:
        return total
    known = experience.allowed & (tried | ~tried.any(axis=1, keepdims=True))
    start = experience.start_distribution.copy()

    def best(rewards: Floats) -> tuple[Floats, Floats]:
        """The values after the first step, and the discounted visits to each pair."""
        q = backward_induction(counts, rewards, horizon, gamma, NO_RESTART)
        values = q[1].max(axis=1) if horizon > 1 else np.zeros(len(start))
        return values, _occupancy(counts, visits, greedy_policy(q, tries), start, gamma)

    for w in rng.dirichlet(np.full(experience.n_objectives, _CONCENTRATION), _PREFERENCES):
        scalar = agent.scalar_rewards(w)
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
