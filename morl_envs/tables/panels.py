"""A panel has a row for each unit and period. Each row's next state is that of the row after it."""

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.text import quoted
from morl_envs.tables.dates import Steps
from morl_envs.tables.periods import Period, periods_between
from morl_envs.tables.table import Table

# Rows count as one period apart within this share of a period, so 6 to 8 days are a week.
_LEEWAY = 0.25


def link_rows(table: Table, steps: Steps, undecided: Bools, period: Period | None) -> Ints:
    """Sort the table by unit and step, fill in its next states, and keep the rows that decide.

    Args:
        table: the panel's rows as they came, with no next states.
        steps: each row's step.
        undecided: the rows that lack an action or have no rewards at all.
        period: the time from one row to the next, if the user gave it.

    Returns:
        The position that each remaining row had before.
    """
    order = _by_unit_and_step(np.asarray(table.episode), steps)
    table.keep_rows(order)
    steps, undecided = steps[order], undecided[order]
    same_unit = np.diff(np.asarray(table.episode)) == 0
    twice = same_unit & (steps[1:] == steps[:-1])
    _refuse_close_rows(table, twice, "is the same unit and step as")
    if not same_unit.any():
        raise table.error(
            0, "episode", "no unit has two rows, so there is no transition; name the column of "
            "units as episode with the columns option, or add a next_state column",
        )  # fmt: skip
    apart, period = periods_between(steps, same_unit, period)

    # Some rows only show where the one before led: a terminal state, or a last observation.
    ended = table.in_terminal_state(table.state)
    last = np.append(~same_unit, True)
    observed = ~ended & undecided & (last | table.terminal | (table.state < 0))
    final = ended | observed
    _refuse_close_rows(
        table,
        same_unit & (apart < 1 - _LEEWAY) & ~final[1:],
        f"is the same unit, and less than one period ({period}) after",
        ", or give the period option ('any' links rows however far apart)",
    )
    follows = same_unit & (apart <= 1 + _LEEWAY)
    _link(table, follows, final, ends=ended | (observed & table.terminal))
    table.period, table.step = str(period), _periods_since_first(apart, same_unit)

    gaps = same_unit & ~follows & ~(final | table.terminal)[:-1]
    table.notices.append(
        f"{table.name}: read as a panel of {quoted(table.headers['episode'])} by "
        f"{quoted(table.headers['step'])}, with a period of {period}"
    )
    table.note_rows(
        gaps,
        "come before a gap and give no transition; the period option sets the period, and 'any' "
        "links every row to the next",
    )
    table.note_rows(observed, "lack an action or rewards, and serve only as the next state")
    table.note_rows(
        np.append(False, same_unit & (table.terminal | ended)[:-1] & ~final[1:]),
        "come after their unit's end, and begin a new episode",
    )
    table.note_unused_rewards(ended)
    table.keep_rows(np.flatnonzero(~final))
    kept: Ints = order[~final]
    return kept


def _by_unit_and_step(unit: Ints, steps: Steps) -> Ints:
    """The rows in order. One key sorts several times faster than two."""
    distinct = np.unique(steps)
    return np.argsort(unit * np.int64(len(distinct)) + distinct.searchsorted(steps), kind="stable")


def _link(table: Table, follows: Bools, final: Bools, ends: Bools) -> None:
    """Give each row the state of the one that follows it, and end those that lead to an end."""
    interrupted = table.terminal if table.truncated is None else table.terminal | table.truncated
    follows = follows & (~interrupted[:-1] | final[1:])
    table.next_state[:-1] = np.where(follows, table.state[1:], -1)
    table.terminal[:-1] |= follows & ends[1:]


def _periods_since_first(apart: Floats, same_unit: Bools) -> Floats:
    whole = np.where(apart > 1 + _LEEWAY, np.maximum(np.rint(apart), 2), 1)
    total: Floats = np.append(0, np.cumsum(whole * same_unit))
    return total - np.maximum.accumulate(total * np.append(True, ~same_unit))


def _refuse_close_rows(table: Table, close: Bools, cause: str, other_cure: str = "") -> None:
    for row in np.flatnonzero(close)[:1].tolist():
        other = table.place(row).removeprefix(f"{table.name}, ")
        raise table.error(
            row + 1,
            "step",
            f"by column {quoted(table.headers['episode'])}, this {cause} {other}; keep one row for "
            f"each unit and period{other_cure}",
        )
