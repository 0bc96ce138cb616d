"""MO-UCBVI (Wu, Braverman and Yang, Algorithm 2): serve each preference as it comes.

`OnlineAgent.learn` is the loop over episodes (lines 2, 5 and 7 to 13), and `experience` is the
history, from which P̂ and N come (line 3). This file has the rest.
"""

from typing import Annotated, Any

from msgspec import Meta
from numpy.typing import ArrayLike

from morl_agents.algorithms.backup import greedy_policy
from morl_agents.algorithms.hoeffding_bonus import HoeffdingBonus, checked_episodes, ucb_q_values
from morl_agents.algorithms.own_bonus import BonusFunction, own_q_values
from morl_agents.algorithms.variance_bonus import variance_q_values
from morl_agents.core.online import OnlineAgent
from morl_agents.core.scalarization import Scalarize
from morl_agents.core.vector import AnyEnv
from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints
from morl_envs.counts.known_rewards import Rewards
from morl_envs.model.preferences import check_preference


class MOUCBVI(OnlineAgent):
    """Plays each episode greedily on optimistic values for that episode's preference.

    Args:
        env: any finite environment, or a vector of them.
        horizon: the most steps in an episode; by default the environment's horizon or time limit.
        gamma: the discount within it; by default the environment's own, or 1.
        bonus: "variance", a heuristic; "paper", the printed bonus, which carries the regret bound;
            or a function `(visits, variance, steps_left)`, whose result is added to r + γ P̂V.
            `visits` (at least 1) and the `variance` of V under P̂ are (S, A), and `steps_left`
            falls from H to 1.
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
        horizon: int | None = None,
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

    def plan_episode(self, w: Floats) -> Ints:
        """Act greedily on the optimistic values (line 9)."""
        return greedy_policy(self._q_values(w), self.experience.visits)

    def optimistic_q(self, w: ArrayLike) -> Floats:
        """The optimistic values that an episode would act on now.

        Args:
            w: the episode's preference.

        Returns:
            Q (H, S, A), with -inf for an action that is not allowed.
        """
        return self._q_values(check_preference(w, len(self.objectives)))

    def _q_values(self, w: Floats) -> Floats:
        history, horizon, gamma, scale = self.experience, self.horizon, self.gamma, self.bonus_scale
        rewards = self.scalar_rewards(w)  # <w, r_h(x, a)>
        if callable(self.bonus):
            return own_q_values(history, rewards, self.bonus, scale, horizon, gamma)
        if self.bonus == "variance":
            return variance_q_values(history, rewards, scale / 2, horizon, gamma)
        hoeffding = HoeffdingBonus(horizon, self.planned_episodes, self.delta, scale)
        b = hoeffding.for_regret(history)  # line 4
        return ucb_q_values(history, rewards, b, horizon, gamma)  # line 6
