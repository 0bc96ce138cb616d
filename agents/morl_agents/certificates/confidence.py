"""The set of models that the counts leave possible, and the best and worst values over it.

The counts are sparse rows: one for each pair, and a last one for the start. Their columns are the
S states, then the end of the episode, then an outcome that was never seen.
"""

import copy
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from morl_agents.certificates import intervals, kernels
from morl_agents.certificates.assumptions import (
    RETURN_BOUNDS,
    REWARD_BOUNDS,
    Assumptions,
    Exact,
    UnboundedError,
)
from morl_agents.certificates.kernels import Problem, Rows
from morl_envs._support.arrays import Bools, Floats, Ints, offsets_of, row_of_each, row_sums
from morl_envs._support.errors import Message
from morl_envs.counts.experience import Experience
from morl_envs.counts.known_rewards import KnownRewards
from morl_envs.model.momdp import MOMDP
from morl_envs.wrappers.declarations import Task

END = -2
_START_SHARE = 0.05
_WORK_PER_BOUND = 2_000_000_000


class Frequencies(NamedTuple):
    """An untried pair has one entry, which ends the episode and has a count of 0."""

    offsets: Ints
    successor: Ints
    count: Ints  # type: ignore[assignment]
    frequency: Floats
    n_states: int

    @classmethod
    def of(cls, experience: Experience) -> "Frequencies":
        offsets, next_state, terminated, count = experience.counts
        end, initial = experience.n_states, experience.start_distribution
        lengths, starts = np.diff(offsets), np.flatnonzero(initial)
        untried = offsets[:-1][lengths == 0]
        successor = np.insert(np.where(terminated, end, next_state), untried, end)
        count = np.append(np.insert(count, untried, 0), experience.starts[starts])
        offsets = offsets_of(np.append(lengths.clip(min=1), len(starts)))
        total = row_sums(offsets, count)[row_of_each(offsets)]
        frequency = np.where(total > 0, count / total.clip(min=1), 1.0)
        frequency[offsets[-2] :] = initial[starts]
        return cls(offsets, np.append(successor, starts), count, frequency, end)

    def matrix(self, entries: Floats) -> Any:
        """A CSR array (pairs + 1, S + 2) that has these values for the entries."""
        shape = len(self.offsets) - 1, self.n_states + 2
        return sparse.csr_array((entries, self.successor, self.offsets), shape, copy=True)


def by_step(table: Any) -> Any:
    """(S, A, steps, ...) as (steps, pairs, ...)."""
    return np.ascontiguousarray(table.reshape(-1, *table.shape[2:]).swapaxes(0, 1))


class Bound(NamedTuple):
    """An upper bound on the start's value, with those for each step and state behind it."""

    value: float
    problem: Problem
    values: Floats
    actions: Ints


class ConfidenceSet:
    """Holds the true model with probability 1 - delta, whenever and however sampling stopped.

    Attributes:
        rows: the intervals for the transitions and the start.
        chances: the frequencies, as `Frequencies.matrix` gives them.
        live: (S,), the states whose action mask is known.
        rewards: (2, steps, pairs, d), the ends of each mean reward.
        return_bounds: (steps, 2, d), on the return from each step on, 0 included.
    """

    def __init__(
        self,
        experience: Experience,
        model: MOMDP,
        known: KnownRewards | None,
        assumed: Assumptions,
        delta: float,
    ) -> None:
        self.model, self.live = model, experience.live.copy()
        self._space_is_listed = experience.states.fixed
        table = None if known is None else by_step(known.table_for(experience))
        closed = known is not None and known.complete
        self.reward_bounds = assumed.reward_bounds
        if table is not None and closed:
            possible = table[:, experience.allowed.ravel()]
            self.reward_bounds = np.array([possible.min(axis=(0, 1)), possible.max(axis=(0, 1))])
        self.return_bounds = return_bounds(self.reward_bounds, assumed.return_bounds, model)

        # An exact row keeps its share, so that certificates with and without "observed" both hold.
        learned = table is None and "rewards" not in assumed.deterministic
        risk = _risk_shares(experience) * delta / (3 if learned else 2)
        self._seen, exact = Frequencies.of(experience), assumed.exact(experience)
        self.chances = self._seen.matrix(self._seen.frequency)
        may_end = not closed or bool(experience.counts.terminated.any())
        ends = _transition_intervals(self._seen, risk, exact)
        offsets, successor = self._seen.offsets, self._seen.successor
        self.rows = Rows(offsets, successor, *ends, experience.allowed.copy(), closed, may_end)
        if table is None:
            self.rewards = _reward_intervals(experience, self.reward_bounds, risk, exact.rewards)
        else:
            self.rewards = np.stack([table, table])
        self.sweep_work = 10 * (len(successor) + experience.visits.size)

    def within_space(self) -> Self:
        """The same set, less the states that a Discrete observation space rules out."""
        if self.rows.closed or not self._space_is_listed:
            return self
        narrowed = copy.copy(self)
        narrowed.rows = self.rows._replace(closed=True)
        return narrowed

    def upper(
        self, weights: Floats, policy: Ints | None = None, among: Bools | None = None
    ) -> Bound:
        """The most that can be earned for signed weights.

        Args:
            weights: (d,).
            policy: the actions (S,) or (H, S) that are played; by default any.
            among: (steps, S, A), the only actions that may be played.
        """
        gamma, horizon = self.model.gamma, self.model.horizon
        # The policy's action in a state never seen depends on a mask that is not known yet.
        fixed = np.where(self.live, np.atleast_2d(-1 if policy is None else policy), np.int64(-1))
        rewards = self.rewards_for(weights)
        if among is not None:
            rewards = np.where(among.reshape(len(among), -1), rewards, -np.inf)
        caps = (self.return_bounds * weights).max(axis=1).sum(axis=1)
        sweeps = horizon or min(max(_WORK_PER_BOUND // self.sweep_work, 20), 200_000)
        tolerance = self.tolerance(weights)
        problem = Problem(rewards, fixed, caps, gamma, tolerance * max(1 - gamma, 1e-4), sweeps)
        bound = self.maximize(problem, caps[:, None])
        return bound._replace(value=bound.value + tolerance / 100)

    def maximize(self, problem: Problem, ceilings: Floats, rows: Rows | None = None) -> Bound:
        """Optimistic value iteration, from upper bounds on the values at each step."""
        steps, n_states = self.model.horizon or 1, self.model.n_states
        values, actions = np.empty((steps + 1, n_states + 2)), np.zeros((steps, n_states), np.int64)
        values[:], values[:, END] = ceilings, 0.0
        order = np.arange(len(self.rows.successor))
        value = kernels.upper_values(rows or self.rows, problem, values, actions, order)
        return Bound(value, problem, values, actions)

    def best_cases(self, values: Floats) -> Floats:
        """(steps, rows): the largest means of `values` (steps, S + 2), which end with their max."""
        means = np.empty((len(values), len(self.rows.missing)))
        kernels.best_cases(self.rows, values, np.arange(len(self.rows.successor)), means)
        return means

    def rewards_for(self, weights: Floats) -> Floats:
        """(steps, pairs): the most that each mean reward can be worth for signed weights."""
        most: Floats = self.rewards[1] @ weights.clip(min=0) + self.rewards[0] @ weights.clip(max=0)
        return most

    def tolerance(self, weights: Floats) -> float:
        """How far above its limit an iteration may stop. A hundredth of it covers rounding."""
        return 1e-7 * float(np.abs(weights) @ np.ptp(self.return_bounds[0], axis=0))

    @cached_property
    def deviations(self) -> Any:
        """The most that each entry of `chances` can differ from the truth."""
        frequency, rows = self._seen.frequency, self.rows
        return self._seen.matrix(np.maximum(rows.upper - frequency, frequency - rows.lower))

    @cached_property
    def moves(self) -> Any:
        """γ P̂ as a CSR array, from each (step, state, action) to each (step, state)."""
        horizon = self.model.horizon
        next_step = sparse.eye_array(horizon or 1, k=1 if horizon else 0)
        return sparse.kron(next_step, self.model.gamma * self.chances[:-1, :END], format="csr")

    @cached_property
    def moves_by_action(self) -> list[Any]:
        """The rows of `moves` for each action."""
        n_actions = self.model.n_actions
        return [self.moves[action::n_actions] for action in range(n_actions)]


def return_bounds(rewards: Floats, declared: Floats | None, task: MOMDP | Task) -> Floats:
    """(steps, 2, d) from the bounds on rewards and any on returns, or `UnboundedError`."""
    gamma, horizon, objectives = task.gamma, task.horizon, task.objectives
    if (is_unbounded := ~np.isfinite(rewards).all(axis=0)).any():
        name = objectives[is_unbounded.argmax()]
        raise UnboundedError(
            Message(
                f"a certificate needs bounds on the rewards of {name!r}; give ",
                REWARD_BOUNDS,
                ", or the environment a reward_space",
            )
        )
    if horizon is not None:
        lengths = np.append(np.cumsum(gamma ** np.arange(horizon))[::-1], 0.0)
    else:
        lengths = np.array([1 / (1 - gamma) if gamma < 1 else 1e300])
    with np.errstate(over="ignore"):
        ends = lengths[:, None, None] * np.array([rewards[0].clip(max=0), rewards[1].clip(min=0)])
    if declared is not None:
        ends = np.clip(ends, declared[0].clip(max=0), declared[1].clip(min=0))
    if (is_unbounded := np.abs(ends[0]).max(axis=0) > 1e200).any():
        raise UnboundedError(
            Message(
                "with no discount and no horizon, a certificate needs bounds on the return of "
                f"{objectives[is_unbounded.argmax()]!r}; give ",
                RETURN_BOUNDS,
            )
        )
    return np.asarray(ends)


def unseen_starts(experience: Experience, delta: float) -> float:
    """The most chance that an episode begins in a state in which none has yet."""
    starts = experience.starts
    risk = np.array([_START_SHARE * delta / 3])  # No more than `ConfidenceSet` gives it.
    return intervals.missing_mass(np.array([np.count_nonzero(starts)]), starts.sum(), risk).item()


def _risk_shares(experience: Experience) -> Floats:
    """Shares of the risk for each pair and then the start, which sum to at most 1.

    An item's place in an index is fixed before anything is sampled from it, so its share may
    depend on that place where the number of items is not known in advance.
    """
    ranks = np.arange(1.0, experience.n_states + 1), np.arange(1.0, experience.n_actions + 1)
    states, actions = (1 / (rank * (rank + 1)) for rank in ranks)
    if experience.states.fixed:
        states[:] = 1 / len(states)
    if experience.actions.form["kind"] != "label":
        actions[:] = 1 / len(actions)
    return np.append((1 - _START_SHARE) * np.outer(states, actions), _START_SHARE)


def _transition_intervals(
    seen: Frequencies, risk: Floats, exact: Exact
) -> tuple[Floats, Floats, Floats]:
    """Each entry's lower and upper end, and each row's missing mass."""
    is_exact, row = np.append(exact.transitions, exact.start), row_of_each(seen.offsets)
    total = row_sums(seen.offsets, seen.count)
    ends = intervals.probability_intervals(seen.count, total[row], risk[row])
    lower, upper = np.where(is_exact[row], seen.frequency, ends)
    missing = intervals.missing_mass(np.diff(seen.offsets), total, risk)
    return lower, upper, np.where(is_exact, 0.0, missing)


def _reward_intervals(experience: Experience, bounds: Floats, risk: Floats, exact: Bools) -> Floats:
    low, high = bounds
    count, mean = by_step(experience.reward_count)[..., None], by_step(experience.reward_mean)
    span = np.where(high > low, high - low, 1.0)
    variance = by_step(experience.reward_spread) / np.maximum(count, 1) / span**2
    share = risk[:-1, None] / (experience.reward_steps * len(span))
    radius = intervals.mean_radius(variance, count, share) * (high - low)
    radius[by_step(exact)] = 0.0
    ends = np.clip([mean - radius, mean + radius], np.fmin(low, mean), np.fmax(high, mean))
    return np.where(count > 0, ends, bounds[:, None, None])
