"""Scoring without a model: by seeded episodes, against the best that any run found."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from morl_agents.studies import scoring
from morl_agents.studies.baselines.base import BatchPolicy
from morl_agents.studies.problem import Problem
from morl_agents.studies.scoring import Actions, Scorer
from morl_agents.studies.spec import EnvironmentSpec
from morl_agents.studies.views import PlainEnv
from morl_envs._support.arrays import Floats, Ints
from morl_envs.model.preferences import check_preferences

# Far fewer than on a model, since each costs its own episodes.
_UNIFORM_PREFERENCES = 16


@dataclass(frozen=True)
class EpisodeScorer(Scorer):
    """Every policy of every agent plays the same seeded episodes."""

    def returns_of(self, ask: Actions, by_step: bool, known: dict[bytes, Floats]) -> Floats:
        def policy_for(w: Floats) -> BatchPolicy:
            def policy(observations: Sequence[Any], step: int, rewards: Floats) -> Ints:
                return ask(list(observations), np.full(len(observations), step), w[None])

            return policy

        return self.play(list(map(policy_for, self.preferences)))

    def play(self, policies: Sequence[BatchPolicy]) -> Floats:
        problem = self.problem
        with ExitStack() as stack:
            made = [stack.enter_context(closing(problem.make_env())) for _ in range(self.episodes)]
            envs = [PlainEnv(env, problem.n_objectives) for env in made]
            gamma, steps = problem.gamma, problem.episode_limit
            return np.array([scoring.play_episodes(envs, p, gamma, steps) for p in policies])

    def scores(self, returns: Floats, front: Floats) -> dict[str, Any]:
        """The losses and the hypervolume wait for `score_against_best`, which needs `returns`."""
        uniform = slice(self.n_uniform)
        by_episode = np.einsum("nd,ned->ne", self.preferences, returns)[uniform].mean(axis=0)
        margin = None
        if (count := len(by_episode)) > 1:
            margin = float(stats.t.ppf(0.975, count - 1) * by_episode.std(ddof=1) / count**0.5)
        return {
            "expected_utility": float(by_episode.mean()),
            "expected_utility_margin": margin,
            "returns": returns.mean(axis=1).tolist(),
        }

    def description(self) -> dict[str, Any]:
        problem = self.problem
        return super().description() | {
            "scored_on": "episodes",
            "objectives": list(problem.objectives),
            "actions": [str(action) for action in range(problem.n_actions)],
            "signs": self.signs.tolist(),
            "gamma": problem.gamma,
            "horizon": problem.horizon,
            "preferences": self.preferences.tolist(),
        }


def episode_scorer(entry: EnvironmentSpec, problem: Problem) -> EpisodeScorer:
    d = problem.n_objectives
    if isinstance(entry.preferences, list):
        preferences = uniform = np.atleast_2d(check_preferences(entry.preferences, d))
    elif d == 1:
        preferences = uniform = np.ones((1, 1))
    else:
        uniform = scoring.uniform_preferences(d, entry.preferences or _UNIFORM_PREFERENCES)
        preferences = np.vstack([uniform, np.eye(d)])
    step_may_matter = problem.finite and problem.horizon is not None
    return EpisodeScorer(
        problem=problem,
        preferences=preferences,
        n_uniform=len(uniform),
        signs=np.ones(d),
        show_step=step_may_matter if entry.show_step is None else entry.show_step,
        episodes=entry.episodes or scoring.EPISODES,
        reference=None if entry.reference is None else np.array(entry.reference),
        n_corners=0,
    )
