"""States from a sheet's columns: joined, cut into bands, and ended by the terminal ones."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from morl_envs._support import checks
from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.text import listing, quoted
from morl_envs.tables.columns import find_column, require_column, role_of
from morl_envs.tables.labels import is_numeral, read_labels
from morl_envs.tables.numbers import NumberReader
from morl_envs.tables.scheme import SEPARATOR, StateScheme, band_labels, plain_label
from morl_envs.tables.sheet import Sheet

Bands = Mapping[str, int | Sequence[float]]
_MAX_BANDS = 1000


def make_scheme(
    sheet: Sheet, columns: list[int], numbers: NumberReader, bands: Bands, terminal: Sequence[Any]
) -> StateScheme:
    """The scheme for these state columns. A number of bands becomes the column's quantiles."""
    if not isinstance(bands, Mapping):
        raise TypeError(f"bands must be a mapping such as {{'age': [40, 65]}}, not {bands!r}")
    names = tuple(sheet.header[i] for i in columns)
    edges = {}
    for name, given in bands.items():
        found = find_column(str(name), names, "bands")
        if found is None:
            raise ValueError(
                f"bands: {quoted(name)} is not among the state's columns, {listing(names)}; add it "
                "to the state option"
            )
        if np.ndim(given) == 0:
            count = checks.whole_number(f"bands[{name!r}]", given)
            if not 2 <= count <= _MAX_BANDS:
                raise ValueError(f"bands[{name!r}] must be 2 to {_MAX_BANDS} bands, or their edges")
            cuts = _quantile_edges(numbers.as_shown(columns[found]), count)
        else:
            cuts = checks.float_array(f"bands[{name!r}]", given)
            if cuts.ndim != 1 or not cuts.size or not (np.diff([*cuts, np.inf]) > 0).all():
                raise ValueError(f"bands[{name!r}] must be finite edges that rise, not {given!r}")
        edges[names[found]] = tuple(cuts.tolist())
    return StateScheme(names, edges, tuple(map(plain_label, terminal)))


def scheme_columns(sheet: Sheet, scheme: StateScheme) -> list[int]:
    """The positions of the scheme's columns. For a single one, a column `state` will do."""
    header, place = sheet.header, sheet.header_place
    called_state = [i for i, name in enumerate(header) if role_of(name) == "state"]
    if (
        len(scheme.columns) == 1
        and find_column(scheme.columns[0], header, place) is None
        and called_state
    ):
        return called_state[:1]
    cure = "the states are made from it, so add it"
    return [require_column(name, header, place, cure) for name in scheme.columns]


def read_states(
    sheet: Sheet, numbers: NumberReader, scheme: StateScheme, *groups: list[int]
) -> tuple[tuple[Any, ...], list[Ints]]:
    """The states' labels, and for each group of columns every row's index into them.

    A group has a position for each of the scheme's columns. The index is -1 where a cell is empty,
    or is no number in a column of bands.
    """
    if len(scheme.columns) == 1 and not scheme.edges:
        return read_labels(sheet, *(group[0] for group in groups))
    by_column = list(zip(*groups, strict=True))
    labels: list[tuple[str, ...]] = [()]
    state = np.zeros(len(groups) * sheet.n_rows, np.int64)
    for name, columns in zip(scheme.columns, by_column, strict=True):
        parts, part = _read_parts(sheet, numbers, columns, scheme.edges.get(name))
        pairs = pa.array(state * len(parts) + part, mask=(state < 0) | (part < 0))
        encoded = pairs.dictionary_encode()
        state = np.asarray(encoded.indices.fill_null(-1), np.int64)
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
    return tuple(joined), np.split(state.astype(np.int32), len(groups))


def state_faults(
    sheet: Sheet, numbers: NumberReader, scheme: StateScheme, columns: list[int], rows: Ints
) -> Iterator[tuple[int, int, str]]:
    """For rows that have no state: the row, a column that is at fault, and the cause."""
    number_fault = cache(numbers.fault)
    for name, column in zip(scheme.columns, columns, strict=True):
        banded = name in scheme.edges
        faulty = ~np.isfinite(numbers.values(column)) if banded else sheet.blank(column)
        found = rows[faulty[rows]]
        for row, cell in zip(found.tolist(), sheet.texts(column)[found], strict=True):
            yield row, column, number_fault(cell) if banded else sheet.empty_cell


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
        sheet.notices.append(
            f"{sheet.name}: {quoted(word)} ends an episode in any of the columns {listing(names)}; "
            f"for one alone, give {quoted(f'{names[0]}={word}')} with the terminal_states option"
        )
    return rows


def _read_parts(
    sheet: Sheet, numbers: NumberReader, columns: Sequence[int], edges: Sequence[float] | None
) -> tuple[list[str], Ints]:
    """The labels of one column of the state, and every row's index into them."""
    if edges is not None:
        values = np.concatenate([numbers.as_shown(column) for column in columns])
        return band_labels(edges), np.where(np.isfinite(values), np.digitize(values, edges), -1)
    labels, indices = read_labels(sheet, *columns)
    parts, merged = np.unique(np.array(list(map(plain_label, labels)), object), return_inverse=True)
    return parts.tolist(), np.append(merged, -1)[np.concatenate(indices)]


def _quantile_edges(values: Floats, count: int) -> Floats:
    """Edges for bands of about equal size. Equal values share a band, so there may be fewer."""
    ordered = np.sort(values[np.isfinite(values)])
    if not ordered.size:
        return ordered
    edges = ordered[np.arange(1, count) * len(ordered) // count]
    # An edge at the least value would leave the first band empty, so it moves up to the next.
    above_least = ordered[np.searchsorted(ordered, ordered[0], side="right") :][:1]
    return np.unique(np.maximum(edges, above_least)) if above_least.size else above_least
