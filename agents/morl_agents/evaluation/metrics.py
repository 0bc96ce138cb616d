"""Exact scores of agents on a true model. Agents never import this."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from morl_agents.core.episode import Episode
from morl_agents.core.online import OnlineAgent
from morl_agents.policy import TablePolicy, positions_in
from morl_envs._support.arrays import Floats
from morl_envs.model.momdp import MOMDP
from morl_envs.model.preferences import check_preferences, sample_preferences
from morl_envs.planning.evaluation import evaluate
from morl_envs.planning.fronts.corners import corners_of
from morl_envs.planning.fronts.coverage import search_front
from morl_envs.planning.solving import planner_for, solve
from morl_envs.wrappers.tabular_env import with_horizon

_MOST_CORNERS = 4_000
_MOST_PROBES = 5_000


class HasPolicies(Protocol):
    """An agent or a certificate."""

    def policy(self, w: ArrayLike) -> TablePolicy: ...


class UtilityLoss(NamedTuple):
    """What `utility_loss` found.

    Attributes:
        worst: the largest loss.
        mean: over uniformly drawn preferences, or over those that were given.
        whole_simplex: whether `worst` covers every preference, and not only those that were tried.
    """

    worst: float
    mean: float
    whole_simplex: bool


class RegretMeter:
    """A callback that scores each episode's policy exactly: V*(w) less its value, from the start.

    An agent that plans again within an episode has no one policy to score. Its regret is the sum of
    V* - Q* along the path that it took, whose expectation is the same quantity.

    Args:
        model: the true model. It is given the agent's horizon and discount.

    Raises:
        ValueError: when it is called for an episode that has no linear preference.
    """

    def __init__(self, model: MOMDP) -> None:
        self.model = model
        self._regrets: list[float] = []

    def __call__(self, episode: Episode) -> None:
        agent, w = episode.agent, episode.preference
        if w is None or agent.scalarize is not None:
            raise ValueError("regret needs a linear preference in each episode; give preferences=")
        self.model = as_learned_by(agent, self.model)
        if agent.plans_again:
            self._regrets.append(_regret_along(episode, self.model))
            return
        played = evaluate(self.model, episode.policy.on(self.model)) * self.model.signs @ w
        self._regrets.append(max(solve(self.model, w).value - played, 0.0))

    @property
    def regrets(self) -> Floats:
        """One for each episode so far."""
        return np.array(self._regrets)

    @property
    def total(self) -> float:
        """Their sum."""
        return sum(self._regrets)


def as_learned_by(agent: OnlineAgent, model: MOMDP) -> MOMDP:
    """The model with the length and the discount of the agent's episodes; itself if it has them."""
    if (model.horizon, model.gamma) == (agent.episode_length, agent.gamma):
        return model
    return with_horizon(model, agent.episode_length).replace(gamma=agent.gamma)


def _regret_along(episode: Episode, model: MOMDP) -> float:
    """Σ γ^h (V*_h(s_h) - Q*_h(s_h, a_h)) over the steps of an episode."""
    steps, states = episode.transitions, episode.agent.experience.states
    state = steps.state
    if not states.fixed:
        theirs = np.full(len(states) + 1, -1)
        theirs[positions_in(model, states)] = np.arange(model.n_states)
        state = theirs[state]
    q = _optimal_q(model, episode.preference)[steps.step, state]
    gaps = q.max(axis=1) - q[np.arange(len(q)), steps.action]
    return float(model.gamma**steps.step @ gaps)


def _optimal_q(model: MOMDP, w: Any) -> Floats:
    """Q* (H, S, A) of a model with a horizon."""
    shape = model.horizon or 1, *model.allowed.shape
    rewards = np.where(model.allowed, model.rewards @ (w * model.signs), -np.inf)
    q, values = np.array(np.broadcast_to(rewards, shape)), np.zeros(model.n_states)
    continuation = planner_for(model).continuation
    for q_h in q[::-1]:
        q_h += model.gamma * (continuation @ values)[:-1].reshape(q_h.shape)
        values = np.where(model.terminal, 0.0, q_h.max(axis=1))
    return q


def policy_returns(policies: Iterable[TablePolicy], model: MOMDP) -> Floats:
    """Each policy's true return, (n, d)."""
    found: dict[bytes, Floats] = {}
    rows = []
    for policy in policies:
        if (key := policy.table.tobytes()) not in found:
            found[key] = evaluate(model, policy.on(model))
        rows.append(found[key])
    return np.array(rows)


def played_returns(agent: HasPolicies, model: MOMDP, preferences: ArrayLike) -> Floats:
    """The true return of the policy that an agent plays for each preference.

    Args:
        agent: an agent or a certificate.
        model: the true model. If it has no horizon, it is given the agent's.
        preferences: (n, d), or one (d,).

    Returns:
        (n, d), in the model's own signs.

    Raises:
        ValueError: the model has other states or actions than the agent.
    """
    weights = np.atleast_2d(check_preferences(preferences, model.n_objectives))
    return policy_returns(map(agent.policy, weights), _as_played(agent.policy(weights[0]), model))


def _as_played(policy: TablePolicy, model: MOMDP) -> MOMDP:
    """A policy for H steps is played for H steps, even if the model knows of no time limit."""
    return with_horizon(model, model.horizon or policy.horizon)


def utility_loss(
    agent: HasPolicies,
    model: MOMDP,
    preferences: ArrayLike | None = None,
    *,
    samples: int = 200,
    seed: int = 0,
) -> UtilityLoss:
    """What the policy *played* for a preference loses against the true optimum.

    Without `preferences`, the worst case is sought at the corners of every cell of the agent's own
    coverage set. On a cell its return is one vector, so the loss is convex and peaks at a corner.
    That takes the agent's play as constant on a cell, which can fail only in states that its model
    never reaches from the start. Where the corners are too many, it falls back on the axes and
    the samples.

    Args:
        agent: an agent or a certificate.
        model: the true model. If it has no horizon, it is given the agent's.
        preferences: (n, d), to score these alone.
        samples: how many uniform preferences the mean is taken over.
        seed: of those.

    Returns:
        The worst and the mean loss.

    Raises:
        ValueError: the model has other states or actions than the agent.
    """
    d, probes = model.n_objectives, None
    if preferences is None:
        typical = sample_preferences(d, samples, seed)
        probes = _corner_probes(agent)
        weights = np.vstack([typical, np.eye(d), *([] if probes is None else [probes])])
    else:
        weights = typical = np.atleast_2d(check_preferences(preferences, d))
    model = _as_played(agent.policy(weights[0]), model)
    played = (played_returns(agent, model, weights) * model.signs * weights).sum(axis=1)
    loss = np.maximum(solve(model, weights).value - played, 0.0)
    return UtilityLoss(float(loss.max()), float(loss[: len(typical)].mean()), probes is not None)


def _corner_probes(agent: HasPolicies) -> Floats | None:
    """Each corner of each cell, moved just inside it."""
    front = getattr(agent, "front", None)
    if callable(front):
        if getattr(agent, "scalarize", None) is not None or not getattr(agent, "steps", 0):
            return None
        front = search_front(agent.model(), 0.0, _MOST_CORNERS)  # type: ignore[attr-defined]
    if front is None or not front.complete:
        return None
    corners = corners_of(front.returns * front.signs)
    if len(corners.corner) > _MOST_PROBES:
        return None
    at = corners.weights[corners.corner]
    probes: Floats = at + 1e-6 * (front.weights[corners.point] - at)
    return probes
