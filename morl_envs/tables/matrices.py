"""A model given as one transition matrix for each action, with a table of rewards."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.text import canonical, listing, quoted
from morl_envs.tables.columns import expected_names, header_score
from morl_envs.tables.finishing import finish_labels
from morl_envs.tables.logs import check_terminal_states, close_rows
from morl_envs.tables.matrix import Matrix, load_matrix, read_matrix
from morl_envs.tables.rewards import RewardTable, read_rewards
from morl_envs.tables.scheme import StateScheme, find_labels, plain_label
from morl_envs.tables.sheet import Sheet
from morl_envs.tables.sources import load_sheet, load_workbook, workbook_titles
from morl_envs.tables.table import Table

_REWARDS = ("rewards", "reward", "payoffs")
_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def holds_matrices(source: Any, mapping: Mapping[str, str | None], sheet: str | None) -> bool:
    """Whether `source` is a folder, a mapping of tables, or a workbook with a sheet of rewards."""
    if isinstance(source, Mapping):
        return bool(source) and all(map(_is_table, source.values()))
    if isinstance(source, str | os.PathLike) and Path(source).expanduser().is_dir():
        return True
    if sheet is not None or not any(canonical(t) in _REWARDS for t in workbook_titles(source)):
        return False
    sheets = load_workbook(source, expected_names(mapping)).values()
    names = [mapping.get("next_state") or "next_state"]
    return not any(header_score(cells.header, names) for cells in sheets)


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
    if visible := workbook_titles(source):
        sheets = {t: cells for t, cells in load_workbook(source, known).items() if t in parts}
    else:
        sheets = {a: load_matrix(a, part, known, encoding) for a, part in parts.items()}
    notices = reward_part.notices
    matrices = {}
    for action, cells in sheets.items():
        if not visible.get(action, True):
            notices.append(f"left out {cells.name}, which is hidden")
        elif header_score(cells.header, known) or isinstance(source, Mapping):
            matrices[action] = read_matrix(cells, known, decimal)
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


def _parts(source: Any, expected: list[str]) -> dict[Any, Any]:
    """What holds each action's matrix, and perhaps the rewards, by name."""
    if isinstance(source, Mapping):
        return dict(source)
    if workbook_titles(source):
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
        place=lambda entry: sheets[action_of[entry]].place(int(row[entry])),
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
