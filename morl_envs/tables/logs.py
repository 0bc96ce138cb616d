"""Logs of past decisions: transitions, panels, and tables with one decision a row.

`read_log` reads each file's rows as they stand and joins them to the earlier ones, which makes a
`History`. `log_of` then links all the rows at once, so that several files give what one would.
"""

from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from morl_envs._support.errors import Message, Option
from morl_envs._support.text import canonical, listing, quoted
from morl_envs.tables.cells import Sheet, number_fault, unreadable
from morl_envs.tables.episodes import close_decisions, close_log, with_positions, without_time_limit
from morl_envs.tables.joining import add_table, concatenate
from morl_envs.tables.load import is_table, load_sheet
from morl_envs.tables.panels import checked_period, link_rows, time_of
from morl_envs.tables.roles import (
    Columns,
    Layout,
    Request,
    checked_mapping,
    columns_option,
    find_column,
    header_score,
    next_column,
    other_unit,
    refuse_unused_endings,
    unit_of,
)
from morl_envs.tables.states import Bands, make_scheme, read_feature, scheme_columns
from morl_envs.tables.table import (
    Feature,
    History,
    Log,
    StateScheme,
    Table,
    first,
    listed,
    option_error,
    plain_label,
    refuse_lookalikes,
)
from morl_envs.tables.transitions import (
    check_terminal_states,
    checked_and_numbered,
    lay_out,
    read_transitions,
)


def read_log(
    source: Any,
    *,
    objectives: Iterable[str] | None = None,
    minimize: Iterable[int | str] = (),
    columns: Columns | None = None,
    state: Iterable[str] | None = None,
    bands: Bands | None = None,
    before: Iterable[str] = (),
    after: Iterable[str] = (),
    terminal_states: Iterable[Any] = (),
    period: str | float | None = None,
    dayfirst: bool | None = None,
    dropouts: str | None = None,
    horizon: float | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    earlier: History | None = None,
) -> Log:
    """Read and check a log. Arguments that are not listed are those of `morl_agents.fit`.

    Args:
        source: a table, or a list of tables to read as one.
        dropouts: "ended" or "censored", for units whose rows stop early with no flag to say why.
        horizon: the most steps in an episode; `math.inf` if a time limit in the log is no part of
            the problem.
        earlier: the `history` of a log to add to. Its options hold here too.

    Returns:
        All the rows, the earlier ones included.
    """
    if dropouts not in (None, "ended", "censored"):
        raise option_error("dropouts", f"give 'ended' or 'censored', not {dropouts!r}")
    request = Request(
        checked_mapping(columns),
        None if objectives is None else _names(objectives),
        listed(minimize),
        _names(state),
        _names(before),
        _names(after),
        is_one_step=horizon == 1,
    )
    terminal_states = listed(terminal_states)
    history = _with_options(earlier or History(), period, dayfirst, dropouts)
    if earlier:
        history = replace(history, scheme=_same_scheme(earlier, request, bands, terminal_states))

    # Every file is laid out before any is read, since bands are cut on the numbers of all.
    parts: list[tuple[Sheet, Layout]] = []
    lay = partial(lay_out, decimal=decimal, banded=bool(bands or history.scheme.edges))
    for one in _sources(source):
        cells = load_sheet(one, [*request.expected, *_expected(history)], encoding, sheet)
        if earlier or parts:
            own = _later_request(cells, request, history)
            cells, layout = lay(cells, own)
            layout = _matched_layout(cells, layout, history, own)
        else:
            own = request
            cells, layout = lay(cells, own)
            history = _first_history(history, cells, layout)
        if not (history.dropouts or terminal_states or history.scheme.terminal):
            _ask_about_endings(cells, layout, own)
        history = _with_columns(history, cells, layout, request)
        parts.append((cells, layout))
        del cells  # Only `parts` holds the text, so that each file's is freed once it is read.
    if not earlier:
        scheme = make_scheme([(x, layout.state) for x, layout in parts], bands, terminal_states)
        history = replace(history, scheme=scheme)

    notices: list[str] = []
    while parts:
        history = _with_rows(history, _read_file(*parts.pop(0), history, notices))
    check_terminal_states(history.tables, terminal_states)
    log = log_of(history, horizon, notices)
    _check_period(log, history)
    log.history = replace(history, spacing=log.period or history.spacing)
    return log


def log_of(history: History, horizon: float | None, notices: list[str] | None = None) -> Log:
    """Link the rows of a history, which must have some. Notices are added to the given ones."""
    notices = [] if notices is None else notices
    linked = []
    for part, rows in enumerate(history.tables):
        table = replace(rows, scheme=history.scheme, notices=notices)
        if table.kind == "panel":
            table = link_rows(table, checked_period(history.period), history.dropouts, horizon)
        elif table.kind == "transitions":
            table = close_log(table, history.dropouts)
        else:
            table = close_decisions(table)
        if len(table.state) and table.position is None:
            table = with_positions(table)
        if len(history.tables) > 1:
            table.part = np.full(len(table.state), part, np.int32)
        linked.append(table)
    table, hidden = without_time_limit(concatenate(linked), horizon)
    table = checked_and_numbered(table)
    _check_propensities(table)
    for column in table.columns:
        if column.role == "before" and column.labels:
            refuse_lookalikes(f"{table.name}, column {quoted(column.name)}", "label", column.labels)
    log = Log(**vars(table), history=history)
    if log.survived is None:
        log.survived = (log.next_state < 0) & ~hidden & log.knows_survivors
    return log


def _names(given: Any) -> list[str]:
    return [str(name) for name in listed(given)]


def _sources(source: Any) -> list[Any]:
    """One table or several, as a list. A list of records is one table."""
    if not isinstance(source, list | tuple) or not source:
        return [source]
    if any(map(is_table, source)):
        return list(source)
    # A mapping may hold a table's columns, or one record's vectors, which are short and many.
    values = source[0].values() if isinstance(source[0], Mapping) else ()
    lengths = {len(x) if isinstance(x, Sized) and not isinstance(x, str) else 0 for x in values}
    return list(source) if len(lengths) == 1 and min(lengths) > len(source) else [source]


# What earlier files settle for later ones


def _with_options(
    history: History, period: str | float | None, dayfirst: bool | None, dropouts: str | None
) -> History:
    checked_period(period)
    if dayfirst not in (None, True, False):
        raise option_error("dayfirst", f"give True or False, not {dayfirst!r}")
    period = period if isinstance(period, str | None) else float(period)
    given: dict[str, Any] = {"period": period, "dayfirst": dayfirst, "dropouts": dropouts}
    return replace(history, **{name: x for name, x in given.items() if x is not None})


def _expected(history: History) -> list[str]:
    return [*history.scheme.columns, *history.objectives, *filter(None, history.columns.values())]


def _same_scheme(
    earlier: History, request: Request, bands: Bands | None, terminal_states: Sequence[Any]
) -> StateScheme:
    """The earlier scheme. The options that made it may be given again, and no others."""
    scheme = earlier.scheme
    edges = {canonical(name): cuts for name, cuts in scheme.edges.items()}
    same = list(map(canonical, request.state)) in ([], list(map(canonical, scheme.columns)))
    for name, given in (bands or {}).items():
        cuts = edges.get(canonical(str(name)))
        same &= cuts is not None and (np.ndim(given) == 0 or np.array_equal(given, cuts))
    if not same:
        cut = "".join(f", with {quoted(name)} cut at {cuts}" for name, cuts in scheme.edges.items())
        raise ValueError(
            Message(
                f"the earlier states are made from {listing(scheme.columns)}{cut}; leave out ",
                Option("state"), " and ", Option("bands"), ", or fit all the files anew",
            )
        )  # fmt: skip
    known = set(map(canonical, [*earlier.before, *scheme.columns]))
    if added := [name for name in request.before if canonical(name) not in known]:
        cause = f"the earlier logs' values of {listing(added)} were not kept"
        raise option_error("before", f"{cause}; fit all the files anew")
    terminal = dict.fromkeys([*scheme.terminal, *map(plain_label, terminal_states)])
    return msgspec.structs.replace(scheme, terminal=tuple(terminal))


def _first_history(history: History, sheet: Sheet, layout: Layout) -> History:
    def headers(columns: Iterable[int]) -> tuple[str, ...]:
        return tuple(sheet.header[i] for i in columns)

    return replace(
        history,
        scheme=StateScheme(headers(layout.state)),
        objectives=headers(layout.objectives),
        before=headers(i for i, role in layout.others.items() if role == "before"),
    )


def _with_columns(history: History, sheet: Sheet, layout: Layout, request: Request) -> History:
    """The history, with the roles that this file's columns have. The state's are in the scheme."""
    given = {role: name for role, name in request.columns.items() if role != "state"}
    if "terminal" in layout.roles and layout.kind == "panel":
        given["terminal"] = sheet.header[layout.roles["terminal"]]
    costs = [
        ours
        for ours, column in zip(history.objectives, layout.objectives, strict=True)
        if sheet.header[column] in layout.minimize
    ]
    return replace(
        history,
        columns={**history.columns, **given},
        minimize=tuple(x for x in history.objectives if x in (*history.minimize, *costs)),
        after=tuple(dict.fromkeys([*history.after, *request.after])),
    )


def _later_request(sheet: Sheet, request: Request, history: History) -> Request:
    """The request for a later file. Earlier roles hold where it has those headers."""
    objectives = request.objectives or history.objectives or None
    columns = dict(request.columns)
    for role, name in history.columns.items():
        is_free = role == "terminal" or name not in (objectives or ())
        if name is None:
            columns.setdefault(role, None)
        elif is_free and name not in columns.values() and header_score(sheet.header, [name]):
            columns.setdefault(role, name)
    is_renamed = "state" in columns and len(history.scheme.columns) == 1
    state = [] if is_renamed else [sheet.header[i] for i in scheme_columns(sheet, history.scheme)]
    after = [
        name for name in (*history.after, *request.after) if header_score(sheet.header, [name])
    ]
    return request._replace(
        columns=columns, objectives=objectives, state=state, before=history.before, after=after
    )


def _matched_layout(sheet: Sheet, layout: Layout, history: History, request: Request) -> Layout:
    """A later file's layout, with the objectives in the earlier order and the units checked."""
    ours, theirs = history.objectives, [sheet.header[i] for i in layout.objectives]
    found = [find_column(name, theirs, sheet.header_place) for name in ours]
    order = [i for i in found if i is not None]
    if len(order) == len(theirs) == len(ours):
        layout = layout._replace(objectives=[layout.objectives[i] for i in order])
    elif len(theirs) != len(ours) or any(at not in (None, i) for i, at in enumerate(found)):
        cause = f"{listing(theirs)} would stand for {listing(ours)}, in order"
        raise option_error("objectives", f"{cause}; give one column for each, in its place")

    by_key = {canonical(x): x for x in (*ours, *history.scheme.columns, *history.before)}
    for column in (*layout.objectives, *layout.state, *layout.others):
        name = sheet.header[column]
        if unit_of(earlier := by_key.get(canonical(name), name)) != unit_of(name):
            raise other_unit(sheet.header_place, name, earlier)

    flag = history.columns.get("terminal")
    if flag and "terminal" not in layout.roles and "terminal" not in request.columns:
        raise ValueError(
            Message(
                f"{sheet.name} has no column {quoted(flag)}, which ended episodes before; add it, "
                "or name the one that stands for it with ", columns_option({"terminal": "HEADER"}),
            )
        )  # fmt: skip
    return layout


def _ask_about_endings(sheet: Sheet, layout: Layout, request: Request) -> None:
    if layout.kind != "decisions" and "terminal" not in (*layout.roles, *request.columns):
        refuse_unused_endings(sheet, layout, request)


def _check_period(log: Log, history: History) -> None:
    if history.period is None and history.spacing and log.period not in (None, history.spacing):
        raise ValueError(
            Message(
                f"{log.name}: the period is now {log.period}, and was {history.spacing} before; "
                "say which rows are one step apart, as in ", Option("period", history.spacing),
            )
        )  # fmt: skip


# One file's rows


def _with_rows(history: History, table: Table) -> History:
    pa.default_memory_pool().release_unused()  # Joining needs the memory that the text had.
    tables = add_table(history.tables, table, checked_period(history.period))
    return replace(history, tables=tables)


def _read_file(sheet: Sheet, layout: Layout, history: History, notices: list[str]) -> Table:
    """The rows as they stand, with their other columns. Their notices join the given ones."""
    scheme = history.scheme
    table = read_transitions(sheet, layout, scheme, history.dayfirst)
    notices += table.notices
    table.objectives, table.minimize = tuple(history.objectives), tuple(history.minimize)
    table.notices = notices
    if not scheme.is_one_label:
        table.columns = _state_features(sheet, scheme, layout.state)
        if layout.next_state:
            table.next_columns = _state_features(sheet, scheme, layout.next_state)

    # A column is the same kind of thing in every file, under the name that it first had.
    known = {canonical(x.name): x for earlier in history.tables for x in earlier.columns}
    for column, role in layout.others.items():
        like = known.get(canonical(sheet.header[column]))
        name = sheet.header[column] if like is None else like.name
        if any(name == other.name for other in table.columns):
            continue
        if column == layout.roles.get("step"):
            table.columns.append(Feature(name, role, time_of(table), None))
            continue
        numeric = None if like is None else like.labels is None
        feature = _checked_feature(sheet, column, name, role, numeric)
        table.columns.append(feature)
        if role != "none" and (twin := next_column(sheet, column)) is not None:
            numeric = feature.labels is None
            table.next_columns.append(_checked_feature(sheet, twin, name, role, numeric))
    return table


def _state_features(sheet: Sheet, scheme: StateScheme, columns: list[int]) -> list[Feature]:
    return [
        read_feature(sheet, column, name, "state", numeric=name in scheme.edges)
        for name, column in zip(scheme.columns, columns, strict=True)
    ]


def _checked_feature(
    sheet: Sheet, column: int, name: str, role: str, numeric: bool | None
) -> Feature:
    """Advice rests on the columns that came before the action, so they may hold no stray cell."""
    feature = read_feature(sheet, column, name, role, numeric=numeric)
    if role == "before" and feature.labels is None:
        row = first(unreadable(sheet, column, feature.values))
        if row is not None:
            cause = number_fault(sheet, sheet.cell(row, column))
            raise sheet.error(row, column, cause, ", or leave the cell empty")
    return feature


def _check_propensities(table: Table) -> None:
    if table.propensity is None:
        return
    chance = table.propensity
    if (row := first(~((chance > 0) & (chance <= 1)))) is not None:
        found = "the row has no propensity" if np.isnan(chance[row]) else f"it is {chance[row]:g}"
        raise table.error(
            row, "propensity",
            f"{found}; give every row the chance of its own action, above 0 and at most 1, or ",
            columns_option({"propensity": None}),
        )  # fmt: skip
