"""CSV files that open properly in a spreadsheet, and in which text stays text."""

import csv
import io
import math
import os
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from morl_envs._support.files import write_atomically

# Spreadsheets in East Asian locales also start a formula at the full-width signs.
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def write_csv(
    path: str | os.PathLike[str], header: Sequence[Any], rows: Iterable[Sequence[Any]]
) -> None:
    """Write a table atomically. Numbers keep every digit; None and NaN leave the cell empty.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, which this
    package's readers take off again.
    """
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, row) for row in rows)
    text = buffer.getvalue()
    # Excel needs the byte-order mark to read UTF-8, but it trips plainer readers.
    with write_atomically(path) as file:
        file.write(text.encode("ascii" if text.isascii() else "utf-8-sig"))


@lru_cache(maxsize=1 << 16)
def escaped(text: str) -> str:
    """`text` as a cell that no spreadsheet runs, and that `unescaped` turns back."""
    return f"'{text}" if _needs_escape(text) else text


def unescaped(cell: str) -> str:
    """The text that a cell stands for: without `escaped`'s apostrophe, or else without padding."""
    return cell[1:] if cell.startswith("'") and _needs_escape(cell[1:]) else cell.strip()


def _needs_escape(text: str) -> bool:
    # Looking past apostrophes keeps the texts =x and '=x apart.
    bare = text.lstrip("'")
    if bare != bare.strip():
        return True
    return bare.startswith(_FORMULA_STARTS) and not _NEGATIVE_NUMBER.fullmatch(bare)


def _cell(value: Any) -> Any:
    if type(value) is str:
        return escaped(value)
    if isinstance(value, (np.generic, np.ndarray)):
        value = value.tolist()
    if isinstance(value, float):
        return None if math.isnan(value) else value
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if value is None or isinstance(value, int):
        return value
    return escaped(str(value))
