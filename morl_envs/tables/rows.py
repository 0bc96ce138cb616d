"""Any table, whole, with the state of each row: the file that advice is applied to."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from morl_envs._support.arrays import Ints
from morl_envs._support.text import quoted
from morl_envs.tables.columns import require_column
from morl_envs.tables.labels import lookalikes
from morl_envs.tables.numbers import NumberReader
from morl_envs.tables.scheme import StateScheme, find_labels
from morl_envs.tables.sheet import Cells, Sheet, text_of
from morl_envs.tables.sources import load_sheet
from morl_envs.tables.states import read_states, scheme_columns, state_faults
from morl_envs.tables.write import (
    cell_of,
    could_be_formula,
    escaped,
    require_text_name,
    write_cells,
)

_SIGNED_NUMBER = re.compile(r"\s*(-|[-+][$€£]?[\d.,]+([eE][-+]?\d+)? ?[%€]?)\s*")


@dataclass(frozen=True)
class Rows:
    """A table's rows, in its own order."""

    sheet: Sheet
    states: tuple[Any, ...]
    state: Ints
    """Each row's index into `states`, or -1 where its cells make no state."""
    problems: dict[int, str]
    """For each row that has no state, the reason."""

    @property
    def header(self) -> list[str]:
        return self.sheet.header

    @property
    def n_rows(self) -> int:
        return len(self.state)

    @property
    def notices(self) -> list[str]:
        return self.sheet.notices

    def write(self, path: str | os.PathLike[str], added: Mapping[str, Sequence[Any]]) -> None:
        """Write the cells as they were read, then the `added` columns, with the same separator.

        Only a cell that a spreadsheet would run as a formula changes: it gets an apostrophe.
        """
        require_text_name(path)
        header = [escaped(name) for name in (*self.header, *added)]
        write_cells(path, header, self._cells(list(added.values())), self.sheet.delimiter or ",")

    def _cells(self, added: list[Sequence[Any]]) -> Iterator[tuple[Any, ...]]:
        top = 0
        for chunks in zip(*self.sheet.columns, strict=True):
            rows = slice(top, top := top + len(chunks[0]))
            own = [_as_typed(chunk.dictionary)[chunk.indices.to_numpy()] for chunk in chunks]
            yield from zip(*own, *(map(self._added, column[rows]) for column in added), strict=True)

    def _added(self, value: Any) -> Any:
        cell = cell_of(value)
        # Where semicolons separate the cells, a spreadsheet expects decimal commas.
        with_comma = isinstance(cell, float) and self.sheet.delimiter == ";"
        return str(cell).replace(".", ",") if with_comma else cell


def read_rows(
    source: Any,
    scheme: StateScheme,
    *,
    known: Sequence[Any] = (),
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Rows:
    """Every row of a file or a data frame, with the state that `scheme` makes of it.

    States that are among the `known` labels are spelt as there. A file's blank rows are left out.
    """
    loaded = load_sheet(source, [*scheme.columns, "state"], encoding, sheet)
    columns = scheme_columns(loaded, scheme)
    if loaded.is_file or not loaded.n_rows:
        loaded.drop_blank_rows(range(len(loaded.header)))
    banded = [i for name, i in zip(scheme.columns, columns, strict=True) if name in scheme.edges]
    numbers = NumberReader(loaded, banded, decimal)
    labels, (state,) = read_states(loaded, numbers, scheme, columns)
    found = find_labels(labels, known)
    if known and max(found, default=0) < 0:  # So a column called "state" was no stand-in.
        for name in scheme.columns:
            require_column(name, loaded.header, loaded.header_place, "the states are made from it")
    labels = tuple(known[i] if i >= 0 else label for i, label in zip(found, labels, strict=True))
    unknown = [label for i, label in zip(found, labels, strict=True) if i < 0]
    if unknown and (notice := lookalikes([*known, *unknown], "states")):
        loaded.notices.append(f"{loaded.name}: {notice}")
    faults = state_faults(loaded, numbers, scheme, columns, np.flatnonzero(state < 0))
    problems = {
        row: f"column {quoted(loaded.header[column])}: {cause.partition(';')[0]}"
        for row, column, cause in faults
    }
    if problems:
        row = min(problems)
        loaded.notices.append(
            f"{loaded.place(row)}, {problems[row]}; {len(problems):,} row(s) have no state"
        )
    return Rows(loaded, labels, state, problems)


def _as_typed(cells: Cells) -> Any:
    texts = [
        f"'{text}" if could_be_formula(text) and not _SIGNED_NUMBER.fullmatch(text) else text
        for text in text_of(cells).to_pylist()
    ]
    return np.array(texts, object)
