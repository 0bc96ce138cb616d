"""Running a baseline: in the view that it needs, on environments that count its steps."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from morl_agents.studies import budget
from morl_agents.studies.baselines.base import Baseline, BatchPolicy, Context
from morl_agents.studies.baselines.custom import Custom
from morl_agents.studies.budget import BudgetSpent, Clock, CountedEnv, StepCounter
from morl_agents.studies.problem import SCORING_SEED
from morl_agents.studies.scoring import Scorer
from morl_agents.studies.trial import LearningCurve, Runner, Trial
from morl_agents.studies.views import PlainEnv, viewed
from morl_envs._support.arrays import Floats, Ints


class BaselineRunner(Runner):
    def __init__(self, baseline: Baseline) -> None:
        self.baseline, self.alternatives = baseline, baseline.alternatives

    def check(self, trial: Trial) -> None:
        if trial.known_rewards:
            raise ValueError("it cannot use known rewards; remove known_rewards")
        if trial.pareto and not self.baseline.pareto:
            raise ValueError("it has no Pareto front of its own; remove pareto")
        self.baseline.check(trial.settings)

    def dry_run(self, scorer: Scorer, trial: Trial) -> None:
        if isinstance(self.baseline, Custom):
            # A user's constructor may do anything, learning included, so only its run calls it.
            self._viewed(scorer, scorer.problem.make_env())[0].close()
        else:
            self._build(scorer, trial, StepCounter(trial.checkpoints, Clock(None), lambda: None))

    def run(self, scorer: Scorer, trial: Trial, curve: LearningCurve) -> None:
        def score(checkpoint: int | None = None) -> None:
            with curve.clock.paused():
                returns, pareto = self._played(scorer, curve)
                more = {"evaluation_steps": counter.evaluation_steps}
                curve.add(checkpoint or counter.steps, counter.steps, returns, pareto, **more)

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

    def remarks(self, scorer: Scorer, trial: Trial) -> dict[str, Any]:
        return {
            "given": [],
            "caveat": None if scorer.problem.deterministic else self.baseline.caveat,
        }

    def _played(self, scorer: Scorer, curve: LearningCurve) -> tuple[Floats, Floats | None]:
        """The returns for the preferences, and those of a Pareto method's own policies."""
        baseline, pareto = self.baseline, None
        with contextlib.closing(scorer.problem.make_env()) as env:
            _, see = self._viewed(scorer, env)
            start = see(env.reset(seed=SCORING_SEED)[0], 0) if baseline.pareto else None

        def ask(observations: list[Any], steps: Ints, preferences: Floats) -> Ints:
            return baseline.actions(
                list(map(see, observations, steps.tolist())), steps, preferences
            )

        def seeing(policy: BatchPolicy) -> BatchPolicy:
            def on_view(observations: Sequence[Any], step: int, rewards: Floats) -> Ints:
                return policy([see(plain, step) for plain in observations], step, rewards)

            return on_view

        if baseline.pareto:
            targets, policies = baseline.pareto_policies(start)
            pareto = scorer.play(list(map(seeing, policies)))
            if not baseline.takes_preferences:
                return pareto[(scorer.preferences @ targets.T).argmax(axis=1)], pareto
        by_step = scorer.show_step or baseline.takes_step
        return scorer.returns_of(ask, by_step, curve.evaluated), pareto

    def _build(self, scorer: Scorer, trial: Trial, counter: StepCounter) -> None:
        problem, seeds = scorer.problem, np.random.default_rng(trial.seed)

        def make_env(*, evaluation: bool = False) -> gym.Env[Any, Any]:
            counted = CountedEnv(problem.make_env(), counter, evaluation=evaluation)
            env = PlainEnv(counted, problem.n_objectives)
            env.reset(seed=int(seeds.integers(2**31)))
            env.action_space.seed(int(seeds.integers(2**31)))
            return self._viewed(scorer, env)[0]

        budget.seed_global_generators(trial.seed)
        context = Context(
            gamma=problem.gamma,
            horizon=problem.episode_limit,
            steps=trial.checkpoints[-1],
            seed=trial.seed,
            reference=None if scorer.reference is None else scorer.reference * scorer.signs,
            deterministic=problem.deterministic,
            steps_taken=lambda: counter.steps,
        )
        self.baseline.build(make_env, context, trial.settings)

    def _viewed(
        self, scorer: Scorer, env: gym.Env[Any, Any]
    ) -> tuple[gym.Env[Any, Any], Callable[[Any, int], Any]]:
        problem, shows_step = scorer.problem, scorer.show_step and not self.baseline.takes_step
        steps = problem.episode_limit if shows_step else None
        return viewed(env, self.baseline.view, problem.finite, steps)
