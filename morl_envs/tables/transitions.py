"""A sheet's rows as a `Table` of transitions, and the checks that models and logs share.

`read_transitions` reads every row as it stands. `close_rows`, or a panel's `link_rows`, decides
which rows remain and what follows each. `checked_and_numbered` comes last.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from morl_envs._support.arrays import Bools, Ints
from morl_envs._support.errors import Message, Option, TooLargeError
from morl_envs._support.text import canonical, listing, quoted
from morl_envs.tables.cells import (
    MISSING,
    SPREADSHEET_ERRORS,
    Sheet,
    encode,
    number_fault,
    number_values,
    read_flags,
    read_labels,
    read_numbers,
    settle_decimal,
    unreadable,
)
from morl_envs.tables.dates import read_steps
from morl_envs.tables.roles import DONE, Layout, Request, columns_option, find_layout
from morl_envs.tables.states import read_states, state_faults
from morl_envs.tables.table import (
    Source,
    StateScheme,
    Table,
    find_labels,
    first,
    lookalikes,
    option_error,
    refuse_lookalikes,
)
from morl_envs.tables.units import key_name, pseudonyms

MAX_PAIRS = 50_000_000
_MAX_COUNT = 1e12


def lay_out(
    sheet: Sheet, request: Request, decimal: str | None, *, banded: bool = False
) -> tuple[Sheet, Layout]:
    """The sheet without its blank rows and with its decimal mark, and what each column is for."""
    sheet = sheet.without_blank_rows()
    layout = find_layout(sheet, request)
    sheet = sheet.without_blank_rows(layout.used)
    roles = [layout.roles[x] for x in ("probability", "propensity", "initial") if x in layout.roles]
    # The steps come last, since they may be dates.
    steps = [layout.roles["step"]] if "step" in layout.roles else []
    numeric = [*roles, *layout.objectives, *(layout.state if banded else ()), *steps]
    settle_decimal(sheet, numeric, decimal)
    return sheet, layout


def read_transitions(
    sheet: Sheet, layout: Layout, scheme: StateScheme, dayfirst: bool | None = None
) -> Table:
    """Every row as it stands. Missing labels are -1 and missing rewards NaN, for now."""
    roles = layout.roles
    groups = [layout.state, layout.next_state] if layout.next_state else [layout.state]
    states, (state, *next_state) = read_states(sheet, scheme, *groups)
    actions, (action,) = read_labels(sheet, roles["action"])
    if any(isinstance(label, str) and "#" in label for label in (*states, *actions)):
        _refuse_spreadsheet_errors(sheet, [*layout.state, *layout.next_state, roles["action"]])
    reward = np.empty((sheet.n_rows, len(layout.objectives)))
    for position, column in enumerate(layout.objectives):
        reward[:, position] = number_values(sheet, column)
    table = Table(
        name=sheet.name,
        kind=layout.kind,
        states=states,
        actions=actions,
        objectives=tuple(sheet.header[i] for i in layout.objectives),
        minimize=layout.minimize,
        scheme=scheme,
        headers={role: sheet.header[i] for role, i in roles.items()},
        sources=(Source(sheet.n_rows, sheet.place),),
        origin=np.arange(sheet.n_rows, dtype=np.int32),
        notices=sheet.notices,
        state=state,
        action=action,
        next_state=next_state[0] if next_state else np.full_like(state, -1),
        reward=reward,
        terminal=np.zeros(sheet.n_rows, np.bool_),
    )
    _check_rewards(table, sheet, layout)
    if "terminal" in roles:
        table.terminal = read_flags(sheet, roles["terminal"])
    if "truncated" in roles:
        table.truncated = read_flags(sheet, roles["truncated"])
        _separate_cut_offs(table, table.truncated)
    if "probability" in roles:
        table.probability = read_numbers(sheet, roles["probability"])
    if "propensity" in roles:
        table.propensity = read_numbers(sheet, roles["propensity"], optional=True)
    if "initial" in roles:
        table.initial = read_numbers(sheet, roles["initial"], optional=True)
    if "count" in roles:
        table.count = _read_counts(table, sheet, roles["count"])
    if "episode" in roles and table.probability is None:
        table.units, table.episode = _read_episodes(sheet, roles["episode"], layout.kind)
        table.key_name = key_name()
    if "step" in roles:
        table.step, table.zone = read_steps(sheet, roles["step"], dayfirst)
    return table


def check_terminal_states(tables: Sequence[Table], names: Sequence[Any]) -> None:
    """Each state that the user named as terminal is in one of the tables."""
    if not names:
        return
    states = []
    for table in tables:
        used = np.union1d(table.state, table.next_state)
        states += [table.states[i] for i in used[used >= 0]]
    for name, found in zip(names, find_labels(names, states), strict=True):
        if found < 0:
            cause = f"{tables[-1].name} has no state {quoted(name)}"
            choices = listing(list(dict.fromkeys(states)))
            raise option_error("terminal_states", f"{cause}; choose from {choices}")


def close_rows(table: Table) -> Table:
    """For rows that name their next states: end those that enter a terminal state, and leave out
    those that never happen."""
    dropped = table.in_terminal_state(table.state)
    note_unused_rewards(table, dropped)
    if table.count is not None:
        dropped |= table.count == 0
    table = replace(table, terminal=table.terminal | table.in_terminal_state(table.next_state))
    return table.take(np.flatnonzero(~dropped)) if dropped.any() else table


def refuse_empty_next_states(table: Table, rows: Bools) -> None:
    if (row := first(rows)) is not None:
        cause = "the cell is empty or makes no state; fill it in, or delete the row"
        raise table.error(row, "next_state", cause)


def note_unused_rewards(table: Table, ended: Bools) -> None:
    """Add a notice if some of the rows that are in a terminal state pay anything."""
    paying = ended.copy()
    paying[ended] = np.nan_to_num(table.reward[ended]).any(axis=1)
    table.note_rows(
        paying,
        "are in a terminal state, where nothing more is paid; if their rewards are paid on "
        "entering it, add them to the row before",
    )


def checked_and_numbered(table: Table) -> Table:
    """Check that the remaining rows are whole, and number their labels in order of appearance."""
    if not len(table.state):
        raise ValueError(f"{table.name} has no row in which an action is taken; add some")
    if (row := first(_incomplete(table))) is not None:
        source, position = table.source_of(row)
        cause = f"{table.place(row)} lacks its state, action or rewards; fit the files again"
        raise source.fault(position) if source.fault else ValueError(cause)
    # Nothing follows the end of an episode, so any state will do.
    next_state = np.where(table.terminal & (table.next_state < 0), table.state, table.next_state)
    states, (state, next_state) = _in_order_of_appearance(table.states, [table.state, next_state])
    actions, (action,) = _in_order_of_appearance(table.actions, [table.action])
    if len(states) * len(actions) > MAX_PAIRS:
        cause = (
            f"{table.name} has {len(states):,} states and {len(actions):,} actions, and the limit "
            f"is {MAX_PAIRS:,} pairs; group measurements with "
        )
        raise TooLargeError(Message(cause, Option("bands", ...)))
    _refuse_lookalikes(table, "state", states, [state, next_state])
    _refuse_lookalikes(table, "action", actions, [action])
    return replace(
        table, states=states, actions=actions, state=state, action=action, next_state=next_state
    )


def _refuse_lookalikes(table: Table, kind: str, labels: Sequence[Any], columns: list[Ints]) -> None:
    """The error points at the rarer spelling, which is most likely the slip."""
    if pair := lookalikes(labels):
        rows = [np.any([x == labels.index(label) for x in columns], axis=0) for label in pair]
        refuse_lookalikes(table.place(min(rows, key=np.sum).argmax()), kind, pair)


def _incomplete(table: Table) -> Bools:
    incomplete = (table.state < 0) | (table.action < 0)
    for reward in table.reward.T:
        incomplete |= ~np.isfinite(reward)
    return incomplete


def _refuse_spreadsheet_errors(sheet: Sheet, columns: list[int]) -> None:
    for column in columns:
        if (row := first(sheet.holds(column, *SPREADSHEET_ERRORS))) is not None:
            raise sheet.error(row, column, number_fault(sheet, sheet.cell(row, column)))


def _check_rewards(table: Table, sheet: Sheet, layout: Layout) -> None:
    """Refuse rewards that are no numbers, and keep the means to name cells that are empty.

    An empty cell is a fault only if its row is needed, which a later row or file may decide.
    """
    decides = (table.action >= 0) & ~table.in_terminal_state(table.state)
    for column, values in zip(layout.objectives, table.reward.T, strict=True):
        if (row := first(unreadable(sheet, column, values) & decides)) is not None:
            raise _reward_error(sheet, row, column)
    if (incomplete := _incomplete(table)).any():
        fault = _explainer(sheet.filter(incomplete), layout, table.take(np.flatnonzero(incomplete)))
        table.sources = (Source(sheet.n_rows, sheet.place, fault),)


def _explainer(sheet: Sheet, layout: Layout, table: Table) -> Callable[[int], ValueError]:
    """A `Source.fault`. It holds on to the incomplete rows alone, so the rest can be freed."""

    def fault(position: int) -> ValueError:
        row = int(table.origin.searchsorted(position))
        if table.state[row] < 0:
            faults = state_faults(sheet, table.scheme, layout.state, np.array([row]))
            return sheet.error(*next(faults))
        if table.action[row] < 0:
            return sheet.error(row, layout.roles["action"], sheet.empty_cell)
        return _reward_error(sheet, row, layout.objectives[np.isfinite(table.reward[row]).argmin()])

    return fault


def _reward_error(sheet: Sheet, row: int, column: int) -> ValueError:
    cause = number_fault(sheet, sheet.cell(row, column))
    return sheet.error(row, column, cause, ", or leave the column out of ", Option("objectives"))


def _separate_cut_offs(table: Table, truncated: Bools) -> None:
    """`done` is set at any end of an episode. The other names are set only at a real ending."""
    if canonical(table.headers.get("terminal", "")) in DONE:
        table.terminal &= ~truncated
    table.note_rows(
        table.terminal & truncated,
        "are both terminal and truncated, and count as real endings, as in Gymnasium; call the "
        "terminal column 'done' if it also marks cut-offs",
    )


def _read_counts(table: Table, sheet: Sheet, column: int) -> Ints:
    count = read_numbers(sheet, column)
    cure = Message(
        "if it is an objective, name it in ", Option("objectives"), "; to leave it out, give ",
        columns_option({"count": None}),
    )  # fmt: skip
    if (row := first((count < 0) | (count > _MAX_COUNT) | (count != np.floor(count)))) is not None:
        cause = f"{count[row]:g} is not a number of times that the row happened; "
        raise sheet.error(row, column, cause, cure)
    meaning = f"each row counts as many times as column {quoted(sheet.header[column])} says"
    table.notices.append(Message(f"{table.name}: {meaning}; ", cure))
    return count.astype(np.int64)


def _read_episodes(sheet: Sheet, column: int, kind: str) -> tuple[Any, Ints]:
    """The `units` and `episode` of a `Table`. The label 7.0 is the label 7."""
    texts, (index,) = encode(sheet, column)
    if index.min() < 0:
        raise sheet.error(index.argmin(), column, sheet.empty_cell)
    texts = pc.replace_substring_regex(texts, r"^([0-9]+)\.0$", r"\1")
    # A panel's units are numbered by name, so that the order of its rows changes nothing.
    labels = texts.unique().sort() if kind == "panel" else texts.unique()
    return pseudonyms(labels.to_pylist()), pc.index_in(texts, labels).to_numpy()[index]


def _in_order_of_appearance(
    labels: Sequence[Any], columns: Sequence[Ints]
) -> tuple[tuple[Any, ...], list[Ints]]:
    """The labels that the columns use, as one meets them row by row, and the columns renumbered."""
    n_cells = sum(map(len, columns))
    seen_at = np.full(len(labels) + 1, n_cells)  # The index -1 falls on the spare last entry.
    for offset, column in enumerate(columns):
        np.minimum.at(seen_at, column, np.arange(offset, n_cells, len(columns)))
    order = np.argsort(seen_at[:-1])[: np.count_nonzero(seen_at[:-1] < n_cells)]
    renumbered = np.full(len(seen_at), -1, np.int32)
    renumbered[order] = np.arange(len(order))
    return tuple(labels[i] for i in order.tolist()), [renumbered[column] for column in columns]


def without_missing_labels(table: Table) -> Table:
    """In a log, a word such as NA is an empty next state, unless it is also some row's state."""
    for state, label in enumerate(table.states):
        if label in MISSING and not (table.state == state).any():
            next_state = np.where(table.next_state == state, -1, table.next_state)
            table = replace(table, next_state=next_state)
    return table
