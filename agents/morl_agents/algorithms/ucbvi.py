"""MO-UCBVI (Wu, Braverman and Yang, Algorithm 2): serve each preference as it comes.

    for k = 1..K:                                   line 2    `OnlineAgent.learn`
        N, P̂ = the counts so far                    line 3    `experience`
        b = the bonus                               line 4    `hoeffding_bonus`
        receive a preference w                      line 5
        Q = UCB-Q-Value(P̂, w, b)                    line 6    `ucb_q_value`
        for h = 1..H: take argmax_a Q_h(x_h, a)     line 9    `plan_episode`, `choose_action`
        add the episode to the history              line 12   `OnlineAgent.observe`

That is `bonus="paper"`. The default swaps lines 4 and 6 for a heuristic in `bonuses.py`.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike

from morl_agents.algorithms.backup import greedy_policy, moments
from morl_agents.algorithms.bonuses import Bonus, BonusFunction, OwnBonus, VarianceBonus
from morl_agents.core.episode import Episode
from morl_agents.core.online import OnlineAgent
from morl_agents.core.scalarization import Scalarize, ScalarRewards
from morl_envs._support import checks
from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.compiled import compiled
from morl_envs.counts.experience import Experience
from morl_envs.counts.known_rewards import Rewards
from morl_envs.counts.transitions import Counts
from morl_envs.model.preferences import check_preference
from morl_envs.simulation.play import AnyEnv


class MOUCBVI(OnlineAgent):
    """Plays each episode greedily on optimistic values for that episode's preference.

    Args:
        env: any finite environment, or a vector of them.
        horizon: the most steps in an episode; by default the environment's horizon or time limit.
        gamma: the discount within it; by default the environment's own, or 1.
        bonus: "variance", a heuristic that also plans again within an episode; "paper", the
            printed algorithm, which carries the regret bound; or a function
            `(visits, variance, steps_left)`, whose result is added to r + γ P̂V. `visits` (at least
            1) and the `variance` of V under P̂ are (S, A), and `steps_left` falls from H to 1.
        bonus_scale: multiplies the bonus.
        planned_episodes: the K of the printed bonus, which needs it.
        delta: the δ of the printed bonus.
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

    def __init__(
        self,
        env: AnyEnv,
        horizon: float | None = None,
        gamma: float | None = None,
        *,
        bonus: str | BonusFunction = "variance",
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
        if not callable(bonus) and bonus not in ("variance", "paper"):
            raise ValueError(f"bonus must be 'variance' or 'paper', or a function, not {bonus!r}")
        self.bonus, self.bonus_scale = bonus, checks.number("bonus_scale", bonus_scale, 0)
        self.planned_episodes = checked_episodes(bonus, planned_episodes)
        self.delta = checks.number("delta", delta, 0, 1, strict=True)

    @property
    def plans_again(self) -> bool:
        return self.bonus == "variance" or type(self).choose_action is not MOUCBVI.choose_action

    def plan_episode(self, w: Floats) -> Ints:
        """Greedy on the optimistic values (line 9)."""
        return greedy_policy(self._q_values(w), self.experience.tries)

    def choose_action(self, episode: Episode) -> int:
        """The plan's action. The default bonus first plans again if the plan is out of date.

        It is if it lacks the state, or if this episode has doubled the count of the pair that it
        would take. A plan that is fixed for H steps would repeat an untried pair up to H times.
        """
        action = episode.planned_action()
        is_outdated = (episode.state, action) in episode.doubled or not episode.is_planned
        if is_outdated and self.bonus == "variance" and episode.can_afford_a_plan():
            episode.plan_again()
            return episode.planned_action()
        return action

    def optimistic_q(self, w: ArrayLike) -> Floats:
        """The optimistic values that an episode would act on now.

        Args:
            w: the episode's preference.

        Returns:
            Q (H, S, A), with -inf for an action that is not allowed.
        """
        return self._q_values(check_preference(w, len(self.objectives)))

    def _q_values(self, w: Floats) -> Floats:
        bonus: Bonus
        if callable(self.bonus):
            bonus = OwnBonus(self.bonus, self.bonus_scale)
        elif self.bonus == "variance":
            bonus = VarianceBonus(self.bonus_scale)
        else:
            bonus = PrintedBonus(self.planned_episodes, self.delta, self.bonus_scale)
        rewards = self.scalar_rewards(w)  # <w, r_h(x, a)>
        return bonus.q_values(self.experience, rewards, self.episode_length, self.gamma)


class PrintedBonus(NamedTuple):
    """Lines 4 and 6, with the constants of Theorem 4. S is the number of states met so far."""

    planned_episodes: int
    delta: float
    scale: float

    def q_values(
        self, history: Experience, rewards: ScalarRewards, horizon: int, gamma: float
    ) -> Floats:
        """The paper's rewards lie in [0, 1]. Others widen the bonus and the cap in proportion."""
        r = rewards.unseen_as(rewards.high)
        low, high = min(rewards.low, 0.0), max(rewards.high, 1.0)
        if rewards.samples is None:  # Known rewards may lie outside what has been seen.
            low, high = min(low, r.item(r.argmin())), max(high, r.item(r.argmax()))
        b = (high - low) * self.hoeffding_bonus(history, horizon)  # line 4
        return ucb_q_value(history.counts, history.allowed, r, b, horizon, gamma, horizon * high)

    def hoeffding_bonus(self, history: Experience, horizon: int) -> Floats:
        """b = 2/√T + H √(min(d, S) ι / 2N), (S, A). It is infinite where N = 0, so Q is its cap."""
        if not self.scale:
            return np.where(history.visits, 0.0, np.inf)
        dimension = min(history.n_objectives, history.n_states)
        width = horizon * math.sqrt(dimension * self.iota(history, horizon) / 2)
        with np.errstate(divide="ignore"):
            b: Floats = width / np.sqrt(history.visits)
        return self.scale * (2 / math.sqrt(horizon * self.planned_episodes) + b)

    def iota(self, history: Experience, horizon: int) -> float:
        """ι = log(3 H S A T^1.5 / δ), for T = HK steps."""
        pairs, steps = max(history.n_states, 1) * history.n_actions, horizon * self.planned_episodes
        return math.log(3 * horizon * pairs * steps**1.5 / self.delta)


@compiled
def ucb_q_value(
    counts: Counts, allowed: Bools, r: Floats, b: Floats, horizon: int, gamma: float, cap: float
) -> Floats:
    """UCB-Q-Value (lines 26 to 36). The paper has γ = 1 and a cap of H.

    Args:
        counts: N(x, a, y), from which P̂ comes.
        allowed: (S, A).
        r: <w, r_h(x, a)>, as (S, A, H), or (S, A, 1) if it is the same at every step.
        b: the bonus, (S, A).

    Returns:
        Q (H, S, A), with -inf for an action that is not allowed.
    """
    n_states, n_actions, reward_steps = r.shape
    q, v = np.empty((horizon, n_states, n_actions)), np.zeros(n_states)  # line 28
    for h in range(horizon - 1, -1, -1):  # line 29
        next_value, _ = moments(counts, v, 0.0)  # P̂V, by pair
        step = min(h, reward_steps - 1)
        for x in range(n_states):  # line 30
            v[x] = -np.inf
            for a in range(n_actions):
                value = r[x, a, step] + b[x, a] + gamma * next_value[x * n_actions + a]  # line 31
                q[h, x, a] = min(value, cap) if allowed[x, a] else -np.inf  # line 32
                v[x] = max(v[x], q[h, x, a])  # line 33
    return q


def checked_episodes(bonus: object, planned_episodes: int | None) -> int | None:
    """The K that `bonus="paper"` needs."""
    if bonus != "paper":
        return None
    if planned_episodes is None:
        raise ValueError("bonus='paper' depends on the length of the run; give planned_episodes")
    return checks.whole_number("planned_episodes", planned_episodes)
