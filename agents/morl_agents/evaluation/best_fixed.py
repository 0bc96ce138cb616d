"""The best single policy in hindsight, against which a learner's regret can be set."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from morl_agents.core.online import OnlineAgent
from morl_agents.core.scalarization import Scalarize
from morl_agents.evaluation.metrics import as_learned_by
from morl_envs._support.arrays import Floats, Ints
from morl_envs.counts.known_rewards import Rewards
from morl_envs.model.momdp import MOMDP
from morl_envs.model.preferences import check_preferences
from morl_envs.planning.solving import solve


class BestFixedPolicy(OnlineAgent):
    """Plays the optimum for the mean of all preferences to come. It is an oracle and no learner.

    Args:
        env: an environment whose observations are the model's state indices.
        model: the true model.
        preferences: (K, d), those of all the episodes.
        horizon: by default the model's.
        gamma: by default the model's.
        rewards: as for any `OnlineAgent`.
        scalarize: likewise.
        n_objectives: likewise.
        seed: likewise.

    Raises:
        ValueError: the environment does not have the model's states and actions.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        model: MOMDP,
        preferences: ArrayLike,
        *,
        horizon: int | None = None,
        gamma: float | None = None,
        rewards: Rewards | None = None,
        scalarize: Scalarize | None = None,
        n_objectives: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(
            env, horizon or model.horizon, model.gamma if gamma is None else gamma,
            rewards=rewards, scalarize=scalarize, n_objectives=n_objectives, seed=seed,
        )  # fmt: skip
        if not self.experience.states.fixed or self.experience.visits.shape != model.allowed.shape:
            raise ValueError(
                "env must have the model's states and actions, as TabularEnv(model) does"
            )
        mean = np.atleast_2d(check_preferences(preferences, model.n_objectives)).mean(axis=0)
        self._table = solve(as_learned_by(self, model), mean).policy

    def plan_episode(self, w: Floats) -> Ints:
        """The same policy, whatever the preference."""
        return self._table

    def exploit(self, w: Floats) -> Ints:
        """That policy again."""
        return self._table
