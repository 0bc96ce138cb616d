"""Drawing starts and outcomes from a model, one at a time."""

from bisect import bisect_right
from typing import Any, Self

import numpy as np

from morl_envs._support.arrays import Floats
from morl_envs.model.momdp import MOMDP


class ModelSampler:
    """Turns uniform draws into a model's starts and outcomes. It has no state of its own.

    Rewards come out with minimised objectives negated, since environments maximise every one.
    """

    def __init__(self, model: MOMDP) -> None:
        outcomes = model.outcomes
        self.model = model
        self._n_actions = model.n_actions
        self._by_outcome = outcomes.reward is not None
        table = model.rewards if outcomes.reward is None else outcomes.reward
        steps = len(model.rewards) if model.rewards.ndim == 4 else 1
        signed = table * model.signs if model.minimize else table
        self.rewards: Floats = signed.reshape(steps, -1, model.n_objectives)
        """(steps, rows, d), with a row for each outcome where they differ, else for each pair."""
        self._reward_rows = self.rewards.reshape(-1, model.n_objectives)
        self._rows_per_step = self.rewards.shape[1] if steps > 1 else 0
        # A memoryview hands out Python numbers several times faster than an array does.
        self._offsets = outcomes.offsets.data
        self._next_state = outcomes.next_state.data
        self._terminated: Any = outcomes.terminated.data
        self._mass_before: Any = np.concatenate([[0.0], np.cumsum(outcomes.probability)]).data
        starts = np.flatnonzero(model.initial)
        self._starts: list[int] = starts.tolist()
        self._start_mass: list[float] = np.cumsum(model.initial[starts])[:-1].tolist()

    def start(self, uniform: float) -> int:
        return self._starts[bisect_right(self._start_mass, uniform)]

    def outcome(
        self, state: int, action: int, step: int, uniform: float
    ) -> tuple[int, Floats, bool]:
        """The next state, a private copy of the reward, and whether the episode terminated."""
        pair = state * self._n_actions + action
        first, end = self._offsets[pair], self._offsets[pair + 1]
        if first == end:
            if self.model.terminal[state]:
                return state, np.zeros(self.model.n_objectives), True
            legal = np.flatnonzero(self.model.allowed[state]).tolist()
            raise ValueError(
                f"action {action} is not allowed in state {self.model.states[state]!r}; "
                f"choose from {legal}, as info['action_mask'] shows"
            )
        mass = self._mass_before
        entry = bisect_right(mass, mass[first] + uniform, first + 1, end) - 1
        row = step * self._rows_per_step + (entry if self._by_outcome else pair)
        return self._next_state[entry], self._reward_rows[row].copy(), self._terminated[entry]

    def reward_range(self) -> tuple[Floats, Floats]:
        """The least and the most that one step can pay, for each objective."""
        used = self.rewards if self._by_outcome else self.rewards[:, self.model.playable.ravel()]
        rewards = used.reshape(-1, self.model.n_objectives)
        if self.model.initial[self.model.terminal].any():
            rewards = np.vstack([rewards, np.zeros(self.model.n_objectives)])
        return rewards.min(axis=0), rewards.max(axis=0)

    def __reduce__(self) -> tuple[type[Self], tuple[MOMDP]]:
        return type(self), (self.model,)

    def __deepcopy__(self, memo: Any) -> Self:
        return self
