"""All that advice needs of a log and that no preference changes: features, weights and chains."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from morl_agents.offline import confounding
from morl_agents.offline.features import Expansion, raw_values, spread
from morl_agents.offline.rows import CUT_OFF, ENDED, SURVIVED, LoggedRows
from morl_agents.offline.values import Basis, Blocks, Chain, Moments
from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs.planning.planners import graphs

# Features take about 1 kB a row, so a longer log with columns is thinned to some of its units.
MOST_ADJUSTED_ROWS = 600_000
# An action is almost never taken where its chance is under the first, and under the second times
# its share of the whole log. Weights are capped as if it had that chance.
_LEAST_CHANCE, _LEAST_RELATIVE_CHANCE = 0.02, 0.1
_LEAST_CHANCE_OF_BEING_SEEN = 0.01
_CHANCES = -1  # The block of the actions' predicted chances. Other predictions count down from it.


class Criterion(NamedTuple):
    """What is valued, apart from the preference."""

    gamma: float
    horizon: int | None
    n_actions: int
    objectives: tuple[str, ...]
    start: Floats
    """(S,), the start distribution."""
    n_starts: float
    """The episodes that it is estimated from; infinite if it was declared."""


class Situations(NamedTuple):
    """What is known before m decisions: the state (m,), the columns (m, c) and features (m, q)."""

    state: Ints
    raw: Floats
    dense: Floats


class Bases(NamedTuple):
    """The features of the rows, of what follows each, and of the starts."""

    here: Basis
    there: Basis
    start: Basis


class Evaluation(NamedTuple):
    """A policy's chain on the training rows, and its matrices Σ φφᵀ on all rows, step by step."""

    chain: Chain
    grams: list[Blocks]


class Sample:
    """A log, prepared for any preference.

    Attributes:
        rows: those that are used, with the columns that are adjusted for.
        criterion: what is valued.
        here: the situation of each row.
        there: the one that followed it, which means nothing unless `goes_on`.
        starts: situations in which episodes begin, with the chances `start_chances`.
        goes_on: (n,), whether the row shows a next situation.
        weight: (n,), the row's count, raised to stand also for like rows that were cut off. It is
            0 for those.
        mix: the chance of each action under practice: (n, A), or (S, A) if there are no columns.
        chance: (n,), that of the action which was taken.
        blocks: (q,), each dense feature's, as in `features.Terms`; negative for a prediction.
    """

    def __init__(self, rows: LoggedRows, criterion: Criterion) -> None:
        self.criterion, self.n_states = criterion, len(criterion.start)
        self.logged_rows = float(rows.count.sum())
        if criterion.horizon == 1 or criterion.gamma == 0:
            rows = replace(rows, outcome=np.full(len(rows), ENDED))
        self._adjust_for(confounding.with_time(rows, criterion.n_actions))
        basis = self.by_state.here
        past = confounding.confounding_past(
            self.rows, basis, criterion.n_actions, criterion.objectives
        )
        if past:
            self._adjust_for(confounding.with_columns(self.rows, past))
        self.goes_on: Bools = self.rows.outcome >= 0
        self.weight = self._weights()
        self._practice: dict[int | None, Evaluation] = {}

    @property
    def is_adjusted(self) -> bool:
        """Whether more than the state is known of a row."""
        return bool(self.rows.columns)

    @property
    def by_state(self) -> Bases:
        """The features, with the states as levels."""
        return self.bases(lambda situations: situations.state, self.n_states)

    @cached_property
    def unsupported(self) -> Bools:
        """Like `mix`: where practice almost never takes the action, as far as the columns tell."""
        return np.asarray((self.mix < self._least_chance) & self.is_adjusted)

    def bases(self, level_of: Callable[[Situations], Ints], n_levels: int) -> Bases:
        """The features, with these levels."""
        places = self.here, self.there, self.starts
        return Bases(*(Basis(level_of(place), n_levels, place.dense) for place in places))

    def training(self, fold: int | None) -> Floats:
        """`weight`, but 0 in this fold."""
        return self.weight if fold is None else self.weight * (self.rows.fold != fold)

    def practice(self, fold: int | None) -> Evaluation:
        """`evaluate` for the logged behaviour and `by_state`, which is remembered."""
        if fold not in self._practice:
            self._practice[fold] = self.evaluate(self.by_state, [1.0], fold)
        return self._practice[fold]

    def evaluate(
        self, bases: Bases, ratios: Sequence[Floats | float], fold: int | None
    ) -> Evaluation:
        """A policy's chain, from all rows but those of `fold`.

        Args:
            bases: the features.
            ratios: for each step, or one for all: how many times as likely as practice the policy
                is to take each row's action.
            fold: the one that is held out, if any.
        """
        here, training = bases.here, self.training(fold)
        steps, grams = [], []
        for ratio in ratios:
            weight = training * ratio
            # Levels whose rows only lead to each other have no finite value, so count as unseen.
            if (circling := self.endless(bases, weight)).any():
                weight = weight * ~circling[here.level]
            gram = here.products(here, weight)
            onward = here.products(bases.there, weight * self.goes_on)
            steps.append(Moments(gram, onward, here.totals(weight[:, None] * self.rows.reward)))
            grams.append(gram.plus(here.products(here, self.weight * ratio - weight)))
        start = bases.start.totals(self.start_chances[:, None])[:, 0]
        return Evaluation(Chain(steps, start, self.criterion.gamma, self.criterion.horizon), grams)

    def endless(self, bases: Bases, weight: Floats) -> Bools:
        """With no discount and no horizon, the levels among which these rows circle for ever."""
        level, size = bases.here.level, bases.here.n_levels
        if self.criterion.gamma < 1 or self.criterion.horizon:
            return np.zeros(size, np.bool_)
        moving = (weight > 0) & self.goes_on
        places = level[moving], bases.there.level[moving]
        moves = sparse.csr_array((weight[moving], places), shape=(size, size))
        can_end = np.bincount(level, weight * ~self.goes_on, size) > 0
        return graphs.closed_classes(moves, can_end | (np.bincount(level, weight, size) == 0)) >= 0

    def errors(
        self, bases: Bases, rows: Ints | slice, values: Floats, w: Floats | None = None
    ) -> Callable[[int], Floats]:
        """A function of the step: r + γV(x') − V(x) in these rows, for coefficients (T + 1, p, d).

        It has a column for each objective, or a single one for the preference `w`.
        """
        here, there = bases.here.take(rows), bases.there.take(rows)
        reward, onward = self.rows.reward[rows], self.criterion.gamma * self.goes_on[rows, None]
        if w is not None:
            reward, values = reward @ w[:, None], values @ w[:, None]
        return lambda t: reward + onward * there.times(values[t + 1]) - here.times(values[t])

    def _adjust_for(self, rows: LoggedRows) -> None:
        """Set the situations, and the chances of the actions."""
        n_actions = self.criterion.n_actions
        self.rows = rows = rows.at_most(MOST_ADJUSTED_ROWS) if rows.columns else rows
        shares = np.bincount(rows.action, rows.count, n_actions) / rows.count.sum()
        self._least_chance = np.minimum(_LEAST_CHANCE, _LEAST_RELATIVE_CHANCE * shares)
        self._is_complete = _complete_periods(rows)
        if rows.columns:
            self._learn_features()
            estimated = self.mix[np.arange(len(rows)), rows.action]
            estimated = np.maximum(estimated, self._least_chance[rows.action])
        else:
            self._use_states_alone()
            estimated = self.mix[rows.state, rows.action]
        self.chance: Floats = estimated if rows.propensity is None else rows.propensity

    def _use_states_alone(self) -> None:
        rows, n_actions = self.rows, self.criterion.n_actions

        def bare(state: Ints) -> Situations:
            return Situations(state, np.zeros((len(state), 0)), np.zeros((len(state), 0)))

        self.here, self.there = bare(rows.state), bare(np.maximum(rows.outcome, 0))
        self.starts, self.start_chances = bare(np.arange(self.n_states)), self.criterion.start
        pair = rows.pairs(n_actions)
        counts = np.bincount(pair, rows.count, self.n_states * n_actions).reshape(-1, n_actions)
        self.mix: Floats = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
        self.blocks: Ints = np.zeros(0, np.int64)

    def _learn_features(self) -> None:
        # scikit-learn takes a second to import, and a log with only a state does not need it.
        from morl_agents.offline.learners import Learners

        rows, n_actions = self.rows, self.criterion.n_actions
        expansion = Expansion(rows, n_actions, straight=[confounding.CALENDAR])
        with threadpool_limits(1):  # Again, now that scikit-learn's own threads are loaded.
            learners = Learners(rows, n_actions, expansion)

        def features(raw: Floats, fold: Ints) -> tuple[Floats, Floats]:
            terms = expansion.terms(raw, fold)
            with threadpool_limits(1):
                mix, expected = learners.predict(terms, fold)
            learned = np.append(
                np.full(n_actions, _CHANCES), _CHANCES - 1 - np.arange(expected.shape[1])
            )
            self.blocks = np.append(terms.block, learned)
            return np.hstack([terms.values, mix, expected]), mix

        raw = raw_values(rows.columns)
        dense, self.mix = features(raw, rows.fold)
        mean, scale = dense.mean(axis=0), spread(dense)
        # Chances that barely vary are noise, which scaling up would only add to the weights.
        chances = self.blocks == _CHANCES
        scale[chances] = np.maximum(scale[chances], _LEAST_CHANCE)
        self.here = Situations(rows.state, raw, (dense - mean) / scale)

        def situations(state: Ints, cells: Floats, like: Ints, needed: Bools) -> Situations:
            """Features are copied from the rows `like` where those have the same cells."""
            same = ((cells == raw[like]) | (np.isnan(cells) & np.isnan(raw[like]))).all(axis=1)
            scaled, new = self.here.dense[like], np.flatnonzero(needed & ~same)
            if len(new):
                scaled[new] = (features(cells[new], rows.fold[like[new]])[0] - mean) / scale
            return Situations(state, cells, scaled)

        like = np.arange(len(rows)) + np.append(rows.follows[1:], False)
        following = raw_values(rows.columns, following=True)
        self.there = situations(np.maximum(rows.outcome, 0), following, like, rows.outcome >= 0)

        first, self.start_chances = self._first_rows()
        cells = raw[first]
        for j, column in enumerate(rows.columns):
            if column.name == confounding.CALENDAR:  # The gain is over the latest practice.
                cells[:, j] = column.values[self._is_complete].max()
        self.starts = situations(rows.state[first], cells, first, np.ones(len(first), np.bool_))

    def _first_rows(self) -> tuple[Ints, Floats]:
        """Rows that stand for the starts. A state in which none began has all of its rows."""
        rows, start = self.rows, self.criterion.start
        is_first = rows.position == 0
        has_first = np.bincount(rows.state[is_first], minlength=self.n_states) > 0
        first = np.flatnonzero((is_first | ~has_first[rows.state]) & (start[rows.state] > 0))
        state, count = rows.state[first], rows.count[first]
        chances = start[state] * count / np.bincount(state, count)[state]
        return first, chances / chances.sum()

    def _weights(self) -> Floats:
        """Inverse-probability-of-censoring weights.

        A last row that ended is a transition, and one that survived is not. Leaving the survivors
        out would overstate endings, so the rows that went on stand for them too.
        """
        rows, n_actions = self.rows, self.criterion.n_actions
        count = rows.count * self._is_complete
        pair = rows.pairs(n_actions)
        basis = Basis(pair, self.n_states * n_actions, self.here.dense)
        weight = count
        for lost, at_risk in (
            (rows.outcome == CUT_OFF, np.ones(len(rows), np.bool_)),
            (rows.outcome == SURVIVED, self.goes_on | (rows.outcome == SURVIVED)),
        ):
            if (count * lost).any():
                seen = basis.regression(count * at_risk)(1.0 - lost[:, None])[:, 0]
                seen = np.where(at_risk, seen.clip(_LEAST_CHANCE_OF_BEING_SEEN, None), 1)
                weight = weight * ~lost / seen
        return np.asarray(weight)


def _complete_periods(rows: LoggedRows) -> Bools:
    """Whether each row's period has any row that shows what followed.

    The last one has only endings and cut-offs. If time is a column, it would seem to cause them.
    """
    is_complete = np.ones(len(rows), np.bool_)
    for column in rows.columns:
        if column.name in (confounding.CALENDAR, confounding.AGE) and (rows.outcome >= 0).any():
            is_complete &= column.values <= column.values[rows.outcome >= 0].max()
    return is_complete
