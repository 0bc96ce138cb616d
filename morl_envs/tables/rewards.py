"""The table of rewards that goes with transition matrices."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.text import canonical, listing, quoted
from morl_envs.tables.columns import missing_column
from morl_envs.tables.labels import read_labels
from morl_envs.tables.layout import find_objectives, find_roles
from morl_envs.tables.numbers import NumberReader
from morl_envs.tables.scheme import find_labels
from morl_envs.tables.sheet import Sheet


class RewardTable(NamedTuple):
    """A row for each state and action. A row with no action is for all that have no row."""

    sheet: Sheet
    roles: dict[str, int]
    states: tuple[Any, ...]
    actions: tuple[Any, ...]
    objectives: tuple[str, ...]
    minimize: tuple[str, ...]
    state: Ints
    action: Ints
    reward: Floats
    initial: Floats | None

    def by_pair(
        self, states: Sequence[Any], actions: Sequence[Any]
    ) -> tuple[Floats, Floats | None]:
        """The rewards (S, A, d) and start weights (S,) for the matrices' labels; NaN if absent."""
        if not self.actions and set(map(canonical, self.objectives)) <= {
            canonical(str(a)) for a in actions
        }:
            raise ValueError(
                f"{self.sheet.header_place}: {listing(self.objectives)} are actions; give a column "
                "'action', and a column for each objective"
            )
        state = self._matched("state", self.states, self.state, states)
        action = self._matched("action", self.actions, self.action, actions)
        _, first = np.unique(state * (len(actions) + 1) + action + 1, return_index=True)
        for row in np.setdiff1d(np.arange(len(state)), first)[:1]:
            cause = "an earlier row has the same state and action; delete one"
            raise self.sheet.error(row, self.roles["state"], cause)
        reward = np.full((len(states), len(actions), len(self.objectives)), np.nan)
        general = action < 0
        reward[state[general]] = self.reward[general, None]
        reward[state[~general], action[~general]] = self.reward[~general]
        if self.initial is None:
            return reward, None
        initial = np.full(len(states), np.nan)
        np.fmax.at(initial, state, self.initial)
        for row in np.flatnonzero((self.initial != 0) & (self.initial < initial[state]))[:1]:
            cause = "another row gives this state another start weight; give each state one"
            raise self.sheet.error(row, self.roles["initial"], cause)
        return reward, initial

    def _matched(self, role: str, labels: Sequence[Any], index: Ints, known: Sequence[Any]) -> Ints:
        """Each row's position among the `known` labels, or -1 for an empty cell."""
        # The names of files and sheets, and so of actions, are often in another letter case.
        found = find_labels(labels, known, any_case=role == "action")
        for i, label in enumerate(labels):
            if found[i] < 0:
                cause = (
                    f"{quoted(label)} is no {role} of the matrices; choose from {listing(known)}"
                )
                raise self.sheet.error((index == i).argmax(), self.roles[role], cause)
        return np.array([*found, -1])[index]


def read_rewards(
    sheet: Sheet,
    mapping: Mapping[str, str | None],
    objectives: Sequence[str] | None,
    minimize: Sequence[int | str],
    decimal: str | None,
) -> RewardTable:
    """The columns are `state`, one for each objective, and optionally `action` and `initial`."""
    sheet.drop_blank_rows(range(len(sheet.header)))
    found = find_roles(sheet, mapping, objectives, minimize)
    if "state" not in found:
        cure = "add it to the table of rewards, or say which it is with the columns option"
        raise missing_column("state", sheet.header, sheet.header_place, cure)
    for role in {"next_state", "step", "terminal"}.intersection(found):
        raise ValueError(
            f"{sheet.header_place}: rewards for matrices depend on the state and action alone; "
            f"delete column {quoted(sheet.header[found[role]])}, or give a row for each outcome"
        )
    roles = {role: i for role, i in found.items() if role in ("state", "action", "initial")}
    columns, minimized = find_objectives(sheet, set(roles.values()), objectives, minimize)
    sheet.drop_blank_rows(columns)
    states, (state,) = read_labels(sheet, roles["state"])
    if state.min() < 0:
        raise sheet.error(state.argmin(), roles["state"], sheet.empty_cell)
    actions, (action,) = (
        read_labels(sheet, roles["action"])
        if "action" in roles
        else ((), [np.full_like(state, -1)])
    )
    numeric = [*columns, roles["initial"]] if "initial" in roles else columns
    numbers = NumberReader(sheet, numeric, decimal)
    reward = np.column_stack([numbers.numbers(i) for i in columns])
    initial = numbers.numbers(roles["initial"], optional=True) if "initial" in roles else None
    names = tuple(sheet.header[i] for i in columns)
    return RewardTable(
        sheet, roles, states, actions, names, minimized, state, action, reward, initial
    )
