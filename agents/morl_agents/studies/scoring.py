"""What a learner's policies earn: exactly on a model, or else by seeded episodes.

Returns are shaped (policies, episodes, d), where an exact return counts as one episode.
"""

import copy
import hashlib
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.random import mtrand
from scipy import sparse, special

from morl_agents.evaluation import indicators
from morl_agents.studies.learner import Conditioned, Lineup
from morl_agents.studies.problem import SCORING_SEED, Problem, steps_until, successors
from morl_agents.studies.spec import EnvironmentSpec
from morl_agents.studies.views import PlainEnv
from morl_envs._support.arrays import Floats
from morl_envs._support.text import label_text
from morl_envs.model.momdp import MOMDP
from morl_envs.model.preferences import check_preferences, draw_preference, sample_preferences
from morl_envs.planning.evaluation import evaluate
from morl_envs.planning.fronts.coverage import search_front
from morl_envs.planning.fronts.front import Front
from morl_envs.planning.pareto.search import search_pareto
from morl_envs.planning.solving import solve
from morl_envs.simulation.play import play
from morl_envs.simulation.policy import Policy
from morl_envs.simulation.rollout import episode_returns
from morl_envs.wrappers.stack import time_limit
from morl_envs.wrappers.tabular_env import TabularEnv

MOST_PARETO_POINTS = 1_000
_EPISODES = 20
# Without a model each preference costs its own episodes, so there are far fewer.
_UNIFORM_ON_MODEL, _UNIFORM_BY_EPISODES = 256, 16
# The worst loss is also sought inside each optimal policy's region and at its corners. Each such
# probe costs a plan at every checkpoint, so a model with many states and steps gets fewer.
_FEWEST_PROBES, _MOST_PROBES, _ENTRIES_OF_ALL_PROBES = 128, 4_000, 500_000
_ENTRIES_PER_BATCH, _ENVS_PER_BATCH = 5_000_000, 256
# An episode is played until the discount has fallen to this: on a model, and in the environment.
_LAST_DISCOUNT_ON_MODEL, _LAST_DISCOUNT = 1e-7, 1e-4
# Seeing the step multiplies a baseline's states by the horizon. It is shown only where ignoring it
# costs this share of the utility, a tenth of the closest quality that a study reports.
_STEP_MATTERS = 1e-3

Policies = Callable[[Floats], Conditioned | Lineup]
"""A learner's `policy`."""


@dataclass
class Scorer(ABC):
    problem: Problem
    preferences: Floats
    """(n, d). Means are over the first `n_uniform`, and the worst loss is over all."""
    n_uniform: int
    n_shown: int
    """The report offers this many of the first."""
    is_listed: bool
    """Whether the spec lists the preferences."""
    signs: Floats
    show_step: bool
    episodes: int
    """How many episodes estimate a return that cannot be computed."""
    reference: Floats | None
    """Of the hypervolume; None where it has to wait for the runs."""

    def draw_preference(self, rng: np.random.Generator) -> Floats:
        """A preference for training, from the distribution that the means are over."""
        if self.is_listed:
            return np.array(self.preferences[rng.integers(self.n_uniform)])
        return draw_preference(self.problem.n_objectives, rng)

    @abstractmethod
    def returns(self, policies: Policies) -> Floats:
        """Those of the policy for each preference."""

    @abstractmethod
    def play(self, policies: Sequence[Policy]) -> Floats:
        """The returns of any policies, by playing them."""

    @abstractmethod
    def scores(self, returns: Floats, front: Floats) -> dict[str, Any]:
        """A checkpoint's scores, from the returns for the preferences and the front (k, d)."""

    def description(self, has_pareto_method: bool = False) -> dict[str, Any]:
        """The problem and how it is scored, as plain data for the study's folder."""
        problem, space = self.problem, self.problem.action_space
        n_actions = space.n if isinstance(space, gym.spaces.Discrete) else np.prod(space.shape or 1)
        return {
            "objectives": list(problem.objectives),
            "signs": self.signs.tolist(),
            "actions": [str(action) for action in range(n_actions)],
            "continuous_actions": isinstance(space, gym.spaces.Box),
            "gamma": problem.gamma,
            "horizon": problem.horizon,
            "episode_limit": problem.episode_limit,
            "sources": problem.sources,
            "show_step": self.show_step,
            "episodes": self.episodes,
            "preferences": self.preferences[: self.n_shown].tolist(),
            "n_uniform": self.n_uniform,
            "n_preferences": len(self.preferences),
            "reference": None if self.reference is None else self.reference.tolist(),
            "scored_on": "episodes",
            "pareto": None,
        }


@dataclass
class ModelScorer(Scorer):
    """Its preferences are uniform ones, the axes, and probes of the optimal policies' regions."""

    reference: Floats
    model: MOMDP
    front: Front
    """The model's coverage set."""
    corners_left_out: int
    optimal_values: Floats
    _evaluated: dict[bytes, Floats] = field(default_factory=dict)

    def returns(self, policies: Policies) -> Floats:
        found = []
        for batch in _batches(self.preferences, self.model):
            policy = policies(batch)
            if isinstance(policy, Conditioned):
                found.append(np.array(list(map(self._evaluate, self._tables(policy))))[:, None])
            else:
                distinct = list(dict.fromkeys(policy.members))
                found.append(self.play(distinct)[[distinct.index(p) for p in policy.members]])
        return np.concatenate(found)

    def play(self, policies: Sequence[Policy]) -> Floats:
        """On the model, since the environment has no way past its own time limit."""
        model, tabular = self.model, TabularEnv(self.model)
        shown = self.problem.observations.__getitem__

        def make_env() -> gym.Env[Any, Any]:
            env = PlainEnv(copy.copy(tabular), model.n_objectives)
            return gym.wrappers.TransformObservation(env, shown, None)

        episodes = 1 if self.problem.deterministic else self.episodes
        steps = model.horizon or steps_until(model.gamma, _LAST_DISCOUNT_ON_MODEL)
        returns = [_played(make_env, Lineup([p]), episodes, model.gamma, steps) for p in policies]
        signed: Floats = np.concatenate(returns) * self.signs
        return signed

    def scores(self, returns: Floats, front: Floats) -> dict[str, Any]:
        utility = np.einsum("nd,nd->n", self.preferences, returns.mean(axis=1) * self.signs)
        scores = indicators.utility_scores(utility, self.optimal_values, self.n_uniform)
        return scores | {"hypervolume": self._volume(front)}

    def description(self, has_pareto_method: bool = False) -> dict[str, Any]:
        front, pareto = self.front, None
        # With chance the Pareto front is huge, so it is sought only for a Pareto method.
        if self.problem.deterministic or has_pareto_method:
            found = search_pareto(self.model, 0.0, MOST_PARETO_POINTS)
            pareto = {"returns": found.returns.tolist(), "gap": found.gap}
            pareto["hypervolume"] = self._volume(found.returns)
        best = indicators.utility_scores(self.optimal_values, self.optimal_values, self.n_uniform)
        return super().description() | {
            "scored_on": "sampled model" if self.problem.samples else "true model",
            "samples": self.problem.samples,
            "objectives": list(front.objectives),
            "actions": [label_text(action) for action in self.model.actions],
            "n_states": self.model.n_states,
            "returns": front.returns.tolist(),
            "gap": front.gap,
            "complete": front.complete,
            "pareto": pareto,
            "optimal_values": self.optimal_values[: self.n_shown].tolist(),
            "corners_left_out": self.corners_left_out,
            "optimal": best | {"hypervolume": self._volume(front.returns)},
        }

    def _tables(self, policy: Conditioned) -> Any:
        """Actions (n, H or 1, S). Each policy is asked only about the states that it can reach."""
        model, n = self.model, policy.n
        steps = model.horizon if policy.by_step else None
        leads_to, fallback = successors(model), model.allowed.argmax(axis=1)
        tables = np.tile(fallback.astype(np.int32), (n, steps or 1, 1))
        due = np.tile((model.initial > 0) & ~model.terminal, (n, 1))
        asked = np.zeros_like(due)
        for step in range(steps) if steps else count():
            rows, states = np.nonzero(due)
            if not len(rows):
                break
            distinct, which = np.unique(states, return_inverse=True)
            observations = [self.problem.observations[state] for state in distinct.tolist()]
            answers = policy.actions(observations, step if steps else 0, which, rows)
            actions = _checked_actions(self.problem.action_space, answers, len(rows))
            actions = np.where(model.allowed[states, actions], actions, fallback[states])
            tables[rows, step if steps else 0, states] = actions
            pairs = states * model.n_actions + actions
            starts = np.searchsorted(rows, np.arange(n + 1))
            taken = sparse.csr_array((np.ones(len(rows)), pairs, starts), (n, leads_to.shape[0]))
            if not steps:
                asked |= due
            due = ((taken @ leads_to).toarray() > 0) & ~asked
        return tables

    def _evaluate(self, table: Any) -> Floats:
        """Many preferences share a policy, and so do a run's checkpoints."""
        key = hashlib.blake2b(table.tobytes(), digest_size=16).digest()
        if key not in self._evaluated:
            self._evaluated[key] = evaluate(self.model, table if len(table) > 1 else table[0])
        return self._evaluated[key]

    def _volume(self, returns: Floats) -> float:
        return indicators.volume(returns * self.signs, self.reference * self.signs)


@dataclass
class EpisodeScorer(Scorer):
    """Every policy of every agent plays the same seeded episodes."""

    def returns(self, policies: Policies) -> Floats:
        size = max(1, _ENVS_PER_BATCH // self.episodes)
        starts = range(0, len(self.preferences), size)
        batches = (self.preferences[first : first + size] for first in starts)
        return np.concatenate([self._played(policies(batch)) for batch in batches])

    def play(self, policies: Sequence[Policy]) -> Floats:
        return np.concatenate([self._played(Lineup([policy])) for policy in policies])

    def scores(self, returns: Floats, front: Floats) -> dict[str, Any]:
        """The losses and the hypervolume need the best of all runs, so `returns` are kept."""
        utilities = np.einsum("nd,ned->ne", self.preferences, returns)
        by_episode, margin = utilities[: self.n_uniform].mean(axis=0), None
        if (n := len(by_episode)) > 1:
            margin = float(special.stdtrit(n - 1, 0.975) * by_episode.std(ddof=1) / math.sqrt(n))
        return {
            "expected_utility": float(by_episode.mean()),
            "expected_utility_margin": margin,
            "returns": returns.mean(axis=1).tolist(),
        }

    def _played(self, policy: Conditioned | Lineup) -> Floats:
        problem, steps = self.problem, _scored_steps(self.problem)

        def make_env() -> gym.Env[Any, Any]:
            return PlainEnv(problem.make_env(problem.horizon or steps), problem.n_objectives)

        return _played(make_env, policy, self.episodes, problem.gamma, steps)


def make_scorer(entry: EnvironmentSpec, problem: Problem) -> Scorer:
    if problem.model is None:
        return _episode_scorer(entry, problem)
    model, d = problem.model, problem.n_objectives
    affordable = _ENTRIES_OF_ALL_PROBES // (model.n_states * (model.horizon or 1))
    n_probes = int(np.clip(affordable, _FEWEST_PROBES, _MOST_PROBES))
    front = search_front(model, 0.0, 4 * n_probes)
    corners = np.vstack(front.regions()).clip(0)
    corners = corners[np.unique(corners.round(9), axis=0, return_index=True)[1]]
    shuffled = np.random.default_rng(0).permutation
    probes = np.vstack([shuffled(front.weights), shuffled(corners)])
    uniform = _uniform_preferences(d, _UNIFORM_ON_MODEL)
    preferences = np.vstack([uniform, np.eye(d), probes[:n_probes]])
    values = [solve(model, batch, tolerance=0).value for batch in _batches(preferences, model)]
    below = indicators.point_below(front.returns * model.signs) * model.signs
    return ModelScorer(
        problem=problem,
        preferences=preferences,
        n_uniform=len(uniform),
        n_shown=len(uniform),
        is_listed=False,
        signs=model.signs,
        show_step=_step_matters(model, front) if entry.show_step is None else entry.show_step,
        episodes=entry.episodes or _EPISODES,
        reference=below if entry.reference is None else np.array(entry.reference),
        model=model,
        front=front,
        corners_left_out=max(0, len(probes) - n_probes),
        optimal_values=np.concatenate(values),
    )


def _episode_scorer(entry: EnvironmentSpec, problem: Problem) -> EpisodeScorer:
    d, steps = problem.n_objectives, _scored_steps(problem)
    if problem.horizon is None:
        with closing(problem.make_env(steps)) as env:
            if (limit := time_limit(env) or steps) < steps:
                raise ValueError(
                    f"its episodes end after {limit} steps, so no longer one can be scored; "
                    "remove horizon = inf"
                )
    if isinstance(entry.preferences, list):
        preferences = uniform = np.atleast_2d(check_preferences(entry.preferences, d))
    elif d == 1:
        preferences = uniform = np.ones((1, 1))
    else:
        uniform = _uniform_preferences(d, entry.preferences or _UNIFORM_BY_EPISODES)
        preferences = np.vstack([uniform, np.eye(d)])
    # With no model to ask, the step is taken to matter unless the discount has all but ended it.
    step_may_matter = problem.finite and problem.gamma ** (problem.horizon or math.inf) > 0.5
    return EpisodeScorer(
        problem=problem,
        preferences=preferences,
        n_uniform=len(uniform),
        n_shown=len(preferences),
        is_listed=isinstance(entry.preferences, list),
        signs=np.ones(d),
        show_step=step_may_matter if entry.show_step is None else entry.show_step,
        episodes=entry.episodes or _EPISODES,
        reference=None if entry.reference is None else np.array(entry.reference),
    )


class _ScoringEpisode(gym.Wrapper[Any, Any, Any, Any]):
    """One seeded episode, which gets the same luck whatever is played beside it.

    Some environments, such as minecart, draw from NumPy's global generator. So each episode puts
    its own stream behind that generator before it steps.
    """

    def __init__(self, env: gym.Env[Any, Any], seed: int) -> None:
        super().__init__(env)
        self._seed, self._bits = seed, np.random.MT19937(seed)
        self._n_actions = getattr(env.action_space, "n", None)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        random.seed(self._seed)
        return self._with_own_stream(self.env.reset, seed=self._seed)

    def step(self, action: Any) -> Any:
        if not (isinstance(action, np.integer) and 0 <= action < (self._n_actions or 0)):
            action = _checked_actions(self.action_space, np.array([action]), 1)[0]
        return self._with_own_stream(self.env.step, action)

    def _with_own_stream(self, call: Callable[..., Any], *given: Any, **named: Any) -> Any:
        others = mtrand.get_bit_generator()
        mtrand.set_bit_generator(self._bits)
        try:
            return call(*given, **named)
        finally:
            mtrand.set_bit_generator(others)


def _played(
    make_env: Callable[[], gym.Env[Any, Any]],
    policy: Conditioned | Lineup,
    episodes: int,
    gamma: float,
    steps: int,
) -> Floats:
    """The returns (n, episodes, d). All episodes advance together, so a network is called once."""
    with ExitStack() as stack:
        envs = [
            stack.enter_context(_ScoringEpisode(make_env(), SCORING_SEED + episode))
            for episode in range(episodes)
            for _ in range(policy.n)
        ]
        returns = episode_returns(play(envs, policy, len(envs), horizon=steps), gamma)
    return returns.reshape(episodes, policy.n, -1).swapaxes(0, 1)


def _checked_actions(space: Any, actions: Any, n: int) -> Any:
    """An agent's `n` answers as an array with a row for each."""
    actions = np.asarray(actions)
    if isinstance(space, gym.spaces.Box):
        if actions.size != n * space.shape[0] or not np.isfinite(actions).all():
            raise ValueError(f"the agent must answer with {space.shape[0]} finite numbers")
        return actions.reshape(n, -1)
    if actions.size != n or actions.dtype.kind not in "iu":
        raise TypeError("the agent must answer with one integer action for each observation")
    if actions.min() < 0 or actions.max() >= space.n:
        raise ValueError(f"the agent chose an action outside 0 to {space.n - 1}")
    return actions.ravel()


def _scored_steps(problem: Problem) -> int:
    faded = steps_until(problem.gamma, _LAST_DISCOUNT) if problem.gamma < 1 else None
    return min(filter(None, (problem.horizon, faded)))


def _uniform_preferences(d: int, n: int) -> Floats:
    """The centres of n equal cells of the simplex where it has such, and else a seeded sample."""
    if d == 2:
        first = (np.arange(n) + 0.5) / n
        return np.column_stack([first, 1 - first])
    k = math.isqrt(n)
    if d != 3 or k * k != n:
        return sample_preferences(d, n, seed=0)
    # Cutting each side into k gives k² triangles, some upright and the rest upside down.
    upright = [(i + 1 / 3, j + 1 / 3) for i in range(k) for j in range(k - i)]
    inverted = [(i + 2 / 3, j + 2 / 3) for i in range(k) for j in range(k - i - 1)]
    centres = np.array(sorted(upright + inverted)) / k
    return np.column_stack([centres, 1 - centres.sum(axis=1)])


def _step_matters(model: MOMDP, front: Front) -> bool:
    """Whether some optimal policy earns clearly less when it keeps to its first step's rule."""
    if model.horizon is None:
        return False
    first_rules = [policy[0] if np.ndim(policy) == 2 else policy for policy in front.policies]
    kept = np.array([evaluate(model, rule) for rule in first_rules])
    best, earned = ((front.weights * x * front.signs).sum(axis=1) for x in (front.returns, kept))
    return bool((best - earned).max() > _STEP_MATTERS * np.abs(best).mean())


def _batches(preferences: Floats, model: MOMDP) -> list[Floats]:
    size = max(1, _ENTRIES_PER_BATCH // (model.n_states * (model.horizon or 1)))
    return [preferences[first : first + size] for first in range(0, len(preferences), size)]
