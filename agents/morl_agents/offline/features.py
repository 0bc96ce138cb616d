"""From a log's columns to features, and the chance of each action given them.

Practice is predicted by a logistic regression and by boosted trees, and the rewards and endings by
boosted trees. Each is fitted on one half of the units and predicts for the other. The predictions
then join the features, so that the linear values of `values.py` can follow a sharp edge.
"""

import warnings
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from morl_agents.offline.rows import ENDED, N_FOLDS, Column, LoggedRows, sums_by
from morl_envs._support.arrays import Floats, Ints

_MOST_INDICATORS, _LEAST_ROWS_OF_A_LABEL = 40, 10
_KNOTS = (0.1, 0.3, 0.5, 0.7, 0.9)
# Only the few columns that say most about actions and rewards get hinges, and products.
_MOST_BENT, _MOST_FACTORS = 7, 7
_ROWS_PER_FEATURE = 40  # A short log gets no hinges or products.
_BORROWED_ROWS = 10
_LEAST_TRAINING_ROWS, _MOST_TRAINING_ROWS, _BLENDING_ROWS = 50, 100_000, 12_000
_BOOSTING = {
    "max_iter": 30,
    "learning_rate": 0.2,
    "max_leaf_nodes": 8,
    "max_bins": 127,
    "min_samples_leaf": 30,
    "l2_regularization": 5.0,
    "early_stopping": False,
    "random_state": 0,
}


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
        targets = standardized(outcomes(rows, n_actions))
        self._encoders = [
            _Numbers(column.values, bends=column.name not in straight)
            if column.labels is None
            else _Labels(column, rows, targets)
            for column in rows.columns
        ]
        plain = self.plain(raw_values(rows.columns), rows.fold)
        self._mean, self._scale = plain.values.mean(axis=0), spread(plain.values)
        room = rows.count.sum() / _ROWS_PER_FEATURE - len(plain.block)
        scaled = (plain.values - self._mean) / self._scale
        relevance = sum(((x.T @ targets) ** 2).sum(axis=1) for x in (scaled, np.abs(scaled)))
        ranked = np.argsort(-relevance, kind="stable")

        bent = [j for j in dict.fromkeys(plain.block[ranked]) if len(self._encoders[j].knots)]
        self._bent = bent[: int(np.clip(room / len(_KNOTS), 0, _MOST_BENT))]
        hinges, factors = len(_KNOTS) * len(self._bent), ranked[:_MOST_FACTORS]
        pairs = [(i, j) for i, j in combinations(factors, 2) if plain.block[i] != plain.block[j]]
        self._pairs = np.array(pairs[: max(int(room - hinges), 0)], int).reshape(-1, 2)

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
        bounded = scaled.clip(-3, 3)
        return _joined([*parts, bounded[:, self._pairs[:, 0]] * bounded[:, self._pairs[:, 1]]])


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


class Learners:
    """Cross-fitted predictions of the action, the rewards and the ending.

    Args:
        rows: the log.
        n_actions: A.
        expansion: of its columns.
    """

    def __init__(self, rows: LoggedRows, n_actions: int, expansion: Expansion) -> None:
        self._expansion, self._n_actions = expansion, n_actions
        raw, half = raw_values(rows.columns), _half(rows.fold)
        self._plain_shares = np.bincount(rows.action, rows.count, n_actions) / rows.count.sum()
        self._models = []
        for side in (0, 1):
            training = np.flatnonzero(half != side)
            every = 1 + len(training) // _MOST_TRAINING_ROWS
            self._models.append(self._fitted(rows, raw, training[::every]))
        checked = np.arange(0, len(rows), 1 + len(rows) // _BLENDING_ROWS)
        chances = self._candidates(raw[checked], rows.fold[checked])[0]
        taken = chances[:, np.arange(len(checked)), rows.action[checked]]
        self._blend = _likeliest_blend(taken, rows.count[checked])

    def predict(self, raw: Floats, fold: Ints) -> tuple[Floats, Floats]:
        """The chances (n, A) of the actions, and the expected rewards and ending (n, d + 1)."""
        chances, expected = self._candidates(raw, fold)
        return np.tensordot(self._blend, chances, 1), expected

    def _fitted(self, rows: LoggedRows, raw: Floats, training: Ints) -> tuple[Any, Any, list[Any]]:
        """The two classifiers, and a regressor for each reward and the ending; None for none."""
        # scikit-learn takes a second to import, and a log with only a state does not need it.
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression

        results = outcomes(rows, 0)[training]
        plain = self._expansion.plain(raw[training], rows.fold[training]).values
        count, action = rows.count[training], rows.action[training]
        weight = None if (count == 1).all() else count
        if count.sum() < _LEAST_TRAINING_ROWS or len(np.unique(action)) < 2 or not plain.size:
            return None, None, [None] * results.shape[1]
        terms = self._expansion.terms(raw[training], rows.fold[training]).values
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # The blend judges the fit.
            logistic = LogisticRegression(C=0.1, max_iter=60, tol=1e-3).fit(terms, action, weight)
        trees = HistGradientBoostingClassifier(**_BOOSTING).fit(plain, action, weight)
        regressors = [
            HistGradientBoostingRegressor(**_BOOSTING).fit(plain, y, weight) if np.ptp(y) else None
            for y in results.T
        ]
        return logistic, trees, regressors

    def _candidates(self, raw: Floats, fold: Ints) -> tuple[Floats, Floats]:
        """The chances (3, n, A) by the plain shares and each classifier, and the rest."""
        chances = np.tile(self._plain_shares, (3, len(raw), 1))
        expected = np.zeros((len(raw), len(self._models[0][2])))
        for side, (logistic, trees, regressors) in enumerate(self._models):
            rows = np.flatnonzero(_half(fold) == side)
            if logistic is None or not len(rows):
                continue
            plain = self._expansion.plain(raw[rows], fold[rows]).values
            terms = self._expansion.terms(raw[rows], fold[rows]).values
            chances[1:, rows] = 0
            chances[1][np.ix_(rows, logistic.classes_)] = logistic.predict_proba(terms)
            chances[2][np.ix_(rows, trees.classes_)] = trees.predict_proba(plain)
            for j, regressor in enumerate(regressors):
                if regressor is not None:
                    expected[rows, j] = regressor.predict(plain)
        return chances, expected


def raw_values(columns: Sequence[Column], *, following: bool = False) -> Floats:
    """The columns side by side, (n, columns)."""
    return np.column_stack([c.following if following else c.values for c in columns])


def outcomes(rows: LoggedRows, n_actions: int) -> Floats:
    """Side by side: an indicator for each of so many actions, the rewards, and the ending."""
    taken = rows.action[:, None] == np.arange(n_actions)
    return np.column_stack([taken, rows.reward, rows.outcome == ENDED])


def _half(fold: Ints) -> Ints:
    return fold % 2


def _likeliest_blend(chances: Floats, count: Floats) -> Floats:
    """Weights for candidates that gave the actions taken these chances (k, n), by EM."""
    blend = np.full(len(chances), 1 / len(chances))
    for _ in range(200):
        blend *= chances @ (count / (blend @ chances)) / count.sum()
    return blend


def _joined(parts: Sequence[Floats]) -> Terms:
    block = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
    return Terms(np.hstack(parts, dtype=float), block)


def spread(values: Floats) -> Floats:
    """Each column's standard deviation, or 1 where only rounding makes it vary."""
    deviation = values.std(axis=0)
    return np.where(deviation > 1e-12 * np.abs(values).max(axis=0, initial=0), deviation, 1)


def standardized(values: Floats) -> Floats:
    return np.asarray((values - values.mean(axis=0)) / spread(values))
