"""A step column's cells as numbers or as moments, however they are spelt."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import dateutil.parser
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from morl_envs._support.arrays import Floats
from morl_envs._support.text import quoted
from morl_envs.tables.labels import encode
from morl_envs.tables.numbers import NumberReader
from morl_envs.tables.sheet import Cells, Sheet

Steps = Any
"""A NumPy array of floats, or of `datetime64[ms]`."""

_YEAR = r"(?P<year>(19|2\d)\d\d)"
_QUARTERS = (rf"(fy)?{_YEAR}\W?q(?P<n>[1-4])", rf"q(?P<n>[1-4])\W?(fy)?{_YEAR}")
_WEEKS = (rf"{_YEAR}\W?w(?P<n>\d\d?)", rf"w(?P<n>\d\d?)\W{_YEAR}")
_MONTHS = (rf"{_YEAR}(\W|\W?m)(?P<n>\d\d?)", rf"(?P<n>\d\d?)\W{_YEAR}")
_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
_COUNTED = r"(?i)^(t|m|w|d|p|v|day|week|month|quarter|year|period|cycle|wave|visit|step)[ _]?(\d+)$"
_SPREADSHEET_EPOCH = np.datetime64("1899-12-30", "ms")
_MANY_STAMPS = 50_000
_DAY_MS = 86_400_000


def read_steps(sheet: Sheet, column: int, numbers: NumberReader, dayfirst: bool | None) -> Steps:
    """Every row's step. The column holds numbers if most of its cells are, and otherwise dates."""
    texts, (index,) = encode(sheet, column)
    if index.min() < 0:
        raise sheet.error(index.argmin(), column, sheet.empty_cell)
    values = numbers.parse(pc.replace_substring_regex(texts, _COUNTED, r"\2"))
    if np.isfinite(values).mean() > 0.5 and not _are_dotted_months(texts):
        for row in np.flatnonzero(~np.isfinite(values)[index])[:1]:
            raise sheet.error(row, column, numbers.fault(sheet.cell(row, column)))
        return values[index]
    # Many distinct stamps differ in their time of day, so those with a zone are compared in UTC.
    for zone in (None, "UTC") if len(texts) > _MANY_STAMPS else (None,):
        with suppress(pa.ArrowInvalid):  # The quick way, for ISO dates.
            return np.asarray(texts.cast(pa.timestamp("ns", zone)), "datetime64[ms]")[index]

    def error(position: int, cause: str) -> ValueError:
        row = (index == position).argmax()
        return sheet.error(row, column, f"{quoted(texts[position].as_py())} {cause}")

    return _read_dates(texts.to_pylist(), dayfirst, error)[index]


def _read_dates(
    cells: list[str], dayfirst: bool | None, error: Callable[[int, str], ValueError]
) -> Steps:
    """Dates as people spell them. `error` makes the error for the cell at a position."""
    numeric = {i: found for i, cell in enumerate(cells) if (found := _DAY_AND_MONTH.match(cell))}
    dayfirst = _order_shown(list(numeric.values())) if dayfirst is None else dayfirst
    for position, found in numeric.items():
        if dayfirst is None and int(found[1]) != int(found[3]):
            raise error(
                position,
                "is ambiguous: its day or its month may come first; say which with the dayfirst "
                "option, or write dates as 2024-01-31",
            )
    moments = []
    for position, cell in enumerate(cells):
        try:
            moments.append(_moment(cell.lower(), bool(dayfirst)))
        except (ValueError, OverflowError):
            raise error(position, "is not a date; write dates as 2024-01-31") from None
    # Local midnights stay whole days apart when the clocks change. Other times are compared in UTC.
    if len({moment.time() for moment in moments}) > 1:
        moments = [moment - (moment.utcoffset() or timedelta()) for moment in moments]
    return np.array([moment.replace(tzinfo=None) for moment in moments], "datetime64[ms]")


def dates_in_numbers(steps: Floats) -> Steps:
    """Numbers as the dates that they stand for, or unchanged where they are plain numbers.

    These are 202401, 20240131, 20241 (a quarter), 202452 (a week), a spreadsheet's serial days,
    and Unix seconds or milliseconds.
    """
    low, high = steps.min(), steps.max()
    if (steps != np.floor(steps)).any():
        return steps
    for scale in (1, 1000):
        if 3e8 * scale <= low and high < 5e9 * scale:
            return (steps * (1000 // scale)).astype("datetime64[ms]")
    if low >= 25_569 and high < 73_051:  # 1970 to 2099.
        return _SPREADSHEET_EPOCH + (steps * _DAY_MS).astype("timedelta64[ms]")
    for digits, spellings in ((5, ["{}q{}"]), (6, ["{}m{}", "{}w{}"]), (8, ["{}{}"])):
        if low >= 19 * 10 ** (digits - 2) and high < 21 * 10 ** (digits - 2):
            encoded = pa.array(steps.astype(np.int64)).dictionary_encode()
            texts = [str(number) for number in encoded.dictionary.to_pylist()]
            for spelling in spellings:
                try:
                    dates = [_moment(spelling.format(t[:4], t[4:]), False) for t in texts]
                except (ValueError, OverflowError):
                    continue
                return np.array(dates, "datetime64[ms]")[encoded.indices.to_numpy()]
    return steps


def _are_dotted_months(texts: Cells) -> bool:
    """Whether the cells are like 01.2024 or 2024.01, which also read as numbers."""
    month, year = r"(0[1-9]|1[0-2])", r"(19|20)\d\d"
    pattern = rf"^({month}\.{year}|{year}\.{month})$"
    return bool(pc.all(pc.match_substring_regex(texts, pattern)).as_py())


def _order_shown(dates: list[re.Match[str]]) -> bool | None:
    """Whether the day comes first, if some date shows it. With points, it always does."""
    for date in dates:
        if date[2] == "." or max(int(date[1]), int(date[3])) > 12:
            return int(date[3]) <= 12
    return None


def _moment(text: str, dayfirst: bool) -> datetime:
    """The moment at which a date, a week, a month or a quarter begins."""
    for patterns in (_QUARTERS, _WEEKS, _MONTHS):
        for pattern in patterns:
            if found := re.fullmatch(pattern, text):
                year, n = int(found["year"]), int(found["n"])
                if patterns is _WEEKS:
                    return datetime.fromisocalendar(year, n, 1)
                return datetime(year, 3 * n - 2 if patterns is _QUARTERS else n, 1)
    if re.fullmatch(r"[a-z]{3}-\d\d", text):  # A spreadsheet's Jan-24, which has no day.
        return datetime.strptime(text, "%b-%y")
    if numeric := _DAY_AND_MONTH.match(text):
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
