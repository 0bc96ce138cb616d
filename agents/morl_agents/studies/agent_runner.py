"""Running one of this package's agents, or a user's subclass of one."""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from morl_agents.algorithms.evi import ModelBasedEVI
from morl_agents.algorithms.registry import AGENTS, agent_class
from morl_agents.core.counting import CountingAgent
from morl_agents.core.episode import Episode
from morl_agents.core.online import OnlineAgent
from morl_agents.core.stopping import BudgetWarning
from morl_agents.evaluation.metrics import RegretMeter, played_returns
from morl_agents.studies import budget
from morl_agents.studies.baselines.base import (
    BatchPolicy,
    ask_each,
    check_settings,
    keywords_of,
    takes_any_keyword,
)
from morl_agents.studies.model_scoring import MOST_PARETO_POINTS, ModelScorer
from morl_agents.studies.problem import Problem
from morl_agents.studies.scoring import Scorer
from morl_agents.studies.trial import LearningCurve, Runner, Trial
from morl_agents.studies.views import PlainEnv
from morl_envs._support.arrays import Floats, Ints
from morl_envs.model.index import Index
from morl_envs.planning.memory_policy import MemoryPolicy
from morl_envs.planning.pareto.search import search_pareto
from morl_envs.planning.solving import solve

AGENT_KINDS = (OnlineAgent, *map(agent_class, AGENTS))
_RESERVED = ("env", "gamma", "horizon", "seed", "rewards", "scalarize", "n_objectives")
# A simulator is sampled in batches that double from this size, to check the CPU limit between.
_FIRST_BATCH = 20_000
# A larger Pareto front is thinned, since each of its policies has to be played.
_MOST_POLICIES = 256


class AgentRunner(Runner):
    def __init__(self, agent_class: Any) -> None:
        self._class = agent_class
        self._simulates = issubclass(agent_class, ModelBasedEVI)
        self._keywords: list[str] = []
        # A constructor that takes **options is assumed to pass them to its parent's.
        for kind in (kind for kind in agent_class.__mro__ if "__init__" in vars(kind)):
            self._keywords += keywords_of(kind.__init__)
            if not takes_any_keyword(kind.__init__):
                break

    def check(self, trial: Trial) -> None:
        if "rewards" in trial.settings:
            raise ValueError("rewards is not a setting; write known_rewards = true")
        if trial.known_rewards and "rewards" not in self._keywords:
            raise ValueError("its constructor takes no rewards; remove known_rewards")
        if trial.pareto and _is_heuristic(self._class):
            raise ValueError("it has no Pareto front of its own; remove pareto")
        check_settings(trial.settings, self._keywords, _RESERVED)

    def dry_run(self, scorer: Scorer, trial: Trial) -> None:
        self._build(scorer.problem, trial)

    def run(self, scorer: Scorer, trial: Trial, curve: LearningCurve) -> None:
        with curve.clock.paused(), warnings.catch_warnings(action="ignore"):
            # A throwaway agent loads the compiled kernels, which no run should be charged for.
            self._build(scorer.problem, trial).learn(steps=10)
        budget.seed_global_generators(trial.seed)
        (self._sample if self._simulates else self._play)(scorer, trial, curve)

    def remarks(self, scorer: Scorer, trial: Trial) -> dict[str, Any]:
        given = ["simulator"] * self._simulates + ["known rewards"] * trial.known_rewards
        return {"given": given, "caveat": None}

    def _sample(self, scorer: Scorer, trial: Trial, curve: LearningCurve) -> None:
        agent = self._build(scorer.problem, trial)
        for checkpoint in trial.checkpoints:
            before = -1
            while before < agent.steps < checkpoint and not (agent.steps and curve.clock.is_up()):
                before = agent.steps
                # An early checkpoint is meant to have too few samples, and its score shows that.
                with warnings.catch_warnings(action="ignore", category=BudgetWarning):
                    agent.learn(steps=min(checkpoint - before, max(before, _FIRST_BATCH)))
            with curve.clock.paused():
                stopped = curve.clock.is_up()
                reached = min(checkpoint, agent.steps) if stopped else checkpoint
                curve.add(reached, agent.steps, *_played(agent, scorer, trial, curve))
            if stopped:
                return

    def _play(self, scorer: Scorer, trial: Trial, curve: LearningCurve) -> None:
        """Checkpoints interrupt an episode without ending it, so they leave training as it is."""
        problem, regret = scorer.problem, None
        serves = issubclass(self._class, OnlineAgent) and self._class.uses_preferences
        if serves and problem.model is not None:
            regret = RegretMeter(problem.model)

        def after_episode(episode: Episode) -> None:
            with curve.clock.paused():
                if regret is not None:
                    regret(episode)

        def score() -> None:
            with curve.clock.paused():
                more = {"regret": regret.total, "episodes": agent.episodes} if regret else {}
                curve.add(
                    counter.steps, counter.steps, *_played(agent, scorer, trial, curve), **more
                )

        counter = budget.StepCounter(trial.checkpoints, curve.clock, score)
        agent = self._build(problem, trial, counter)
        with contextlib.suppress(budget.BudgetSpent):
            agent.learn(
                steps=trial.checkpoints[-1], **{"callback": after_episode} if regret else {}
            )
        score()

    def _build(
        self, problem: Problem, trial: Trial, counter: budget.StepCounter | None = None
    ) -> Any:
        if not problem.finite and issubclass(self._class, (OnlineAgent, ModelBasedEVI)):
            raise ValueError('its observations are continuous; use the agent "continuous" there')
        env = problem.make_env()
        if not self._simulates:
            env = PlainEnv(
                budget.CountedEnv(env, counter) if counter else env, problem.n_objectives
            )
        episodic = issubclass(self._class, OnlineAgent)
        task = {
            "gamma": problem.gamma,
            "horizon": problem.episode_limit if episodic else problem.horizon,
        }
        given: dict[str, Any] = {**task, "seed": trial.seed}
        given = {name: value for name, value in given.items() if name in self._keywords}
        if trial.known_rewards:
            given["rewards"] = _known_rewards(problem, env)
        agent = self._class(env, **given, **trial.settings)
        if "seed" not in given or any(
            getattr(agent, k, value) != value for k, value in task.items()
        ):
            raise TypeError(
                "its constructor must take the study's gamma, horizon and seed; "
                "add **options to it, and pass them to super().__init__"
            )
        return agent


def _played(
    agent: Any, scorer: Scorer, trial: Trial, curve: LearningCurve
) -> tuple[Floats, Floats | None]:
    """The returns for the preferences, and those of its Pareto front where the trial asks."""
    pareto = scorer.play(_pareto_policies(agent)) if trial.pareto and _has_model(agent) else None

    def by_planning(observations: list[Any], steps: Ints, preferences: Floats) -> Ints:
        states = np.array([agent.experience.states.find(seen) for seen in observations])
        tables = solve(agent.model(), preferences).policy
        actions = tables[:, steps, states] if agent.horizon else tables[:, states]
        return np.where(states >= 0, actions, 0)

    by_step = scorer.problem.horizon is not None
    acts_its_own_way = _is_heuristic(agent) or type(agent).act is not CountingAgent.act
    if acts_its_own_way or not isinstance(scorer, ModelScorer):
        return scorer.returns_of(partial(ask_each, agent.act), by_step, curve.evaluated), pareto
    if _has_model(agent) and _only_plans(agent):
        return scorer.returns_of(by_planning, by_step, curve.evaluated), pareto
    return played_returns(agent, scorer.model, scorer.preferences)[:, None], pareto


def _only_plans(agent: CountingAgent) -> bool:
    """Whether its policies are its model's optimal ones, which are faster to find in batches."""
    kind = type(agent)
    exact_evi = kind.exploit is ModelBasedEVI.exploit and not getattr(agent, "iterations", None)
    return kind.policy is CountingAgent.policy and (
        kind.exploit is CountingAgent.exploit or exact_evi
    )


def _is_heuristic(agent: Any) -> bool:
    """Whether the states of its model are not the environment's own."""
    return bool(getattr(agent, "is_heuristic", False))


def _has_model(agent: CountingAgent) -> bool:
    return bool(agent.experience.visits.any() and agent.experience.starts.any())


def _pareto_policies(agent: CountingAgent) -> list[BatchPolicy]:
    front = search_pareto(agent.model(), 0.0, MOST_PARETO_POINTS)
    find = agent.experience.states.find

    def batched(policy: MemoryPolicy) -> BatchPolicy:
        players: list[Callable[[int, int, Floats | None], int]] = []

        def act(observations: Sequence[Any], step: int, rewards: Floats) -> Ints:
            if step == 0:
                players[:] = [policy.begin() for _ in observations]
            episodes = zip(players, observations, rewards, strict=True)
            actions = [play(find(seen), step, r if step else None) for play, seen, r in episodes]
            # A policy answers -1 in a state that it has never seen.
            return np.maximum(actions, 0)

        return act

    kept = front if len(front) <= _MOST_POLICIES else front.menu(_MOST_POLICIES)
    return list(map(batched, kept.policies))


def _known_rewards(problem: Problem, env: gym.Env[Any, Any]) -> Any:
    """The scoring model's mean rewards, in the signs that the environment pays."""
    if (model := problem.model) is None:
        raise ValueError("the rewards are not known without a model; remove known_rewards")
    table = model.rewards * model.signs
    if isinstance(env.observation_space, gym.spaces.Discrete):
        return table
    states = Index.of_observations(env.observation_space)
    for observation in model.states:
        states.add_key(states.checked_key(observation))
    return lambda observation, action: table[states.find(observation), action]
