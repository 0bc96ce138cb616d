"""Spreadsheet workbooks: .xlsx, and the .xls, .xlsb and .ods that the same library reads."""

import re
import zipfile
from collections.abc import Collection
from typing import IO, Any

from python_calamine import CalamineError, CalamineWorkbook

from morl_envs._support.errors import TooLargeError
from morl_envs._support.memory import require_memory
from morl_envs._support.text import listing, quoted
from morl_envs.tables.columns import REQUIRED, header_score
from morl_envs.tables.sheet import HEADER_SEARCH_ROWS, Sheet, column_of

MAX_WORKBOOK_BYTES = 500_000_000
SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

_LAST_CELL = re.compile(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')
_BYTES_A_CELL = 48


def workbook_sheet(
    name: str, file: IO[bytes], expected: Collection[str], wanted: str | None
) -> Sheet:
    """The `wanted` sheet, or else the only one that has the expected header."""
    try:
        _check_size(name, file)
        file.seek(0)
        book = CalamineWorkbook.from_filelike(file)
        if wanted is not None and wanted not in book.sheet_names:
            raise ValueError(
                f"{name} has no sheet {quoted(wanted)}; choose from {listing(book.sheet_names)}"
            )
        sheets = {
            title: book.get_sheet_by_name(title).to_python(skip_empty_area=False)
            for title in (book.sheet_names if wanted is None else [wanted])
        }
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{name} cannot be read as a workbook ({error}); save it again as .xlsx or CSV"
        ) from None
    headers = {title: _find_header(rows, expected) for title, rows in sheets.items() if rows}
    if not headers:
        raise ValueError(f"{name} is empty; it needs a header and at least one row")
    title = max(headers, key=lambda title: headers[title][0])
    score, top = headers[title]
    name = f"{name}, sheet {quoted(title)}"
    others = [other for other in headers if other != title and headers[other][0] >= len(REQUIRED)]
    notices = [f"{name} was read, and not {listing(others)}; the sheet option picks another"]
    columns = [
        column_of([None if cell == "" else cell for cell in cells[1:]])
        for cells in zip(*sheets[title][top:], strict=True)
    ]
    return Sheet(
        name,
        [str(cell) for cell in sheets[title][top]],
        f"{name}, line {top + 1}",
        columns,
        lambda row: f"{name}, line {top + 2 + row}",
        notices=notices if score and others else [],
    )


def _find_header(rows: list[list[Any]], expected: Collection[str]) -> tuple[int, int]:
    """The header's score and its row."""
    texts = [[str(cell) for cell in row if cell != ""] for row in rows[:HEADER_SEARCH_ROWS]]
    ranks = [(header_score(cells, expected), len(cells)) for cells in texts]
    return max(ranks)[0], ranks.index(max(ranks))


def _check_size(name: str, file: IO[bytes]) -> None:
    if not zipfile.is_zipfile(file):
        return
    with zipfile.ZipFile(file) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > MAX_WORKBOOK_BYTES:
            raise TooLargeError(
                f"{name} unpacks to {size / 1e6:,.0f} MB and the limit for a workbook is "
                f"{MAX_WORKBOOK_BYTES / 1e6:,.0f} MB; save the sheet as CSV"
            )
        # Every cell up to the last one is allocated, so one stray cell can exhaust the memory.
        for member in archive.namelist():
            with archive.open(member) as xml:
                last = _LAST_CELL.search(xml.read(4096))
            if last:
                width = sum((letter - 64) * 26**i for i, letter in enumerate(last[1][::-1]))
                require_memory(
                    width * int(last[2]) * _BYTES_A_CELL,
                    f"{name}, which reaches cell {(last[1] + last[2]).decode()},",
                    "delete the stray cells, or save the sheet as CSV",
                )
