"""What the readers give: a model's or a log's rows as arrays, which can still point at a cell.

Nothing here needs pyarrow, so an agent that was fitted to a log loads without it.
"""

import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from morl_envs._support import checks
from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.errors import Message, Option
from morl_envs._support.text import label_text, listing, quoted
from morl_envs.tables.units import shuffled_units

SEPARATOR = "/"
"""Joins the cells of a state that has several columns."""
FIRST_ROW = "the first row"
KEPT_ROLES = ("state", "before")
"""Those of the features that were known before the action. Only these are saved."""
PER_ROW = (
    "state", "action", "next_state", "reward", "terminal", "truncated", "probability", "propensity",
    "count", "initial", "episode", "step", "zone", "time", "position", "survived", "origin",
    "lacks_next_columns", "part",
)  # fmt: skip
"""The attributes of a `Table` that have an entry for each row."""

# Three zeros are left alone, since 1.000 may be a thousand.
_WHOLE_FLOAT = re.compile(r"(-?[0-9]+)[.,](00?|0{4,})")
_STRAY_END = re.compile(rf"(?<=\w)(\.|\0+)(?={SEPARATOR}|$)")
_TYPED_WEIGHT = re.compile(r"(.+?)= *(-?\d*\.?\d+(?:e-?\d+)?)(%?) *(?:,|$)")


class TableWarning(UserWarning):
    """A table was read, and its owner may want to know how: what was left out, or rounded."""


class StateScheme(msgspec.Struct, frozen=True):
    """The way that states were made from a table, to make them again from another.

    Attributes:
        columns: the headers whose cells, joined by "/", are the state's label. With none, every
            row is in the state "all".
        edges: for each column that is cut into bands, the least number of every band but the first.
        terminal: the states that end an episode.
    """

    columns: tuple[str, ...] = ("state",)
    edges: dict[str, tuple[float, ...]] = {}
    terminal: tuple[str, ...] = ()

    @property
    def is_one_label(self) -> bool:
        """Whether a state is simply the cell of one column."""
        return len(self.columns) == 1 and not self.edges


class Feature(NamedTuple):
    """A log's column as it was before any bands: numbers, or labels."""

    name: str
    role: str
    """One of "state", "before" and "after", or "none" for a column that was given no role."""
    values: Any
    """For each row a number or NaN, or else an index into `labels` or -1."""
    labels: tuple[str, ...] | None

    @property
    def missing(self) -> Any:
        """The value of an empty cell."""
        return np.float64("nan") if self.labels is None else np.int32(-1)

    def numbered_as(self, labels: tuple[str, ...] | None) -> "Feature":
        """The same cells as indices into other labels, with -1 for those that are not there."""
        if self.labels is None or labels is None:
            return self
        index = np.array([*find_labels(self.labels, labels, any_case=True), -1], np.int32)
        return self._replace(values=index[self.values], labels=labels)


class Source(NamedTuple):
    """A file or a data frame that gave rows to a table. Its rows are counted from 0."""

    n_rows: int
    place: Callable[[int], str]
    """Where the user finds a row, such as "pump.csv, line 7"."""
    fault: Callable[[int], ValueError] | None = None
    """The error that names the cell, for a row that lacks its state, its action or a reward."""


class Start(NamedTuple):
    weights: Floats
    """The probability that an episode starts in each state."""
    source: str
    """What decided it, in a few words."""


@dataclass(kw_only=True)
class Table:
    """Rows of transitions, with states and actions as indices. Absent columns are None."""

    name: str
    kind: str = "transitions"
    """Or "panel", whose next states come from other rows, or "decisions", which have none."""
    states: tuple[Any, ...]
    actions: tuple[Any, ...]
    objectives: tuple[str, ...]
    minimize: tuple[str, ...]
    scheme: StateScheme = field(default_factory=StateScheme)
    headers: Mapping[str, str]
    """The user's name for each role."""
    sources: tuple[Source, ...]
    origin: Ints
    """Each row's position among the rows of all `sources`."""
    notices: list[str]

    state: Ints
    action: Ints
    next_state: Ints
    """-1 where a log does not show it. Such a row gives a reward and no transition."""
    reward: Floats
    terminal: Bools
    truncated: Bools | None = None
    """Whether the episode was cut off after this row."""
    probability: Floats | None = None
    propensity: Floats | None = None
    """The chance that the logged behaviour gave to the row's action."""
    count: Ints | None = None
    """How many times each row happened."""
    initial: Floats | None = None
    """NaN where the cell is empty."""
    columns: list[Feature] = field(default_factory=list)
    """A log's other columns, and those that its state is made of."""
    next_columns: list[Feature] = field(default_factory=list)
    """Some of `columns`, with the values that they had at the next step."""

    episode: Ints | None = None
    """The row's episode, or a panel's unit, as an index into `units`."""
    units: NDArray[np.uint64] | None = None
    """The `pseudonyms` of the episodes' labels, which may be people's ids and are not kept."""
    key_name: str | None = None
    """That of the key which made them."""
    step: Floats | None = None
    """As read: a number, or with `zone` the local time in milliseconds since 1970. In a `Log`: the
    periods since a panel's unit began, and elsewhere the number, or the rank of the date."""
    zone: Ints | None = None
    """Where steps are dates, the minutes by which each local time is ahead of UTC."""

    period: str | None = None
    """Of a panel, in words. This and the rest are filled in when the rows become a `Log`."""
    time: Floats | None = None
    """The step on one scale for all episodes, with dates as days since 1970."""
    position: Ints | None = None
    """The row's place in its episode, from 0; -1 if only other files of the log show theirs."""
    survived: Bools | None = None
    """The rows that show no next state, and are known not to be endings."""
    lacks_next_columns: Bools | None = None
    """The rows that show their next state, and not what the `before` columns became."""
    part: Ints | None = None
    """Which of a history's tables the row is from. Two of them may number their episodes alike."""

    @property
    def dated(self) -> bool:
        """Whether the steps are dates."""
        return self.zone is not None

    def take(self, rows: Ints) -> Self:
        """A table of these rows, in this order."""
        arrays = {name: getattr(self, name) for name in PER_ROW}
        taken: dict[str, Any] = {name: x[rows] for name, x in arrays.items() if x is not None}
        for name in ("columns", "next_columns"):
            taken[name] = [x._replace(values=x.values[rows]) for x in getattr(self, name)]
        return replace(self, **taken)

    def shuffled_units(self) -> Ints:
        """`units.shuffled_units` for these rows, which must have episodes."""
        assert self.episode is not None
        assert self.units is not None

        def columns() -> Iterator[Any]:
            yield self.terminal.view(np.int8)
            yield from self.reward.T
            yield _ranks_by_frequency(self.state, self.states)
            yield _ranks_by_frequency(self.action, self.actions)
            for _, role, values, labels in self.columns:
                if role in KEPT_ROLES:
                    yield values if labels is None else _ranks_by_frequency(values, labels)

        step = self.step if self.time is None else self.time
        return shuffled_units(self.units, self.episode, step, columns())

    def source_of(self, row: int | np.integer[Any]) -> tuple[Source, int]:
        """The source of a row, and its position there."""
        position = int(self.origin[row])
        for source in self.sources[:-1]:
            if position < source.n_rows:
                return source, position
            position -= source.n_rows
        return self.sources[-1], position

    def place(self, row: int | np.integer[Any]) -> str:
        source, position = self.source_of(row)
        return source.place(position)

    def error(self, row: int | np.integer[Any], column: str, *cause: object) -> ValueError:
        """The error for a cell. `column` is a role, such as "state", or an objective."""
        header = self.headers.get(column, column if column in self.objectives else None)
        named = "" if header is None else f", column {quoted(header)}"
        return ValueError(Message(f"{self.place(row)}{named}: ", *cause))

    def note_rows(self, rows: Bools, *what: object) -> None:
        """Add a notice that counts these rows and points at the first, if there are any."""
        if rows.any():
            where = f"{self.place(rows.argmax())}: {rows.sum():,} row(s) "
            self.notices.append(Message(where, *what))

    def warn(self) -> None:
        """Give the notices, on behalf of the public function that calls this."""
        for notice in self.notices:
            warnings.warn(TableWarning(notice), stacklevel=3)

    def in_terminal_state(self, column: Ints) -> Bools:
        """Whether each of these states is one that the scheme names as terminal."""
        if not self.scheme.terminal:
            return np.zeros(len(column), np.bool_)
        named = [plain_label(label) in self.scheme.terminal for label in self.states]
        return np.array([*named, False])[column]

    def pairs(self) -> Ints:
        """Each row's state and action, as one number."""
        return self.state.astype(np.int64) * len(self.actions) + self.action

    def name_pair(self, row: int | np.integer[Any]) -> str:
        state, action = self.states[self.state[row]], self.actions[self.action[row]]
        return f"state {quoted(state)}, action {quoted(action)}"

    def start(self, start: Any) -> Start:
        """Where episodes start: by the `initial` column, or else `start`, or else the first row."""
        weights = self._initial_weights()
        if weights is None and start is None:
            return Start(np.eye(1, len(self.states), self.state[0])[0], FIRST_ROW)
        if weights is None:
            return Start(self._start_weights(start), "the start option")
        column = f"column {quoted(self.headers['initial'])}"
        if start is not None:
            why = f" is not used, because {column} says where episodes begin"
            self.notices.append(Message(f"{self.name}: ", Option("start"), why))
        return Start(weights, column)

    def _initial_weights(self) -> Floats | None:
        if self.initial is None or np.isnan(self.initial).all():
            return None
        if (row := first(self.initial < 0)) is not None:
            raise self.error(row, "initial", "a start weight cannot be negative; use 0 or more")
        rows = np.flatnonzero(self.initial > 0)
        if not rows.size:
            raise self.error(0, "initial", "every start weight is 0; give some state a weight")
        states, given = self.state[rows], self.initial[rows]
        weights = np.zeros(len(self.states))
        distinct, earliest = np.unique(states, return_index=True)
        weights[distinct] = given[earliest]
        if (i := first(weights[states] != given)) is not None:
            raise self.error(
                rows[i],
                "initial",
                f"state {quoted(self.states[states[i]])} has the start weight {given[i]:g} here "
                f"and {weights[states[i]]:g} above; give each state one weight",
            )
        return weights / float(weights.sum())

    def _start_weights(self, start: Any) -> Floats:
        given = list(start.items()) if isinstance(start, Mapping) else [(start, 1)]
        if isinstance(start, str) and "=" in start and find_labels([start], self.states) == [-1]:
            given = _typed_weights(start)
        found = find_labels([label for label, _ in given], self.states)
        weights = np.zeros(len(self.states))
        for (label, weight), state in zip(given, found, strict=True):
            if state < 0:
                cause = f"{self.name} has no state {quoted(label)}"
                raise option_error("start", f"{cause}; choose from {listing(self.states)}")
            if found.count(state) > 1 and isinstance(start, str):
                raise option_error("start", f"state {quoted(label)} is named twice; name it once")
            weights[state] += checks.number("a start weight", weight, 0)
        if not weights.any():
            raise option_error("start", "every weight is 0; give some state a weight")
        return weights / float(weights.sum())


@dataclass(frozen=True, kw_only=True)
class History:
    """All that is needed to read a later file together with earlier ones: options, and rows.

    The rows are as they were read, before any was linked to the next or left out. They hold no
    episode's label, and no column but those with a role and those that came before the action.
    """

    scheme: StateScheme = field(default_factory=StateScheme)
    objectives: Sequence[str] = ()
    minimize: Sequence[str] = ()
    columns: Mapping[str, str | None] = field(default_factory=dict)
    before: Sequence[str] = ()
    after: Sequence[str] = ()
    period: str | float | None = None
    """The option, where `spacing` is the period that the panels turned out to have."""
    spacing: str | None = None
    dayfirst: bool | None = None
    dropouts: str | None = None
    tables: Sequence[Table] = ()

    def shuffled(self) -> "History":
        """The history to save. A panel is read in the order of its ids, which that gives away."""
        tables = [_in_shuffled_order(x) if x.kind == "panel" else x for x in self.tables]
        return replace(self, tables=tables)

    def to_plain(self) -> dict[str, Any]:
        """Builtins and NumPy arrays, to save."""
        options = {name: value for name, value in vars(self).items() if name != "tables"}
        return {**msgspec.to_builtins(options), "tables": list(map(_plain_table, self.tables))}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "History":
        scheme = msgspec.convert(plain["scheme"], StateScheme)
        tables = [_earlier_table(table, scheme) for table in plain["tables"]]
        return cls(**{**plain, "scheme": scheme, "tables": tables})


@dataclass(kw_only=True)
class Log(Table):
    """The rows of a log in which an action was taken, each with what followed."""

    history: History

    @property
    def knows_survivors(self) -> bool:
        """Whether a column says of every row if it is an ending, even with no next state."""
        has_other_endings = bool(self.scheme.terminal) or self.history.dropouts == "ended"
        return "terminal" in self.headers and not has_other_endings

    def features(self) -> list[Feature]:
        """The state's columns, and all others that have no part in the transition."""
        return [*self._whole_state(self.state), *self.columns]

    def next_features(self) -> list[Feature]:
        """The `features` at the next step. They are missing where the log does not show it."""
        shown = {column.name: column for column in self.next_columns}
        features = self._whole_state(np.where(self.terminal, -1, self.next_state))
        for column in self.columns:
            if column.name in shown:
                features.append(shown[column.name].numbered_as(column.labels))
            else:
                features.append(column._replace(values=np.full(len(self.state), column.missing)))
        return features

    def _whole_state(self, state: Ints) -> list[Feature]:
        if not self.scheme.is_one_label:
            return []
        labels = tuple(map(label_text, self.states))
        return [Feature(self.scheme.columns[0], "state", state, labels)]


def first(mask: Bools) -> int | None:
    """The position of the first True, if there is one."""
    return int(mask.argmax()) if mask.any() else None


def option_error(option: str, *cause: object) -> ValueError:
    """The error for an option whose value does not fit."""
    return ValueError(Message(Option(option), ": ", *cause))


def listed(names: Any) -> list[Any]:
    """One name or several, as a list."""
    if names is None:
        return []
    return [names] if isinstance(names, str | int) else list(names)


def band_labels(edges: Sequence[float]) -> list[str]:
    """The edges 10 and 50 give "<10", "10 to <50" and ">=50"."""
    shown = [str(edge).removesuffix(".0") for edge in edges]
    if not shown:
        return ["any"]
    between = [f"{low} to <{high}" for low, high in pairwise(shown)]
    return [f"<{shown[0]}", *between, f">={shown[-1]}"]


def plain_label(label: Any) -> str:
    """A label without what the program that saved it chose: 2.0 is 2, and TRUE is true."""
    text = label_text(label)
    if whole := _WHOLE_FLOAT.fullmatch(text):
        return whole[1]
    return text.lower() if text.lower() in ("true", "false") else text


def find_labels(
    labels: Iterable[Any], known: Sequence[Any], *, any_case: bool = False
) -> list[int]:
    """Each label's position among the `known` ones, or -1. 2.0 finds 2 if it is not known."""

    def key(label: Any) -> str:
        return plain_label(label).casefold() if any_case else plain_label(label)

    exact = {label_text(label): i for i, label in enumerate(known)}
    loose = {key(text): i for text, i in exact.items()}
    return [exact.get(label_text(label), loose.get(key(label), -1)) for label in labels]


def lookalikes(labels: Iterable[Any]) -> tuple[str, str] | None:
    """Two labels that differ only in letter case or by a full stop at the end, if any do."""
    seen: dict[str, str] = {}
    for label in labels:
        if isinstance(label, str):
            key = _STRAY_END.sub("", unicodedata.normalize("NFKC", label).casefold())
            if seen.setdefault(key, label) != label:
                return seen[key], label
    return None


def refuse_lookalikes(place: str, kind: str, labels: Iterable[Any]) -> None:
    """Only a table's owner knows whether `Run` and `run` are one action or two."""
    if pair := lookalikes(labels):
        raise ValueError(
            f"{place}: {quoted(pair[0])} and {quoted(pair[1])} may be one {kind} or two; spell "
            "them alike, or give them names that differ by more"
        )


def _typed_weights(text: str) -> list[tuple[Any, Any]]:
    """The states and weights in "new=0.3,worn=70%". A label may itself hold a comma or a sign."""
    found = list(_TYPED_WEIGHT.finditer(text))
    if "".join(part[0] for part in found) != text:
        return [(text, 1)]
    return [(part[1].strip(), float(part[2]) / (100 if part[3] else 1)) for part in found]


def _plain_table(table: Table) -> dict[str, Any]:
    names = ("kind", "states", "actions", "objectives", "minimize", "units", "key_name", *PER_ROW)
    plain = {name: getattr(table, name) for name in names if name != "origin"}
    for name in ("columns", "next_columns"):
        plain[name] = [x._asdict() for x in getattr(table, name) if x.role in KEPT_ROLES]
    return plain | {"headers": dict(table.headers)}


def _ranks_by_frequency(index: Ints, labels: Sequence[Any]) -> Ints:
    """A number for each row's label. Its spelling counts only among equally common labels."""
    from_zero = index + np.intp(1)
    counts = np.bincount(from_zero, minlength=len(labels) + 1)
    order = np.lexsort((np.array(["", *map(label_text, labels)]), -counts))
    return np.asarray(np.argsort(order)[from_zero])


def _in_shuffled_order(panel: Table) -> Table:
    number = panel.shuffled_units()
    episode, units = number[panel.episode], np.asarray(panel.units)[np.argsort(number)]
    return replace(panel, episode=episode, units=units).take(np.argsort(episode, kind="stable"))


def _earlier_table(plain: Mapping[str, Any], scheme: StateScheme) -> Table:
    given = dict(plain)
    for name in ("states", "actions", "objectives", "minimize"):
        given[name] = tuple(plain[name])
    for name in ("columns", "next_columns"):
        given[name] = [
            Feature(**{**x, "labels": None if x["labels"] is None else tuple(x["labels"])})
            for x in plain[name]
        ]
    n_rows, name = len(plain["state"]), "the earlier logs"
    source = Source(n_rows, lambda row: f"a row of {name}")
    origin = np.arange(n_rows, dtype=np.int32)
    return Table(name=name, scheme=scheme, sources=(source,), origin=origin, notices=[], **given)
