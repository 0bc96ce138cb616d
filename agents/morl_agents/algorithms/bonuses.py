"""Bonuses for MO-UCBVI other than the printed one: our default, and one that the user writes."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from morl_agents.algorithms.backup import backup, ceilings, moments, only_allowed
from morl_agents.core.scalarization import ScalarRewards
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.compiled import compiled, internal
from morl_envs.counts.experience import Experience
from morl_envs.counts.transitions import Counts

BonusFunction = Callable[[Ints, Floats, int], ArrayLike]


class Bonus(Protocol):
    def q_values(
        self, history: Experience, rewards: ScalarRewards, horizon: int, gamma: float
    ) -> Floats:
        """The optimistic Q (H, S, A), with -inf for an action that is not allowed."""


class OwnBonus(NamedTuple):
    """Q_h = r_h + γ P̂V + function(N, Var V, H - h). An untried pair leads to the best there is."""

    function: BonusFunction
    scale: float

    def q_values(
        self, history: Experience, rewards: ScalarRewards, horizon: int, gamma: float
    ) -> Floats:
        shape, tried = history.visits.shape, history.visits > 0
        r = only_allowed(rewards.unseen_as(rewards.high), history.allowed)
        most = ceilings(r, rewards.high, horizon, gamma, True)
        q, values = np.empty((horizon, *shape)), np.zeros(shape[0])
        for h in reversed(range(horizon)):
            mean, variance = (x.reshape(shape) for x in moments(history.counts, values, 0.0))
            b = _checked(self.function(np.maximum(history.visits, 1), variance, horizon - h), shape)
            future = np.where(tried, mean, values.max(initial=most[h + 1]))
            q[h] = r[..., min(h, r.shape[2] - 1)] + gamma * future + self.scale * b
            values = q[h].max(axis=1)
        return q


def _checked(bonus: ArrayLike, shape: tuple[int, ...]) -> Floats:
    b = np.asarray(bonus)
    is_numeric = b.shape in ((), shape) and b.dtype.kind in "fiub"
    if not (is_numeric and np.isfinite(b).all()):
        found = "NaN or infinity" if is_numeric else f"{b.dtype} of shape {b.shape}"
        raise ValueError(
            f"bonus(visits, variance, steps_left) must return a finite number, or finite numbers "
            f"of shape {shape}; it returned {found}"
        )
    return b


class VarianceBonus(NamedTuple):
    """The default: a heuristic in the manner of Bernstein's inequality, with c = scale / 2.

        Q = r + γ min(G, P̂V + c √(L Var V / N) + c M (U - P̂V) / (N + 1)),   or r + γ G if N = 0

    G is the most that the remaining steps can pay. The last term allows for a successor that has
    not been seen, worth U: the best state's value, moved c M / (N + 1) of the way to G. G itself
    would be far too high where a prize ends the episode.

    L = max(1, 2 log(N(s) / N(s, a))) grows while an action is neglected. Without it, a best action
    whose first samples were unlucky would be dropped for ever. M = max(1, L / 3) grows more slowly,
    since it also sends the agent back to pairs that never vary.
    """

    scale: float

    def q_values(
        self, history: Experience, rewards: ScalarRewards, horizon: int, gamma: float
    ) -> Floats:
        c, (r, samples, variance, _, high) = self.scale / 2, rewards
        neglect = _neglect(history.tries)
        if samples is not None and variance is not None:
            r = _optimistic_rewards(r, samples, variance, high, c, neglect)
        r = only_allowed(r, history.allowed)
        return _q_values(history.counts, history.visits, r, high, c, neglect, horizon, gamma)


@compiled
def _neglect(visits: Ints) -> Floats:
    """L (S, A)."""
    neglect = np.ones(visits.shape)
    for s in range(len(visits)):
        in_state = 0
        for n in visits[s]:
            in_state += n
        for a, n in enumerate(visits[s]):
            if n:
                neglect[s, a] = max(1.0, 2 * np.log(in_state / n))
    return neglect


@internal
def _weights(n: Any, c: float, neglect: float) -> tuple[float, float]:
    """The bonus's two factors: c √(L / N) for the deviation, and c M / (N + 1) for U - P̂V."""
    if not n:
        return 0.0, 1.0
    return c * np.sqrt(neglect / n), min(c * max(1.0, neglect / 3) / (n + 1), 1.0)


@compiled
def _optimistic_rewards(
    mean: Floats, samples: Ints, variance: Floats, high: float, c: float, neglect: Floats
) -> Floats:
    """A learned reward gets the same two terms as the future, and is `high` where it is unseen."""
    optimistic = np.empty(mean.shape)
    n_states, n_actions, steps = mean.shape
    for s in range(n_states):
        for a in range(n_actions):
            for h in range(steps):
                on_deviation, on_unseen = _weights(samples[s, a, h], c, neglect[s, a])
                room = max(high - mean[s, a, h], 0.0) if samples[s, a, h] else high
                bonus = on_deviation * np.sqrt(variance[s, a, h]) + on_unseen * room
                optimistic[s, a, h] = mean[s, a, h] + min(bonus, room)
    return optimistic


@compiled
def _q_values(
    counts: Counts, visits: Ints, rewards: Floats, high: float, c: float, neglect: Floats,
    horizon: int, gamma: float,
) -> Floats:  # fmt: skip
    n_states, n_actions, _ = rewards.shape
    on_deviation, on_unseen = np.empty(visits.size), np.empty(visits.size)
    for pair in range(visits.size):
        on_deviation[pair], on_unseen[pair] = _weights(visits.flat[pair], c, neglect.flat[pair])
    final, may_end = _final_states(counts, n_states, n_actions)
    most = ceilings(rewards, high, horizon, gamma, may_end)
    q, values = np.empty((horizon, n_states, n_actions)), np.zeros(n_states)
    for h in range(horizon - 1, -1, -1):
        future, variance = moments(counts, values, 0.0)
        best, ceiling = -np.inf, most[h + 1]
        for s in range(n_states):
            best = best if final[s] else max(best, values[s])
        for pair in range(len(future)):
            unseen = best + on_unseen[pair] * (ceiling - best)
            bonus = on_deviation[pair] * np.sqrt(variance[pair])
            bonus += on_unseen[pair] * (unseen - future[pair])
            future[pair] = min(future[pair] + bonus, ceiling)
        backup(rewards, h, gamma, future, q[h], values)
    return q


@internal
def _final_states(counts: Counts, n_states: int, n_actions: int) -> tuple[Floats, bool]:
    """Which states were only seen as an episode's end (1 or 0), and whether there was any end.

    No action is ever taken in such a state, so its optimistic value must not count as the best.
    """
    final, may_end = np.zeros(n_states), False
    for k, terminated in enumerate(counts.terminated):
        if terminated:
            first = counts.next_state[k] * n_actions
            final[counts.next_state[k]] = counts.offsets[first] == counts.offsets[first + n_actions]
            may_end = True
    return final, may_end
