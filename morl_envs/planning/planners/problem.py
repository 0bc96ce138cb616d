"""A model in the form that the planners and their kernels take."""

from functools import cached_property
from typing import Any

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints, frozen, offsets_of
from morl_envs._support.memory import require_memory
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.kernels.lanes import LANES
from morl_envs.planning.kernels.rows import Choices, Dynamics
from morl_envs.planning.planners import graphs
from morl_envs.planning.planners.linear import solve_work

WORK_PER_TASK = 1_000_000
"""The least worth giving to a thread. Work is counted in multiply-adds, of about a nanosecond."""
MANY_STATES, _SMALL_COMPONENT = 20_000, 2_000
# A weight this small beside the others could hide a dominated return within the tolerance.
_NEGLIGIBLE_WEIGHT = 1e-4


class Problem:
    """The sparse rows of a model, and what the planners derive from them.

    Here a policy holds pairs, `s * A + a`, with `end` where the episode is over, and weights
    already carry the model's signs.
    """

    def __init__(self, model: MOMDP) -> None:
        self.n_states, self.n_actions = model.playable.shape
        self.end, self.gamma, self.objectives = model.playable.size, model.gamma, model.objectives
        self.initial, self.playable = model.initial, model.playable
        self.policy_shape = (*([model.horizon] if model.horizon else []), self.n_states)

        terminates = bool(model.outcomes.terminated.any())
        size = model.rewards.nbytes + 24 * self.end + 14 * model.outcomes.offsets[-1] * terminates
        require_memory(size, f"planning for {self.n_states:,} states", "use a smaller model")
        self._outcomes = model.outcomes._replace(reward=None)
        ongoing = self._outcomes.where(~model.outcomes.terminated)
        self._ongoing = ongoing._replace(offsets=np.append(ongoing.offsets, ongoing.offsets[-1]))
        d = model.n_objectives
        given = model.rewards.reshape(-1, self.end, d)
        rewards = np.concatenate([given, np.zeros_like(given[:, :1])], axis=1)
        if not self.playable.all():
            rewards[:, np.flatnonzero(~self.playable)] = 0.0
        arrays = (self._ongoing.offsets, ongoing.next_state, ongoing.probability, rewards)
        can_end = terminates or model.gamma == 1 or bool(model.terminal.any())
        self.dynamics = Dynamics._make([*map(frozen, arrays), model.gamma, can_end])
        self.choices = self.choices_among(self.playable)
        self.sweep_work = len(ongoing.probability) + len(self.choices.pairs) * (2 + d)
        # NumPy reduces along short rows slowly, so the first reduction is between long ones.
        folded = rewards[:, :-1].reshape(self.n_actions, -1)
        sizes = np.maximum(folded.max(axis=0), -folded.min(axis=0))
        self.reward_scale: Floats = np.array([sizes[i::d].max() for i in range(d)])
        # Ties go to the sum of the objectives, each in units of its own largest reward.
        self.tie_weights: Floats = model.signs / np.where(self.reward_scale, self.reward_scale, 1)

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
        return np.arange(self.n_states, dtype=np.int32) * np.int32(self.n_actions)

    @cached_property
    def solve_work(self) -> int:
        """Roughly what evaluating one policy exactly costs, judging by a sample of the rows."""
        if self.deterministic:  # `follow_paths`, and a round of policy iteration around it.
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
        """Whether a tie could be between a return and one that dominates it."""
        stakes = weights * np.sign(self.tie_weights) * self.reward_scale
        enough = _NEGLIGIBLE_WEIGHT * np.abs(stakes).sum(axis=-1, keepdims=True)
        return np.asarray(((stakes <= enough) & (self.reward_scale > 0)).any(axis=-1))

    def tasks(self, rows: range, sweeps: int) -> list[slice]:
        """Rows for threads to share, in whole blocks, so that their number changes no result."""
        size = LANES * (1 + WORK_PER_TASK // (self.sweep_work * sweeps))
        return [slice(i, min(i + size, rows.stop)) for i in rows[::size]]
