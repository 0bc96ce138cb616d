"""Rewards that the user gives, as the papers assume, instead of leaving them to be learned."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from morl_envs._support import checks
from morl_envs._support.arrays import Floats
from morl_envs.counts.experience import Experience
from morl_envs.counts.transitions import packed_reward
from morl_envs.model.index import Index

Rewards = ArrayLike | Callable[..., ArrayLike]


class KnownRewards:
    """A table (S, A, d) or (H, S, A, d), or a function `(observation, action[, step]) -> (d,)`."""

    def __init__(
        self, table: Floats, function: Callable[..., ArrayLike] | None, complete: bool
    ) -> None:
        self.table = table
        """(S, A, steps, d), for the states that have been asked for so far."""
        self.function = function
        self.complete = complete
        """Whether it was given as a table, which lists every state."""

    @classmethod
    def given(
        cls, rewards: Rewards, states: Index, n_actions: int, horizon: int | None
    ) -> "KnownRewards":
        if callable(rewards):
            steps = horizon if horizon and _takes_step(rewards) else 1
            return cls(np.zeros((0, n_actions, steps, 0)), rewards, complete=False)
        if states.form["kind"] not in ("discrete", "label"):
            raise ValueError(
                "rewards can be a table only for Discrete observations; give a function "
                "(observation, action) -> vector"
            )
        table = checks.float_array("rewards", rewards)
        pairs = (len(states), n_actions)
        if table.shape[:-1] not in (pairs, (horizon, *pairs)) or not table.size:
            by_step = f" or ({horizon}, {pairs[0]}, {pairs[1]}, d)" if horizon else ""
            raise ValueError(
                f"rewards has shape {table.shape}; give ({pairs[0]}, {pairs[1]}, d){by_step}"
            )
        if not np.isfinite(table).all():
            place = tuple(np.argwhere(~np.isfinite(table))[0].tolist())
            raise ValueError(f"rewards holds NaN or infinity at {place}; use finite numbers")
        by_pair = np.moveaxis(table.reshape(-1, *table.shape[-3:]), 0, 2)
        return cls(np.ascontiguousarray(by_pair), None, complete=True)

    def weighted(self, w: Floats) -> Floats:
        """w·r (S, A, steps), of a complete table."""
        rewards: Floats = w.dot(self._by_objective).reshape(self.table.shape[:-1])
        return rewards

    @cached_property
    def _by_objective(self) -> Floats:
        """Long rows are several times quicker to weigh."""
        return np.ascontiguousarray(self.table.reshape(-1, self.table.shape[-1]).T)

    def table_for(self, experience: Experience, n_objectives: int | None = None) -> Floats:
        """The rewards (S, A, steps, d) of all the states met so far."""
        if len(self.table) < experience.n_states:
            if self.function is None:
                raise ValueError(
                    "the known rewards do not cover a new state; a function cannot be saved, so "
                    "give it again as load(path, env=env, rewards=function)"
                )
            steps, d = self.table.shape[2], n_objectives or experience.n_objectives
            extras: list[tuple[Any, ...]] = (
                [(h,) for h in range(steps)] if _takes_step(self.function) else [()]
            )
            packed = b"".join(
                packed_reward(self.function(observation, action, *extra), d)
                for observation in experience.states[len(self.table) :]
                for action in experience.actions
                for extra in extras
            )
            rows = np.frombuffer(packed).reshape(-1, experience.n_actions, steps, d)
            self.table = np.concatenate([self.table, rows]) if len(self.table) else rows
        return self.table


def _takes_step(function: Callable[..., Any]) -> bool:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return False
    return len(parameters) > 2 and (
        parameters[2].default is inspect.Parameter.empty or parameters[2].name == "step"
    )
