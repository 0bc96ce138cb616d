"""From a log's columns to features: numbers, indicators, hinges and products."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from morl_agents.offline.rows import ENDED, Column, LoggedRows, sums_by
from morl_envs._support.arrays import Floats, Ints
from morl_envs.tables.units import N_FOLDS

_MOST_INDICATORS, _LEAST_ROWS_OF_A_LABEL = 40, 10
_KNOTS = (0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95)
# Only the few columns that say most about actions and rewards get hinges, and the few
# products that add most are kept.
_MOST_BENT, _MOST_PRODUCTS = 5, 12
_MOST_DEVIATIONS = 3  # Of a factor, so that a product has no wild values.
_ROWS_PER_FEATURE = 40  # A short log gets no hinges or products.
_BORROWED_ROWS = 10
_SEARCHED_ROWS = 12_000


class Terms(NamedTuple):
    """Features (n, f), and for each the block whose members tend to matter together."""

    values: Floats
    block: Ints


class Expansion:
    """Each column as it is, then with hinges at its quantiles, then in products with others.

    Args:
        rows: the log, with at least one column.
        n_actions: A.
        straight: columns that get no hinges, since values are extrapolated along them.
    """

    def __init__(self, rows: LoggedRows, n_actions: int, straight: Sequence[str] = ()) -> None:
        self.n_columns, targets = len(rows.columns), standardized(outcomes(rows, n_actions))
        self._encoders = [
            _Numbers(column.values, bends=column.name not in straight)
            if column.labels is None
            else _Labels(column, rows, targets)
            for column in rows.columns
        ]
        plain = self.plain(raw_values(rows.columns), rows.fold)
        self._mean, self._scale = plain.values.mean(axis=0), spread(plain.values)
        room = rows.count.sum() / _ROWS_PER_FEATURE - len(plain.block)
        every = 1 + len(rows) // _SEARCHED_ROWS
        scaled, targets = (plain.values[::every] - self._mean) / self._scale, targets[::every]
        relevance = sum(((x.T @ targets) ** 2).sum(axis=1) for x in (scaled, np.abs(scaled)))
        ranked = np.argsort(-relevance, kind="stable")

        bent = [j for j in dict.fromkeys(plain.block[ranked]) if len(self._encoders[j].knots)]
        self._bent = bent[: int(np.clip(room / len(_KNOTS), 0, _MOST_BENT))]
        n_products = int(np.clip(room - len(_KNOTS) * len(self._bent), 0, _MOST_PRODUCTS))
        self._pairs = _telling_pairs(scaled, plain.block, targets)[:n_products]

    def plain(self, raw: Floats, fold: Ints) -> Terms:
        """Numbers and indicators, for cells `raw` (n, columns). A block is a column."""
        parts = [encoder(x, fold) for encoder, x in zip(self._encoders, raw.T, strict=True)]
        return _joined(parts)

    def terms(self, raw: Floats, fold: Ints) -> Terms:
        """All features. Each column has a block, its hinges another, and the products share one."""
        plain = self.plain(raw, fold)
        scaled = (plain.values - self._mean) / self._scale
        parts = [scaled[:, plain.block == j] for j in range(raw.shape[1])]
        for j in self._bent:
            # Each hinge opens toward the nearer tail, so that they overlap little.
            knots = self._encoders[j].knots
            parts.append(np.maximum(np.where(knots < 0, -1, 1) * (parts[j][:, :1] - knots), 0))
        bounded = scaled.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        return _joined([*parts, bounded[:, self._pairs[:, 0]] * bounded[:, self._pairs[:, 1]]])


def _telling_pairs(scaled: Floats, block: Ints, targets: Floats) -> Ints:
    """Pairs (k, 2) of different columns' features, by what their products add about `targets`."""
    left = targets - scaled @ np.linalg.lstsq(scaled.T @ scaled, scaled.T @ targets)[0]
    bounded = scaled.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
    told = sum(((bounded.T * y) @ bounded) ** 2 for y in standardized(left).T)
    told = told / ((bounded**2).T @ bounded**2 + 1)
    pairs = np.argwhere(block[:, None] < block)
    return pairs[np.argsort(-told[pairs[:, 0], pairs[:, 1]], kind="stable")]


class _Numbers:
    """A column of numbers, without its wildest ones, and an indicator of its empty cells."""

    def __init__(self, values: Floats, *, bends: bool) -> None:
        filled = values[np.isfinite(values)]
        self._has_empty = len(filled) < len(values)
        filled = filled if len(filled) else np.zeros(1)
        low, high = np.quantile(filled, [0.001, 0.999])
        self._range = (low, high) if low < high and bends else (filled.min(), filled.max())
        self._usual = float(np.median(filled))
        knots = np.unique(np.quantile(filled, _KNOTS, method="lower")) if bends else np.zeros(0)
        knots = knots[(self._range[0] < knots) & (knots < self._range[1])]
        numbers = self(values, np.zeros(0, int))[:, :1]
        self.knots: Floats = (knots - numbers.mean()) / spread(numbers)

    def __call__(self, values: Floats, fold: Ints) -> Floats:
        is_empty = ~np.isfinite(values)
        numbers = np.where(is_empty, self._usual, values).clip(*self._range)
        return np.column_stack([numbers, is_empty] if self._has_empty else [numbers])


class _Labels:
    """Indicators of the commonest labels.

    Where there are many more, as with a column of shops, each label also stands for the mean of
    the actions and rewards that it has in the other folds.
    """

    knots: Floats = np.zeros(0)

    def __init__(self, column: Column, rows: LoggedRows, targets: Floats) -> None:
        self._empty = size = len(column.labels or ())
        label = self._positions(column.values)
        counts = np.bincount(label, rows.count, size + 1)
        common = np.argsort(-counts, kind="stable")[:_MOST_INDICATORS]
        self._common = common[counts[common] >= _LEAST_ROWS_OF_A_LABEL]
        self._means = np.zeros((N_FOLDS, size + 1, 0))
        if np.count_nonzero(counts) > _MOST_INDICATORS:
            weighted = rows.count[:, None] * np.column_stack([targets, np.ones(len(rows))])
            cell = rows.fold.astype(int) * (size + 1) + label
            sums = sums_by(cell, weighted, N_FOLDS * (size + 1)).reshape(N_FOLDS, size + 1, -1)
            others = sums.sum(axis=0) - sums
            self._means = others[..., :-1] / (others[..., -1:] + _BORROWED_ROWS)

    def __call__(self, values: Floats, fold: Ints) -> Floats:
        label = self._positions(values)
        return np.hstack([label[:, None] == self._common, self._means[fold, label]])

    def _positions(self, values: Floats) -> Ints:
        return np.nan_to_num(values, nan=self._empty).astype(np.int64)


def raw_values(columns: Sequence[Column], *, following: bool = False) -> Floats:
    """The columns side by side, (n, columns)."""
    return np.column_stack([c.following if following else c.values for c in columns])


def outcomes(rows: LoggedRows, n_actions: int) -> Floats:
    """Side by side: an indicator for each of so many actions, the rewards, and the ending."""
    taken = rows.action[:, None] == np.arange(n_actions)
    return np.column_stack([taken, rows.reward, rows.outcome == ENDED])


def _joined(parts: Sequence[Floats]) -> Terms:
    block = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
    return Terms(np.hstack(parts, dtype=float), block)


def spread(values: Floats) -> Floats:
    """Each column's standard deviation, or 1 where only rounding makes it vary."""
    deviation = values.std(axis=0)
    return np.where(deviation > 1e-12 * np.abs(values).max(axis=0, initial=0), deviation, 1)


def standardized(values: Floats) -> Floats:
    return np.asarray((values - values.mean(axis=0)) / spread(values))
