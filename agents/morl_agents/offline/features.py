"""From a log's columns to features, and the chance of each action given them.

The action, the rewards and the ending are each predicted by a linear model, and by boosted trees
that are given its answer too. They are fitted on some units and predict for the others. The
predictions then join the features, so that the linear values of `values.py` can follow an edge.
"""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from morl_agents.offline.rows import ENDED, N_FOLDS, Column, LoggedRows, sums_by
from morl_envs._support.arrays import Floats, Ints

_MOST_INDICATORS, _LEAST_ROWS_OF_A_LABEL = 40, 10
_KNOTS = (0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95)
# Only the few columns that say most about actions and rewards get hinges, and the few
# products that add most are kept.
_MOST_BENT, _MOST_PRODUCTS = 5, 12
_MOST_DEVIATIONS = 3  # Of a factor, so that a product has no wild values.
_ROWS_PER_FEATURE = 40  # A short log gets no hinges or products.
_BORROWED_ROWS = 10
_LEAST_TRAINING_ROWS, _MOST_TRAINING_ROWS, _CHECKED_ROWS = 50, 60_000, 12_000
_LEAST_ROWS_FOR_TREES = 200
_SHORT_LOG = 15_000  # Up to so many rows the learners leave out a fold each, and beyond that half.
_BOOSTING = {
    "max_iter": 80,
    "learning_rate": 0.25,
    "max_leaf_nodes": 10,
    "max_bins": 127,
    "min_samples_leaf": 20,
    "l2_regularization": 5.0,
    "early_stopping": True,
    "n_iter_no_change": 5,
    "tol": 3e-4,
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
        every = 1 + len(rows) // _CHECKED_ROWS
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


class Learners:
    """Cross-fitted predictions of the action, the rewards and the ending.

    Args:
        rows: the log.
        n_actions: A.
        expansion: of its columns.
    """

    def __init__(self, rows: LoggedRows, n_actions: int, expansion: Expansion) -> None:
        self._expansion = expansion
        self._n_parts = N_FOLDS if len(rows) <= _SHORT_LOG else 2
        raw, part = raw_values(rows.columns), rows.fold % self._n_parts
        shares = np.bincount(rows.action, rows.count, n_actions) / rows.count.sum()
        self._models = []
        for held_out in range(self._n_parts):
            training = np.flatnonzero(part != held_out)
            training = training[:: 1 + len(training) // _MOST_TRAINING_ROWS]
            terms = expansion.terms(raw[training], rows.fold[training])
            plain = terms.values[:, terms.block < raw.shape[1]]
            results, action = outcomes(rows, 0)[training], rows.action[training]
            self._models.append(
                _Models(terms.values, plain, action, results, rows.count[training], shares)
            )
        checked = np.arange(0, len(rows), 1 + len(rows) // _CHECKED_ROWS)
        chances, _ = self._candidates(
            expansion.terms(raw[checked], rows.fold[checked]), rows.fold[checked]
        )
        taken = chances[:, np.arange(len(checked)), rows.action[checked]]
        self._blend = _likeliest_blend(taken, rows.count[checked])

    def predict(self, terms: Terms, fold: Ints) -> tuple[Floats, Floats]:
        """The chances (n, A) of the actions, and the expected rewards and ending (n, d + 1)."""
        chances, expected = self._candidates(terms, fold)
        return np.tensordot(self._blend, chances, 1), expected

    def _candidates(self, terms: Terms, fold: Ints) -> tuple[Floats, Floats]:
        """`_Models.predict`, each row by the models that did not see it."""
        is_plain = terms.block < self._expansion.n_columns
        sides = [np.flatnonzero(fold % self._n_parts == i) for i in range(self._n_parts)]
        chances, expected = zip(
            *(
                models.predict(terms.values[rows], terms.values[np.ix_(rows, is_plain)])
                for models, rows in zip(self._models, sides, strict=True)
            ),
            strict=True,
        )
        order = np.argsort(np.concatenate(sides))
        return np.concatenate(chances, axis=1)[:, order], np.concatenate(expected)[order]


class _Models:
    """What some of the rows teach. Linear models catch the smooth part, and trees the rest.

    Args:
        terms: (m, f), all features.
        plain: (m, g), those without hinges and products, which trees do not need.
        action: (m,).
        results: (m, k), the rewards and the ending.
        count: (m,).
        shares: (A,), of the actions in the whole log.
    """

    def __init__(
        self,
        terms: Floats,
        plain: Floats,
        action: Ints,
        results: Floats,
        count: Floats,
        shares: Floats,
    ) -> None:
        # scikit-learn takes a second to import, and a log with only a state does not need it.
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression, Ridge

        self._shares, self._n_results = shares, results.shape[1]
        self._scales = (
            spread(results) if len(results) else results
        )  # So that one tolerance suits every unit.
        self._linear: Any = None
        self._logistic: Any = None
        self._classifier: Any = None
        self._regressors: dict[int, Any] = {}
        if count.sum() < _LEAST_TRAINING_ROWS or not terms.size:
            return
        weight = None if (count == 1).all() else count
        self._linear = Ridge(alpha=_BORROWED_ROWS).fit(terms, results, weight)
        if len(np.unique(action)) > 1:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)  # The blend judges the fit.
                self._logistic = LogisticRegression(C=0.1, max_iter=60, tol=1e-3)
                self._logistic.fit(terms, action, weight)
        if len(terms) < _LEAST_ROWS_FOR_TREES:
            return

        smooth = self._linear.predict(terms).reshape(results.shape)
        for j in np.flatnonzero(np.ptp(results, axis=0)).tolist():
            inputs = np.column_stack([plain, smooth[:, j]])
            self._regressors[j] = HistGradientBoostingRegressor(**_BOOSTING)
            self._regressors[j].fit(inputs, results[:, j] / self._scales[j], weight)
        # The rows that stop the boosting must hold every action.
        common = np.flatnonzero(np.bincount(action)[action] >= _LEAST_ROWS_OF_A_LABEL)
        if len(np.unique(action[common])) > 1:
            inputs = np.hstack([plain, self._logistic.predict_proba(terms)])[common]
            self._classifier = HistGradientBoostingClassifier(**_BOOSTING)
            self._classifier.fit(inputs, action[common], None if weight is None else weight[common])

    def predict(self, terms: Floats, plain: Floats) -> tuple[Floats, Floats]:
        """The chances (3, m, A) by the shares and by each classifier, and the results (m, k)."""
        chances = np.tile(self._shares, (3, len(terms), 1))
        if self._linear is None or not len(terms):
            return chances, np.zeros((len(terms), self._n_results))
        expected = self._linear.predict(terms).reshape(len(terms), -1)
        for j, regressor in self._regressors.items():
            inputs = np.column_stack([plain, expected[:, j]])
            expected[:, j] = self._scales[j] * regressor.predict(inputs)
        if self._logistic is not None:
            smooth = self._logistic.predict_proba(terms)
            chances[1] = 0
            chances[1][:, self._logistic.classes_] = smooth
        if self._classifier is not None:
            chances[2] = 0
            sharp = self._classifier.predict_proba(np.hstack([plain, smooth]))
            chances[2][:, self._classifier.classes_] = sharp
        return chances, expected


def raw_values(columns: Sequence[Column], *, following: bool = False) -> Floats:
    """The columns side by side, (n, columns)."""
    return np.column_stack([c.following if following else c.values for c in columns])


def outcomes(rows: LoggedRows, n_actions: int) -> Floats:
    """Side by side: an indicator for each of so many actions, the rewards, and the ending."""
    taken = rows.action[:, None] == np.arange(n_actions)
    return np.column_stack([taken, rows.reward, rows.outcome == ENDED])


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
