"""Endings and cut-offs in a table whose rows name their own next states."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from morl_envs._support.arrays import Bools, Ints
from morl_envs._support.text import listing, quoted
from morl_envs.tables.scheme import find_labels
from morl_envs.tables.sheet import MISSING
from morl_envs.tables.table import Table


def close_rows(table: Table) -> Ints:
    """Mark the rows that enter a terminal state or are cut off, and drop those that never happen.

    Returns:
        The position that each remaining row had before.
    """
    table.terminal |= table.in_terminal_state(table.next_state)
    dropped = table.in_terminal_state(table.state)
    table.note_unused_rewards(dropped)
    if table.count is not None:
        dropped |= table.count == 0
    if table.probability is None:
        _blank_missing_labels(table)

    unknown = (table.next_state < 0) & ~table.terminal & ~dropped
    if table.truncated is not None:
        unknown &= ~table.truncated
    if unknown.any():
        for row in np.flatnonzero(unknown & ~_may_be_cut_off(table))[:1]:
            cause = "the cell is empty or makes no state; fill it in, or delete the row"
            raise table.error(row, "next_state", cause)
        table.note_rows(
            unknown,
            "have no next state, and are taken as cut off: their rewards count, but they are no "
            "transitions; if episodes really end there, say so in a terminal column",
        )
    rows = np.flatnonzero(~dropped)
    if dropped.any():
        table.keep_rows(rows)
    return rows


def check_terminal_states(table: Table, names: Sequence[Any]) -> None:
    for name, state in zip(names, find_labels(names, table.states), strict=True):
        if state < 0 or not ((table.state == state).any() or (table.next_state == state).any()):
            others = [label for i, label in enumerate(table.states) if i != state]
            raise ValueError(
                f"terminal_states: {table.name} has no state {quoted(name)}; choose from "
                f"{listing(others)}"
            )


def _blank_missing_labels(table: Table) -> None:
    """A word such as NA is an empty next state, unless it is also some row's state."""
    for state, label in enumerate(table.states):
        if label in MISSING and not (table.state == state).any():
            table.next_state[table.next_state == state] = -1


def _may_be_cut_off(table: Table) -> Bools:
    """No row of a model is. In a log, only an episode's last row is, where episodes are known."""
    if table.probability is not None or table.episode is None:
        return np.full(len(table.state), table.probability is None)
    position = np.arange(len(table.state)) if table.step is None else table.step
    last = np.full(table.episode.max() + 1, position.min())
    np.maximum.at(last, table.episode, position)
    mask: Bools = position == last[table.episode]
    return mask
