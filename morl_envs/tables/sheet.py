"""What every source of a table looks like to the reader, and the limits on its size."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

MAX_FILE_BYTES = 4_000_000_000
MAX_WORKBOOK_BYTES = 500_000_000
MAX_COLUMNS = 1000
HEADER_SEARCH_ROWS = 100
BATCH_ROWS = 1 << 16

Column = Any
"""A pyarrow array."""


class Sheet(NamedTuple):
    """Cells under a header, not yet interpreted."""

    name: str
    header: Sequence[str]
    header_place: str
    batches: Iterator[Sequence[Column]]
    """Consecutive rows, as one array for each column."""
    place: Callable[[int], str]
    """Where the user finds a row, such as "pump.csv, line 7". It may read the file again."""
    delimiter: str | None = None
    is_file: bool = True
    notices: Sequence[str] = ()


def column_of(values: Any) -> Column:
    """An array of numbers, booleans or text. Mixed and other values become text."""
    try:
        column = pa.array(values, from_pandas=True)
        if isinstance(column, pa.ChunkedArray):
            column = column.combine_chunks()
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if is_numeric(column) or pa.types.is_boolean(column.type):
            return column
        if not pa.types.is_nested(column.type):
            return column.cast(pa.string())
    except (pa.ArrowException, TypeError, OverflowError):
        pass
    return pa.array(map(_text, values), pa.string())


def is_numeric(column: Column) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def _text(value: Any) -> str:
    if isinstance(value, float):
        # A spreadsheet keeps the label 7 as 7.0.
        return "" if value != value else str(float(value)).removesuffix(".0")
    return "" if value is None else str(value)
