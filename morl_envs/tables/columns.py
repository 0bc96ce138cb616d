"""Which column has which role, whatever the letter case, spacing and units of its header."""

import re
from collections.abc import Iterable, Mapping, Sequence

from morl_envs._support.text import canonical, listing, quoted

REQUIRED = ("state", "action", "next_state")
ROLES = (*REQUIRED, "probability", "terminal", "truncated", "initial", "episode", "step", "count")

# The names of Gymnasium, Minari, d3rlpy, Stable-Baselines3 and R, tried where ours is absent.
DONE = ("done", "dones")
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
# Weaker signs, for notices and for a panel's units and periods.
_LOOKS = {
    "an id": r"(.+ )?(id|uuid|key|index|idx)|id .+|(customer|patient|user|account|subject|unit"
    r"|person|member|client)( ?(id|no|nr|number))?",
    "a time": r"(.+ )?(date|timestamp)|date .+|(calendar |year ?)?(year|quarter|month|week|day)"
    r"|period|cycle|wave|visit|datetime|time ?step|t",
    "a flag": r"(is|has) .+|.+ flag|flag|churn(ed)?|dead|died|ended|finished|censored|cancell?ed",
    "a count": r"weight|frequency",
}


def role_of(name: str) -> str | None:
    """The role that a column of this name would have, if it is not an objective."""
    key = canonical(name)
    return next((r for r in ROLES if key in (canonical(r), *_SYNONYMS.get(r, ()))), None)


def looks_like(name: str) -> str | None:
    """What the name suggests that a column holds, such as "an id", if it is not an objective."""
    words = " ".join(re.findall(r"[a-z0-9]+", re.sub("([a-z])([A-Z])", r"\1 \2", name).lower()))
    return next((kind for kind, pattern in _LOOKS.items() if re.fullmatch(pattern, words)), None)


def checked_mapping(columns: Mapping[str, str | None] | None) -> dict[str, str | None]:
    """The user's {role: header}, checked. {header: role} is understood too."""
    if columns is None:
        return {}
    if not isinstance(columns, Mapping):
        raise TypeError(f"columns must be a mapping such as {{'state': 'from'}}, not {columns!r}")
    by_key = {canonical(role): role for role in ROLES}
    mapping: dict[str, str | None] = {}
    for key, value in columns.items():
        if canonical(str(key)) in by_key:
            mapping[by_key[canonical(str(key))]] = None if value is None else str(value)
        elif canonical(str(value)) in by_key:
            mapping[by_key[canonical(str(value))]] = str(key)
        else:
            raise ValueError(f"columns: {key!r} is not one of {', '.join(ROLES)}")
    return mapping


def expected_names(mapping: Mapping[str, str | None]) -> list[str]:
    """The names by which the header of a model or a log is known."""
    synonyms = [name for role in REQUIRED for name in _SYNONYMS[role]]
    return [*ROLES, *synonyms, *filter(None, mapping.values())]


def header_score(cells: Iterable[str], expected: Iterable[str]) -> int:
    """How many of the expected names a row holds. The header is the row that holds most."""
    return len(set(map(canonical, expected)).intersection(map(canonical, cells)))


def find_column(name: str, header: Sequence[str], place: str) -> int | None:
    """The position of the column called `name`; an exact match wins over a loose one."""
    found = [i for i, cell in enumerate(header) if cell == name]
    found = found or [i for i, cell in enumerate(header) if canonical(cell) == canonical(name)]
    if len(found) > 1:
        raise ValueError(
            f"{place}: columns {found[0] + 1} and {found[1] + 1} are both called {quoted(name)}; "
            "rename or delete one"
        )
    return found[0] if found else None


def require_column(name: str, header: Sequence[str], place: str, cure: str) -> int:
    """Like `find_column`, for a column that must be there."""
    index = find_column(name, header, place)
    if index is None:
        raise missing_column(name, header, place, cure)
    return index


def missing_column(name: str, header: Sequence[str], place: str, cure: str) -> ValueError:
    return ValueError(f"{place}: there is no column {quoted(name)} among {listing(header)}; {cure}")


def assign_roles(
    header: Sequence[str], mapping: Mapping[str, str | None], taken: Iterable[int], place: str
) -> dict[str, int]:
    """The position of each role that the table has. The `taken` columns have another use."""
    roles: dict[str, int] = {}
    for role, name in mapping.items():
        if name is not None:
            index = require_column(name, header, place, "check the columns option")
            if index in (*roles.values(), *taken):
                raise ValueError(f"{place}: column {quoted(name)} is given two roles; choose one")
            roles[role] = index
    used = {*roles.values(), *taken}
    free = ["" if i in used else name for i, name in enumerate(header)]
    for role in ROLES:
        for name in () if role in mapping else (role, *_SYNONYMS.get(role, ())):
            if (found := find_column(name, free, place)) is not None:
                roles[role] = found
                break
    return roles
