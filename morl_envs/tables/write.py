"""CSV files that open properly in a spreadsheet, and in which text stays text."""

import csv
import io
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from morl_envs._support.files import write_atomically
from morl_envs._support.text import label_text

# Spreadsheets in East Asian locales also start a formula at the full-width signs.
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
_NOT_TEXT = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".parquet", ".gz", ".zip")
_CONTAINERS = (Mapping, tuple, list, np.ndarray)
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def write_csv(
    path: str | os.PathLike[str], header: Sequence[Any], rows: Iterable[Sequence[Any]]
) -> None:
    """Write a table atomically. Numbers keep every digit; None and NaN leave the cell empty.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, which this
    package's readers take off again.
    """
    write_cells(path, list(map(cell_of, header)), (map(cell_of, row) for row in rows))


def write_cells(
    path: str | os.PathLike[str],
    header: Sequence[Any],
    rows: Iterable[Iterable[Any]],
    delimiter: str = ",",
) -> None:
    """Like `write_csv`, for cells that are already safe to open in a spreadsheet."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=delimiter)
    writer.writerow(header)
    writer.writerows(rows)
    text = buffer.getvalue()
    # Excel needs the byte-order mark to read UTF-8, but it trips plainer readers.
    with write_atomically(path) as file:
        file.write(text.encode("ascii" if text.isascii() else "utf-8-sig"))


def require_text_name(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() in _NOT_TEXT:
        raise ValueError(f"{path}: the table is written as text; give a name that ends in .csv")


def state_columns(states: Iterable[Any]) -> tuple[list[str], list[list[Any]]]:
    """A header, and each state's cells.

    A dict or a nested tuple has a column for each number in it, such as "state.position.0". Any
    other state is its label in the one column "state".
    """
    states = list(states)
    if states and all(map(_is_structured, states)):
        leaves = [dict(_leaves("state", state)) for state in states]
        if all(row.keys() == leaves[0].keys() for row in leaves):
            return list(leaves[0]), [[row[name] for name in leaves[0]] for row in leaves]
    return ["state"], [[label_text(state)] for state in states]


def _is_structured(state: Any) -> bool:
    nested = isinstance(state, tuple) and any(isinstance(part, _CONTAINERS) for part in state)
    return nested or (isinstance(state, Mapping) and bool(state))


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if not isinstance(value, _CONTAINERS):
        yield name, value
        return
    for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from _leaves(f"{name}.{key}", part)


def could_be_formula(text: str) -> bool:
    return text.lstrip().startswith(_FORMULA_STARTS)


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
    return could_be_formula(bare) and not _NEGATIVE_NUMBER.fullmatch(bare)


def cell_of(value: Any) -> Any:
    """A value as the `csv` module should get it."""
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
