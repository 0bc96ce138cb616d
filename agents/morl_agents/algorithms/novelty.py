"""The explorer's practical rule, a heuristic: seek untried pairs, and then noisy ones."""

from collections import Counter
from typing import Any

import numpy as np

from morl_agents.algorithms.backup import backward_induction, only_allowed
from morl_agents.core.episode import Episode
from morl_envs._support.arrays import Floats, row_sums
from morl_envs.counts.experience import Experience

# More than any bonus of a tried pair, so that the nearest untried one comes first.
_UNTRIED = 4.0
# Each step earns this much planning, which keeps large models from planning at every step.
_WORK_PER_STEP = 200_000


def novelty_bonus(experience: Experience, learns_rewards: bool) -> Floats:
    """1/N + √(noise / N), (S, A, steps), for the noise of the successors and of the rewards."""
    counts, visits = experience.counts, np.maximum(experience.visits, 1.0)
    squares = row_sums(counts.offsets, counts.count.astype(np.float64) ** 2).reshape(visits.shape)
    impurity = np.maximum(1 - squares / visits**2, 0)
    variance, samples = (impurity / visits)[..., None], experience.visits[..., None]
    if learns_rewards:
        samples, span = experience.reward_count, np.diff(experience.reward_range, axis=0)[0]
        spread = experience.reward_spread @ (1 / np.where(span > 0, span, np.inf) ** 2)
        variance = variance + spread / len(span) / np.maximum(samples, 1.0) ** 2
    return np.where(samples, 1 / np.maximum(samples, 1) + np.sqrt(variance), np.inf)


def novelty_q_values(experience: Experience, bonus: Floats, horizon: int) -> Floats:
    """The most bonus that the remaining steps can collect, (H, S, A).

    Termination leads back to the start, or the pairs that end episodes would be shunned.
    """
    rewards = np.minimum(bonus, _UNTRIED)
    if (untried := experience.visits == 0).any():  # All that lies beyond them may be untried too.
        rewards = np.where(untried[..., None], _UNTRIED * np.arange(horizon, 0.0, -1), rewards)
    rewards, restart = only_allowed(rewards, experience.allowed), experience.start_distribution
    return backward_induction(experience.counts, rewards, horizon, 1.0, np.inf, restart.copy())


class ExploringEpisode(Episode):
    """Takes an untried action on sight, and plans again once a pair's count has doubled."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._pending: Counter[tuple[int, int]] = Counter()
        """The visits that the experience does not hold yet."""
        self._outdated = False

    def _choose(self) -> int:
        experience, state = self._experience, self._state
        fewest, least_tried = min(
            (n + self._pending[state, action], action)
            for action, n in enumerate(experience.visits[state].tolist())
            if not self._masked or experience.allowed[state, action]
        )
        if fewest == 0:
            return least_tried
        if self._outdated:
            work = (len(experience.counts.count) + experience.visits.size) * self.agent.horizon
            if work > self._pending.total() * _WORK_PER_STEP:
                return least_tried
            self.hand_over()
            self._pending.clear()
            self._plan()
            self._outdated = False
        return super()._choose()

    def _add_step(self, action: int, *outcome: Any) -> None:
        pair = self._state, action
        super()._add_step(action, *outcome)
        self._pending[pair] += 1
        self._outdated |= self._pending[pair] >= self._experience.visits.item(pair)
