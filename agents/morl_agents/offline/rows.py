"""A log as the plain arrays that advice is computed from, dealt into folds by unit."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs.tables.table import KEPT_ROLES, Feature, Log
from morl_envs.tables.units import N_FOLDS

ENDED, CUT_OFF, SURVIVED = -1, -2, -3
"""The outcomes that are no next state. SURVIVED is a cut-off that is known not to be an ending."""
NO_UNIT = -1
# A unit with more of the rows than this would unbalance the folds, so its rows are dealt singly.
_MOST_SHARE_OF_A_UNIT = 0.05


class Column(NamedTuple):
    """Something that was known when the action was chosen.

    Attributes:
        name: the table's header, or words for a column that was derived.
        values: (n,), numbers or positions in `labels`; NaN where the cell is empty.
        following: (n,), the same at the next decision.
        labels: None for a column of numbers.
        in_table: whether today's table has it too, so that a rule may ask about it.
    """

    name: str
    values: Floats
    following: Floats
    labels: tuple[str, ...] | None = None
    in_table: bool = True

    def take(self, rows: Ints) -> "Column":
        return self._replace(values=self.values[rows], following=self.following[rows])


@dataclass(frozen=True)
class LoggedRows:
    """n decisions, unit by unit and in order of time. Saved counts are rows with a `count`.

    Attributes:
        state: (n,).
        action: (n,).
        outcome: (n,), the next state, ENDED, CUT_OFF or SURVIVED.
        reward: (n, d).
        count: (n,), how many independent decisions the row stands for.
        fold: (n,). A rule is chosen without one fold, and judged on it.
        unit: (n,). A unit's rows may be alike by chance; those of NO_UNIT are independent.
        position: (n,), in the episode, from 0; -1 where the log does not say.
        follows: (n,), whether the row before this one led to it.
        time: (n,), on one scale for all units.
        dated: whether `time` is known to be the calendar's.
        propensity: (n,), the logged chance of the action that was taken.
        columns: what to adjust for, beyond the state.
    """

    state: Ints
    action: Ints
    outcome: Ints
    reward: Floats
    count: Floats
    fold: Ints
    unit: Ints
    position: Ints
    follows: Bools
    time: Floats | None = None
    dated: bool = False
    propensity: Floats | None = None
    columns: tuple[Column, ...] = ()

    def __len__(self) -> int:
        return len(self.state)

    @classmethod
    def independent(
        cls, state: Ints, action: Ints, outcome: Ints, reward: Floats, count: Floats, fold: Ints
    ) -> "LoggedRows":
        """Rows of which neither the unit nor the order is known."""
        unknown, follows = np.full(len(state), -1, np.int32), np.zeros(len(state), np.bool_)
        return cls(state, action, outcome, reward, count, fold, unknown, unknown, follows)

    def pairs(self, n_actions: int) -> Ints:
        """Each row's state and action, as one number."""
        return self.state.astype(np.int64) * n_actions + self.action

    def take(self, rows: Ints) -> "LoggedRows":
        """These rows, in this order."""
        taken: dict[str, Any] = {name: array[rows] for name, array in self._arrays().items()}
        taken["follows"] &= np.diff(rows, prepend=rows[0]) == 1
        return replace(self, **taken, columns=tuple(column.take(rows) for column in self.columns))

    def at_most(self, size: int) -> "LoggedRows":
        """About so many of the rows: all those of some units, drawn at random."""
        if len(self) <= size:
            return self
        draws = np.random.default_rng(0).random(len(self))
        begins = np.append(True, np.diff(self.unit) != 0) | (self.unit == NO_UNIT)
        return self.take(np.flatnonzero(draws[np.cumsum(begins) - 1] < size / len(self)))

    def after(self, counted: "LoggedRows") -> "LoggedRows":
        """`counted`, and then these rows without the columns that `counted` lacks."""
        own = self._arrays()
        joined: dict[str, Any] = {
            name: np.concatenate([array, own[name]]) for name, array in counted._arrays().items()
        }
        return LoggedRows(**joined)

    def _arrays(self) -> dict[str, NDArray[Any]]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}


def rows_of(log: Log, states: Ints, actions: Ints, roles: Sequence[str] = ()) -> LoggedRows:
    """A log's rows.

    Args:
        log: as it was read.
        states: the agent's number for each of the log's states.
        actions: likewise.
        roles: those of the features to keep as columns.
    """
    n = len(log.state)
    outcome = np.where(log.terminal, ENDED, states.astype(np.int32)[log.next_state])
    outcome[~log.terminal & (log.next_state < 0)] = CUT_OFF
    outcome[~log.terminal & np.asarray(log.survived)] = SURVIVED
    if roles and log.lacks_next_columns is not None:
        outcome[log.lacks_next_columns & (outcome >= 0)] = SURVIVED
    count = np.broadcast_to(1.0, n) if log.count is None else log.count.astype(float)
    episode = None if log.episode is None else log.shuffled_units()[log.episode]
    unit, fold = _units_and_folds(log, episode, count)
    columns = []
    if roles:
        for now, then in zip(log.features(), log.next_features(), strict=True):
            if now.role in roles:
                columns.append(Column(now.name, as_floats(now), as_floats(then), now.labels))
    rows = LoggedRows(
        state=states.astype(np.int32)[log.state],
        action=actions.astype(np.int32)[log.action],
        outcome=outcome,
        reward=log.reward,
        count=count,
        fold=fold,
        unit=unit,
        position=np.full(n, -1, np.int32) if log.position is None else log.position,
        follows=np.zeros(n, np.bool_),
        time=log.time,
        dated=log.dated,
        propensity=log.propensity,
        columns=tuple(columns),
    )
    if episode is not None:
        rows = _in_order(rows, episode, log.part)
    return _dealt_singly(rows) if (count > 1).any() else rows


def roles_to_adjust_for(log: Log) -> tuple[str, ...]:
    """The roles of the features to adjust for: none if the state's label says all they do."""
    says_more = log.scheme.edges or any(column.role == "before" for column in log.columns)
    return KEPT_ROLES if says_more else ()


def as_floats(feature: Feature) -> Floats:
    """A feature's numbers or its labels' positions, with NaN for an empty cell."""
    if feature.labels is None:
        return np.asarray(feature.values, float)
    return np.where(feature.values < 0, np.nan, feature.values)


def sums_by(group: Ints, values: Floats, n_groups: int) -> Floats:
    """The sums (n_groups, k) of `values` (n, k)."""
    return np.stack([np.bincount(group, x, n_groups) for x in values.T], axis=1, dtype=float)


def _units_and_folds(log: Log, episode: Ints | None, count: Floats) -> tuple[Ints, Ints]:
    """Each row's unit and fold. A fold follows from the id, so the rows' order does not matter."""
    at_random = np.random.default_rng(0).integers(N_FOLDS, size=len(count), dtype=np.int8)
    if episode is None or log.units is None:
        return np.full(len(count), NO_UNIT, np.int32), at_random
    is_large = (np.bincount(episode, count) > _MOST_SHARE_OF_A_UNIT * count.sum())[episode]
    by_unit = (log.units % N_FOLDS).astype(np.int8)[log.episode]
    return np.where(is_large, NO_UNIT, episode), np.where(is_large, at_random, by_unit)


def _dealt_singly(rows: LoggedRows) -> LoggedRows:
    """Share each row's repeats among the folds."""
    even = np.full(N_FOLDS, 1 / N_FOLDS)
    dealt = np.random.default_rng(0).multinomial(rows.count.astype(np.int64), even)
    row, fold = np.nonzero(dealt)
    count, unit = dealt[row, fold].astype(float), np.full(len(row), NO_UNIT)
    return replace(rows.take(row), count=count, fold=fold, unit=unit)


def _in_order(rows: LoggedRows, unit: Ints, part: Ints | None) -> LoggedRows:
    """Sort the rows by unit, table and time, and mark those that the row before led to."""
    order = np.lexsort([key for key in (rows.time, part, unit) if key is not None])
    rows, unit = rows.take(order), unit[order]
    follows = (np.diff(unit) == 0) & (rows.outcome[:-1] == rows.state[1:])
    return replace(rows, follows=np.append(False, follows & (rows.position[1:] != 0)))
