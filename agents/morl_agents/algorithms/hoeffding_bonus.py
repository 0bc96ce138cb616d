"""The bonuses and the recursion of Wu, Braverman and Yang, as printed."""

import math
from typing import NamedTuple

import numpy as np

from morl_agents.algorithms import backup as kernels
from morl_agents.core.scalarization import ScalarRewards
from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints
from morl_envs.counts.experience import Experience

Bonus = tuple[float, float, float]
"""The coefficients of 1, 1/sqrt(N) and 1/N."""


class Printed(NamedTuple):
    """The constants of a run of `planned_episodes`. S is the number of states met so far."""

    planned_episodes: int
    delta: float

    @classmethod
    def chosen(
        cls, bonus: str, default: str, planned_episodes: int | None, delta: float
    ) -> "Printed | None":
        if bonus not in (default, "paper"):
            raise ValueError(f"bonus must be {default!r} or 'paper', not {bonus!r}")
        delta = checks.number("delta", delta, 0, 1, strict=True)
        if bonus == default:
            return None
        if planned_episodes is None:
            raise ValueError(
                "bonus='paper' depends on the length of the run; give planned_episodes"
            )
        return cls(checks.whole_number("planned_episodes", planned_episodes), delta)

    def bonuses(self, experience: Experience, horizon: int) -> tuple[Bonus, Bonus]:
        """MO-UCBVI's b = 2/sqrt(T) + H sqrt(min(d, S) ι / 2N), and the explorer's H²Sι/2N + 2b."""
        n_states, steps = experience.n_states, horizon * self.planned_episodes
        iota = math.log(3 * horizon * experience.n_pairs * steps**1.5 / self.delta)
        constant = 2 / math.sqrt(steps)
        root = horizon * math.sqrt(min(experience.n_objectives, n_states) * iota / 2)
        return (constant, root, 0.0), (2 * constant, 2 * root, horizon**2 * n_states * iota / 2)


def optimistic_policy(
    experience: Experience,
    rewards: ScalarRewards,
    bonus: Bonus,
    scale: float,
    horizon: int,
    gamma: float,
    q: Floats = kernels.NO_Q,
) -> Ints:
    """Greedy on Q = min(H, r + b + PV) (Algorithm 2, UCB-Q-Value)."""
    paid = rewards.mean
    if rewards.samples is not None:
        paid = np.where(rewards.samples > 0, paid, rewards.high)
    scaled = (scale * bonus[0], scale * bonus[1], scale * bonus[2])
    return kernels.hoeffding(
        *experience.store, experience.visits, experience.allowed[: experience.n_states], paid,
        rewards.low, rewards.high, scaled, horizon, gamma, q,
    )  # fmt: skip
