"""A panel has a row for each unit and period. Each row's next state is that of the row after it."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from morl_envs._support import checks
from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.errors import Message, Option
from morl_envs._support.text import quoted
from morl_envs.tables.dates import DAY_MS, MINUTE_MS, numbers_as_dates
from morl_envs.tables.roles import columns_option
from morl_envs.tables.table import Table, first, option_error
from morl_envs.tables.transitions import note_unused_rewards

# Rows count as one period apart within this share of a period, so 6 to 8 days are a week.
_LEEWAY = 0.25
# So many units show a fault in how endings were recorded, where fewer may be chance.
_MANY_UNITS = 5
_SECONDS = {"second": 1, "minute": 60, "hour": 3600}
_UNITS = (*_SECONDS, "day", "business day", "week", "month", "quarter", "year")
# Calendar periods whose length varies, as so many months.
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_DAYS_A_MONTH = 365.25 / 12
_NAMES = {(7.0, "day"): "week", (3.0, "month"): "quarter", (12.0, "month"): "year"}


class Period(NamedTuple):
    length: float
    unit: str
    """One of the units of time, "" for plain numbers, or "any" where every row is one period."""

    def __str__(self) -> str:
        if self.unit in ("", "any"):
            return self.unit or f"{self.length:g}"
        if self in _NAMES:
            return f"1 {_NAMES[self]}"
        return f"{self.length:g} {self.unit}" + ("" if self.length == 1 else "s")


def checked_period(period: str | float | None) -> Period | None:
    """The period that the user gave: a number, "any", or such as "month" and "2 weeks"."""
    if period is None:
        return None
    if not isinstance(period, str):
        return Period(checks.number("period", period, 0, strict=True), "")
    units = "|".join(_UNITS)
    found = re.fullmatch(rf"(\d*\.?\d+)? ?({units}|any)?s?", re.sub("[-_]", " ", period.lower()))
    if not found or not (found[1] or found[2]) or float(found[1] or 1) == 0:
        raise option_error(
            "period",
            f"give a number, 'any', or such as 'month' or '2 weeks' (the units are "
            f"{', '.join(_UNITS)}), not {period!r}",
        )
    return Period(float(found[1] or 1), found[2] or "")


def instants(table: Table) -> Floats:
    """The steps on a scale that puts them in order. For dates that is UTC."""
    step = np.asarray(table.step)
    if table.zone is None or not table.zone.any():
        return step
    return np.asarray(step - table.zone * float(MINUTE_MS))


def by_unit_and_step(table: Table) -> Ints:
    """The rows in order. One key sorts several times faster than two."""
    steps = instants(table)
    distinct = np.unique(steps)
    key = np.asarray(table.episode) * np.int64(len(distinct)) + distinct.searchsorted(steps)
    return np.argsort(key, kind="stable")


def with_dates(table: Table, period: Period | None) -> Table:
    """The table, with steps such as 202401 as the dates that they stand for."""
    if table.dated or (period is not None and not period.unit):
        return table
    unit = None if period is None or period.unit == "any" else period.unit
    dates = numbers_as_dates(np.asarray(table.step), unit)
    if dates is None:
        return table
    return replace(table, step=dates, zone=np.zeros(len(dates), np.int16))


def link_rows(
    table: Table, period: Period | None, dropouts: str | None, horizon: float | None
) -> Table:
    """Give a panel its next states, and keep the rows in which an action is taken.

    Args:
        table: the panel's rows, sorted by unit and step.
        period: the time from one row to the next, if the user gave it.
        dropouts: "ended" or "censored", for units whose rows stop before the panel does.
        horizon: the most steps in an episode.
    """
    table = with_dates(table, period)
    same_unit = np.diff(np.asarray(table.episode)) == 0
    at_once = same_unit & (np.diff(instants(table)) == 0)
    _refuse_close_rows(table, at_once, "is the same unit and step as")
    if not same_unit.any() and horizon != 1:
        raise table.error(
            0, "episode", "no unit has two rows, so there is no transition; name the units with ",
            columns_option({"episode": "HEADER"}), ", or for one decision a row give ",
            Option("horizon", 1),
        )  # fmt: skip
    period = period or _usual_period(table, same_unit)
    apart = _periods_apart(table, period)

    # Some rows only show where the one before led: a terminal state, or a last observation.
    ended = table.in_terminal_state(table.state)
    last = np.append(~same_unit, True)
    undecided = (table.action < 0) | np.isnan(table.reward).all(axis=1)
    observed = ~ended & undecided & (last | table.terminal | (table.state < 0))
    final = ended | observed
    _refuse_close_rows(
        table,
        same_unit & (apart < 1 - _LEEWAY) & ~final[1:],
        f"is the same unit, and less than one period ({period}) after",
        ", or give a shorter period, or ", Option("period", "any"), " to link all rows",
    )  # fmt: skip
    _refuse_lasting_flags(table, same_unit, final)
    step = _periods_since_first(apart, same_unit)
    left = last & ~ended & ~table.terminal & _stop_early(table, period)
    if horizon is not None:
        left &= step + 1 < horizon
    if dropouts is None:
        left = _unexplained(table, left, table.terminal | ended)
    terminal = table.terminal | settle_dropouts(table, left, dropouts)

    follows = same_unit & (apart <= 1 + _LEEWAY)
    linked = _linked(table, follows, final, terminal, ends=ended | (observed & terminal))
    linked = replace(linked, period=str(period), step=step, time=time_of(table))
    before_gap = np.append(same_unit & ~follows, False) & ~final & ~terminal
    if dropouts == "ended":  # These units came back, so they had not ended.
        linked.survived = before_gap
    table.notices.append(
        f"{table.name}: read as a panel of {quoted(table.headers['episode'])} by "
        f"{quoted(table.headers['step'])}, with a period of {period}"
    )
    table.note_rows(
        before_gap,
        "come before a gap, and give their rewards but no transition; ", Option("period"),
        " sets the time between rows",
    )  # fmt: skip
    table.note_rows(observed, "lack an action or rewards, and serve only as the next state")
    table.note_rows(
        np.append(False, same_unit & (terminal | ended)[:-1] & ~final[1:]),
        "come after their unit's end, and begin a new episode",
    )
    note_unused_rewards(table, ended)
    return linked.take(np.flatnonzero(~final)) if final.any() else linked


def time_of(table: Table) -> Floats | None:
    """The `time` of a `Log`, from the steps as they were read."""
    return instants(table) / DAY_MS if table.dated else table.step


def settle_dropouts(table: Table, left: Bools, dropouts: str | None) -> Bools:
    """Which of these last rows, of episodes that stop early, are endings. Only the user knows."""
    if table.truncated is not None:
        left = left & ~table.truncated
    if dropouts is None and (row := first(left)) is not None:
        raise ValueError(
            Message(
                f"{table.place(row)}: the rows of {left.sum():,} unit(s) or episode(s) stop early, "
                "as here, and nothing says why; give ", Option("dropouts", "ended"), " if they "
                "left or died, or ", Option("dropouts", "censored"), " if they went on unrecorded, "
                "or flag the endings in a column and give ", columns_option({"terminal": "HEADER"}),
            )
        )  # fmt: skip
    return left & (dropouts == "ended")


def _unexplained(table: Table, left: Bools, ends: Bools) -> Bools:
    """Which of the last rows `left`, of units that stop early, the user must be asked about.

    Where a file records endings, a unit that stops with none was cut off. Where it records none,
    that could as well be how it shows them.
    """
    if not ends.any():
        return left
    file = np.cumsum([source.n_rows for source in table.sources]).searchsorted(
        table.origin, "right"
    )
    n_ends, n_left = (np.bincount(file, rows) for rows in (ends, left))
    unexplained: Bools = left & ((n_ends == 0) & (n_left >= _MANY_UNITS))[file]
    return unexplained


def _linked(table: Table, follows: Bools, final: Bools, terminal: Bools, ends: Bools) -> Table:
    """Give each row the state and columns of the one that follows, and end those that lead to an
    end. A row that is terminal or cut off is followed only by one that shows where it led."""
    interrupted = terminal if table.truncated is None else terminal | table.truncated
    follows = follows & (~interrupted[:-1] | final[1:])

    def following(values: Any, missing: Any) -> Any:
        return np.append(np.where(follows, values[1:], missing), missing)

    return replace(
        table,
        next_state=following(table.state, np.int32(-1)),
        terminal=terminal | following(ends, np.False_),
        next_columns=[x._replace(values=following(x.values, x.missing)) for x in table.columns],
    )


def _periods_since_first(apart: Floats, same_unit: Bools) -> Floats:
    whole = np.where(apart > 1 + _LEEWAY, np.maximum(np.rint(apart), 2), 1)
    total: Floats = np.append(0, np.cumsum(whole * same_unit))
    return total - np.maximum.accumulate(total * np.append(True, ~same_unit))


def _stop_early(table: Table, period: Period) -> Bools:
    """The rows after which the panel would have had time for another."""
    if period.unit == "any":
        steps = instants(table)
        return np.asarray(steps < steps.max())
    counted = _counted_in(period.unit, table)
    return np.asarray(counted.max() - counted >= period.length - 1e-9)


def _refuse_close_rows(table: Table, close: Bools, cause: str, *other_cure: object) -> None:
    if (row := first(close)) is not None:
        other = table.place(row).removeprefix(f"{table.name}, ")
        raise table.error(
            row + 1,
            "step",
            f"by column {quoted(table.headers['episode'])}, this {cause} {other}; keep one row for "
            "each unit and period",
            *other_cure,
        )


def _refuse_lasting_flags(table: Table, same_unit: Bools, final: Bools) -> None:
    """A column such as `churned` may be set on all rows of those who ever did, or on all since."""
    flag = table.terminal
    goes_on = same_unit & flag[:-1] & ~final[1:]
    n_units = len(np.unique(np.asarray(table.episode)[1:][goes_on]))
    if n_units >= _MANY_UNITS and flag[1:][goes_on].all() and not flag.all():
        raise table.error(
            goes_on.argmax() + 1,
            "terminal",
            f"once it is set, the flag stays set on all later rows, in {n_units:,} units; set it "
            "only on the row after which a unit ends, and delete the rows that follow that",
        )


# The time between rows


def _periods_apart(table: Table, period: Period) -> Floats:
    """The periods from each row to the next."""
    if period.unit == "any":
        return np.ones(len(table.state) - 1)
    if table.dated != bool(period.unit):
        holds, example = ("dates", "month") if table.dated else ("numbers", 1)
        raise option_error(
            "period", f"the steps are {holds}, so give such as ", Option("period", example)
        )
    if period.unit == "month" and period.length > 1:
        # Over several months the days are a better measure: 80 to 100 of them are a quarter.
        return _spacing("day", table) / _DAYS_A_MONTH / period.length
    return _spacing(period.unit, table) / period.length


def _spacing(unit: str, table: Table) -> Floats:
    spacing = np.diff(_counted_in(unit, table))
    if unit != "day":
        return spacing
    # Rows that are about 24 hours apart are a day apart, on whichever side of midnight they fall.
    elapsed = np.diff(instants(table)) / DAY_MS
    whole = np.rint(elapsed)
    return np.where((whole >= 1) & (np.abs(elapsed - whole) <= _LEEWAY), whole, spacing)


def _usual_period(table: Table, same_unit: Bools) -> Period:
    if not same_unit.any():
        return Period(1, "any")
    unit = _usual_unit(table, same_unit) if table.dated else ""
    if unit == "month":
        spacing = np.rint(_spacing("day", table) / _DAYS_A_MONTH)
    else:
        spacing = _spacing(unit, table)
    return Period(_usual_spacing(spacing[same_unit]), unit)


def _usual_unit(table: Table, same_unit: Bools) -> str:
    short = np.quantile(np.diff(instants(table))[same_unit], 0.25, method="lower") / 1000
    if short < 20 * 3600:
        return next((unit for unit in ("hour", "minute") if short >= _SECONDS[unit]), "second")
    dates = _local_days(table)
    days = np.diff(dates).astype(np.int64)[same_unit]
    if short >= 20 * 86_400:
        # Every 28 or 30 days exactly is not monthly: it skips some months or meets them twice.
        if days.min() < 20 or (days % days.min()).any():
            return "month"
        month = dates.astype("datetime64[M]")
        from_start, to_end = (np.diff(x - dates).astype(np.int64) for x in (month, month + 1))
        return "day" if ((from_start != 0) & (to_end != 0))[same_unit].any() else "month"
    over_weekend = (days == 3) & np.is_busday(dates[:-1], "Fri")[same_unit]
    on_weekdays = np.is_busday(dates).all() and over_weekend.any() and (days == 1).any()
    return "business day" if on_weekdays else "day"


def _usual_spacing(spacing: Floats) -> float:
    """The commonest of the short spacings, so that neither gaps nor a stray row set the period."""
    spacing = spacing[spacing > 0]
    if not spacing.size:
        return 1.0
    short = spacing[spacing <= 1.5 * np.quantile(spacing, 0.1, method="lower")]
    lengths, counts = np.unique(short.round(9), return_counts=True)
    return float(lengths[counts.argmax()])


def _counted_in(unit: str, table: Table) -> Floats:
    """Steps as numbers. Days and longer units are the local calendar's, whatever the hour."""
    if not unit:
        return np.asarray(table.step)
    if unit in _SECONDS:
        return instants(table) / (1000 * _SECONDS[unit])
    days = _local_days(table)
    if unit in _MONTHS:
        counts = days.astype("datetime64[M]").astype(np.int64) // _MONTHS[unit]
    elif unit == "business day":
        counts = np.busday_count("1970-01-01", days)
    elif unit == "week":  # Weeks begin on Monday, and NumPy's days count from a Thursday.
        counts = (days.astype(np.int64) + 3) // 7
    else:
        counts = days.astype(np.int64)
    return np.asarray(counts, np.float64)


def _local_days(table: Table) -> Any:
    return np.floor(np.asarray(table.step) / DAY_MS).astype(np.int64).view("datetime64[D]")
