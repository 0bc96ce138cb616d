"""The table that advice is applied to: each row's state and features, and writing it back."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from morl_envs._support.arrays import Ints
from morl_envs._support.text import quoted
from morl_envs.tables.cells import Cells, Sheet, number_fault, settle_decimal, text_of, unreadable
from morl_envs.tables.dates import DAY_MS, read_steps
from morl_envs.tables.load import load_sheet
from morl_envs.tables.roles import require_column
from morl_envs.tables.states import read_feature, read_states, scheme_columns, state_faults
from morl_envs.tables.table import Feature, StateScheme, find_labels, lookalikes
from morl_envs.tables.write import (
    cell_of,
    could_be_formula,
    escaped,
    require_text_name,
    write_cells,
)

_ROWS_AT_A_TIME = 1 << 16
_SIGNED_NUMBER = re.compile(r"\s*(-|[-+][$€£]?[\d.,]+([eE][-+]?\d+)? ?[%€]?)\s*")


@dataclass(frozen=True)
class AppliedTable:
    """A table, whole and in its own order."""

    sheet: Sheet
    states: tuple[Any, ...]
    state: Ints
    """Each row's index into `states`, or -1 where its cells make no state."""
    problems: dict[int, str]
    """For each row that has no state, the reason."""
    features: list[Feature]

    def write(self, path: str | os.PathLike[str], added: Mapping[str, Sequence[Any]]) -> None:
        """Write the cells as they were read, then the `added` columns, with the same separator.

        Only a cell that a spreadsheet would run as a formula changes: it gets an apostrophe.
        """
        require_text_name(path)
        header = [escaped(name) for name in (*self.sheet.header, *added)]
        write_cells(path, header, self._cells(list(added.values())), self.sheet.delimiter or ",")

    def _cells(self, added: list[Sequence[Any]]) -> Iterator[tuple[Any, ...]]:
        for top in range(0, self.sheet.n_rows, _ROWS_AT_A_TIME):
            rows = slice(top, top + _ROWS_AT_A_TIME)
            own = map(_as_typed, self.sheet.table[rows].columns)
            yield from zip(*own, *(map(self._added, column[rows]) for column in added), strict=True)

    def _added(self, value: Any) -> Any:
        cell = cell_of(value)
        # Where semicolons separate the cells, a spreadsheet expects decimal commas.
        with_comma = isinstance(cell, float) and self.sheet.delimiter == ";"
        return str(cell).replace(".", ",") if with_comma else cell


def read_applied(
    source: Any,
    scheme: StateScheme,
    *,
    known: Sequence[Any] = (),
    like: Sequence[Feature] = (),
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> AppliedTable:
    """Every row of a file or a data frame, with the state that `scheme` makes of it.

    A file's blank rows are left out.

    Args:
        known: labels of states. Those that the table has are spelt as here, whatever their case.
        like: a log's features. The table's own are read in the same way, with the same labels.
            A label that the log lacks has the position after its last.
    """
    names = [*scheme.columns, *(feature.name for feature in like)]
    cells = load_sheet(source, [*names, "state"], encoding, sheet)
    columns = scheme_columns(cells, scheme)
    if cells.is_file or not cells.n_rows:
        cells = cells.without_blank_rows()
    position = dict(zip(scheme.columns, columns, strict=True))
    for feature in like:
        if feature.name not in position:
            position[feature.name] = require_column(cells, feature.name, "the advice needs it")
    numeric = [*scheme.edges, *(feature.name for feature in like if feature.labels is None)]
    settle_decimal(cells, [position[name] for name in numeric], decimal)

    labels, (state,) = read_states(cells, scheme, columns)
    labels = _spelt_as_known(cells, scheme, labels, known)
    faults = list(state_faults(cells, scheme, columns, np.flatnonzero(state < 0)))
    features = []
    for logged in like:
        column = position[logged.name]
        feature = _read_like(cells, column, logged)
        features.append(feature)
        if feature.labels is None and feature.role != "state":
            stray = np.flatnonzero(unreadable(cells, column, feature.values)).tolist()
            faults += [(row, column, number_fault(cells, cells.cell(row, column))) for row in stray]
            state[stray] = -1
    problems = {
        int(row): f"column {quoted(cells.header[column])}: {cause.partition(';')[0]}"
        for row, column, cause in faults
    }
    if problems:
        row = min(problems)
        cells.notices.append(
            f"{cells.place(row)}, {problems[row]}; {len(problems):,} row(s) have no state"
        )
    return AppliedTable(cells, labels, state, problems, features)


def _spelt_as_known(
    sheet: Sheet, scheme: StateScheme, labels: tuple[Any, ...], known: Sequence[Any]
) -> tuple[Any, ...]:
    found = find_labels(labels, known, any_case=True)
    if known and max(found, default=0) < 0:  # So a column called "state" was no stand-in.
        for name in scheme.columns:
            require_column(sheet, name, "the states are made from it")
    unknown = [label for i, label in zip(found, labels, strict=True) if i < 0]
    if unknown and (pair := lookalikes([*known, *unknown])):
        sheet.notices.append(
            f"{sheet.name}: {quoted(pair[0])} and {quoted(pair[1])} count as different states; if "
            "they are one, spell them alike"
        )
    return tuple(known[i] if i >= 0 else label for i, label in zip(found, labels, strict=True))


def _read_like(sheet: Sheet, column: int, logged: Feature) -> Feature:
    feature = read_feature(sheet, column, logged.name, logged.role, numeric=logged.labels is None)
    if feature.labels is None and unreadable(sheet, column, feature.values).all():
        # A panel's dates are numbers of days, where they are among its features.
        with suppress(ValueError):
            return feature._replace(values=read_steps(sheet, column, None).step / DAY_MS)
    if logged.labels is None:
        return feature
    known = feature.numbered_as(logged.labels)
    is_new = (known.values < 0) & (feature.values >= 0)
    return known._replace(values=np.where(is_new, len(logged.labels), known.values))


def _as_typed(cells: Cells) -> list[str]:
    return [
        f"'{text}" if could_be_formula(text) and not _SIGNED_NUMBER.fullmatch(text) else text
        for text in text_of(cells).to_pylist()
    ]
