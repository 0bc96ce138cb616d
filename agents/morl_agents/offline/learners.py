"""Cross-fitted predictions of a row's action, rewards and ending, by scikit-learn.

Each is predicted by a linear model, and by boosted trees that are given its answer too. They are
fitted on some units and predict for the others. The predictions then join the features, so that the
linear values of `values.py` can follow an edge.
"""

import warnings
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from morl_agents.offline.features import Expansion, Terms, outcomes, raw_values, spread
from morl_agents.offline.rows import LoggedRows
from morl_envs._support.arrays import Floats, Ints
from morl_envs.tables.units import N_FOLDS

_RIDGE, _LEAST_ROWS_OF_AN_ACTION = 10.0, 10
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
        # scikit-learn's draws depend on how classes are numbered, and that follows the files.
        appearing = dict.fromkeys([*rows.action[:_CHECKED_ROWS].tolist(), *range(n_actions)])
        self._number = np.argsort(list(appearing))
        action = self._number[rows.action]
        shares = np.bincount(action, rows.count, n_actions) / rows.count.sum()
        self._models = []
        for held_out in range(self._n_parts):
            training = np.flatnonzero(part != held_out)
            training = training[:: 1 + len(training) // _MOST_TRAINING_ROWS]
            terms = expansion.terms(raw[training], rows.fold[training])
            plain = terms.values[:, terms.block < raw.shape[1]]
            results, count = outcomes(rows, 0)[training], rows.count[training]
            self._models.append(
                _Models(terms.values, plain, action[training], results, count, shares)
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
        by_row = np.concatenate(chances, axis=1)[:, order]
        return by_row[..., self._number], np.concatenate(expected)[order]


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
        self._shares, self._n_results = shares, results.shape[1]
        self._linear: Any = None
        self._logistic: Any = None
        self._classifier: Any = None
        self._regressors: dict[int, Any] = {}
        if count.sum() < _LEAST_TRAINING_ROWS or not terms.size:
            return
        self._scales = spread(results)  # So that one tolerance suits every unit.
        weight = None if (count == 1).all() else count
        self._linear = Ridge(alpha=_RIDGE).fit(terms, results, weight)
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
        common = np.flatnonzero(np.bincount(action)[action] >= _LEAST_ROWS_OF_AN_ACTION)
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


def _likeliest_blend(chances: Floats, count: Floats) -> Floats:
    """Weights for candidates that gave the actions taken these chances (k, n), by EM."""
    blend = np.full(len(chances), 1 / len(chances))
    for _ in range(200):
        blend *= chances @ (count / (blend @ chances)) / count.sum()
    return blend
