"""The set of models that the counts leave possible, and the best and worst values over it."""

from typing import Any, NamedTuple

import numpy as np

from morl_agents.certificates import intervals, kernels
from morl_agents.certificates.assumptions import Assumptions, UnboundedError
from morl_envs._support.arrays import Floats, Ints, row_of_each, row_sums
from morl_envs.counts.experience import Experience
from morl_envs.counts.known_rewards import KnownRewards
from morl_envs.model.momdp import MOMDP

_WORK_PER_BOUND = 200_000_000


class Bound(NamedTuple):
    """An upper bound on the start's value for `weights`, with how it came about."""

    value: float
    weights: Floats
    values: Floats
    actions: Ints


class ConfidenceSet:
    """Holds the true model with probability 1 - delta, whenever and however sampling stopped."""

    def __init__(
        self,
        experience: Experience,
        model: MOMDP,
        known: KnownRewards | None,
        assumed: Assumptions,
        delta: float,
    ) -> None:
        self.model, self._live = model, experience.live[: model.n_states].copy()
        table = None if known is None else _by_pair(known.table_for(experience))
        closed = known is not None and known.complete
        allowed = experience.allowed[: model.n_states].copy()
        self.reward_bounds = assumed.reward_bounds
        if table is not None and closed:
            paid = table[allowed.ravel()]
            self.reward_bounds = np.array([paid.min(axis=(0, 1)), paid.max(axis=(0, 1))])
        self.return_bounds = return_bounds(
            self.reward_bounds, assumed.return_bounds, model.gamma, model.horizon, model.objectives
        )
        """(steps, 2, d): on the return from each step on, 0 included."""

        learned = table is None and "rewards" not in assumed.deterministic
        risk = _shares(experience) * delta / (3 if learned else 2)
        self.rows = _rows(experience, risk, assumed, model.gamma, closed)
        self.rewards = (
            np.stack([table, table])
            if table is not None
            else self._reward_intervals(experience, risk[:-1] if learned else None)
        )
        """(2, pairs, steps, d): the ends of each mean reward."""
        self.sweep_work = 10 * (len(self.rows.outcome) + experience.visits.size)

    def upper(self, weights: Floats, policy: Ints | None = None) -> Bound:
        """The most that `policy`, or any policy, can earn for signed weights."""
        n_states, caps = self.model.n_states, self._caps(weights)
        fixed = (
            np.full((1, n_states), -1) if policy is None else np.atleast_2d(policy).astype(np.int64)
        )
        # The policy's action in a state never seen depends on a mask that is not known yet.
        fixed[:, ~self._live] = -1
        paid = self._paid(weights)
        values, actions = (
            np.repeat(caps[:, None], n_states, axis=1),
            np.zeros((len(caps), n_states), np.int64),
        )
        sweeps = min(max(_WORK_PER_BOUND * 10 // self.sweep_work, 20), 200_000)
        settled = self.tolerance(weights) * max(1 - self.model.gamma, 1e-4)
        value = kernels.upper_values(self.rows, paid, fixed, caps, settled, sweeps, values, actions)
        return Bound(value + self.tolerance(weights) / 100, weights, values, actions)

    def tolerance(self, weights: Floats) -> float:
        """How far above its limit an iteration may stop. A hundredth of it covers rounding."""
        return 1e-7 * float(np.abs(weights) @ np.ptp(self.return_bounds[0], axis=0))

    def add_blame(self, best: Bound, worst: Bound, blame: Floats) -> None:
        """Add each row's part in an interval: the bounds on the optimum and on a policy's loss."""
        slack = (self.rewards[1] - self.rewards[0]) @ np.abs(best.weights) / 2
        middle = (best.values - worst.values) / 2
        for bound, bar in ((best, middle), (worst, np.full_like(middle, np.inf))):
            paid, caps = self._paid(bound.weights), self._caps(bound.weights)
            kernels.add_blame(self.rows, paid, slack, caps, bound.values, bound.actions, bar, blame)

    def variation(self) -> Floats:
        """For each row, the most total variation between the truth and the frequencies."""
        rows = self.rows
        gained = row_sums(rows.offsets, rows.upper - rows.frequency) + rows.missing
        return np.clip(np.minimum(gained, 1 - row_sums(rows.offsets, rows.lower)), 0, 1)  # type: ignore[no-any-return]

    def _paid(self, weights: Floats) -> Floats:
        paid: Floats = self.rewards[1] @ weights.clip(min=0) + self.rewards[0] @ weights.clip(max=0)
        return paid

    def _caps(self, weights: Floats) -> Floats:
        caps: Floats = (self.return_bounds * weights).max(axis=1).sum(axis=1)
        return caps

    def _reward_intervals(self, experience: Experience, risk: Floats | None) -> Floats:
        low, high = self.reward_bounds
        count, mean = _by_pair(experience.reward_count)[..., None], _by_pair(experience.reward_mean)
        radius = np.zeros(1)
        if risk is not None:
            span = np.where(high > low, high - low, 1.0)
            variance = _by_pair(experience.reward_spread) / np.maximum(count, 1) / span**2
            share = risk[:, None, None] / (experience.reward_steps * len(span))
            radius = intervals.mean_radius(variance, count, share) * (high - low)
        ends = np.clip(
            [mean - radius, mean + radius], np.minimum(low, mean), np.maximum(high, mean)
        )
        return np.where(count > 0, ends, self.reward_bounds[:, None, None])


def return_bounds(
    rewards: Floats,
    declared: Floats | None,
    gamma: float,
    horizon: int | None,
    objectives: tuple[str, ...],
) -> Floats:
    """(steps, 2, d) from the bounds on rewards and any on returns, or `UnboundedError`."""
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


def _by_pair(table: Any) -> Any:
    return table.reshape(-1, *table.shape[2:])


def _shares(experience: Experience) -> Floats:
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


def _rows(
    experience: Experience, risk: Floats, assumed: Assumptions, gamma: float, closed: bool
) -> kernels.Rows:
    offsets, next_state, terminated, count = experience.counts
    initial = experience.start_distribution
    starts = np.flatnonzero(initial)
    offsets = np.append(offsets, len(count) + len(starts))
    outcome = np.append(2 * next_state + terminated, 2 * starts)
    count = np.append(count, experience.starts[starts])
    total, row = row_sums(offsets, count), row_of_each(offsets)
    frequency = count / np.maximum(total[row], 1)
    frequency[offsets[-2] :] = initial[starts]
    sure = np.append(
        (total[:-1] > 0) & ("transitions" in assumed.deterministic),
        "start" in assumed.deterministic or experience.start_is_declared,
    )
    lower, upper = np.where(
        sure[row], frequency, intervals.probability_intervals(count, total[row], risk[row])
    )
    missing = np.where(sure, 0.0, intervals.missing_mass(np.diff(offsets), total, risk))
    allowed = experience.allowed[: experience.n_states].copy()
    may_end = not closed or bool((outcome % 2).any())
    return kernels.Rows(
        offsets, outcome, frequency, lower, upper, missing, allowed, gamma, closed, may_end
    )
