"""A step column's cells as numbers or as moments, however they are spelt."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import dateutil.parser
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.errors import Option
from morl_envs._support.text import quoted
from morl_envs.tables.cells import Cells, Sheet, encode, number_fault, parse_numbers
from morl_envs.tables.table import first

DAY_MS, MINUTE_MS = 86_400_000, 60_000

_YEAR = r"(?P<year>(19|2\d)\d\d)"
_QUARTERS = (rf"(fy)?{_YEAR}\W?q(?P<n>[1-4])", rf"q(?P<n>[1-4])\W?(fy)?{_YEAR}")
_WEEKS = (rf"{_YEAR}\W?w(?P<n>\d\d?)", rf"w(?P<n>\d\d?)\W{_YEAR}")
_MONTHS = (rf"{_YEAR}(\W|\W?m)(?P<n>\d\d?)", rf"(?P<n>\d\d?)\W{_YEAR}")
_THREE_NUMBERS = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
_MONTH_AND_NUMBER = re.compile(r"[a-z]{3}-\d\d")
_COUNTED = (
    r"(?i)^(?:(?:t|m|w|d|p|v|day|week|month|quarter|year|period|cycle|wave|visit|step)[ _]?(\d+)"
    r"|([-+.e\d]+) hours)$"
)
_SPREADSHEET_DAYS_TO_1970, _SPREADSHEET_DAYS_TO_2100 = 25_569, 73_051
_DAY_FIRST = Option("dayfirst", True, "--day-first")
_MONTH_FIRST = Option("dayfirst", False, "--month-first")

Refusal = Callable[..., ValueError]
"""Makes the error for the cell at a position, from the parts of the cause."""


class Steps(NamedTuple):
    """As `step` and `zone` in a `Table`."""

    step: Floats
    zone: Ints | None


def read_steps(sheet: Sheet, column: int, dayfirst: bool | None) -> Steps:
    """Every row's step. The column holds numbers if most of its cells are, and otherwise dates."""
    texts, (index,) = encode(sheet, column)
    if index.min() < 0:
        raise sheet.error(index.argmin(), column, sheet.empty_cell)
    values = parse_numbers(sheet, pc.replace_substring_regex(texts, _COUNTED, r"\1\2"))
    if np.isfinite(values).mean() > 0.5 and not _are_dotted_months(texts):
        if (row := first(~np.isfinite(values)[index])) is not None:
            raise sheet.error(row, column, number_fault(sheet, sheet.cell(row, column)))
        return Steps(values[index], None)

    def refusal(position: int, *cause: object) -> ValueError:
        row = (index == position).argmax()
        return sheet.error(row, column, f"{quoted(texts[position].as_py())} ", *cause)

    local, zone = _iso_dates(texts) or _spelt_dates(texts.to_pylist(), dayfirst, refusal)
    return Steps(local[index], zone.astype(np.int16)[index])


def numbers_as_dates(steps: Floats, unit: str | None) -> Floats | None:
    """The dates that numbers stand for, as local milliseconds, or None for plain numbers.

    A year followed by a quarter, a month, a week or a day, such as 20241, 202401, 202452 or
    20240131, leaves no doubt if every step fits. A spreadsheet's serial days and Unix times look
    like any other number, so they count only where the user named a `unit` of time.
    """
    low, high = steps.min(), steps.max()
    months_or_weeks = ["{}w{}"] if unit == "week" else ["{}m{}", "{}w{}"]
    for digits, spellings in ((5, ["{}q{}"]), (6, months_or_weeks), (8, ["{}{}"])):
        in_range = 19 * 10 ** (digits - 2) <= low and high < 21 * 10 ** (digits - 2)
        if in_range and (steps == np.floor(steps)).all():
            encoded = pa.array(steps.astype(np.int64)).dictionary_encode()
            texts = [str(number) for number in encoded.dictionary.to_pylist()]
            for spelling in spellings:
                with suppress(ValueError, OverflowError):
                    dates = [_moment(spelling.format(x[:4], x[4:]), False) for x in texts]
                    return np.asarray(_milliseconds(dates)[encoded.indices.to_numpy()])
    if unit is None:
        return None
    if low >= _SPREADSHEET_DAYS_TO_1970 and high < _SPREADSHEET_DAYS_TO_2100:
        return np.rint((steps - _SPREADSHEET_DAYS_TO_1970) * DAY_MS)
    for per_second in (1, 1000):  # Unix seconds or milliseconds, from 1979 to 2128.
        if 3e8 * per_second <= low and high < 5e9 * per_second:
            return steps * (1000 / per_second)
    return None


def _milliseconds(moments: Any) -> Floats:
    return np.asarray(moments, "datetime64[ms]").astype(np.int64).astype(np.float64)


def _iso_dates(texts: Cells) -> tuple[Floats, Floats] | None:
    """The quick way: the local times and zones of cells such as 2024-01-31T08:00+09:00, or None."""
    without_zone = pc.replace_substring_regex(texts, r"(:[\d.]+)(Z|[-+][\d:]+)$", r"\1")
    try:
        local = _milliseconds(without_zone.cast(pa.timestamp("ns")))
        if without_zone.equals(texts):
            return local, np.zeros(len(local))
        return local, (local - _milliseconds(texts.cast(pa.timestamp("ns", "UTC")))) / MINUTE_MS
    except pa.ArrowInvalid:
        return None


def _spelt_dates(
    cells: list[str], dayfirst: bool | None, refusal: Refusal
) -> tuple[Floats, Floats]:
    """The local times and zones of dates as people spell them."""
    cells = [cell.lower() for cell in cells]
    if dayfirst is None:
        dayfirst = _day_is_first(cells, refusal)
    moments = []
    for position, cell in enumerate(cells):
        try:
            moments.append(_moment(cell, dayfirst))
        except (ValueError, OverflowError):
            raise refusal(position, "is not a date; write dates as 2024-01-31") from None
    local = _milliseconds([moment.replace(tzinfo=None) for moment in moments])
    if _may_be_days(cells, local):
        raise refusal(0, "is ambiguous: its number may be a day or a year; write it as 2024-01-31")
    zones = [(moment.utcoffset() or timedelta()) / timedelta(minutes=1) for moment in moments]
    return local, np.array(zones)


def _day_is_first(cells: list[str], refusal: Refusal) -> bool:
    """The order of dates such as 01/02/24, if the column allows only one reading of them."""
    dates = {i: found for i, cell in enumerate(cells) if (found := _THREE_NUMBERS.match(cell))}
    if dates and all(map(_may_begin_with_year, dates.values())):
        raise refusal(
            next(iter(dates)),
            "is ambiguous: its year may come first or last; write years with four digits, or if "
            "the year is last, give ", _DAY_FIRST, " or ", _MONTH_FIRST,
        )  # fmt: skip
    for date in dates.values():
        if date[2] == "." or max(int(date[1]), int(date[3])) > 12:  # With points, the day is first.
            return int(date[3]) <= 12
    for position, date in dates.items():
        if int(date[1]) != int(date[3]):
            cause = "is ambiguous: its day or its month may come first; give "
            raise refusal(position, cause, _DAY_FIRST, " or ", _MONTH_FIRST)
    return False


def _may_begin_with_year(date: re.Match[str]) -> bool:
    has_short_ends = len(date[1]) == len(date[4]) == 2
    return has_short_ends and 1 <= int(date[3]) <= 12 and 1 <= int(date[4]) <= 31


def _may_be_days(cells: list[str], as_months: Floats) -> bool:
    """Whether cells such as Jan-24, a spreadsheet's months, may as well be days of one year.

    They may if, read so, they are at most twice as many days apart as they now are months.
    """
    if len(cells) < 2 or not all(map(_MONTH_AND_NUMBER.fullmatch, cells)):
        return False
    try:
        as_days = _milliseconds([datetime.strptime(f"2024-{x}", "%Y-%b-%d") for x in cells])
    except ValueError:
        return False
    return bool(np.ptp(as_days) <= 2 * np.ptp(as_months) / 30.4)


def _are_dotted_months(texts: Cells) -> bool:
    """Whether the cells are like 01.2024 or 2024.01, which also read as numbers."""
    month, year = r"(0[1-9]|1[0-2])", r"(19|20)\d\d"
    pattern = rf"^({month}\.{year}|{year}\.{month})$"
    return bool(pc.all(pc.match_substring_regex(texts, pattern)).as_py())


def _moment(text: str, dayfirst: bool) -> datetime:
    """The moment at which a date, a week, a month or a quarter begins."""
    for patterns in (_QUARTERS, _WEEKS, _MONTHS):
        for pattern in patterns:
            if found := re.fullmatch(pattern, text):
                year, n = int(found["year"]), int(found["n"])
                if patterns is _WEEKS:
                    return datetime.fromisocalendar(year, n, 1)
                return datetime(year, 3 * n - 2 if patterns is _QUARTERS else n, 1)
    if _MONTH_AND_NUMBER.fullmatch(text):
        return datetime.strptime(text, "%b-%y")
    if numeric := _THREE_NUMBERS.match(text):
        day, month = (numeric[1], numeric[3]) if dayfirst else (numeric[3], numeric[1])
        year = datetime.strptime(numeric[4], "%y" if len(numeric[4]) == 2 else "%Y").year
        text = f"{year}-{month}-{day}{text[numeric.end() :]}"
    # A zone counts only as an offset, since names such as EST mean several.
    moment = dateutil.parser.parse(
        text.upper(), default=datetime(1, 1, 1), tzinfos=lambda name, offset: offset or None
    )
    # The library makes up a missing year, and swaps a day and a month that do not fit.
    if moment.year == 1 or re.match(r"\d{4}\W?(1[3-9]|[2-9]\d)", text):
        raise ValueError(text)
    return moment
