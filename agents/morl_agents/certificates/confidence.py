"""The set of models that the counts leave possible, and the best and worst values over it."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from morl_agents.certificates import intervals, kernels
from morl_agents.certificates.assumptions import Assumptions, UnboundedError
from morl_agents.certificates.kernels import Problem, Rows
from morl_envs._support.arrays import Floats, Ints, row_of_each, row_sums
from morl_envs.counts.experience import Experience
from morl_envs.counts.known_rewards import KnownRewards
from morl_envs.model.momdp import MOMDP
from morl_envs.wrappers.declarations import Task

_WORK_PER_BOUND = 2_000_000_000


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
        frequencies: sparse (pairs + 1, S + 1), in the terms of `rows`.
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
        self.model, self._live = model, experience.live
        table = None if known is None else _by_step(known.table_for(experience))
        closed = known is not None and known.complete
        self.reward_bounds = assumed.reward_bounds
        if table is not None and closed:
            possible = table[:, experience.allowed.ravel()]
            self.reward_bounds = np.array([possible.min(axis=(0, 1)), possible.max(axis=(0, 1))])
        self.return_bounds = return_bounds(self.reward_bounds, assumed.return_bounds, model)

        learned = table is None and "rewards" not in assumed.deterministic
        risk = _risk_shares(experience) * delta / (3 if learned else 2)
        self.rows = rows = _rows(experience, risk, assumed, closed)
        entries = rows.frequency, rows.successor, rows.offsets
        self.frequencies = sparse.csr_array(entries, (len(risk), model.n_states + 1), copy=True)
        if table is None:
            self.rewards = self._reward_intervals(experience, risk[:-1] if learned else None)
        else:
            self.rewards = np.stack([table, table])
        self._order = np.arange(len(rows.successor))
        self.sweep_work = 10 * (len(rows.successor) + experience.visits.size)

    def upper(self, weights: Floats, policy: Ints | None = None) -> Bound:
        """The most that `policy`, or any policy, can earn for signed weights."""
        n_states, gamma, horizon = self.model.n_states, self.model.gamma, self.model.horizon
        # The policy's action in a state never seen depends on a mask that is not known yet.
        fixed = np.where(self._live, np.atleast_2d(-1 if policy is None else policy), np.int64(-1))
        rewards = self.rewards[1] @ weights.clip(min=0) + self.rewards[0] @ weights.clip(max=0)
        caps = (self.return_bounds * weights).max(axis=1).sum(axis=1)
        sweeps = horizon or min(max(_WORK_PER_BOUND // self.sweep_work, 20), 200_000)
        settled = self.tolerance(weights) * max(1 - gamma, 1e-4)
        problem = Problem(rewards, fixed, caps, gamma, settled, sweeps)
        values = np.zeros(((horizon or 1) + 1, n_states + 1))
        values[:, :-1] = caps[:, None]
        actions = np.zeros((horizon or 1, n_states), np.int64)
        value = kernels.upper_values(self.rows, problem, values, actions, self._order.copy())
        return Bound(value + self.tolerance(weights) / 100, problem, values, actions)

    def best_cases(self, values: Floats, cap: float) -> Floats:
        """For each row, the largest mean of `values` (S + 1,); an unlisted state is worth `cap`."""
        means = np.empty(len(self.rows.missing))
        kernels.best_cases(self.rows, values, float(cap), self._order.copy(), means)
        return means

    def tolerance(self, weights: Floats) -> float:
        """How far above its limit an iteration may stop. A hundredth of it covers rounding."""
        return 1e-7 * float(np.abs(weights) @ np.ptp(self.return_bounds[0], axis=0))

    def variation(self) -> Floats:
        """For each row, the most total variation between the truth and the frequencies."""
        rows = self.rows
        gained = row_sums(rows.offsets, rows.upper - rows.frequency) + rows.missing
        most: Floats = np.minimum(gained, 1 - row_sums(rows.offsets, rows.lower))
        return most.clip(0, 1)

    def _reward_intervals(self, experience: Experience, risk: Floats | None) -> Floats:
        low, high = self.reward_bounds
        count, mean = _by_step(experience.reward_count)[..., None], _by_step(experience.reward_mean)
        radius = np.zeros(1)
        if risk is not None:
            span = np.where(high > low, high - low, 1.0)
            variance = _by_step(experience.reward_spread) / np.maximum(count, 1) / span**2
            share = risk[:, None] / (experience.reward_steps * len(span))
            radius = intervals.mean_radius(variance, count, share) * (high - low)
        ends = np.clip([mean - radius, mean + radius], np.fmin(low, mean), np.fmax(high, mean))
        return np.where(count > 0, ends, self.reward_bounds[:, None, None])


def return_bounds(rewards: Floats, declared: Floats | None, task: MOMDP | Task) -> Floats:
    """(steps, 2, d) from the bounds on rewards and any on returns, or `UnboundedError`."""
    gamma, horizon, objectives = task.gamma, task.horizon, task.objectives
    for i in np.flatnonzero(~np.isfinite(rewards).all(axis=0)):
        raise UnboundedError(
            f"a certificate needs bounds on the rewards of {objectives[i]!r}; give "
            "reward_bounds=(low, high), or the environment a reward_space"
        )
    if horizon is not None:
        lengths = np.append(np.cumsum(gamma ** np.arange(horizon))[::-1], 0.0)
    else:
        lengths = np.array([1 / (1 - gamma) if gamma < 1 else 1e300])
    with np.errstate(over="ignore"):
        ends = lengths[:, None, None] * np.array([rewards[0].clip(max=0), rewards[1].clip(min=0)])
    if declared is not None:
        ends = np.clip(ends, declared[0].clip(max=0), declared[1].clip(min=0))
    for i in np.flatnonzero(np.abs(ends[0]).max(axis=0) > 1e200):
        raise UnboundedError(
            f"with no discount and no horizon, a certificate needs bounds on the return of "
            f"{objectives[i]!r}; give return_bounds=(low, high)"
        )
    return np.asarray(ends)


def _by_step(table: Any) -> Any:
    """(S, A, steps, ...) as (steps, pairs, ...)."""
    return np.ascontiguousarray(table.reshape(-1, *table.shape[2:]).swapaxes(0, 1))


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
    return np.append(0.95 * np.outer(states, actions), 0.05)


def _rows(experience: Experience, risk: Floats, assumed: Assumptions, closed: bool) -> Rows:
    offsets, next_state, terminated, count = experience.counts
    initial = experience.start_distribution
    starts = np.flatnonzero(initial)
    offsets = np.append(offsets, len(count) + len(starts))
    successor = np.append(np.where(terminated, experience.n_states, next_state), starts)
    count = np.append(count, experience.starts[starts])
    total, row = row_sums(offsets, count), row_of_each(offsets)
    frequency = count / np.maximum(total[row], 1)
    frequency[offsets[-2] :] = initial[starts]
    exact = np.append(
        (total[:-1] > 0) & ("transitions" in assumed.deterministic),
        "start" in assumed.deterministic or experience.start_is_declared,
    )
    ends = intervals.probability_intervals(count, total[row], risk[row])
    lower, upper = np.where(exact[row], frequency, ends)
    missing = np.where(exact, 0.0, intervals.missing_mass(np.diff(offsets), total, risk))
    allowed, may_end = experience.allowed.copy(), not closed or bool(terminated.any())
    return Rows(offsets, successor, frequency, lower, upper, missing, allowed, closed, may_end)
