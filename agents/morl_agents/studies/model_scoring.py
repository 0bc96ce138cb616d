"""Scoring exactly, on a finite environment's true model or on one sampled apart from all runs."""

import copy
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from morl_agents.studies import measures, scoring
from morl_agents.studies.baselines.base import BatchPolicy
from morl_agents.studies.problem import Problem, live_states, steps_until
from morl_agents.studies.scoring import Actions, Scorer
from morl_agents.studies.spec import EnvironmentSpec
from morl_agents.studies.views import PlainEnv
from morl_envs._support.arrays import Floats, Ints
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.evaluation import evaluate
from morl_envs.planning.fronts.coverage import search_front
from morl_envs.planning.fronts.front import Front
from morl_envs.planning.pareto.search import search_pareto
from morl_envs.planning.solving import solve
from morl_envs.wrappers.tabular_env import TabularEnv

MOST_CORNERS = 4_000
MOST_PARETO_POINTS = 1_000
_ENTRIES_PER_BATCH = 5_000_000
# An endless episode is played until the discount has fallen to this.
_LAST_DISCOUNT = 1e-7


@dataclass(frozen=True)
class ModelScorer(Scorer):
    """Its preferences are uniform ones, one inside each optimal policy's region, then corners."""

    model: MOMDP
    front: Front
    """The model's coverage set."""
    corners_left_out: int
    optimal_values: Floats
    reference: Floats

    def returns_of(self, ask: Actions, by_step: bool, known: dict[bytes, Floats]) -> Floats:
        model, space = self.model, gym.spaces.Discrete(self.model.n_actions)
        live = live_states(model, model.horizon) if by_step and model.horizon else [~model.terminal]
        steps, states = np.nonzero(live)
        observations = self._shown(states.tolist())
        fallback = model.allowed.argmax(axis=1)
        table = np.tile(fallback, (len(live), 1))
        returns = []
        for batch in _batches(self.preferences, model.n_states * self.problem.episode_limit):
            answers = ask(observations, steps, batch)
            actions = scoring.checked_actions(space, answers, len(batch) * len(states))
            actions = actions.reshape(len(batch), -1)
            for row in np.where(model.allowed[states, actions], actions, fallback[states]):
                if (key := hashlib.blake2b(row.tobytes(), digest_size=16).digest()) not in known:
                    table[steps, states] = row
                    known[key] = evaluate(model, table if len(table) > 1 else table[0])
                returns.append(known[key])
        return np.array(returns)[:, None]

    def play(self, policies: Sequence[BatchPolicy]) -> Floats:
        """On the model, since the environment's time limit is no part of a discounted problem."""
        model, env = self.model, TabularEnv(self.model)
        count = 1 if self.problem.deterministic else self.episodes
        envs = [PlainEnv(copy.copy(env), model.n_objectives) for _ in range(count)]
        steps = model.horizon or steps_until(model.gamma, _LAST_DISCOUNT)

        def returns_of(policy: BatchPolicy) -> Floats:
            def on_states(states: Sequence[int], step: int, rewards: Floats) -> Ints:
                return policy(self._shown(states), step, rewards)

            return scoring.play_episodes(envs, on_states, model.gamma, steps)

        returns: Floats = np.array(list(map(returns_of, policies))) * self.signs
        return returns

    def scores(self, returns: Floats, front: Floats) -> dict[str, Any]:
        utility = np.einsum("nd,nd->n", self.preferences, returns.mean(axis=1) * self.signs)
        scores = measures.utility_scores(utility, self.optimal_values, self.n_uniform)
        volume = measures.volume(front * self.signs, self.reference * self.signs)
        return scores | {"hypervolume": volume}

    def description(self) -> dict[str, Any]:
        shown, front = len(self.preferences) - self.n_corners, self.front
        best = front.returns[front.best(self.preferences)]
        return super().description() | {
            "samples": self.problem.samples,
            "preferences": self.preferences[:shown].tolist(),
            "optimal_values": self.optimal_values[:shown].tolist(),
            "corners_left_out": self.corners_left_out,
            "optimal": self.scores(best[:, None], front.returns),
        }

    def pareto_description(self) -> dict[str, Any]:
        """The true Pareto front, as far as a few seconds' search finds it."""
        front = search_pareto(self.model, 0.0, MOST_PARETO_POINTS)
        volume = measures.volume(front.returns * self.signs, self.reference * self.signs)
        return {"returns": front.returns.tolist(), "gap": front.gap, "hypervolume": volume}

    def _shown(self, states: Sequence[int]) -> list[Any]:
        return [self.problem.observations[state] for state in states]


def model_scorer(entry: EnvironmentSpec, problem: Problem, model: MOMDP) -> ModelScorer:
    front = search_front(model, 0.0, None)
    corners = _corners(front)
    kept = np.random.default_rng(0).permutation(corners)[:MOST_CORNERS]
    uniform = scoring.uniform_preferences(model.n_objectives, measures.UNIFORM_PREFERENCES)
    preferences = np.vstack([uniform, front.weights, kept])
    batches = _batches(preferences, model.n_states * (model.horizon or 1))
    below = measures.point_below(front.returns * model.signs) * model.signs
    return ModelScorer(
        problem=problem,
        preferences=preferences,
        n_uniform=len(uniform),
        signs=model.signs,
        show_step=_step_matters(model, front) if entry.show_step is None else entry.show_step,
        episodes=entry.episodes or scoring.EPISODES,
        reference=below if entry.reference is None else np.array(entry.reference),
        model=model,
        front=front,
        n_corners=len(kept),
        corners_left_out=len(corners) - len(kept),
        optimal_values=np.concatenate([solve(model, w, tolerance=0).value for w in batches]),
    )


def _corners(front: Front) -> Floats:
    corners = np.vstack(front.regions()).clip(0)
    return corners[np.unique(corners.round(9), axis=0, return_index=True)[1]]


def _step_matters(model: MOMDP, front: Front) -> bool:
    """Whether some optimal policy earns less when it keeps to the rule of its first step."""
    if model.horizon is None:
        return False
    kept = np.array([evaluate(model, policy[0]) for policy in front.policies])
    loss = np.einsum("kd,kd->k", front.weights, (front.returns - kept) * front.signs)
    return bool(loss.max() > measures.rounding_of(front.returns))


def _batches(preferences: Floats, entries_each: int) -> list[Floats]:
    size = max(1, _ENTRIES_PER_BATCH // max(1, entries_each))
    return [preferences[first : first + size] for first in range(0, len(preferences), size)]
