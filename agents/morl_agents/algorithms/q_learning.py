"""The single-objective baselines, which play one policy whatever the preference."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from morl_agents.core.online import OnlineAgent
from morl_agents.policy import Policy
from morl_envs._support import checks
from morl_envs._support.archive import Arrays
from morl_envs._support.arrays import Floats, Ints
from morl_envs.counts.tallying import REWARD
from morl_envs.model.momdp import MOMDP
from morl_envs.model.preferences import check_preferences
from morl_envs.planning.solving import solve


class OptimisticQLearning(OnlineAgent):
    """Q-learning with a Hoeffding bonus and step size (H + 1) / (H + n), on the scalarised reward.

    It keeps one table for all preferences. `bonus_scale` times the rewards' range over sqrt(n)
    replaces the far larger bonus of its theory. `front` and `certificate` use its counts as any
    agent's; `act` uses the table.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        horizon: int | None = None,
        gamma: float | None = None,
        *,
        bonus_scale: float = 0.1,
        **options: Any,
    ) -> None:
        super().__init__(env, horizon, gamma, **options)
        self.bonus_scale = checks.number("bonus_scale", bonus_scale, 0)
        self._q = np.zeros((self.horizon, 0, self.experience.n_actions))
        self._updates = np.zeros(self._q.shape, np.int64)

    def _episode_table(self, w: Floats | None) -> Ints:
        return self._greedy(untried=np.inf)

    def _plan(self, weights: Floats) -> Policy:
        return Policy(self._greedy(untried=-1e300), self.experience)

    def _greedy(self, untried: float) -> Ints:
        self._make_room()
        values = np.where(self._updates > 0, self._q, untried)
        table: Ints = np.where(self.experience.allowed[: values.shape[1]], values, -np.inf).argmax(
            axis=2
        )
        return table

    def observe(self, transitions: Floats, w: Floats | None) -> None:
        super().observe(transitions, w)
        if w is None:
            return
        self._make_room()
        scalar, horizon, allowed = self._scalar_rewards(w), self.horizon, self.experience.allowed
        high = max(scalar.high, scalar.mean.max(), 0.0)
        span = high - min(scalar.low, scalar.mean.min())
        function = np.dot if self.scalarization is None else self.scalarization.function
        assert function is not None
        for row in transitions[::-1]:
            (step, pair, outcome), reward = map(int, row[:REWARD]), row[REWARD:]
            future = 0.0
            if step + 1 < horizon and outcome % 2 == 0:
                place, ceiling = (step + 1, outcome // 2), high * (horizon - step - 1)
                known = np.where(self._updates[place] > 0, self._q[place], ceiling)
                future = min(known[allowed[place[1]]].max(), ceiling)
            cell = (step, *divmod(pair, self.experience.n_actions))
            self._updates[cell] += 1
            n = self._updates[cell]
            target = (
                function(reward, w) + self.gamma * future + self.bonus_scale * span / math.sqrt(n)
            )
            self._q[cell] += (horizon + 1) / (horizon + n) * (target - self._q[cell])

    def _make_room(self) -> None:
        if extra := self.experience.n_states - self._q.shape[1]:
            padding = ((0, 0), (0, extra), (0, 0))
            self._q, self._updates = np.pad(self._q, padding), np.pad(self._updates, padding)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"bonus_scale": self.bonus_scale}

    def _arrays(self) -> Arrays:
        return super()._arrays() | {"q": self._q, "updates": self._updates}

    def _restore(self, settings: dict[str, Any], arrays: Arrays) -> None:
        super()._restore(settings, arrays)
        self.bonus_scale, self._q, self._updates = (
            settings["bonus_scale"],
            arrays["q"],
            arrays["updates"],
        )


class BestFixedPolicy(OnlineAgent):
    """The best single policy in hindsight. It is an oracle and no learner.

    It is given the true `model` and all the `preferences` (K, d) to come, and plays the optimum for
    their mean. The environment's observations must be the model's state indices.
    """

    def __init__(
        self, env: gym.Env[Any, Any], model: MOMDP, preferences: ArrayLike, **options: Any
    ) -> None:
        horizon, gamma = options.pop("horizon", model.horizon), options.pop("gamma", model.gamma)
        super().__init__(env, horizon, gamma, **options)
        if not self.experience.states.fixed or self.experience.n_pairs != model.playable.size:
            raise ValueError(
                "env must have the model's states and actions, as TabularEnv(model) does"
            )
        mean = np.atleast_2d(check_preferences(preferences, model.n_objectives)).mean(axis=0)
        self._table = solve(model.replace(horizon=self.horizon, gamma=self.gamma), mean).policy

    def _episode_table(self, w: Floats | None) -> Ints:
        return self._table

    def _plan(self, weights: Floats) -> Policy:
        return Policy(self._table, self.experience)

    def _arrays(self) -> Arrays:
        return super()._arrays() | {"table": self._table}

    def _restore(self, settings: dict[str, Any], arrays: Arrays) -> None:
        super()._restore(settings, arrays)
        self._table = arrays["table"]
