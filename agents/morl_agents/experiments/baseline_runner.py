"""Running a baseline: in the view that it needs, on environments that count its steps."""

import contextlib
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from morl_agents.baselines.base import Baseline, Context
from morl_agents.baselines.custom import Custom
from morl_agents.experiments import budget
from morl_agents.experiments.budget import BudgetSpent, Clock, CountedEnv, StepCounter
from morl_agents.experiments.problem import is_deterministic
from morl_agents.experiments.scoring import ModelScorer
from morl_agents.experiments.trial import LearningCurve, Runner, Trial
from morl_envs._support.arrays import Floats, Ints
from morl_envs.wrappers.views import IntegerBoxView, OneHotView, ShowStep


class BaselineRunner(Runner):
    def __init__(self, baseline: Baseline) -> None:
        self.baseline = baseline

    def check(self, trial: Trial) -> None:
        if trial.known_rewards:
            raise ValueError("it cannot use known rewards; remove known_rewards")
        self.baseline.check(trial.settings)

    def dry_run(self, scorer: ModelScorer, trial: Trial) -> None:
        # A user's constructor may do anything, learning included, so only its run calls it.
        if not isinstance(self.baseline, Custom):
            self._build(scorer, trial, StepCounter(trial.checkpoints, Clock(None), lambda: None))

    def run(self, scorer: ModelScorer, trial: Trial, curve: LearningCurve) -> None:
        by_step = scorer.show_step or self.baseline.takes_step
        with curve.clock.paused(), contextlib.closing(scorer.problem.make_env()) as env:
            _, see = self._viewed(scorer, env)

        def ask(observations: list[Any], steps: Ints, preferences: Floats) -> Ints:
            seen = list(map(see, observations, steps.tolist()))
            return self.baseline.actions(seen, steps, preferences)

        def score(checkpoint: int | None = None) -> None:
            with curve.clock.paused():
                returns = scorer.returns_of(ask, by_step, curve.evaluated)
                more = {"evaluation_steps": counter.evaluation_steps}
                curve.add(checkpoint or counter.steps, counter.steps, returns, **more)

        counter = StepCounter(trial.checkpoints, curve.clock, score)
        with contextlib.suppress(BudgetSpent):
            self._build(scorer, trial, counter)
            self.baseline.train()
        left = trial.checkpoints[len(curve.rows) :]
        if curve.clock.is_up():
            score()
        else:
            # An agent that stops by itself keeps its policy for the rest of the budget.
            score(left[0])
            curve.rows += [curve.rows[-1] | {"checkpoint": checkpoint} for checkpoint in left[1:]]

    def remarks(self, scorer: ModelScorer, trial: Trial) -> dict[str, Any]:
        caveat = None if is_deterministic(scorer.problem.model) else self.baseline.caveat
        return {"given": [], "caveat": caveat}

    def _build(self, scorer: ModelScorer, trial: Trial, counter: StepCounter) -> None:
        problem, seeds = scorer.problem, np.random.default_rng(trial.seed)

        def make_env(*, evaluation: bool = False) -> gym.Env[Any, Any]:
            env = CountedEnv(problem.make_env(), counter, evaluation=evaluation)
            env.reset(seed=int(seeds.integers(2**31)))
            env.action_space.seed(int(seeds.integers(2**31)))
            return self._viewed(scorer, env)[0]

        budget.seed_global_generators(trial.seed)
        context = Context(
            problem.model.gamma,
            problem.episode_limit,
            trial.checkpoints[-1],
            trial.seed,
            scorer.reference * problem.model.signs,
            is_deterministic(problem.model),
        )
        self.baseline.build(make_env, context, trial.settings)

    def _viewed(
        self, scorer: ModelScorer, env: gym.Env[Any, Any]
    ) -> tuple[gym.Env[Any, Any], Callable[[Any, int], Any]]:
        """The environment as the baseline sees it, and that view of any observation and step."""
        integers = stepped = one_hot = None
        if self.baseline.view != "plain":
            env = integers = IntegerBoxView(env)
        if scorer.show_step and not self.baseline.takes_step:
            env = stepped = ShowStep(env, scorer.problem.episode_limit)
        if self.baseline.view == "one-hot":
            env = one_hot = OneHotView(env)

        def see(observation: Any, step: int) -> Any:
            observation = integers.observation(observation) if integers else observation
            observation = stepped.observe(observation, step) if stepped else observation
            return one_hot.observation(observation) if one_hot else observation

        return env, see
