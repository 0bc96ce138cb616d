"""A model in the form that the kernels take, and what all planners share."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints, frozen, offsets_of
from morl_envs._support.compiled import run_on_threads
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.kernels.lanes import LANES
from morl_envs.planning.kernels.rows import Choices, Dynamics

# Work, here and in the planners, is counted in multiply-adds of a sweep: about a nanosecond each.
_WORK_PER_TASK = 1_000_000


class Optima(NamedTuple):
    """For each preference: the optimal value within `error`, and a policy as pairs."""

    values: Floats
    error: Floats
    policies: Ints


class WarmStart(NamedTuple):
    """Policies (k, S) and their returns from every state (k, S, d); one for each preference."""

    policies: Ints
    returns: Floats
    nearest: Ints


class Planner(ABC):
    """Optimal policies and exact returns of one model.

    Inside planners a policy holds pairs, `s * A + a`, with `end` where the episode is over, and
    weights already carry the model's signs.
    """

    def __init__(self, model: MOMDP) -> None:
        self.n_states, self.n_actions = model.playable.shape
        self.end = model.playable.size
        self.initial, self.playable, self.objectives = (
            model.initial,
            model.playable,
            model.objectives,
        )
        self.policy_shape = (*([model.horizon] if model.horizon else []), self.n_states)

        going = model.outcomes._replace(reward=None).where(~model.outcomes.terminated)
        going = going._replace(offsets=np.append(going.offsets, going.offsets[-1]))
        self._going = going
        given = model.rewards.reshape(-1, self.end, model.n_objectives)
        rewards = np.zeros((len(given), self.end + 1, model.n_objectives))
        rewards[:, :-1] = given
        rewards[:, np.flatnonzero(~self.playable)] = 0.0
        self.dynamics = Dynamics(
            frozen(going.offsets),
            frozen(going.next_state),
            frozen(going.probability),
            frozen(rewards),
            model.gamma,
            bool(model.outcomes.terminated.any()),
        )
        self.choices = self.choices_among(self.playable)
        self.sweep_work = len(going.probability) + len(self.choices.pairs) * (2 + rewards.shape[2])
        self.reward_scale: Floats = np.array(
            [max(column.max(), -column.min()) for column in np.moveaxis(rewards, 2, 0)]
        )
        # Ties go to the sum of the objectives, each in units of its own largest reward.
        self.tie_weights: Floats = model.signs / np.where(self.reward_scale, self.reward_scale, 1)
        self._idle_action = model.allowed.argmax(axis=1).astype(np.int32)

    @cached_property
    def continuation(self) -> Any:
        """The dynamics as a CSR array (pairs + 1, S)."""
        return self._going.matrix(self.n_states)

    @abstractmethod
    def optimize(
        self,
        weights: Floats,
        tolerance: Floats,
        warm: WarmStart | None = None,
        bar: Floats | None = None,
    ) -> Optima:
        """Solve for each row of `weights`. Where the value is below `bar`, ignore the policy."""

    @abstractmethod
    def returns(self, policy: Ints) -> tuple[Floats, Floats | None]:
        """The return from the start (d,) and, where it can warm a start, from every state."""

    def actions(self, policies: Ints) -> Ints:
        """Policies of pairs as policies of actions."""
        actions = np.empty_like(policies)

        def convert(rows: slice) -> None:
            pairs, part = policies[rows], actions[rows]
            np.subtract(pairs, self._first_pair, out=part)
            if pairs.max() == self.end:
                np.copyto(part, self._idle_action, where=pairs == self.end, casting="same_kind")

        size = max(1, _WORK_PER_TASK // policies[0].size) if policies.ndim > 1 else len(policies)
        run_on_threads(convert, [slice(i, i + size) for i in range(0, len(policies), size)])
        return actions

    def choices_among(self, pairs: Bools, may_end: Bools | None = None) -> Choices:
        """The pairs of an (S, A) mask, and the end pair where `may_end` or there is no other."""
        if may_end is None and pairs.all():
            return Choices(
                np.arange(0, self.end + 1, self.n_actions), np.arange(self.end, dtype="i4")
            )
        counts = pairs.sum(axis=1)
        ending = counts == 0 if may_end is None else (counts == 0) | may_end
        listed = np.insert(np.flatnonzero(pairs), np.cumsum(counts)[ending], self.end)
        return Choices(offsets_of(counts + ending), listed.astype(np.int32))

    @cached_property
    def _first_pair(self) -> Ints:
        return np.arange(self.n_states, dtype=np.int32) * np.int32(self.n_actions)

    def _tasks(self, rows: range, sweeps: int) -> list[slice]:
        """Rows for threads to share, in whole blocks, so that their number changes no result."""
        size = LANES * (1 + _WORK_PER_TASK // (self.sweep_work * sweeps))
        return [slice(i, min(i + size, rows.stop)) for i in rows[::size]]
