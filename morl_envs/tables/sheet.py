"""Cells under a header, not yet interpreted: what every source of a table is loaded into."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from morl_envs._support.arrays import Bools
from morl_envs._support.errors import TooLargeError
from morl_envs._support.text import quoted

MAX_COLUMNS = 1000
HEADER_SEARCH_ROWS = 100
CHUNK_ROWS = 1 << 16
MISSING = ("", "NA", "NaN", "nan", "NULL", "null", "None", "<NA>", "N/A", "n/a")
"""What R, pandas and databases write for a missing value."""
SPREADSHEET_ERRORS = (
    "#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!",
)  # fmt: skip

Cells = Any
"""A pyarrow array of text, numbers or booleans."""
Column = list[Any]
"""Chunks of rows, each a pyarrow dictionary array. A cell that repeats is stored and read once."""


@dataclass
class Sheet:
    """Columns are known by their position in `header`."""

    name: str
    header: list[str]
    header_place: str
    columns: list[Column]
    place: Callable[[int], str]
    """Where the user finds a row, such as "pump.csv, line 7"."""
    delimiter: str | None = None
    is_file: bool = True
    notices: list[str] = field(default_factory=list)

    @property
    def n_rows(self) -> int:
        return sum(map(len, self.columns[0])) if self.columns else 0

    def per_row(self, column: int, read: Callable[[Cells], Any]) -> Any:
        """A NumPy array with the value that `read` gives to each row's cell."""
        chunks = self.columns[column]
        return np.concatenate([read(c.dictionary)[c.indices.to_numpy()] for c in chunks])

    def blank(self, column: int) -> Bools:
        mask: Bools = self.per_row(column, is_blank)
        return mask

    def holds(self, column: int, *words: str) -> Bools:
        """The rows whose cell is one of these words."""

        def is_word(cells: Cells) -> Bools:
            return mask_of(pc.is_in(pc.utf8_trim_whitespace(text_of(cells)), pa.array(words)))

        mask: Bools = self.per_row(column, is_word)
        return mask

    def cell(self, row: int | np.integer[Any], column: int) -> Any:
        return pa.chunked_array(self.columns[column])[int(row)].as_py()

    def texts(self, column: int) -> Any:
        """Every row's cell as text, in a NumPy array of objects."""
        return self.per_row(column, lambda cells: np.array(text_of(cells).to_pylist(), object))

    @property
    def empty_cell(self) -> str:
        """The cause and the cure, for a label that is missing."""
        hint = " (pandas reads the label NA as missing unless keep_default_na=False)"
        return "the cell is empty; fill it in, or delete the row" + hint * (not self.is_file)

    def error(self, row: int | np.integer[Any], column: int, cause: str) -> ValueError:
        return ValueError(f"{self.place(int(row))}, column {quoted(self.header[column])}: {cause}")

    def drop_rows(self, rows: Bools) -> None:
        if rows.any():
            keep = pa.array(~rows)
            self.columns = [pa.chunked_array(c).filter(keep).chunks for c in self.columns]
            place, kept = self.place, np.flatnonzero(~rows)
            self.place = lambda row: place(int(kept[row]))

    def drop_blank_rows(self, columns: Iterable[int]) -> None:
        """Drop the rows that are blank in all of `columns`. Some row must be left."""
        blank = np.ones(self.n_rows, np.bool_)
        for column in columns:
            if blank.any():
                blank &= self.blank(column)
        if blank.all():
            raise ValueError(f"{self.name} has no rows below its header; add some")
        self.drop_rows(blank)


def check_width(place: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise TooLargeError(
            f"{place}: there are {width:,} columns and the limit is {MAX_COLUMNS:,}; give one row "
            "for each transition"
        )


def chunk_of(cells: Cells) -> Any:
    """At most `CHUNK_ROWS` cells, as a chunk of a column."""
    encoded = cells.dictionary_encode(null_encoding="encode")
    distinct = encoded.dictionary
    if not is_numeric(distinct) and not pa.types.is_boolean(distinct.type):
        distinct = distinct.cast(pa.string())
    return pa.DictionaryArray.from_arrays(encoded.indices.cast(pa.uint16()), distinct)


def column_of(values: Any) -> Column:
    """A column of numbers, booleans or text. Mixed and other values become text."""
    try:
        cells = pa.array(values, from_pandas=True)
        if isinstance(cells, pa.ChunkedArray):
            cells = cells.combine_chunks()
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        if isinstance(cells.type, pa.BaseExtensionType):  # Such as pandas's periods.
            raise TypeError
        return [chunk_of(cells[top : top + CHUNK_ROWS]) for top in range(0, len(cells), CHUNK_ROWS)]
    except (pa.ArrowException, TypeError, OverflowError):
        return column_of(pa.array(map(cell_text, values), pa.string()))


def text_of(cells: Cells) -> Cells:
    """Any cells as text, with missing values empty."""
    text = cells.cast(pa.string())
    if pa.types.is_floating(cells.type):  # A long id keeps its digits, and gets no exponent.
        whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**53))
        text = pc.if_else(whole, cells.cast(pa.int64(), safe=False).cast(pa.string()), text)
    return pc.fill_null(text, "")


def is_numeric(cells: Cells) -> bool:
    return bool(pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type))


def is_blank(cells: Cells) -> Bools:
    if pa.types.is_string(cells.type):
        return mask_of(pc.equal(pc.utf8_trim_whitespace(text_of(cells)), ""))
    return mask_of(cells.is_null())


def mask_of(booleans: Cells) -> Bools:
    mask: Bools = booleans.to_numpy(zero_copy_only=False)
    return mask


def cell_text(value: Any) -> str:
    if isinstance(value, pa.Scalar):
        value = value.as_py()
    if isinstance(value, float):
        # A spreadsheet keeps the label 7 as 7.0.
        return "" if value != value else str(float(value)).removesuffix(".0")
    return "" if value is None else str(value)
