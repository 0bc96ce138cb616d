"""Running a baseline: in the view that it needs, on environments that count its steps."""

import contextlib
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from morl_agents.baselines.base import Baseline, Terms
from morl_agents.baselines.custom import Custom
from morl_agents.experiments.contestant import Contestant, Log, Trial
from morl_agents.experiments.meter import (
    BudgetSpent,
    Clock,
    Meter,
    Metered,
    global_generators_kept,
    seed_global_generators,
)
from morl_agents.experiments.scoring import Exam
from morl_agents.experiments.task import is_deterministic
from morl_envs.wrappers.views import IntegerBoxView, OneHotView, ShowStep


class BaselineContestant(Contestant):
    def __init__(self, baseline: Baseline) -> None:
        self.baseline = baseline

    def check(self, trial: Trial) -> None:
        if trial.known_rewards:
            raise ValueError("it cannot use known rewards; remove known_rewards")
        self.baseline.check(trial.settings)

    def rehearse(self, exam: Exam, trial: Trial) -> None:
        # A user's constructor may do anything, learning included, so it waits for its run.
        if not isinstance(self.baseline, Custom):
            with global_generators_kept():
                self._build(exam, trial, Meter(trial.checkpoints, Clock(None), lambda: None))

    def run(self, exam: Exam, trial: Trial, log: Log) -> None:
        by_step = exam.show_step or self.baseline.takes_step
        with log.clock.paused():
            steps, states = exam.places(by_step)
            with contextlib.closing(exam.task.make()) as env:
                _, see = self._viewed(exam, env)
            discrete = isinstance(env.observation_space, gym.spaces.Discrete)
            plain = states.tolist() if discrete else [exam.task.model.states[s] for s in states]
            observations = list(map(see, plain, steps.tolist()))

        def score(checkpoint: int | None = None) -> None:
            with log.clock.paused():
                returns = exam.returns_of(
                    lambda batch: self.baseline.actions(observations, steps, batch),
                    by_step,
                    log.evaluated,
                )
                more = {"evaluation_steps": meter.evaluation_steps}
                log.add(checkpoint or meter.steps, meter.steps, returns, **more)

        meter = Meter(trial.checkpoints, log.clock, score)
        with contextlib.suppress(BudgetSpent):
            self._build(exam, trial, meter)
            self.baseline.train()
        if log.clock.is_up():
            score()
            return
        # An agent that stops by itself keeps its policy for the rest of the budget.
        score(trial.checkpoints[len(log.rows)])
        log.rows += [log.rows[-1] | {"checkpoint": c} for c in trial.checkpoints[len(log.rows) :]]

    def remarks(self, exam: Exam, trial: Trial) -> dict[str, Any]:
        caveat = None if is_deterministic(exam.task.model) else self.baseline.caveat
        return {"given": [], "caveat": caveat}

    def _build(self, exam: Exam, trial: Trial, meter: Meter) -> None:
        task, seeds = exam.task, np.random.default_rng(trial.seed)
        masked = not task.model.allowed[~task.model.terminal].all()

        def make_env(*, evaluation: bool = False) -> gym.Env[Any, Any]:
            env = Metered(task.make(), meter, evaluation=evaluation, masked=masked)
            env.reset(seed=int(seeds.integers(2**31)))
            env.action_space.seed(int(seeds.integers(2**31)))
            return self._viewed(exam, env)[0]

        seed_global_generators(trial.seed)
        terms = Terms(
            task.model.gamma,
            task.episode_limit,
            trial.checkpoints[-1],
            trial.seed,
            exam.reference * task.model.signs,
            is_deterministic(task.model),
        )
        self.baseline.build(make_env, terms, trial.settings)

    def _viewed(
        self, exam: Exam, env: gym.Env[Any, Any]
    ) -> tuple[gym.Env[Any, Any], Callable[[Any, int], Any]]:
        """The environment as the baseline sees it, and that view of any observation and step."""
        integers = stepped = one_hot = None
        if self.baseline.view != "plain":
            env = integers = IntegerBoxView(env)
        if exam.show_step and not self.baseline.takes_step:
            env = stepped = ShowStep(env, exam.task.episode_limit)
        if self.baseline.view == "one-hot":
            env = one_hot = OneHotView(env)

        def see(observation: Any, step: int) -> Any:
            observation = integers.observation(observation) if integers else observation
            observation = stepped.observe(observation, step) if stepped else observation
            return one_hot.observation(observation) if one_hot else observation

        return env, see
