"""What each column is for, whatever the letter case, spacing and units of its header."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from morl_envs._support import checks
from morl_envs._support.errors import Message, Option
from morl_envs._support.text import canonical, listing, quoted
from morl_envs.tables.cells import Sheet, holds_flags, holds_numbers, number_values
from morl_envs.tables.table import option_error

REQUIRED = ("state", "action", "next_state")
ROLES = (
    *REQUIRED, "probability", "terminal", "truncated", "initial", "episode", "step", "count",
    "propensity",
)  # fmt: skip
LOG_ROLES = ("truncated", "count", "propensity")
"""In a model, columns of these names may be objectives."""
DONE = ("done", "dones")
HEADER_SEARCH_ROWS = 100

Columns = Mapping[str, str | None]
"""The user's header for each role. None leaves the column of that name unused."""

_FLAGS = ("terminal", "truncated")
# The names of Gymnasium, Minari, d3rlpy, Stable-Baselines3 and R, tried where ours is absent.
_SYNONYMS = {
    "state": ("observation", "observations", "obs"),
    "action": ("actions",),
    "next_state": ("nextobservation", "nextobservations", "nextobs"),
    "probability": ("prob",),
    "terminal": ("terminated", "terminals", "termination", "terminations", "isterminal", *DONE),
    "truncated": ("truncation", "truncations", "timeout", "timeouts", "timelimittruncated"),
    "initial": ("episodestart", "episodestarts"),
    "episode": ("episodeid",),
    "count": ("counts", "freq", "n"),
}
# Weaker signs, for a panel's units and periods, and for columns that are hardly objectives.
_LOOKS = {
    "an id": r"(.+ )?(id|uuid|key|index|idx)|id .+|(customer|patient|user|account|subject|unit"
    r"|person|member|client)( ?(id|no|nr|number))?",
    "a time": r"(.+ )?(date|timestamp)|date .+|(calendar |year ?)?(year|quarter|month|week|day)"
    r"|period|cycle|wave|visit|datetime|time ?step|t",
    "an ending": r"((is|has) )?(churn(ed)?|dead|death|died|ended|finished|cancell?ed)( flag)?",
    "a flag": r"(is|has) .+|.+ flag|flag|censored",
    "a count": r"weight|frequency",
    "a gain": r"(.+ )?(rewards?|revenue|profit|income|sales|output|gain|payoff|utility|qalys?)",
}
_ROLE_FOR = {"an id": "episode", "a time": "step", "an ending": "terminal", "a count": "count"}
# A log's column is a time or a row number if it rises in this share of at least so many rows.
_RISING_SHARE, _RISING_ROWS = 0.75, 20
_FRAME_INDEX = re.compile(r"(unnamed\d+)?")
_UNIT = re.compile(r"[(\[](.*)[)\]]$")


class Request(NamedTuple):
    """What the user said about a table's columns."""

    columns: Columns
    objectives: Sequence[str] | None = None
    minimize: Sequence[int | str] = ()
    state: Sequence[str] = ()
    before: Sequence[str] = ()
    after: Sequence[str] = ()
    is_model: bool = False
    is_one_step: bool = False
    """Whether the horizon is 1, so that a row needs nothing to follow it."""

    @property
    def expected(self) -> list[str]:
        """The names by which the header is known."""
        synonyms = [name for role in REQUIRED for name in _SYNONYMS[role]]
        given = [*self.columns.values(), *self.state, *self.before, *(self.objectives or ())]
        return [*ROLES, *synonyms, *filter(None, given)]


class Layout(NamedTuple):
    """Positions of columns."""

    kind: str
    """As in `Table`."""
    roles: dict[str, int]
    state: list[int]
    next_state: list[int]
    objectives: list[int]
    minimize: tuple[str, ...]
    others: dict[int, str]
    """Each other column of a log, with "before", "after" or "none"."""

    @property
    def used(self) -> list[int]:
        return [*self.roles.values(), *self.state, *self.next_state, *self.objectives]


# Headers


def role_of(name: str) -> str | None:
    """The role that a column of this name would have, if it is not an objective."""
    key = canonical(name)
    return next((r for r in ROLES if key in (canonical(r), *_SYNONYMS.get(r, ()))), None)


def looks_like(name: str) -> str | None:
    """What the name suggests that a column holds, such as "an id"."""
    spaced = re.sub("([a-z])([A-Z])", r"\1 \2", _UNIT.sub("", name))
    words = " ".join(re.findall(r"[a-z0-9]+", spaced.lower()))
    return next((kind for kind, pattern in _LOOKS.items() if re.fullmatch(pattern, words)), None)


def unit_of(name: str) -> str | None:
    """What a header such as "Cost (EUR)" has in brackets."""
    found = _UNIT.search(name)
    return found[1].strip().casefold() if found else None


def header_score(cells: Iterable[str], expected: Iterable[str]) -> int:
    """How many of the expected names a row holds. The header is the row that holds most."""
    return len(_keys(tuple(expected)).intersection(map(canonical, cells)))


@lru_cache(maxsize=16)
def _keys(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(canonical, names))


def find_column(name: str, header: Sequence[str], place: str) -> int | None:
    """The position of the column called `name`; an exact match wins over a loose one."""
    found = [i for i, cell in enumerate(header) if cell == name]
    found = found or [i for i, cell in enumerate(header) if canonical(cell) == canonical(name)]
    if len(found) > 1:
        raise ValueError(
            f"{place}: columns {found[0] + 1} and {found[1] + 1} are both called {quoted(name)}; "
            "rename or delete one"
        )
    if found and unit_of(name) and unit_of(header[found[0]]) not in (None, unit_of(name)):
        raise other_unit(place, header[found[0]], name)
    return found[0] if found else None


def other_unit(place: str, header: str, wanted: str) -> ValueError:
    return ValueError(
        f"{place}: column {quoted(header)} may not be in the unit of {quoted(wanted)}; convert its "
        "numbers if need be, and give it that header"
    )


def require_column(sheet: Sheet, name: str, *cure: object) -> int:
    """Like `find_column`, for a column that must be there."""
    index = find_column(name, sheet.header, sheet.header_place)
    if index is None:
        raise missing_column(sheet, name, *cure)
    return index


def missing_column(sheet: Sheet, name: str, *cure: object) -> ValueError:
    cause = f"there is no column {quoted(name)} among {listing(sheet.header)}"
    return ValueError(Message(f"{sheet.header_place}: {cause}; ", *cure))


def checked_mapping(columns: Columns | None) -> dict[str, str | None]:
    """The user's {role: header}, checked."""
    if columns is None:
        return {}
    if not isinstance(columns, Mapping):
        raise TypeError(f"columns must be a mapping such as {{'state': 'from'}}, not {columns!r}")
    by_key = {canonical(role): role for role in ROLES}
    mapping = {}
    for key, header in columns.items():
        if canonical(str(key)) not in by_key:
            cure: tuple[object, ...] = (f"choose from {', '.join(ROLES)}",)
            if canonical(str(header)) in by_key:
                cure = ("the role comes first, as in ", columns_option({str(header): key}))
            raise option_error("columns", f"{key!r} is no role; ", *cure)
        mapping[by_key[canonical(str(key))]] = None if header is None else str(header)
    return mapping


def columns_option(columns: Columns) -> Option:
    """The option with these headers, ready to paste."""
    pairs = ",".join(f"{role}={header or ''}" for role, header in columns.items())
    is_plain = re.fullmatch(r"[\w=,.-]+", pairs)
    return Option("columns", dict(columns), f"--columns {pairs if is_plain else repr(pairs)}")


def assign_roles(sheet: Sheet, columns: Columns, taken: Iterable[int] = ()) -> dict[str, int]:
    """The position of each role that the table has. The `taken` columns have another use."""
    roles: dict[str, int] = {}
    taken = set(taken)
    for role, name in columns.items():
        if name is not None:
            index = _named_column(sheet, "columns", name)
            # Deaths may well end episodes and also be counted.
            if index in roles.values() or (index in taken and role != "terminal"):
                raise _two_roles(sheet, index)
            roles[role] = index
    free = ["" if i in (*roles.values(), *taken) else name for i, name in enumerate(sheet.header)]
    for role in ROLES:
        if role not in columns:
            names = (role, *_SYNONYMS.get(role, ()))
            found = (find_column(name, free, sheet.header_place) for name in names)
            if (position := next((i for i in found if i is not None), None)) is not None:
                roles[role] = position
    return roles


def _named_column(sheet: Sheet, option: str, name: str) -> int:
    return require_column(sheet, name, "check its spelling in ", Option(option))


def _two_roles(sheet: Sheet, column: int) -> ValueError:
    name = quoted(sheet.header[column])
    return ValueError(f"{sheet.header_place}: column {name} is given two roles; choose one")


# The layout of a table


def find_layout(sheet: Sheet, request: Request) -> Layout:
    """The layout of a model, a log, a panel or a table with one decision a row."""
    state = [_named_column(sheet, "state", name) for name in request.state]
    others = {_named_column(sheet, "before", name): "before" for name in request.before}
    for name in request.after:
        if others.setdefault(column := _named_column(sheet, "after", name), "after") != "after":
            raise _two_roles(sheet, column)
    if twice := [column for column in state if others.pop(column, None) == "after"]:
        raise _two_roles(sheet, twice[0])
    # The step is known before the action, so its column may have both uses.
    step = canonical(request.columns.get("step") or "step")
    taken = [*state, *(i for i in others if canonical(sheet.header[i]) != step)]
    roles = find_roles(sheet, request, taken)
    if not state and "state" in roles:
        state = [roles["state"]]
    _require_roles(sheet, request, roles, state)
    next_state = _next_state_columns(sheet, roles, state)
    kind = "transitions" if next_state else _kind_without_next(sheet, request, roles, state)
    for role, columns in (("state", state), ("next_state", next_state)):
        if columns:
            roles[role] = columns[0]
    if kind == "panel" and "count" not in request.columns:
        roles.pop("count", None)

    unwanted = {role for role, name in request.columns.items() if name is None}
    spare = {
        i
        for i, name in enumerate(sheet.header)
        if role_of(name) in unwanted or _is_spare_flag(sheet, i, request)
    }
    spare |= {i for column in others if (i := next_column(sheet, column)) is not None}
    used = {*roles.values(), *state, *next_state, *others, *spare}
    if "count" in roles and "count" not in request.columns and not request.objectives:
        rest = set(range(len(sheet.header))) - used
        if not any(_may_be_objective(sheet, i) for i in rest):
            used.remove(roles.pop("count"))
    if kind == "decisions" and "count" in roles and "count" not in request.columns:
        raise _doubtful_count(sheet, request, roles["count"])
    objectives, minimize = find_objectives(sheet, used, request)
    if others.get(roles.get("episode", -1)):
        raise _two_roles(sheet, roles["episode"])
    if twice := [column for column in objectives if others.pop(column, None) == "before"]:
        raise _two_roles(sheet, twice[0])
    if not request.is_model:
        for i, name in enumerate(sheet.header):
            if i not in used and i not in objectives and not _is_frame_index(name):
                others[i] = "none"
    if kind == "decisions" and "episode" not in (*roles, *request.columns):
        # One patient's rows may be alike. The id stays among the others, since a clinic's may
        # predict the action.
        unnamed = [i for i, role in others.items() if role != "before"]
        ids = [i for i in unnamed if looks_like(sheet.header[i]) == "an id"]
        if len(ids) == 1 and not sheet.blank(ids[0]).any():
            roles["episode"] = ids[0]
    layout = Layout(kind, roles, state, next_state, objectives, minimize, others)
    if request.objectives is None and kind != "transitions":
        _require_named_objectives(sheet, layout)
    return layout


def find_roles(sheet: Sheet, request: Request, taken: Sequence[int] = ()) -> dict[str, int]:
    """The columns that have a role. One that is named as an objective has none."""
    named = [_named_column(sheet, "objectives", name) for name in request.objectives or ()]
    named += [_named_column(sheet, "minimize", x) for x in request.minimize if isinstance(x, str)]
    mapped = {canonical(name) for name in request.columns.values() if name}
    # A column called "timeouts" or "terminations" may as well count them.
    tallies = [
        i
        for i, name in enumerate(sheet.header)
        if role_of(name) in _FLAGS and canonical(name).endswith(("timeout", "s"))
        if canonical(name) not in mapped and not holds_flags(sheet, i)
    ]
    columns = {**request.columns, "state": None} if request.state else request.columns
    roles = assign_roles(sheet, columns, [*named, *taken, *tallies])
    if request.is_model:
        return {role: i for role, i in roles.items() if role not in LOG_ROLES}
    return roles


def next_column(sheet: Sheet, column: int) -> int | None:
    """The position of a column such as `next_plan`, given that of `plan`."""
    return find_column(f"next_{sheet.header[column]}", sheet.header, sheet.header_place)


def _require_roles(sheet: Sheet, request: Request, roles: dict[str, int], state: list[int]) -> None:
    def cure(role: str) -> Message:
        option = columns_option({**request.columns, role: "HEADER"})
        return Message("add it, or say which it is with ", option)

    if not state and request.is_model:
        raise missing_column(sheet, "state", cure("state"))
    if not state and not (request.before or request.is_one_step):
        raise missing_column(
            sheet, "state", "name the columns that make it with ", Option("state", ...),
            ", or those that were known before the action with ", Option("before", ...),
        )  # fmt: skip
    if "action" not in roles:
        raise missing_column(sheet, "action", cure("action"))
    if request.is_model and "probability" not in roles:
        other_cure = ", or use fit if the table is a log"
        raise missing_column(sheet, "probability", cure("probability"), other_cure)
    if request.is_model and not _next_state_columns(sheet, roles, state):
        raise missing_column(sheet, "next_state", cure("next_state"))
    if not request.is_model and "probability" in roles:
        name = sheet.header[roles["probability"]]
        raise ValueError(
            Message(
                f"{sheet.name} has the column {quoted(name)}, so it looks like a model; use "
                "read_model or solve. If it is the chance of the logged action, give ",
                columns_option({**request.columns, "propensity": name}), "; to leave it out, ",
                columns_option({**request.columns, "probability": None}),
            )
        )  # fmt: skip


def _next_state_columns(sheet: Sheet, roles: Mapping[str, int], state: list[int]) -> list[int]:
    """The `next_state` column, or one such as `next_plan` for each column of the state."""
    if "next_state" in roles and len(state) == 1:
        return [roles["next_state"]]
    if "next_state" in roles and not state:
        raise missing_column(sheet, "state", "a table that has next states needs it")
    if "next_state" in roles or all(next_column(sheet, i) is not None for i in state):
        cure = "a state of several columns needs a next one for each, or none for a panel"
        return [require_column(sheet, f"next_{sheet.header[i]}", cure) for i in state]
    return []


def _kind_without_next(
    sheet: Sheet, request: Request, roles: dict[str, int], state: list[int]
) -> str:
    """A panel needs its units and periods. Unnamed, they are the only id and the only time."""
    if request.is_one_step:
        return "panel" if {"episode", "step"} <= roles.keys() else "decisions"
    named = set(map(canonical, [*request.after, *(request.objectives or ())]))
    before = set(map(canonical, request.before))
    free = {
        i: looks_like(name)
        for i, name in enumerate(sheet.header)
        if i not in (*roles.values(), *state) and canonical(name) not in named
    }
    to_paste = dict(request.columns)
    for role, kind in (("episode", "an id"), ("step", "a time")):
        found = [i for i in free if free[i] == kind]
        if len(found) > 1:
            found = [i for i in found if canonical(sheet.header[i]) not in before]
        if role not in roles and role not in request.columns and len(found) == 1:
            roles[role] = found[0]
        elif role not in roles:
            to_paste[role] = sheet.header[found[0]] if found else "HEADER"
    if not {"episode", "step"} <= roles.keys():
        raise missing_column(
            sheet, "next_state", "for a panel, name its units and periods, as in ",
            columns_option(to_paste), "; for one decision a row, give ", Option("horizon", 1),
            "; for a log, name that column with ", columns_option({"next_state": "HEADER"}),
        )  # fmt: skip
    return "panel"


def _doubtful_count(sheet: Sheet, request: Request, column: int) -> ValueError:
    name = sheet.header[column]
    return ValueError(
        Message(
            f"{sheet.name}: column {quoted(name)} may say how many times each row happened; if so "
            "give ", columns_option({**request.columns, "count": name}), ", and if not ",
            columns_option({**request.columns, "count": None}),
        )
    )  # fmt: skip


def _is_spare_flag(sheet: Sheet, column: int, request: Request) -> bool:
    """Such as `done` beside `terminated`. A model's "timeouts" can only be an objective."""
    name = sheet.header[column]
    is_named_so = canonical(name) == "truncated" if request.is_model else role_of(name) in _FLAGS
    return is_named_so and holds_flags(sheet, column)


# Objectives


def find_objectives(
    sheet: Sheet, used: set[int], request: Request
) -> tuple[list[int], tuple[str, ...]]:
    """The objectives' columns and the names of those to minimise.

    Unless they are named, the objectives are the columns that hold numbers and are not `used`.
    """
    costs = {x: _named_column(sheet, "minimize", x) for x in request.minimize if isinstance(x, str)}
    if request.objectives is None:
        chosen = _numeric_columns(sheet, used - set(costs.values()), list(costs.values()))
    else:
        chosen = [_named_column(sheet, "objectives", name) for name in request.objectives]
        if len(set(chosen)) < max(len(chosen), 1):
            raise option_error("objectives", f"name distinct columns, not {request.objectives}")
    names = [sheet.header[i] for i in chosen]
    given = [sheet.header[costs[x]] if isinstance(x, str) else x for x in request.minimize]
    indices = sorted({checks.objective_index("minimize", name, names) for name in given})
    if request.objectives is None:
        maximized = [column for i, column in enumerate(chosen) if i not in indices]
        _refuse_leftovers(sheet, request, maximized, names)
    return chosen, tuple(names[i] for i in indices)


def _numeric_columns(sheet: Sheet, used: set[int], costs: list[int]) -> list[int]:
    chosen, ignored = [], []
    for i, name in enumerate(sheet.header):
        if i in used:
            continue
        if i in costs or _may_be_objective(sheet, i):
            chosen.append(_named_column(sheet, "objectives", name))  # It refuses a repeated name.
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


def _may_be_objective(sheet: Sheet, column: int) -> bool:
    return not _is_frame_index(sheet.header[column]) and holds_numbers(sheet, column)


def _is_frame_index(name: str) -> bool:
    """pandas saves its row numbers under no header, and reads them back as "Unnamed: 0"."""
    return _FRAME_INDEX.fullmatch(canonical(name)) is not None


def _refuse_leftovers(
    sheet: Sheet, request: Request, maximized: list[int], objectives: list[str]
) -> None:
    """An id, a time or a flag that was given no role must not be maximised unasked."""
    found = {}
    for column in maximized:
        name, kind = sheet.header[column], looks_like(sheet.header[column])
        if kind == "a gain" or (kind == "a count" and request.is_model):
            continue
        if kind is None and not request.is_model and _rises(sheet, column):
            kind = "a time or a row number"
        if kind:
            found[name] = kind
    if not found:
        return
    looks = " and ".join(f"{quoted(name)} looks like {kind}" for name, kind in found.items())
    rest = [name for name in objectives if name not in found]
    cure: list[object] = ["name the objectives, as in ", Option("objectives", rest or objectives)]
    roles = {_ROLE_FOR[kind]: name for name, kind in found.items() if kind in _ROLE_FOR}
    if request.is_model:
        roles = {role: name for role, name in roles.items() if role == "terminal"}
    if roles:
        cure = ["give ", columns_option({**request.columns, **roles}), ", or ", *cure]
    cause = f"every other column of numbers would be maximised, but {looks}"
    raise ValueError(Message(f"{sheet.name}: {cause}; ", *cure))


def _rises(sheet: Sheet, column: int) -> bool:
    top = replace(sheet, table=sheet.table.slice(0, 1000))
    rises = np.diff(number_values(top, column)) > 0
    least_rows = 3 if canonical(sheet.header[column]) == "time" else _RISING_ROWS
    return len(rises) >= least_rows and bool(rises.mean() > _RISING_SHARE)


def _require_named_objectives(sheet: Sheet, layout: Layout) -> None:
    """A panel's columns of numbers are mostly measurements, such as age or hours of use.

    So its objectives are named, unless it has only one such column, or each that would be
    maximised is plainly a gain.
    """
    names = [sheet.header[i] for i in layout.objectives]
    doubtful = [x for x in names if x not in layout.minimize and looks_like(x) != "a gain"]
    if doubtful and len(names) > 1:
        likely = [name for name in names if name not in doubtful]
        raise ValueError(
            Message(
                f"{sheet.name}: {listing(doubtful)} may hold measurements, and not gains to "
                "maximise; name the objectives, as in ", Option("objectives", likely or names),
            )
        )  # fmt: skip


def refuse_unused_endings(sheet: Sheet, layout: Layout, request: Request) -> None:
    """For a table in which nothing ends an episode: ask about a column such as `churned`."""
    for i, name in enumerate(sheet.header):
        is_free = i not in layout.used and layout.others.get(i, "none") == "none"
        if is_free and looks_like(name) == "an ending" and holds_flags(sheet, i):
            raise ValueError(
                Message(
                    f"{sheet.name}: no episode ends, but column {quoted(name)} looks as if it ends "
                    "them; if so give ", columns_option({**request.columns, "terminal": name}),
                    ", and if not ", columns_option({**request.columns, "terminal": None}),
                )
            )  # fmt: skip
