"""Preference-free exploration (Wu, Braverman and Yang, Algorithms 3 and 4).

Algorithm 3 is MO-UCBVI with no reward and a larger bonus:

    for k = 1..K:                                   line 2    `OnlineAgent.learn`
        N, P̂ = the counts so far                    line 3    `experience`
        c = H² S ι / 2N + 2b                        line 4    `exploration_q`
        Q̄ = UCB-Q-Value(P̂, 0, c)                    line 5
        for h = 1..H: take argmax_a Q̄_h(x_h, a)     line 8    `plan_episode`, `choose_action`
        add the episode to the history              line 11   `observe`

Algorithm 4, `mixture_policy`, then answers a preference. That is `bonus="paper"`. The default swaps
lines 4 and 5 for a heuristic in `exploration_rules.py`, and answers by solving the empirical model.
"""

from collections.abc import Collection
from typing import Annotated, Any, Self

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike

from morl_agents.algorithms.backup import greedy_policy
from morl_agents.algorithms.exploration_rules import FocusedRule, NoveltyRule
from morl_agents.algorithms.ucbvi import PrintedBonus, checked_episodes, ucb_q_value
from morl_agents.core import scalarization
from morl_agents.core.episode import Episode
from morl_agents.core.online import OnlineAgent, Preferences
from morl_agents.core.scalarization import Scalarize
from morl_agents.core.stopping import GapWatch
from morl_agents.core.training import Callback, Callbacks, callbacks_in
from morl_agents.policy import TablePolicy
from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.progress import progress_bar
from morl_envs.counts.experience import Experience
from morl_envs.counts.known_rewards import Rewards
from morl_envs.counts.transitions import Transitions
from morl_envs.model.preferences import check_preference
from morl_envs.simulation.play import AnyEnv

_DEFAULT_STEPS = 2_000_000


class PreferenceFreeExplorer(OnlineAgent):
    """Explores with no preference, and then answers any, or any new rewards, with no further step.

    Args:
        env: any finite environment, or a vector of them.
        horizon: the most steps in an episode; by default the environment's horizon or time limit.
        gamma: the discount within it; by default the environment's own, or 1.
        bonus: "focused", a heuristic that seeks untried pairs and then those on which some
            preference's decision hangs; "practical", one that seeks untried and then noisy pairs
            whatever they pay, for those who will bring new rewards; or "paper", Algorithm 3 as
            printed.
        bonus_scale: multiplies the printed bonuses.
        planned_episodes: the K of the printed bonuses, which need it.
        delta: the δ of the printed bonuses.
        rewards: known rewards, as a table or a function; without them they are learned.
        scalarize: `function(reward, w) -> float` to value each step, instead of `w @ reward`.
        n_objectives: for vector rewards where the environment has no `reward_space`.
        seed: repeats a run exactly; it seeds the environment's first reset too.

    Raises:
        ValueError: the environment is not finite, there is no horizon, or a setting is wrong.
    """

    bonus_scale: Annotated[float, Meta(ge=0)]
    planned_episodes: Any
    delta: Annotated[float, Meta(gt=0, lt=1)]
    uses_preferences = False
    transient = ("_watch",)
    _watch: GapWatch | None = None

    def __init__(
        self,
        env: AnyEnv,
        horizon: float | None = None,
        gamma: float | None = None,
        *,
        bonus: str = "focused",
        bonus_scale: float = 1.0,
        planned_episodes: int | None = None,
        delta: float = 0.05,
        rewards: Rewards | None = None,
        scalarize: Scalarize | None = None,
        n_objectives: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(
            env, horizon, gamma,
            rewards=rewards, scalarize=scalarize, n_objectives=n_objectives, seed=seed,
        )  # fmt: skip
        if bonus not in ("focused", "practical", "paper"):
            raise ValueError(f"bonus must be 'focused', 'practical' or 'paper', not {bonus!r}")
        self.bonus, self.bonus_scale = bonus, checks.number("bonus_scale", bonus_scale, 0)
        self.planned_episodes = checked_episodes(bonus, planned_episodes)
        self.delta = checks.number("delta", delta, 0, 1, strict=True)
        self._history: list[Floats] = []
        """For Algorithm 4: rows of the episode's number and then the fields of `Transitions`."""
        self._rule_memory: dict[str, Any] = {}

    @property
    def plans_again(self) -> bool:
        is_overridden = type(self).choose_action is not PreferenceFreeExplorer.choose_action
        return self.bonus != "paper" or is_overridden

    def plan_episode(self, w: Floats | None) -> Ints:
        """Greedy on the values of the bonuses (line 8)."""
        if self.bonus != "paper":
            self._rule().review()
        return greedy_policy(self.exploration_q(), self.experience.tries)

    def choose_action(self, episode: Episode) -> int:
        """The plan's action. The heuristics also react to what the episode has shown so far."""
        if self.bonus == "paper":
            return episode.planned_action()
        return NoveltyRule.choose_action(episode)

    def exploration_q(self) -> Floats:
        """The values of the bonuses, on which the next episode would act (lines 3 to 5).

        Returns:
            Q (H, S, A), with -inf for an action that is not allowed.
        """
        if self.bonus != "paper":
            return self._rule().q_values()
        history, horizon, printed = self.experience, self.episode_length, self._printed()
        width = printed.scale * horizon**2 * history.n_states * printed.iota(history, horizon) / 2
        b = printed.hoeffding_bonus(history, horizon)
        c = width / np.maximum(history.visits, 1) + 2 * b  # line 4, as in Theorem 5
        r = np.zeros((*c.shape, 1))
        cap = float(horizon)
        return ucb_q_value(history.counts, history.allowed, r, c, horizon, self.gamma, cap)

    def observe(self, transitions: Transitions, w: Floats | None) -> None:
        """Update the history (line 11). Algorithm 4 needs it episode by episode."""
        super().observe(transitions, w)
        if self.bonus == "paper":
            episode = np.full(len(transitions.step), self.episodes)
            self._history.append(np.column_stack([episode, *transitions]))

    def mixture_policy(self, w: ArrayLike, *, episode: int | None = None) -> TablePolicy:
        """Algorithm 4. Its k is drawn first (line 7), so that only one policy is planned.

        The paper's guarantee is for the mixture, not for one draw.

        Args:
            w: the preference.
            episode: fixes k, counted from 0.

        Returns:
            The optimistic policy on the data before episode k.

        Raises:
            ValueError: the agent has not learned with `bonus="paper"`, or has `scalarize`.
        """
        if self.scalarize is not None or not self._history:
            raise ValueError("Algorithm 4 needs linear preferences and a run with bonus='paper'")
        weights = check_preference(w, len(self.objectives))
        if episode is None:
            episode = int(self.rng.integers(max(self.episodes, 1)))  # line 7
        history = self._before(checks.whole_number("episode", episode, 0, self.episodes))  # line 2
        rewards = self.scalar_rewards(weights)
        if self.known_rewards is None:
            rewards = scalarization.linear(history, None, self.assumptions.reward_bounds, weights)
        q = self._printed().q_values(history, rewards, self.episode_length, self.gamma)  # 3 and 4
        return TablePolicy(greedy_policy(q, history.tries), self.experience, self.task)  # line 5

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
        callback: Callbacks = None,
        progress: bool = False,
    ) -> Self:
        """Explore for a budget, or until a gap is certified. An error keeps all that was seen.

        Args:
            episodes: a budget.
            steps: another budget; 2,000,000 if only `epsilon` is given.
            epsilon: stop once `certificate(delta).gap` is at most this.
            delta: of that certificate.
            deterministic: as for `assume`.
            reward_bounds: as for `assume`.
            return_bounds: as for `assume`.
            preferences: go to the environment, and do not steer the agent.
            callback: one or several, each called with every finished `Episode`; False stops.
            progress: show a bar.

        Returns:
            The agent. If the budget ran out before `epsilon`, a `BudgetWarning` says so.

        Raises:
            UnboundedError: `epsilon` needs a bound that has not been given.
            ValueError: there is no budget or no environment.
        """
        self.assume(
            deterministic=deterministic, reward_bounds=reward_bounds, return_bounds=return_bounds
        )
        if epsilon is None:
            return super().learn(
                episodes, steps=steps, preferences=preferences, callback=callback, progress=progress
            )
        steps = _DEFAULT_STEPS if episodes is None and steps is None else steps
        with progress_bar(progress, "Exploring") as report:
            self._watch = watch = GapWatch(self, epsilon, delta, report)
            try:
                if not watch.reached:
                    callbacks: list[Callback] = [*callbacks_in(callback), watch]
                    super().learn(
                        episodes, steps=steps, preferences=preferences, callback=callbacks
                    )
            finally:
                self._watch = None
            watch.finish()
        return self

    def _printed(self) -> PrintedBonus:
        return PrintedBonus(self.planned_episodes, self.delta, self.bonus_scale)

    def _rule(self) -> NoveltyRule:
        if self._watch is not None:  # The aim is a certificate, so seek what narrows its gap.
            return NoveltyRule(self, self._watch.worth_of_a_sample())
        if self.bonus == "focused":
            return FocusedRule(self, self._rule_memory)
        return NoveltyRule(self)

    def _before(self, episode: int) -> Experience:
        """The counts as they stood when an episode began."""
        now, rows = self.experience, np.concatenate(self._history)
        rows = rows[rows[:, 0] < episode]
        earlier = Experience(now.states, now.actions, now.n_objectives, now.reward_steps)
        earlier.set_allowed(slice(now.n_states), now.allowed)
        step, state, action, next_state, terminated = rows[:, 1:6].T
        earlier.add(Transitions.of(step, state, action, next_state, terminated, rows[:, 6:]))
        return earlier
