"""One cautious step of policy improvement from the logged behaviour.

As in safe policy improvement (Laroche, Trichelair and Tachet des Combes, 2019), practice stays
wherever the rows do not support a change. What counts as support is a heuristic.

1. Each row has a temporal difference, w·r + γV(x') − V(x), with V the value of practice.
2. Weighted by the inverse chance of its action, it estimates that action's advantage. These
   estimates are averaged by state, or kept row by row where there is no state.
3. They are shrunk toward what the action does in similar places.
4. Each state, or each leaf of a tree, takes the action whose advantage most exceeds its error.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from morl_agents.offline.features import Terms, standardized
from morl_agents.offline.gain import Target, density_of, effective_rows
from morl_agents.offline.rules import KEEP, MOST_UNSUPPORTED_SHARE, Rule, conditions_on, grow_tree
from morl_agents.offline.sample import Sample
from morl_agents.offline.shrinkage import label_features, shrink
from morl_agents.offline.values import Solver
from morl_envs._support.arrays import Floats, Ints

_LEAST_ROWS = 5  # Of an action, for it to be advised.
_BORROWED_ROWS = 50  # The other states count as this many of a state's own rows.
_MOST_ERRORS_MOVED = 3.0  # The standard errors by which shrinkage may move an estimate.
_USUAL_SHARE = 0.55  # Clear of a half, so that an even trial has no usual action.
_ERRORS_OF_A_ROW = 0.5  # The standard errors taken off a row's advantage, to give its score.
_MOST_REGROWTHS, _NEAR_PRACTICE = 4, 0.35  # The second is an effective share of the rows.
_POOLED_SHARE = 0.25  # Of a row's variance, this much is the mean over all rows.
_MOST_COEFFICIENTS = 1500  # With many actions, only the columns themselves may alter an effect.


class Advantages(NamedTuple):
    """Arrays (m, A) over areas, which are the states or else the rows.

    Attributes:
        mean: of each action's temporal differences, less that of all the area's rows.
        variance: of one such difference.
        mix: practice's chance of each action.
        rows: as many independent rows as the mean is worth.
        value: (m,), that of practice.
    """

    mean: Floats
    variance: Floats
    mix: Floats
    rows: Floats
    value: Floats


class Improvement(NamedTuple):
    """A rule, and for each area and action (m, A) the shrunk advantage and a row's variance."""

    rule: Rule
    margin: Floats
    variance: Floats


class Improver:
    """Chooses rules on a sample, for any preference.

    Args:
        sample: the log.
        states: their labels; None where the log has no state, and a rule is a tree.

    Attributes:
        is_by_row: whether the areas are the rows, and not the states.
        area: (n,), each row's.
    """

    def __init__(self, sample: Sample, states: Sequence[Any] | None) -> None:
        self.sample = sample
        self.is_by_row = states is None and any(c.in_table for c in sample.rows.columns)
        self._is_tree = states is None
        self.area: Ints = np.arange(len(sample.rows)) if self.is_by_row else sample.rows.state
        self._similarities = label_features(states or ["all"])
        self._conditions = conditions_on(sample.rows.columns) if self.is_by_row else []

    @property
    def keeping(self) -> Rule:
        """The rule that changes nothing."""
        return Rule.of_tree(KEEP) if self._is_tree else Rule(np.full(self.sample.n_states, KEEP))

    def improve(self, w: Floats, fold: int | None = None) -> Improvement:
        """The rule for the signed preference `w`, from all rows but those of `fold`."""
        advantages = self.advantages(w, fold)
        if self.is_by_row:
            return self._by_tree(advantages, fold)
        chosen = self._by_state(advantages, fold)
        if self._is_tree:
            return chosen._replace(rule=Rule.of_tree(int(chosen.rule.actions[0])))
        return chosen

    def advantages(self, w: Floats, fold: int | None = None) -> Advantages:
        """Each action's advantage before shrinkage, from all rows but those of `fold`."""
        sample, bases = self.sample, self.sample.by_state
        chain = sample.practice(fold).chain
        values = chain.values(w)
        # One rule serves every step, so steps count as often as practice is in the state then.
        visits = chain.occupancy[:, : sample.n_states].clip(0)
        visits[0, ~visits.any(axis=0)] = 1
        errors_at = sample.errors(bases, slice(None), values, w)
        errors = np.zeros(len(sample.rows))
        for step, share in enumerate(visits / visits.sum(axis=0)):
            errors += share[sample.rows.state] * errors_at(step)[:, 0]
        value = bases.here.times(values[0] @ w)
        size = np.abs(value).max() + np.abs(sample.rows.reward @ w).max()
        errors[np.abs(errors) < 1e-9 * size] = 0  # Rounding is no evidence.
        summarize = self._row_advantages if self.is_by_row else self._state_advantages
        return summarize(errors, value, fold)

    def _state_advantages(self, errors: Floats, value: Floats, fold: int | None) -> Advantages:
        """`advantages` by state, from each row's temporal difference and value.

        A thin pair's own variance is too small when it was lucky, so variances are pooled by state.
        """
        sample, logged = self.sample, self.sample.rows
        weight, shape = sample.training(fold), (sample.n_states, sample.criterion.n_actions)
        pair, inverse = logged.pairs(shape[1]), weight / sample.chance

        def by_pair(x: Floats) -> Floats:
            return np.asarray(np.bincount(pair, x, shape[0] * shape[1]), float).reshape(shape)

        total, taken = by_pair(inverse), by_pair(weight)
        rows = _ratio(total**2, by_pair(inverse**2 / logged.count))
        mean = _ratio(by_pair(inverse * errors), total)
        squares = rows * _ratio(by_pair(inverse * (errors - mean.ravel()[pair]) ** 2), total)
        freedom = np.maximum(rows - 1, 0)
        n = freedom.sum(axis=1)
        by_state = squares.sum(axis=1) / np.maximum(n, 1)
        by_state = np.maximum(by_state, _moderated(by_state, n))
        by_action = np.maximum(_ratio(squares.sum(axis=0), by_state @ freedom), 1)

        in_state = taken.sum(axis=1, keepdims=True)
        mean -= _ratio(by_pair(weight * errors).sum(axis=1, keepdims=True), in_state)
        value = _ratio(by_pair(weight * value).sum(axis=1), in_state[:, 0])
        variance = np.outer(by_state, by_action)
        return Advantages(mean * (taken > 0), variance, _ratio(taken, in_state), rows, value)

    def _row_advantages(self, errors: Floats, value: Floats, fold: int | None) -> Advantages:
        """`advantages` by row. Variances come from regressing the squared differences."""
        sample, logged, basis = self.sample, self.sample.rows, self.sample.by_state.here
        weight, n_actions = sample.training(fold), sample.criterion.n_actions
        regression = Solver.of_gram(sample.practice(fold).chain.gram)
        fit = basis.times(regression.solve(basis.totals((weight * errors**2)[:, None])))[:, 0]
        overall = float(_ratio(weight @ errors**2, weight.sum()))
        by_row = (1 - _POOLED_SHARE) * fit.clip(0) + _POOLED_SHARE * overall
        squares, expected = (
            np.bincount(logged.action, weight * x, n_actions) for x in (errors**2, by_row)
        )
        variance = np.outer(by_row, np.maximum(_ratio(squares, expected), 1))

        taken = logged.action[:, None] == np.arange(n_actions)
        mean = (taken / sample.chance[:, None] - 1) * errors[:, None]
        mix = sample.mix.clip(1e-6, 1 - 1e-6)
        return Advantages(mean, variance, mix, weight[:, None] * mix, value)

    def _by_tree(self, advantages: Advantages, fold: int | None) -> Improvement:
        sample, n_actions = self.sample, self.sample.criterion.n_actions
        rows = np.flatnonzero(advantages.rows.any(axis=1))
        margin = np.zeros(advantages.mean.shape)
        if not len(rows) or not advantages.variance.any() or n_actions == 1:
            return Improvement(self.keeping, margin, advantages.variance)
        mean, variance, mix, counts, value = (part[rows] for part in advantages)
        stake = np.sqrt((variance * mix).sum(axis=1))
        unit, noise = _unit_and_noise(stake, variance, mix, counts)

        features = self._modifiers(rows, np.column_stack([value, stake]))
        usual = np.zeros(mean.shape, np.bool_)
        posterior = shrink(mean / unit, noise / unit**2, usual, features, has_remainder=False)
        margin[rows] = unit * posterior.mean
        error = unit * np.sqrt(posterior.own_variance + posterior.shared_variance)
        scores = margin[rows] - _ERRORS_OF_A_ROW * error
        scores = np.where(sample.unsupported[rows], np.minimum(scores, 0), scores)
        is_thin = (
            np.bincount(sample.rows.action[rows], sample.rows.count[rows], n_actions) < _LEAST_ROWS
        )
        scores[:, is_thin] = 0
        return Improvement(self._grow(rows, scores, fold), margin, advantages.variance)

    def _modifiers(self, rows: Ints, measured: Floats) -> Terms:
        """What may alter an effect: the features, and each of `measured` (m, k) on its own."""
        sample, block = self.sample, self.sample.blocks
        kept = np.ones(len(block), np.bool_)
        if len(block) * sample.criterion.n_actions > _MOST_COEFFICIENTS:
            kept = (block >= 0) & (block < len(sample.rows.columns))
        values = np.hstack([sample.here.dense[rows][:, kept], standardized(measured)])
        return Terms(values, np.append(block[kept], block.max() + 1 + np.arange(measured.shape[1])))

    def _grow(self, rows: Ints, scores: Floats, fold: int | None) -> Rule:
        """A tree for these rows' scores.

        A gain is the advantages summed over where the *rule* leads. If that is far from where
        practice does, the tree is grown again with those rows stressed. Otherwise a few rows that
        seem not to matter, such as those of a machine that was just serviced, could become all.
        """
        sample, weight = self.sample, self.sample.weight[rows]
        raw, unsupported, stress = sample.here.raw[rows], sample.unsupported[rows], weight
        for _ in range(_MOST_REGROWTHS):
            rule = grow_tree(self._conditions, raw, stress, scores, unsupported)
            if not sample.goes_on.any() or (rule.actions == KEEP).all():
                break
            target = Target.of(sample, [(1.0, rule)])
            evaluation = sample.evaluate(target.bases, target.ratios(sample), fold)
            density = density_of(evaluation, target.bases)[rows]
            usual = density_of(sample.practice(fold), sample.by_state)[rows]
            visits = weight * density.clip(0)
            enough = _NEAR_PRACTICE * effective_rows(weight, usual)
            if effective_rows(weight, density) > enough or not visits.any():
                break
            stress = (stress + visits * weight.sum() / visits.sum()) / 2
        return rule

    def _by_state(self, advantages: Advantages, fold: int | None) -> Improvement:
        sample, logged, weight = self.sample, self.sample.rows, self.sample.training(fold)
        margin, error = _state_margins(advantages, self._similarities)
        eligible = (advantages.rows >= _LEAST_ROWS - 1e-9) & (advantages.mix < 1)
        if sample.is_adjusted:
            lacks = weight[:, None] * (sample.unsupported - MOST_UNSUPPORTED_SHARE)
            eligible &= sample.by_state.here.totals(lacks)[: sample.n_states] <= 0
        support = np.where(eligible, margin - error, 0)
        actions = np.where(support.max(axis=1) > 0, support.argmax(axis=1), KEEP)
        while True:  # With no discount, changes that never let an episode end are taken back.
            advised = actions[logged.state]
            follows = (advised == KEEP) | (advised == logged.action)
            circling = (actions != KEEP) & sample.endless(sample.by_state, weight * follows)
            if not circling.any():
                return Improvement(Rule(actions), margin, advantages.variance)
            actions[circling] = KEEP


def _state_margins(advantages: Advantages, similarities: Floats) -> tuple[Floats, Floats]:
    """Each pair's advantage (S, A) after shrinkage, and the error that it must exceed."""
    margin = advantages.mean.copy()
    rounding = 1e-9 * (np.abs(advantages.value).max() + np.abs(margin).max())
    error = np.full(margin.shape, rounding)
    choice = np.count_nonzero(advantages.mix, axis=1) > 1
    if not choice.any() or advantages.variance.max() <= rounding**2:
        return margin, error
    mean, variance, mix, rows, value = (part[choice] for part in advantages)
    stake = np.sqrt(_moderated((variance * mix).sum(axis=1), rows.sum(axis=1)))
    unit, noise = _unit_and_noise(stake, variance, mix, rows)

    measured = np.column_stack([value, stake])
    measured -= np.average(measured, axis=0, weights=rows.sum(axis=1))
    measured /= measured.std(axis=0) + rounding
    features = np.hstack([measured, similarities[choice]])
    terms = Terms(features, np.zeros(features.shape[1], np.int64))
    posterior = shrink(mean / unit, noise / unit**2, mix > _USUAL_SHARE, terms, has_remainder=True)
    # A pair whose own rows speak clearly is not overruled by the others (Efron and Morris).
    limit = _MOST_ERRORS_MOVED * np.sqrt(noise)
    margin[choice] = np.clip(unit * posterior.mean, mean - limit, mean + limit)
    # A pair must clear half of its own standard error, and more where it has few rows, or where
    # there are few states to borrow from.
    # An error that all states share does not average out, so two of those must be cleared.
    own = 0.5 + 0.5 * _BORROWED_ROWS / (rows + _BORROWED_ROWS) + 3 / (len(rows) + 2)
    error[choice] += unit * np.sqrt(own**2 * posterior.own_variance + 4 * posterior.shared_variance)
    return margin, error


def _unit_and_noise(
    stake: Floats, variance: Floats, mix: Floats, rows: Floats
) -> tuple[Floats, Floats]:
    """The unit in which areas' advantages are compared, and the variance of their estimates.

    The unit grows with what is at stake in the area, and with how far the action is from the mix.
    """

    def against_mix(variances: Floats) -> Floats:
        """The variance of an action's value less the mix's, which holds that action too."""
        others = (mix**2 * variances).sum(axis=1, keepdims=True) - mix**2 * variances
        return np.asarray((1 - mix) ** 2 * variances + np.maximum(others, 0))

    unit = stake[:, None] * np.sqrt(against_mix(np.ones(mix.shape)))
    return unit, np.where(mix > 0, against_mix(_ratio(variance, rows)), np.inf)


def _moderated(variance: Floats, n: Floats) -> Floats:
    """States' variances, pulled toward their mean: a thin state may not have shown a rare event."""
    overall = float(n @ variance) / max(float(n.sum()), 1)
    return (n * variance + _BORROWED_ROWS * overall) / (n + _BORROWED_ROWS)


def _ratio(top: Any, bottom: Any) -> Floats:
    """A quotient that is 0 where `bottom` is."""
    return np.asarray(top / np.where(bottom > 0, bottom, np.inf))
