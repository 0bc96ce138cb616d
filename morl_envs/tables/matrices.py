"""A model given as one transition matrix for each action, with a table of rewards."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.errors import Message, Option
from morl_envs._support.text import canonical, listing, quoted
from morl_envs.tables.cells import (
    Sheet,
    holds_numbers,
    number_fault,
    number_values,
    read_labels,
    read_numbers,
    settle_decimal,
)
from morl_envs.tables.load import is_folder, is_pandas, is_table, load_grids, load_sheet
from morl_envs.tables.roles import (
    Request,
    columns_option,
    find_objectives,
    find_roles,
    header_score,
    missing_column,
)
from morl_envs.tables.table import (
    Source,
    StateScheme,
    Table,
    find_labels,
    first,
    option_error,
    plain_label,
)
from morl_envs.tables.transitions import check_terminal_states, checked_and_numbered, close_rows
from morl_envs.tables.workbooks import Grid

_REWARDS = ("rewards", "reward", "payoffs")
_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_TOTALS = ("sum", "total", "rowsum", "rowtotal", "check")
_ZEROS = ("", "-", "–")


class Matrix(NamedTuple):
    """One action's transitions, with a row for each state that it leaves."""

    sheet: Sheet
    rows: list[Any]
    columns: list[Any]
    probability: Floats


class RewardTable(NamedTuple):
    """A row for each state and action. A row with no action is for all that have no row."""

    sheet: Sheet
    roles: dict[str, int]
    states: tuple[Any, ...]
    actions: tuple[Any, ...]
    objectives: tuple[str, ...]
    minimize: tuple[str, ...]
    state: Ints
    action: Ints
    reward: Floats
    initial: Floats | None

    def by_pair(
        self, states: Sequence[Any], actions: Sequence[Any]
    ) -> tuple[Floats, Floats | None]:
        """The rewards (S, A, d) and start weights (S,) for the matrices' labels; NaN if absent."""
        if not self.actions and set(map(canonical, self.objectives)) <= {
            canonical(str(a)) for a in actions
        }:
            raise ValueError(
                f"{self.sheet.header_place}: {listing(self.objectives)} are actions; give a column "
                "'action', and a column for each objective"
            )
        state = self._matched("state", self.states, self.state, states)
        action = self._matched("action", self.actions, self.action, actions)
        _, earliest = np.unique(state * (len(actions) + 1) + action + 1, return_index=True)
        if (row := first(~np.isin(np.arange(len(state)), earliest))) is not None:
            cause = "an earlier row has the same state and action; delete one"
            raise self.sheet.error(row, self.roles["state"], cause)
        reward = np.full((len(states), len(actions), len(self.objectives)), np.nan)
        general = action < 0
        reward[state[general]] = self.reward[general, None]
        reward[state[~general], action[~general]] = self.reward[~general]
        if self.initial is None:
            return reward, None
        initial = np.full(len(states), np.nan)
        np.fmax.at(initial, state, self.initial)
        if (row := first((self.initial != 0) & (self.initial < initial[state]))) is not None:
            cause = "another row gives this state another start weight; give each state one"
            raise self.sheet.error(row, self.roles["initial"], cause)
        return reward, initial

    def _matched(self, role: str, labels: Sequence[Any], index: Ints, known: Sequence[Any]) -> Ints:
        """Each row's position among the `known` labels, or -1 for an empty cell."""
        # The names of files and sheets, and so of actions, are often in another letter case.
        found = find_labels(labels, known, any_case=role == "action")
        for i, label in enumerate(labels):
            if found[i] < 0:
                cause = (
                    f"{quoted(label)} is no {role} of the matrices; choose from {listing(known)}"
                )
                raise self.sheet.error((index == i).argmax(), self.roles[role], cause)
        return np.array([*found, -1])[index]


def holds_matrices(source: Any, request: Request, sheet: str | None) -> bool:
    """Whether `source` is a folder, a mapping of tables, or a workbook with a sheet of rewards."""
    if isinstance(source, Mapping):
        return bool(source) and all(map(_is_part, source.values()))
    if is_folder(source):  # Parquet files with no rewards beside them are the parts of one table.
        paths = Path(source).expanduser().rglob("*")
        files = [path for path in paths if path.suffix.lower() in (*_SUFFIXES, ".gz")]
        is_one_table = all(
            x.suffix == ".parquet" and canonical(x.stem) not in _REWARDS for x in files
        )
        return not (files and is_one_table)
    grids = [] if sheet is not None else load_grids(source)
    if not any(canonical(grid.title) in _REWARDS for grid in grids):
        return False
    names = [request.columns.get("next_state") or "next_state"]
    headers = (grid.header(request.expected)[1] for grid in grids if not grid.is_hidden)
    return not any(header_score(header, names) for header in headers)


def read_matrices(
    source: Any,
    rewards: Any,
    request: Request,
    terminal_states: Sequence[Any],
    decimal: str | None,
    encoding: str | None,
) -> Table:
    """The outcomes in the matrices, as a table. The arguments are those of `read_model`."""
    name = "the matrices" if isinstance(source, Mapping) else str(source)
    parts = _parts(source)
    reward_sheet = _load(_take_rewards(name, parts, rewards), request.expected, encoding)
    payoffs = _read_rewards(reward_sheet, request, decimal)

    # A matrix's header is the row that names the most states.
    known = [str(label) for label in payoffs.states]
    notices, matrices = reward_sheet.notices, {}
    for action, part in parts.items():
        if isinstance(part, Grid) and part.is_hidden:
            notices.append(f"left out {part.name}, which is hidden")
            continue
        cells = _load_matrix(action, part, known, encoding)
        if header_score(cells.header, known) or isinstance(source, Mapping):
            matrices[action] = _read_matrix(cells, known, decimal)
            notices += cells.notices
        else:
            notices.append(f"left out {cells.name}: its header has no state of {listing(known)}")
    if not matrices:
        raise ValueError(
            f"{name}: no table has a header of states such as {listing(known)}; give each action a "
            "matrix with the states as its first row and its first column"
        )
    table = _outcomes(name, matrices, payoffs, terminal_states, notices)
    check_terminal_states([table], terminal_states)
    table = close_rows(table)
    if not len(table.state):
        raise ValueError(f"{name}: every state is terminal; check the matrices and the rewards")
    if (row := first(np.isnan(table.reward[:, 0]))) is not None:
        raise ValueError(f"{reward_sheet.name} has no row for {table.name_pair(row)}; add one")
    return checked_and_numbered(table)


def _is_part(value: Any) -> bool:
    return "." in value if isinstance(value, str) else is_table(value)


def _load(part: Any, expected: list[str], encoding: str | None) -> Sheet:
    if isinstance(part, Grid):
        return part.sheet(expected)
    return load_sheet(part, expected, encoding, None)


def _parts(source: Any) -> dict[Any, Any]:
    """What holds each action's matrix, and perhaps the rewards, by name."""
    if isinstance(source, Mapping):
        return dict(source)
    if grids := load_grids(source):
        return {grid.title: grid for grid in grids}
    if not is_folder(source):
        raise option_error(
            "rewards",
            "it goes with matrices, so the source must be a workbook, a folder, or a mapping from "
            "each action to its matrix",
        )
    parts: dict[str, Path] = {}
    for path in sorted(Path(source).expanduser().iterdir()):
        plain = Path(path.name.removesuffix(".gz"))
        holds_table = plain.suffix.lower() in _SUFFIXES and not path.name.startswith((".", "~$"))
        if holds_table and parts.setdefault(plain.stem, path) != path:
            raise ValueError(f"{path} and {parts[plain.stem]} name one action; remove one")
    return parts


def _take_rewards(name: str, parts: dict[Any, Any], rewards: Any) -> Any:
    """Remove the table of rewards from the parts, if it is among them, and return it."""
    called = [parts.pop(key) for key in list(parts) if canonical(str(key)) in _REWARDS]
    if rewards is None and not called:
        cause = f"there is no table 'rewards' beside {listing(list(parts))}; add it, or give "
        raise ValueError(
            Message(f"cannot read {name} as matrices: {cause}", Option("rewards", ...))
        )
    if isinstance(rewards, str | os.PathLike):
        path = Path(rewards).resolve()
        for key, part in list(parts.items()):
            if key == rewards or (isinstance(part, Path) and part.resolve() == path):
                return parts.pop(key)
    if rewards is None and isinstance(called[0], Grid):  # A hidden sheet may be an old one.
        return min(called, key=lambda grid: grid.is_hidden)
    return called[0] if rewards is None else rewards


def _outcomes(
    name: str,
    matrices: dict[Any, Matrix],
    payoffs: RewardTable,
    terminal_states: Sequence[Any],
    notices: list[str],
) -> Table:
    """A row for each entry that is not 0."""
    states: list[Any] = []

    def numbered(labels: list[Any]) -> Ints:
        states.extend(x for x, i in zip(labels, find_labels(labels, states), strict=True) if i < 0)
        return np.array(find_labels(labels, states))

    entries = []
    for action, matrix in enumerate(matrices.values()):
        row, column = np.nonzero(matrix.probability)
        source, target = numbered(matrix.rows)[row], numbered(matrix.columns)[column]
        entries.append(
            (np.full(len(row), action), row, source, target, matrix.probability[row, column])
        )
    action_of, row, state, next_state, probability = map(np.concatenate, zip(*entries, strict=True))
    sheets = [matrix.sheet for matrix in matrices.values()]
    reward, initial = payoffs.by_pair(states, list(matrices))

    leaves = np.bincount(state, state != next_state, len(states)) > 0
    terminal = _terminal_states(name, matrices, states, leaves, reward, terminal_states, notices)
    return Table(
        name=name,
        states=tuple(states),
        actions=tuple(matrices),
        objectives=payoffs.objectives,
        minimize=payoffs.minimize,
        state=state,
        action=action_of,
        next_state=next_state,
        reward=reward[state, action_of],
        terminal=np.zeros(len(state), np.bool_),
        headers={"initial": "initial"},
        sources=tuple(Source(sheet.n_rows, sheet.place) for sheet in sheets),
        origin=np.cumsum([0, *(sheet.n_rows for sheet in sheets)])[action_of] + row,
        notices=notices,
        probability=probability,
        initial=None if initial is None else initial[state],
        scheme=StateScheme(terminal=terminal),
    )


def _terminal_states(
    name: str,
    matrices: dict[Any, Matrix],
    states: list[Any],
    leaves: Bools,
    reward: Floats,
    named: Sequence[Any],
    notices: list[str],
) -> tuple[str, ...]:
    """Those that are `named`, and those that are never left and pay nothing, such as Dead."""
    ends = ~leaves & ~np.nan_to_num(reward).any(axis=(1, 2))
    terminal = list(map(plain_label, named))
    unlisted = [states[i] for i in np.flatnonzero(ends & np.isnan(reward).all(axis=(1, 2)))]
    assumed = [state for state in unlisted if plain_label(state) not in terminal]
    for matrix in matrices.values():
        for state, column in zip(assumed, find_labels(assumed, matrix.columns), strict=True):
            if column < 0:
                raise ValueError(
                    f"{name}: state {quoted(state)} is in some matrices, but has no rewards and no "
                    f"column in {matrix.sheet.name}; check its spelling"
                )
    if assumed:
        notices.append(
            f"{name}: episodes end in {listing(assumed)}, with no rewards and no way out"
        )
    return (*terminal, *(plain_label(states[i]) for i in np.flatnonzero(ends)))


# One matrix


def _load_matrix(action: Any, source: Any, known: list[str], encoding: str | None) -> Sheet:
    """The cells of a file or a data frame. The header is the row with most `known` states."""
    if is_pandas(source) and list(source.index) != list(range(len(source))):
        source = source.rename_axis(source.index.name or "from")  # The index holds the states.
    sheet = _load(source, known, encoding)
    if sheet.name == "the table":
        name = f"the matrix of {quoted(action)}"
        return replace(sheet, name=name, header_place=name, place=lambda row: f"{name}, row {row}")
    return sheet


def _read_matrix(sheet: Sheet, known: list[str], decimal: str | None) -> Matrix:
    """An empty cell or a dash is 0. Totals and remarks are left out."""
    sheet = sheet.without_blank_rows()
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
    rows = names
    if heading is not None:
        totals = [word for word in ("Total", "total", "Sum", "sum") if word not in known]
        sheet = sheet.filter(~sheet.holds(heading, *totals)).without_blank_rows()
        rows = _row_states(sheet, heading)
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
    return holds_numbers(sheet, column) or bool(sheet.holds(column, *_ZEROS).all())


def _row_states(sheet: Sheet, heading: int) -> list[Any]:
    labels, (index,) = read_labels(sheet, heading)
    if index.min() < 0:
        raise sheet.error(index.argmin(), heading, sheet.empty_cell)
    return [labels[i] for i in index]


def _probabilities(sheet: Sheet, columns: list[int], decimal: str | None) -> Floats:
    if not columns:
        raise ValueError(f"{sheet.header_place}: no column is a state; name one for each")
    settle_decimal(sheet, columns, decimal)
    probability = np.column_stack([number_values(sheet, i) for i in columns])
    for position, column in enumerate(columns):
        probability[sheet.holds(column, *_ZEROS), position] = 0
        if (row := first(~np.isfinite(probability[:, position]))) is not None:
            raise sheet.error(row, column, number_fault(sheet, sheet.cell(row, column)))
    if np.allclose(probability.sum(axis=0), 1) and np.abs(probability.sum(axis=1) - 1).max() > 0.05:
        raise ValueError(
            f"{sheet.name}: its columns sum to 1 and its rows do not; transpose it, so that a row "
            "holds the chances of leaving its state"
        )
    return probability


# The rewards


def _read_rewards(sheet: Sheet, request: Request, decimal: str | None) -> RewardTable:
    """The columns are `state`, one for each objective, and optionally `action` and `initial`."""
    sheet = sheet.without_blank_rows()
    found = find_roles(sheet, request)
    if "state" not in found:
        cure = "add it to the table of rewards, or say which it is with "
        raise missing_column(sheet, "state", cure, columns_option({"state": "HEADER"}))
    if unfit := [found[role] for role in ("next_state", "step", "terminal") if role in found]:
        raise ValueError(
            f"{sheet.header_place}: rewards for matrices depend on the state and action alone; "
            f"delete column {quoted(sheet.header[unfit[0]])}, or give a row for each outcome"
        )
    roles = {role: i for role, i in found.items() if role in ("state", "action", "initial")}
    columns, minimized = find_objectives(sheet, set(roles.values()), request)
    sheet = sheet.without_blank_rows(columns)
    states, (state,) = read_labels(sheet, roles["state"])
    if state.min() < 0:
        raise sheet.error(state.argmin(), roles["state"], sheet.empty_cell)
    actions, (action,) = (
        read_labels(sheet, roles["action"])
        if "action" in roles
        else ((), [np.full_like(state, -1)])
    )
    numeric = [*columns, roles["initial"]] if "initial" in roles else columns
    settle_decimal(sheet, numeric, decimal)
    reward = np.column_stack([read_numbers(sheet, i) for i in columns])
    initial = read_numbers(sheet, roles["initial"], optional=True) if "initial" in roles else None
    names = tuple(sheet.header[i] for i in columns)
    return RewardTable(
        sheet, roles, states, actions, names, minimized, state, action, reward, initial
    )
