"""The bonuses of Wu, Braverman and Yang, as printed in their Theorems 4 and 5."""

import math
from typing import NamedTuple

import numpy as np

from morl_agents.algorithms.backup import optimistic_backup
from morl_agents.core.scalarization import ScalarRewards
from morl_envs._support import checks
from morl_envs._support.arrays import Floats
from morl_envs.counts.experience import Experience


class HoeffdingBonus(NamedTuple):
    """For K planned episodes, so T = HK steps. S is the number of states met so far.

    Both bonuses are (S, A), and infinite where N = 0, so that Q is at its cap there.
    """

    horizon: int
    planned_episodes: int
    delta: float
    scale: float

    def for_regret(self, experience: Experience) -> Floats:
        """b = 2/√T + H √(min(d, S) ι / 2N), of Algorithms 2 and 4."""
        dimension = min(experience.n_objectives, experience.n_states)
        width = self.horizon * math.sqrt(dimension * self._iota(experience) / 2)
        with np.errstate(divide="ignore"):
            b: Floats = 2 / math.sqrt(self._steps) + width / np.sqrt(experience.visits)
        return self.scale * b if self.scale else np.where(experience.visits, 0.0, np.inf)

    def for_exploration(self, experience: Experience) -> Floats:
        """c = H² S ι / 2N + 2b, of Algorithm 3."""
        width = self.horizon**2 * experience.n_states * self._iota(experience) / 2
        first = self.scale * width / np.maximum(experience.visits, 1)
        return first + 2 * self.for_regret(experience)

    @property
    def _steps(self) -> int:
        return self.horizon * self.planned_episodes

    def _iota(self, experience: Experience) -> float:
        """ι = log(3 H S A T^1.5 / δ)."""
        pairs = max(experience.n_states, 1) * experience.n_actions
        return math.log(3 * self.horizon * pairs * self._steps**1.5 / self.delta)


def ucb_q_values(
    experience: Experience, rewards: ScalarRewards, bonus: Floats, horizon: int, gamma: float
) -> Floats:
    """Q = min(H, w·r + b + P̂V). Rewards outside [0, 1] widen b and the cap in proportion."""
    low, high = min(rewards.low, 0.0), max(rewards.high, 1.0)
    optimistic = rewards.unseen_as(rewards.high)
    if rewards.samples is None:  # Known rewards may lie outside what has been seen.
        low = min(low, optimistic.item(optimistic.argmin()))
        high = max(high, optimistic.item(optimistic.argmax()))
    widened = (high - low) * bonus
    return optimistic_backup(experience, optimistic, widened, horizon, gamma, horizon * high)


def checked_episodes(bonus: object, planned_episodes: int | None) -> int | None:
    """The K that `bonus="paper"` needs."""
    if planned_episodes is None and bonus == "paper":
        raise ValueError("bonus='paper' depends on the length of the run; give planned_episodes")
    return checks.whole_number("planned_episodes", planned_episodes) if bonus == "paper" else None
