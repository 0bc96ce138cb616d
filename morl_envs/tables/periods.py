"""How many periods lie between a panel's successive rows."""

import re
from typing import NamedTuple

import numpy as np

from morl_envs._support import checks
from morl_envs._support.arrays import Bools, Floats
from morl_envs.tables.dates import Steps, dates_in_numbers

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
        return f"{self.length:g} {self.unit}{'s' * (self.length != 1)}"


def checked_period(period: str | float) -> Period:
    """The period that the user gave: a number, "any", or such as "month" and "2 weeks"."""
    if not isinstance(period, str):
        return Period(checks.number("period", period, 0, strict=True), "")
    units = "|".join(_UNITS)
    found = re.fullmatch(rf"(\d*\.?\d+)? ?({units}|any)?s?", re.sub("[-_]", " ", period.lower()))
    if not found or not (found[1] or found[2]) or float(found[1] or 1) == 0:
        raise ValueError(
            f"period must be a number, 'any', or such as 'month' or '2 weeks' (the units are "
            f"{', '.join(_UNITS)}), not {period!r}"
        )
    return Period(float(found[1] or 1), found[2] or "")


def periods_between(steps: Steps, same_unit: Bools, period: Period | None) -> tuple[Floats, Period]:
    """The periods from each sorted row to the next, and the period: the given one, or the usual.

    `same_unit` says which of these neighbours belong to one unit. Only those set the period.
    """
    if period is not None and period.unit == "any":
        return np.ones(len(same_unit)), period
    if steps.dtype.kind == "f" and (period is None or period.unit):
        steps = dates_in_numbers(steps)
    if period is None:
        unit = "" if steps.dtype.kind == "f" else _usual_unit(steps, same_unit)
    elif (steps.dtype.kind == "f") == bool(unit := period.unit):
        holds, example = ("numbers", "1") if unit else ("dates", "'month' or '7 days'")
        raise ValueError(f"period: the steps are {holds}, so give a period such as {example}")
    spacing = np.diff(_counted_in(unit, steps))
    if unit == "month":
        # Over several months the days are a better measure: 80 to 100 of them are a quarter.
        by_days = np.diff(_counted_in("day", steps)) / _DAYS_A_MONTH
        period = period or Period(_usual_spacing(np.rint(by_days[same_unit])), unit)
        spacing = by_days if period.length > 1 else spacing
    period = period or Period(_usual_spacing(spacing[same_unit]), unit)
    return spacing / period.length, period


def _usual_unit(moments: Steps, same_unit: Bools) -> str:
    seconds = (np.diff(moments) / np.timedelta64(1, "s"))[same_unit]
    short = np.quantile(seconds, 0.25, method="lower")
    if short < 20 * 3600:
        return next((unit for unit in ("hour", "minute") if short >= _SECONDS[unit]), "second")
    dates = moments.astype("datetime64[D]")
    days = np.diff(dates).astype(np.int64)[same_unit]
    if short >= 20 * 86_400:
        # Every 28 or 30 days exactly is not monthly: it skips some months or meets them twice.
        day_of_month = dates - dates.astype("datetime64[M]")
        drifts = np.diff(day_of_month).astype(np.bool_) & (np.diff(_days_left(dates)) != 0)
        exact = days.min() >= 20 and not (days % days.min()).any()
        return "day" if exact and drifts[same_unit].any() else "month"
    over_weekend = (days == 3) & np.is_busday(dates[:-1], "Fri")[same_unit]
    on_weekdays = np.is_busday(dates).all() and over_weekend.any() and (days == 1).any()
    return "business day" if on_weekdays else "day"


def _days_left(dates: Steps) -> Steps:
    return ((dates.astype("datetime64[M]") + 1) - dates).astype(np.int64)


def _counted_in(unit: str, steps: Steps) -> Floats:
    """Steps as numbers. Days and longer units are the calendar's, so the time within is ignored."""
    if not unit:
        counts = steps
    elif unit in _SECONDS:
        counts = steps.astype(np.int64) / (1000 * _SECONDS[unit])
    elif unit in _MONTHS:
        counts = steps.astype("datetime64[M]").astype(np.int64) // _MONTHS[unit]
    elif unit == "business day":
        counts = np.busday_count("1970-01-01", steps.astype("datetime64[D]"))
    elif unit == "week":  # Weeks begin on Monday, and NumPy's days count from a Thursday.
        counts = (steps.astype("datetime64[D]").astype(np.int64) + 3) // 7
    else:
        counts = steps.astype("datetime64[D]")
    return np.asarray(counts).astype(np.float64)


def _usual_spacing(spacing: Floats) -> float:
    """The commonest of the short spacings, so that neither gaps nor a stray row set the period."""
    spacing = spacing[spacing > 0]
    if not spacing.size:
        return 1.0
    short = spacing[spacing <= 1.5 * np.quantile(spacing, 0.1, method="lower")]
    lengths, counts = np.unique(short.round(9), return_counts=True)
    return float(lengths[counts.argmax()])
