"""Several files as one log: the same labels and units in each, and no row counted twice."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.text import label_text, quoted
from morl_envs.tables.panels import Period, by_unit_and_step, instants, with_dates
from morl_envs.tables.table import KEPT_ROLES, PER_ROW, Feature, Table, find_labels, first
from morl_envs.tables.units import KEY_FILE, KEY_VARIABLE

# What a row holds where its file lacks the column. Other columns must be in every file.
_ABSENT = {
    "truncated": False, "survived": False, "count": 1, "position": -1, "initial": np.nan,
    "propensity": np.nan, "lacks_next_columns": False,
}  # fmt: skip
# Fewer equal rows than this may be equal by chance.
_LEAST_REPEAT = 20
# Two logs that number their episodes alike disagree on more of those rows than this share.
_MOST_DISAGREEMENT = 0.1
# If two units are the same by chance more often than this, their being so shows nothing.
_MOST_CHANCE_AGREEMENT = 0.6
# Where rows hardly ever repeat within a file, files that share this much of them overlap.
_DISTINCT_SHARE, _OVERLAP_SHARE = 0.99, 0.1
# Elsewhere they do if one goes on as the other begins, and that is less likely than this by chance.
# How rows follow each other is estimated from so many of them.
_CHANCE_OF_A_MATCH, _STUDIED_ROWS = 1e-6, 100_000


def add_table(tables: Sequence[Table], new: Table, period: Period | None) -> list[Table]:
    """The tables, with the rows of `new` joined to one of them or else as a table of their own.

    Panels are always joined, by unit and step, and come out sorted. So are logs that have both
    columns, unless they merely number their episodes alike.
    """
    kept = []
    for old in tables:
        if old.kind != new.kind:
            kept.append(old)
        elif _have_units_and_steps(old, new) and (joined := _join(old, new, period)):
            new = joined
        elif _is_within(old, new):
            new.notices.append(f"{new.name} holds all the rows of {old.name}, which count once")
        elif _is_within(new, old):
            new.notices.append(f"{new.name}: its rows are all in {old.name}, and count once")
            return list(tables)
        else:
            _refuse_overlap(old, new)
            kept.append(old)
    return [*kept, _sorted(new) if new.kind == "panel" else new]


def concatenate(tables: Sequence[Table]) -> Table:
    """The rows of all, one table after another. The last one gives the scheme and the notices."""
    if len(tables) == 1:
        return tables[0]
    states, to_state = _merged_labels([table.states for table in tables])
    actions, to_action = _merged_labels([table.actions for table in tables])
    units, to_unit = _merged_units(tables)
    parts, n_rows = [], 0
    for i, table in enumerate(tables):
        part = replace(
            table,
            state=to_state[i][table.state],
            next_state=to_state[i][table.next_state],
            action=to_action[i][table.action],
            episode=None if units is None else to_unit[i][table.episode],
            origin=table.origin + np.int32(n_rows),
        )
        parts.append(part)
        n_rows += sum(source.n_rows for source in table.sources)
    kinds = {table.kind for table in tables}
    return replace(
        tables[-1],
        name="the log",
        kind=kinds.pop() if len(kinds) == 1 else "transitions",
        states=states,
        actions=actions,
        units=units,
        headers={role: name for table in tables[::-1] for role, name in table.headers.items()},
        sources=tuple(source for table in tables for source in table.sources),
        period=next((table.period for table in tables if table.period), None),
        columns=_merged_features(tables, "columns"),
        next_columns=_merged_features(tables, "next_columns"),
        **{name: _merged_rows(parts, name) for name in PER_ROW},
    )


def _have_units_and_steps(*tables: Table) -> bool:
    return all(table.episode is not None and table.step is not None for table in tables)


def _sorted(table: Table) -> Table:
    order = by_unit_and_step(table)
    return table.take(order) if (np.diff(order) < 0).any() else table


def _join(old: Table, new: Table, period: Period | None) -> Table | None:
    """Both tables, with one row for each unit and step; None if their episodes are not the same."""
    if old.key_name != new.key_name:
        raise ValueError(
            f"the units of {new.name} cannot be found in {old.name}, whose ids were hidden with "
            f"another key; fit all the files anew, or set {KEY_VARIABLE} to the key of the first "
            f"fit, which is in {KEY_FILE} where that was made"
        )
    if old.dated != new.dated:
        old, new = with_dates(old, period), with_dates(new, period)
    if old.dated != new.dated:
        if new.kind != "panel":
            return None
        holds = "dates, and those of {} numbers" if new.dated else "numbers, and those of {} dates"
        raise new.error(0, "step", f"the steps are {holds.format(old.name)}; write them alike")
    both = concatenate([old, new])
    order = by_unit_and_step(both)
    is_new = order >= len(old.state)
    same = (np.diff(np.asarray(both.episode)[order]) == 0) & (np.diff(instants(both)[order]) == 0)
    repeated = np.flatnonzero(same & ~is_new[:-1] & is_new[1:])
    if not len(repeated):
        return both

    earlier, later = order[repeated], order[repeated + 1]
    differs, later_lacks = _compare(both, earlier, later)
    disagree = np.any(list(differs.values()), axis=0)
    if new.kind != "panel" and not new.dated and disagree.mean() > _MOST_DISAGREEMENT:
        return None
    if (i := first(disagree)) is not None:
        header = next(name for name, rows in differs.items() if rows[i])
        raise ValueError(
            f"{both.place(later[i])}, column {quoted(header)}: the cell differs from that of the "
            f"same unit and step in {both.place(earlier[i])} ({disagree.sum():,} such row(s)); if "
            "this file corrects the other, fit anew without the old rows, and if these are other "
            "units, give them labels of their own"
        )
    new.notices.append(f"{new.name}: {len(later):,} row(s) are also in {old.name}, and count once")
    keep = np.ones(len(order), np.bool_)
    keep[np.where(later_lacks, later, earlier)] = False
    return both.take(np.flatnonzero(keep))


def _compare(table: Table, earlier: Ints, later: Ints) -> tuple[dict[str, Bools], Bools]:
    """For pairs of rows: by header, whether both cells are filled and differ; and whether the later
    row has more empty cells. An export's last month often lacks what the next export fills in."""
    cells = {
        table.headers[role]: np.where(index < 0, np.nan, index)
        for role in ("state", "action", "next_state", "terminal", "count")
        if role in table.headers and (index := getattr(table, role)) is not None
    }
    cells |= zip(table.objectives, table.reward.T, strict=True)
    for name, role, values, labels in table.columns:
        if role in KEPT_ROLES:
            cells[name] = values if labels is None else np.where(values < 0, np.nan, values)
    differs, lacking = {}, np.zeros(len(later), np.int64)
    for name, values in cells.items():
        old, new = values[earlier], values[later]
        differs[name] = np.abs(old - new) > 1e-9 * np.abs(old)
        lacking += np.isnan(new).astype(np.int64) - np.isnan(old)
    return differs, lacking > 0


def _fingerprints(table: Table, states: Ints, actions: Ints) -> Any:
    """A number for each row, which equal rows share. `states` and `actions` renumber the labels."""
    numbers = [x.values for x in table.columns if x.role in KEPT_ROLES and not x.labels]
    parts = [states[table.state], actions[table.action], states[table.next_state], table.terminal]
    fingerprint = np.zeros(len(table.state), np.uint64)
    for part in (*parts, *table.reward.T, *numbers):
        fingerprint ^= np.array(part, np.float64).view(np.uint64)
        fingerprint *= np.uint64(0x9E3779B97F4A7C15)
        fingerprint ^= fingerprint >> np.uint64(29)
    return fingerprint


def _comparable(one: Table, other: Table) -> tuple[Any, Any]:
    """The fingerprints of both tables' rows."""
    _, states = _merged_labels([one.states, other.states])
    _, actions = _merged_labels([one.actions, other.actions])
    return _fingerprints(one, states[0], actions[0]), _fingerprints(other, states[1], actions[1])


def _is_within(part: Table, whole: Table) -> bool:
    """Whether `whole` begins or ends with all the rows of `part`, as a longer export does."""
    n_rows, n_whole = len(part.state), len(whole.state)
    if not _LEAST_REPEAT <= n_rows <= n_whole:
        return False
    are_tallies = part.count is not None or whole.count is not None  # Their rows always repeat.
    if are_tallies and not np.array_equal(np.asarray(part.count), np.asarray(whole.count)):
        return False
    rows, all_rows = _comparable(part, whole)
    return np.array_equal(rows, all_rows[:n_rows]) or np.array_equal(rows, all_rows[-n_rows:])


def _refuse_overlap(old: Table, new: Table) -> None:
    if old.count is not None or new.count is not None:
        return
    old_rows, new_rows = _comparable(old, new)
    shared = max(
        _shared_in_any_order(old_rows, new_rows),
        _shared_by_unit(old, new, old_rows, new_rows),
        _shared_run(old_rows, new_rows),
        _shared_run(new_rows, old_rows),
    )
    if shared >= _LEAST_REPEAT:
        raise ValueError(
            f"{new.name} repeats {shared:,} rows of {old.name}, which would count twice; delete "
            "them, or give both files an episode and a step column"
        )


def _shared_in_any_order(one: Ints, other: Ints) -> int:
    """How many fingerprints both have; 0 unless that is far more than repeat within either."""
    ours, theirs = np.unique(one), np.unique(other)
    if min(len(ours) / len(one), len(theirs) / len(other)) < _DISTINCT_SHARE:
        return 0
    shared = len(np.intersect1d(ours, theirs, assume_unique=True))
    return shared if shared >= _OVERLAP_SHARE * min(len(ours), len(theirs)) else 0


def _shared_by_unit(old: Table, new: Table, old_rows: Ints, new_rows: Ints) -> int:
    """The rows of the units that are the same in both; 0 unless nearly all shared units are.

    Files that merely number their units alike agree no more than any two units do.
    """
    if old.units is None or new.units is None:
        return 0
    _, ours, theirs = np.intersect1d(old.units, new.units, assume_unique=True, return_indices=True)
    if len(ours) < _LEAST_REPEAT:
        return 0
    totals = np.zeros((2, max(len(old.units), len(new.units))), np.uint64)
    np.add.at(totals[0], np.asarray(old.episode), old_rows)
    np.add.at(totals[1], np.asarray(new.episode), new_rows)
    same = totals[0, ours] == totals[1, theirs]
    shares = np.unique(totals[0, ours], return_counts=True)[1] / len(ours)
    by_chance = shares @ shares
    if by_chance > _MOST_CHANCE_AGREEMENT or same.mean() < 1 - _MOST_DISAGREEMENT:
        return 0
    return int(np.isin(np.asarray(new.episode), theirs[same]).sum())


def _shared_run(earlier: Ints, later: Ints) -> int:
    """For how many rows `earlier` runs as `later` begins, if it does so until one of them ends.

    The run must hold the opening of `later`: its first rows, up to where they become too unlikely
    to appear elsewhere by chance. If the opening does appear twice in a file, the log has a routine
    that the estimate missed, and nothing is concluded.
    """
    needed = np.log(len(earlier) / _CHANCE_OF_A_MATCH)
    last = first(np.cumsum(_surprisals(later[:_STUDIED_ROWS])) >= needed)
    if last is None:
        return 0
    opening, text = later[: last + 2].tobytes(), earlier.tobytes()
    if text.count(opening) != 1 or later.tobytes().count(opening) != 1:
        return 0
    run = earlier[text.index(opening) // earlier.itemsize :][: len(later)]
    return len(run) if np.array_equal(run, later[: len(run)]) else 0


def _surprisals(rows: Ints) -> Floats:
    """For each row but the first, -log of how often it follows the row before, elsewhere."""
    _, row = np.unique(rows, return_inverse=True)
    _, pair = np.unique(row[:-1] * len(rows) + row[1:], return_inverse=True)
    followed, met = np.bincount(pair)[pair] - 1, np.bincount(row[:-1])[row[:-1]] - 1
    return np.asarray(-np.log((followed + 0.5) / (met + 1)))


def _merged_labels(labels: Sequence[Sequence[Any]]) -> tuple[tuple[Any, ...], list[Ints]]:
    """All the labels, and for each table the new number of each of its own, and then -1."""
    merged: list[Any] = []
    numbers: list[Ints] = []
    for own in labels:
        merged += [x for x, i in zip(own, find_labels(own, merged), strict=True) if i < 0]
        numbers.append(np.array([*find_labels(own, merged), -1], np.int32))
    if merged and isinstance(merged[0], str):  # The first table decides whether labels are text.
        merged = list(map(label_text, merged))
    return tuple(merged), numbers


def _merged_units(tables: Sequence[Table]) -> tuple[Any, list[Ints]]:
    """Like `_merged_labels`, for units. None unless every table has units."""
    own = [table.units for table in tables if table.units is not None]
    if len(own) < len(tables):
        return None, []
    hashes, seen_at, index = np.unique(np.concatenate(own), return_index=True, return_inverse=True)
    order = np.argsort(seen_at)
    numbers = np.argsort(order).astype(np.int32)[index]
    return hashes[order], np.split(numbers, np.cumsum([len(units) for units in own[:-1]]))


def _merged_rows(tables: Sequence[Table], name: str) -> Any:
    parts = [getattr(table, name) for table in tables]
    n_absent = sum(part is None for part in parts)
    if n_absent == len(parts) or (n_absent and name not in _ABSENT):
        return None
    if name in ("step", "time") and len({table.dated for table in tables}) > 1:
        return None
    filled = [
        np.full(len(table.state), _ABSENT[name]) if part is None else part
        for table, part in zip(tables, parts, strict=True)
    ]
    return np.concatenate(filled)


def _merged_features(tables: Sequence[Table], attribute: str) -> list[Feature]:
    """Each column that some table has, with missing values for the rows of those that lack it."""
    by_name = [{x.name: x for x in getattr(table, attribute)} for table in tables]
    merged = []
    for name in dict.fromkeys(name for own in by_name for name in own):
        present = [own[name] for own in by_name if name in own]
        feature = present[-1]
        if feature.labels is not None:
            labels = sorted({label for x in present for label in x.labels or ()})
            feature = feature._replace(labels=tuple(labels))
        values = [
            own[name].numbered_as(feature.labels).values
            if name in own and (own[name].labels is None) == (feature.labels is None)
            else np.full(len(table.state), feature.missing)
            for table, own in zip(tables, by_name, strict=True)
        ]
        merged.append(feature._replace(values=np.concatenate(values)))
    return merged
