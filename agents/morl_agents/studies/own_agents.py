"""This package's agents and their subclasses as learners, and the control that acts at random."""

import math
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from morl_agents.algorithms.evi import ModelBasedEVI
from morl_agents.core.counting import CountingAgent
from morl_agents.core.episode import Episode
from morl_agents.core.online import OnlineAgent
from morl_agents.core.stopping import BudgetWarning
from morl_agents.studies.budget import seed_global_generators
from morl_agents.studies.learner import (
    Conditioned,
    Context,
    Learner,
    Lineup,
    asking_each,
    check_settings,
    keywords_of,
    load_torch,
    takes_any_keyword,
)
from morl_agents.studies.scoring import MOST_PARETO_POINTS
from morl_agents.studies.spec import Settings
from morl_envs._support.arrays import Floats, Ints
from morl_envs.planning.pareto.search import search_pareto
from morl_envs.planning.solving import solve
from morl_envs.simulation.policy import Policy, as_policy

_RESERVED = ("env", "gamma", "horizon", "seed", "rewards", "scalarize", "n_objectives", "budget")
# A simulator is sampled in batches that double from this size, to check the CPU limit between.
_FIRST_BATCH = 20_000
# A larger Pareto front is thinned, since each of its policies has to be played.
_MOST_POLICIES = 256


class RandomActions(OnlineAgent):
    """The control: it collects by uniformly random actions, and plans as the other agents do.

    What another agent gains over it is owed to exploration, and the rest to the model.
    """

    uses_preferences = False

    def plan_episode(self, w: Floats | None) -> Ints:
        """It has no plan."""
        return np.zeros(self.experience.n_states, np.int64)

    def choose_action(self, episode: Episode) -> int:
        """Any that is allowed."""
        allowed = np.flatnonzero(self.experience.allowed[episode.state])
        return int(allowed[self.rng.integers(len(allowed))])


class OwnAgent(Learner):
    """A subclass of `Agent`."""

    def __init__(self, agent_class: Any) -> None:
        self._class = agent_class
        self._simulates = issubclass(agent_class, ModelBasedEVI)
        self._counts = issubclass(agent_class, CountingAgent)
        self._keywords: list[str] = []
        # A constructor that takes **options is assumed to pass them to its parent's.
        for kind in (kind for kind in agent_class.__mro__ if "__init__" in vars(kind)):
            self._keywords += keywords_of(kind.__init__)
            if not takes_any_keyword(kind.__init__):
                break
        if not self._counts and "torch" in sys.modules:
            load_torch("neural")

    def check(self, settings: Settings, known_rewards: bool, pareto: bool) -> None:
        if "rewards" in settings:
            raise ValueError("rewards is not a setting; write known_rewards = true")
        if known_rewards and "rewards" not in self._keywords:
            raise ValueError("its constructor takes no rewards; remove known_rewards")
        if pareto and not self._counts:
            raise ValueError("it has no Pareto front of its own; remove pareto")
        check_settings(settings, self._keywords, _RESERVED)

    def build(self, context: Context, settings: Settings) -> None:
        if self._counts and not context.finite:
            raise ValueError('the problem is continuous; use the agent "continuous" or "neural"')
        self._context = context
        if self._simulates:
            self.given = ("simulator",)
        if self._counts:
            with context.budget.paused(), warnings.catch_warnings(action="ignore"):
                # A throwaway agent loads the compiled kernels, which no run should be charged for.
                self._construct(context.make_env(simulator=True), settings).learn(steps=10)
            seed_global_generators(context.seed)
        self.agent = self._construct(context.make_env(simulator=self._simulates), settings)

    def train(self) -> None:
        agent, context, budget = self.agent, self._context, self._context.budget
        if self._simulates:
            self._sample()
        elif isinstance(agent, OnlineAgent) and agent.uses_preferences:
            agent.learn(
                steps=budget.total,
                preferences=lambda agent: context.draw_preference(agent.rng),
                callback=context.after_episode,
            )
        else:
            agent.learn(steps=budget.total)

    def policy(self, w: Floats) -> Conditioned | Lineup:
        agent = self.agent
        if not type(agent).act.__module__.startswith("morl_agents."):
            return asking_each(agent.act, w)
        if not self._counts:
            return Lineup([agent.policy(one) for one in w])
        # The optimal policies of its model are faster to find in one batch.
        only_plans = type(agent).policy is CountingAgent.policy and not agent.has_own_rule
        if self._has_model() and only_plans:
            tables = np.asarray(solve(agent.model(), w).policy)
        else:
            tables = np.array(np.broadcast_arrays(*(agent.policy(one).table for one in w)))

        def actions(observations: Sequence[Any], step: int, which: Ints, rows: Ints) -> Ints:
            states = np.array([agent.experience.states.find(seen) for seen in observations])[which]
            known = (states >= 0) & (states < tables.shape[-1])
            rule = tables[:, step] if tables.ndim == 3 else tables
            chosen = np.zeros(len(rows), np.int64)
            chosen[known] = rule[rows[known], states[known]]
            return chosen

        return Conditioned(actions, len(w), by_step=tables.ndim == 3)

    def pareto_policies(self) -> list[Policy]:
        if not self._has_model():
            return []
        front = search_pareto(self.agent.model(), 0.0, MOST_PARETO_POINTS)
        kept = front if len(front) <= _MOST_POLICIES else front.menu(_MOST_POLICIES)
        return [as_policy(self.agent.env, policy) for policy in kept.policies]

    def save(self, folder: Path) -> None:
        self.agent.save(folder / "agent.npz")

    def _construct(self, env: Any, settings: Settings) -> Any:
        context = self._context
        given = {"gamma": context.gamma, "horizon": context.horizon or math.inf}
        given |= {"seed": context.seed, "rewards": context.rewards}
        given = {
            k: value for k, value in given.items() if k in self._keywords and value is not None
        }
        agent = self._class(env, **given, **settings)
        if "seed" not in given or (agent.gamma, agent.horizon) != (context.gamma, context.horizon):
            raise TypeError(
                "its constructor must take the study's gamma, horizon and seed; "
                "add **options to it, and pass them to super().__init__"
            )
        return agent

    def _sample(self) -> None:
        """A simulator's steps do not pass through `step`, so they are reported batch by batch."""
        agent, budget, before = self.agent, self._context.budget, -1
        while before < agent.steps:
            before = agent.steps
            # An early checkpoint is meant to have too few samples, and its score shows that.
            with warnings.catch_warnings(action="ignore", category=BudgetWarning):
                agent.learn(steps=min(budget.ahead[0] - before, max(before, _FIRST_BATCH)))
            budget.steps = agent.steps
            budget.check()

    def _has_model(self) -> bool:
        experience = self.agent.experience
        return bool(experience.visits.any() and experience.starts.any())
