"""The last checks on a table, once it is known which of its rows remain."""

import numpy as np

from morl_envs._support.arrays import Ints
from morl_envs._support.errors import TooLargeError
from morl_envs.tables.labels import in_order_of_appearance, lookalikes
from morl_envs.tables.layout import Layout
from morl_envs.tables.numbers import NumberReader
from morl_envs.tables.sheet import Sheet
from morl_envs.tables.states import state_faults
from morl_envs.tables.table import Table

MAX_PAIRS = 50_000_000


def check_filled(
    table: Table, sheet: Sheet, layout: Layout, numbers: NumberReader, rows: Ints
) -> None:
    """Every remaining row needs a state, an action and rewards. `rows` are theirs in the sheet."""
    if not len(rows):
        raise ValueError(f"{table.name} has no row in which an action is taken; add some")
    if table.state.min() < 0:
        stateless = rows[table.state < 0]
        raise sheet.error(
            *next(state_faults(sheet, numbers, table.scheme, layout.state, stateless))
        )
    if table.action.min() < 0:
        raise table.error(table.action.argmin(), "action", sheet.empty_cell)
    for row, objective in np.argwhere(~np.isfinite(table.reward))[:1]:
        column = layout.objectives[objective]
        cause = numbers.fault(sheet.cell(rows[row], column))
        cure = "or leave the column out with the objectives option"
        raise sheet.error(rows[row], column, f"{cause}, {cure}")


def finish_labels(table: Table) -> None:
    """Number the labels that the remaining rows use, and check them."""
    # Nothing follows the end of an episode, so any state will do.
    table.next_state = np.where(
        table.terminal & (table.next_state < 0), table.state, table.next_state
    )
    table.states, (table.state, table.next_state) = in_order_of_appearance(
        table.states, [table.state, table.next_state]
    )
    table.actions, (table.action,) = in_order_of_appearance(table.actions, [table.action])
    if len(table.states) * len(table.actions) > MAX_PAIRS:
        raise TooLargeError(
            f"{table.name} has {len(table.states):,} states and {len(table.actions):,} actions, "
            f"and the limit is {MAX_PAIRS:,} pairs; group measurements into bands"
        )
    for notice in (lookalikes(table.states, "states"), lookalikes(table.actions, "actions")):
        if notice:
            table.notices.append(f"{table.name}: {notice}")
