"""A log's episodes: where each begins, and whether its last row is an ending or a cut-off."""

from dataclasses import replace

import numpy as np

from morl_envs._support.arrays import Bools, Ints
from morl_envs._support.errors import Message, Option
from morl_envs._support.text import listing, quoted
from morl_envs.tables.panels import by_unit_and_step, instants, settle_dropouts, time_of
from morl_envs.tables.roles import columns_option
from morl_envs.tables.table import Table, first, option_error
from morl_envs.tables.transitions import (
    close_rows,
    refuse_empty_next_states,
    without_missing_labels,
)

# Endings are taken for a time limit if, at the rates of earlier steps, they are less likely.
_CHANCE_OF_REAL_ENDINGS = 1e-6


def close_log(table: Table, dropouts: str | None) -> Table:
    """Like a panel's `link_rows`, for a log whose rows name their next states."""
    table = without_missing_labels(close_rows(table))
    unseen = (table.next_state < 0) & ~table.terminal
    if table.truncated is not None:
        unseen &= ~table.truncated
    if unseen.any():
        table = _settle_last_rows(table, unseen, dropouts)
    table = _with_next_columns(table)
    step = table.step
    if table.dated:  # Here dates only put the rows in order.
        step = np.unique(instants(table), return_inverse=True)[1].astype(np.float64)
    return replace(table, step=step, time=time_of(table))


def close_decisions(table: Table) -> Table:
    """With one decision a row, every row is a whole episode."""
    table = replace(close_rows(table), time=time_of(table))
    n_rows = len(table.state)
    return replace(table, terminal=np.ones(n_rows, np.bool_), position=np.zeros(n_rows, np.int32))


def with_positions(table: Table) -> Table:
    """The table with each row's position in its episode, where the log tells episodes apart.

    An `initial` column that flags first rows is used up here, so that it declares no start.
    """
    order = _in_time_order(table)
    after_end, jumps = _breaks(table, order)
    flagged = _flagged_first_rows(table)
    if flagged is not None:
        table = replace(table, initial=None)
    if table.episode is not None:
        begins = after_end | np.append(True, np.diff(table.episode[order]) != 0)
        if (i := first(jumps & ~begins)) is not None:
            table.notices.append(
                f"{table.place(order[i])}: state {quoted(table.states[table.state[order[i]]])} is "
                f"not where the episode's previous row led ({(jumps & ~begins).sum():,} such "
                "row(s)); an episode is taken to start at its first row that is here"
            )
    elif flagged is not None:
        begins = flagged
    elif table.step is not None:
        return replace(table, position=np.unique(table.step, return_inverse=True)[1])
    elif jumps.any() or not _ends(table).any():
        return table
    else:
        begins = after_end
    rank = np.arange(len(order), dtype=np.int32)
    position = np.empty_like(rank)
    position[order] = rank - np.maximum.accumulate(np.where(begins, rank, -1))
    return replace(table, position=position)


def without_time_limit(table: Table, horizon: float | None) -> tuple[Table, Bools]:
    """Flags such as `done` are often set when time is up, which says nothing of the state.

    The sign is that every row at the last step is flagged, though the same actions went on at
    earlier steps. Within the horizon those rows become cut-offs; without one, the user is asked.

    Returns:
        The table, and the rows for which the limit hides whether they were real endings.
    """
    hidden = np.zeros(len(table.state), np.bool_)
    if "terminal" not in table.headers or table.position is None or not table.terminal.any():
        return table, hidden
    length = int(table.position.max()) + 1
    at_limit = table.position == length - 1
    chance = _chance_of_endings(table, at_limit)
    if chance == 1 or (chance > _CHANCE_OF_REAL_ENDINGS and horizon != length):
        _refuse_flag_on_last_period(table)
        return table, hidden
    if horizon is None or length < horizon < np.inf:
        raise table.error(
            at_limit.argmax(), "terminal",
            f"every episode that reaches step {length} is flagged there, as by a time limit; give ",
            Option("horizon", length), ", or if the problem goes on, ", Option("horizon", np.inf),
        )  # fmt: skip

    pair = table.pairs()
    earlier = ~at_limit
    went_on = np.isin(pair, pair[earlier & ~table.terminal])
    # A pair that was tried only at the last step went on if it led to a state that has rows.
    only_at_limit = ~np.isin(pair, pair[earlier]) & np.isin(table.state, table.state[earlier])
    led_on = at_limit & only_at_limit & np.isin(table.next_state, table.state)
    unknown = went_on | (only_at_limit & (table.next_state < 0))
    cut = at_limit & unknown & ~table.in_terminal_state(table.next_state)
    table.note_rows(
        cut | led_on, f"are flagged at step {length}, and count as cut off by the limit"
    )
    table = replace(
        table,
        terminal=table.terminal & ~cut & ~led_on,
        truncated=cut | led_on | (False if table.truncated is None else table.truncated),
        next_state=np.where(cut, -1, table.next_state),
    )
    return table, cut & (table.terminal & earlier).any()


def _chance_of_endings(table: Table, rows: Bools) -> float:
    """How likely it is that all these rows end, at the rates that their pairs have in other rows.

    It is 1, which is no evidence, if some do not end or none of their pairs ever went on.
    """
    if rows.all() or not table.terminal[rows].all():
        return 1.0
    _, pair = np.unique(table.pairs(), return_inverse=True)
    times = ~rows if table.count is None else ~rows * table.count
    tried, ended = (np.bincount(pair, x)[pair[rows]] for x in (times, times * table.terminal))
    return float(np.prod(((ended + 1) / (tried + 2))[ended < tried]))


def _refuse_flag_on_last_period(table: Table) -> None:
    """Where units began at different times, an export may flag them all on the day it was made."""
    if table.kind == "panel" and table.time is not None:
        at_end = table.time == table.time.max()
        if _chance_of_endings(table, at_end) <= _CHANCE_OF_REAL_ENDINGS:
            cut_off = columns_option({"truncated": table.headers["terminal"]})
            cause = Message(
                "every unit is flagged in the panel's last period, as if the flag marked where the "
                "record stops; clear it there, or if it marks no real ending, give ", cut_off,
            )  # fmt: skip
            raise table.error(at_end.argmax(), "terminal", cause)


def _settle_last_rows(table: Table, unseen: Bools, dropouts: str | None) -> Table:
    """Rows with no next state must be their episodes' last, and are endings or cut-offs."""
    early = unseen
    if table.episode is not None:
        order = _in_time_order(table)
        last = np.empty(len(order), np.bool_)
        last[order] = np.append(np.diff(table.episode[order]) != 0, True)
        refuse_empty_next_states(table, unseen & ~last)
        # The longest episodes, or those that last until the log ends, did not stop early.
        reached = np.bincount(table.episode)[table.episode] if table.step is None else table.step
        early = unseen & (reached < reached.max())
    if dropouts == "ended":
        return replace(table, terminal=table.terminal | unseen)
    if not table.terminal.any():
        settle_dropouts(table, early, dropouts)
    table.note_rows(unseen, "have no next state, and give their rewards but no transition")
    return table


def _with_next_columns(table: Table) -> Table:
    """A column that has no `next_` twin takes its next values from the episode's next row."""
    shown = {column.name for column in table.next_columns}
    unshown = [x for x in table.columns if x.role == "before" and x.name not in shown]
    if not unshown:
        return table
    next_row = np.full(len(table.state), -1)
    if table.episode is not None:
        order = _in_time_order(table)
        after_end, jumps = _breaks(table, order)
        follows = ~(after_end | jumps)[1:] & (np.diff(table.episode[order]) == 0)
        next_row[order[:-1][follows]] = order[1:][follows]
    taken = [x._replace(values=np.append(x.values, x.missing)[next_row]) for x in unshown]
    lacks = (next_row < 0) & (table.next_state >= 0) & ~table.terminal
    if table.episode is None and lacks.any():
        names = [column.name for column in unshown]
        raise option_error(
            "before",
            f"{table.name} does not show what {listing(names)} became after each row; add an "
            f"episode column, or one such as {quoted(f'next_{names[0]}')}",
        )
    return replace(table, next_columns=[*table.next_columns, *taken], lacks_next_columns=lacks)


def _in_time_order(table: Table) -> Ints:
    """The rows, episode by episode and step by step."""
    if table.episode is None or table.kind == "panel":  # A panel is sorted already.
        return np.arange(len(table.state))
    if table.step is None:
        return np.argsort(table.episode, kind="stable")
    return by_unit_and_step(table)


def _ends(table: Table) -> Bools:
    """The rows after which an episode is over."""
    ends = table.terminal if table.truncated is None else table.terminal | table.truncated
    return ends | (table.next_state < 0) if table.episode is None else ends


def _breaks(table: Table, order: Ints) -> tuple[Bools, Bools]:
    """For rows in this order: whether each comes after an episode's end, and whether it otherwise
    is in another state than the row before led to."""
    after_end = np.append(True, _ends(table)[order[:-1]])
    led_to = table.next_state[order[:-1]]
    jumps = table.state[order[1:]] != led_to
    if table.count is not None and table.episode is None:
        jumps |= np.diff(table.count) != 0  # An episode happened as often as each of its rows.
    return after_end, np.append(False, jumps & (led_to >= 0)) & ~after_end


def _flagged_first_rows(table: Table) -> Bools | None:
    """The rows that begin episodes, if `initial` flags those rather than weighing their states."""
    if table.initial is None:
        return None
    flagged: Bools = table.initial == 1
    only_flags = not np.nan_to_num(table.initial[~flagged]).any()
    in_both = np.isin(table.state[~flagged], table.state[flagged]).any()
    return flagged if only_flags and in_both else None
