"""The bonuses and the recursion of Wu, Braverman and Yang, as printed."""

import math
from typing import NamedTuple

import numpy as np

from morl_agents.online import kernels
from morl_agents.online.scalarization import ScalarRewards
from morl_envs import checks
from morl_envs.arrays import Floats, Ints
from morl_envs.experience import Experience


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

    def bonuses(self, experience: Experience, horizon: int) -> tuple[Floats, Floats]:
        """MO-UCBVI's b and the explorer's c for each pair; infinite where it is untried."""
        n_states, steps = experience.n_states, horizon * self.planned_episodes
        iota = math.log(3 * horizon * experience.n_pairs * steps**1.5 / self.delta)
        with np.errstate(divide="ignore"):
            rarity = iota / (2 * experience.visits[: experience.n_pairs])
        b = 2 / math.sqrt(steps) + horizon * np.sqrt(
            min(experience.n_objectives, n_states) * rarity
        )
        return b, horizon**2 * n_states * rarity + 2 * b


def optimistic_policy(
    experience: Experience,
    rewards: ScalarRewards,
    bonus: Floats,
    scale: float,
    horizon: int,
    gamma: float,
    q: Floats = kernels.NO_Q,
) -> Ints:
    """Greedy on Q = min(H, r + b + PV) (Algorithm 2, UCB-Q-Value).

    The paper's rewards are in [0, 1]. A wider range widens the bonus and the cap in proportion.
    """
    paid = rewards.mean
    if rewards.samples is not None:
        paid = np.where(rewards.samples > 0, paid, rewards.high)
    low, high = min(rewards.low, paid.min(), 0.0), max(rewards.high, paid.max(), 1.0)
    with np.errstate(invalid="ignore"):
        paid = paid + np.where(np.isinf(bonus), np.inf, scale * (high - low) * bonus)[:, None]
    offsets, outcome, count = experience.counts
    none = np.zeros(experience.n_pairs)
    return kernels.induct(
        offsets, outcome, count.astype(np.float64), experience.visits,
        experience.allowed[: experience.n_states], paid, none, none, np.zeros(0, np.int64),
        np.full(horizon + 1, 1e300), horizon * high, gamma, np.zeros(0), q,
    )  # fmt: skip
