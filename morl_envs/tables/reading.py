"""The one reader of tables, for models, logs and panels alike."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from morl_envs._support.arrays import Bools, Floats
from morl_envs.tables.columns import checked_mapping, expected_names, header_score
from morl_envs.tables.dates import Steps, read_steps
from morl_envs.tables.finishing import check_filled, finish_labels
from morl_envs.tables.layout import Layout, find_layout, note_unlikely_objectives, note_unused_flags
from morl_envs.tables.logs import check_terminal_states, close_rows
from morl_envs.tables.numbers import NumberReader
from morl_envs.tables.panels import link_rows
from morl_envs.tables.periods import checked_period
from morl_envs.tables.scheme import StateScheme
from morl_envs.tables.sheet import MISSING, Sheet
from morl_envs.tables.sources import load_sheet
from morl_envs.tables.states import Bands, make_scheme, scheme_columns
from morl_envs.tables.table import Table
from morl_envs.tables.transitions import read_transitions


def read_table(
    source: Any,
    *,
    objectives: Iterable[str] | None = None,
    minimize: Iterable[int | str] = (),
    columns: Mapping[str, str | None] | None = None,
    state: Iterable[str] | StateScheme | None = None,
    bands: Bands | None = None,
    terminal_states: Iterable[Any] = (),
    period: str | float | None = None,
    dayfirst: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    usual_columns: Mapping[str, str | None] | None = None,
) -> Table:
    """Read and check every cell. Arguments that are not listed are those of `read_model`.

    A table with no next states is a panel, in which `episode` is the unit and `step` the period.

    Args:
        state: the columns that together make the state, or an earlier table's `scheme`.
        bands: for a state's column of numbers, its edges, or how many bands of equal size.
        period: the time between a panel's rows, such as "month", "2 weeks" or 5; or "any". By
            default, the usual time between a unit's rows.
        dayfirst: whether 01/02/2024 is in February, where no date in the table shows it.
        usual_columns: an earlier table's `columns`, which hold where this one has those headers.
    """
    mapping = checked_mapping(columns)
    objectives = None if objectives is None else [str(name) for name in listed(objectives)]
    terminal_states = listed(terminal_states)
    spacing = None if period is None else checked_period(period)
    earlier = state if isinstance(state, StateScheme) else None
    names = [str(name) for name in (earlier.columns if earlier else listed(state))]

    usual = dict(usual_columns or {})
    cells = load_sheet(source, [*expected_names(usual | mapping), *names], encoding, sheet)
    for role, name in usual.items():
        is_free = name not in (*mapping.values(), *(objectives or ()))
        if name is None or (is_free and header_score(cells.header, [name])):
            mapping.setdefault(role, name)
    cells.drop_blank_rows(range(len(cells.header)))
    if earlier:
        renamed = "state" in mapping and len(names) == 1
        names = [] if renamed else [cells.header[i] for i in scheme_columns(cells, earlier)]
    layout = find_layout(cells, mapping, names, objectives, listed(minimize))
    cells.drop_blank_rows(layout.used)
    banded = bool(bands or (earlier and earlier.edges))
    numbers = NumberReader(cells, layout.numeric_columns(banded=banded), decimal)
    scheme = make_scheme(cells, layout.state, numbers, bands or {}, terminal_states)
    if earlier:
        scheme = _earlier_scheme(earlier, scheme)

    table = read_transitions(cells, layout, numbers, scheme)
    check_terminal_states(table, terminal_states)
    if objectives is None:
        note_unlikely_objectives(cells, layout, table.reward)
    if not (table.terminal.any() or scheme.terminal or "terminal" in mapping):
        note_unused_flags(cells, layout)
    steps = (
        read_steps(cells, layout.roles["step"], numbers, dayfirst)
        if "step" in layout.roles
        else None
    )
    if layout.next_state:
        table.step = None if steps is None else _in_order(steps)
        rows = close_rows(table)
    else:
        rows = link_rows(table, steps, _undecided(table, cells, layout), spacing)
    check_filled(table, cells, layout, numbers, rows)
    cells.columns.clear()
    pa.default_memory_pool().release_unused()
    finish_labels(table)
    return table


def listed(names: Any) -> list[Any]:
    """One name or several, as a list."""
    return [] if names is None else [names] if isinstance(names, str | int) else list(names)


def _earlier_scheme(earlier: StateScheme, new: StateScheme) -> StateScheme:
    if new.edges:
        raise ValueError("bands: the states already have their bands; fit anew to change them")
    terminal = tuple(dict.fromkeys((*earlier.terminal, *new.terminal)))
    return msgspec.structs.replace(earlier, terminal=terminal)


def _in_order(steps: Steps) -> Floats:
    """Where rows have their next states, dates only put them in order."""
    numbers = steps if steps.dtype.kind == "f" else np.unique(steps, return_inverse=True)[1]
    return np.asarray(numbers, np.float64)


def _undecided(table: Table, sheet: Sheet, layout: Layout) -> Bools:
    """The rows that lack an action, or have no rewards at all."""
    no_rewards = np.asarray(np.isnan(table.reward).all(axis=1))
    for column in layout.objectives if no_rewards.any() else ():
        no_rewards &= sheet.holds(column, *MISSING)
    return no_rewards | (table.action < 0)
