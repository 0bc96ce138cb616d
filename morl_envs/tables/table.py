"""A model's or a log's rows as arrays, with the means to point at a cell of the source."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from morl_envs._support import checks
from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.text import label_text, listing, quoted


class TableWarning(UserWarning):
    """A table was read, but something was assumed or left out that its owner should know of."""


@dataclass
class Table:
    """States and actions are numbered in order of first appearance. Absent columns are None."""

    name: str
    states: tuple[Any, ...]
    actions: tuple[Any, ...]
    objectives: tuple[str, ...]
    minimize: tuple[str, ...]
    state: Ints
    action: Ints
    next_state: Ints
    reward: Floats
    terminal: Bools
    probability: Floats | None
    initial: Floats | None
    """NaN where the cell is empty."""
    episode: Ints | None
    step: Floats | None
    headers: Mapping[str, str]
    """The user's name for each role."""
    place: Callable[[int], str]
    notices: list[str]

    def error(self, row: int | np.integer[Any], column: str, cause: str) -> ValueError:
        """The error for a cell. `column` is a role, such as "state", or an objective."""
        header = quoted(self.headers.get(column, column))
        return ValueError(f"{self.place(int(row))}, column {header}: {cause}")

    def name_pair(self, row: int | np.integer[Any]) -> str:
        state, action = self.states[self.state[row]], self.actions[self.action[row]]
        return f"state {quoted(state)}, action {quoted(action)}"

    def warn(self) -> None:
        """Give the notices, on behalf of the public function that calls this."""
        for notice in self.notices:
            warnings.warn(notice, TableWarning, stacklevel=3)

    def declared_start(self, start: Any) -> Floats | None:
        """The start distribution of the `initial` column, or else of `start`, or else None."""
        weights = self._initial_weights()
        if weights is None:
            return None if start is None else self._start_weights(start)
        if start is not None:
            self.notices.append(
                f"{self.name}: start is not used, because column "
                f"{quoted(self.headers['initial'])} says where episodes begin"
            )
        return weights

    def _initial_weights(self) -> Floats | None:
        if self.initial is None or np.isnan(self.initial).all():
            return None
        for row in np.flatnonzero(self.initial < 0)[:1]:
            raise self.error(row, "initial", "a start weight cannot be negative; use 0 or more")
        rows = np.flatnonzero(self.initial > 0)
        if not rows.size:
            raise self.error(0, "initial", "every start weight is 0; give some state a weight")
        states, given = self.state[rows], self.initial[rows]
        weights = np.zeros(len(self.states))
        distinct, first = np.unique(states, return_index=True)
        weights[distinct] = given[first]
        for row in rows[weights[states] != given][:1]:
            state = self.state[row]
            raise self.error(
                row,
                "initial",
                f"state {quoted(self.states[state])} has the start weight {self.initial[row]:g} "
                f"here and {weights[state]:g} above; give each state one weight",
            )
        return weights / float(weights.sum())

    def _start_weights(self, start: Any) -> Floats:
        index = {label_text(label): i for i, label in enumerate(self.states)}
        weights = np.zeros(len(self.states))
        for label, weight in (
            start if isinstance(start, Mapping) else {label_text(start): 1}
        ).items():
            if label_text(label) not in index:
                raise ValueError(
                    f"start: {self.name} has no state {quoted(label)}; choose from "
                    f"{listing(self.states)}"
                )
            weights[index[label_text(label)]] = checks.number("a start weight", weight, 0)
        if not weights.any():
            raise ValueError("start: every weight is 0; give some state a weight")
        return weights / float(weights.sum())
