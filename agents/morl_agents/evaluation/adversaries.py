"""Ways to choose each episode's preference: pass one as `learn(preferences=...)`."""

import numpy as np
from numpy.typing import ArrayLike

from morl_agents.core.online import OnlineAgent
from morl_agents.evaluation.metrics import as_learned_by, policy_returns
from morl_envs._support import checks
from morl_envs._support.arrays import Floats
from morl_envs.model.momdp import MOMDP
from morl_envs.model.preferences import check_preferences
from morl_envs.planning.fronts.coverage import search_front
from morl_envs.planning.solving import solve

_MOST_CANDIDATES = 48


class CyclingAdversary:
    """Each objective alone, in turn.

    Args:
        period: the episodes for which each objective lasts.
    """

    def __init__(self, period: int = 1) -> None:
        self.period = checks.whole_number("period", period)

    def __call__(self, agent: OnlineAgent) -> Floats:
        d = len(agent.objectives)
        axis: Floats = np.eye(d)[agent.episodes // self.period % d]
        return axis


class DriftingAdversary:
    """Slides from each objective to the next.

    Args:
        period: the episodes that each slide takes.
    """

    def __init__(self, period: int = 200) -> None:
        self.period = checks.whole_number("period", period)

    def __call__(self, agent: OnlineAgent) -> Floats:
        w = np.zeros(len(agent.objectives))
        leg, along = divmod(agent.episodes, self.period)
        w[leg % len(w)] += 1 - along / self.period
        w[(leg + 1) % len(w)] += along / self.period
        return w


class PickiestCustomer:
    """Knows the true model, and picks the candidate for which the agent would now lose most.

    Args:
        model: the true model. It is given the agent's horizon and discount.
        candidates: (n, d); by default the axes, and preferences spread over the true coverage set.

    Raises:
        ValueError: a candidate is not d finite weights.
    """

    def __init__(self, model: MOMDP, candidates: ArrayLike | None = None) -> None:
        if candidates is None:
            inner = search_front(model, 0.0, 500).weights
            picks = np.unique(np.linspace(0, len(inner) - 1, _MOST_CANDIDATES).astype(int))
            candidates = np.vstack([np.eye(model.n_objectives), inner[picks]])
        self.model = model
        self.candidates = np.atleast_2d(check_preferences(candidates, model.n_objectives))
        self._optimal = solve(model, self.candidates).value

    def __call__(self, agent: OnlineAgent) -> Floats:
        if (model := as_learned_by(agent, self.model)) is not self.model:
            self.model, self._optimal = model, solve(model, self.candidates).value
        returns = policy_returns(map(agent.episode_policy, self.candidates), self.model)
        served = (returns * self.model.signs * self.candidates).sum(axis=1)
        pick: Floats = self.candidates[np.argmax(self._optimal - served)]
        return pick
