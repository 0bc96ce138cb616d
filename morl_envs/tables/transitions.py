"""A sheet's rows as transitions, before any is linked to another or left out."""

import numpy as np

from morl_envs._support.arrays import Bools, Ints
from morl_envs._support.text import canonical, quoted
from morl_envs.tables.columns import DONE
from morl_envs.tables.labels import read_episodes, read_labels
from morl_envs.tables.layout import Layout
from morl_envs.tables.numbers import NumberReader
from morl_envs.tables.scheme import StateScheme
from morl_envs.tables.sheet import SPREADSHEET_ERRORS, Sheet
from morl_envs.tables.states import read_states
from morl_envs.tables.table import Table

_MAX_COUNT = 1e12


def read_transitions(
    sheet: Sheet, layout: Layout, numbers: NumberReader, scheme: StateScheme
) -> Table:
    """Every row as it stands. Missing labels are -1 and missing rewards NaN, for now."""
    roles = layout.roles
    for column in (*layout.state, *layout.next_state, roles["action"]):
        for row in np.flatnonzero(sheet.holds(column, *SPREADSHEET_ERRORS))[:1]:
            raise sheet.error(row, column, numbers.fault(sheet.cell(row, column)))
    groups = filter(None, (layout.state, layout.next_state))
    states, (state, *next_state) = read_states(sheet, numbers, scheme, *groups)
    actions, (action,) = read_labels(sheet, roles["action"])
    reward = np.empty((sheet.n_rows, len(layout.objectives)))
    for position, column in enumerate(layout.objectives):
        reward[:, position] = numbers.values(column)
    table = Table(
        name=sheet.name,
        states=states,
        actions=actions,
        objectives=tuple(sheet.header[i] for i in layout.objectives),
        minimize=layout.minimize,
        state=state,
        action=action,
        next_state=next_state[0] if next_state else np.full_like(state, -1),
        reward=reward,
        terminal=np.zeros(sheet.n_rows, np.bool_),
        headers={role: sheet.header[i] for role, i in roles.items()},
        place=sheet.place,
        notices=sheet.notices,
        scheme=scheme,
    )
    if "terminal" in roles:
        table.terminal = numbers.flags(roles["terminal"])
    if "truncated" in roles:
        table.truncated = numbers.flags(roles["truncated"])
        _separate_cut_offs(table, table.truncated)
    if "probability" in roles:
        table.probability = numbers.numbers(roles["probability"])
    if "initial" in roles:
        table.initial = numbers.numbers(roles["initial"], optional=True)
    if "count" in roles:
        table.count = _read_counts(table, numbers, roles["count"])
    if "episode" in roles:
        # A panel's units are numbered by name, so that the order of its rows changes nothing.
        table.episode_texts, table.episode = read_episodes(
            sheet, roles["episode"], by_name=not layout.next_state
        )
        if table.episode.min() < 0:
            raise table.error(table.episode.argmin(), "episode", sheet.empty_cell)
    return table


def _separate_cut_offs(table: Table, truncated: Bools) -> None:
    """`done` is set at any end of an episode. The other names are set only at a real ending."""
    if canonical(table.headers.get("terminal", "")) in DONE:
        table.terminal &= ~truncated
    table.note_rows(
        table.terminal & truncated,
        "are both terminal and truncated, and count as real endings; call the terminal column "
        "'done' if it also marks cut-offs",
    )


def _read_counts(table: Table, numbers: NumberReader, column: int) -> Ints:
    count = numbers.numbers(column)
    cure = "name it among the objectives if it is one, or leave it out with the columns option"
    for row in np.flatnonzero((count < 0) | (count > _MAX_COUNT) | (count != np.floor(count)))[:1]:
        cause = f"{count[row]:g} is not a number of times that the row happened; {cure}"
        raise table.error(row, "count", cause)
    table.notices.append(
        f"{table.name}: each row counts as many times as column {quoted(table.headers['count'])} "
        f"says; {cure}"
    )
    return count.astype(np.int64)
