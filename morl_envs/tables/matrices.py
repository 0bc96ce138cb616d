"""A model given as one transition matrix for each action, with a table of rewards."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.text import canonical, listing, quoted
from morl_envs.tables.columns import expected_names, header_score
from morl_envs.tables.finishing import finish_labels
from morl_envs.tables.labels import read_labels
from morl_envs.tables.logs import check_terminal_states, close_rows
from morl_envs.tables.numbers import NumberReader
from morl_envs.tables.rewards import RewardTable, read_rewards
from morl_envs.tables.scheme import StateScheme, find_labels, plain_label
from morl_envs.tables.sheet import Sheet
from morl_envs.tables.sources import load_sheet, load_workbook
from morl_envs.tables.table import Table

_REWARDS = ("rewards", "reward", "payoffs")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", *_WORKBOOKS)
_SUMS = ("sum", "total", "rowsum", "rowtotal", "check")


class _Matrix(NamedTuple):
    sheet: Sheet
    rows: list[Any]
    columns: list[Any]
    probability: Floats


def holds_matrices(source: Any, mapping: Mapping[str, str | None], sheet: str | None) -> bool:
    """Whether `source` is a folder, a mapping of tables, or a workbook with a sheet of rewards."""
    if isinstance(source, Mapping):
        return bool(source) and all(map(_is_table, source.values()))
    if not isinstance(source, str | os.PathLike) or sheet is not None:
        return False
    if not _is_workbook(source):
        return Path(source).expanduser().is_dir()
    sheets = load_workbook(source, expected_names(mapping))
    names = [mapping.get("next_state") or "next_state"]
    return any(canonical(title) in _REWARDS for title in sheets) and not any(
        header_score(cells.header, names) for cells in sheets.values()
    )


def read_matrices(
    source: Any,
    rewards: Any,
    *,
    objectives: Sequence[str] | None,
    minimize: Sequence[int | str],
    mapping: Mapping[str, str | None],
    terminal_states: Sequence[Any],
    decimal: str | None,
    encoding: str | None,
) -> Table:
    """The outcomes in the matrices, as a table. The arguments are those of `read_model`."""
    name = "the matrices" if isinstance(source, Mapping) else str(source)
    parts = _parts(source, expected_names(mapping))
    reward_part = _take_rewards(name, parts, rewards)
    if not isinstance(reward_part, Sheet):
        reward_part = load_sheet(reward_part, expected_names(mapping), encoding, None)
    payoffs = read_rewards(reward_part, mapping, objectives, minimize, decimal)

    # A matrix's header is the row that names the most states.
    known = [str(label) for label in payoffs.states]
    if _is_workbook(source):
        sheets = {t: cells for t, cells in load_workbook(source, known).items() if t in parts}
    else:
        sheets = {a: _load_matrix(a, part, known, encoding) for a, part in parts.items()}
    notices = reward_part.notices
    matrices = {}
    for action, cells in sheets.items():
        if max(find_labels(cells.header, known), default=-1) >= 0:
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
    check_terminal_states(table, terminal_states)
    close_rows(table)
    if not len(table.state):
        raise ValueError(f"{name}: every state is terminal; check the matrices and the rewards")
    for row in np.flatnonzero(np.isnan(table.reward[:, 0]))[:1]:
        raise ValueError(f"{reward_part.name} has no row for {table.name_pair(row)}; add one")
    finish_labels(table)
    return table


def _is_table(value: Any) -> bool:
    is_frame = hasattr(value, "columns") or hasattr(value, "column_names")
    return is_frame or isinstance(value, os.PathLike) or (isinstance(value, str) and "." in value)


def _is_workbook(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in _WORKBOOKS


def _parts(source: Any, expected: list[str]) -> dict[Any, Any]:
    """What holds each action's matrix, and perhaps the rewards, by name."""
    if isinstance(source, Mapping):
        return dict(source)
    if _is_workbook(source):
        return dict(load_workbook(source, expected))
    if not isinstance(source, str | os.PathLike) or not Path(source).expanduser().is_dir():
        raise ValueError(
            "with the rewards option, the source must be a workbook or a folder of matrices, or a "
            "mapping from each action to its matrix"
        )
    parts: dict[str, Path] = {}
    for path in sorted(Path(source).expanduser().iterdir()):
        plain = Path(path.name.removesuffix(".gz"))
        is_table = plain.suffix.lower() in _SUFFIXES and not path.name.startswith((".", "~$"))
        if is_table and parts.setdefault(plain.stem, path) != path:
            raise ValueError(f"{path} and {parts[plain.stem]} name one action; remove one")
    return parts


def _take_rewards(name: str, parts: dict[Any, Any], rewards: Any) -> Any:
    """Remove the table of rewards from the parts, if it is among them, and return it."""
    called = [parts.pop(key) for key in list(parts) if canonical(str(key)) in _REWARDS]
    if rewards is None and not called:
        raise ValueError(
            f"cannot read {name} as matrices: there is no table 'rewards' beside "
            f"{listing(list(parts))}; add it, or name it with the rewards option"
        )
    if isinstance(rewards, str | os.PathLike):
        path = Path(rewards).resolve()
        for key, part in list(parts.items()):
            if key == rewards or (isinstance(part, Path) and part.resolve() == path):
                return parts.pop(key)
    return called[0] if rewards is None else rewards


def _load_matrix(action: Any, source: Any, known: list[str], encoding: str | None) -> Sheet:
    if hasattr(source, "iloc") and list(source.index) != list(range(len(source))):
        source = source.rename_axis(source.index.name or "from")  # The index holds the states.
    sheet = load_sheet(source, known, encoding, None)
    if sheet.name == "the table":
        name = sheet.name = sheet.header_place = f"the matrix of {quoted(action)}"
        sheet.place = lambda row: f"{name}, row {row}"
    return sheet


def _read_matrix(sheet: Sheet, known: list[str], decimal: str | None) -> _Matrix:
    """A state for each row and column. An empty cell is 0, and totals are left out."""
    sheet.drop_blank_rows(range(len(sheet.header)))
    is_state = np.array(find_labels(sheet.header, known)) >= 0
    columns = [
        i
        for i, name in enumerate(sheet.header)
        if is_state[i] or (canonical(name) not in _SUMS and (name or not sheet.blank(i).all()))
    ]
    others = {i: read_labels(sheet, i) for i in columns if not is_state[i]}
    matches = {i: np.sum(np.array(find_labels(others[i][0], known)) >= 0) for i in others}
    heading = max(others, key=matches.__getitem__, default=None)
    if heading is not None and (len(columns) != sheet.n_rows or matches[heading] > 2):
        labels, (index,) = others[heading]
        if index.min() < 0:
            raise sheet.error(index.argmin(), heading, sheet.empty_cell)
        columns.remove(heading)
        rows = [labels[i] for i in index]
    elif len(columns) == sheet.n_rows:
        rows = [sheet.header[i] for i in columns]
    else:
        raise ValueError(f"{sheet.header_place}: no column names the rows' states; add one")
    names = [sheet.header[i] for i in columns]
    for labels_seen, what in ((rows, "rows"), (names, "columns")):
        if len(set(labels_seen)) < len(labels_seen):
            twice = next(x for i, x in enumerate(labels_seen) if x in labels_seen[:i])
            raise ValueError(f"{sheet.name}: state {quoted(twice)} has two {what}; delete one")

    numbers = NumberReader(sheet, columns, decimal)
    probability = np.column_stack([numbers.values(i) for i in columns])
    for position, column in enumerate(columns):
        probability[sheet.holds(column, "", "-", "–"), position] = 0
        for row in np.flatnonzero(~np.isfinite(probability[:, position]))[:1]:
            raise sheet.error(row, column, numbers.fault(sheet.cell(row, column)))
    if np.allclose(probability.sum(axis=0), 1) and np.abs(probability.sum(axis=1) - 1).max() > 0.05:
        raise ValueError(
            f"{sheet.name}: its columns sum to 1 and its rows do not; transpose it, so that a row "
            "holds the chances of leaving its state"
        )
    return _Matrix(sheet, rows, names, probability)


def _outcomes(
    name: str,
    matrices: dict[Any, _Matrix],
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

    # A state that is never left and pays nothing, such as Dead, is where episodes end.
    leaves = np.bincount(state, state != next_state, len(states)) > 0
    ends = ~leaves & ~np.nan_to_num(reward).any(axis=(1, 2))
    assumed = ends & np.isnan(reward).all(axis=(1, 2))
    for matrix in matrices.values():
        for i in set(np.flatnonzero(assumed)) - set(find_labels(matrix.columns, states)):
            raise ValueError(
                f"{name}: state {quoted(states[i])} is in some matrices, but has no rewards and is "
                f"not in {matrix.sheet.name}; check its spelling"
            )
    terminal = {plain_label(label) for label in terminal_states}
    if unnamed := [
        states[i] for i in np.flatnonzero(assumed) if plain_label(states[i]) not in terminal
    ]:
        notices.append(
            f"{name}: episodes end in {listing(unnamed)}, which has no rewards and no way out"
        )
    terminal |= {plain_label(states[i]) for i in np.flatnonzero(ends)}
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
        place=lambda entry: sheets[action_of[entry]].place(int(row[entry])),
        notices=notices,
        probability=probability,
        initial=None if initial is None else initial[state],
        scheme=StateScheme(terminal=tuple(sorted(terminal))),
    )
