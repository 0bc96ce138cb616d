"""Running one of this package's agents."""

import contextlib
from typing import Any

import gymnasium as gym
import numpy as np

from morl_agents.algorithms.evi import ModelBasedEVI
from morl_agents.algorithms.registry import AGENTS
from morl_agents.baselines.base import check_settings, keywords_of
from morl_agents.core.episode import Episode
from morl_agents.core.online import OnlineAgent
from morl_agents.evaluation.metrics import RegretMeter, played_returns
from morl_agents.experiments import budget
from morl_agents.experiments.scoring import ModelScorer
from morl_agents.experiments.trial import LearningCurve, Runner, Trial
from morl_envs._support.arrays import Floats, Ints
from morl_envs.model.index import Index
from morl_envs.planning.solving import solve

AGENT_KINDS = (ModelBasedEVI, OnlineAgent)
_PLANNERS = tuple(AGENTS[name] for name in ("evi", "ucbvi", "explorer", "psrl"))
_RESERVED = ("env", "gamma", "horizon", "seed", "rewards", "scalarize", "n_objectives")
# A simulator is sampled in batches that double from this size, to check the CPU limit between.
_FIRST_BATCH = 20_000


class AgentRunner(Runner):
    def __init__(self, agent_class: Any) -> None:
        self._class = agent_class
        self._simulates = issubclass(agent_class, ModelBasedEVI)

    def check(self, trial: Trial) -> None:
        if "rewards" in trial.settings:
            raise ValueError("rewards is not a setting; write known_rewards = true")
        lineage = [kind for kind in self._class.__mro__ if issubclass(kind, AGENT_KINDS)]
        check_settings(trial.settings, [n for k in lineage for n in keywords_of(k)], _RESERVED)

    def dry_run(self, scorer: ModelScorer, trial: Trial) -> None:
        self._build(scorer, trial, scorer.problem.make_env())

    def run(self, scorer: ModelScorer, trial: Trial, curve: LearningCurve) -> None:
        with curve.clock.paused():
            # A throwaway agent loads the compiled kernels, which no run should be charged for.
            self._build(scorer, trial, scorer.problem.make_env()).learn(steps=10)
        budget.seed_global_generators(trial.seed)
        (self._sample if self._simulates else self._play)(scorer, trial, curve)

    def remarks(self, scorer: ModelScorer, trial: Trial) -> dict[str, Any]:
        given = ["simulator"] * self._simulates + ["known rewards"] * trial.known_rewards
        return {"given": given, "caveat": None}

    def _sample(self, scorer: ModelScorer, trial: Trial, curve: LearningCurve) -> None:
        agent = self._build(scorer, trial, scorer.problem.make_env())
        for checkpoint in trial.checkpoints:
            before = -1
            while before < agent.steps < checkpoint and not (agent.steps and curve.clock.is_up()):
                before = agent.steps
                agent.learn(steps=min(checkpoint - before, max(before, _FIRST_BATCH)))
            with curve.clock.paused():
                stopped = curve.clock.is_up()
                reached = min(checkpoint, agent.steps) if stopped else checkpoint
                curve.add(reached, agent.steps, _played(agent, scorer, curve))
            if stopped:
                return

    def _play(self, scorer: ModelScorer, trial: Trial, curve: LearningCurve) -> None:
        """Checkpoints interrupt an episode without ending it, so they leave training as it is."""
        regret, serves = RegretMeter(scorer.problem.model), self._class.uses_preferences

        def after_episode(episode: Episode) -> None:
            with curve.clock.paused():
                regret(episode)

        def score() -> None:
            with curve.clock.paused():
                more = {"regret": regret.total, "episodes": agent.episodes} if serves else {}
                curve.add(counter.steps, counter.steps, _played(agent, scorer, curve), **more)

        counter = budget.StepCounter(trial.checkpoints, curve.clock, score)
        agent = self._build(scorer, trial, budget.CountedEnv(scorer.problem.make_env(), counter))
        with contextlib.suppress(budget.BudgetSpent):
            agent.learn(steps=trial.checkpoints[-1], callback=after_episode if serves else None)
        score()

    def _build(self, scorer: ModelScorer, trial: Trial, env: gym.Env[Any, Any]) -> Any:
        problem = scorer.problem
        known = {"rewards": _known_rewards(scorer, env)} if trial.known_rewards else {}
        return self._class(
            env,
            gamma=problem.model.gamma,
            horizon=problem.model.horizon if self._simulates else problem.episode_limit,
            seed=trial.seed,
            **known,
            **trial.settings,
        )


def _played(agent: Any, scorer: ModelScorer, curve: LearningCurve) -> Floats:
    """`played_returns`, many times faster for an agent that just plans on its own model."""
    model, experience = scorer.problem.model, agent.experience
    plans = type(agent) in _PLANNERS and getattr(agent, "iterations", None) is None
    if not (plans and experience.visits.any() and experience.starts.any()):
        return played_returns(agent, model, scorer.preferences)

    def ask(observations: list[Any], steps: Ints, preferences: Floats) -> Ints:
        states = np.array([experience.states.find(seen) for seen in observations])
        tables = solve(agent.model(), preferences).policy
        actions = tables[:, steps, states] if agent.horizon else tables[:, states]
        return np.where(states >= 0, actions, 0)

    return scorer.returns_of(ask, model.horizon is not None, curve.evaluated)


def _known_rewards(scorer: ModelScorer, env: gym.Env[Any, Any]) -> Any:
    """The scoring model's mean rewards, in the signs that the environment pays."""
    model = scorer.problem.model
    table = model.rewards * model.signs
    if isinstance(env.observation_space, gym.spaces.Discrete):
        return table
    states = Index.of_observations(env.observation_space)
    for observation in model.states:
        states.add_key(states.checked_key(observation))
    return lambda observation, action: table[states.find(observation), action]
