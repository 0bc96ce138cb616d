"""Optimistic Q-learning, the single-objective baseline: one table, whatever the preference."""

import math
from typing import Annotated

import numpy as np
from msgspec import Meta

from morl_agents.core.online import OnlineAgent
from morl_agents.core.scalarization import Scalarize
from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints
from morl_envs.counts.known_rewards import Rewards
from morl_envs.counts.transitions import UNSEEN, Transitions
from morl_envs.simulation.play import AnyEnv


class OptimisticQLearning(OnlineAgent):
    """Q-learning with a Hoeffding bonus and step size (H + 1) / (H + n), on the scalarised reward.

    `act` uses its table; `front` and `certificate` use its counts, as any agent's do.

    Args:
        env: any finite environment, or a vector of them.
        horizon: the most steps in an episode; by default the environment's horizon or time limit.
        gamma: the discount within it; by default the environment's own, or 1.
        bonus_scale: the bonus is this times the rewards' range over √n, which is far less than
            that of the theory.
        rewards: known rewards, as a table or a function; without them they are learned.
        scalarize: `function(reward, w) -> float` to value each step, instead of `w @ reward`.
        n_objectives: for vector rewards where the environment has no `reward_space`.
        seed: repeats a run exactly; it seeds the environment's first reset too.

    Raises:
        ValueError: the environment is not finite, or there is no horizon.
    """

    bonus_scale: Annotated[float, Meta(ge=0)]

    def __init__(
        self,
        env: AnyEnv,
        horizon: float | None = None,
        gamma: float | None = None,
        *,
        bonus_scale: float = 0.1,
        rewards: Rewards | None = None,
        scalarize: Scalarize | None = None,
        n_objectives: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(
            env, horizon, gamma,
            rewards=rewards, scalarize=scalarize, n_objectives=n_objectives, seed=seed,
        )  # fmt: skip
        self.bonus_scale = checks.number("bonus_scale", bonus_scale, 0)
        self._q = np.zeros((self.episode_length, 0, self.experience.n_actions))
        self._updates = np.zeros(self._q.shape, np.int64)

    def plan_episode(self, w: Floats) -> Ints:
        """Greedy on the table, untried actions first."""
        return self._greedy(untried=np.inf)

    def exploit(self, w: Floats) -> Ints:
        """Greedy on the table, untried actions last."""
        table = self._greedy(untried=-1e300)
        return table if self.horizon else table[0]

    def observe(self, transitions: Transitions, w: Floats | None) -> None:
        """Update the table, from the last step to the first."""
        super().observe(transitions, w)
        if w is None:
            return
        self._make_room()
        scalar, horizon = self.scalar_rewards(w), self.episode_length
        allowed = self.experience.allowed
        high = max(scalar.high, scalar.mean.max(), 0.0)
        width = self.bonus_scale * (high - min(scalar.low, scalar.mean.min()))
        for h, s, a, y, terminated, reward in reversed(list(zip(*transitions, strict=True))):
            future = 0.0
            if h + 1 < horizon and not terminated and y != UNSEEN:
                most = high * (horizon - h - 1)
                later = np.where(self._updates[h + 1, y] > 0, self._q[h + 1, y], most)
                future = min(later[allowed[y]].max(), most)
            self._updates[h, s, a] += 1
            n = self._updates[h, s, a]
            utility = (self.scalarize or np.dot)(reward, w)
            target = utility + self.gamma * future + width / math.sqrt(n)
            self._q[h, s, a] += (horizon + 1) / (horizon + n) * (target - self._q[h, s, a])

    def _greedy(self, untried: float) -> Ints:
        self._make_room()
        values = np.where(self._updates > 0, self._q, untried)
        table: Ints = np.where(self.experience.allowed, values, -np.inf).argmax(axis=2)
        return table

    def _make_room(self) -> None:
        if extra := self.experience.n_states - self._q.shape[1]:
            padding = ((0, 0), (0, extra), (0, 0))
            self._q, self._updates = np.pad(self._q, padding), np.pad(self._updates, padding)
