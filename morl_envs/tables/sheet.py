"""Cells under a header, not yet interpreted: what every source of a table is loaded into."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from morl_envs._support.arrays import Bools, Ints
from morl_envs._support.errors import TooLargeError
from morl_envs._support.text import quoted

MAX_COLUMNS = 1000
HEADER_SEARCH_ROWS = 100
CHUNK_ROWS = 1 << 16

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
        return sum(map(len, self.columns[0]))

    def per_row(self, column: int, read: Callable[[Cells], Any]) -> Any:
        """A NumPy array with the value that `read` gives to each row's cell."""
        chunks = self.columns[column]
        return np.concatenate([read(c.dictionary)[c.indices.to_numpy()] for c in chunks])

    def blank(self, column: int) -> Bools:
        mask: Bools = self.per_row(column, is_blank)
        return mask

    def cell(self, row: int | np.integer[Any], column: int) -> Any:
        return pa.chunked_array(self.columns[column])[int(row)].as_py()

    def error(self, row: int | np.integer[Any], column: int, cause: str) -> ValueError:
        return ValueError(f"{self.place(int(row))}, column {quoted(self.header[column])}: {cause}")

    def drop_rows(self, rows: Bools) -> None:
        if rows.any():
            keep = pa.array(~rows)
            self.columns = [pa.chunked_array(c).filter(keep).chunks for c in self.columns]
            self.place = place_among(self.place, np.flatnonzero(~rows))

    def drop_blank_rows(self, columns: Iterable[int]) -> None:
        """Drop the rows that are blank in all of `columns`. Some row must be left."""
        blank = np.ones(self.n_rows, np.bool_)
        for column in columns:
            if blank.any():
                blank &= self.blank(column)
        if blank.all():
            raise ValueError(f"{self.name} has no rows below its header; add some")
        self.drop_rows(blank)


def place_among(place: Callable[[int], str], rows: Ints) -> Callable[[int], str]:
    """`place` for a table that has only these `rows`, in this order."""
    return lambda row: place(int(rows[row]))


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
        return [chunk_of(cells[top : top + CHUNK_ROWS]) for top in range(0, len(cells), CHUNK_ROWS)]
    except (pa.ArrowException, TypeError, OverflowError):
        return column_of(pa.array(map(_text, values), pa.string()))


def text_of(cells: Cells) -> Cells:
    """Any cells as text, with missing values empty."""
    return pc.fill_null(cells.cast(pa.string()), "")


def is_numeric(cells: Cells) -> bool:
    return bool(pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type))


def is_blank(cells: Cells) -> Bools:
    if pa.types.is_string(cells.type):
        return mask_of(pc.equal(pc.utf8_trim_whitespace(text_of(cells)), ""))
    return mask_of(cells.is_null())


def mask_of(booleans: Cells) -> Bools:
    mask: Bools = booleans.to_numpy(zero_copy_only=False)
    return mask


def _text(value: Any) -> str:
    if isinstance(value, float):
        # A spreadsheet keeps the label 7 as 7.0.
        return "" if value != value else str(float(value)).removesuffix(".0")
    return "" if value is None else str(value)
