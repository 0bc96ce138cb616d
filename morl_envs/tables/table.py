"""A model's or a log's rows as arrays, with the means to point at a cell of the source."""

import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from morl_envs._support import checks
from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.text import listing, quoted
from morl_envs.tables.scheme import StateScheme, find_labels, plain_label

FIRST_ROW = "the first row"
_TYPED_WEIGHT = re.compile(r"(.+?)= *(-?\d*\.?\d+(?:e-?\d+)?)(%?) *(?:,|$)")
_PER_ROW = (
    "state", "action", "next_state", "reward", "terminal", "truncated", "probability", "count",
    "initial", "episode", "step",
)  # fmt: skip


class TableWarning(UserWarning):
    """A table was read, but something was assumed or left out that its owner should know of."""


class Start(NamedTuple):
    weights: Floats
    """The probability that an episode starts in each state."""
    source: str
    """What decided it, in a few words."""


@dataclass
class Table:
    """States and actions are numbered in order of first appearance. Absent columns are None."""

    name: str
    states: tuple[Any, ...]
    actions: tuple[Any, ...]
    objectives: tuple[str, ...]
    minimize: tuple[str, ...]
    state: Ints
    action: Ints
    next_state: Ints
    """-1 where a log does not show it. Such a row gives a reward and no transition."""
    reward: Floats
    terminal: Bools
    headers: Mapping[str, str]
    """The user's name for each role."""
    place: Callable[[int], str]
    notices: list[str]
    truncated: Bools | None = None
    """Whether the episode was cut off after this row."""
    probability: Floats | None = None
    count: Ints | None = None
    """How many times each row happened."""
    initial: Floats | None = None
    """NaN where the cell is empty."""
    episode: Ints | None = None
    episode_texts: Any = None
    """A pyarrow array of the episodes' labels, of which there may be millions."""
    step: Floats | None = None
    """In a panel, the periods since the unit's first row."""
    scheme: StateScheme = field(default_factory=StateScheme)
    period: str | None = None
    """Of a panel, whose rows are sorted by unit and step."""

    @property
    def episodes(self) -> tuple[str, ...]:
        """The labels that `episode` numbers, as text."""
        return () if self.episode_texts is None else tuple(self.episode_texts.to_pylist())

    def keep_rows(self, rows: Ints) -> None:
        """Keep these rows alone, in this order."""
        for name in _PER_ROW:
            if (values := getattr(self, name)) is not None:
                setattr(self, name, values[rows])
        place, rows = self.place, rows.astype(np.int32)
        self.place = lambda row: place(int(rows[row]))

    def in_terminal_state(self, column: Ints) -> Bools:
        """Whether each of these states is one that the scheme names as terminal."""
        named = [plain_label(label) in self.scheme.terminal for label in self.states]
        return np.array([*named, False])[column]

    def error(self, row: int | np.integer[Any], column: str, cause: str) -> ValueError:
        """The error for a cell. `column` is a role, such as "state", or an objective."""
        header = self.headers.get(column, column if column in self.objectives else None)
        named = "" if header is None else f", column {quoted(header)}"
        return ValueError(f"{self.place(int(row))}{named}: {cause}")

    def note_rows(self, rows: Bools, what: str) -> None:
        """Add a notice that counts these rows and points at the first, if there are any."""
        if rows.any():
            self.notices.append(f"{self.place(int(rows.argmax()))}: {rows.sum():,} row(s) {what}")

    def note_unused_rewards(self, ended: Bools) -> None:
        """Add a notice if some of the rows that are in a terminal state pay anything."""
        paying = ended.copy()
        paying[ended] = np.nan_to_num(self.reward[ended]).any(axis=1)
        self.note_rows(
            paying,
            "in a terminal state have rewards, which are not counted; move them to the row before",
        )

    def name_pair(self, row: int | np.integer[Any]) -> str:
        state, action = self.states[self.state[row]], self.actions[self.action[row]]
        return f"state {quoted(state)}, action {quoted(action)}"

    def warn(self) -> None:
        """Give the notices, on behalf of the public function that calls this."""
        for notice in self.notices:
            warnings.warn(notice, TableWarning, stacklevel=3)

    def start(self, start: Any) -> Start:
        """Where episodes start: by the `initial` column, or else `start`, or else the first row."""
        weights = self._initial_weights()
        if weights is None and start is None:
            return Start(np.eye(1, len(self.states), self.state[0])[0], FIRST_ROW)
        if weights is None:
            return Start(self._start_weights(start), "the start option")
        column = f"column {quoted(self.headers['initial'])}"
        if start is not None:
            self.notices.append(
                f"{self.name}: start is not used, because {column} says where episodes begin"
            )
        return Start(weights, column)

    def _initial_weights(self) -> Floats | None:
        if self.initial is None or np.isnan(self.initial).all():
            return None
        for row in np.flatnonzero(self.initial < 0)[:1]:
            raise self.error(row, "initial", "a start weight cannot be negative; use 0 or more")
        rows = np.flatnonzero(self.initial > 0)
        if not rows.size:
            raise self.error(0, "initial", "every start weight is 0; give some state a weight")
        states, given = self.state[rows], self.initial[rows]
        weights = np.zeros(len(self.states))
        distinct, first = np.unique(states, return_index=True)
        weights[distinct] = given[first]
        for row in rows[weights[states] != given][:1]:
            state = self.state[row]
            raise self.error(
                row,
                "initial",
                f"state {quoted(self.states[state])} has the start weight {self.initial[row]:g} "
                f"here and {weights[state]:g} above; give each state one weight",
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
                raise ValueError(
                    f"start: {self.name} has no state {quoted(label)}; choose from "
                    f"{listing(self.states)}"
                )
            if found.count(state) > 1 and isinstance(start, str):
                raise ValueError(f"start: state {quoted(label)} is named twice; give it one weight")
            weights[state] += checks.number("a start weight", weight, 0)
        if not weights.any():
            raise ValueError("start: every weight is 0; give some state a weight")
        return weights / float(weights.sum())


def _typed_weights(text: str) -> list[tuple[Any, Any]]:
    """The states and weights in "new=0.3,worn=70%". A label may itself hold a comma or a sign."""
    found = list(_TYPED_WEIGHT.finditer(text))
    if "".join(part[0] for part in found) != text:
        return [(text, 1)]
    return [(part[1].strip(), float(part[2]) / (100 if part[3] else 1)) for part in found]
