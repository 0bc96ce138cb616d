"""Tests of what else the logged actions depended on, and of whether the state is enough.

They are heuristics. One that finds nothing proves nothing.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import chdtrc

from morl_agents.offline.features import Expansion, outcomes, raw_values, standardized
from morl_agents.offline.rows import CUT_OFF, ENDED, NO_UNIT, Column, LoggedRows, sums_by
from morl_agents.offline.values import Basis
from morl_envs._support.arrays import Bools, Floats, Ints

CALENDAR, AGE = "the period", "the steps since the start"
STATE, PREVIOUS_STATE = "the state", "the previous state"
TESTED_ROWS = 100_000
_FALSE_ALARMS = 0.001  # The chance that some column seems to predict the action when none does.
_BANDS, _MOST_LABELS = 5, 30
# What is past is adjusted for if leaving it out could bias an effect by this many standard errors.
_MOST_BIAS = 0.5
_SHUFFLES, _LEAST_ERRORS = 20, 4.5
# In nats a row. A long log shows even a dependence that is too slight to matter.
_LEAST_INFORMATION = 0.001


def predicting_the_action(rows: LoggedRows, names: Sequence[str], n_actions: int) -> list[str]:
    """Those of the named columns that predict the action, given the state and the other columns."""
    rows = rows.at_most(TESTED_ROWS)
    suspects = [column for column in rows.columns if column.name in names]
    rest = replace(rows, columns=tuple(c for c in rows.columns if c.name not in names))
    test = _ScoreTest(rest, _plain_basis(rest, n_actions), outcomes(rows, n_actions)[:, :n_actions])
    return [c.name for c in suspects if test.p_value(c) < _FALSE_ALARMS / len(suspects)]


def with_time(rows: LoggedRows, n_actions: int) -> LoggedRows:
    """Add the calendar and a unit's age as columns, each if it predicts the action."""
    tested, chosen = rows.at_most(TESTED_ROWS), []
    candidates, taken = _time_columns(tested), outcomes(tested, n_actions)[:, :n_actions]
    while candidates:
        test = _ScoreTest(tested, _plain_basis(tested, n_actions), taken)
        p_values = [test.p_value(column) for column in candidates]
        if min(p_values) >= _FALSE_ALARMS:
            break
        best = candidates.pop(int(np.argmin(p_values)))
        tested = replace(tested, columns=(*tested.columns, best))
        chosen.append(best.name)
    if not chosen:
        return rows
    return with_columns(rows, [c for c in _time_columns(rows) if c.name in chosen])


def with_columns(rows: LoggedRows, more: Sequence[Column]) -> LoggedRows:
    """Add derived columns. If they are the first, the state joins them, to interact with them."""
    columns = rows.columns
    if not columns and rows.state.any():
        following = np.where(rows.outcome >= 0, rows.outcome, np.nan)
        state = Column(STATE, rows.state.astype(float), following, _state_labels(rows), False)
        columns = (state,)
    return replace(rows, columns=(*columns, *more))


def confounding_past(
    rows: LoggedRows, basis: Basis, n_actions: int, objectives: Sequence[str]
) -> list[Column]:
    """The previous action and rewards, each if it predicts both the action and what follows.

    Where only the state is known, the previous state is added if it predicts what follows.

    Args:
        rows: the log.
        basis: the features that are adjusted for already.
        n_actions: A.
        objectives: their names.
    """
    if not rows.follows.any():
        return []
    top = np.arange(min(len(rows), TESTED_ROWS))
    tested, basis = rows.take(top), basis.take(top)
    taken, results = np.hsplit(outcomes(tested, n_actions), [n_actions])
    of_action = _ScoreTest(tested, basis, taken)
    of_results = _ScoreTest(tested, basis._replace(dense=np.hstack([basis.dense, taken])), results)
    found = []
    for column in _past(tested, n_actions, objectives):
        if of_action.p_value(column) < _FALSE_ALARMS:
            bias = np.sqrt(of_action.explained(column) * of_results.explained(column) * len(rows))
            if bias > _MOST_BIAS:
                found.append(column.name)
    past = [c for c in _past(rows, n_actions, objectives) if c.name in found] if found else []
    if not any(column.in_table for column in rows.columns) and _state_is_too_coarse(rows):
        past.append(_previous(rows, PREVIOUS_STATE, rows.state.astype(float), _state_labels(rows)))
    return past


def _time_columns(rows: LoggedRows) -> list[Column]:
    """The calendar and a unit's age, as far as the rows show them.

    A row's next period is taken to be its own, so that values are those of one period's practice.
    """
    clocks, is_first = [], rows.position == 0
    has_age = bool((rows.position > 0).any())
    if rows.time is not None and is_first.any():
        begin_together = np.ptp(rows.time[is_first]) == 0
        # Numbered steps at which all units begin alike count their age, like visits 1, 2, 3.
        if rows.dated or not begin_together:
            clocks.append(Column(CALENDAR, rows.time, rows.time, in_table=False))
            has_age &= not begin_together
    if has_age:
        age = rows.position.astype(float)
        clocks.append(Column(AGE, age, age + 1, in_table=False))
    return clocks


def _past(rows: LoggedRows, n_actions: int, objectives: Sequence[str]) -> list[Column]:
    """The previous action, and each previous reward."""
    labels = tuple(map(str, range(n_actions)))
    past = [_previous(rows, "the previous action", rows.action.astype(float), labels)]
    for name, reward in zip(objectives, rows.reward.T, strict=True):
        past.append(_previous(rows, f"the previous {name}", reward, None))
    return past


def _previous(rows: LoggedRows, name: str, now: Floats, labels: tuple[str, ...] | None) -> Column:
    values = np.where(rows.follows, np.roll(now, 1), np.nan)
    return Column(name, values, now, labels, in_table=False)


def _state_labels(rows: LoggedRows) -> tuple[str, ...]:
    return tuple(map(str, range(max(rows.state.max(), rows.outcome.max()) + 1)))


def _plain_basis(rows: LoggedRows, n_actions: int) -> Basis:
    """The state and the columns' features, without the learners' predictions."""
    dense = np.zeros((len(rows), 0))
    if rows.columns:
        expansion = Expansion(rows, n_actions)
        dense = standardized(expansion.terms(raw_values(rows.columns), rows.fold).values)
    return Basis(rows.state, int(rows.state.max()) + 1, dense)


class _ScoreTest:
    """Whether a column predicts any of `targets` (n, k), beyond what `basis` does."""

    def __init__(self, rows: LoggedRows, basis: Basis, targets: Floats) -> None:
        self._rows, self._fitted = rows, basis.regression(rows.count)
        left = targets - self._fitted(targets)
        self._targets = left[:, left.std(axis=0) > 1e-9 * np.abs(targets).max(axis=0)]

    def p_value(self, column: Column) -> float:
        """From a chi-square test for each target, with Bonferroni's correction."""
        bands, count, least = self._bands(column), self._rows.count, 1.0
        if not bands.size:
            return least
        for target in self._targets.T:
            scores = bands * target[:, None]
            covariance = covariance_by_unit(self._rows.unit, count, scores)
            # Where a band never shows a rare action, its own scores understate their variance.
            expected = count @ bands**2 * np.average(target**2, weights=count)
            covariance += np.diag(np.maximum(expected - covariance.diagonal(), 0))
            total = count @ scores
            statistic = total @ np.linalg.pinv(covariance, hermitian=True) @ total
            least = min(least, chdtrc(len(total), statistic) * self._targets.shape[1])
        return float(least)

    def explained(self, column: Column) -> float:
        """The largest share of a target's remaining variance that the column explains."""
        bands = self._bands(column)
        fit = bands @ np.linalg.lstsq(bands.T @ bands, bands.T @ self._targets)[0]
        return float((fit.var(axis=0) / self._targets.var(axis=0)).max(initial=0))

    def _bands(self, column: Column) -> Floats:
        """Indicators of the column's bands or labels, less what the basis says of them."""
        values: Any = column.values
        is_empty = np.isnan(values)
        if is_empty.all():
            return np.zeros((len(values), 0))
        if column.labels is None:
            shares = [0.02, *np.arange(1, _BANDS) / _BANDS, 0.98]
            edges = np.quantile(values[~is_empty], shares, method="lower")
            values = np.searchsorted(np.unique([*edges, np.nanmin(values)]), values)
        band = np.where(is_empty, 0, np.nan_to_num(values) + 1).astype(np.int64)
        sizes = np.bincount(band)
        common = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), _MOST_LABELS)]
        bands: Floats = (band[:, None] == common[1:]).astype(float)
        if not bands.size:
            return bands
        left = bands - self._fitted(bands)
        return np.asarray(left[:, left.var(axis=0) > 0.01 * bands.var(axis=0)])


def totals_by_unit(unit: Ints, count: Floats, values: Floats) -> Floats:
    """Rows (m, k) whose squares add up to the variance of Σ count·values, for values (n, k).

    There is one for each unit, since its rows may be alike, and one for each row that has none.
    """
    alone = unit == NO_UNIT
    together = np.zeros((0, values.shape[1]))
    if not alone.all():
        together = sums_by(unit + 1, count[:, None] * values, 0)[1:]
    return np.vstack([together, np.sqrt(count[alone, None]) * values[alone]])


def covariance_by_unit(unit: Ints, count: Floats, values: Floats) -> Floats:
    """The covariance (k, k) of Σ count·values, whose terms have a mean of 0."""
    totals = totals_by_unit(unit, count, values)
    return totals.T @ totals


def _state_is_too_coarse(rows: LoggedRows) -> bool:
    """Whether the previous state predicts the outcome, given the state and the action.

    It is a permutation test of the information that the one has about the other.
    """
    asked, rng = np.flatnonzero(rows.follows), np.random.default_rng(0)
    if len(asked) > TESTED_ROWS:
        asked = rng.choice(asked, TESTED_ROWS, replace=False)
    # There are two questions, which different rows can answer: did it end, and if not, where to?
    shows_end, went_on = asked[rows.outcome[asked] != CUT_OFF], asked[rows.outcome[asked] >= 0]
    if not len(shows_end):
        return False
    asked = np.concatenate([shows_end, went_on])
    outcome: Ints = np.concatenate([rows.outcome[shows_end] == ENDED, rows.outcome[went_on]])
    pair = _joint(rows.state[asked], rows.action[asked])
    stratum = _joint(pair, np.arange(len(asked)) < len(shows_end))
    order = np.argsort(stratum)
    stratum, outcome = stratum[order], outcome[order]
    history = _joint(stratum, rows.state[asked - 1][order]) * (int(outcome.max()) + 1)

    def log_likelihood(answers: Ints) -> float:
        """Of the outcomes given the histories, but for a term that shuffling does not change."""
        counts = np.unique(history + answers, return_counts=True)[1]
        return float(counts @ np.log(counts))

    shuffled = [
        log_likelihood(outcome[np.argsort(stratum + rng.random(len(stratum)))])
        for _ in range(_SHUFFLES)
    ]
    excess = log_likelihood(outcome) - float(np.mean(shuffled))
    # The deviation is at least that of a single degree of freedom, however alike the shuffles are.
    errors = excess / max(float(np.std(shuffled, ddof=1)), 1.0)
    return errors >= _LEAST_ERRORS and excess >= _LEAST_INFORMATION * len(shows_end)


def _joint(first: Ints, second: Ints | Bools) -> Ints:
    """A number from 0 for each distinct combination."""
    key = first.astype(np.int64) * (int(second.max()) + 1) + second
    return np.unique(key, return_inverse=True)[1]
