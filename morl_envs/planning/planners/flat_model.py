"""A model in the form that the planners and their kernels take: one sparse row for each pair.

A *pair* is a state and an action, numbered `s * A + a`. One more, the *end* pair, pays nothing and
has no successor. Within the planners a policy holds a pair for each state, with the end pair where
the episode is over, and weights already carry the model's signs.
"""

from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints, frozen, offsets_of
from morl_envs._support.memory import require_memory
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.planners import graphs
from morl_envs.planning.planners.lanes import LANES
from morl_envs.planning.planners.linear import solve_work

ONE = np.uint64(1)
"""Kernels count in unsigned integers, which spares numba's test for a negative index."""
TIE = 1e-12
"""Action values this close, relative to the size of the values, count as equal."""
ROUNDING = 2e-14
"""The error of an evaluation, relative to the largest value of any state."""
WORK_PER_TASK = 1_000_000
"""The least worth giving to a thread. Work is counted in multiply-adds, of about a nanosecond."""
MANY_STATES, _SMALL_COMPONENT = 20_000, 2_000
# A weight this small beside the others could hide a dominated return within the tolerance.
_NEGLIGIBLE_WEIGHT = 1e-4

# An *outlier* is a reward so much larger than its objective's ordinary ones that its rounding error
# could hide them, such as a penalty of 1e15 that stands for "forbidden".
_OUTLIER_RATIO = 1e6
# Rewards below the first size are lost in `solve`'s tolerance, and so is the rounding of those
# below the second. Sums of rewards above the third could overflow.
_TINY_REWARD, _HARMLESS_REWARD, _LARGEST_REWARD = 1e-6, 1e3, 1e150
# Fronts and linear programmes resolve about 1e-12 of the range of the returns that they hold.
_WIDEST_RANGE = 1e8


class Dynamics(NamedTuple):
    """Sparse rows, one for each pair, of the outcomes after which the episode goes on."""

    offsets: Ints
    successor: Ints
    probability: Floats
    rewards: Floats
    """(steps, pairs, d), with one step where rewards do not depend on it."""
    gamma: float
    can_end: bool
    """Whether an episode can end, so that a row's probabilities may sum to less than 1."""


class Choices(NamedTuple):
    """State s may take `pairs[first[s]:first[s + 1]]`; the end pair, if there, comes last."""

    first: Ints
    pairs: Ints


def kept(choices: Choices, keep: Bools) -> Choices:
    """The choices that `keep` marks."""
    positions = np.flatnonzero(keep)
    return Choices(np.searchsorted(positions, choices.first), choices.pairs[positions])


class FlatModel:
    """The sparse rows of a model, and what the planners derive from them.

    Attributes:
        end: the end pair.
        sweep_work: the multiply-adds of one Bellman sweep.
        reward_scale: (d,), each objective's largest reward in absolute value, outliers apart.
        has_outliers: (d,), whether an objective has any.
        tie_weights: (d,), by which ties are broken: equal, in units of `reward_scale`.
    """

    def __init__(self, model: MOMDP) -> None:
        self.n_states, self.n_actions = model.playable.shape
        self.end, self.gamma, self.objectives = model.playable.size, model.gamma, model.objectives
        self.initial, self.playable = model.initial, model.playable
        self.policy_shape = (model.horizon, self.n_states) if model.horizon else (self.n_states,)
        # A reference to the model itself would keep it alive in the cache of planners.
        self._states, self._actions = model.states, model.actions
        self._outcomes = model.outcomes._replace(reward=None)

        terminates = bool(model.outcomes.terminated.any())
        size = model.rewards.nbytes + 24 * self.end
        if terminates:  # The other outcomes are then copied.
            size += 14 * len(model.outcomes.probability)
        require_memory(size, f"planning for {self.n_states:,} states", "use a smaller model")
        ongoing = self._outcomes.where(~model.outcomes.terminated) if terminates else self._outcomes
        self._ongoing = ongoing._replace(offsets=np.append(ongoing.offsets, ongoing.offsets[-1]))
        d = model.n_objectives
        given = model.rewards.reshape(-1, self.end, d)
        rewards = np.concatenate([given, np.zeros_like(given[:, :1])], axis=1)
        if not self.playable.all():
            rewards[:, np.flatnonzero(~self.playable)] = 0.0
        self.dynamics = Dynamics(
            frozen(self._ongoing.offsets),
            frozen(ongoing.next_state),
            frozen(ongoing.probability),
            frozen(rewards),
            model.gamma,
            can_end=terminates or model.gamma == 1 or bool(model.terminal.any()),
        )
        self.choices = self.choices_among(self.playable)
        self.sweep_work = len(ongoing.probability) + len(self.choices.pairs) * (2 + d)

        # NumPy reduces along short rows slowly, so the first reduction is between long ones.
        folded = rewards[:, :-1].reshape(self.n_actions, -1)
        sizes = np.maximum(folded.max(axis=0), -folded.min(axis=0))
        largest = np.array([sizes[i::d].max() for i in range(d)])
        if largest.max() > _LARGEST_REWARD:
            self._refuse_outlier(int(largest.argmax()), "that sums of it could overflow")
        self.reward_scale: Floats = largest.copy()
        for i in np.flatnonzero(largest > _HARMLESS_REWARD):
            self.reward_scale[i] = _ordinary_size(rewards[..., i])
        self.has_outliers: Bools = self.reward_scale < largest
        self.tie_weights: Floats = model.signs / np.where(self.reward_scale, self.reward_scale, 1)

    def ordinary_limit(self, weights: Floats) -> Floats:
        """For each preference, the size above which a value must be due to outliers."""
        if not self.has_outliers.any():
            return np.full(weights.shape[:-1], np.inf)
        return np.asarray(_OUTLIER_RATIO / 10 * np.abs(weights) @ self.reward_scale)

    def require_comparable(self, returns: Floats) -> None:
        """Refuse returns (k, d) that outliers spread so widely that ordinary rewards are lost."""
        if self.has_outliers.any():
            wide = self.has_outliers & (np.ptp(returns, axis=0) > _WIDEST_RANGE * self.reward_scale)
            if wide.any():
                self._refuse_outlier(
                    int(wide.argmax()),
                    "that rounding hides the other rewards when policies that collect it are "
                    "weighed against those that do not",
                )

    def _refuse_outlier(self, objective: int, harm: str) -> NoReturn:
        rewards = self.dynamics.rewards[..., objective]
        step, pair = divmod(int(np.abs(rewards).argmax()), self.end + 1)
        state, action = divmod(pair, self.n_actions)
        raise ValueError(
            f"state {self._states[state]!r}, action {self._actions[action]!r} has "
            f"{self.objectives[objective]} {rewards[step, pair]:.3g}, which is so large {harm}; "
            "make it smaller, or forbid the actions that lead to it (allowed= in a model, or no "
            "rows in a table)"
        )

    @cached_property
    def continuation(self) -> Any:
        """The outcomes after which the episode goes on, as a CSR array (pairs + 1, S)."""
        return self._ongoing.matrix(self.n_states)

    @cached_property
    def ending(self) -> Bools:
        """The (S, A) mask of the pairs that may terminate."""
        ends = np.searchsorted(np.flatnonzero(self._outcomes.terminated), self._outcomes.offsets)
        return (np.diff(ends) > 0).reshape(self.playable.shape)

    @cached_property
    def reachable(self) -> Bools:
        """The states that some policy can reach from the start."""
        graph = graphs.state_graph(self.continuation, self.playable)
        return graphs.reached_from(graph, self.initial > 0)

    @cached_property
    def deterministic(self) -> bool:
        """Whether no pair has two outcomes after which the episode goes on."""
        if len(self.dynamics.successor) > self.end:
            return False
        return bool(np.diff(self.dynamics.offsets).max() <= 1)

    @cached_property
    def components(self) -> tuple[Ints, Ints] | None:
        """`graphs.ordered_components` of a large deterministic model, where they are all small.

        Values can then be settled one component at a time, within the processor's cache.
        """
        if self.n_states <= MANY_STATES or not self.deterministic:
            return None
        graph = graphs.state_graph(self.continuation, self.playable)
        order, bounds = graphs.ordered_components(graph)
        return (order, bounds) if np.diff(bounds).max() <= _SMALL_COMPONENT else None

    @cached_property
    def first_pair(self) -> Ints:
        """Each state's pair for action 0."""
        return np.arange(self.n_states, dtype=np.int32) * np.int32(self.n_actions)

    @cached_property
    def solve_work(self) -> int:
        """Roughly what evaluating one policy exactly costs, judging by a sample of the rows."""
        if self.deterministic:  # Following its paths, and a round of policy iteration around it.
            return int(50_000 + 30 * self.n_states + 2 * self.sweep_work)
        offsets, successor = self.dynamics.offsets, self.dynamics.successor
        some = np.arange(0, len(successor), 1 + len(successor) // 200)
        source = (np.searchsorted(offsets, some, "right") - 1) // self.n_actions
        band = int(np.abs(successor[some] - source).max(initial=0))
        return solve_work(self.n_states, len(successor) // self.n_actions, band)

    def choices_among(self, pairs: Bools, may_end: Bools | None = None) -> Choices:
        """The pairs of an (S, A) mask, and the end pair where `may_end` or there is no other."""
        if may_end is None and pairs.all():
            first = np.arange(0, self.end + 1, self.n_actions)
            return Choices(first, np.arange(self.end, dtype=np.int32))
        counts = pairs.sum(axis=1)
        ending = counts == 0 if may_end is None else (counts == 0) | may_end
        listed = np.insert(np.flatnonzero(pairs), np.cumsum(counts)[ending], self.end)
        return Choices(offsets_of(counts + ending), listed.astype(np.int32))

    def scalar_rewards(self, weights: Floats) -> Floats:
        """w·r of each pair, where rewards do not depend on the step."""
        rewards: Floats = self.dynamics.rewards[0] @ weights
        if self.gamma == 1:  # Objectives that cancel must leave no rounding for a cycle to collect.
            sizes = np.abs(self.dynamics.rewards[0]) @ np.abs(weights)
            rewards[np.abs(rewards) <= 1e-15 * sizes] = 0.0
        return rewards

    def ignores_an_objective(self, weights: Floats) -> Bools:
        """Whether a preference gives some objective no weight, so that a tie may be dominated."""
        stakes = weights * np.sign(self.tie_weights) * self.reward_scale
        enough = _NEGLIGIBLE_WEIGHT * np.abs(stakes).sum(axis=-1, keepdims=True)
        return np.asarray(((stakes <= enough) & (self.reward_scale > 0)).any(axis=-1))

    def tasks(self, rows: range, sweeps: int) -> list[slice]:
        """Split preferences into tasks for threads, where each takes about `sweeps` sweeps.

        A task is whole blocks of lanes, so that the number of threads changes no result.
        """
        size = LANES * (1 + WORK_PER_TASK // (self.sweep_work * sweeps))
        return [slice(i, min(i + size, rows.stop)) for i in rows[::size]]


def _ordinary_size(rewards: Floats) -> float:
    """The largest absolute value among one objective's rewards that is no outlier.

    Outliers begin at the first jump of a hundredfold in size. A few stray small rewards make no
    jump: a tenth of all rewards, or of their distinct values, must lie below it.
    """
    sizes = np.abs(rewards)
    sizes, counts = np.unique(sizes[sizes > _TINY_REWARD], return_counts=True)
    below = np.maximum(counts.cumsum() / counts.sum(), np.arange(1, len(sizes) + 1) / len(sizes))
    before_jump = sizes[:-1][(sizes[1:] > 100 * sizes[:-1]) & (below[:-1] >= 0.1)]
    if len(before_jump) and sizes[-1] > _OUTLIER_RATIO * before_jump[0]:
        return float(before_jump[0])
    return float(sizes[-1])
