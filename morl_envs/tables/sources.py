"""Opening whatever holds a table: a file, a data frame, or arrays."""

import io
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from morl_envs._support import checks
from morl_envs._support.errors import TooLargeError
from morl_envs._support.memory import require_memory
from morl_envs._support.text import label_text, quoted
from morl_envs.tables.columns import role_of
from morl_envs.tables.sheet import BATCH_ROWS, MAX_FILE_BYTES, Sheet, column_of
from morl_envs.tables.text_files import Opener, text_sheet
from morl_envs.tables.workbooks import SIGNATURES, workbook_sheet


def open_sheet(
    source: Any, mapping: Mapping[str, str | None], encoding: str | None, sheet: str | None
) -> Sheet:
    """The cells of a path, an open file, a data frame, a mapping of columns, or records."""
    if not isinstance(source, str | os.PathLike | io.IOBase):
        return _memory_sheet(source)
    name = str(getattr(source, "name", "the table") if isinstance(source, io.IOBase) else source)
    try:
        opener, size = _opener(source)
        cure = "drop unused columns, or split a log and add its parts one by one"
        if size > MAX_FILE_BYTES:
            raise TooLargeError(
                f"{name} is larger than the limit of {MAX_FILE_BYTES / 1e9:g} GB; {cure}"
            )
        require_memory(size, f"reading {name}", cure)
        with opener() as file:
            if file.read(4) in SIGNATURES:
                return workbook_sheet(name, file, mapping, sheet)
    except OSError as error:
        raise ValueError(
            f"cannot read {name}: {error.strerror or error}; check the path"
        ) from error
    return text_sheet(name, opener, size, mapping, encoding)


def _opener(source: Any) -> tuple[Opener, int]:
    """A way to read `source` from its start again and again, and its size."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.is_file():
            return lambda: path.open("rb"), path.stat().st_size
        with path.open("rb") as pipe:
            return _opener(pipe)
    content = bytearray()
    while len(content) <= MAX_FILE_BYTES and (block := source.read(1 << 24)):
        content += block.encode() if isinstance(block, str) else block
    return partial(io.BytesIO, bytes(content)), len(content)


def _memory_sheet(source: Any) -> Sheet:
    header, columns = [], []
    for name, values in _named_columns(source):
        if isinstance(values, str) or not hasattr(values, "__len__"):
            raise TypeError(f"column {quoted(name)} must be an array, with one value a row")
        if not isinstance(next(iter(values), None), list | np.ndarray):
            header.append(str(name))
            columns.append(column_of(values))
        elif role_of(str(name)):  # Observations.
            header.append(str(name))
            columns.append(column_of([label_text(value) for value in values]))
        else:  # Reward vectors.
            parts = checks.float_array(f"column {quoted(name)}", list(values)).T
            header += [f"{name}_{i}" for i in range(len(parts))]
            columns += map(column_of, parts)
    count = len(columns[0]) if columns else 0
    for name, column in zip(header, columns, strict=True):
        if len(column) != count:
            raise ValueError(
                f"column {quoted(name)} has {len(column):,} values and {quoted(header[0])} has "
                f"{count:,}; give every column one value a row"
            )
    batches = (
        [column.slice(top, BATCH_ROWS) for column in columns] for top in range(0, count, BATCH_ROWS)
    )
    return Sheet("the table", header, "the table", batches, "the table, row {}".format, None, False)


def _named_columns(source: Any) -> list[tuple[Any, Any]]:
    if isinstance(source, Mapping):
        return list(source.items())
    if isinstance(source, np.ndarray) and source.dtype.names:
        return [(name, source[name]) for name in source.dtype.names]
    if hasattr(source, "iloc") and hasattr(source, "columns"):  # pandas
        levels = [name for name in source.index.names if name not in (None, *source.columns)]
        return list((source.reset_index(levels) if levels else source).items())
    if hasattr(source, "column_names"):  # Arrow
        return list(zip(source.column_names, source.columns, strict=True))
    if hasattr(source, "to_arrow"):  # Polars
        return _named_columns(source.to_arrow())
    if isinstance(source, Sequence) and source and all(isinstance(r, Mapping) for r in source):
        names = dict.fromkeys(name for record in source for name in record)
        return [(name, [record.get(name) for record in source]) for name in names]
    raise TypeError(
        "source must be a path, a data frame, a list of records or a mapping from column names "
        f"to arrays, not {type(source).__name__}; for transition arrays, use MOMDP"
    )
