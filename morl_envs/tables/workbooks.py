"""Spreadsheet workbooks: .xlsx, and the .xls, .xlsb and .ods that the same library reads."""

import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import date
from typing import IO, Any
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from morl_envs._support.errors import TooLargeError
from morl_envs._support.memory import require_memory
from morl_envs._support.text import listing, quoted
from morl_envs.tables.columns import REQUIRED, header_score
from morl_envs.tables.sheet import HEADER_SEARCH_ROWS, Sheet, cell_text, column_of
from morl_envs.tables.write import unescaped

MAX_WORKBOOK_BYTES = 500_000_000
SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

_BYTES_A_CELL = 48
# The library gives no way to see these in an .xlsx file without loading it, or at all.
_CELL = rb'[<:]c (?=[^>]*\br="([A-Z]{1,3})(\d{1,9})")'
_FILLED_CELL = re.compile(_CELL + rb"[^>]*[^/]>")
_ERROR_CELL = re.compile(
    _CELL + rb'[^>]*\bt="e"[^>/]*>(?:(?![/:]c>).){0,9000}?v>(#[^<]*)<', re.DOTALL
)
_SHARED_CELL = re.compile(rb't="s"[^>]*>\s*<(?:\w+:)?v>(\d{1,9})<')
_SHARED_TEXT_END = re.compile(rb"</(?:\w+:)?si>|<(?:\w+:)?si/>")

Rows = list[list[Any]]


def workbook_sheets(
    name: str, file: IO[bytes], expected: Collection[str], wanted: str | None
) -> dict[str, Sheet]:
    """The `wanted` sheet or else all that are not empty, by title."""
    with _opened_book(name, file) as book:
        errors = _inspect(name, file) if zipfile.is_zipfile(file) else {}
        if wanted is not None and wanted not in book.sheet_names:
            raise ValueError(
                f"{name} has no sheet {quoted(wanted)}; choose from {listing(book.sheet_names)}"
            )
        sheets = {}
        for title in book.sheet_names if wanted is None else [wanted]:
            cells = book.get_sheet_by_name(title)
            if rows := cells.to_python(skip_empty_area=False):
                for row, column, error in errors.get(title, ()):
                    rows[row][column] = error
                _fill_merged(name, rows, cells.merged_cell_ranges or ())
                sheets[title] = _sheet(f"{name}, sheet {quoted(title)}", rows, expected)
    if not sheets:
        raise ValueError(f"{name} is empty; it needs a header and at least one row")
    return sheets


def sheet_titles(name: str, file: IO[bytes]) -> dict[str, bool]:
    """Each sheet's title, and whether it is visible."""
    with _opened_book(name, file) as book:
        return {x.name: x.visible == SheetVisibleEnum.Visible for x in book.sheets_metadata}


def best_sheet(sheets: dict[str, Sheet], expected: Collection[str]) -> Sheet:
    """The first sheet whose header has the most of the expected names."""
    scores = {title: header_score(sheet.header, expected) for title, sheet in sheets.items()}
    best = max(scores, key=scores.__getitem__)
    enough = max(min(len(REQUIRED), scores[best]), 1)
    if others := [title for title in sheets if title != best and scores[title] >= enough]:
        sheets[best].notices.append(
            f"{sheets[best].name} was read, and not {listing(others)}; the sheet option picks "
            "another"
        )
    return sheets[best]


@contextmanager
def _opened_book(name: str, file: IO[bytes]) -> Iterator[CalamineWorkbook]:
    """A workbook whose sheets are not loaded yet."""
    try:
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                _check_unpacked(name, sum(member.file_size for member in archive.infolist()))
        file.seek(0)
        yield CalamineWorkbook.from_filelike(file)
    except (
        CalamineError,
        zipfile.BadZipFile,
        zlib.error,
        ElementTree.ParseError,
        KeyError,
    ) as error:
        raise ValueError(
            f"{name} cannot be read as a workbook ({error}); save it again as .xlsx or CSV"
        ) from None


def _sheet(name: str, rows: Rows, expected: Collection[str]) -> Sheet:
    texts = [list(map(cell_text, row)) for row in rows[:HEADER_SEARCH_ROWS]]
    widths = [max((i for i, cell in enumerate(row, 1) if cell), default=0) for row in texts]
    ranks = [(header_score(row, expected), width) for row, width in zip(texts, widths, strict=True)]
    top = ranks.index(max(ranks))
    while rows[top + 1 : top + 2] == [rows[top]]:  # A header that is merged over several rows.
        top += 1
    columns = [
        column_of([None if c == "" else str(c) if isinstance(c, date) else c for c in cells[1:]])
        for cells in zip(*rows[top:], strict=True)
    ]
    header = [unescaped(cell_text(cell)) for cell in rows[top]]
    return Sheet(
        name,
        header,
        f"{name}, line {top + 1}",
        columns,
        lambda row: f"{name}, line {top + 2 + row}",
    )


def _fill_merged(name: str, rows: Rows, merged: Iterable[Any]) -> None:
    """Repeat a cell that is merged over several rows in each of them."""
    size = 0
    for (top, column), (bottom, _) in merged:
        if top < len(rows) and column < len(rows[top]):
            covered = rows[top + 1 : bottom + 1]
            size += len(covered) * (len(str(rows[top][column])) + _BYTES_A_CELL)
            _check_unpacked(name, size)
            for row in covered:
                row[column] = rows[top][column]


def _inspect(name: str, file: IO[bytes]) -> dict[str, list[tuple[int, int, str]]]:
    """Refuse a workbook that is too large to load, and find the errors that each sheet shows."""
    errors = {}
    with zipfile.ZipFile(file) as archive:
        size = sum(member.file_size for member in archive.infolist())
        shared = [part for part in archive.namelist() if part.lower().endswith("sharedstrings.xml")]
        lengths = [len(text) for p in shared for text in _SHARED_TEXT_END.split(archive.read(p))]
        for title, part in _sheet_parts(archive).items():
            xml = archive.read(part)
            # A text is stored once, and loaded once for each cell that shows it.
            shown = (int(found[1]) for found in _SHARED_CELL.finditer(xml))
            size += sum(lengths[i] for i in shown if i < len(lengths))
            _check_unpacked(name, size)
            _check_extent(name, xml)
            found = _ERROR_CELL.findall(xml) if b't="e"' in xml else []
            errors[title] = [
                (int(row) - 1, _column_number(letters) - 1, text.decode(errors="replace"))
                for letters, row, text in found
            ]
    return errors


def _sheet_parts(archive: zipfile.ZipFile) -> dict[str, str]:
    """For each sheet's title, the file in an .xlsx archive that holds its cells."""
    if "xl/workbook.xml" not in archive.namelist():
        return {}
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.attrib["Id"]: link.attrib["Target"] for link in links}
    return {
        sheet.attrib["name"]: "xl/" + targets[link].lstrip("/").removeprefix("xl/")
        for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        for key, link in sheet.items()
        if key.endswith(("}id", ":id"))
    }


def _check_unpacked(name: str, size: int) -> None:
    if size > MAX_WORKBOOK_BYTES:
        raise TooLargeError(
            f"{name} unpacks to {size / 1e6:,.0f} MB and the limit for a workbook is "
            f"{MAX_WORKBOOK_BYTES / 1e6:,.0f} MB; delete long texts, or save the sheet as CSV"
        )


def _check_extent(name: str, xml: bytes) -> None:
    """Every cell up to the last one is allocated, so one stray cell can exhaust the memory."""
    columns, height = {b"A"}, 1
    for cell in _FILLED_CELL.finditer(xml):
        columns.add(cell[1])
        height = max(height, int(cell[2]))
    last = max(columns, key=_column_number)
    require_memory(
        _column_number(last) * height * _BYTES_A_CELL,
        f"{name}, which reaches cell {last.decode()}{height},",
        "delete the stray cells, or save the sheet as CSV",
    )


def _column_number(letters: bytes) -> int:
    return int(sum((letter - 64) * 26**i for i, letter in enumerate(letters[::-1])))
