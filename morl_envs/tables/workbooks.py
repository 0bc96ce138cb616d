"""Spreadsheet workbooks: .xlsx, and the .xls, .xlsb and .ods that the same library reads."""

import re
import zipfile
import zlib
from collections.abc import Collection, Iterable
from datetime import date, time, timedelta
from typing import IO, Any, NamedTuple
from xml.etree import ElementTree

import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from morl_envs._support.errors import Message, Option, TooLargeError
from morl_envs._support.memory import require_memory
from morl_envs._support.text import listing, quoted
from morl_envs.tables.cells import Cells, Sheet, is_numeric, text_of
from morl_envs.tables.roles import HEADER_SEARCH_ROWS, REQUIRED, header_score
from morl_envs.tables.write import unescaped

MAX_WORKBOOK_BYTES = 500_000_000
SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

_BYTES_A_CELL = 48
_DAMAGE = (CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError, KeyError)
# The library gives no way to see these in an .xlsx file without loading it, or at all.
_CELL = rb'[<:]c (?=[^>]*\br="([A-Z]{1,3})(\d{1,9})")'
_FILLED_CELL = re.compile(_CELL + rb"[^>]*[^/]>")
_ERROR_CELL = re.compile(
    _CELL + rb'[^>]*\bt="e"[^>/]*>(?:(?![/:]c>).){0,9000}?v>(#[^<]*)<', re.DOTALL
)
_FORMULA_CELL = re.compile(
    _CELL + rb"([^>]*)>\s*<(?:\w+:)?f\b(?:[^>]*/>|[^>]*>[^<]*<[^>]*>)\s*(?:<(?:\w+:)?v>([^<]*))?"
)
_RESULTS_ARE_STALE = re.compile(rb'fullCalcOnLoad="(1|true)"')
_SHARED_CELL = re.compile(rb't="s"[^>]*>\s*<(?:\w+:)?v>(\d{1,9})<')
_SHARED_TEXT_END = re.compile(rb"</(?:\w+:)?si>|<(?:\w+:)?si/>")


class Grid(NamedTuple):
    """One of a workbook's sheets, before its header is found."""

    name: str
    """The file and the title, for messages."""
    title: str
    rows: list[list[Any]]
    is_hidden: bool
    uncalculated: str | None
    """The first cell, such as "E2", that holds a formula and not its result."""

    def header(self, expected: Collection[str]) -> tuple[int, list[str]]:
        """The position and cells of the row with the most `expected` names, or else the widest."""
        texts = [list(map(cell_text, row)) for row in self.rows[:HEADER_SEARCH_ROWS]]
        ranks = [
            (header_score(row, expected), max((i for i, x in enumerate(row, 1) if x), default=0))
            for row in texts
        ]
        top = ranks.index(max(ranks))
        header = list(map(unescaped, texts[top]))
        while self.rows[top + 1 : top + 2] == [self.rows[top]]:  # It is merged over several rows.
            top += 1
        return top, header

    def sheet(self, expected: Collection[str]) -> Sheet:
        """The cells below the header."""
        if self.uncalculated:
            raise ValueError(
                f"{self.name}, cell {self.uncalculated}: the formula was never calculated, so the "
                "file does not hold its result; open the workbook in a spreadsheet, recalculate "
                "it and save it, or write values in place of formulas"
            )
        name, (top, header) = self.name, self.header(expected)
        columns = [
            column_of(list(map(_plain_value, cells[1:])))
            for cells in zip(*self.rows[top:], strict=True)
        ]
        table = pa.table(columns, header)
        return Sheet(
            name, table, f"{name}, line {top + 1}", lambda i: f"{name}, line {top + 2 + i}"
        )


class _Findings(NamedTuple):
    """What a sheet's XML shows, and the library does not."""

    errors: list[tuple[int, int, str]]
    """The row, column and text of each cell such as #DIV/0!."""
    uncalculated: str | None


def read_grids(name: str, file: IO[bytes]) -> list[Grid]:
    """Every sheet that is not empty."""
    grids = []
    try:
        findings = _inspect(name, file) if zipfile.is_zipfile(file) else {}
        file.seek(0)
        book = CalamineWorkbook.from_filelike(file)
        for about in book.sheets_metadata:
            cells = book.get_sheet_by_name(about.name)
            if rows := cells.to_python(skip_empty_area=False):
                errors, uncalculated = findings.get(about.name, _Findings([], None))
                for row, column, error in errors:
                    rows[row][column] = error
                _fill_merged(name, rows, cells.merged_cell_ranges or ())
                hidden = about.visible != SheetVisibleEnum.Visible
                place = f"{name}, sheet {quoted(about.name)}"
                grids.append(Grid(place, about.name, rows, hidden, uncalculated))
    except _DAMAGE as error:
        raise ValueError(
            f"{name} cannot be read as a workbook ({error}); save it again as .xlsx or CSV"
        ) from None
    if not grids:
        raise ValueError(f"{name} is empty; it needs a header and at least one row")
    return grids


def choose_grid(name: str, grids: list[Grid], expected: Collection[str], title: str | None) -> Grid:
    """The sheet with this title, or else the one visible sheet that has the expected columns."""
    titles = [grid.title for grid in grids]
    if title is not None:
        if title not in titles:
            raise ValueError(f"{name} has no sheet {quoted(title)}; choose from {listing(titles)}")
        return grids[titles.index(title)]
    scores = [header_score(grid.header(expected)[1], expected) for grid in grids]
    enough = max(min(len(REQUIRED), max(scores)), 1)
    found = [grid for grid, score in zip(grids, scores, strict=True) if score >= enough]
    if not found:  # The missing columns will be named.
        return min(grids, key=lambda grid: grid.is_hidden)
    visible = [grid for grid in found if not grid.is_hidden]
    if len(visible) == 1:
        return visible[0]
    choices = [grid.title for grid in visible or found]
    cause = "each of the sheets" if visible else "only the hidden sheet"
    raise ValueError(
        Message(
            f"{name}: {cause} {listing(choices)} has the table's columns; say which to read, "
            "such as with ", Option("sheet", choices[0]),
        )
    )  # fmt: skip


def column_of(values: Any) -> Cells:
    """A workbook's or a data frame's column as numbers, booleans or text.

    Dates, and columns that mix kinds of value, become text. So do durations, such as "30 hours",
    which must not pass for a number in whichever unit they were stored.
    """
    try:
        is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
        cells = values if is_arrow else pa.array(values, from_pandas=True)
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        if pa.types.is_duration(cells.type):
            hours = pc.divide(cells, pa.scalar(timedelta(hours=1), cells.type))
            return pc.replace_substring_regex(text_of(hours), r"(.)$", r"\1 hours")
        if pa.types.is_floating(cells.type):
            return pc.if_else(pc.is_nan(cells), None, cells)
        if is_numeric(cells) or pa.types.is_boolean(cells.type):
            return cells
        if not isinstance(cells.type, pa.BaseExtensionType):  # pandas's periods hold a bare count.
            return cells.cast(pa.string())
    except (pa.ArrowException, TypeError, OverflowError):
        pass
    return pa.array(map(cell_text, values), pa.string())


def cell_text(value: Any) -> str:
    if isinstance(value, pa.Scalar):
        value = value.as_py()
    if isinstance(value, float):
        # A spreadsheet keeps the label 7 as 7.0.
        return "" if value != value else str(float(value)).removesuffix(".0")
    return "" if value is None else str(value)


def _plain_value(value: Any) -> Any:
    if isinstance(value, date | time):
        return str(value)
    return None if value == "" else value


def _fill_merged(name: str, rows: list[list[Any]], merged: Iterable[Any]) -> None:
    """Repeat a cell that is merged over several rows in each of them."""
    size = 0
    for (top, column), (bottom, _) in merged:
        if top < len(rows) and column < len(rows[top]):
            covered = rows[top + 1 : bottom + 1]
            size += len(covered) * (len(str(rows[top][column])) + _BYTES_A_CELL)
            _check_unpacked(name, size)
            for row in covered:
                row[column] = rows[top][column]


def _inspect(name: str, file: IO[bytes]) -> dict[str, _Findings]:
    """Refuse a workbook that is too large to load, and look into each sheet, by its title."""
    findings = {}
    with zipfile.ZipFile(file) as archive:
        size = sum(member.file_size for member in archive.infolist())
        _check_unpacked(name, size)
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
            errors = [
                (int(row) - 1, _column_number(letters) - 1, text.decode(errors="replace"))
                for letters, row, text in found
            ]
            is_stale = bool(_RESULTS_ARE_STALE.search(archive.read("xl/workbook.xml")))
            findings[title] = _Findings(errors, _uncalculated_cell(xml, is_stale=is_stale))
    return findings


def _uncalculated_cell(xml: bytes, *, is_stale: bool) -> str | None:
    """The first formula with no result.

    Libraries that write formulas do not calculate them. They leave the result out or, like
    XlsxWriter, write 0 and ask the spreadsheet to calculate on opening, which makes it `is_stale`.
    """
    for found in _FORMULA_CELL.finditer(xml):
        letters, row, attributes, result = found.groups()
        is_empty_text = b't="str"' in attributes and not is_stale
        if (not result and not is_empty_text) or (is_stale and result == b"0"):
            return (letters + row).decode()
    return None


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
