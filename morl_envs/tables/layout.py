"""What each column of a model, a log or a panel is for."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from morl_envs._support import checks
from morl_envs._support.arrays import Floats
from morl_envs._support.text import canonical, listing, quoted
from morl_envs.tables.columns import (
    assign_roles,
    find_column,
    looks_like,
    missing_column,
    require_column,
    role_of,
)
from morl_envs.tables.numbers import holds_flags, holds_numbers
from morl_envs.tables.sheet import Sheet

_SAY_WHICH = "add it, or say which it is with the columns option"
_FLAGS = ("terminal", "truncated")
_FRAME_INDEX = re.compile(r"(unnamed\d+)?")


class Layout(NamedTuple):
    """Positions of columns."""

    roles: dict[str, int]
    state: list[int]
    next_state: list[int]
    """Empty for a panel."""
    objectives: list[int]
    minimize: tuple[str, ...]

    @property
    def used(self) -> list[int]:
        return [*self.roles.values(), *self.state, *self.next_state, *self.objectives]

    def numeric_columns(self, *, banded: bool) -> list[int]:
        """Those that may show the decimal mark. The steps come last, since they may be dates."""
        first = [self.roles[r] for r in ("probability", "initial", "count") if r in self.roles]
        steps = [self.roles["step"]] if "step" in self.roles else []
        return [*first, *self.objectives, *(self.state if banded else ()), *steps]


def find_layout(
    sheet: Sheet,
    mapping: Mapping[str, str | None],
    state_names: Sequence[str],
    objectives: Sequence[str] | None,
    minimize: Sequence[int | str],
) -> Layout:
    """The layout of a table of transitions. `state_names` replace its `state` column, if any."""
    state = [_column(sheet, "state", name) for name in state_names]
    roles = find_roles(sheet, mapping, objectives, minimize, taken=state)
    if not state and "state" not in roles:
        cure = f"{_SAY_WHICH}, or name the columns that make it with the state option"
        raise missing_column("state", sheet.header, sheet.header_place, cure)
    if "action" not in roles:
        raise missing_column("action", sheet.header, sheet.header_place, _SAY_WHICH)
    state = state or [roles["state"]]
    next_state = _next_state_columns(sheet, roles, state)
    if not next_state:
        _find_units_and_periods(sheet, roles, state, mapping)
    roles |= {"state": state[0]} | ({"next_state": next_state[0]} if next_state else {})

    # Only a log's rows are counted or cut off. Elsewhere such names may be objectives'.
    unwanted = {role for role, name in mapping.items() if name is None}
    if "count" not in mapping and ("probability" in roles or not next_state):
        roles.pop("count", None)
    if "probability" in roles:
        roles.pop("truncated", None)
    used = {*roles.values(), *state, *next_state}
    for i, name in enumerate(sheet.header):
        if role_of(name) in unwanted or _is_spare_flag(sheet, i, is_log="probability" not in roles):
            used.add(i)
    if "count" in roles and "count" not in mapping and not objectives:
        rest = set(range(len(sheet.header))) - used
        if not any(_may_be_objective(sheet, i) for i in rest):
            used.remove(roles.pop("count"))
    return Layout(roles, state, next_state, *find_objectives(sheet, used, objectives, minimize))


def find_roles(
    sheet: Sheet,
    mapping: Mapping[str, str | None],
    objectives: Sequence[str] | None,
    minimize: Sequence[int | str],
    taken: Sequence[int] = (),
) -> dict[str, int]:
    """The columns that have a role. One that is named as an objective has none."""
    named = [_column(sheet, "objectives", name) for name in objectives or ()]
    named += [_column(sheet, "minimize", name) for name in minimize if isinstance(name, str)]
    mapped = {canonical(name) for name in mapping.values() if name}
    # A column called "timeouts" or "terminations" may as well count them.
    tallies = [
        i
        for i, name in enumerate(sheet.header)
        if role_of(name) in _FLAGS and canonical(name).endswith(("timeout", "s"))
        if canonical(name) not in mapped and not holds_flags(sheet.columns[i])
    ]
    if taken:
        mapping = {**mapping, "state": None}
    return assign_roles(sheet.header, mapping, [*named, *taken, *tallies], sheet.header_place)


def find_objectives(
    sheet: Sheet, used: set[int], objectives: Sequence[str] | None, minimize: Sequence[int | str]
) -> tuple[list[int], tuple[str, ...]]:
    """The objectives' columns and the names of those to minimise.

    Unless they are named, the objectives are the columns that hold numbers and are not `used`.
    """
    costs = {name: _column(sheet, "minimize", name) for name in minimize if isinstance(name, str)}
    if objectives is None:
        chosen = _numeric_columns(sheet, used - set(costs.values()), list(costs.values()))
    else:
        chosen = [_column(sheet, "objectives", name) for name in objectives]
        if len(set(chosen)) < max(len(objectives), 1):
            raise ValueError(f"objectives must name distinct columns, not {list(objectives)}")
    names = [sheet.header[i] for i in chosen]
    given = [sheet.header[costs[name]] if isinstance(name, str) else name for name in minimize]
    indices = sorted({checks.objective_index("minimize", name, names) for name in given})
    return chosen, tuple(names[i] for i in indices)


def note_unlikely_objectives(sheet: Sheet, layout: Layout, reward: Floats) -> None:
    """Name the columns that were taken for objectives and look like ids, times or flags."""
    found = []
    for column, values in zip(layout.objectives, reward.T, strict=True):
        name, rises = sheet.header[column], np.diff(values[:1000]) > 0
        kind = looks_like(name)
        if "probability" in layout.roles:
            kind = None if kind == "a count" else kind
        elif len(rises) >= (3 if canonical(name) == "time" else 20) and rises.mean() > 0.75:
            kind = kind or "a time or a row number"
        if kind and name not in layout.minimize:
            found.append(f"{quoted(name)} looks like {kind}")
    if found:
        sheet.notices.append(
            f"{sheet.name}: every other column of numbers is taken for an objective and maximised, "
            f"but {', '.join(found)}; name the objectives with the objectives option, or give such "
            "a column its role (episode, step, terminal or count) with the columns option"
        )


def note_unused_flags(sheet: Sheet, layout: Layout) -> None:
    """Where no episode ends, name the unused columns that look as if they end them."""
    flags = [
        name
        for i, name in enumerate(sheet.header)
        if i not in layout.used and looks_like(name) == "a flag" and holds_flags(sheet.columns[i])
    ]
    if flags:
        sheet.notices.append(
            f"{sheet.name}: no episode ends, and column {listing(flags)} is not used; if it marks "
            "endings, name it as terminal with the columns option"
        )


def _column(sheet: Sheet, option: str, name: str) -> int:
    return require_column(name, sheet.header, sheet.header_place, f"check the {option} option")


def _next_state_columns(sheet: Sheet, roles: Mapping[str, int], state: list[int]) -> list[int]:
    """The `next_state` column, or one such as `next_plan` for each column of the state."""
    if "next_state" in roles and len(state) == 1:
        return [roles["next_state"]]
    names = [f"next_{sheet.header[i]}" for i in state]
    if "next_state" in roles or all(
        find_column(name, sheet.header, sheet.header_place) is not None for name in names
    ):
        cure = "a state of several columns needs a next one for each, or none for a panel"
        return [require_column(name, sheet.header, sheet.header_place, cure) for name in names]
    return []


def _find_units_and_periods(
    sheet: Sheet, roles: dict[str, int], state: list[int], mapping: Mapping[str, str | None]
) -> None:
    """Give a panel its episode and step: where unnamed, the only id and the only time."""
    used = {*roles.values(), *state}
    for role, kind in (("episode", "an id"), ("step", "a time")):
        found = [
            i for i, name in enumerate(sheet.header) if i not in used and looks_like(name) == kind
        ]
        if role not in roles and role not in mapping and len(found) == 1:
            roles[role] = found[0]
    if "probability" in roles:
        cure = f"{_SAY_WHICH}; only a panel, which has no probabilities, does without"
        raise missing_column("next_state", sheet.header, sheet.header_place, cure)
    if not {"episode", "step"} <= roles.keys():
        cure = f"{_SAY_WHICH}; for a panel, name its units as episode and its periods as step there"
        raise missing_column("next_state", sheet.header, sheet.header_place, cure)


def _numeric_columns(sheet: Sheet, used: set[int], costs: list[int]) -> list[int]:
    chosen, ignored = [], []
    for i, name in enumerate(sheet.header):
        if i in used:
            continue
        if i in costs or _may_be_objective(sheet, i):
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


def _is_spare_flag(sheet: Sheet, column: int, *, is_log: bool) -> bool:
    """Such as `done` beside `terminated`. A model's "timeouts" can only be an objective."""
    name = sheet.header[column]
    is_named_so = role_of(name) in _FLAGS if is_log else canonical(name) == "truncated"
    return is_named_so and holds_flags(sheet.columns[column])


def _may_be_objective(sheet: Sheet, column: int) -> bool:
    is_index = _FRAME_INDEX.fullmatch(canonical(sheet.header[column]))
    return not is_index and holds_numbers(sheet.columns[column])
