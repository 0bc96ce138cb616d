"""The preferences that every agent on a problem is asked about, and the scores of its answers."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import moocore
import numpy as np

from morl_agents.evaluation.metrics import hypervolume
from morl_agents.experiments.problem import Problem, live_states
from morl_agents.experiments.spec import EnvironmentSpec
from morl_envs._support.arrays import Floats, Ints
from morl_envs.model.momdp import MOMDP
from morl_envs.model.preferences import sample_preferences
from morl_envs.planning.evaluation import evaluate
from morl_envs.planning.fronts.coverage import search_front
from morl_envs.planning.fronts.front import Front
from morl_envs.planning.solving import solve

UNIFORM_PREFERENCES = 256
MOST_CORNERS = 4_000
MOST_EXACT_OBJECTIVES = 6
_ENTRIES_PER_BATCH = 5_000_000

Actions = Callable[[list[Any], Ints, Floats], Ints]
"""An agent's actions (n, m) for m observations, their steps, and n preferences."""


@dataclass(frozen=True)
class ModelScorer:
    """Scores policies exactly, on the problem's model."""

    problem: Problem
    front: Front
    preferences: Floats
    """(n, d): the uniform ones, one inside each optimal policy's region, then regions' corners."""
    n_corners: int
    corners_left_out: int
    optimal_values: Floats
    reference: Floats
    """Of the hypervolume, in the model's own signs."""
    show_step: bool

    def scores(self, returns: Floats) -> dict[str, float]:
        """From the return (n, d) of the policy played for each preference."""
        signs = self.problem.model.signs
        utility = np.einsum("nd,nd->n", self.preferences, returns * signs)
        loss = self.optimal_values - utility
        loss[loss <= rounding_of(self.optimal_values)] = 0.0
        return {
            "max_utility_loss": float(loss.max()),
            "mean_utility_loss": float(loss[:UNIFORM_PREFERENCES].mean()),
            "expected_utility": float(utility[:UNIFORM_PREFERENCES].mean()),
            "hypervolume": _volume(np.unique(returns * signs, axis=0), self.reference * signs),
        }

    def description(self) -> dict[str, Any]:
        """How the scores are made, as plain data for the study's folder."""
        shown = len(self.preferences) - self.n_corners
        return {
            "samples": self.problem.samples,
            "episode_limit": self.problem.episode_limit,
            "show_step": self.show_step,
            "preferences": self.preferences[:shown].tolist(),
            "optimal_values": self.optimal_values[:shown].tolist(),
            "n_preferences": len(self.preferences),
            "corners_left_out": self.corners_left_out,
            "reference": self.reference.tolist(),
            "optimal": self.scores(self.front.returns[self.front.best(self.preferences)]),
        }

    def returns_of(self, ask: Actions, by_step: bool, known: dict[bytes, Floats]) -> Floats:
        """The exact return (n, d) of the policy that `ask` gives for each preference.

        `known` caches the returns of a run's policies, since most of them come again.
        """
        model = self.problem.model
        live = live_states(model, model.horizon) if by_step and model.horizon else [~model.terminal]
        steps, states = np.nonzero(live)
        observations = [self.problem.observations[state] for state in states.tolist()]
        fallback = model.allowed.argmax(axis=1)
        table = np.tile(fallback, (len(live), 1))
        returns = []
        for batch in _batches(self.preferences, model.n_states * self.problem.episode_limit):
            actions = _checked(model, ask(observations, steps, batch), (len(batch), len(states)))
            for row in np.where(model.allowed[states, actions], actions, fallback[states]):
                if (key := hashlib.blake2b(row.tobytes(), digest_size=16).digest()) not in known:
                    table[steps, states] = row
                    known[key] = evaluate(model, table if len(table) > 1 else table[0])
                returns.append(known[key])
        return np.array(returns)


def model_scorer(entry: EnvironmentSpec, problem: Problem) -> ModelScorer:
    model = problem.model
    front = search_front(model, 0.0, None)
    corners = _corners(front)
    kept = np.random.default_rng(0).permutation(corners)[:MOST_CORNERS]
    preferences = np.vstack([_uniform(model.n_objectives), front.weights, kept])
    batches = _batches(preferences, model.n_states * (model.horizon or 1))
    optimal = np.concatenate([solve(model, batch, tolerance=0).value for batch in batches])
    return ModelScorer(
        problem,
        front,
        preferences,
        len(kept),
        len(corners) - len(kept),
        optimal,
        _reference(entry.reference, front),
        _step_matters(model, front) if entry.show_step is None else entry.show_step,
    )


def rounding_of(values: Floats) -> float:
    """A difference smaller than this is the solver's rounding error."""
    return 1e-9 * float(np.abs(values).max())


def _volume(points: Floats, reference: Floats) -> float:
    """The exact hypervolume takes time exponential in the objectives, so many get an estimate."""
    if len(reference) <= MOST_EXACT_OBJECTIVES:
        return hypervolume(points, reference)
    return float(moocore.hv_approx(points, ref=reference, maximise=True, nsamples=50_000))


def _uniform(n_objectives: int) -> Floats:
    if n_objectives != 2:
        return sample_preferences(n_objectives, UNIFORM_PREFERENCES, seed=0)
    first = (np.arange(UNIFORM_PREFERENCES) + 0.5) / UNIFORM_PREFERENCES
    return np.column_stack([first, 1 - first])


def _corners(front: Front) -> Floats:
    corners = np.vstack(front.regions()).clip(0)
    return corners[np.unique(corners.round(9), axis=0, return_index=True)[1]]


def _reference(given: list[float] | None, front: Front) -> Floats:
    """By default, a tenth of the front's range below its worst value in each objective."""
    if given is not None:
        return np.array(given)
    points = front.returns * front.signs
    span, size = np.ptp(points, axis=0), np.abs(points).max(axis=0)
    margin = np.where(span > 1e-9 * size, span, np.where(size > 0, size, 1.0)) / 10
    reference: Floats = (points.min(axis=0) - margin) * front.signs
    return reference


def _step_matters(model: MOMDP, front: Front) -> bool:
    """Whether some optimal policy earns less when it keeps to the rule of its first step."""
    if model.horizon is None:
        return False
    kept = np.array([evaluate(model, policy[0]) for policy in front.policies])
    loss = np.einsum("kd,kd->k", front.weights, (front.returns - kept) * front.signs)
    return bool(loss.max() > rounding_of(front.returns))


def _batches(preferences: Floats, entries_each: int) -> list[Floats]:
    size = max(1, _ENTRIES_PER_BATCH // max(1, entries_each))
    return [preferences[first : first + size] for first in range(0, len(preferences), size)]


def _checked(model: MOMDP, actions: Ints, shape: tuple[int, int]) -> Ints:
    if actions.size != shape[0] * shape[1] or actions.dtype.kind not in "iu":
        raise TypeError("the agent must answer with one integer action for each observation")
    if actions.min() < 0 or actions.max() >= model.n_actions:
        raise ValueError(f"the agent chose an action outside 0 to {model.n_actions - 1}")
    return actions.reshape(shape)
