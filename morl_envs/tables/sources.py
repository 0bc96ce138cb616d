"""Loading whatever holds a table: a file, a data frame, or arrays."""

import gzip
import io
import os
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np

from morl_envs._support import checks
from morl_envs._support.errors import TooLargeError
from morl_envs._support.memory import require_memory
from morl_envs._support.text import label_text, quoted
from morl_envs.tables.columns import REQUIRED, role_of
from morl_envs.tables.sheet import CHUNK_ROWS, Sheet, check_width, column_of
from morl_envs.tables.text_files import text_sheet
from morl_envs.tables.workbooks import SIGNATURES, best_sheet, sheet_titles, workbook_sheets
from morl_envs.tables.write import unescaped

MAX_FILE_BYTES = 4_000_000_000
_BLOCK_BYTES = 1 << 24
_GZIP, _PARQUET = b"\x1f\x8b", b"PAR1"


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
    return loaded


def workbook_titles(source: Any) -> dict[str, bool]:
    """Each sheet's title and whether it is visible, if `source` is the path of a workbook."""
    if not isinstance(source, str | os.PathLike) or not Path(source).expanduser().is_file():
        return {}
    try:
        with Path(source).expanduser().open("rb") as file:
            return sheet_titles(str(source), file) if _starts_with(file, *SIGNATURES) else {}
    except OSError:  # Reading it will say why.
        return {}


def load_workbook(path: str | os.PathLike[str], expected: Collection[str]) -> dict[str, Sheet]:
    """Every sheet of a workbook that is not empty, by its title."""
    with _opened(path, str(path)) as file:
        return workbook_sheets(str(path), file, expected, None)


def _file_sheet(
    source: Any, expected: Collection[str], encoding: str | None, sheet: str | None
) -> Sheet:
    name = str(getattr(source, "name", "the table") if isinstance(source, io.IOBase) else source)
    with _opened(source, name) as file:
        if _starts_with(file, *SIGNATURES):
            return best_sheet(workbook_sheets(name, file, expected, sheet), expected)
        if _starts_with(file, _PARQUET):
            return _parquet_sheet(name, file)
        return text_sheet(name, file, expected, encoding)


@contextmanager
def _opened(source: Any, name: str) -> Iterator[IO[bytes]]:
    """The bytes of a path or an open file, unpacked if need be, and within the limit on size."""
    try:
        with ExitStack() as files:
            file = files.enter_context(_seekable(source))
            if _starts_with(file, _GZIP):
                file = files.enter_context(_seekable(gzip.GzipFile(fileobj=file, mode="rb")))
            _check_size(name, file.seek(0, os.SEEK_END))
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{name} cannot be unpacked ({error}); compress it again") from None
    except OSError as error:
        raise ValueError(
            f"cannot read {name}: {error.strerror or error}; check the path"
        ) from error


def _starts_with(file: IO[bytes], *signatures: bytes) -> bool:
    file.seek(0)
    start = file.read(4)
    file.seek(0)
    return start.startswith(signatures)


def _check_size(name: str, size: int) -> None:
    cure = "drop unused columns, or split a log and add its parts one by one"
    if size > MAX_FILE_BYTES:
        raise TooLargeError(
            f"{name} is larger than the limit of {MAX_FILE_BYTES / 1e9:g} GB; {cure}"
        )
    require_memory(size, f"reading {name}", cure)


def _parquet_sheet(name: str, file: IO[bytes]) -> Sheet:
    import pyarrow.parquet

    try:
        parquet = pyarrow.parquet.ParquetFile(file)
        # A column that repeats packs into almost nothing, and takes two bytes a cell here.
        _check_size(name, 2 * parquet.metadata.num_rows * parquet.metadata.num_columns)
        parts = [_memory_sheet(batch) for batch in parquet.iter_batches(CHUNK_ROWS)]
    except pyarrow.ArrowException as error:
        raise ValueError(f"{name} cannot be read as Parquet ({error}); save it again") from None
    names = parts[0].header if parts else parquet.schema_arrow.names
    header = ["" if name.startswith("__index_level_") else name for name in names]
    columns = [[chunk for part in parts for chunk in part.columns[i]] for i in range(len(header))]
    return Sheet(name, header, name, columns, lambda row: f"{name}, row {row + 1}", None, False)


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
        elif role_of(str(name)) not in (None, *REQUIRED):  # A replay buffer's flags are (n, 1).
            header.append(str(name))
            columns.append(column_of(np.ravel(list(values))))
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
    header = list(map(unescaped, header))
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
