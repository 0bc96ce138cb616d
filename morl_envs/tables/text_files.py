"""Delimited text: its separator, its header and its rows."""

import csv
import io
import re
from array import array
from collections.abc import Collection
from functools import partial
from itertools import filterfalse, islice
from typing import IO

import chardet
import numpy as np
import pyarrow as pa

from morl_envs.tables.columns import header_score
from morl_envs.tables.sheet import (
    CHUNK_ROWS,
    HEADER_SEARCH_ROWS,
    Column,
    Sheet,
    check_width,
    chunk_of,
)
from morl_envs.tables.write import unescaped

_SAMPLE_BYTES = 1 << 22
_HEAD_CHARACTERS = 1 << 18
_MOST_CELLS = 1 << 21
# One code page for each alphabet: a few accents cannot tell the Latin ones apart.
_ENCODINGS = (
    "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le",
    "utf-32-be", "cp1252", "cp1251", "koi8-r", "cp1253", "cp1255", "cp1256", "cp874", "cp932",
    "euc-jp", "gb18030", "big5", "cp949",
)  # fmt: skip


def text_sheet(name: str, file: IO[bytes], expected: Collection[str], given: str | None) -> Sheet:
    """The table in a delimited text file. `given` is the encoding that the user named, if any."""
    encoding = given or _encoding(name, file)
    file.seek(0)
    try:
        text = io.TextIOWrapper(file, encoding, newline="")
    except LookupError:
        raise ValueError(f"encoding: {encoding!r} is unknown; try utf-8 or cp1252") from None
    with text:
        try:
            sheet = _parse(name, text, expected)
        except UnicodeError:
            text.seek(0)
            text.reconfigure(errors="replace")
            line = next((number for number, line in enumerate(text, 1) if "\ufffd" in line), 1)
            raise ValueError(
                f"{name}, line {line}: the text is not {encoding}; save the file as UTF-8, or give "
                "the encoding option"
            ) from None
    if not given and not encoding.lower().startswith(("utf", "ascii")):
        sheet.notices.append(f"{name} was read as {encoding}, which is a guess; check its labels")
    return sheet


def _encoding(name: str, file: IO[bytes]) -> str:
    # The first accent may come after millions of rows.
    blocks = iter(partial(file.read, _SAMPLE_BYTES), b"")
    first = next(blocks, b"")
    sample = next(filterfalse(bytes.isascii, blocks), first) if first.isascii() else first
    found = chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)
    if found["encoding"] is None:
        raise ValueError(f"{name} is neither text nor a workbook; save it as CSV or .xlsx")
    return found["encoding"]


def _parse(name: str, text: IO[str], expected: Collection[str]) -> Sheet:
    head = text.read(_HEAD_CHARACTERS).lstrip("\ufeff")
    if not head.strip():
        raise ValueError(f"{name} is empty; it needs a header and at least one row")
    delimiter, top, header = _find_header(head, expected)
    header, width = list(map(unescaped, header)), len(header)
    check_width(f"{name}, line {top}", width)
    text.seek(0)
    padded = re.search(rf'(?m)(^|[{delimiter}]) +"', head) is not None
    rows = csv.reader(
        islice(text, top, None), delimiter=delimiter, skipinitialspace=padded, strict=True
    )
    lines_before = array("I", [0])  # For each row, since a quoted cell may span lines.

    def place(row: int) -> str:
        return f"{name}, line {top + lines_before[row] + 1}"

    columns: list[Column] = [[] for _ in header]
    while True:
        cells: list[str] = []
        try:
            for row in islice(rows, min(CHUNK_ROWS, _MOST_CELLS // width)):
                cells += row if len(row) == width else _fitted(row, width, delimiter, place(-1))
                lines_before.append(rows.line_num)
        except csv.Error as error:
            raise ValueError(
                f"{place(-1)}: a quote is not closed, or a cell is too long ({error}); write a "
                'quote inside a quoted cell as ""'
            ) from None
        if not cells:
            return Sheet(name, header, f"{name}, line {top}", columns, place, delimiter)
        by_row = pa.array(cells, pa.string())
        for i, column in enumerate(columns):
            column.append(chunk_of(by_row.take(np.arange(i, len(cells), width))))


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


def _fitted(row: list[str], width: int, delimiter: str, place: str) -> list[str]:
    """A row with empty cells added or removed at its end, to be as wide as the header."""
    if "".join(row[width:]).strip():
        raise ValueError(
            f"{place}, column {width + 1}: the row has {len(row)} cells and the header {width}; "
            f"put quotes around a cell that holds {delimiter!r}"
        )
    return row[:width] + [""] * (width - len(row))
