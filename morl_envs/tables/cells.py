"""Numbers and yes-or-no answers, as people and spreadsheets write them."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from morl_envs._support.arrays import Bools, Floats
from morl_envs._support.text import quoted
from morl_envs.tables.sheet import Column, is_numeric

_YES = ("true", "yes", "y", "t", "x", "wahr", "ja", "vrai", "oui", "verdadero", "sí", "vero")
_NO = ("false", "no", "n", "f", "falsch", "nein", "faux", "non", "falso")
_MARK_NAMES = {".": "point", ",": "comma"}
_OTHER_MARK = {".": ",", ",": "."}


class CellError(Exception):
    """What is wrong with the cell at `row` of a batch. The reader adds where that is."""

    def __init__(self, row: int, cause: str) -> None:
        self.row, self.cause = row, cause


def text_of(column: Column) -> Column:
    """Any column as text, with missing values empty."""
    return pc.fill_null(column.cast(pa.string()), "")


def is_blank(column: Column) -> Bools:
    if pa.types.is_string(column.type):
        return _mask(pc.equal(pc.utf8_trim_whitespace(text_of(column)), ""))
    return _mask(column.is_null())


def holds_numbers(column: Column) -> bool:
    """Whether any cell is a number, even with a unit beside it."""
    if not pa.types.is_string(column.type):
        return is_numeric(column) and column.null_count < len(column)
    return bool(_matches(_tidied(column), r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?( ?%| [\pL/]+)?").any())


class NumberReader:
    """Reads a table's numbers with one decimal mark, which its first clear cell settles."""

    def __init__(self, decimal: str | None, delimiter: str | None) -> None:
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
        self._mark = decimal
        self._usual_mark = "," if delimiter == ";" else "."

    def settle(self, columns: Iterable[Column]) -> None:
        """Look for a cell, such as 0,7, that only one decimal mark explains."""
        for column in columns:
            if self._mark is None and pa.types.is_string(column.type):
                text = _tidied(column.unique())
                point, comma = (_matches(text, _number_pattern(mark)) for mark in ".,")
                if (clear := point != comma).any():
                    self._mark = "." if point[clear.argmax()] else ","

    def numbers(self, column: Column, *, optional: bool = False) -> Floats:
        """Finite numbers. An `optional` cell may also be empty, as NaN, or yes or no."""
        values = self._plain(column)
        if values is None:
            distinct = text_of(column).dictionary_encode()
            codes = distinct.indices.to_numpy()
            try:
                values = self._written(distinct.dictionary, optional)[codes]
            except CellError as error:
                raise CellError(int((codes == error.row).argmax()), error.cause) from None
        if (wrong := ~np.isfinite(values)).any():
            blank = is_blank(column)
            for row in np.flatnonzero(wrong & ~(blank & optional))[:1].tolist():
                cell = quoted(column[row].as_py())
                cause = "the cell is empty" if blank[row] else f"{cell} is not a finite number"
                raise CellError(row, f"{cause}; write a plain number")
        return values

    def flags(self, column: Column) -> Bools:
        """Yes or no; an empty cell is no."""
        try:
            values = np.nan_to_num(self.numbers(column, optional=True))
            wrong = np.flatnonzero((values != 0) & (values != 1)).tolist()
        except CellError as error:
            wrong = [error.row]
        for row in wrong[:1]:
            cell = quoted(column[row].as_py())
            raise CellError(row, f"{cell} is neither yes nor no; write TRUE or FALSE")
        flags: Bools = values == 1
        return flags

    def _plain(self, column: Column) -> Floats | None:
        """The quick way, for numbers as programs write them."""
        if pa.types.is_string(column.type) and (self._mark or self._usual_mark) != ".":
            return None
        try:
            values: Floats = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            return None
        return values

    def _written(self, cells: Column, words: bool) -> Floats:
        """The value of each distinct cell, or NaN."""
        text = _tidied(cells)
        mark = self._mark or self._usual_mark
        other = _OTHER_MARK[mark]
        valid = _matches(text, _number_pattern(mark))
        foreign = _matches(text, _number_pattern(other))
        for row in np.flatnonzero(foreign & ~valid)[:1].tolist():
            raise CellError(
                row,
                f"{quoted(cells[row].as_py())} has a decimal {_MARK_NAMES[other]}, but the table "
                f"is read with a decimal {_MARK_NAMES[mark]}; use one mark throughout",
            )
        grouped = valid & _mask(pc.match_substring(text, other))
        for row in np.flatnonzero(grouped & (self._mark is None))[:1].tolist():
            raise CellError(
                row,
                f"{quoted(cells[row].as_py())} is ambiguous: its {_MARK_NAMES[other]} may mark "
                "decimals or thousands; give the decimal option, or drop thousands separators",
            )
        plain = pc.replace_substring(pc.replace_substring(text, other, ""), mark, ".")
        # An exponent, unlike a division, gives 70% the very same float as 0.7.
        plain = pc.replace_substring_regex(plain, " ?%$", "e-2")
        values: Floats = np.array(pc.if_else(valid, plain, "nan").cast(pa.float64()))
        # Among an objective's numbers, an x or a no is a gap and not a 1 or a 0.
        if words or not valid.any():
            values[_mask(pc.is_in(text, pa.array(_YES)))] = 1.0
            values[_mask(pc.is_in(text, pa.array(_NO)))] = 0.0
        return values


def _number_pattern(mark: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(\{_OTHER_MARK[mark]}\d{{3}})+"
    return rf"[-+]?((\d+|{grouped})(\{mark}\d*)?|\{mark}\d+)(e[-+]?\d+| ?%)?"


def _tidied(column: Column) -> Column:
    """Text without what a spreadsheet's number formats add."""
    text = pc.utf8_lower(text_of(column))
    if not _mask(pc.match_substring_regex(text, r"[^-+.,%a-z0-9]")).any():
        return text
    text = pc.replace_substring_regex(pc.utf8_normalize(text, "NFKC"), r"\s*\p{Sc}\s*", "")
    text = pc.replace_substring_regex(pc.utf8_trim_whitespace(text), "^[−–]", "-")
    text = pc.replace_substring_regex(text, r"^\((\d[^()]*)\)$", r"-\1")
    for _ in range(2):  # Neighbouring groups share a digit, so one pass finds every other one.
        text = pc.replace_substring_regex(text, r"(\d)[ '\x{2019}](\d{3})\b", r"\1\2")
    return text


def _matches(text: Column, pattern: str) -> Bools:
    return _mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def _mask(booleans: Column) -> Bools:
    mask: Bools = booleans.to_numpy(zero_copy_only=False)
    return mask
