"""MO-UCBVI (Wu, Braverman and Yang, Algorithm 2): serve each preference as it comes."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from morl_agents.algorithms import backup as kernels
from morl_agents.algorithms.hoeffding_bonus import Printed, optimistic_policy
from morl_agents.core.online import OnlineAgent
from morl_envs._support import checks
from morl_envs._support.archive import Arrays
from morl_envs._support.arrays import Floats, Ints
from morl_envs.model.preferences import check_preference


class MOUCBVI(OnlineAgent):
    """Plays each episode greedily on optimistic values for that episode's preference.

    Args:
        bonus: "variance", a variance-aware heuristic, or "paper", the printed bonus, which carries
            the regret bound and needs `planned_episodes` and `delta`.
        bonus_scale: multiplies the bonus.
        options: those of every online agent: `rewards`, `scalarize`, `n_objectives`, `seed`.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        horizon: int | None = None,
        gamma: float | None = None,
        *,
        bonus: str = "variance",
        bonus_scale: float = 1.0,
        planned_episodes: int | None = None,
        delta: float = 0.05,
        **options: Any,
    ) -> None:
        super().__init__(env, horizon, gamma, **options)
        self._printed = Printed.chosen(bonus, "variance", planned_episodes, delta)
        self.bonus_scale = checks.number("bonus_scale", bonus_scale, 0)

    def optimistic_q(self, w: ArrayLike) -> Floats:
        """The optimistic Q (H, S, A) that an episode with preference `w` would act on."""
        q = np.full((self.horizon, self.experience.n_states, self.experience.n_actions), -np.inf)
        self._episode_table(check_preference(w, len(self.objectives)), q)
        return q

    def _episode_table(self, w: Floats | None, q: Floats = kernels.NO_Q) -> Ints:
        assert w is not None
        experience, rewards = self.experience, self._scalar_rewards(w)
        if self._printed is not None:
            printed, _ = self._printed.bonuses(experience, self.horizon)
            return optimistic_policy(
                experience, rewards, printed, self.bonus_scale, self.horizon, self.gamma, q
            )
        scale, paid = self.bonus_scale / 2, rewards.mean
        if rewards.samples is not None and rewards.variance is not None:
            paid = kernels.optimistic_pay(
                paid, rewards.samples, rewards.variance, rewards.high, scale
            )
        return kernels.variance_aware(
            *experience.store, experience.visits, experience.allowed[: experience.n_states],
            paid, rewards.high, scale, self.horizon, self.gamma, q,
        )  # fmt: skip

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"printed": self._printed, "bonus_scale": self.bonus_scale}

    def _restore(self, settings: dict[str, Any], arrays: Arrays) -> None:
        super()._restore(settings, arrays)
        self._printed = settings["printed"] and Printed(*settings["printed"])
        self.bonus_scale = settings["bonus_scale"]
