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
from morl_agents.experiments.contestant import Contestant, Log, Trial
from morl_agents.experiments.meter import BudgetSpent, Meter, Metered, seed_global_generators
from morl_agents.experiments.scoring import Exam
from morl_envs._support.arrays import Floats, Ints
from morl_envs.model.index import Index
from morl_envs.planning.solving import solve

AGENT_KINDS = (ModelBasedEVI, OnlineAgent)
_PLANNERS = tuple(AGENTS[name] for name in ("evi", "ucbvi", "explorer", "psrl"))
_RESERVED = ("env", "gamma", "horizon", "seed", "rewards", "scalarize", "n_objectives")
# A simulator is sampled in stages no longer than this or than all before, to watch the clock.
_FIRST_STAGE = 20_000


class OwnContestant(Contestant):
    def __init__(self, agent_class: Any) -> None:
        self._class = agent_class
        self._simulates = issubclass(agent_class, ModelBasedEVI)

    def check(self, trial: Trial) -> None:
        if "rewards" in trial.settings:
            raise ValueError("rewards is not a setting; write known_rewards = true")
        lineage = [kind for kind in self._class.__mro__ if issubclass(kind, AGENT_KINDS)]
        check_settings(trial.settings, [n for k in lineage for n in keywords_of(k)], _RESERVED)

    def rehearse(self, exam: Exam, trial: Trial) -> None:
        self._build(exam, trial, exam.task.make())

    def run(self, exam: Exam, trial: Trial, log: Log) -> None:
        with log.clock.paused():
            # A throwaway agent loads the compiled kernels, which no run should be charged for.
            self._build(exam, trial, exam.task.make()).learn(steps=10)
        seed_global_generators(trial.seed)
        (self._sample if self._simulates else self._play)(exam, trial, log)

    def remarks(self, exam: Exam, trial: Trial) -> dict[str, Any]:
        given = ["simulator"] * self._simulates + ["known rewards"] * trial.known_rewards
        return {"given": given, "caveat": None}

    def _sample(self, exam: Exam, trial: Trial, log: Log) -> None:
        agent = self._build(exam, trial, exam.task.make())
        for checkpoint in trial.checkpoints:
            before = -1
            while before < agent.steps < checkpoint and not (agent.steps and log.clock.is_up()):
                before = agent.steps
                agent.learn(steps=min(checkpoint - before, max(before, _FIRST_STAGE)))
            with log.clock.paused():
                returns = _played(agent, exam, log)
                stopped = log.clock.is_up()
                log.add(
                    min(checkpoint, agent.steps) if stopped else checkpoint, agent.steps, returns
                )
            if stopped:
                return

    def _play(self, exam: Exam, trial: Trial, log: Log) -> None:
        """Checkpoints interrupt an episode without ending it, so they leave training as it is."""
        regret, serves = RegretMeter(exam.task.model), self._class.uses_preferences

        def after_episode(episode: Episode) -> None:
            with log.clock.paused():
                regret(episode)

        def score() -> None:
            with log.clock.paused():
                more = {"regret": regret.total, "episodes": agent.episodes} if serves else {}
                returns = _played(agent, exam, log)
                log.add(meter.steps, meter.steps, returns, **more)

        meter = Meter(trial.checkpoints, log.clock, score)
        agent = self._build(exam, trial, Metered(exam.task.make(), meter))
        with contextlib.suppress(BudgetSpent):
            agent.learn(steps=trial.checkpoints[-1], callback=after_episode if serves else None)
        score()

    def _build(self, exam: Exam, trial: Trial, env: gym.Env[Any, Any]) -> Any:
        task = exam.task
        known = {"rewards": _known_rewards(exam, env)} if trial.known_rewards else {}
        return self._class(
            env,
            gamma=task.model.gamma,
            horizon=task.model.horizon if self._simulates else task.episode_limit,
            seed=trial.seed,
            **known,
            **trial.settings,
        )


def _played(agent: Any, exam: Exam, log: Log) -> Floats:
    """`played_returns`, many times faster for an agent that just plans on its own model."""
    model, experience = exam.task.model, agent.experience
    plans = type(agent) in _PLANNERS and getattr(agent, "iterations", None) is None
    if not (plans and experience.visits.any() and experience.starts.any()):
        return played_returns(agent, model, exam.preferences)
    by_step = model.horizon is not None
    steps, states = exam.places(by_step)
    own = states
    if not experience.states.fixed:
        own = np.array([experience.states.find(model.states[state]) for state in states])

    def ask(preferences: Floats) -> Ints:
        tables = solve(agent.model(), preferences).policy
        actions = tables[:, steps, own] if agent.horizon else tables[:, own]
        return np.where(own >= 0, actions, 0)

    return exam.returns_of(ask, by_step, log.evaluated)


def _known_rewards(exam: Exam, env: gym.Env[Any, Any]) -> Any:
    """The scoring model's mean rewards, in the signs that the environment pays."""
    model = exam.task.model
    table = model.rewards * model.signs
    if isinstance(env.observation_space, gym.spaces.Discrete):
        return table
    states = Index.of_observations(env.observation_space)
    for observation in model.states:
        states.add_key(states.checked_key(observation))
    return lambda observation, action: table[states.find(observation), action]
