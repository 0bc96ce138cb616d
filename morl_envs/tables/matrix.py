"""One action's transition matrix, as people type it: a row for each state that it leaves."""

from typing import Any, NamedTuple

import numpy as np

from morl_envs._support.arrays import Floats
from morl_envs._support.text import canonical, listing, quoted
from morl_envs.tables.labels import read_labels
from morl_envs.tables.numbers import NumberReader, holds_numbers
from morl_envs.tables.scheme import find_labels
from morl_envs.tables.sheet import Sheet
from morl_envs.tables.sources import load_sheet

_TOTALS = ("sum", "total", "rowsum", "rowtotal", "check")
_ZEROS = ("", "-", "–")


class Matrix(NamedTuple):
    sheet: Sheet
    rows: list[Any]
    columns: list[Any]
    probability: Floats


def load_matrix(action: Any, source: Any, known: list[str], encoding: str | None) -> Sheet:
    """The cells of a file or a data frame. The header is the row with most `known` states."""
    if hasattr(source, "iloc") and list(source.index) != list(range(len(source))):
        source = source.rename_axis(source.index.name or "from")  # The index holds the states.
    sheet = load_sheet(source, known, encoding, None)
    if sheet.name == "the table":
        name = sheet.name = sheet.header_place = f"the matrix of {quoted(action)}"
        sheet.place = lambda row: f"{name}, row {row}"
    return sheet


def read_matrix(sheet: Sheet, known: list[str], decimal: str | None) -> Matrix:
    """An empty cell or a dash is 0. Totals and remarks are left out."""
    sheet.drop_blank_rows(range(len(sheet.header)))
    is_known = np.array(find_labels(sheet.header, known, any_case=True)) >= 0
    columns = [
        i
        for i, name in enumerate(sheet.header)
        if is_known[i] or (canonical(name) not in _TOTALS and (name or not sheet.blank(i).all()))
    ]
    heading = _heading_column(sheet, [i for i in columns if not is_known[i]], len(columns), known)
    remarks = [i for i in columns if not (is_known[i] or i == heading or _holds_chances(sheet, i))]
    if remarks:
        names = [sheet.header[i] for i in remarks]
        sheet.notices.append(f"{sheet.name}: left out column {listing(names)}")
    columns = [i for i in columns if i != heading and i not in remarks]

    names = [sheet.header[i] for i in columns]
    rows = names if heading is None else _row_states(sheet, heading, known)
    spellings = [*known, *rows]
    found = find_labels(names, spellings, any_case=True)
    names = [spellings[i] if i >= 0 else name for i, name in zip(found, names, strict=True)]
    rows = names if heading is None else rows
    for labels, what in ((rows, "rows"), (names, "columns")):
        if len(set(labels)) < len(labels):
            twice = next(label for i, label in enumerate(labels) if label in labels[:i])
            raise ValueError(f"{sheet.name}: state {quoted(twice)} has two {what}; delete one")
    return Matrix(sheet, rows, names, _probabilities(sheet, columns, decimal))


def _heading_column(sheet: Sheet, others: list[int], width: int, known: list[str]) -> int | None:
    """Which of the `others` names the rows. A square matrix may do without one."""
    matches = {
        i: np.sum(np.array(find_labels(read_labels(sheet, i)[0], known)) >= 0) for i in others
    }
    # A column of probabilities matches the states 0 and 1, but no more.
    if others and (
        width != sheet.n_rows or max(matches.values()) > 2 or not sheet.header[others[0]]
    ):
        return max(others, key=matches.__getitem__)
    if width != sheet.n_rows:
        raise ValueError(f"{sheet.header_place}: no column names the rows' states; add one")
    return None


def _holds_chances(sheet: Sheet, column: int) -> bool:
    return holds_numbers(sheet.columns[column]) or bool(sheet.holds(column, *_ZEROS).all())


def _row_states(sheet: Sheet, heading: int, known: list[str]) -> list[Any]:
    totals = [word for word in ("Total", "total", "Sum", "sum") if word not in known]
    sheet.drop_rows(sheet.holds(heading, *totals))
    labels, (index,) = read_labels(sheet, heading)
    if index.min() < 0:
        raise sheet.error(index.argmin(), heading, sheet.empty_cell)
    return [labels[i] for i in index]


def _probabilities(sheet: Sheet, columns: list[int], decimal: str | None) -> Floats:
    if not columns:
        raise ValueError(f"{sheet.header_place}: no column is a state; name one for each")
    numbers = NumberReader(sheet, columns, decimal)
    probability = np.column_stack([numbers.values(i) for i in columns])
    for position, column in enumerate(columns):
        probability[sheet.holds(column, *_ZEROS), position] = 0
        for row in np.flatnonzero(~np.isfinite(probability[:, position]))[:1]:
            raise sheet.error(row, column, numbers.fault(sheet.cell(row, column)))
    if np.allclose(probability.sum(axis=0), 1) and np.abs(probability.sum(axis=1) - 1).max() > 0.05:
        raise ValueError(
            f"{sheet.name}: its columns sum to 1 and its rows do not; transpose it, so that a row "
            "holds the chances of leaving its state"
        )
    return probability
