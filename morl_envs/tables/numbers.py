"""Numbers and yes-or-no answers, as people and spreadsheets write them."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from morl_envs._support.arrays import Bools, Floats
from morl_envs._support.text import quoted
from morl_envs.tables.sheet import (
    SPREADSHEET_ERRORS,
    Cells,
    Column,
    Sheet,
    is_numeric,
    mask_of,
    text_of,
)

_YES = ("true", "yes", "y", "t", "x", "wahr", "ja", "vrai", "oui", "verdadero", "sí", "vero")
_NO = ("false", "no", "n", "f", "falsch", "nein", "faux", "non", "falso")
_MARK_NAMES = {".": "point", ",": "comma"}
_CURRENCY = r"((us|ca?|au?|nz|hk|r)?\p{Sc}|usd|eur|gbp|chf|jpy|cad|aud|sek|nok|dkk|pln|kr\.?|zł)"
_OTHER_MARK = {".": ",", ",": "."}


def holds_numbers(column: Column) -> bool:
    """Whether any cell near the top is a number, even with a unit, or a failed formula."""
    cells = column[0].dictionary
    if not pa.types.is_string(cells.type):
        return is_numeric(cells) and cells.null_count < len(cells)
    number = r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?( ?%| [\pL/]+)?"
    return bool(_matches(_tidied(cells), f"{number}|#div/0!|#num!").any())


def holds_flags(column: Column) -> bool:
    """Whether every cell near the top is yes, no or empty."""
    words = "|".join((*_YES, *_NO))
    return bool(_matches(_tidied(column[0].dictionary), f"{words}|[01]([.,]0*)?|").all())


class NumberReader:
    """Reads a sheet's numbers with one decimal mark: `decimal`, or the one that `columns` show."""

    def __init__(self, sheet: Sheet, columns: Iterable[int], decimal: str | None) -> None:
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
        shown = (_mark_shown(chunk.dictionary) for i in columns for chunk in sheet.columns[i])
        mark = decimal or next(filter(None, shown), None)
        self._sheet = sheet
        self._mark_is_known = mark is not None
        self._mark = mark or ("," if sheet.delimiter == ";" else ".")

    def values(self, column: int) -> Floats:
        """Every row's number, or NaN."""
        values: Floats = self._sheet.per_row(column, self.parse)
        return values

    def as_shown(self, column: int) -> Floats:
        """As `values`, for comparing with an edge: the float32 6.1 is 6.1, and not 6.0999999."""

        def parse(cells: Cells) -> Floats:
            narrow = pa.types.is_float32(cells.type)
            return self.parse(cells.cast(pa.string()).cast(pa.float64()) if narrow else cells)

        values: Floats = self._sheet.per_row(column, parse)
        return values

    def numbers(self, column: int, *, optional: bool = False) -> Floats:
        """Finite numbers. An `optional` cell may also be empty, as NaN, or yes or no."""
        values: Floats = self._sheet.per_row(column, partial(self.parse, words=optional))
        wrong = ~np.isfinite(values)
        if optional:
            wrong &= ~self._sheet.blank(column)
        for row in np.flatnonzero(wrong)[:1]:
            raise self._sheet.error(row, column, self.fault(self._sheet.cell(row, column)))
        return values

    def flags(self, column: int) -> Bools:
        """Yes or no; an empty cell is no."""
        values = self._sheet.per_row(column, partial(self.parse, words=True))
        for row in np.flatnonzero((values != 0) & (values != 1) & ~self._sheet.blank(column))[:1]:
            cell = quoted(self._sheet.cell(row, column))
            cause = f"{cell} is neither yes nor no; write TRUE or FALSE"
            raise self._sheet.error(row, column, cause)
        flags: Bools = values == 1
        return flags

    def parse(self, cells: Cells, words: bool = False) -> Floats:
        """The value of each cell, or NaN. With `words`, yes is 1 and no is 0."""
        if self._mark == "." or not pa.types.is_string(cells.type):
            try:  # The quick way, for numbers as programs write them.
                return np.array(cells.cast(pa.float64(), safe=False))
            except pa.ArrowInvalid:
                pass
        text, thousands = _tidied(cells), _OTHER_MARK[self._mark]
        valid = _is_number(text, self._mark)
        if not self._mark_is_known:
            valid &= ~mask_of(pc.match_substring(text, thousands))
        plain = pc.replace_substring(pc.replace_substring(text, thousands, ""), self._mark, ".")
        # An exponent, unlike a division, gives 70% the very same float as 0.7.
        plain = pc.replace_substring_regex(plain, " ?%$", "e-2")
        values: Floats = np.array(pc.if_else(valid, plain, "nan").cast(pa.float64()))
        # Among an objective's numbers, an x or a no is a gap and not a 1 or a 0.
        if words or not valid.any():
            values[mask_of(pc.is_in(text, pa.array(_YES)))] = 1.0
            values[mask_of(pc.is_in(text, pa.array(_NO)))] = 0.0
        return values

    def fault(self, cell: object) -> str:
        """Why a cell has no value, and the cure."""
        text, other = _tidied(pa.array([cell])), _OTHER_MARK[self._mark]
        if not str(cell or "").strip():
            return "the cell is empty; write a plain number"
        if cell in SPREADSHEET_ERRORS:
            return f"{quoted(cell)} is a spreadsheet's error; correct the cell's formula"
        if not _is_number(text, other)[0] or other not in str(cell):
            return f"{quoted(cell)} is not a finite number; write a plain number"
        if _is_number(text, self._mark)[0]:
            return (
                f"{quoted(cell)} is ambiguous: its {_MARK_NAMES[other]} may mark decimals or "
                "thousands; give the decimal option, or drop thousands separators"
            )
        return (
            f"{quoted(cell)} has a decimal {_MARK_NAMES[other]}, but the table is read with a "
            f"decimal {_MARK_NAMES[self._mark]}; use one mark throughout"
        )


def _mark_shown(cells: Cells) -> str | None:
    """The decimal mark of the first cell, such as 0,7, that only one mark explains."""
    if not pa.types.is_string(cells.type):
        return None
    text = _tidied(cells.filter(pc.match_substring_regex(cells, r"[^-\d]")))
    point, comma = _is_number(text, "."), _is_number(text, ",")
    return next(("." if point[i] else "," for i in np.flatnonzero(point != comma)), None)


def _is_number(text: Cells, mark: str) -> Bools:
    grouped = rf"[1-9]\d{{0,2}}(\{_OTHER_MARK[mark]}\d{{3}})+"
    return _matches(text, rf"[-+]?((\d+|{grouped})(\{mark}\d*)?|\{mark}\d+)(e[-+]?\d+| ?%)?")


def _tidied(cells: Cells) -> Cells:
    """Text without what a spreadsheet's number formats add."""
    text = pc.utf8_lower(text_of(cells))
    if not mask_of(pc.match_substring_regex(text, r"[^-+.,%e0-9]|-$")).any():
        return text
    text = pc.replace_substring_regex(pc.utf8_normalize(text, "NFKC"), "[−–—]", "-")
    # Accounting formats show zero as a dash, with a currency sign or padded by two or more spaces.
    zero = rf"^\s*({_CURRENCY}\s*-|-\s*{_CURRENCY}|-\s\s)\s*$"
    text = pc.replace_substring_regex(text, zero, "0")
    text = pc.utf8_trim_whitespace(pc.replace_substring_regex(text, rf"\s*{_CURRENCY}\s*", ""))
    text = pc.replace_substring_regex(text, r"^\(([\d.,][^()]*)\)$", r"-\1")
    text = pc.replace_substring_regex(text, r"^(\d[\d.,]*\d|\d)-$", r"-\1")
    for _ in range(2):  # Neighbouring groups share a digit, so one pass finds every other one.
        text = pc.replace_substring_regex(text, r"(\d)[ '\x{2019}](\d{3})\b", r"\1\2")
    return text


def _matches(text: Cells, pattern: str) -> Bools:
    return mask_of(pc.match_substring_regex(text, f"^(?:{pattern})$"))
