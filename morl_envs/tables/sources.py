"""Loading whatever holds a table: a file, a data frame, or arrays."""

import io
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np

from morl_envs._support import checks
from morl_envs._support.errors import TooLargeError
from morl_envs._support.memory import require_memory
from morl_envs._support.text import label_text, quoted
from morl_envs.tables.columns import role_of
from morl_envs.tables.sheet import Sheet, check_width, column_of
from morl_envs.tables.text_files import text_sheet
from morl_envs.tables.workbooks import SIGNATURES, workbook_sheet
from morl_envs.tables.writing import unescaped

MAX_FILE_BYTES = 4_000_000_000
_BLOCK_BYTES = 1 << 24


def load_sheet(
    source: Any, expected: Collection[str], encoding: str | None, sheet: str | None
) -> Sheet:
    """The cells of a path, an open file, a data frame, a mapping of columns, or records.

    A file's header is the row that holds most of the `expected` names.
    """
    if isinstance(source, str | os.PathLike | io.IOBase):
        loaded = _file_sheet(source, expected, encoding, sheet)
    else:
        loaded = _memory_sheet(source)
    check_width(loaded.header_place, len(loaded.header))
    loaded.header = [unescaped(name) for name in loaded.header]
    return loaded


def _file_sheet(
    source: Any, expected: Collection[str], encoding: str | None, sheet: str | None
) -> Sheet:
    name = str(getattr(source, "name", "the table") if isinstance(source, io.IOBase) else source)
    try:
        with _seekable(source) as file:
            size = file.seek(0, os.SEEK_END)
            cure = "drop unused columns, or split a log and add its parts one by one"
            if size > MAX_FILE_BYTES:
                raise TooLargeError(
                    f"{name} is larger than the limit of {MAX_FILE_BYTES / 1e9:g} GB; {cure}"
                )
            require_memory(size, f"reading {name}", cure)
            file.seek(0)
            signature = file.read(4)
            file.seek(0)
            if signature in SIGNATURES:
                return workbook_sheet(name, file, expected, sheet)
            return text_sheet(name, file, expected, encoding)
    except OSError as error:
        raise ValueError(
            f"cannot read {name}: {error.strerror or error}; check the path"
        ) from error


def _seekable(source: Any) -> IO[bytes]:
    """The file at a path, or a copy of a pipe or an open file."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.is_file():
            return path.open("rb")
        with path.open("rb") as pipe:
            return _seekable(pipe)
    copy = SpooledTemporaryFile(_BLOCK_BYTES)  # noqa: SIM115 (the caller closes it)
    while copy.tell() <= MAX_FILE_BYTES and (block := source.read(_BLOCK_BYTES)):
        copy.write(block.encode() if isinstance(block, str) else block)
    return copy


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
    lengths = [sum(map(len, column)) for column in columns]
    for name, length in zip(header, lengths, strict=True):
        if length != lengths[0]:
            raise ValueError(
                f"column {quoted(name)} has {length:,} values and {quoted(header[0])} has "
                f"{lengths[0]:,}; give every column one value a row"
            )
    return Sheet("the table", header, "the table", columns, "the table, row {}".format, None, False)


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
