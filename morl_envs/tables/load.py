"""From whatever holds a table to its cells: delimited text, Parquet, a workbook or a data frame."""

import csv
import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from morl_envs._support import checks
from morl_envs._support.errors import Message, Option, TooLargeError
from morl_envs._support.memory import require_memory
from morl_envs._support.text import label_text, quoted
from morl_envs.tables.cells import Cells, Sheet
from morl_envs.tables.roles import HEADER_SEARCH_ROWS, REQUIRED, header_score, role_of
from morl_envs.tables.table import option_error
from morl_envs.tables.workbooks import SIGNATURES, Grid, choose_grid, column_of, read_grids
from morl_envs.tables.write import unescaped

MAX_FILE_BYTES = 4_000_000_000
MAX_COLUMNS = 1000

_BLOCK_BYTES = 1 << 22
_HEAD_CHARACTERS = 1 << 18
_GZIP, _PARQUET = b"\x1f\x8b", b"PAR1"
# One code page for each alphabet: a few accents cannot tell the Latin ones apart.
_ENCODINGS = (
    "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le",
    "utf-32-be", "cp1252", "cp1251", "koi8-r", "cp1253", "cp1255", "cp1256", "cp874", "cp932",
    "euc-jp", "gb18030", "big5", "cp949",
)  # fmt: skip


def load_sheet(
    source: Any, expected: Collection[str], encoding: str | None, sheet: str | None
) -> Sheet:
    """The cells of a path, an open file, a data frame, a mapping of columns, or records.

    A file's header is the row that holds most of the `expected` names.
    """
    if is_folder(source):
        loaded = _parquet_sheet(str(source), Path(source).expanduser())
    elif isinstance(source, str | os.PathLike | io.IOBase):
        loaded = _file_sheet(source, expected, encoding, sheet)
    else:
        name = "the table"
        loaded = Sheet(name, _frame_table(source), name, f"{name}, row {{}}".format, is_file=False)
    _check_width(loaded.header_place, len(loaded.header))
    return loaded


def load_grids(source: Any) -> list[Grid]:
    """The sheets that are not empty, if `source` is the path of a workbook. Otherwise none."""
    if not isinstance(source, str | os.PathLike) or not Path(source).expanduser().is_file():
        return []
    with _opened(source, str(source), unpack=False) as file:
        return read_grids(str(source), file) if _starts_with(file, *SIGNATURES) else []


def is_folder(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).expanduser().is_dir()


def is_pandas(source: Any) -> bool:
    pandas = sys.modules.get("pandas")  # Whoever holds a data frame has imported it.
    return pandas is not None and isinstance(source, pandas.DataFrame)


def is_table(source: Any) -> bool:
    """Whether `source` is a path, an open file or a data frame, and so no row or column of one."""
    if isinstance(source, str | os.PathLike | io.IOBase) or is_pandas(source):
        return True
    return hasattr(source, "__arrow_c_stream__") and len(getattr(source, "shape", ())) == 2


def _check_width(place: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise TooLargeError(
            f"{place}: there are {width:,} columns and the limit is {MAX_COLUMNS:,}; give one row "
            "for each transition"
        )


def _check_size(name: str, size: int) -> None:
    cure = "drop the columns that are not needed"
    if size > MAX_FILE_BYTES:
        raise TooLargeError(
            f"{name} is larger than the limit of {MAX_FILE_BYTES / 1e9:g} GB; {cure}"
        )
    require_memory(2 * size, f"reading {name}", cure)


# Files


def _file_sheet(
    source: Any, expected: Collection[str], encoding: str | None, sheet: str | None
) -> Sheet:
    name = str(getattr(source, "name", "the table") if isinstance(source, io.IOBase) else source)
    with _opened(source, name) as file:
        if _starts_with(file, *SIGNATURES):
            return choose_grid(name, read_grids(name, file), expected, sheet).sheet(expected)
        if _starts_with(file, _PARQUET):
            return _parquet_sheet(name, file)
        if isinstance(source, io.TextIOBase):
            encoding = "utf-8"  # `_seekable` made its bytes.
        return _text_sheet(name, file, expected, encoding)


@contextmanager
def _opened(source: Any, name: str, *, unpack: bool = True) -> Iterator[IO[bytes]]:
    """The bytes of a path or an open file, unpacked if need be, and within the limit on size."""
    try:
        with ExitStack() as files:
            file = files.enter_context(_seekable(source))
            if unpack and _starts_with(file, _GZIP):
                file = files.enter_context(_seekable(gzip.GzipFile(fileobj=file, mode="rb")))
            _check_size(name, file.seek(0, os.SEEK_END))
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{name} cannot be unpacked ({error}); compress it again") from None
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


def _starts_with(file: IO[bytes], *signatures: bytes) -> bool:
    file.seek(0)
    start = file.read(4)
    file.seek(0)
    return start.startswith(signatures)


def _parquet_sheet(name: str, source: IO[bytes] | Path) -> Sheet:
    """A Parquet file, or a folder of them as Spark and Dask write it."""
    import pyarrow.parquet as pq  # It is slow to import.

    try:
        parts = pq.ParquetDataset(source)
        if not parts.fragments:
            raise pa.ArrowInvalid("it holds no file")
        n_rows = sum(part.metadata.num_rows for part in parts.fragments)
        _check_size(name, 4 * n_rows * len(parts.schema))
        table = parts.read()
    except (pa.ArrowException, OSError) as error:
        if isinstance(source, Path):
            cause = "it is a folder, and not one of Parquet files alone; give the files in it"
            raise ValueError(f"cannot read {name}: {cause}") from None
        cause = str(error).splitlines()[0]
        raise ValueError(f"{name} cannot be read as Parquet ({cause}); save it again") from None
    header = ["" if x.startswith("__index_level_") else x for x in table.column_names]
    table = _frame_table(table.rename_columns(header))
    return Sheet(name, table, name, lambda row: f"{name}, row {row + 1}", is_file=False)


# Delimited text


def _text_sheet(name: str, file: IO[bytes], expected: Collection[str], given: str | None) -> Sheet:
    """`given` is the encoding that the user named, if any."""
    encoding = given or _encoding(name, file.read())
    try:
        sheet = _parse_text(name, file, expected, encoding)
    except LookupError:
        raise option_error("encoding", f"{encoding!r} is unknown; try utf-8 or cp1252") from None
    except UnicodeError:
        with _as_text(file, encoding, errors="replace") as text:
            line = next((number for number, line in enumerate(text, 1) if "\ufffd" in line), 1)
        cause = f"{name}, line {line}: the text is not {encoding}; save the file as UTF-8, or give "
        raise ValueError(Message(cause, Option("encoding", ...))) from None
    if not given and not encoding.lower().startswith(("utf", "ascii")):
        guess = f"{name} was read as {encoding}, which is a guess; if its labels look wrong, give "
        sheet.notices.append(Message(guess, Option("encoding", ...)))
    return sheet


def _encoding(name: str, data: bytes) -> str:
    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    if found is None:
        raise ValueError(f"{name} is neither text nor a workbook; save it as CSV or .xlsx")
    return found


@contextmanager
def _as_text(file: IO[bytes], encoding: str, errors: str = "strict") -> Iterator[IO[str]]:
    """The file as text, from its start. It stays open afterwards."""
    file.seek(0)
    text = io.TextIOWrapper(file, encoding, errors, newline="")
    try:
        yield text
    finally:
        text.detach()


def _parse_text(name: str, file: IO[bytes], expected: Collection[str], encoding: str) -> Sheet:
    with _as_text(file, encoding) as text:
        head = text.read(_HEAD_CHARACTERS).lstrip("\ufeff")
    if not head.strip():
        raise ValueError(f"{name} is empty; it needs a header and at least one row")
    delimiter, top, header = _find_header(head, expected)
    _check_width(f"{name}, line {top}", len(header))
    if len(io.StringIO(head, newline="").readlines()) <= top:
        raise ValueError(f"{name} has no rows below its header; add some")

    ragged: dict[int, str] = {}  # The text of each row that is wider or narrower than the header.

    def set_aside(row: Any) -> str:
        ragged[row.number - top - 1] = row.text
        return "skip"

    def first_lines() -> list[int]:
        with _as_text(file, encoding) as text:
            return _first_lines(name, islice(text, top, None), top, delimiter)

    names = [str(i) for i in range(len(header))]
    file.seek(0)
    try:
        table = pyarrow.csv.read_csv(
            file,
            pyarrow.csv.ReadOptions(
                use_threads=False, skip_rows=top, column_names=names, encoding=encoding
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        first_lines()  # It names the line, where a quote or the encoding is at fault.
        raise ValueError(f"{name} cannot be read ({error}); save it again as CSV") from None

    # A cell that spans lines may be a quote that is not closed, which swallows the rows below it.
    spans_lines = _holds_line_ends(table) or any(map(re.compile("[\r\n]").search, ragged.values()))
    lines = first_lines() if spans_lines else range(top + 1, sys.maxsize)

    def place(row: int) -> str:
        return f"{name}, line {lines[row]}"

    if re.search(rf'(?m)(^|[{delimiter}]) +"', head):
        table = pa.table([_without_padded_quotes(cells) for cells in table.columns], names)
    if ragged:
        rows = {row: _fitted(x, len(header), delimiter, place(row)) for row, x in ragged.items()}
        table = _with_rows(table, rows)
    table = table.rename_columns(list(map(unescaped, header)))
    return Sheet(name, table, f"{name}, line {top}", place, delimiter)


def _find_header(head: str, expected: Collection[str]) -> tuple[str, int, list[str]]:
    """The separator, the header's last line and its cells."""
    best, best_rank = (",", 1, [""]), (-1, 0)
    for delimiter in ",;\t|":
        rows = csv.reader(io.StringIO(head, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in islice(rows, HEADER_SEARCH_ROWS):
                if (rank := (header_score(cells, expected), len(cells))) > best_rank:
                    best, best_rank = (delimiter, rows.line_num, cells), rank
        except csv.Error:
            continue
    return best


def _holds_line_ends(table: pa.Table) -> bool:
    """Whether any cell spans lines. Searching the cells' bytes is far quicker than the cells."""
    texts = (chunk.buffers()[2].to_pybytes() for cells in table.columns for chunk in cells.chunks)
    return any(b"\n" in text or b"\r" in text for text in texts)


def _first_lines(name: str, lines: Iterator[str], top: int, delimiter: str) -> list[int]:
    """The line on which each row begins, given the lines below the header's."""
    rows, first_lines = csv.reader(lines, delimiter=delimiter, strict=True), [top + 1]
    try:
        for _ in rows:
            first_lines.append(top + rows.line_num + 1)
    except csv.Error as error:
        raise ValueError(
            f"{name}, line {first_lines[-1]}: a quote is not closed, or a cell is too long "
            f'({error}); write a quote inside a quoted cell as ""'
        ) from None
    return first_lines


def _without_padded_quotes(cells: Cells) -> Cells:
    """pyarrow keeps the quotes of a cell that begins with a space, as in `"new", "run"`."""
    inner = pc.replace_substring_regex(cells, r'^ +"(.*)" *$', r"\1")
    return pc.if_else(pc.equal(inner, cells), cells, pc.replace_substring(inner, '""', '"'))


def _fitted(text: str, width: int, delimiter: str, place: str) -> list[str]:
    """A row's cells, with empty ones added or removed at its end to be as wide as the header."""
    try:
        row = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise ValueError(f"{place}: a quote is not closed ({error}); close it") from None
    if "".join(row[width:]).strip():
        raise ValueError(
            f"{place}, column {width + 1}: the row has {len(row)} cells and the header {width}; "
            f"put quotes around a cell that holds {delimiter!r}"
        )
    return row[:width] + [""] * (width - len(row))


def _with_rows(table: pa.Table, rows: Mapping[int, list[str]]) -> pa.Table:
    """The table with these rows put in, each at its position in the result."""
    added = pa.table(
        [list(cells) for cells in zip(*rows.values(), strict=True)], table.column_names
    )
    is_added = np.zeros(len(table) + len(added), np.bool_)
    is_added[list(rows)] = True
    order = np.where(is_added, len(table) + np.cumsum(is_added), np.cumsum(~is_added)) - 1
    return pa.concat_tables([table, added]).take(order)


# Data frames and arrays


def _frame_table(source: Any) -> pa.Table:
    header, columns = [], []
    for name, values in _named_columns(source):
        for part, cells in _flat_columns(str(name), values):
            header.append(unescaped(part))
            columns.append(column_of(cells))
    for name, column in zip(header, columns, strict=True):
        if len(column) != len(columns[0]):
            raise ValueError(
                f"column {quoted(name)} has {len(column):,} values and {quoted(header[0])} has "
                f"{len(columns[0]):,}; give every column one value a row"
            )
    return pa.table(columns, header)


def _named_columns(source: Any) -> list[tuple[Any, Any]]:
    if isinstance(source, Mapping):
        return list(source.items())
    if isinstance(source, np.ndarray) and source.dtype.names:
        return [(name, source[name]) for name in source.dtype.names]
    if is_pandas(source):  # Column by column, since one may mix words and numbers.
        levels = [name for name in source.index.names if name not in (None, *source.columns)]
        return list((source.reset_index(levels) if levels else source).items())
    if isinstance(source, Sequence) and source and all(isinstance(r, Mapping) for r in source):
        names = dict.fromkeys(name for record in source for name in record)
        return [(name, [record.get(name) for record in source]) for name in names]
    if hasattr(source, "__arrow_c_stream__"):  # Arrow's own protocol, which Polars and DuckDB use.
        table = pa.table(source)
        return list(zip(table.column_names, table.columns, strict=True))
    raise TypeError(
        "source must be a path, a data frame, a list of records or a mapping from column names "
        f"to arrays, not {type(source).__name__}; for transition arrays, use MOMDP"
    )


def _flat_columns(name: str, values: Any) -> list[tuple[str, Any]]:
    """A column as it is or, where each of its values is a vector, as a replay buffer means it."""
    if isinstance(values, str) or not hasattr(values, "__len__"):
        raise TypeError(f"column {quoted(name)} must be an array, with one value a row")
    if isinstance(values, pa.Array | pa.ChunkedArray) and pa.types.is_nested(values.type):
        values = values.to_pylist()
    if not isinstance(next(iter(values), None), list | np.ndarray):
        return [(name, values)]
    if role_of(name) in REQUIRED:  # An observation or an action is one label.
        return [(name, [label_text(value) for value in values])]
    if role_of(name):  # Flags have the shape (n, 1).
        return [(name, np.ravel(list(values)))]
    rewards = checks.float_array(f"column {quoted(name)}", list(values))
    return [(f"{name}_{i}", part) for i, part in enumerate(rewards.T)]
