"""Preference-free exploration (Wu, Braverman and Yang, Algorithms 3 and 4)."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, Self

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from morl_agents.algorithms import backup as kernels
from morl_agents.algorithms.hoeffding_bonus import Printed, optimistic_policy
from morl_agents.core import scalarization
from morl_agents.core.episode import Episode
from morl_agents.core.online import Callback, OnlineAgent, Preferences, callbacks_in
from morl_agents.core.scalarization import ScalarRewards
from morl_agents.core.stopping import Target
from morl_agents.policy import Policy
from morl_envs._support import checks
from morl_envs._support.archive import Arrays
from morl_envs._support.arrays import Floats, Ints, row_sums
from morl_envs._support.progress import progress_bar
from morl_envs.counts.experience import Experience
from morl_envs.counts.tallying import PAIR, unpack_indices
from morl_envs.model.preferences import check_preference

# More than any bonus of a tried pair, so that the nearest untried one comes first.
_UNTRIED = 4.0
# Each step earns this much planning, which keeps large models from planning at every step.
_WORK_PER_STEP = 200_000
_DEFAULT_BUDGET = 2_000_000


class _Exploration(Episode):
    """Takes an untried action on sight, and plans again once a pair's count has doubled."""

    agent: "PreferenceFreeExplorer"
    _follows_table = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._pending: Counter[int] = Counter()
        self._stale, self._planned_at, self._counted = False, 0, 0

    def _choose(self) -> int:
        if self.agent._printed is not None:
            return super()._choose()
        self._count_steps()
        experience, first = self._experience, self._state * self._experience.n_actions
        visits = experience.visits[first : first + experience.n_actions].tolist()
        fewest, action = min(
            (n + self._pending[first + action], action)
            for action, n in enumerate(visits)
            if not self._masked or experience.allowed[self._state, action]
        )
        if fewest == 0:
            return action
        if self._stale:
            work = (len(experience.counts.outcome) + experience.n_pairs) * self.agent.horizon
            if work > (self.steps - self._planned_at) * _WORK_PER_STEP:
                return action
            self._record()
            self._pending.clear()
            self._table = self.agent._episode_table(None)
            self._stale, self._planned_at = False, self.steps
        return super()._choose()

    def _count_steps(self) -> None:
        for packed in self._log[self._counted :]:
            pair = int(unpack_indices(packed)[PAIR])
            self._pending[pair] += 1
            self._stale |= self._pending[pair] >= self._experience.visits.item(pair)
        self._counted = self.steps


class PreferenceFreeExplorer(OnlineAgent):
    """Explores with no preference, and then answers any, or any new rewards, with no further step.

    Args:
        bonus: "practical", a heuristic that seeks untried and then noisy pairs; or "paper",
            Algorithm 3 as printed, which needs `planned_episodes` and `delta`.
        bonus_scale: multiplies the printed bonuses.
        options: those of every online agent: `rewards`, `scalarize`, `n_objectives`, `seed`.
    """

    _episode_class = _Exploration
    uses_preferences = False

    def __init__(
        self,
        env: gym.Env[Any, Any],
        horizon: int | None = None,
        gamma: float | None = None,
        *,
        bonus: str = "practical",
        bonus_scale: float = 1.0,
        planned_episodes: int | None = None,
        delta: float = 0.05,
        **options: Any,
    ) -> None:
        super().__init__(env, horizon, gamma, **options)
        self._printed = Printed.chosen(bonus, "practical", planned_episodes, delta)
        self.bonus_scale = checks.number("bonus_scale", bonus_scale, 0)
        self._log: list[Floats] = []
        """For Algorithm 4: rows of (episode, step, pair, outcome, *reward)."""
        self._need: Floats | None = None

    def learn(
        self,
        episodes: int | None = None,
        *,
        steps: int | None = None,
        epsilon: float | None = None,
        delta: float = 0.05,
        deterministic: bool | Collection[str] | None = None,
        reward_bounds: ArrayLike | None = None,
        return_bounds: ArrayLike | None = None,
        preferences: Preferences | None = None,
        callback: Callback | Iterable[Callback] | None = None,
        progress: bool = False,
    ) -> Self:
        """Explore for a budget, or until `certificate(delta).gap` is at most `epsilon`.

        With `epsilon` and no budget it stops after 2,000,000 steps. The assumptions are as for
        `assume`. `preferences` go to the environment and do not steer the agent.
        """
        self.assume(
            deterministic=deterministic, reward_bounds=reward_bounds, return_bounds=return_bounds
        )
        if epsilon is None:
            return super().learn(
                episodes, steps=steps, preferences=preferences, callback=callback, progress=progress
            )
        target = Target(self, epsilon, delta)
        budget = self._budget(
            episodes, _DEFAULT_BUDGET if episodes is None and steps is None else steps
        )
        with progress_bar(progress, "Exploring") as report:
            if self.steps and target.check(report):
                return self
            before = self.steps
            due = max(before * target.growth, 100)
            try:
                for _, taken in self._play(
                    *budget, self._stream(preferences), callbacks_in(callback)
                ):
                    if before + taken >= due:
                        if target.check(report):
                            return self
                        due = (before + taken) * min(target.growth, 2.0)
                        self._attend_to(target.blame())
            finally:
                self._need = None
            target.check(report)
        target.warn_if_short()
        return self

    def exploration_q(self) -> Floats:
        """The Q (H, S, A) of the bonuses, on which the next episode would act."""
        q = np.full((self.horizon, self.experience.n_states, self.experience.n_actions), -np.inf)
        self._episode_table(None, q)
        return q

    def mixture_policy(self, w: ArrayLike, *, episode: int | None = None) -> Policy:
        """Algorithm 4: the optimistic policy on the data before a uniformly drawn episode.

        The paper's guarantee is for the mixture, not for one draw. `episode`, from 0, fixes it.
        """
        if self._printed is None or self.scalarization is not None or not self._log:
            raise ValueError("Algorithm 4 needs linear preferences and a run with bonus='paper'")
        weights, ours = check_preference(w, len(self.objectives)), self.experience
        if episode is None:
            episode = int(self._rng.integers(max(self.episodes, 1)))
        rows = np.concatenate(self._log)
        rows = rows[rows[:, 0] < checks.whole_number("episode", episode, 0, self.episodes)]
        earlier = Experience(ours.states, ours.actions, ours.n_objectives, ours.reward_steps)
        earlier.allowed[: ours.n_states] = ours.allowed[: ours.n_states]
        earlier.add(rows[:, 1:].copy())
        rewards = self._scalar_rewards(weights)
        if self.known_rewards is None:
            rewards = scalarization.linear(earlier, None, self.assumptions.reward_bounds, weights)
        bonus, _ = self._printed.bonuses(earlier, self.horizon)
        return Policy(
            optimistic_policy(earlier, rewards, bonus, self.bonus_scale, self.horizon, self.gamma),
            ours,
        )

    def _episode_table(self, w: Floats | None, q: Floats = kernels.NO_Q) -> Ints:
        experience, n_pairs = self.experience, self.experience.n_pairs
        if self._printed is not None:
            _, bonus = self._printed.bonuses(experience, self.horizon)
            nothing = ScalarRewards(np.zeros((n_pairs, 1)), None, None, 0.0, 1.0)
            return optimistic_policy(
                experience, nothing, bonus, self.bonus_scale, self.horizon, self.gamma, q
            )
        offsets, outcome, count = experience.counts
        weight, starts = count.astype(np.float64), experience.starts[: experience.n_states]
        untried = (experience.visits[:n_pairs] == 0).astype(np.float64)
        ceiling = _UNTRIED * np.arange(self.horizon, -1.0, -1)
        # Termination leads back to the start, or the pairs that end episodes would be shunned.
        return kernels.induct(
            offsets, outcome, weight, experience.visits, experience.allowed[: experience.n_states],
            self._bonus(weight), np.zeros(n_pairs), untried, np.zeros(0, np.int64),
            ceiling, math.inf, 1.0, starts / max(starts.sum(), 1), q,
        )  # fmt: skip

    def _bonus(self, counts: Floats) -> Floats:
        """1/N + sqrt(noise / N), (pairs, steps), for the noise of successors and of rewards."""
        experience, n_pairs = self.experience, self.experience.n_pairs
        visits = np.maximum(experience.visits[:n_pairs], 1.0)
        impurity = 1 - row_sums(experience.counts.offsets[: n_pairs + 1], counts**2) / visits**2
        variance, samples = (
            (np.maximum(impurity, 0) / visits)[:, None],
            experience.visits[:n_pairs, None],
        )
        if self.known_rewards is None:
            samples, span = (
                experience.reward_count[:n_pairs],
                np.diff(experience.reward_range, axis=0)[0],
            )
            spread = experience.reward_spread[:n_pairs] @ (
                1 / np.where(span > 0, span, np.inf) ** 2
            )
            variance = variance + spread / len(span) / np.maximum(samples, 1.0) ** 2
        bonus = 1 / np.maximum(samples, 1) + np.sqrt(variance)
        if self._need is not None:
            need = self._need[:n_pairs]
            bonus[: len(need)] *= need[:, None] / np.sqrt(visits[: len(need), None])
        return np.where(samples > 0, bonus, _UNTRIED)

    def _attend_to(self, blame: Floats | None) -> None:
        """Weigh each pair's bonus so that it is about what one more sample takes off the gap."""
        self._need = None
        if blame is not None:
            need = blame[:-1] * np.sqrt(self.experience.visits[: len(blame) - 1])
            self._need = (need + 0.1 * need.mean()) / (1.1 * need.max() + 1e-300) + 1e-9

    def observe(self, transitions: Floats, w: Floats | None) -> None:
        super().observe(transitions, w)
        if self._printed is not None:
            self._log.append(np.insert(transitions, 0, self.episodes, axis=1))

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"printed": self._printed, "bonus_scale": self.bonus_scale}

    def _arrays(self) -> Arrays:
        return super()._arrays() | ({"log": np.concatenate(self._log)} if self._log else {})

    def _restore(self, settings: dict[str, Any], arrays: Arrays) -> None:
        super()._restore(settings, arrays)
        self._printed = settings["printed"] and Printed(*settings["printed"])
        self.bonus_scale, self._need = settings["bonus_scale"], None
        self._log = [arrays["log"]] if "log" in arrays else []
        if any(rows.shape[1:] != (4 + len(self.objectives),) for rows in self._log):
            raise ValueError("the transition log has the wrong shape")
        ends = self.experience.n_pairs, 2 * self.experience.n_states
        if any(
            not ((rows[:, 1:4] >= 0).all() and (rows[:, 2:4] < ends).all()) for rows in self._log
        ):
            raise ValueError("the transition log names states that do not exist")
