"""The one reader of tables, for models and logs alike."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from morl_envs._support import checks
from morl_envs._support.arrays import Ints
from morl_envs._support.errors import TooLargeError
from morl_envs._support.text import canonical, listing, quoted
from morl_envs.tables.columns import ROLES, assign_roles, checked_mapping, require_column, role_of
from morl_envs.tables.labels import lookalikes, read_labels
from morl_envs.tables.numbers import NumberReader, holds_numbers
from morl_envs.tables.sheet import Sheet
from morl_envs.tables.sources import load_sheet
from morl_envs.tables.table import Table

MAX_PAIRS = 50_000_000

# A saved data frame's index, and Gymnasium's flag, hold numbers but are no objectives.
_NO_OBJECTIVE = re.compile(r"(unnamed\d+|truncated)?")


def read_table(
    source: Any,
    *,
    objectives: Iterable[str] | None = None,
    minimize: Iterable[int | str] = (),
    columns: Mapping[str, str | None] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Table:
    """Read and check every cell. The arguments are those of `read_model`."""
    mapping = checked_mapping(columns)
    loaded = load_sheet(source, [*ROLES, *filter(None, mapping.values())], encoding, sheet)
    header, minimize = loaded.header, _listed(minimize)

    chosen = [] if objectives is None else _named_objectives(loaded, _listed(objectives))
    roles = assign_roles(header, mapping, chosen, loaded.header_place)
    loaded.drop_blank_rows(range(len(header)))
    costs = {x: _column(loaded, "minimize", x) for x in minimize if isinstance(x, str)}
    chosen = chosen or _other_numeric_columns(loaded, roles, mapping, list(costs.values()))
    names = tuple(header[i] for i in chosen)
    minimize = [header[costs[x]] if isinstance(x, str) else x for x in minimize]
    minimized = {checks.objective_index("minimize", x, names) for x in minimize}
    loaded.drop_blank_rows([*roles.values(), *chosen])

    numeric = {r: i for r, i in roles.items() if r in ("probability", "initial", "step")}
    reader = NumberReader(loaded, [*numeric.values(), *chosen], decimal)
    terminal = np.zeros(loaded.n_rows, np.bool_)
    if "terminal" in roles:
        terminal = reader.flags(roles["terminal"])
    states, (state, next_state) = read_labels(loaded, roles["state"], roles["next_state"])
    actions, (action,) = read_labels(loaded, roles["action"])
    episode = read_labels(loaded, roles["episode"])[1][0] if "episode" in roles else None
    # Nothing follows the end of an episode, so any state will do.
    next_state = np.where(terminal & (next_state < 0), state, next_state)
    _check_filled(loaded, roles, state=state, action=action, next_state=next_state, episode=episode)
    _check_labels(loaded, states, actions)
    values = {role: reader.numbers(i, optional=role == "initial") for role, i in numeric.items()}
    reward = np.empty((loaded.n_rows, len(chosen)))
    cure = ", or leave the column out with the objectives option"
    for position, i in enumerate(chosen):
        reward[:, position] = reader.numbers(i, cure=cure)
    loaded.columns.clear()
    pa.default_memory_pool().release_unused()

    return Table(
        name=loaded.name,
        states=states,
        actions=actions,
        objectives=names,
        minimize=tuple(names[i] for i in sorted(minimized)),
        state=state,
        action=action,
        next_state=next_state,
        reward=reward,
        terminal=terminal,
        probability=values.get("probability"),
        initial=values.get("initial"),
        episode=episode,
        step=values.get("step"),
        headers={role: header[i] for role, i in roles.items()},
        place=loaded.place,
        notices=loaded.notices,
    )


def _listed(names: Any) -> list[Any]:
    return [names] if isinstance(names, str | int) else list(names)


def _column(sheet: Sheet, option: str, name: str) -> int:
    return require_column(name, sheet.header, sheet.header_place, option)


def _named_objectives(sheet: Sheet, names: list[str]) -> list[int]:
    chosen = [_column(sheet, "objectives", str(name)) for name in names]
    if len(set(chosen)) < max(len(names), 1):
        raise ValueError(f"objectives must name distinct columns, not {names}")
    return chosen


def _other_numeric_columns(
    sheet: Sheet, roles: Mapping[str, int], mapping: Mapping[str, str | None], costs: list[int]
) -> list[int]:
    """The objectives where none were named: the columns that have no role and hold numbers."""
    unused_roles = [role for role, name in mapping.items() if name is None]
    chosen, ignored = [], []
    for i, name in enumerate(sheet.header):
        if i in roles.values() or role_of(name) in unused_roles:
            continue
        eligible = not _NO_OBJECTIVE.fullmatch(canonical(name))
        if i in costs or (eligible and holds_numbers(sheet.columns[i])):
            chosen.append(_column(sheet, "objectives", name))
        elif name or not sheet.blank(i).all():
            ignored.append(name or i + 1)
    if not chosen:
        raise ValueError(
            f"{sheet.header_place}: no column among {listing(sheet.header)} holds an objective; "
            "add a column of numbers for each"
        )
    if ignored:
        sheet.notices.append(
            f"{sheet.name}: left out column {listing(ignored)}; the objectives are "
            f"{listing([sheet.header[i] for i in chosen])}"
        )
    return chosen


def _check_filled(sheet: Sheet, roles: Mapping[str, int], **labels: Ints | None) -> None:
    cause = "the cell is empty; fill it in, or delete the row"
    if not sheet.is_file:
        cause += " (pandas reads the label NA as missing unless keep_default_na=False)"
    for role, indices in labels.items():
        if indices is not None and indices.min() < 0:
            raise sheet.error(indices.argmin(), roles[role], cause)


def _check_labels(sheet: Sheet, states: tuple[Any, ...], actions: tuple[Any, ...]) -> None:
    if len(states) * len(actions) > MAX_PAIRS:
        raise TooLargeError(
            f"{sheet.name} has {len(states):,} states and {len(actions):,} actions, and the limit "
            f"is {MAX_PAIRS:,} pairs; group measurements into bands"
        )
    for kind, labels in (("states", states), ("actions", actions)):
        if twins := lookalikes(labels):
            sheet.notices.append(
                f"{sheet.name}: {quoted(twins[0])} and {quoted(twins[1])} count as different "
                f"{kind}; if they are one, spell them alike"
            )
