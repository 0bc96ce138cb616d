"""States and features from a sheet's columns: joined, cut into bands, or left as they are."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from morl_envs._support import checks
from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.errors import Message, Option
from morl_envs._support.text import listing, quoted
from morl_envs.tables.cells import (
    MISSING,
    Sheet,
    encode,
    holds_mostly_numbers,
    is_numeral,
    number_fault,
    read_labels,
    settle_decimal,
    shown_values,
    text_of,
)
from morl_envs.tables.roles import find_column, require_column, role_of
from morl_envs.tables.table import (
    SEPARATOR,
    Feature,
    StateScheme,
    band_labels,
    option_error,
    plain_label,
)

Bands = Mapping[str, int | Sequence[float]]
_MAX_BANDS = 1000
# Rounding a quantile may move this share of a band's rows to the next band.
_MOST_MOVED = 0.04


def make_scheme(
    parts: Sequence[tuple[Sheet, list[int]]], bands: Bands | None, terminal: Sequence[Any]
) -> StateScheme:
    """The scheme for these sheets, each with the positions of the state's columns.

    A number of bands becomes the column's quantiles, over all the sheets.
    """
    if not isinstance(bands, Mapping | None):
        raise TypeError(f"bands must be a mapping such as {{'age': [40, 65]}}, not {bands!r}")
    names = tuple(parts[0][0].header[i] for i in parts[0][1])
    edges = {}
    for name, given in (bands or {}).items():
        found = find_column(str(name), names, "bands")
        if found is None:
            cause = f"{quoted(name)} is not among the state's columns, {listing(names)}; give "
            raise option_error("bands", cause, Option("state", [*names, name]))
        if np.ndim(given) == 0:
            count = checks.whole_number(f"the number of bands of {name!r}", given)
            if not 2 <= count <= _MAX_BANDS:
                raise option_error("bands", f"give {name!r} 2 to {_MAX_BANDS} bands, or its edges")
            values = [shown_values(sheet, columns[found]) for sheet, columns in parts]
            cuts = _quantile_edges(np.concatenate(values), count)
        else:
            cuts = checks.float_array(f"the edges of {name!r}", given)
            if cuts.ndim != 1 or not cuts.size or not (np.diff([*cuts, np.inf]) > 0).all():
                raise option_error("bands", f"give {name!r} finite edges that rise, not {given!r}")
        edges[names[found]] = tuple(cuts.tolist())
    return StateScheme(names, edges, tuple(map(plain_label, terminal)))


def scheme_columns(sheet: Sheet, scheme: StateScheme) -> list[int]:
    """The positions of the scheme's columns. For a single one, a column `state` will do."""
    called_state = [i for i, name in enumerate(sheet.header) if role_of(name) == "state"]
    if (
        len(scheme.columns) == 1
        and called_state
        and find_column(scheme.columns[0], sheet.header, sheet.header_place) is None
    ):
        return called_state[:1]
    cure = "the states are made from it, so add it"
    return [require_column(sheet, name, cure) for name in scheme.columns]


def read_states(
    sheet: Sheet, scheme: StateScheme, *groups: list[int]
) -> tuple[tuple[Any, ...], list[Ints]]:
    """The states' labels, and for each group of columns every row's index into them.

    A group, such as the next state's, has a position for each of the scheme's columns. The index
    is -1 where a cell is empty, or is no number in a column of bands.
    """
    if not scheme.columns:
        return ("all",), [np.zeros(sheet.n_rows, np.int32) for _ in groups]
    if scheme.is_one_label:
        return read_labels(sheet, *(group[0] for group in groups))
    by_column = list(zip(*groups, strict=True))
    labels: list[tuple[str, ...]] = [()]
    state = np.zeros(len(groups) * sheet.n_rows, np.int32)
    for name, columns in zip(scheme.columns, by_column, strict=True):
        parts, part = _read_parts(sheet, columns, scheme.edges.get(name))
        pairs = pa.array(state * np.int64(len(parts)) + part, mask=(state < 0) | (part < 0))
        encoded = pairs.dictionary_encode()
        state = np.array(encoded.indices.fill_null(-1))
        pairs = (divmod(pair, len(parts)) for pair in encoded.dictionary.to_pylist())
        labels = [(*labels[before], parts[added]) for before, added in pairs]
    joined = [SEPARATOR.join(label) for label in labels]
    if len(set(joined)) < len(joined):
        raise ValueError(
            f"{sheet.name}: cells that hold {SEPARATOR!r} give two states one label; replace it in "
            f"the columns {listing(scheme.columns)}"
        )
    for word in scheme.terminal:
        if not is_numeral(word) and word not in joined:
            state[_rows_in_terminal(sheet, scheme, by_column, word)] = len(joined)
            joined.append(word)
    return tuple(joined), np.split(state, len(groups))


def state_faults(
    sheet: Sheet, scheme: StateScheme, columns: list[int], rows: Ints
) -> Iterator[tuple[int, int, str]]:
    """For rows that have no state: the row, a column that is at fault, and the cause."""
    fault = cache(partial(number_fault, sheet))
    for name, column in zip(scheme.columns, columns, strict=True):
        banded = name in scheme.edges
        faulty = ~np.isfinite(shown_values(sheet, column)) if banded else sheet.blank(column)
        found = rows[faulty[rows]]
        cells = text_of(sheet.table[column].take(found)).to_pylist()
        for row, cell in zip(found.tolist(), cells, strict=True):
            yield row, column, fault(cell) if banded else sheet.empty_cell


def read_feature(
    sheet: Sheet, column: int, name: str, role: str, *, numeric: bool | None = None
) -> Feature:
    """A column as numbers or as labels: by default, whichever most of its cells are."""
    if numeric or (numeric is None and holds_mostly_numbers(sheet, column)):
        own = replace(sheet)  # Where no objective shows the decimal mark, this column may.
        settle_decimal(own, [column], sheet.decimal)
        return Feature(name, role, shown_values(own, column), None)
    missing = () if role == "state" else MISSING
    labels, index = _plain_labels(sheet, [column], missing)
    return Feature(name, role, index, tuple(labels))


def _rows_in_terminal(
    sheet: Sheet, scheme: StateScheme, by_column: list[tuple[int, ...]], word: str
) -> Bools:
    """A word such as Dead in any one column is the whole state; "stage=4" names the column too."""
    name, equals, value = word.partition("=")
    named = find_column(name, scheme.columns, "terminal_states") if equals else None
    if named is not None:
        return np.concatenate([sheet.holds(i, value, f"{value}.0") for i in by_column[named]])
    found = np.array([np.concatenate([sheet.holds(i, word) for i in part]) for part in by_column])
    holders, rows = np.asarray(found.any(axis=1)), np.asarray(found.any(axis=0))
    if (found[holders] != rows).any():
        names = [name for name, holds in zip(scheme.columns, holders, strict=True) if holds]
        meant = Option("terminal_states", [f"{name}={word}" for name in names])
        raise ValueError(
            Message(
                f"{sheet.name}: {quoted(word)} is in the columns {listing(names)}, on different "
                "rows; name those in which it ends an episode, as in ", meant,
            )
        )  # fmt: skip
    return rows


def _read_parts(
    sheet: Sheet, columns: Sequence[int], edges: Sequence[float] | None
) -> tuple[list[str], Ints]:
    """The labels of one column of the state, and every row's index into them."""
    if edges is None:
        return _plain_labels(sheet, columns, ())
    values = np.concatenate([shown_values(sheet, column) for column in columns])
    return band_labels(edges), np.where(np.isfinite(values), np.digitize(values, edges), -1)


def _plain_labels(
    sheet: Sheet, columns: Sequence[int], missing: Sequence[str]
) -> tuple[list[str], Ints]:
    """Sorted labels in which 2.0 is 2, and the index of every cell, column after column."""
    texts, indices = encode(sheet, *columns)
    plain = list(map(plain_label, texts.to_pylist()))
    labels = sorted(set(plain).difference(missing))
    position = {label: i for i, label in enumerate(labels)}
    renumbered = np.array([*(position.get(label, -1) for label in plain), -1], np.int32)
    return labels, renumbered[np.concatenate(indices)]


def _quantile_edges(values: Floats, count: int) -> Floats:
    """Edges for bands of about equal size. Equal values share a band, so there may be fewer."""
    ordered = np.sort(values[np.isfinite(values)])
    if not ordered.size:
        return ordered
    edges = ordered[np.arange(1, count) * len(ordered) // count]
    # An edge at the least value would leave the first band empty, so it moves up to the next.
    above_least = ordered[np.searchsorted(ordered, ordered[0], side="right") :][:1]
    if not above_least.size:
        return above_least
    return np.unique([_rounded(x, ordered, count) for x in np.maximum(edges, above_least)])


def _rounded(edge: float, ordered: Floats, n_bands: int) -> float:
    """The edge with the fewest digits that hardly changes which values lie below it."""
    below, most_moved = ordered.searchsorted(edge), _MOST_MOVED * len(ordered) / n_bands
    for digits in range(1, 16):
        short = float(f"{edge:.{digits}g}")
        moved = abs(ordered.searchsorted(short) - below)
        if moved <= most_moved and ordered[0] < short <= ordered[-1]:
            return short
    return edge
